//! A server, as its keeper sees it.
//!
//! A thread that waits in a notification cannot die until its mount is served again. So a dead server
//! may close nothing and never be reaped, and only `/proc` tells that it has gone.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{io, thread};

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{Signal, kill};
use nix::sys::signalfd::SignalFd;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork, getpid, getppid};
use serde::Serialize;

use crate::daemon::background::close_inherited_files;
use crate::daemon::server::{self, SUCCESSOR_FLAG, ending_signals};
use crate::daemon::wire::{self, Message, Order};

/// How often a silent server is looked at, in milliseconds.
const INTERVAL: u16 = 50;
/// The kernel's `PF_EXITING` and `PF_SIGNALED`. The second is set before a core is dumped.
const IS_DYING: u64 = 0x4 | 0x400;

pub enum Program {
    /// A fork needs no file, which another mount namespace may lack.
    This,
    Installed(PathBuf),
    /// Its path may lead to another by now.
    Open(File),
}

/// The path that it was run by, so that a symbolic link on the way may be pointed at a newer one.
pub fn path_of_this_program() -> io::Result<PathBuf> {
    let path = Path::new(OsStr::from_bytes(rustix::param::linux_execfn().to_bytes()));
    let is_a_name =
        !path.as_os_str().is_empty() && !path.starts_with("/proc") && !path.starts_with("/dev/fd");
    if is_a_name { std::path::absolute(path) } else { std::env::current_exe() }
}

pub struct Child {
    pub pid: Pid,
    socket: UnixStream,
    /// It runs the installed program, and has said that it is ready.
    pub is_upgrade: bool,
    pub serving_since: Option<Instant>,
}

impl Child {
    pub fn start(program: &Program, order: &Order) -> io::Result<Child> {
        let (socket, theirs) = UnixStream::pair()?;
        wire::send(&socket, order, &[])?;
        let pid = match program {
            Program::This => fork_server(theirs),
            Program::Installed(path) => run_server(path, order, theirs),
            Program::Open(file) => {
                run_server(format!("/proc/self/fd/{}", file.as_raw_fd()).as_ref(), order, theirs)
            }
        }?;
        Ok(Child { pid, socket, is_upgrade: false, serving_since: None })
    }

    pub fn send(&self, value: &impl Serialize, files: &[BorrowedFd<'_>]) -> io::Result<()> {
        wire::send(&self.socket, value, files)
    }

    /// Fails once it is dying. `meanwhile` runs now and then, and when there is a signal.
    pub fn receive(
        &self,
        signals: Option<&SignalFd>,
        mut meanwhile: impl FnMut() -> io::Result<()>,
    ) -> io::Result<(Message, Vec<OwnedFd>)> {
        wire::receive(&self.socket, || {
            loop {
                let watched = [self.socket.as_fd()].into_iter().chain(signals.map(AsFd::as_fd));
                let mut watched: Vec<_> =
                    watched.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
                let is_silent = poll(&mut watched, INTERVAL) == Ok(0);
                meanwhile()?;
                if watched[0].any() == Some(true) {
                    return Ok(());
                } else if is_silent && self.is_dying() && !self.has_spoken() {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
            }
        })
    }

    fn has_spoken(&self) -> bool {
        poll(&mut [PollFd::new(self.socket.as_fd(), PollFlags::POLLIN)], 0u8) == Ok(1)
    }

    pub fn signal(&self, signal: Signal) {
        // It has not been reaped, so the number is still its own.
        _ = kill(self.pid, signal);
    }

    /// Its first thread does nothing but wait for another, so that it is never kept from dying.
    fn is_dying(&self) -> bool {
        Task::read(format!("/proc/{}", self.pid).as_ref()).is_some_and(|task| task.is_dying)
    }

    /// For one that has been killed. A thread that sleeps then does so in the kernel, for good.
    fn may_still_run(&self) -> bool {
        let Ok(tasks) = fs::read_dir(format!("/proc/{}/task", self.pid)) else { return false };
        let mut tasks = tasks.flatten().filter_map(|entry| Task::read(&entry.path()));
        tasks.any(|task| task.is_running && !task.is_dying)
    }
}

struct Task {
    is_running: bool,
    is_dying: bool,
}

impl Task {
    /// `None` unless it is a thread of a child of this process.
    fn read(dir: &Path) -> Option<Task> {
        let stat = fs::read(dir.join("stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').take(7).collect();
        let [state, parent, _, _, _, _, flags] = fields[..] else { return None };
        let is_dying = flags.parse::<u64>().ok()? & IS_DYING != 0;
        (parent.parse() == Ok(getpid().as_raw()))
            .then_some(Task { is_running: state == "R", is_dying })
    }
}

/// Servers that are over.
#[derive(Default)]
pub struct Unreaped(Vec<Pid>);

impl Unreaped {
    /// Returns when none of its threads will touch the pool again.
    pub fn kill(&mut self, child: Option<Child>) {
        let Some(child) = child else { return };
        // A kill would cut a core dump short.
        if !child.is_dying() {
            child.signal(Signal::SIGKILL);
        }
        while child.may_still_run() {
            thread::sleep(Duration::from_micros(100));
        }
        self.0.push(child.pid);
    }

    /// Tells whether none is left.
    pub fn reap(&mut self) -> bool {
        self.0.retain(|&pid| match waitpid(pid, Some(WaitPidFlag::WNOHANG)) {
            Ok(WaitStatus::Signaled(_, signal, _)) if signal != Signal::SIGKILL => {
                log::error!("the server with pid {pid} died of {signal}");
                false
            }
            status => status == Ok(WaitStatus::StillAlive),
        });
        self.0.is_empty()
    }
}

/// Killing the keeper must end the mount.
fn die_with(keeper: Pid) -> io::Result<()> {
    set_pdeathsig(Signal::SIGKILL)?;
    if getppid() == keeper { Ok(()) } else { Err(io::ErrorKind::NotConnected.into()) }
}

#[allow(unsafe_code)]
fn fork_server(socket: UnixStream) -> io::Result<Pid> {
    let keeper = getpid();
    // SAFETY: the keeper has one thread. The child never returns to the owners of what it closes.
    match unsafe { fork() }? {
        ForkResult::Parent { child } => Ok(child),
        ForkResult::Child => {
            if die_with(keeper).and_then(|()| close_inherited_files(&socket)).is_err() {
                std::process::exit(1);
            }
            server::run(socket, &wire::version())
        }
    }
}

#[allow(unsafe_code)]
fn run_server(program: &Path, order: &Order, socket: UnixStream) -> io::Result<Pid> {
    let (keeper, mut command) = (getpid(), Command::new(program));
    command.arg0("pmfs-fuse").arg(format!("{SUCCESSOR_FLAG}{}", wire::version()));
    // These are only for whoever lists the processes.
    command.args([&order.source, &order.mount_point]).stdin(OwnedFd::from(socket));
    // SAFETY: the keeper has one thread, so its child may do anything.
    unsafe { command.pre_exec(move || die_with(keeper).and(Ok(ending_signals().thread_block()?))) };
    command.spawn().map(|child| Pid::from_raw(child.id() as i32))
}
