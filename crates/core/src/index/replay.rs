//! Rebuilds an inode from its log.

use super::{Inode, Origin, PageRef};
use crate::format::{CATALOG_INO, Epoch, Head, Key};
use crate::log::{Damage, Log, Logged, Reader, Slot};
use crate::snapshot::Timeline;
use std::ops::ControlFlow;

/// An inode that is being rebuilt.
pub struct Replay<'a> {
    pub inode: Inode,
    key: Key,
    /// `None` for the catalog, which no rollback touches.
    timeline: Option<&'a Timeline>,
}

impl<'a> Replay<'a> {
    pub fn new(slot: Slot, head: &Head, key: Key, timeline: &'a Timeline) -> Replay<'a> {
        let inode = Inode::unborn(head.generation.get(), Log::in_slot(slot, 0));
        Replay { inode, key, timeline: (slot.ino != CATALOG_INO).then_some(timeline) }
    }

    /// Whether a rollback has taken this entry back.
    #[inline]
    pub fn skips(&self, logged: &Logged<'_>) -> bool {
        self.timeline.is_some_and(|timeline| timeline.is_abandoned(logged.epoch))
    }

    #[inline]
    pub fn apply(
        &mut self,
        logged: &Logged<'_>,
        died: impl FnMut(PageRef, Epoch),
    ) -> Result<(), Damage> {
        if self.skips(logged) {
            return Ok(());
        } else if !self.inode.admits(&logged.entry) {
            return Err(Damage("its log holds an entry that does not fit the inode"));
        }
        self.inode.apply(
            logged.entry,
            Origin { key: self.key, epoch: logged.epoch, place: logged.place },
            died,
        );
        Ok(())
    }

    /// The inode as it was at the end of epoch `until`, with its whole log.
    pub fn run(
        mut self,
        reader: &mut Reader<'_>,
        slot: Slot,
        head: &Head,
        until: Epoch,
    ) -> Result<Inode, Damage> {
        let log = reader.replay(slot, head, |logged| {
            if logged.epoch <= until {
                self.apply(&logged, |_, _| {})?;
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(self.finish(log))
    }

    pub fn finish(mut self, log: Option<Log>) -> Inode {
        if let Some(log) = log {
            self.inode.log = log;
        }
        self.inode
    }
}
