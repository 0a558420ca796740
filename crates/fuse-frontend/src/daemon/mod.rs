//! The program: `pmfs-fuse`, or a helper of mount(8) when its name starts with `mount.`.

mod arguments;
mod background;
mod custody;
mod heap;
mod keeper;
mod labels;
mod namespace;
mod options;
mod remount;
mod server;
mod source;
mod syslog;
mod wire;

use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::ExitCode;

use clap::Parser;
use log::Level;

use crate::mount::MountPoint;
use arguments::{Direct, Helper, Target};
pub use arguments::{command, helper_command};
use background::Forked;
use options::Options;
use wire::Order;

/// mount(8)'s exit statuses.
const BAD_USAGE: u8 = 1;
const MOUNT_FAILED: u8 = 32;

/// Runs the program with the process's arguments. No other thread may have been started.
pub fn main() -> ExitCode {
    let program = std::env::args_os().next().unwrap_or_default();
    let name = Path::new(&program).file_name().unwrap_or_default();
    let first = std::env::args_os().nth(1).unwrap_or_default();
    match first.to_str().and_then(|flag| flag.strip_prefix(server::SUCCESSOR_FLAG)) {
        Some(version) => run_as_successor(version),
        None if name.as_bytes().starts_with(b"mount.") => run_as_helper(),
        None => run_directly(),
    }
}

fn run_as_successor(version: &str) -> ExitCode {
    syslog::install("pmfs-fuse", Level::Info);
    // It may have been run by the number of a descriptor.
    _ = nix::sys::prctl::set_name(c"pmfs-fuse");
    let take_socket = || {
        let socket = io::stdin().as_fd().try_clone_to_owned()?;
        nix::unistd::dup2_stdin(std::fs::File::open("/dev/null")?)?;
        io::Result::Ok(socket)
    };
    match take_socket() {
        Ok(socket) => server::run(socket.into(), version),
        Err(error) => fail(error, 1),
    }
}

fn run_directly() -> ExitCode {
    let Direct { target, foreground, create } = Direct::parse();
    syslog::install("pmfs-fuse", Level::Info);
    let outcome =
        Options::parse(&target.options, false).map_err(io::Error::other).and_then(|options| {
            let options = Options { create: create.or(options.create), ..options };
            run(&target, &options, false, foreground)
        });
    outcome.unwrap_or_else(|error| fail(error, 1))
}

fn run_as_helper() -> ExitCode {
    let helper = match Helper::try_parse() {
        Ok(helper) => helper,
        Err(error) => {
            let _ = error.print();
            return ExitCode::from(if error.use_stderr() { BAD_USAGE } else { 0 });
        }
    };
    syslog::install("mount.pmfs", if helper.verbose { Level::Info } else { Level::Warn });
    match Options::parse(&helper.target.options, helper.sloppy) {
        Err(message) => fail(io::Error::other(message), BAD_USAGE),
        Ok(_) if helper.fake => ExitCode::SUCCESS,
        Ok(options) => {
            let entered = helper.namespace.as_deref().map_or(Ok(()), namespace::enter);
            let outcome =
                entered.and_then(|()| run(&helper.target, &options, helper.sloppy, false));
            outcome.unwrap_or_else(|error| fail(error, MOUNT_FAILED))
        }
    }
}

fn fail(error: io::Error, status: u8) -> ExitCode {
    log::error!("{error}");
    ExitCode::from(status)
}

fn run(
    target: &Target,
    options: &Options,
    is_sloppy: bool,
    foreground: bool,
) -> io::Result<ExitCode> {
    labels::require_modules(&options.mount.labels)?;
    let point = MountPoint::find(&target.mount_point)?;
    if options.remount {
        return remount::remount(&point, options).map(|()| ExitCode::SUCCESS);
    }
    let starting = match (!foreground).then(background::fork).transpose()? {
        Some(Forked::Caller(status)) => return Ok(status),
        Some(Forked::Daemon(starting)) => Some(starting),
        None => None,
    };
    point.clear()?;
    let order = Order {
        source: target.source.clone(),
        mount_point: point.path().into(),
        options: target.options.clone(),
        is_sloppy,
        create: options.create,
        is_background: !foreground,
    };
    keeper::keep(order, options.takes_over, starting).map(|()| ExitCode::SUCCESS)
}
