//! `pmfs run`.

mod library;
mod stats;

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;
use std::thread;

use anyhow::Result;
use clap::Args;
use pmfs_core::Escaped;
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::Signals;

use crate::output;
use stats::Stats;

/// What a shell reports for a program that it cannot run, and for one that it cannot find.
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;

/// Run a program so that its I/O on pmfs mounts goes round the kernel
///
/// The program and its children get a preloaded library, which sends their reads, writes and syncs
/// to the mount's server through shared memory, and maps the medium itself for MAP_SYNC. All else
/// goes through the mount as before, and so does all that a statically linked or set-id program does.
///
/// A call that takes the fast way raises no inotify or fanotify event, is not seen by strace, audit
/// or seccomp, and does not count in /proc/PID/io. A bad buffer raises SIGSEGV instead of EFAULT.
///
/// The exit status is the program's; or 126 if it cannot be run, and 127 if it is not found.
#[derive(Args)]
pub struct Run {
    /// At the end, report how many calls took the fast way, and why the others did not
    #[arg(long)]
    stats: bool,
    /// Only print where the library is, for LD_PRELOAD
    #[arg(long, exclusive = true)]
    print_library: bool,
    /// The program, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

impl Run {
    pub fn run(self) -> Result<u8> {
        let mut preload = library::find()?.into_os_string();
        let Some((program, arguments)) = self.command.split_first() else {
            io::stdout().write_all(&[preload.as_bytes(), b"\n"].concat())?;
            return Ok(super::SUCCESS);
        };
        // Last, so that the others see every call.
        if let Some(others) = std::env::var_os("LD_PRELOAD").filter(|others| !others.is_empty()) {
            preload = [others, preload].join(":".as_ref());
        }
        let mut command = Command::new(program);
        command.args(arguments).env("LD_PRELOAD", preload);

        let error = match self.stats.then(Stats::new).transpose()? {
            None => command.exec(),
            Some(stats) => match run_and_wait(stats.add_to(&mut command)) {
                Ok(status) => return Ok(stats.report(&mut io::stderr()).map(|()| status)?),
                Err(error) => error,
            },
        };
        output::warn(format_args!("cannot run {}: {error}", Escaped(program.as_bytes())));
        Ok(if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { CANNOT_RUN })
    }
}

/// Passes signals on, except those that a terminal sends to the program too.
fn run_and_wait(command: &mut Command) -> io::Result<u8> {
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2])?;
    let mut child = command.spawn()?;
    let pid = Pid::from_child(&child);
    thread::Builder::new().spawn(move || {
        let passed = signals.forever().filter(|signal| ![SIGINT, SIGQUIT].contains(signal));
        passed.filter_map(Signal::from_named_raw).try_for_each(|signal| kill_process(pid, signal))
    })?;
    let status = child.wait()?;
    Ok(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
}
