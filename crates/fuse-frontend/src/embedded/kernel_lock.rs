//! SQLite's exclusive lock on a database, taken through this process's own mount.
//!
//! A thread with a descriptor table of its own holds the file. In the process's table it would do
//! harm: closing it would drop the `fcntl` locks that other threads have on the file, children
//! would inherit it, and a thread that is killed in mid-request would keep `/dev/fuse` open while
//! it waits for an answer that cannot come.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, Sender};
use std::{io, thread};

use nix::fcntl::{FcntlArg, fcntl};

use crate::adapter::leave_descriptor_table;

/// The pending, reserved and shared bytes of SQLite's file format.
const LOCK_START: i64 = 1 << 30;
const LOCK_LEN: i64 = 512;

/// Dropping it sends no request and waits for none, so a request may do it.
pub struct KernelLock {
    unlock: Sender<()>,
    unlocked: Receiver<io::Result<()>>,
}

impl KernelLock {
    /// Locks the file at `path`, provided that it is inode `ino` of `device`. The error is
    /// `WouldBlock` if someone else has a lock.
    pub fn take(path: PathBuf, device: u64, ino: u64) -> io::Result<Self> {
        let (unlock, told_to_unlock) = mpsc::channel();
        let (report, reports) = mpsc::channel();
        thread::Builder::new().name("pmfs-db-lock".into()).spawn(move || match lock_in_private(
            &path, device, ino,
        ) {
            Ok(file) => {
                let _ = report.send(Ok(()));
                let _ = told_to_unlock.recv();
                report.send(set_lock(&file, libc::F_UNLCK))
            }
            Err(error) => report.send(Err(error)),
        })?;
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

/// The thread must not log after this, or use any other of the process's descriptors.
fn lock_in_private(path: &Path, device: u64, ino: u64) -> io::Result<File> {
    leave_descriptor_table()?;
    // The path may lead anywhere by now, and merely opening a device or a FIFO has effects.
    let found = File::options().read(true).custom_flags(libc::O_PATH).open(path)?;
    let metadata = found.metadata()?;
    if (metadata.dev(), metadata.ino()) != (device, ino) {
        return Err(io::Error::other("its path leads to another file now"));
    }
    let same_file = format!("/proc/thread-self/fd/{}", found.as_raw_fd());
    let file = File::options().write(true).open(same_file)?;
    set_lock(&file, libc::F_WRLCK)?;
    Ok(file)
}

fn set_lock(file: &File, kind: i32) -> io::Result<()> {
    let range = libc::flock {
        l_type: kind as i16,
        l_whence: libc::SEEK_SET as i16,
        l_start: LOCK_START,
        l_len: LOCK_LEN,
        l_pid: 0,
    };
    fcntl(file, FcntlArg::F_OFD_SETLK(&range))?;
    Ok(())
}
