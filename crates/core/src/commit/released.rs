//! References to pages that have ended. A page stays for as long as a snapshot sees its reference.

use super::{Lane, Store};
use crate::format::{Epoch, Run};
use crate::inode::PageRef;
use std::ops::Range;

/// Gathered into runs, as neighbours mostly share their fate.
#[derive(Default)]
#[must_use = "the pages are still taken"]
pub struct Released {
    /// The latest run, and the epochs in which it lived.
    run: Run,
    life: Range<Epoch>,
    earlier: smallvec::SmallVec<[(Run, Range<Epoch>); 16]>,
}

impl Released {
    #[inline(always)]
    pub fn add(&mut self, old: PageRef, death: Epoch) {
        let life = old.birth()..death;
        if self.run.count > 0 {
            if old.page == self.run.first + self.run.count && life == self.life {
                self.run.count += 1;
                return;
            }
            self.earlier.push((self.run, self.life.clone()));
        }
        self.run = Run::single(old.page);
        self.life = life;
    }

    #[inline(always)]
    pub fn finish(&mut self, lane: &mut Lane, store: &Store) {
        for (run, life) in &self.earlier {
            lane.release(store, *run, life);
        }
        if self.run.count > 0 {
            lane.release(store, self.run, &self.life);
        }
    }
}

impl Lane {
    #[inline(always)]
    fn release(&mut self, store: &Store, run: Run, life: &Range<Epoch>) {
        if self.timeline.sees(life) {
            self.retained.pages.extend(run.pages().map(|page| (page, life.clone())));
        } else if run.count == 1 {
            self.batch.release(&store.space, run.first);
        } else {
            self.batch.release_run(&store.space, run);
        }
    }
}
