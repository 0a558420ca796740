//! A synopsis that spells out every subcommand, and every option with its value.

use clap::{Arg, ArgAction, Command};
use clap_mangen::roff::{Inline, Roff, bold, italic, roman};

pub fn section(command: &Command) -> Roff {
    let mut roff = Roff::new();
    roff.control("SH", ["SYNOPSIS"]);
    add_forms(&mut roff, command);
    roff
}

fn add_forms(roff: &mut Roff, command: &Command) {
    if command.has_subcommands() {
        return command.get_subcommands().for_each(|child| add_forms(roff, child));
    }
    let is_shown = |arg: &&Arg| {
        !arg.is_hide_set() && !matches!(arg.get_action(), ArgAction::Help | ArgAction::Version)
    };
    let (alone, mut together): (Vec<_>, Vec<_>) =
        command.get_arguments().filter(is_shown).partition(|arg| arg.is_exclusive_set());
    together.sort_by_key(|arg| arg.is_positional());

    let program = command.get_bin_name().unwrap_or(command.get_name());
    roff.control("SY", [program]);
    for arg in together {
        roff.text(with_brackets(arg));
    }
    roff.control("YS", []);
    for arg in alone {
        roff.control("SY", [program]).text(words(arg)).control("YS", []);
    }
}

/// Such as `[-a|--add DEVICE]...`.
fn with_brackets(arg: &Arg) -> Vec<Inline> {
    let mut words = words(arg);
    if !arg.is_required_set() {
        words.insert(0, roman("["));
        words.push(roman("]"));
    }
    if matches!(arg.get_action(), ArgAction::Append | ArgAction::Count) {
        words.push(roman("..."));
    }
    words
}

fn words(arg: &Arg) -> Vec<Inline> {
    let short = arg.get_short().map(|short| format!("-{short}"));
    let long = arg.get_long().map(|long| format!("--{long}"));
    let flags: Vec<_> = short.into_iter().chain(long).collect();
    let values = arg.get_value_names().filter(|_| arg.get_action().takes_values());
    match (&flags[..], values.map(|names| names.join(" "))) {
        ([], values) => vec![italic(values.unwrap_or(arg.get_id().to_string()))],
        (flags, Some(values)) => vec![bold(flags.join("|")), roman(" "), italic(values)],
        (flags, None) => vec![bold(flags.join("|"))],
    }
}
