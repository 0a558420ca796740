//! A lock that is taken through this process's own mount, so that programs on the mount see it.
//!
//! A thread with a descriptor table of its own holds the file. In the process's table it would do
//! harm: closing it would drop the `fcntl` locks that other threads have on the file, children
//! would inherit it, and a thread that is killed in mid-request would keep `/dev/fuse` open while
//! it waits for an answer that cannot come. Where there is a keeper, the thread hands the file to
//! that, so that the lock lasts through a restart.

use std::fs::File;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::{io, thread};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use pmfs::locks::Lockable;
use pmfs::server::ledger::{Kept, Ledger, Shelf};

use crate::adapter::OwnMount;

/// The pending, reserved and shared bytes of SQLite's file format.
const LOCK_START: i64 = 1 << 30;
const LOCK_LEN: i64 = 512;

#[derive(Clone, Copy)]
pub enum Kind {
    /// SQLite's exclusive lock.
    Database,
    Flock {
        is_exclusive: bool,
    },
}

/// Dropping it waits for no request, so a request may do it.
pub struct KernelLock {
    unlock: Sender<()>,
    unlocked: Receiver<io::Result<()>>,
}

impl KernelLock {
    /// The error is `WouldBlock` if someone else has a lock.
    pub fn take(mount: Arc<OwnMount>, file: Lockable, kind: Kind) -> io::Result<Self> {
        let (unlock, told_to_unlock) = mpsc::channel();
        let (report, reports) = mpsc::channel();
        // It must not log, or use any other of the process's descriptors.
        let hold = move || {
            let held = lock(&mount, &file, kind).map(|_open| {
                _ = report.send(Ok(()));
                _ = told_to_unlock.recv();
            });
            report.send(held)
        };
        thread::Builder::new().name("pmfs-lock".into()).spawn(hold)?;
        reports.recv().map_err(io::Error::other)??;
        Ok(Self { unlock, unlocked: reports })
    }
}

impl Drop for KernelLock {
    fn drop(&mut self) {
        let _ = self.unlock.send(());
        let _ = self.unlocked.recv();
    }
}

/// The same as [`KernelLock::take`], for the keeper to hold.
pub fn take_for_keeper(
    mount: &OwnMount,
    file: &Lockable,
    kind: Kind,
    (ledger, shelf, key): (&Ledger, Shelf, u64),
) -> io::Result<Kept> {
    let take = || ledger.keep(shelf, key, &[], &[lock(mount, file, kind)?.as_fd()]);
    thread::scope(|scope| {
        let thread = thread::Builder::new().name("pmfs-lock".into()).spawn_scoped(scope, take)?;
        thread.join().unwrap_or_else(|_| Err(io::Error::other("its thread panicked")))
    })
}

/// The lock lasts until the file is closed.
fn lock(mount: &OwnMount, file: &Lockable, kind: Kind) -> io::Result<File> {
    let access = if matches!(kind, Kind::Database) { OFlag::O_WRONLY } else { OFlag::O_RDONLY };
    let file = mount.open_privately(file, access)?;
    match kind {
        Kind::Flock { is_exclusive: true } => file.try_lock()?,
        Kind::Flock { is_exclusive: false } => file.try_lock_shared()?,
        Kind::Database => {
            let range = libc::flock {
                l_type: libc::F_WRLCK as i16,
                l_whence: libc::SEEK_SET as i16,
                l_start: LOCK_START,
                l_len: LOCK_LEN,
                l_pid: 0,
            };
            fcntl(&file, FcntlArg::F_OFD_SETLK(&range))?;
        }
    }
    Ok(file)
}
