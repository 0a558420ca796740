//! What is known of each descriptor, and how the library makes sure that it still holds.
//!
//! Hooks on `close` and `open` only keep the table fresh: they miss `fclose`, io_uring and more.
//! What makes a call safe is one of two things.
//!
//! - The kernel is **asked** which file the descriptor is, and with what flags.
//! - Or the key is **trusted**: the server sees each close of the file, and refuses the key from
//!   then on. The number is free a moment sooner, so that holds only where no other thread can take
//!   it. Nor does the server see `O_APPEND` being set, so it is only for calls with an offset.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64, fence};

use super::process;
use crate::stats::Outcome;
use crate::sys::{c, syscall};
use crate::{Invitation, Key};

/// Calls on higher ones go to the kernel. The table takes memory only where it is used.
const DESCRIPTORS: usize = 1 << 16;
/// A descriptor that is not on a mount is looked at again after so many calls.
const CALLS_BETWEEN_LOOKS: u32 = 255;

static TABLE: [Entry; DESCRIPTORS] = [const { Entry::new() }; DESCRIPTORS];
/// An entry counts only in the epoch in which it was made.
static EPOCH: AtomicU32 = AtomicU32::new(0);
/// The last device that answered as pmfs. It spares a look at the file system's type.
static LAST_MOUNT: AtomicU64 = AtomicU64::new(0);

/// A regular file on a mount.
#[derive(Clone, Copy, Default)]
pub struct Open {
    pub device: u64,
    pub ino: u64,
    pub flags: i32,
    /// `None` until the server has been asked.
    pub attached: Option<Attached>,
}

#[derive(Clone, Copy)]
pub struct Attached {
    pub key: Key,
    traits: u64,
}

/// Besides those of an [`Invitation`].
const HAS_SIZE_LIMIT: u64 = 1 << 8;
const IS_ATTACHED: u64 = 1 << 9;

impl Attached {
    pub fn has(self, traits: u64) -> bool {
        self.traits & traits == traits
    }

    pub fn has_size_limit(self) -> bool {
        self.has(HAS_SIZE_LIMIT)
    }
}

#[repr(align(64))]
pub struct Entry {
    /// Odd while `words` are being written.
    version: AtomicU32,
    is_open: AtomicBool,
    /// How many more calls are taken not to be on a mount.
    elsewhere: AtomicU32,
    /// For reads and for syncs: how many go straight to the kernel, and how many did last time.
    detours: [[AtomicU8; 2]; 2],
    words: [AtomicU64; 5],
}

/// The calls that the server may leave to the page cache.
#[derive(Clone, Copy)]
pub enum Detour {
    Read,
    Sync,
}

/// Call when the number has been closed or given out.
pub fn forget(fd: i32) {
    if let Some(entry) = entry(fd)
        && (entry.is_open.load(Relaxed) || entry.elsewhere.load(Relaxed) > 0)
    {
        entry.is_open.store(false, Relaxed);
        entry.elsewhere.store(0, Relaxed);
    }
}

/// Whether any descriptor has a key, and this one could be of the same file. It sends no request.
pub fn may_share_a_key(fd: i32) -> bool {
    LAST_MOUNT.load(Relaxed) != 0 && process::keeping_errno(|| identify(fd).is_some())
}

pub fn forget_all() {
    EPOCH.fetch_add(1, Release);
}

#[inline]
pub fn entry(fd: i32) -> Option<&'static Entry> {
    TABLE.get(fd as usize)
}

impl Entry {
    const fn new() -> Entry {
        // SAFETY: zeros are a value of every atomic.
        unsafe { core::mem::zeroed() }
    }

    /// What it was when last seen; or now, if it has not been. `None` if it is not on a mount.
    #[inline]
    pub fn guess(&self, fd: i32) -> Option<Open> {
        match self.elsewhere.load(Relaxed) {
            0 => self.load().or_else(|| self.look(fd)),
            calls => {
                self.elsewhere.store(calls - 1, Relaxed);
                None
            }
        }
    }

    /// What it is now, with a key. With an offset of its own, a call may go by `guess`.
    #[inline]
    pub fn confirm(&self, fd: i32, guess: Open, has_offset: bool) -> Result<Open, Outcome> {
        if has_offset && guess.is_trusted() {
            return Ok(guess);
        }
        let is_same = guess.attached.is_some() && identify(fd) == Some((guess.device, guess.ino));
        match flags_of(fd).filter(|_| is_same) {
            Some(flags) if flags == guess.flags => Ok(guess),
            _ => self.attach(fd),
        }
    }

    /// Asks the server for a key, through the descriptor itself.
    #[cold]
    pub fn attach(&self, fd: i32) -> Result<Open, Outcome> {
        let epoch = EPOCH.load(Acquire);
        forget(fd);
        let mut open = find(fd).ok_or(Outcome::Closed)?;
        let invitation = Invitation::ask(fd).map_err(|_| {
            self.elsewhere.store(CALLS_BETWEEN_LOOKS, Relaxed);
            Outcome::Unreachable
        })?;
        if invitation.ino != open.ino || identify(fd) != Some((open.device, open.ino)) {
            return Err(Outcome::Closed);
        }
        LAST_MOUNT.store(open.device, Relaxed);
        let mut traits = invitation.traits & 0xff | IS_ATTACHED;
        if process::has_size_limit() {
            traits |= HAS_SIZE_LIMIT;
        }
        open.attached = Some(Attached { key: invitation.key, traits });
        // After `vfork`, the parent would take all of this for its own.
        if process::owns_its_memory() {
            self.store(&open, epoch);
        }
        Ok(open)
    }

    #[cold]
    fn look(&self, fd: i32) -> Option<Open> {
        process::keeping_errno(|| match find(fd) {
            Some(open) if open.device == LAST_MOUNT.load(Relaxed) => {
                self.store(&open, EPOCH.load(Acquire));
                Some(open)
            }
            Some(_) => self.attach(fd).ok(),
            None => {
                self.elsewhere.store(CALLS_BETWEEN_LOOKS, Relaxed);
                None
            }
        })
    }

    #[inline]
    fn load(&self) -> Option<Open> {
        let version = self.version.load(Acquire);
        let [device, ino, first, second, rest] =
            self.words.each_ref().map(|word| word.load(Relaxed));
        fence(Acquire);
        let is_whole = version.is_multiple_of(2) && self.version.load(Relaxed) == version;
        let (traits, epoch) = (rest >> 32 & 0xfff, (rest >> 44) as u32);
        let is_current = epoch == EPOCH.load(Acquire) & 0xf_ffff && self.is_open.load(Relaxed);
        let attached = (traits != 0).then_some(Attached { key: [first, second], traits });
        (is_whole && is_current).then_some(Open { device, ino, flags: rest as i32, attached })
    }

    /// It never waits: the writer in its way may be the code that a signal has interrupted.
    fn store(&self, open: &Open, epoch: u32) {
        let version = self.version.load(Relaxed) & !1;
        if self.version.compare_exchange(version, version + 1, Acquire, Relaxed).is_err() {
            return;
        }
        fence(Release);
        let Attached { key, traits } = open.attached.unwrap_or(Attached { key: [0; 2], traits: 0 });
        let rest = u64::from(epoch) << 44 | traits << 32 | u64::from(open.flags as u32);
        for (word, value) in self.words.iter().zip([open.device, open.ino, key[0], key[1], rest]) {
            word.store(value, Relaxed);
        }
        self.end_detour(Detour::Read);
        self.end_detour(Detour::Sync);
        self.is_open.store(true, Relaxed);
        self.version.store(version.wrapping_add(2), Release);
    }

    /// Whether to spare this call the trip to a server that has declined the last few.
    #[inline]
    pub fn takes_detour(&self, detour: Detour) -> bool {
        let left = &self.detours[detour as usize][0];
        left.load(Relaxed).checked_sub(1).map(|fewer| left.store(fewer, Relaxed)).is_some()
    }

    pub fn lengthen_detour(&self, detour: Detour) {
        let [left, last] = &self.detours[detour as usize];
        let calls = last.load(Relaxed);
        left.store(calls, Relaxed);
        last.store(calls.saturating_mul(2).saturating_add(1), Relaxed);
    }

    #[inline]
    pub fn end_detour(&self, detour: Detour) {
        let [left, last] = &self.detours[detour as usize];
        if last.load(Relaxed) != 0 {
            left.store(0, Relaxed);
            last.store(0, Relaxed);
        }
    }
}

impl Open {
    #[inline]
    pub fn is_trusted(&self) -> bool {
        self.attached.is_some_and(|attached| attached.has(Invitation::SEES_CLOSES))
            && process::is_single_threaded()
    }
}

/// The file, if it is a regular one that some FUSE server has.
fn find(fd: i32) -> Option<Open> {
    let (device, ino) = identify(fd)?;
    (device == LAST_MOUNT.load(Relaxed) || is_served(fd)).then_some(())?;
    Some(Open { device, ino, flags: flags_of(fd)?, attached: None })
}

/// The device and number of a regular file that lies on no disk. It sends no request.
#[inline]
fn identify(fd: i32) -> Option<(u64, u64)> {
    let mut words = core::mem::MaybeUninit::<[u32; 64]>::uninit();
    let (flags, mask) = (c::AT_EMPTY_PATH | c::AT_STATX_DONT_SYNC, c::STATX_TYPE | c::STATX_INO);
    // SAFETY: the kernel fills a `struct statx`, which is that long, if it succeeds.
    let words = unsafe {
        syscall!(SYS_statx, fd, c"".as_ptr(), flags, mask, words.as_mut_ptr()).ok()?;
        words.assume_init_ref()
    };
    let (mode, major, minor) = (words[7], words[34], words[35]);
    let ino = u64::from(words[9]) << 32 | u64::from(words[8]);
    (mode & c::S_IFMT == c::S_IFREG && major == 0).then_some((minor.into(), ino))
}

/// Whether it is on FUSE, and its server is alive.
pub fn is_served(fd: i32) -> bool {
    let mut words = [0; 15];
    // SAFETY: the kernel fills a `struct statfs`, which is that long.
    unsafe { syscall!(SYS_fstatfs, fd, words.as_mut_ptr()) }.is_ok()
        && words[0] == c::FUSE_SUPER_MAGIC
}

#[inline]
fn flags_of(fd: i32) -> Option<i32> {
    // SAFETY: it takes only numbers.
    unsafe { syscall!(SYS_fcntl, fd, c::F_GETFL) }.ok().map(|flags| flags as i32)
}
