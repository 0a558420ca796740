//! The end of an inode.
//!
//! Its log already says that it has no name, so its data can be freed at once. Its log and slot can
//! be reused only once its head is durably gone, or a crash could leave a head with half a log
//! that ends before the inode died. Heads are erased in batches, to keep that fence out of unlink.

use super::ending::Ending;
use super::{Guard, Lane};
use crate::engine::Engine;
use crate::format::LINE_SIZE;
use crate::log::{Log, Slot};
use crate::media::Barrier;
use crate::space::{SlotSet, group_of};
use crate::table::Flag;
use std::sync::atomic::Ordering::Relaxed;

const BURIAL_BATCH: usize = 32;

impl Lane {
    /// Ends an inode that has neither a name nor a pin.
    pub fn reap(&mut self, engine: &Engine, ino: u64, guard: &mut Guard<'_>) {
        let Some(mut inode) = guard.lock.take() else { return };
        guard.cell.set(Flag::Dead);
        engine.discard_buffered(&mut inode);
        engine.chores.forget(ino, &inode.log);
        let mut ending = Ending::default();
        let endings = inode.page_refs().filter_map(|page| ending.add(page, inode.life.end));
        endings.for_each(|gathered| gathered.finish(self, engine));
        ending.finish(self, engine);
        if self.timeline.sees(&inode.life) {
            self.graveyard.inodes.push((ino, inode.life));
        } else {
            self.condemn(engine, inode.log.slot(ino), inode.log);
        }
    }

    /// Has the slot and log of a dead inode, which no snapshot sees, freed soon.
    pub fn condemn(&mut self, engine: &Engine, slot: Slot, log: Log) {
        let is_large = log.segments().len() > 1;
        self.dying.push((slot, log));
        if is_large || self.dying.len() >= BURIAL_BATCH {
            self.bury(engine);
        }
    }

    pub fn bury(&mut self, engine: &Engine) {
        if self.dying.is_empty() || !engine.may_write() {
            return;
        }
        // A copy that is out of reach may come back with its head, which must still find its log.
        let is_erasable = |slot: &Slot| {
            let is_lost = |copy| engine.volume.is_out_of_reach(copy, LINE_SIZE);
            !slot.addresses().into_iter().any(is_lost)
        };
        if engine.volume.media.losses() > 0 && !self.dying.iter().all(|(slot, _)| is_erasable(slot))
        {
            self.dying.retain(|(slot, _)| is_erasable(slot));
            engine.needs_recovery.store(true, Relaxed);
        }
        self.dying.iter().for_each(|(slot, _)| slot.erase(&engine.volume));
        if engine.volume.fence(Barrier::Tombstone).is_err() {
            return;
        }
        let mut dying = std::mem::take(&mut self.dying);
        dying.iter().for_each(|(_, log)| self.release_segments(engine, log.segments()));
        let mut slots = engine.slots.lock();
        dying
            .drain(..)
            .for_each(|(slot, _)| slots.give(group_of(slot.ino), SlotSet::bit(slot.ino)));
        self.dying = dying;
    }
}
