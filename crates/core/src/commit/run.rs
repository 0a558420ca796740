//! Runs an operation until it succeeds or fails for good, and clears up after each attempt.

use super::{Op, Scratch};
use crate::engine::Engine;
use crate::error::{Errno, Result};
use crate::locks::LockSet;
use crate::media::Barrier;
use crate::space::{Claim, SlotSet, group_of};
use crate::table::Flag;
use smallvec::SmallVec;
use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::Relaxed;

/// A thread keeps its scratch space between operations, unless one has made it larger than this.
const KEPT_SCRATCH: usize = 1 << 20;

thread_local!(static SCRATCH: std::cell::Cell<Option<Box<Scratch>>> = const { std::cell::Cell::new(None) });

impl Engine {
    /// Runs a change that a caller asked for.
    #[inline]
    pub fn run<R>(&self, mut work: impl FnMut(&mut Op<'_>) -> Result<R>) -> Result<R> {
        if !self.accepts_changes() {
            return Err(Errno::EROFS);
        }
        let (mut is_retry, mut is_pressed) = (false, false);
        loop {
            let mut op = Op::new(self, false);
            (op.is_retry, op.is_pressed) = (is_retry, is_pressed);
            let outcome = work(&mut op);
            op.finish();
            match outcome {
                Err(Errno::RETRY) => self.absorb_losses(),
                Err(Errno::ENOSPC) if !is_pressed => {
                    self.make_room();
                    is_pressed = true;
                }
                outcome => return outcome,
            }
            is_retry = true;
        }
    }

    /// Runs housekeeping, which makes room rather than asks for it.
    pub fn maintain<R>(&self, mut work: impl FnMut(&mut Op<'_>) -> Result<R>) -> Result<R> {
        let mut has_drained = false;
        loop {
            if !self.may_write() {
                return Err(Errno::EROFS);
            }
            let mut op = Op::new(self, false);
            (op.claim, op.is_housekeeping) = (Claim::Relief, true);
            let outcome = work(&mut op);
            op.finish();
            match outcome {
                Err(Errno::RETRY) => self.absorb_losses(),
                Err(Errno::ENOSPC) if !std::mem::replace(&mut has_drained, true) => {
                    self.drain_lanes()
                }
                outcome => return outcome,
            }
        }
    }

    pub fn drain_lanes(&self) {
        self.lanes.each().for_each(|mut lane| lane.drain(self));
    }
}

impl<'e> Op<'e> {
    #[inline]
    pub fn new(engine: &'e Engine, senior: bool) -> Op<'e> {
        Op {
            engine,
            locks: LockSet::new(senior),
            lane: None,
            scratch: ManuallyDrop::new(
                SCRATCH.try_with(std::cell::Cell::take).ok().flatten().unwrap_or_default(),
            ),
            claim: Claim::Growth,
            is_housekeeping: false,
            is_retry: false,
            is_pressed: false,
            stored: false,
            moves_tree: false,
            transaction: None,
        }
    }

    /// Ends the operation, and then does the cleaning that the background could not.
    #[inline]
    pub fn finish(&mut self) {
        let mut overdue = SmallVec::<[u64; 2]>::new();
        self.release(&mut overdue);
        self.locks.back_off();
        for ino in overdue {
            self.engine.clean_or_log(ino);
        }
    }

    /// Takes back whatever was not committed, ends the inodes that nothing holds, and frees the lane.
    #[inline]
    fn release(&mut self, overdue: &mut SmallVec<[u64; 2]>) {
        if self.stored || !self.scratch.is_empty() {
            self.abort();
        }
        let engine = self.engine;
        for (ino, guard) in self.locks.held_mut() {
            let Some(inode) = &mut *guard.lock else { continue };
            if guard.created {
                *guard.lock = None;
                guard.cell.reset(0);
                engine.slots.lock().give(group_of(*ino), SlotSet::bit(*ino));
            } else if inode.links() == 0 && guard.cell.set(Flag::Orphan) == 0 && engine.may_write()
            {
                self.lane.get_or_insert_with(|| engine.lanes.take()).reap(engine, *ino, guard);
            } else if (guard.grew || guard.shrank) && engine.chores.review(*ino, inode, guard.grew)
            {
                overdue.push(*ino);
            }
        }
        if self.transaction.is_some() {
            crate::transaction::forget_held();
        }
        self.lane = None;
    }

    #[cold]
    fn abort(&mut self) {
        self.take_back_previews();
        self.abandon_since(0, 0);
    }

    /// Drops the staged entries and taken pages beyond the given counts.
    pub fn abandon_since(&mut self, entries: usize, runs: usize) {
        let (engine, scratch) = (self.engine, &mut *self.scratch);
        if self.stored {
            _ = engine.volume.fence(Barrier::Abort);
            self.stored = runs > 0;
        }
        if entries == 0 {
            scratch.forget_stores();
        }
        scratch.draft.truncate(entries);
        scratch.deferred.truncate(entries);
        // Only a panic within a commit leaves any, and the next operation may be on another pool.
        scratch.endings.clear();
        let segments = scratch
            .segments
            .drain(..)
            .flat_map(|segment| engine.space.metadata_pages(segment.pages, 1));
        engine
            .space
            .release(scratch.taken.drain(runs..).flat_map(|run| run.pages()).chain(segments));
    }
}

impl Drop for Op<'_> {
    #[inline]
    fn drop(&mut self) {
        if !self.locks.held().is_empty() || !self.scratch.is_empty() {
            // It was not finished, so it panicked.
            self.engine.needs_recovery.store(true, Relaxed);
            self.release(&mut SmallVec::new());
        }
        #[allow(unsafe_code)]
        // SAFETY: the operation is being dropped, so the field is never used again.
        let scratch = unsafe { ManuallyDrop::take(&mut self.scratch) };
        if scratch.size() <= KEPT_SCRATCH {
            _ = SCRATCH.try_with(|kept| kept.set(Some(scratch)));
        }
    }
}
