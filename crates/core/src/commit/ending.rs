//! The end of references to pages. A page stays for as long as a snapshot sees its reference.

use super::Lane;
use crate::engine::Engine;
use crate::format::{Epoch, Page, Run};
use crate::index::PageRef;
use std::ops::Range;

/// Gathers references that end one after the other, as neighbours mostly share their fate.
#[derive(Default)]
#[must_use = "the last pages are still taken"]
pub struct Ending {
    run: Run,
    life: Range<Epoch>,
}

impl Ending {
    /// Returns what it had gathered, if `old` does not go with that.
    #[inline(always)]
    #[must_use]
    pub fn add(&mut self, old: PageRef, death: Epoch) -> Option<Ending> {
        let life = old.birth()..death;
        if old.page == self.run.first + self.run.count && life == self.life {
            self.run.count += 1;
            return None;
        }
        let gathered = std::mem::replace(self, Ending { run: Run::single(old.page), life });
        gathered.unless_empty()
    }

    #[inline(always)]
    pub fn unless_empty(self) -> Option<Ending> {
        (self.run.count > 0).then_some(self)
    }

    #[inline(always)]
    pub fn finish(self, lane: &mut Lane, engine: &Engine) {
        match self.run.count {
            0 => {}
            1 => lane.end_reference(engine, self.run.first, self.life),
            _ => lane.end_references(engine, self.run, self.life),
        }
    }
}

impl Lane {
    #[inline(always)]
    pub fn end_reference(&mut self, engine: &Engine, page: Page, life: Range<Epoch>) {
        if self.timeline.sees(&life) {
            self.graveyard.pages.push((page, life));
        } else {
            self.batch.release(&engine.space, page);
        }
    }

    #[inline(never)]
    fn end_references(&mut self, engine: &Engine, run: Run, life: Range<Epoch>) {
        if self.timeline.sees(&life) {
            self.graveyard.pages.extend(run.pages().map(|page| (page, life.clone())));
        } else {
            self.batch.release_run(&engine.space, run);
        }
    }
}
