//! What may be done with an open volume.

use super::Volume;
use crate::error::{Errno, Result, require};
use crate::os::Process;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, SeqCst};

const READ_WRITE: u8 = 0;
const READ_ONLY: u8 = 1;
const CLOSED: u8 = 2;

pub struct Mode {
    current: AtomicU8,
    /// It was opened for writing, and no log is lost.
    is_writable: bool,
    process: Process,
}

impl Mode {
    pub fn new(is_writable: bool) -> Mode {
        let current = if is_writable { READ_WRITE } else { READ_ONLY };
        Mode { current: current.into(), is_writable, process: Process::current() }
    }
}

impl Volume {
    /// False in a forked child, which has neither the mappings nor the threads.
    #[inline]
    pub(crate) fn is_ours(&self) -> bool {
        self.mode.process.is_current()
    }

    #[inline]
    pub(crate) fn require_open(&self) -> Result<()> {
        require(self.mode.current.load(Acquire) != CLOSED && self.is_ours(), Errno::EBADF)
    }

    /// Whether callers may change files.
    #[inline]
    pub(crate) fn accepts_changes(&self) -> bool {
        self.mode.current.load(Acquire) == READ_WRITE && self.is_ours() && !self.media.has_failed()
    }

    /// Whether repairs and housekeeping may write, as they may after a remount as read-only.
    #[inline]
    pub(crate) fn may_write(&self) -> bool {
        self.is_writable() && self.require_open().is_ok() && !self.media.has_failed()
    }

    pub(crate) fn is_writable(&self) -> bool {
        self.mode.is_writable
    }

    /// Leaves every byte as it is from now on.
    pub(crate) fn protect(&mut self) {
        self.mode = Mode::new(false);
    }

    /// Has no effect once it is closed.
    pub(crate) fn accept_changes(&self, accepts: bool) {
        let (from, to) = if accepts { (READ_ONLY, READ_WRITE) } else { (READ_WRITE, READ_ONLY) };
        _ = self.mode.current.compare_exchange(from, to, SeqCst, SeqCst);
    }

    pub(crate) fn mark_closed(&self) {
        self.mode.current.store(CLOSED, SeqCst);
    }
}
