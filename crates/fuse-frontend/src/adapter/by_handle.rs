//! Opens files of this process's own mount by their numbers, to lock them or have them written back.
//!
//! A notification does that too, but a thread that waits in one keeps the connection open: if the
//! process is killed just then, it waits for itself. A thread that waits here does not.

#![allow(unsafe_code)]

use std::collections::HashSet;
use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::{io, thread};

use nix::errno::Errno;
use nix::fcntl::{OFlag, openat};
use nix::sys::signal::SigSet;
use nix::sys::stat::Mode;
use nix::unistd::{geteuid, gettid};
use parking_lot::Mutex;
use pmfs::locks::Lockable;
use pmfs_core::{MAX_NAME, Node, PAGE_SIZE};
use rustix::fs::{AtFlags, StatxFlags, statx};

use super::attributes::generation;

/// The kernel's `FILEID_INO64_GEN`.
const HANDLE_TYPE: i32 = 0x81;
const NUMBER_LEN: usize = MAX_NAME + 1;
/// The same on every architecture.
const SYS_CACHESTAT: libc::c_long = 451;

/// A `struct file_handle` as FUSE fills it.
#[repr(C)]
struct Handle {
    len: u32,
    kind: i32,
    words: [u32; 3],
}

/// A `struct cachestat`, in pages.
#[repr(C)]
#[derive(Default)]
struct CacheStat {
    cached: u64,
    dirty: u64,
    writeback: u64,
    evicted: u64,
    recently_evicted: u64,
}

pub struct OwnMount {
    root: PathBuf,
    pub device: Option<u64>,
    /// The threads that are using it.
    threads: Mutex<HashSet<u32>>,
    /// The socket to the keeper, which they may go on using.
    keeper: Option<RawFd>,
}

impl OwnMount {
    pub fn new(root: PathBuf, device: Option<u64>, keeper: Option<RawFd>) -> Self {
        Self { root, device, threads: Mutex::default(), keeper }
    }

    /// Whether a request comes from here. It must not start another write-back.
    pub fn has_thread(&self, thread: u32) -> bool {
        self.threads.lock().contains(&thread)
    }

    /// Returns the inode numbers for which `action` succeeded. It can use no other descriptor.
    ///
    /// No file opens without `CAP_DAC_READ_SEARCH`, or once the mount has left its path.
    pub fn with_files(
        &self,
        files: &[Node],
        action: impl Fn(Node, File) -> io::Result<()> + Sync,
    ) -> HashSet<u64> {
        if !geteuid().is_root() {
            return HashSet::new();
        }
        let work = || {
            self.with_root(|root| {
                let succeeds =
                    |&&node: &&Node| open(root, node).and_then(|file| action(node, file)).is_ok();
                Ok(files.iter().filter(succeeds).map(|file| file.ino).collect())
            })
        };
        on_own_thread(work).unwrap_or_default()
    }

    /// Has the kernel fetch a file's attributes, and returns the size that it then assumes.
    pub fn refresh_size(&self, ino: u64) -> Option<u64> {
        let flags = AtFlags::STATX_DONT_SYNC | AtFlags::SYMLINK_NOFOLLOW;
        let look_up = |root: &File| Ok(statx(root, number_name(ino), flags, StatxFlags::SIZE)?);
        on_own_thread(|| self.with_root(look_up)).map(|found| found.stx_size)
    }

    /// Opens a file with no need of a capability. The thread can use no other descriptor from then on.
    ///
    /// It looks up a name that is too long to be a real one, and that spells the number. A directory
    /// cannot have a second name, and is found by its path.
    pub fn open_privately(&self, file: &Lockable, access: OFlag) -> io::Result<File> {
        let path = file.path.as_ref().map(|path| Path::new(".").join(path));
        let path = path.unwrap_or_else(|| number_name(file.ino).into());
        let flags = access | OFlag::O_NONBLOCK | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let flags = flags | if file.path.is_some() { OFlag::O_DIRECTORY } else { OFlag::empty() };
        self.with_root(|root| {
            let opened = File::from(openat(root, &path, flags, Mode::empty())?);
            let found = opened.metadata()?;
            if (Some(found.dev()), found.ino()) != (self.device, file.ino) {
                return Err(io::Error::other("its path leads to another file now"));
            }
            Ok(opened)
        })
    }

    /// The inode that [`Self::open_privately`] means by a name.
    pub fn number_in(&self, name: &[u8], thread: u32) -> Option<u64> {
        (name.len() == NUMBER_LEN && self.has_thread(thread)).then_some(())?;
        str::from_utf8(name).ok()?.parse().ok()
    }

    fn with_root<T>(&self, work: impl FnOnce(&File) -> io::Result<T>) -> io::Result<T> {
        let thread = gettid().as_raw() as u32;
        self.threads.lock().insert(thread);
        let done = leave_descriptor_table(self.keeper).and_then(|()| work(&self.open_root()?));
        self.threads.lock().remove(&thread);
        done
    }

    fn open_root(&self) -> io::Result<File> {
        let root = File::options().read(true).custom_flags(libc::O_DIRECTORY).open(&self.root)?;
        if Some(root.metadata()?.dev()) != self.device {
            return Err(io::ErrorKind::CrossesDevices.into());
        }
        Ok(root)
    }
}

fn number_name(ino: u64) -> String {
    format!("{ino:0>NUMBER_LEN$}")
}

fn on_own_thread<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> Option<T> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().name("pmfs-own-mount".into());
        thread.spawn_scoped(scope, work).ok()?.join().ok()?.ok()
    })
}

/// How many of these bytes are dirty or on their way to the pool.
pub fn unwritten_bytes(file: &File, bytes: &Range<u64>) -> io::Result<u64> {
    let range = [bytes.start, bytes.end - bytes.start];
    let mut stat = CacheStat::default();
    // SAFETY: the kernel reads the range and fills the counts, which both have its layout.
    let status = unsafe { libc::syscall(SYS_CACHESTAT, file.as_raw_fd(), &range, &mut stat, 0) };
    Errno::result(status)?;
    Ok((stat.dirty + stat.writeback) * PAGE_SIZE as u64)
}

/// Unlike `fsync`, this does not take the inode's lock, which a request's caller may hold.
pub fn sync_range(file: &File, bytes: &Range<u64>) -> io::Result<()> {
    let flags = libc::SYNC_FILE_RANGE_WAIT_BEFORE
        | libc::SYNC_FILE_RANGE_WRITE
        | libc::SYNC_FILE_RANGE_WAIT_AFTER;
    let len = bytes.end - bytes.start;
    // SAFETY: it takes only numbers.
    let status =
        unsafe { libc::sync_file_range(file.as_raw_fd(), bytes.start as _, len as _, flags) };
    Errno::result(status)?;
    Ok(())
}

/// Gives this thread descriptors of its own, so that it does not hold `/dev/fuse`. Nor does closing
/// a file here drop the locks that the process has on it.
fn leave_descriptor_table(spared: Option<RawFd>) -> io::Result<()> {
    // A handler would miss its descriptors here.
    SigSet::all().thread_block()?;
    let spared = spared.unwrap_or(libc::STDERR_FILENO) as libc::c_uint;
    let ranges = [spared + 1..=libc::c_uint::MAX, 3..=spared - 1];
    for (first, last) in ranges.into_iter().filter(|it| !it.is_empty()).map(|it| it.into_inner()) {
        // SAFETY: the other threads keep their descriptors, and this one uses none of these again.
        let closed =
            unsafe { libc::syscall(libc::SYS_close_range, first, last, libc::CLOSE_RANGE_UNSHARE) };
        Errno::result(closed)?;
    }
    Ok(())
}

fn open(root: &File, file: Node) -> io::Result<File> {
    let words = [(file.ino >> 32) as u32, file.ino as u32, generation(file).0 as u32];
    let handle = Handle { len: size_of_val(&words) as u32, kind: HANDLE_TYPE, words };
    // Without O_NONBLOCK, it would wait for the holder of a lease.
    let flags = libc::O_RDONLY | libc::O_NOATIME | libc::O_NONBLOCK | libc::O_CLOEXEC;
    // SAFETY: the handle is as long as it says, and the kernel only reads it.
    let fd =
        unsafe { libc::syscall(libc::SYS_open_by_handle_at, root.as_raw_fd(), &handle, flags) };
    let fd = Errno::result(fd)?;
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { File::from_raw_fd(fd as i32) })
}
