//! The locks and the lane under which changes are made.

use super::{Lane, LaneGuard, Notice, Store};
use crate::Node;
use crate::cache::{Cell, CellGuard, PATIENCE};
use crate::error::{Attempt, Errno, Result, Stop, rarely, require};
use crate::format::Epoch;
use crate::inode::{Detail, Inode, Timeline};
use crate::log::Log;
use crate::sync::lock_set::LockSet;
use crate::sync::{self, NameKey, NameLock};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

/// On whose behalf an operation runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Caller,
    /// A caller that is itself the watcher, and so needs no notices.
    Mount,
    /// It keeps its locks while the caller's code runs.
    Transaction {
        may_wait: bool,
    },
    /// The pool itself. It goes on after callers' changes have been stopped.
    Housekeeping,
    /// The same, for work that can be left for later rather than wait for an inode.
    Background,
}

impl Role {
    #[inline(always)]
    pub fn is_the_pools_own(self) -> bool {
        matches!(self, Role::Housekeeping | Role::Background)
    }
}

/// An inode that a context has locked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Held(pub(super) u32);

pub(super) struct Guard<'a> {
    pub cell: &'a Cell,
    lock: CellGuard<'a>,
    /// This context made the inode, and has not committed that yet.
    pub is_new: bool,
    /// Its log got a new segment.
    pub grew: bool,
    /// Something was removed from it, so its log may be mostly waste.
    pub shrank: bool,
    // What a commit notes about the log while it reserves and appends.
    pub entries: u32,
    pub room: u8,
    pub started: bool,
}

impl<'a> Guard<'a> {
    #[inline(always)]
    pub fn new(cell: &'a Cell, lock: CellGuard<'a>, is_new: bool) -> Guard<'a> {
        Guard {
            cell,
            lock,
            is_new,
            grew: false,
            shrank: false,
            entries: 0,
            room: 0,
            started: false,
        }
    }
    #[inline(always)]
    pub fn inode(&self) -> &Inode {
        self.lock.as_ref().expect("a context keeps only loaded inodes")
    }

    #[inline(always)]
    pub fn inode_mut(&mut self) -> &mut Inode {
        self.lock.as_mut().expect("a context keeps only loaded inodes")
    }
}

/// What follows for an inode from the commits of a context that has ended.
pub enum Sequel<'s> {
    /// It had neither a name nor a pin, and is about to be deleted.
    Deleted(&'s mut Inode),
    /// Its log may be due for cleaning. It is still locked.
    Reshaped { ino: u64, cell: &'s Cell, inode: &'s Inode, grew: bool },
}

pub struct Context<'a> {
    pub(super) store: &'a Store,
    /// Taken at the first need. From then on no snapshot can come between.
    pub(super) lane: Option<LaneGuard<'a>>,
    pub(super) locks: LockSet<'a, Cell, Guard<'a>>,
    /// What it must wait for before it tries again.
    blocked_by: Option<NameLock>,
    pub(super) role: Role,
}

impl<'a> Context<'a> {
    #[inline(always)]
    pub fn new(store: &'a Store, role: Role) -> Context<'a> {
        let locks = LockSet::new(role == Role::Transaction { may_wait: true });
        Context { store, lane: None, locks, blocked_by: None, role }
    }

    #[inline(always)]
    pub fn store(&self) -> &'a Store {
        self.store
    }

    #[inline(always)]
    pub fn is_transaction(&self) -> bool {
        matches!(self.role, Role::Transaction { .. })
    }

    #[inline(always)]
    pub fn find(&self, ino: u64) -> Option<Held> {
        self.locks.position(ino).map(|position| Held(position as u32))
    }

    /// Locks and loads an inode of the present that it does not hold yet.
    #[inline(always)]
    pub fn lock(&mut self, node: Node) -> Attempt<Held> {
        let (cell, mut lock) = self.acquire(node.ino)?;
        self.store.cache.load(node.ino, cell, &mut lock, Detail::Everything)?;
        require(lock.as_ref().is_some_and(|inode| inode.is(node)), Errno::ESTALE)?;
        Ok(self.keep(node.ino, cell, lock, false))
    }

    /// Fails unless what it holds there is still `node`.
    pub fn require_alive(&mut self, held: Held, node: Node) -> Result<()> {
        let guard = &mut self.locks.held_mut()[held.0 as usize].1;
        self.store.cache.load(node.ino, guard.cell, &mut guard.lock, Detail::Everything)?;
        let inode = guard.inode();
        let exists =
            inode.is_born() && (inode.links() > 0 || self.store.cache.pins(node.ino).count() > 0);
        require(exists && inode.is(node), Errno::ESTALE)
    }

    /// Keeps in place the log of an inode that is in a snapshot, whether or not it is in the present.
    pub fn lock_log_of(&mut self, node: Node) -> Attempt<Held> {
        let ino = node.seen_in(Epoch(0)).ino;
        require(ino != Node::SNAPSHOTS.ino, Errno::EISDIR)?;
        let (cell, lock) = self.acquire(ino)?;
        Ok(self.keep(ino, cell, lock, false))
    }

    /// Locks a free slot, for an inode whose first entry the caller stages.
    #[inline]
    pub fn create(&mut self, pinned: bool) -> Attempt<Held> {
        let store = self.store;
        let lane = self.lane()?;
        let generation = lane.identity(store)?;
        let slot = lane.take_slot(store)?;
        let (cell, mut lock) =
            self.acquire(slot.ino).inspect_err(|_| store.space.slots().give_slot(slot.ino))?;
        store.cache.prefetch(slot.ino + 1);
        store.cache.pins(slot.ino).reset(pinned.into());
        *lock = Some(Inode::unborn(generation, Log::in_slot(slot, generation)));
        Ok(self.keep(slot.ino, cell, lock, true))
    }

    #[inline(always)]
    fn acquire(&mut self, ino: u64) -> Attempt<(&'a Cell, CellGuard<'a>)> {
        self.store
            .cache
            .with_cell(ino, |cell| cell.try_lock().map_or_else(|| self.contend_for(cell), Ok))
    }

    #[cold]
    fn contend_for(&mut self, cell: &'a Cell) -> Attempt<CellGuard<'a>> {
        if sync::holds(cell) || sync::must_yield() {
            return cell.lock();
        }
        self.pause_transaction();
        let holds_more = self.lane.is_some() || self.role == Role::Background;
        self.locks.acquire(cell, holds_more).ok_or(Stop::Contended)
    }

    #[inline(always)]
    fn keep(&mut self, ino: u64, cell: &'a Cell, lock: CellGuard<'a>, is_new: bool) -> Held {
        if rarely(self.is_transaction()) {
            sync::keep(cell);
        }
        Held(self.locks.keep(ino, Guard::new(cell, lock, is_new)) as u32)
    }

    /// Lets go of a transaction's lane. It may be about to wait for long, and a snapshot for the lane.
    #[inline]
    pub fn pause_transaction(&mut self) {
        if self.is_transaction() {
            self.lane = None;
        }
    }

    /// For a transaction. Tells whether the lock is new, and so must be given to [`Context::unlock_name`].
    pub fn lock_name(&mut self, key: NameKey, exclusive: bool) -> Attempt<bool> {
        loop {
            match self.store.names.try_lock(key, exclusive) {
                Ok(is_new) => return Ok(is_new),
                Err(other) => self.wait_for_name(other)?,
            }
        }
    }

    pub fn unlock_name(&self, key: NameKey) {
        self.store.names.unlock(key);
    }

    /// Makes sure that no other transaction has locked `name`, or any name, in a directory that it holds.
    #[inline]
    pub fn require_name_unlocked(&mut self, dir: u64, name: Option<&[u8]>) -> Attempt<()> {
        let is_transaction = self.is_transaction();
        while let Some(other) =
            self.store.names.find(dir, name, |lock| !(is_transaction && lock.is_this_threads()))
        {
            self.wait_for_name(other)?;
        }
        Ok(())
    }

    /// Under the same rules as for an inode.
    #[cold]
    fn wait_for_name(&mut self, other: NameLock) -> Attempt<()> {
        require(!other.is_this_threads(), Errno::EDEADLK)?;
        self.pause_transaction();
        if self.role == (Role::Transaction { may_wait: true }) {
            self.store.names.wait_for(other, Duration::MAX);
        } else if !sync::must_yield() {
            self.blocked_by = Some(other);
            return Err(Stop::Contended);
        } else if !self.store.names.wait_for(other, PATIENCE) {
            sync::note_yield();
            return Err(Stop::Contended);
        }
        Ok(())
    }

    #[inline(always)]
    pub fn inode(&self, held: Held) -> &Inode {
        self.locks.held()[held.0 as usize].1.inode()
    }

    /// For what no log holds, and for a transaction's view of its own entries.
    #[inline(always)]
    pub fn inode_mut(&mut self, held: Held) -> &mut Inode {
        self.locks.held_mut()[held.0 as usize].1.inode_mut()
    }

    #[inline(always)]
    pub fn cell(&self, held: Held) -> &'a Cell {
        self.locks.held()[held.0 as usize].1.cell
    }

    #[inline(always)]
    pub fn ino(&self, held: Held) -> u64 {
        self.locks.held()[held.0 as usize].0
    }

    #[inline]
    pub fn node(&self, held: Held) -> Node {
        Node { ino: self.ino(held), generation: self.inode(held).generation }
    }

    pub fn held_count(&self) -> usize {
        self.locks.held().len()
    }

    #[inline(always)]
    pub fn lane(&mut self) -> Result<&mut Lane> {
        match self.lane {
            Some(ref mut lane) => Ok(lane),
            None => {
                let lane = self.store.take_lane();
                // Whoever stops changes then waits for every lane.
                self.store.require_writable(self.role)?;
                Ok(self.lane.insert(lane))
            }
        }
    }

    #[inline(always)]
    pub fn inode_and_lane(&mut self, held: Held) -> Result<(&mut Inode, &mut Lane)> {
        self.lane()?;
        let lane = self.lane.as_deref_mut().ok_or(Errno::EROFS)?;
        Ok((self.locks.held_mut()[held.0 as usize].1.inode_mut(), lane))
    }

    /// Has `change` make a new timeline and commit that, while no other operation holds a lane.
    pub fn change_timeline(
        &mut self,
        change: impl FnOnce(&mut Self, &mut Timeline) -> Attempt<()>,
    ) -> Attempt<()> {
        let mut lanes: Vec<_> = self.store.lanes().collect();
        self.store.require_writable(self.role)?;
        self.lane = lanes.pop();
        let mut timeline = Timeline::clone(&self.store.cache.timeline());
        change(self, &mut timeline)?;
        let timeline = Arc::new(timeline);
        for lane in lanes.iter_mut().chain(&mut self.lane) {
            lane.timeline = timeline.clone();
        }
        self.store.cache.set_timeline(timeline);
        Ok(())
    }

    /// Whether a watcher must be told of changes to the inode.
    #[inline(always)]
    pub fn is_watched(&self, held: Held) -> bool {
        rarely(self.store.leaves_notices(self.role))
            && self.store.cache.pins(self.ino(held)).is_watched()
    }

    /// Tells a watcher of bytes that have changed without a commit, in a file that was `size` long.
    pub fn notify(&self, held: Held, bytes: Range<u64>, size: u64) {
        if self.is_watched(held) {
            self.store.notify(self.ino(held), Notice::bytes(bytes, size));
        }
    }

    /// Takes back the inodes that it made and did not commit, deletes those that nothing holds, and
    /// lets go of everything. Its change must have been discarded.
    #[inline(always)]
    pub fn finish(&mut self, mut follow: impl FnMut(Sequel<'_>)) {
        let store = self.store;
        for (ino, Guard { cell, lock, is_new, grew, shrank, .. }) in self.locks.held_mut() {
            let Some(inode) = &mut **lock else { continue };
            if rarely(*is_new) {
                store.abandon_new(*ino, cell, lock);
            } else if rarely(inode.links() == 0)
                && store.cache.pins(*ino).orphan()
                && store.volume.may_write()
            {
                follow(Sequel::Deleted(inode));
                self.lane.get_or_insert_with(|| store.take_lane()).delete(store, *ino, cell, lock);
            } else if rarely(*grew || *shrank) {
                store.cache.recharge(cell, inode);
                follow(Sequel::Reshaped { ino: *ino, cell, inode, grew: *grew });
            }
        }
        self.lane = None;
        self.locks.release();
    }

    /// Waits, with nothing held, until what made it stop is free.
    #[cold]
    pub fn back_off(&mut self) {
        self.locks.back_off();
        if let Some(other) = self.blocked_by.take() {
            self.store.names.wait_for(other, Duration::MAX);
        }
    }
}
