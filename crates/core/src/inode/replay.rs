//! Rebuilds an inode from its log.

use super::outline::Outline;
use super::{Content, DeadRef, Detail, Inode, Origin, PageRef, Timeline};
use crate::format::{CATALOG_INO, Epoch, Head, Key};
use crate::log::{Damage, Entry, Log, Logged, Reader, Slot};
use std::ops::ControlFlow;

/// The index of a file whose log ends within this many segments is too small to be worth leaving out.
const SHORT_LOG: u32 = 2;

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

    /// Whether a rollback has taken back the entries of this epoch.
    #[inline]
    pub fn skips(&self, epoch: Epoch) -> bool {
        self.timeline.is_some_and(|timeline| timeline.is_abandoned(epoch))
    }

    #[inline]
    pub fn apply(
        &mut self,
        logged: &Logged<'_>,
        died: impl FnMut(PageRef, Epoch),
    ) -> Result<(), Damage> {
        if self.skips(logged.epoch) {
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
        detail: Detail,
    ) -> Result<Inode, Damage> {
        let mut outline = None;
        let log = reader.replay(slot, head, |logged| {
            if logged.epoch > until || self.skips(logged.epoch) {
                return Ok(ControlFlow::Continue(()));
            }
            if detail == Detail::Attributes && outline.is_none() && logged.place.segment > SHORT_LOG
            {
                outline = self.start_outline();
            }
            let rest = outline.as_mut().and_then(|outline| outline.note(logged.entry));
            let entry = rest.as_ref().map_or(logged.entry, |pages| Entry::Pages(pages, &[]));
            self.apply(&Logged { entry, ..logged }, |_, _| {}).map(ControlFlow::Continue)
        })?;
        if let Some(outline) = outline {
            self.inode.content = Content::Outline { pages: outline.pages() };
        }
        Ok(self.finish(log))
    }

    /// The inode as it is now, and the references that have ended and that a snapshot sees.
    pub fn run_with_history(
        mut self,
        reader: &mut Reader<'_>,
        slot: Slot,
        head: &Head,
    ) -> Result<(Inode, Vec<DeadRef>), Damage> {
        let (timeline, mut dead) = (self.timeline, Vec::new());
        let log = reader.replay(slot, head, |logged| {
            let keep = |old: PageRef, death| {
                let life = old.birth()..death;
                dead.extend(timeline.is_some_and(|it| it.sees(&life)).then_some((old, life)));
            };
            self.apply(&logged, keep).map(ControlFlow::Continue)
        })?;
        Ok((self.finish(log), dead))
    }

    /// Gives up the index of a file for an outline of it.
    fn start_outline(&mut self) -> Option<Outline> {
        let Content::File(file) = &mut self.inode.content else { return None };
        let file = std::mem::take(file);
        let indexes = file.pages.iter().map(|(index, _)| index);
        Some(indexes.chain(file.patches.iter().map(|patch| patch.index())).collect())
    }

    pub fn finish(mut self, log: Option<Log>) -> Inode {
        if let Some(log) = log {
            self.inode.log = log;
        }
        self.inode
    }
}
