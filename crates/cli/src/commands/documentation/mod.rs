//! Manual pages and shell completions, made from the definitions that parse the command lines.

mod examples;
mod page;
mod synopsis;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Args, Command, CommandFactory, ValueHint};
use clap_complete::Shell;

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
        let pmfs = built(Pmfs::command());
        write_pages(&self.directory, "1", &pmfs, &[])?;
        write_pages(&self.directory, "1", &built(pmfs_fuse::command()), &["pmfs"])?;
        write_pages(&self.directory, "8", &built(pmfs_fuse::helper_command()), &["pmfs"])?;
        for (subcommand, name) in HELPERS {
            let helper = pmfs.find_subcommand(subcommand).context("no such subcommand")?;
            let helper = helper.clone().display_name(name).bin_name(name);
            write_pages(&self.directory, "8", &helper, &["pmfs"])?;
        }
        Ok(())
    }
}

fn built(command: Command) -> Command {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    command
}

/// Writes the page of `command`, and of each of its subcommands. `above` are the pages over it.
fn write_pages(directory: &Path, section: &str, command: &Command, above: &[&str]) -> Result<()> {
    let (name, text) = (page::name(command), page::render(command, section, above)?);
    let folder = directory.join(format!("man{section}"));
    std::fs::create_dir_all(&folder)
        .and_then(|()| std::fs::write(folder.join(format!("{name}.{section}")), text))
        .with_context(|| format!("cannot write to {}", shown(&folder)))?;
    let above = [above, &[name]].concat();
    command.get_subcommands().try_for_each(|child| write_pages(directory, section, child, &above))
}
