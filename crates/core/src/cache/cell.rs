//! An inode's place in DRAM, and the count of those who keep it in being.

use crate::error::{Attempt, Errno, Stop};
use crate::inode::Inode;
use crate::sync::lock_set::Lock;
use crate::sync::{self, BiasedLock, ReadGuard, WriteGuard};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64, Ordering::*};
use std::time::Duration;

/// Long enough for a fair turn at a busy inode, and all that a would-be deadlock costs.
pub const PATIENCE: Duration = Duration::from_millis(1);

/// Fills whole cache lines, so that threads on different inodes share none.
#[derive(Default)]
#[repr(align(64))]
pub struct Cell {
    /// `None` if the slot is free, or its inode is not loaded.
    inode: BiasedLock<Option<Inode>>,
    /// What the inode counts for in the budget, in lines. It changes under the write lock.
    pub(super) charge: AtomicU32,
    /// Since the evictor last came by.
    pub(super) is_used: AtomicBool,
    hints: AtomicU8,
}

#[cfg(target_pointer_width = "64")]
const _: () = assert!(size_of::<Cell>() == 192);

/// What the layers above remember of an inode, and can afford to lose with it.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Hint {
    /// Its last write replaced whole pages.
    Overwritten = 1,
    /// In a pool with a write buffer: no sync has followed its last write.
    Unsynced = 2,
    /// Which of the cleaner's lists it is on.
    Due = 4,
    Changed = 8,
    Emptied = 16,
}

pub type CellGuard<'a> = WriteGuard<'a, Option<Inode>>;

impl Cell {
    #[inline(always)]
    pub fn try_lock(&self) -> Option<CellGuard<'_>> {
        self.inode.try_write()
    }

    /// Waits for it if this thread may.
    pub fn lock(&self) -> Attempt<CellGuard<'_>> {
        self.try_lock().map_or_else(|| self.wait_as_allowed(|| self.attempt(), || self.wait()), Ok)
    }

    #[inline(always)]
    pub fn share(&self) -> Attempt<ReadGuard<'_, Option<Inode>>> {
        let wait =
            || self.wait_as_allowed(|| self.inode.try_read_for(PATIENCE), || self.wait_to_share());
        self.inode.try_read().map_or_else(wait, Ok)
    }

    /// Whatever this thread keeps.
    pub fn wait_to_share(&self) -> ReadGuard<'_, Option<Inode>> {
        sync::sleep_in(|| self.inode.read())
    }

    #[cold]
    fn wait_as_allowed<G>(
        &self,
        attempt: impl Fn() -> Option<G>,
        wait: impl Fn() -> G,
    ) -> Attempt<G> {
        if sync::holds(self) {
            Err(Errno::EDEADLK.into())
        } else if sync::must_yield() {
            attempt().ok_or(Stop::Contended).inspect_err(|_| sync::note_yield())
        } else {
            Ok(wait())
        }
    }

    fn spin(&self) -> Option<CellGuard<'_>> {
        sync::spin_for(|| self.inode.is_locked_exclusive(), || self.try_lock())
    }

    /// Whether this thread has its bias.
    #[inline]
    pub fn is_biased(&self) -> bool {
        sync::bias::is_mine(&self.inode)
    }

    /// Whether threads are taking turns at it.
    #[inline]
    pub fn is_shared(&self) -> bool {
        sync::bias::is_shared(&self.inode)
    }

    #[inline(always)]
    pub fn note_use(&self) {
        if !self.is_used.load(Relaxed) {
            self.is_used.store(true, Relaxed);
        }
    }

    #[inline(always)]
    pub fn has(&self, hint: Hint) -> bool {
        self.hints.load(Relaxed) & hint as u8 != 0
    }

    /// Under the write lock. Tells whether that changed it.
    #[inline(always)]
    pub fn set(&self, hint: Hint, on: bool) -> bool {
        let differs = self.has(hint) != on;
        if differs {
            self.hints.store(self.hints.load(Relaxed) ^ hint as u8, Relaxed);
        }
        differs
    }

    pub(super) fn clear_hints(&self) {
        self.hints.store(0, Relaxed);
    }
}

impl Lock for Cell {
    type Guard<'a> = CellGuard<'a>;

    fn wait(&self) -> CellGuard<'_> {
        self.spin().unwrap_or_else(|| sync::sleep_in(|| self.inode.write()))
    }

    fn attempt(&self) -> Option<CellGuard<'_>> {
        self.spin().or_else(|| self.inode.try_write_for(PATIENCE))
    }
}

/// The count of an inode's pins, and whether it has a name. It outlasts the inode's eviction.
#[derive(Default)]
pub struct Pins(AtomicU64);

/// It has no name, so its last pin ends it.
const ORPHAN: u64 = 1 << 62;
/// It has been deleted. Its log may be freed at any moment, and must not be loaded.
const DELETED: u64 = 1 << 61;
/// A watcher, which has a pin on it, must be told of its changes.
const WATCHED: u64 = 1 << 60;
const COUNT: u64 = WATCHED - 1;

impl Pins {
    /// For a slot that has just been taken or freed.
    #[inline]
    pub fn reset(&self, count: u64) {
        self.0.store(count, Release);
    }

    /// Under either lock of the inode.
    #[inline]
    pub fn pin(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    pub fn add(&self, count: u64) {
        self.0.fetch_add(count, Relaxed);
    }

    /// For one that is not watched yet.
    #[inline]
    pub fn add_first_watched(&self, count: u64) {
        self.0.fetch_add(count | WATCHED, Relaxed);
    }

    /// Tells whether that was an orphan's last pin.
    #[inline]
    pub fn unpin(&self, count: u64) -> bool {
        let after = |state: u64| state - count.min(state & COUNT);
        let before = self.0.fetch_update(AcqRel, Relaxed, |state| Some(after(state)));
        after(before.unwrap_or_else(|state| state)) == ORPHAN
    }

    pub fn count(&self) -> u64 {
        self.0.load(Acquire) & COUNT
    }

    /// Notes that it has no name, and tells whether it has no pin either.
    #[inline]
    pub fn orphan(&self) -> bool {
        self.0.fetch_or(ORPHAN, AcqRel) & COUNT == 0
    }

    #[inline]
    pub fn is_watched(&self) -> bool {
        self.0.load(Acquire) & WATCHED != 0
    }

    /// For a caller that has a pin.
    pub fn set_watched(&self, on: bool) {
        match on {
            true => self.0.fetch_or(WATCHED, SeqCst),
            false => self.0.fetch_and(!WATCHED, SeqCst),
        };
    }

    pub fn is_orphan(&self) -> bool {
        self.0.load(Acquire) & ORPHAN != 0
    }

    pub fn is_deleted(&self) -> bool {
        self.0.load(Acquire) & DELETED != 0
    }

    /// Under the write lock, when it has no pin.
    #[inline]
    pub fn mark_deleted(&self) {
        self.0.store(DELETED, Release);
    }

    pub(super) fn is_clear(&self) -> bool {
        self.0.load(Acquire) == 0
    }
}
