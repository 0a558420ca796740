//! A transaction's first few pages wait in DRAM for its commit.
//!
//! Every step ends by releasing a lock, and that waits until the step's stores have reached the
//! medium. Stored at the commit, the pages share one wait with the entries.

use super::Op;
use crate::format::{PAGE_SIZE, Page};
use crate::media::{Aligned, PageBytes};

/// In a longer write the second copy costs more than the wait.
const MAX_PAGES: usize = 4;

#[derive(Default)]
pub struct Deferred {
    /// Where each copy goes, and how many entries were staged before it.
    targets: Vec<(Page, usize)>,
    copies: Vec<Aligned>,
}

impl Deferred {
    /// Forgets the pages of all but the first `entries` staged entries.
    pub fn truncate(&mut self, entries: usize) {
        self.targets.retain(|&(_, staged_before)| staged_before < entries);
    }
}

impl Op<'_> {
    /// Whether `count` pages should go to [`Op::defer_page`].
    #[inline]
    pub fn defers(&self, count: usize) -> bool {
        self.transaction.is_some() && self.scratch.deferred.targets.len() + count <= MAX_PAGES
    }

    /// Has `bytes` stored before anything reads or commits them, and returns their CRC.
    pub fn defer_page(&mut self, page: Page, bytes: &PageBytes) -> u32 {
        let scratch = &mut **self.scratch;
        let Deferred { targets, copies } = &mut scratch.deferred;
        if copies.len() == targets.len() {
            copies.push(Aligned([0; PAGE_SIZE]));
        }
        let crc = self.engine.volume.media.copy_page(bytes, &mut copies[targets.len()].0);
        targets.push((page, scratch.draft.entries.len()));
        crc
    }

    #[inline]
    pub(super) fn store_deferred(&mut self) {
        let (engine, Deferred { targets, copies }) = (self.engine, &mut self.scratch.deferred);
        if targets.is_empty() {
            return;
        }
        // Whoever lets go of the devices first waits for every lane.
        let _lane = self.lane.is_none().then(|| engine.lanes.take());
        if engine.may_write() {
            for (&(page, _), copy) in targets.iter().zip(copies) {
                engine.volume.write_page(page, &copy.0);
            }
            self.stored = true;
        }
        targets.clear();
    }
}
