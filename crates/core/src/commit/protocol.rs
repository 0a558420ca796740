//! The commit protocol: the only way an entry gets into a live log.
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

use super::ending::Ending;
use super::{Op, Scratch, announce};
use crate::engine::Engine;
use crate::error::{Errno, Result};
use crate::format::*;
use crate::index::Origin;
use crate::log::{Heading, take_room};
use crate::media::{Barrier, Media, SureFence};
use std::collections::HashSet;
use std::sync::atomic::Ordering::{Relaxed, Release};

const HOLDS_LANE: &str = "a commit holds its lane to the end";

/// Proof that the staged entries are durable.
struct Durable;

/// Held from a commit's first entry to its end. After a panic in between, DRAM and the medium may
/// disagree until the next open, so the pool takes no more changes.
pub(super) struct Underway<'a>(pub &'a Media);

impl Underway<'_> {
    #[inline(always)]
    pub fn end(self) {
        std::mem::forget(self);
    }
}

impl Drop for Underway<'_> {
    #[cold]
    fn drop(&mut self) {
        self.0.fail("an operation stopped within its commit");
    }
}

impl Op<'_> {
    /// Makes everything staged happen, or nothing.
    #[inline]
    pub fn commit(&mut self) -> Result<()> {
        if self.scratch.draft.entries.is_empty() {
            return Ok(());
        }
        let logs = self.reserve()?;
        let media = &self.engine.volume.media;
        let underway = Underway(media);
        let heading = self.append(logs);
        let sure = media.sure_fence();
        if sure.is_some() {
            self.apply();
        }
        let durable = self.persist(heading, sure)?;
        if sure.is_none() {
            self.apply();
        }
        self.conclude(durable);
        underway.end();
        Ok(())
    }

    /// Does all that can fail for lack of something, and returns how many logs take part.
    #[inline]
    fn reserve(&mut self) -> Result<usize> {
        self.lane()?;
        self.store_deferred();
        if self.engine.volume.media.losses() > 0 {
            self.require_sound_pages()?;
        }
        let (held, mut logs, mut segments) = (self.locks.held_mut(), 0, 0);
        held.iter_mut().for_each(|(_, guard)| guard.entries = 0);
        for drafted in &self.scratch.draft.entries {
            let guard = &mut held[drafted.target as usize].1;
            if guard.entries == 0 {
                (guard.room, guard.started) = (guard.inode().log.room(), false);
                logs += 1;
            }
            guard.entries += 1;
            segments += usize::from(take_room(&mut guard.room, drafted.lines));
        }
        if segments > 0 {
            self.reserve_segments(segments)?;
        }
        Ok(logs)
    }

    /// Stores that met poisoned memory went nowhere: start again, once its pages are retired.
    #[cold]
    fn require_sound_pages(&self) -> Result<()> {
        let engine = self.engine;
        let is_news = engine.volume.media.losses() != engine.losses_absorbed.load(Relaxed);
        let shared: HashSet<Page> = self.scratch.shared.iter().copied().collect();
        let runs = self.scratch.taken.iter().chain(&self.scratch.refilled);
        let mut pages = runs.flat_map(|run| run.pages()).filter(|page| !shared.contains(page));
        let created = self.locks.held().iter().filter(|(_, guard)| guard.created);
        let mut slots = created.flat_map(|(ino, guard)| guard.inode().log.slot(*ino).addresses());
        let is_hit = pages.any(|page| engine.volume.is_page_lost(page))
            || slots.any(|copy| engine.volume.is_lost(copy, SLOT_SIZE));
        if is_hit || is_news && self.transaction.is_none() { Err(Errno::RETRY) } else { Ok(()) }
    }

    pub fn reserve_segments(&mut self, count: usize) -> Result<()> {
        let (engine, claim) = (self.engine, self.claim);
        while self.scratch.segments.len() < count {
            let segment = self.lane()?.take_segment(engine, claim)?;
            self.scratch.segments.push(segment);
        }
        Ok(())
    }

    #[inline]
    fn append(&mut self, logs: usize) -> Heading {
        let lane = self.lane.as_mut().expect(HOLDS_LANE);
        let heading = Heading {
            stamp: lane.next_stamp(),
            epoch: Some(lane.timeline.epoch),
            flags: if logs > 1 { flag::PENDING } else { 0 },
        };
        let (volume, held, scratch) =
            (&self.engine.volume, self.locks.held_mut(), &mut *self.scratch);
        for index in 0..scratch.draft.entries.len() {
            let drafted = scratch.draft.entries[index];
            let (ino, guard) = &mut held[drafted.target as usize];
            guard.entries -= 1;
            let (is_first, is_last) =
                (!std::mem::replace(&mut guard.started, true), guard.entries == 0);
            let flags = heading.flags | flag::ends(is_first, is_last);
            let is_new = is_first && guard.created;
            let inode = guard.inode_mut();
            if is_new {
                inode.log.slot(*ino).create(volume, inode.generation);
            }
            let (lines, segments) = (scratch.draft.lines_mut(drafted), inode.log.segments().len());
            let place = inode.log.append(volume, *ino, lines, Heading { flags, ..heading }, || {
                scratch.segments.pop()
            });
            scratch.draft.entries[index].place = place;
            inode.log.fail_if_lost(volume, *ino, place, drafted.lines.into());
            guard.grew |= place.segment as usize > segments;
        }
        heading
    }

    #[inline]
    fn persist(&mut self, heading: Heading, sure: Option<SureFence<'_>>) -> Result<Durable> {
        let volume = &self.engine.volume;
        let fence = |why| {
            let Some(sure) = sure else { return volume.fence(why) };
            sure.fence(why);
            Ok(())
        };
        if heading.flags & flag::PENDING != 0 {
            fence(Barrier::Prepare)?;
            volume.write_commit_word(heading.stamp);
            fence(Barrier::CommitWord)?;
        } else {
            fence(Barrier::Commit)?;
        }
        Ok(Durable)
    }

    fn apply(&mut self) {
        let (engine, held) = (self.engine, self.locks.held_mut());
        let Scratch { draft, endings, .. } = &mut **self.scratch;
        let lane = &mut **self.lane.as_mut().expect(HOLDS_LANE);
        let (epoch, is_watched) = (lane.timeline.epoch, engine.watched.load(Relaxed));
        let mut ending = Ending::default();
        for &drafted in &draft.entries {
            let (ino, guard) = &mut held[drafted.target as usize];
            guard.created = false;
            let (entry, inode) = (draft.entry(drafted), guard.inode_mut());
            if is_watched {
                announce::entry(&mut lane.changes, *ino, inode, entry);
            }
            let origin = Origin { key: engine.volume.key, epoch, place: drafted.place };
            inode.apply(
                entry,
                origin,
                #[inline(always)]
                |old, death| {
                    if let Some(gathered) = ending.add(old, death) {
                        endings.push(gathered);
                    }
                },
            );
        }
        endings.extend(ending.unless_empty());
    }

    #[inline]
    fn conclude(&mut self, _: Durable) {
        let (engine, scratch) = (self.engine, &mut **self.scratch);
        let lane = &mut **self.lane.as_mut().expect(HOLDS_LANE);
        lane.mark_finished(&engine.volume);
        scratch.endings.drain(..).for_each(|ending| ending.finish(lane, engine));
        if std::mem::take(&mut self.moves_tree) {
            engine.tree_version.fetch_add(1, Release);
        }
        scratch.draft.truncate(0);
        scratch.taken.clear();
        scratch.forget_stores();
        self.stored = false;
    }
}

impl Engine {
    /// Flushes the finished marks that differ from `known`, and tells whether any did.
    pub fn flush_marks(&self, known: &mut [[u8; 8]]) -> bool {
        let (media, mut any) = (&self.volume.media, false);
        for (lane, known) in (0..).zip(known) {
            let (address, before) =
                (finished_mark_address(self.volume.layout.homes[0], lane), *known);
            media.read(address, known);
            if *known != before {
                media.flush(address, known.len(), Barrier::FinishedMark);
                any = true;
            }
        }
        any && media.fence(Barrier::FinishedMark).is_ok()
    }
}
