//! Keeps the cache within its budget.
//!
//! A hand goes round the blocks that have cells. It evicts each inode that has not been used since
//! it last came by, and takes back a block of cells once all are empty. It waits for no inode.
//!
//! A log is sealed as its inode leaves: DRAM no longer knows how long it is, so its head must.

use super::{Cache, Cell, CellGuard, inodes_of};
use crate::format::{BLOCK_PAGES, BLOCK_SLOTS, CATALOG_INO, LINE_SIZE, Page};
use crate::log::replace_heads;
use crate::volume::NO_MARKS;
use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// An inode with less on the heap is not counted by itself, which spares most a shared counter.
const SMALL: usize = 512;
/// A block of cells, with something for what its small inodes have on the heap.
const BLOCK: usize = BLOCK_SLOTS * (size_of::<Cell>() + SMALL / 8);
/// Going this far below the budget makes evictions come in batches.
const BATCH: usize = 1 << 20;

pub struct Budget {
    limit: usize,
    used: CachePadded<AtomicUsize>,
    /// The limit; or more, while so much is in use that trimming would be in vain.
    trim_above: AtomicUsize,
    /// The block that the hand was last at.
    hand: Mutex<Page>,
    kept: Mutex<Vec<u64>>,
}

/// See [`Cache::keep`].
pub struct Kept<'a> {
    budget: &'a Budget,
    ino: u64,
}

impl Drop for Kept<'_> {
    fn drop(&mut self) {
        let mut kept = self.budget.kept.lock();
        _ = kept.iter().position(|&ino| ino == self.ino).map(|at| kept.swap_remove(at));
    }
}

impl Budget {
    pub fn new(limit: usize) -> Budget {
        let (used, hand, kept) = Default::default();
        Budget { limit, used, trim_above: limit.into(), hand, kept }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn add_block(&self) {
        self.adjust(0, BLOCK);
    }

    pub fn adjust(&self, old: usize, new: usize) {
        self.used.fetch_add(new.wrapping_sub(old), Relaxed);
    }

    /// No inode counts for more than half the budget. One that is larger would otherwise be evicted
    /// between any two uses.
    #[inline]
    pub fn charge(&self, cell: &Cell, bytes: usize) {
        let lines = if bytes < SMALL { 0 } else { bytes.min(self.limit / 2) / LINE_SIZE };
        let new = u32::try_from(lines).unwrap_or(u32::MAX);
        let old = cell.charge.load(Relaxed);
        if new.abs_diff(old) > old / 16 {
            cell.charge.store(new, Relaxed);
            self.adjust(old as usize * LINE_SIZE, new as usize * LINE_SIZE);
        }
    }
}

impl Cache {
    /// The bytes that it counts as in use, and its budget.
    pub fn usage(&self) -> (usize, usize) {
        (self.budget.used.load(Relaxed), self.budget.limit)
    }

    /// Evicts what is over the budget. The caller holds no lane.
    #[inline]
    pub fn trim(&self) {
        if self.budget.used.load(Relaxed) > self.budget.trim_above.load(Relaxed) {
            self.evict();
        }
    }

    #[cold]
    fn evict(&self) {
        let Budget { limit, used, trim_above, hand, .. } = &self.budget;
        let mut hand = hand.lock();
        let step = BATCH.min(limit / 16);
        // In the first round it may only find that everything has been used.
        for _ in 0..2 * self.table.installed() {
            let next = self.table.next_installed(*hand);
            let Some(block) = next.filter(|_| used.load(Relaxed) > limit - step) else { break };
            *hand = block;
            self.sweep(block);
        }
        let left = used.load(Relaxed);
        trim_above.store(if left > *limit { left + left / 16 } else { *limit }, Relaxed);
    }

    /// The inode is not evicted while the result lives, even when it is unlocked.
    pub fn keep(&self, ino: u64) -> Kept<'_> {
        self.budget.kept.lock().push(ino);
        Kept { budget: &self.budget, ino }
    }

    /// Evicts every inode that nobody is using, however recently it was.
    pub fn evict_all(&self) {
        let mut hand = self.budget.hand.lock();
        for _ in 0..2 * self.table.installed() {
            *hand = self.table.next_installed(*hand).unwrap_or_default();
            self.sweep(*hand);
        }
    }

    /// Takes back the cells of the block around `page`, if it has no slots any more.
    pub fn release_block(&self, page: Page) {
        let (_hand, block) = (self.budget.hand.lock(), Page(page.0 / BLOCK_PAGES * BLOCK_PAGES));
        if !self.space.slots().uses(block) {
            self.sweep(block);
        }
    }

    /// Returns once no eviction that began before the pool was closed can write to it.
    pub fn wait_for_eviction(&self) {
        drop(self.budget.hand.lock());
    }

    /// The caller holds the hand, so the block keeps its cells meanwhile.
    fn sweep(&self, block: Page) {
        // Sealing a failed pool's logs is not possible, and a read-only pool's are as it found them.
        let (may_seal, must_seal) = (self.volume.may_write(), self.volume.is_writable());
        let is_gone = !self.space.slots().uses(block);
        let mut idle: Vec<(u64, &Cell, CellGuard<'_>)> = Vec::new();
        for ino in inodes_of(block) {
            let Some(cell) = self.table.cell(ino) else { return };
            // Without locking it, which would end its bias.
            if cell.is_used.load(Relaxed) && !is_gone {
                cell.is_used.store(false, Relaxed);
                continue;
            }
            let Some(guard) = cell.try_lock() else { continue };
            let may_leave = guard.as_ref().is_none_or(|inode| {
                ino != CATALOG_INO
                    && !self.budget.kept.lock().contains(&ino)
                    && inode.can_be_reloaded()
                    && (inode.log.sealed || may_seal || !must_seal)
            });
            idle.extend(may_leave.then_some((ino, cell, guard)));
        }

        let heads = idle.iter().filter_map(|(ino, _, guard)| guard.as_ref()?.sealing_head(*ino));
        let heads: Vec<_> = heads.collect();
        if must_seal && !heads.is_empty() {
            // Recovery must not take an operation for torn that a head has counted.
            self.volume.flush_marks(&mut { NO_MARKS });
            if replace_heads(&self.volume, &heads).is_err() {
                return;
            }
        }
        for (_, cell, guard) in &mut idle {
            self.take(cell, guard);
        }
        if idle.len() == BLOCK_SLOTS {
            self.table.uninstall(block);
            self.budget.adjust(BLOCK, 0);
        }
    }
}
