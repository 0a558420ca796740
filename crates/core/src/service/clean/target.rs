//! Puts new segments into a locked inode's log.

use super::{Motive, queue};
use crate::cache::{Cell, Hint};
use crate::commit::Lane;
use crate::error::{Attempt, Stop};
use crate::inode::{Content, Inode, Patch};
use crate::log::Splice;
use crate::service::Engine;
use crate::space::Reserve;

pub struct Target<'t> {
    pub engine: &'t Engine,
    pub lane: &'t mut Lane,
    pub ino: u64,
    pub cell: &'t Cell,
    pub inode: &'t mut Inode,
}

impl Target<'_> {
    /// Carries out a cleaning's last splice, if that pays. Tells whether the log would get shorter
    /// still by moving into the slot, which it cannot while the old one starts there.
    pub fn finish(mut self, splice: &mut Splice, motive: Motive) -> Attempt<bool> {
        let pays = splice.has_front() || splice.needed(true) < splice.replaced();
        let does_it = pays || motive == Motive::Always;
        if does_it {
            self.splice(splice, false, Reserve::Whole)?;
        }
        let cleaned = u64::from(splice.rest.segment - 1);
        self.inode.log.set_excess(cleaned.saturating_sub(queue::least_segments(self.inode)));
        // A busy log will soon be as long again, and its writers should not have to allocate.
        if !self.cell.set(Hint::Due, false) {
            self.inode.log.shrink_to_fit();
        }
        self.engine.queue.count(does_it.into(), 0);
        Ok(pays && self.inode.log.would_shrink_in_slot())
    }

    /// See [`Splice::run`]. It may use `deepest` if it gives back all that it takes.
    pub fn splice(&mut self, splice: &mut Splice, goes_on: bool, deepest: Reserve) -> Attempt<()> {
        let (store, ino, inode) = (self.engine.store(), self.ino, &mut *self.inode);
        let (volume, space) = (store.volume(), store.space());
        if volume.media.losses() != space.losses_retired() {
            return Err(Stop::BadMemory);
        }
        let in_slot = splice.may_use_slot(volume, ino, &inode.log);
        let slot_identity = in_slot.then(|| self.lane.identity(store)).transpose()?;
        let (needed, replaced) = (splice.needed(in_slot), splice.replaced());
        // The last pages are only lent. Leaving the slot takes a segment that a return gives back.
        let repays = needed <= replaced + usize::from(!splice.has_front() && !in_slot);
        let reserve = if repays { deepest } else { Reserve::Half };
        let spare = self.lane.take_segments(store, needed, reserve)?;
        // This lane may be the cleaner's, where the rest of its batch would lie idle.
        self.lane.batch().give_back(space);

        let (owner, room) = ((ino, inode.generation), (slot_identity, &spare[..]));
        let spliced = splice.run(volume, owner, &mut inode.log, room, goes_on)?;
        if let Content::File(file) = &mut inode.content {
            for patch in file.patches.iter_mut() {
                *patch =
                    Patch::new(patch.offset, patch.bytes().len(), spliced.follow(patch.place()));
            }
        }
        store.cache().forget_views_of(ino);
        space.free_segments(&spliced.freed);
        self.engine.queue.count(0, 2 * replaced.saturating_sub(needed) as u64);
        Ok(())
    }
}
