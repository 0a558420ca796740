//! A transaction's first few pages wait in DRAM for its commit.
//!
//! Unless it is biased, the next lock waits until a step's stores have reached the medium. Stored
//! at the commit, the pages share one wait with the entries. Their records are staged without a
//! CRC, which comes for free with the store.

use super::{Held, Op};
use crate::format::{PAGE_SIZE, Page};
use crate::media::{Aligned, PageBytes};

/// In a longer write the second copy costs more than the wait.
const MAX_PAGES: usize = 4;

#[derive(Default)]
pub struct Deferred {
    /// Where each copy goes, and how many entries were staged before its own.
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
    /// Whether `count` pages of a file should go to [`Op::defer_page`].
    #[inline]
    pub fn defers(&mut self, held: Held, count: usize) -> bool {
        self.transaction.is_some()
            && !crate::bias::is_mine(&self.guard(held).cell.inode)
            && self.scratch.deferred.targets.len() + count <= MAX_PAGES
    }

    /// Has `bytes` stored before anything reads or commits them. The caller stages their record.
    pub fn defer_page(&mut self, page: Page, bytes: &PageBytes) {
        let scratch = &mut **self.scratch;
        let Deferred { targets, copies } = &mut scratch.deferred;
        if copies.len() == targets.len() {
            copies.push(Aligned([0; PAGE_SIZE]));
        }
        self.engine.volume.media.copy(bytes, &mut copies[targets.len()].0);
        targets.push((page, scratch.draft.entries.len()));
    }

    #[inline]
    pub(super) fn store_deferred(&mut self) {
        if !self.scratch.deferred.targets.is_empty() {
            self.store_and_record();
        }
    }

    fn store_and_record(&mut self) {
        let (engine, scratch) = (self.engine, &mut **self.scratch);
        let Deferred { targets, copies } = &mut scratch.deferred;
        // Whoever lets go of the devices first waits for every lane. An operation that holds one
        // already may yet commit; one that comes too late for a lane never will.
        let borrowed_lane = self.lane.is_none().then(|| engine.lanes.take());
        if borrowed_lane.is_some() && engine.require_open().is_err() {
            return targets.clear();
        }
        for ((page, staged_before), copy) in targets.drain(..).zip(copies) {
            let record = scratch.draft.record_of(page, staged_before);
            let record = record.expect("a step stages the pages that it defers");
            record.crc = engine.volume.write_page(page, &copy.0).into();
        }
        self.stored = true;
    }
}
