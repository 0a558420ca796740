//! The `pmfs` command. Under the names `mkfs.pmfs` and `fsck.pmfs` it is that one subcommand.

mod commands;
mod copy;
mod output;
mod progress;
mod target;

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::process::ExitCode;

use clap::Parser;

use commands::{Pmfs, fsck};

/// The subcommands that mkfs(8) and fsck(8) run as `NAME.pmfs`.
const HELPERS: [(&str, &str); 2] = [("mkfs", "mkfs.pmfs"), ("fsck", "fsck.pmfs")];

/// What a shell reports for a program that wrote to a closed pipe.
const BROKEN_PIPE: u8 = 128 + libc::SIGPIPE as u8;

fn main() -> ExitCode {
    output::install_logger();
    let mut arguments: Vec<OsString> = std::env::args_os().collect();
    let program = arguments.first().and_then(|path| Path::new(path).file_name());
    if let Some((subcommand, _)) = HELPERS.iter().find(|(_, name)| program == Some(name.as_ref())) {
        arguments.splice(..1, ["pmfs".into(), subcommand.into()]);
    }

    let is_fsck = arguments.get(1).is_some_and(|subcommand| subcommand == "fsck");
    let (failed, misused) = if is_fsck { (fsck::FAILED, fsck::MISUSED) } else { (1, 2) };
    let status = match Pmfs::try_parse_from(arguments).map(Pmfs::run) {
        Ok(Ok(status)) => status,
        Ok(Err(error)) if is_broken_pipe(&error) => BROKEN_PIPE,
        Ok(Err(error)) => {
            output::warn(format_args!("{error:#}"));
            failed
        }
        Err(usage) => {
            let _ = usage.print();
            if usage.use_stderr() { misused } else { 0 }
        }
    };
    ExitCode::from(status)
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
