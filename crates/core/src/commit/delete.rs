//! The end of an inode.
//!
//! Its log already says that it has no name, so its data can be freed at once. Its log and slot can
//! be reused only once its head is durably gone, or a crash could leave a head with half a log
//! that ends before the inode died. Heads are erased in batches, to keep that fence out of unlink.

use super::released::Released;
use super::{Lane, Store};
use crate::cache::Cell;
use crate::format::LINE_SIZE;
use crate::inode::Inode;
use crate::log::{Log, Slot};
use crate::media::Barrier;
use crate::space::Charges;

const ERASE_BATCH: usize = 32;

impl Store {
    /// Frees the slot of an inode whose first entry never reached it.
    #[cold]
    pub(super) fn abandon_new(&self, ino: u64, cell: &Cell, place: &mut Option<Inode>) {
        self.cache.take(cell, place);
        self.cache.pins(ino).reset(0);
        self.space.slots().give_slot(ino);
    }
}

impl Lane {
    /// Ends a locked inode that has neither a name nor a pin.
    #[inline(never)]
    pub(super) fn delete(
        &mut self,
        store: &Store,
        ino: u64,
        cell: &Cell,
        place: &mut Option<Inode>,
    ) {
        let Some(inode) = store.cache.take(cell, place) else { return };
        store.cache.pins(ino).mark_deleted();
        if let tag @ 1.. = inode.quota_tag() {
            let mut charges = Charges::default();
            charges.add(tag, -inode.load());
            store.space.quotas().charge_regardless(&charges);
        }
        let mut released = Released::default();
        if let Ok(file) = inode.file() {
            file.pages.refs().for_each(|page| released.add(page, inode.life.end));
        }
        released.finish(self, store);
        if self.timeline.sees(&inode.life) {
            self.retained.inodes.push((ino, inode.life));
        } else {
            self.free_soon(store, inode.log.slot(ino), inode.log);
        }
    }

    /// Has the slot and log of a deleted inode, which no snapshot sees, freed soon.
    pub fn free_soon(&mut self, store: &Store, slot: Slot, log: Log) {
        let is_large = log.segments().len() > 1;
        self.deleted.push((slot, log));
        if is_large || self.deleted.len() >= ERASE_BATCH {
            self.free_deleted(store);
        }
    }

    pub(super) fn free_deleted(&mut self, store: &Store) {
        let (volume, space) = (store.volume(), store.space());
        if self.deleted.is_empty() || !volume.may_write() {
            return;
        }
        if volume.media.losses() > 0 {
            // A copy that is out of reach may come back with its head, which must still find its log.
            let is_stuck = |slot: Slot| {
                slot.addresses().into_iter().any(|copy| volume.is_out_of_reach(copy, LINE_SIZE))
            };
            self.deleted
                .extract_if(.., |(slot, _)| is_stuck(*slot))
                .for_each(|_| space.note_leak());
        }
        self.deleted.iter().for_each(|(slot, _)| slot.erase(volume));
        if volume.fence(Barrier::Tombstone).is_err() {
            return;
        }
        for (slot, log) in &self.deleted {
            for segment in log.segments() {
                space.free_metadata(segment.pages, 1, |page| self.batch.release(space, page));
            }
            store.cache.pins(slot.ino).reset(0);
        }
        let mut slots = space.slots();
        self.deleted.drain(..).for_each(|(slot, _)| slots.give_slot(slot.ino));
    }
}
