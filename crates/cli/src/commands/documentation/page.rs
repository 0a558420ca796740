//! One manual page.

use std::collections::BTreeSet;
use std::io::{self, Write};

use clap::Command;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};

use super::examples::{EXAMPLES, RELATED};
use super::synopsis;

/// Such as `pmfs-snapshot-create`.
pub fn name(command: &Command) -> &str {
    command.get_display_name().unwrap_or(command.get_name())
}

pub fn render(command: &Command, section: &str, above: &[&str]) -> io::Result<Vec<u8>> {
    let source = concat!("pmfs ", env!("CARGO_PKG_VERSION"));
    let man = Man::new(command.clone()).title(name(command)).section(section).source(source);
    let mut page = Vec::new();
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    synopsis::section(command).to_writer(&mut page)?;
    man.render_description_section(&mut page)?;
    man.render_options_section(&mut page)?;
    if command.has_subcommands() {
        man.render_subcommands_section(&mut page)?;
    }
    write_table(command, &mut page)?;
    examples(command).to_writer(&mut page)?;
    see_also(command, section, above).to_writer(&mut page)?;
    Ok(page)
}

/// The generator would run the lines of the table that follows the help together.
fn write_table(command: &Command, page: &mut impl Write) -> io::Result<()> {
    let table = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    let Some((heading, rows)) = table.split_once(":\n") else { return Ok(()) };
    writeln!(page, ".SH \"{}\"\n.nf\n{}\n.fi", heading.to_uppercase(), rows.replace('-', "\\-"))
}

fn examples(command: &Command) -> Roff {
    let mut roff = Roff::new();
    roff.control("SH", ["EXAMPLES"]);
    for (index, (purpose, lines)) in examples_for(command).into_iter().enumerate() {
        if index > 0 {
            roff.control("PP", []);
        }
        roff.text([roman(format!("{purpose}:"))]);
        roff.control("IP", []).control("EX", []).text([roman(lines)]).control("EE", []);
    }
    roff
}

/// A command that has none of its own shows those of its subcommands.
fn examples_for(command: &Command) -> Vec<(&'static str, &'static str)> {
    let own = EXAMPLES.iter().filter(|(page, ..)| *page == name(command));
    let own: Vec<_> = own.map(|&(_, purpose, lines)| (purpose, lines)).collect();
    if own.is_empty() { command.get_subcommands().flat_map(examples_for).collect() } else { own }
}

fn see_also(command: &Command, section: &str, above: &[&str]) -> Roff {
    let own = format!("{}({section})", name(command));
    let groups = RELATED.iter().filter(|group| group.split(' ').any(|page| page == own));
    let related = groups.flat_map(|group| group.split(' ')).map(String::from);
    let pages = related.chain(above.iter().map(|page| format!("{page}(1)")));
    let pages: BTreeSet<_> = pages.filter(|page| *page != own).collect();

    let mut line = Vec::new();
    for (name, section) in pages.iter().filter_map(|page| page.split_once('(')) {
        line.extend([bold(name), roman(format!("({section}")), roman(", ")]);
    }
    line.pop();
    let mut roff = Roff::new();
    roff.control("SH", ["SEE ALSO"]).control("nh", []).control("ad", ["l"]).text(line);
    roff
}
