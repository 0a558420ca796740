//! The program: `pmfs-fuse`, or a helper of mount(8) when its name starts with `mount.`.

mod arguments;
mod background;
mod heap;
mod labels;
mod namespace;
mod options;
mod remount;
mod source;
mod syslog;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::ExitCode;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use clap::Parser;
use log::Level;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use pmfs::Pmfs;
use pmfs_core::{Errno, Escaped, Pool};

use crate::mount::{MountPoint, Mounted, Settings, explain};
use arguments::{Direct, Helper, Target};
pub use arguments::{command, helper_command};
use background::{Forked, Starting};
use options::Options;

/// mount(8)'s exit statuses.
const BAD_USAGE: u8 = 1;
const MOUNT_FAILED: u8 = 32;
const UNMAP_PATIENCE: Duration = Duration::from_secs(5);

/// Runs the program with the process's arguments. No other thread may have been started.
pub fn main() -> ExitCode {
    let program = std::env::args_os().next().unwrap_or_default();
    let name = Path::new(&program).file_name().unwrap_or_default();
    if name.as_bytes().starts_with(b"mount.") { run_as_helper() } else { run_directly() }
}

fn run_directly() -> ExitCode {
    let Direct { target, foreground, create } = Direct::parse();
    syslog::install("pmfs-fuse", Level::Info);
    let outcome =
        Options::parse(&target.options, false).map_err(io::Error::other).and_then(|options| {
            let options = Options { create: create.or(options.create), ..options };
            run(&target, &options, foreground)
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
            let outcome = entered.and_then(|()| run(&helper.target, &options, false));
            outcome.unwrap_or_else(|error| fail(error, MOUNT_FAILED))
        }
    }
}

fn fail(error: io::Error, status: u8) -> ExitCode {
    log::error!("{error}");
    ExitCode::from(status)
}

fn run(target: &Target, options: &Options, foreground: bool) -> io::Result<ExitCode> {
    labels::require_modules(&options.mount.labels)?;
    let point = MountPoint::find(&target.mount_point)?;
    if options.remount {
        remount::remount(&point, options)?;
    } else if foreground {
        serve(&target.source, point, options, None)?;
    } else {
        match background::fork()? {
            Forked::Caller(status) => return Ok(status),
            Forked::Daemon(starting) => serve(&target.source, point, options, Some(starting))?,
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn serve(
    source: &OsStr,
    point: MountPoint,
    options: &Options,
    starting: Option<Starting>,
) -> io::Result<()> {
    point.clear()?;
    // Every thread inherits the mask, the pool's too, so only `wait_for_the_end` gets these.
    let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP]);
    signals.thread_block()?;

    let (pool, new_files) = source::open(source, options)?;
    let settings = Settings { source: source.to_owned(), ..options.mount.clone() };
    // Each client has a socket.
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
    let mounted = Arc::new(Mounted::start(&Pmfs::from_core(pool.clone()), point, settings)?);
    new_files.keep();
    announce(&pool, source, mounted.point());

    let served = starting
        .map_or(Ok(()), Starting::ready)
        .and_then(|()| wait_for_the_end(&pool, &mounted, signals));
    let served = served.and(mounted.write_back());
    if let Err(error) = mounted.stop() {
        log::warn!("{error}; closing the pool all the same");
    }
    close(&pool).map_err(|error| explain(error.into(), "cannot close the pool cleanly"))?;
    log::info!("closed {}", Escaped(source.as_bytes()));
    served
}

/// Other processes may still map its files. It is then left as after a crash, with nothing lost,
/// and cannot be opened to write until they have let go.
fn close(pool: &Pool) -> pmfs_core::Result<()> {
    let start = Instant::now();
    loop {
        match pool.close() {
            Err(Errno(libc::EBUSY)) if start.elapsed() < UNMAP_PATIENCE => {
                thread::sleep(Duration::from_millis(20));
            }
            busy @ Err(Errno(libc::EBUSY)) => {
                log::warn!("another process still maps a file of the pool");
                return pool.sync_all().and(busy);
            }
            closed => return closed,
        }
    }
}

fn announce(pool: &Pool, source: &OsStr, point: &MountPoint) {
    let info = pool.info();
    let source = Escaped(source.as_bytes());
    if let Some(reason) = &info.read_only_reason {
        log::warn!("{source} is read-only: {reason}");
    }
    let recovered = if info.recovered { "recovered and " } else { "" };
    log::info!("{recovered}mounted {source} on {point}: {}", info.guarantee());
}

/// Returns after an unmount or a signal.
fn wait_for_the_end(pool: &Pool, mounted: &Arc<Mounted>, signals: SigSet) -> io::Result<()> {
    let (unmounted, end) = mpsc::channel();
    let signalled = unmounted.clone();
    let mounted = Arc::clone(mounted);
    thread::Builder::new().name("pmfs-unmount".into()).spawn(move || {
        mounted.wait();
        unmounted.send(())
    })?;
    thread::Builder::new().name("pmfs-signals".into()).spawn(move || {
        if let Ok(signal) = signals.wait() {
            log::info!("unmounting on {signal}");
        }
        signalled.send(())
    })?;
    let mut trimmer = heap::Trimmer::default();
    while end.recv_timeout(heap::INTERVAL).is_err() {
        trimmer.tick(pool);
    }
    Ok(())
}
