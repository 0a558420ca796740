//! How an operation gathers inode locks without deadlock.
//!
//! An operation learns which inodes it needs as it goes, and a transaction takes them in whatever
//! order its caller likes, so no global order can be kept. Instead:
//!
//! - An operation that holds nothing may wait for a lock.
//! - One that holds anything only tries. If that fails, it lets go of everything, waits for that
//!   lock to come free, and starts again.
//! - The one *waiter*, a transaction that cannot be run again, always waits.
//!
//! So at most one thread waits while it holds something, and no cycle can form.

use smallvec::SmallVec;
use std::collections::HashMap;

/// Up to this many locks are found by looking at each.
const FEW: usize = 16;

/// An exclusive lock.
pub trait Lock {
    /// Holds the lock until it is dropped.
    type Guard<'a>
    where
        Self: 'a;

    /// Waits for as long as it takes.
    fn wait(&self) -> Self::Guard<'_>;

    /// Gives up after a bounded time.
    fn attempt(&self) -> Option<Self::Guard<'_>>;
}

/// The locks of one operation, each under a number of the caller's choice. A `G` contains a guard.
pub struct LockSet<'a, L, G> {
    held: SmallVec<[(u64, G); 4]>,
    #[expect(
        clippy::box_collection,
        reason = "few sets have one, and every operation starts a set"
    )]
    positions: Option<Box<HashMap<u64, usize>>>,
    is_waiter: bool,
    contended: Option<&'a L>,
}

impl<'a, L: Lock, G> LockSet<'a, L, G> {
    /// At most one set at a time may be the waiter.
    #[inline]
    pub fn new(is_waiter: bool) -> Self {
        LockSet { held: SmallVec::new(), positions: None, is_waiter, contended: None }
    }

    /// Where the guard of lock `id` is, if it is held.
    #[inline]
    pub fn position(&self, id: u64) -> Option<usize> {
        match &self.positions {
            Some(positions) => positions.get(&id).copied(),
            None => self.held.iter().position(|held| held.0 == id),
        }
    }

    /// Takes a lock that is not held yet. `None` means: [`LockSet::back_off`] and start again.
    ///
    /// `holds_more` says that the caller holds something else that others may wait for.
    #[inline(always)]
    pub fn acquire(&mut self, lock: &'a L, holds_more: bool) -> Option<L::Guard<'a>> {
        if self.is_waiter || self.held.is_empty() && !holds_more {
            return Some(lock.wait());
        }
        let guard = lock.attempt();
        self.contended = guard.is_none().then_some(lock);
        guard
    }

    /// Keeps a guard from [`LockSet::acquire`], and returns its position.
    #[inline(always)]
    pub fn keep(&mut self, id: u64, guard: G) -> usize {
        let position = self.held.len();
        self.held.push((id, guard));
        if position >= FEW {
            self.index(id, position);
        }
        position
    }

    #[cold]
    fn index(&mut self, id: u64, position: usize) {
        let all = || Box::new(self.held.iter().map(|held| held.0).zip(0..).collect());
        self.positions.get_or_insert_with(all).insert(id, position);
    }

    /// The numbers and guards, in the order in which they were kept.
    #[inline]
    pub fn held(&self) -> &[(u64, G)] {
        &self.held
    }

    /// The same, to change what they guard.
    #[inline]
    pub fn held_mut(&mut self) -> &mut [(u64, G)] {
        &mut self.held
    }

    /// Releases every lock.
    #[inline]
    pub fn release(&mut self) {
        // One by one, which compiles to far less than `clear`.
        while self.held.pop().is_some() {}
        self.positions = None;
    }

    /// Releases every lock, then waits until the one that could not be had is free.
    pub fn back_off(&mut self) {
        self.release();
        if let Some(lock) = self.contended.take() {
            drop(lock.wait());
        }
    }
}
