//! Lets a transaction read its own changes.
//!
//! When a step returns to a changed inode, the earlier steps' entries are applied to DRAM, where
//! the transaction's locks hide them. They are taken back before the end, so that a transaction
//! commits and aborts exactly as any other operation does.

use super::Op;
use crate::format::Epoch;
use crate::index::{Origin, Undo};

#[derive(Default)]
pub struct Previews {
    /// How many of the staged entries belong to finished steps.
    pub published: usize,
    /// One for each entry that has been applied, in order.
    undo: Vec<Undo>,
}

impl Op<'_> {
    #[inline]
    pub(super) fn catch_up(&mut self) {
        self.store_deferred();
        let Some(previews) = &mut self.transaction else { return };
        let draft = &self.scratch.draft;
        for &drafted in &draft.entries[previews.undo.len()..previews.published] {
            let (entry, inode) = (
                draft.entry(drafted),
                self.locks.held_mut()[drafted.target as usize].1.inode_mut(),
            );
            previews.undo.push(inode.undo_for(entry));
            inode.apply(
                entry,
                Origin { key: self.engine.volume.key, epoch: Epoch(0), place: drafted.place },
                |_, _| {},
            );
        }
    }

    pub fn take_back_previews(&mut self) {
        let Some(previews) = &mut self.transaction else { return };
        while let Some(undo) = previews.undo.pop() {
            let target = self.scratch.draft.entries[previews.undo.len()].target;
            self.locks.held_mut()[target as usize].1.inode_mut().undo(undo);
        }
        previews.published = 0;
    }
}
