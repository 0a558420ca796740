//! The commit protocol.
//!
//! An entry proves itself, and carries the checksums of its data. So nothing needs ordering:
//!
//! - **One log, one fence.** Data and entries are stored together. Recovery keeps the operation
//!   only if all of them arrived.
//! - **Several logs, two fences.** The entries are marked pending, and count only once the lane's
//!   commit word, stored after the first fence, covers them.
//!
//! No change shows, and no old page is freed, before the last fence.
//!
//! Stores after a fence queue until it ends, and the thread stalls once the queue is full. So DRAM
//! is brought up to date while the entries are on their way, if the fences cannot fail. The locks
//! hide that.

use super::charges::charges_for;
use super::context::Guard;
use super::lane::Segments;
use super::released::Released;
use super::{Lane, Notice, Store};
use crate::Receipt;
use crate::error::{Attempt, Result, Stop, rarely};
use crate::format::{SLOT_SIZE, flag};
use crate::inode::Origin;
use crate::log::{Entries, Entry, Heading, Log, take_room};
use crate::media::{Barrier, InfallibleFence, Media};
use crate::space::{Reserve, block_of};
use crate::volume::Volume;
use std::sync::atomic::Ordering::Relaxed;

/// All that a commit takes. It is compiled for each kind of [`Entries`], so one that is always a
/// single entry pays for no loop.
pub(super) struct Commit<'c, 'a, E> {
    pub store: &'a Store,
    pub lane: &'c mut Lane,
    pub held: &'c mut [(u64, Guard<'a>)],
    pub entries: &'c mut E,
    /// What new log segments may be taken from.
    pub reserve: Reserve,
    /// No page of the entries lies in the first so many of the medium's losses.
    pub losses_retired: usize,
    pub is_transaction: bool,
    pub leaves_notices: bool,
    /// It is what makes a caller's operation happen.
    pub is_decisive: bool,
    pub may_exceed_quotas: bool,
}

/// Proof that the entries are durable.
struct Durable;

/// After a panic within a commit, DRAM and the medium may disagree until the next open.
struct PanicGuard<'a>(&'a Media);

impl Drop for PanicGuard<'_> {
    #[cold]
    fn drop(&mut self) {
        self.0.fail("an operation stopped within its commit");
    }
}

impl<E: Entries> Commit<'_, '_, E> {
    /// Makes all of the entries happen, or none.
    #[inline(always)]
    pub fn run(mut self) -> Attempt<()> {
        let media = &self.store.volume.media;
        if rarely(media.losses() != self.losses_retired) {
            self.require_sound_memory()?;
        }
        if self.store.space.is_too_deep_for(self.reserve) && self.has_log_in_pages() {
            return Err(Stop::NoSpace);
        }
        let mut segments = Segments::new();
        let logs = match rarely(self.store.space.quotas().is_in_use()) {
            false => self.reserve(&mut segments)?,
            true => self.charge_and_reserve(&mut segments)?,
        };
        if rarely(self.store.is_untouched()) && self.is_decisive && !self.only_sets_access_time() {
            self.store.is_untouched.store(false, Relaxed);
        }
        if let Some(keeper) = self.store.volume.keeper().filter(|_| self.is_decisive) {
            keeper.committing(self.receipt());
        }

        let panic_guard = PanicGuard(media);
        let revision = self.last_log().revision();
        let heading = self.append(logs, &mut segments);
        let (fence, mut durable) = (media.infallible_fence(), None);
        if rarely(fence.is_none()) {
            durable = Some(self.persist(heading, None)?);
        }
        let mut released = Released::default();
        self.apply(&mut released);
        self.update_lane(revision);
        let durable = match durable {
            Some(durable) => durable,
            None => self.persist(heading, fence)?,
        };
        self.conclude(durable, &mut released);
        std::mem::forget(panic_guard);
        Ok(())
    }

    /// Memory has been lost since the change began, and stores to that went nowhere. An operation
    /// starts again, once the pages are retired. A transaction cannot, and goes on if it was spared.
    #[inline(always)]
    fn require_sound_memory(&self) -> Attempt<()> {
        let volume = self.store.volume();
        let is_hit = |index: usize| match self.entries.entry(index) {
            Entry::Pages(_, records) => {
                records.iter().any(|record| volume.is_page_lost(record.page()))
            }
            Entry::Born(_) => {
                let (ino, guard) = &self.held[self.entries.drafted(index).target as usize];
                let copies = guard.inode().log.slot(*ino).addresses();
                copies.into_iter().any(|copy| volume.is_lost(copy, SLOT_SIZE))
            }
            _ => false,
        };
        if self.is_transaction && !(0..self.entries.len()).any(is_hit) {
            Ok(())
        } else {
            Err(Stop::BadMemory)
        }
    }

    #[inline(always)]
    fn has_log_in_pages(&self) -> bool {
        let log = |index| &self.held[self.entries.drafted(index).target as usize].1.inode().log;
        (0..self.entries.len()).any(|index| !log(index).segments().is_empty())
    }

    #[inline(always)]
    fn only_sets_access_time(&self) -> bool {
        self.entries.len() == 1 && matches!(self.entries.entry(0), Entry::Accessed(_))
    }

    #[inline(always)]
    fn charge_and_reserve(&mut self, segments: &mut Segments) -> Attempt<usize> {
        let (quotas, key) = (self.store.space.quotas(), self.store.volume.key);
        let charges = charges_for(self.entries, self.held, key);
        if charges.is_empty() {
            return self.reserve(segments);
        } else if self.is_decisive && !self.may_exceed_quotas {
            quotas.charge(&charges)?;
        } else {
            quotas.charge_regardless(&charges);
        }
        self.reserve(segments).inspect_err(|_| quotas.charge_regardless(&-charges))
    }

    #[inline(always)]
    fn receipt(&self) -> Receipt {
        let first = &self.held[self.entries.drafted(0).target as usize].1;
        let created = self.held.iter().find(|(_, guard)| guard.is_new).map(|(ino, _)| *ino);
        Receipt { stamp: self.lane.stamp.0 + 1, outcome: created.unwrap_or(first.inode().size()) }
    }

    /// Takes the segments that the logs will spill into, and returns how many logs take part.
    #[inline(always)]
    fn reserve(&mut self, segments: &mut Segments) -> Attempt<usize> {
        let (mut logs, mut spills) = (0, 0);
        for index in 0..self.entries.len() {
            let drafted = self.entries.drafted(index);
            let guard = &mut self.held[drafted.target as usize].1;
            if guard.entries == 0 {
                guard.room = guard.inode().log.room();
                guard.started = false;
                logs += 1;
            }
            guard.entries += 1;
            spills += usize::from(take_room(&mut guard.room, drafted.lines));
        }
        if rarely(spills > 0) {
            let taken = self.lane.take_segments(self.store, spills, self.reserve);
            *segments = taken
                .inspect_err(|_| self.held.iter_mut().for_each(|(_, guard)| guard.entries = 0))?;
        }
        Ok(logs)
    }

    #[inline(always)]
    fn append(&mut self, logs: usize, segments: &mut Segments) -> Heading {
        let volume = self.store.volume();
        self.lane.stamp.0 += 1;
        let heading = Heading {
            stamp: self.lane.stamp,
            epoch: Some(self.lane.timeline.epoch),
            flags: if logs > 1 { flag::PENDING } else { 0 },
        };
        for index in 0..self.entries.len() {
            let drafted = self.entries.drafted(index);
            let (ino, guard) = &mut self.held[drafted.target as usize];
            guard.entries -= 1;
            let is_first = !std::mem::replace(&mut guard.started, true);
            let heading = Heading {
                flags: heading.flags | flag::ends(is_first, guard.entries == 0),
                ..heading
            };
            self.store.cache.note_change(block_of(*ino), self.lane.timeline.epoch);
            let needs_head = is_first && guard.is_new;
            let inode = guard.inode_mut();
            if needs_head {
                inode.log.slot(*ino).create(volume, inode.generation);
            }
            let lines = self.entries.encoded(index, &mut self.lane.lines);
            let mut has_spilled = false;
            let place = inode.log.append(volume, *ino, lines, heading, || {
                has_spilled = true;
                segments.pop()
            });
            self.entries.set_place(index, place);
            if rarely(volume.media.losses() > 0) {
                inode.log.fail_if_lost(volume, *ino, place, drafted.lines.into());
            }
            guard.grew |= has_spilled;
        }
        heading
    }

    #[inline(always)]
    fn persist(
        &self,
        heading: Heading,
        infallible: Option<InfallibleFence<'_>>,
    ) -> Result<Durable> {
        let volume = self.store.volume();
        let is_pending = heading.flags & flag::PENDING != 0;
        if is_pending {
            fence(volume, infallible, Barrier::Prepare)?;
            volume.write_commit_word(heading.stamp);
        }
        fence(volume, infallible, if is_pending { Barrier::CommitWord } else { Barrier::Commit })?;
        Ok(Durable)
    }

    #[inline(always)]
    fn apply(&mut self, released: &mut Released) {
        let (key, epoch) = (self.store.volume.key, self.lane.timeline.epoch);
        for index in 0..self.entries.len() {
            let (drafted, entry) = (self.entries.drafted(index), self.entries.entry(index));
            let (ino, guard) = &mut self.held[drafted.target as usize];
            match entry {
                Entry::Born(_) => guard.is_new = false,
                Entry::RemoveName(..) | Entry::Punch(_) | Entry::RemoveXattr(..) => {
                    guard.shrank = true
                }
                Entry::SetXattr(..) => guard.grew = true,
                _ => {}
            }
            if rarely(self.leaves_notices) {
                self.store.notify(*ino, Notice::of(entry));
            }
            guard.inode_mut().apply(
                entry,
                Origin { key, epoch, place: drafted.place },
                #[inline(always)]
                |old, death| released.add(old, death),
            );
        }
    }

    #[inline(always)]
    fn last_log(&self) -> &Log {
        &self.held[self.entries.drafted(self.entries.len() - 1).target as usize].1.inode().log
    }

    /// `revision` is that of the last entry's log beforehand.
    #[inline(always)]
    fn update_lane(&mut self, revision: u128) {
        let last = self.entries.len() - 1;
        if let Entry::Inline(inline, bytes) = self.entries.entry(last) {
            let (before, after) = ((last == 0).then_some(revision), self.last_log().revision());
            self.lane.append_cache().note(before, after, inline.offset.get(), bytes);
        }
        self.lane.operations += 1;
        self.lane.transactions += u64::from(self.is_transaction);
    }

    #[inline(always)]
    fn conclude(&mut self, _: Durable, released: &mut Released) {
        self.store.volume.mark_finished(self.lane.stamp);
        released.finish(self.lane, self.store);
    }
}

#[inline(always)]
fn fence(volume: &Volume, infallible: Option<InfallibleFence<'_>>, why: Barrier) -> Result<()> {
    let Some(infallible) = infallible else { return volume.fence(why) };
    infallible.fence(why);
    Ok(())
}
