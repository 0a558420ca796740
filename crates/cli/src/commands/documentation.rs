//! Manual pages and shell completions, made from the definitions that parse the command lines.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Args, Command, CommandFactory, ValueHint};
use clap_complete::Shell;
use clap_mangen::Man;

use super::Pmfs;
use crate::HELPERS;
use crate::output::shown;

/// Print the script that completes commands in a shell
#[derive(Args)]
pub struct Completions {
    /// The shell that will read it
    shell: Shell,
    /// The program to complete
    #[arg(default_value = "pmfs", value_parser = ["pmfs", "pmfs-fuse"])]
    program: String,
}

impl Completions {
    pub fn run(self) -> Result<()> {
        let mut command =
            if self.program == "pmfs" { Pmfs::command() } else { pmfs_fuse::command() };
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, self.program, &mut script);
        Ok(io::stdout().write_all(&script)?)
    }
}

/// Write the manual pages
#[derive(Args)]
pub struct Manual {
    /// Where man1 and man8 go, such as ~/.local/share/man
    #[arg(value_hint = ValueHint::DirPath)]
    directory: PathBuf,
}

impl Manual {
    pub fn run(self) -> Result<()> {
        let mut pmfs = Pmfs::command().disable_help_subcommand(true);
        pmfs.build();
        write_pages(&self.directory, "1", &pmfs)?;
        write_pages(&self.directory, "1", &pmfs_fuse::command())?;
        write_pages(&self.directory, "8", &pmfs_fuse::helper_command())?;
        for (subcommand, name) in HELPERS {
            let helper = pmfs.find_subcommand(subcommand).context("no such subcommand")?;
            write_pages(&self.directory, "8", &helper.clone().display_name(name).bin_name(name))?;
        }
        Ok(())
    }
}

/// Writes the page of `command`, and of each of its subcommands.
fn write_pages(directory: &Path, section: &str, command: &Command) -> Result<()> {
    // The roff generator would run the lines of an indented table together.
    let table = command.get_after_help().map(ToString::to_string);
    let mut page = Vec::new();
    Man::new(command.clone().after_help(None::<&str>))
        .section(section)
        .source(concat!("pmfs ", env!("CARGO_PKG_VERSION")))
        .render(&mut page)?;
    if let Some((heading, rows)) = table.as_ref().and_then(|table| table.split_once(":\n")) {
        writeln!(
            page,
            ".SH \"{}\"\n.nf\n{}\n.fi",
            heading.to_uppercase(),
            rows.replace('-', "\\-")
        )?;
    }

    let name = command.get_display_name().unwrap_or(command.get_name());
    let folder = directory.join(format!("man{section}"));
    std::fs::create_dir_all(&folder)
        .and_then(|()| std::fs::write(folder.join(format!("{name}.{section}")), page))
        .with_context(|| format!("cannot write to {}", shown(&folder)))?;
    command.get_subcommands().try_for_each(|child| write_pages(directory, section, child))
}
