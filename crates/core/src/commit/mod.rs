//! An operation in progress: it locks inodes, takes pages and stages entries, and then commits.
//!
//! Staged entries change nothing until the commit, so an operation may fail at any point before
//! it. Operations build entries; only this module stores them and fences.

pub mod announce;
mod deferred;
mod ending;
mod guard;
mod lane;
mod lone;
mod preview;
mod protocol;
mod reap;
mod run;
#[cfg(test)]
mod tests;

pub use announce::{Change, ignore_changes_from_this_thread};
pub use guard::Guard;
pub use lane::{Lane, LaneGuard, Lanes, MARK_INTERVAL};
pub use lone::{LONE_LINES, Lone, Outcome, decline};
pub use preview::Previews;

use crate::engine::Engine;
use crate::error::{Errno, Result, require};
use crate::format::{Epoch, Page, Run};
use crate::index::Inode;
use crate::locks::LockSet;
use crate::log::{Draft, Entry, Log, Segment};
use crate::space::Claim;
use crate::table::Cell;
use crate::{Node, Stat};
use std::mem::ManuallyDrop;

/// An inode that an operation has locked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Held(u32);

pub struct Op<'e> {
    pub engine: &'e Engine,
    locks: LockSet<'e, Cell>,
    /// Taken at the first need. From then on no snapshot can come between.
    pub lane: Option<LaneGuard<'e>>,
    pub scratch: ManuallyDrop<Box<Scratch>>,
    pub claim: Claim,
    /// It goes on after callers' changes have been stopped.
    is_housekeeping: bool,
    /// An earlier attempt failed; and, if pressed, for lack of space.
    pub is_retry: bool,
    pub is_pressed: bool,
    /// Data has been stored that no fence covers yet.
    pub stored: bool,
    /// It changes what a path to a directory leads to.
    pub moves_tree: bool,
    pub transaction: Option<Previews>,
}

#[derive(Default)]
pub struct Scratch {
    pub draft: Draft,
    /// References that were taken for the staged entries.
    pub taken: Vec<Run>,
    /// Those of them that are to pages of other files, and so were not stored to.
    shared: Vec<Page>,
    /// Unwritten pages that were stored to where they are.
    pub refilled: Vec<Run>,
    /// Reserved for the logs that the staged entries will spill from.
    pub segments: Vec<Segment>,
    /// References that a commit has ended, whose pages stay taken until it is durable.
    endings: Vec<ending::Ending>,
    deferred: deferred::Deferred,
}

impl Scratch {
    #[inline]
    fn is_empty(&self) -> bool {
        self.draft.entries.is_empty() && self.taken.is_empty() && self.segments.is_empty()
    }

    #[inline]
    fn forget_stores(&mut self) {
        self.shared.clear();
        self.refilled.clear();
    }

    /// Roughly how much memory it keeps for reuse.
    #[inline]
    fn size(&self) -> usize {
        self.draft.capacity() + self.endings.capacity() * size_of::<ending::Ending>()
    }
}

impl<'e> Op<'e> {
    /// Locks an inode, and writes back what is buffered for it. Lock before staging anything.
    #[inline]
    pub fn lock(&mut self, node: Node) -> Result<Held> {
        let held = self.lock_buffered(node)?;
        self.drain(held)?;
        Ok(held)
    }

    /// Locks an inode, and leaves its buffered writes where they are.
    #[inline]
    pub fn lock_buffered(&mut self, node: Node) -> Result<Held> {
        require(!node.in_snapshot(), Errno::EROFS)?;
        self.lock_any(node)
    }

    /// The same, and the catalog too.
    #[inline]
    pub fn lock_any(&mut self, node: Node) -> Result<Held> {
        if let Some(position) = self.locks.position(node.ino) {
            if self.locks.held()[position].1.staged {
                self.catch_up();
            }
            let (held, guard) = (Held(position as u32), &mut self.locks.held_mut()[position].1);
            if guard.lock.is_none() {
                self.engine.load(node.ino, guard.cell, &mut guard.lock)?;
            }
            let exists =
                guard.inode().is_born() && (guard.inode().links() > 0 || guard.cell.pins() > 0);
            return require(exists && guard.inode().is(node), Errno::ESTALE).map(|()| held);
        }
        let mut guard = self.acquire(node.ino)?;
        if guard.lock.is_none() {
            self.engine.load(node.ino, guard.cell, &mut guard.lock)?;
        }
        require(
            guard.inode().is(node) && self.engine.table.is_current(node.ino, guard.cell),
            Errno::ESTALE,
        )?;
        Ok(self.keep(node.ino, guard))
    }

    /// Locks the slot of an inode that is in a snapshot, whether or not it is in the present too.
    pub fn lock_slot(&mut self, node: Node) -> Result<()> {
        let ino = node.seen_in(Epoch(0)).ino;
        require(ino != Node::SNAPSHOTS.ino, Errno::EISDIR)?;
        let guard = self.acquire(ino)?;
        self.keep(ino, guard);
        Ok(())
    }

    #[inline(always)]
    fn acquire(&mut self, ino: u64) -> Result<Guard<'e>> {
        let cell = self.engine.cell(ino)?;
        cell.require_not_ours()?;
        if self.transaction.is_some() {
            // It may wait for long, and a snapshot may be waiting for the lane.
            self.lane = None;
        }
        self.locks.acquire(cell, self.lane.is_some()).ok_or(Errno::RETRY)
    }

    #[inline(always)]
    fn keep(&mut self, ino: u64, guard: Guard<'e>) -> Held {
        if self.transaction.is_some() {
            crate::transaction::note_held(guard.cell);
        }
        Held(self.locks.keep(ino, guard) as u32)
    }

    /// Locks a free slot, for an inode whose first entry the caller stages.
    pub fn create(&mut self, pinned: bool) -> Result<Held> {
        let engine = self.engine;
        let (slot, generation) = loop {
            let lane = self.lane()?;
            if lane.slots.bits == 0 {
                lane.slots = engine.slots.lock().take().unwrap_or_default();
            }
            match lane.slots.next() {
                Some(slot) => break (slot, lane.identity(&engine.lanes)),
                None => self.lane = None,
            }
            engine.add_slot_group()?;
        };
        let mut guard = self.acquire(slot.ino).inspect_err(|_| {
            engine
                .slots
                .lock()
                .give(crate::space::group_of(slot.ino), crate::space::SlotSet::bit(slot.ino));
        })?;
        engine.table.prefetch(slot.ino + 1);
        guard.cell.reset(pinned.into());
        *guard.lock = Some(Inode::unborn(generation, Log::in_slot(slot, generation)));
        guard.created = true;
        Ok(self.keep(slot.ino, guard))
    }

    /// Runs `work` as an operation of its own, on an inode that this one holds.
    pub fn aside(
        &mut self,
        held: Held,
        work: impl FnOnce(&mut Op<'e>, Held) -> Result<()>,
    ) -> Result<()> {
        let draft = std::mem::take(&mut **self.scratch);
        let outer = (
            self.transaction.take(),
            self.claim,
            self.stored,
            std::mem::take(&mut self.moves_tree),
        );
        let outcome = work(self, held);
        self.abandon_since(0, 0);
        (self.transaction, self.claim, self.stored, self.moves_tree) = outer;
        **self.scratch = draft;
        outcome
    }

    #[inline]
    pub fn guard(&mut self, held: Held) -> &mut Guard<'e> {
        &mut self.locks.held_mut()[held.0 as usize].1
    }

    /// As it is without what this operation has staged.
    #[inline(always)]
    pub fn inode(&self, held: Held) -> &Inode {
        self.locks.held()[held.0 as usize].1.inode()
    }

    #[inline]
    pub fn node(&self, held: Held) -> Node {
        Node { ino: self.locks.held()[held.0 as usize].0, generation: self.inode(held).generation }
    }

    pub fn held_count(&self) -> usize {
        self.locks.held().len()
    }

    /// Including what has been published.
    #[inline]
    pub fn stat(&mut self, held: Held) -> Stat {
        self.catch_up();
        self.inode(held).stat(self.node(held).ino)
    }

    #[inline]
    pub fn lane(&mut self) -> Result<&mut Lane> {
        match self.lane {
            Some(ref mut lane) => Ok(lane),
            None => self.take_lane(),
        }
    }

    fn take_lane(&mut self) -> Result<&mut Lane> {
        let (engine, lane) = (self.engine, self.engine.lanes.take());
        // Whoever stops changes then waits for every lane.
        require(
            engine.accepts_changes() || self.is_housekeeping && engine.may_write(),
            Errno::EROFS,
        )?;
        Ok(self.lane.insert(lane))
    }

    /// Up to `count` consecutive free pages.
    #[inline]
    pub fn take_pages(&mut self, count: u32) -> Result<Run> {
        let (engine, claim) = (self.engine, self.claim);
        let run = self.lane()?.batch.take(&engine.space, count, claim)?;
        self.scratch.taken.push(run);
        Ok(run)
    }

    /// The same, for a place in a file. See [`Lane::take_for_file`].
    #[inline]
    pub fn take_file_pages(
        &mut self,
        held: Held,
        index: u64,
        wanted: usize,
        staged: Option<Page>,
    ) -> Result<Run> {
        self.lane()?;
        let (lane, inode) =
            (self.lane.as_mut().ok_or(Errno::EROFS)?, self.locks.held()[held.0 as usize].1.inode());
        let run = lane.take_for_file(self.engine, inode, index, wanted, staged, self.claim)?;
        self.scratch.taken.push(run);
        Ok(run)
    }

    /// One more reference to a page of a locked inode.
    pub fn share_page(&mut self, page: Page) {
        self.engine.space.shares.add(page, 1);
        self.scratch.shared.push(page);
        self.scratch.taken.push(Run::single(page));
    }

    #[inline(always)]
    pub fn stage(&mut self, held: Held, entry: Entry<'_>) {
        let guard = self.guard(held);
        guard.staged = true;
        guard.shrank |=
            matches!(entry, Entry::RemoveName(..) | Entry::Punch(_) | Entry::RemoveXattr(..));
        self.scratch.draft.push(held.0, Epoch(0), entry);
    }

    pub fn stage_xattr(&mut self, held: Held, name: &[u8], value: &[u8], time: i64) {
        self.guard(held).staged = true;
        self.scratch.draft.push_xattr(held.0, Epoch(0), name, value, time);
    }

    /// Commits what is staged; or, in a transaction, makes it visible to the next steps.
    #[inline(always)]
    pub fn publish(&mut self) -> Result<()> {
        match &mut self.transaction {
            None => return self.commit(),
            Some(previews) => previews.published = self.scratch.draft.entries.len(),
        }
        Ok(())
    }
}
