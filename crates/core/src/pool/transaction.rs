//! Many changes as one operation.

use super::Shared;
use super::files::Access;
use crate::commit::Role;
use crate::error::{Attempt, Errno, Result, Stop, require};
use crate::fs::{Op, Tries};
use crate::inode::{Detail, Inode};
use crate::service::{Engine, retire};
use crate::sync::{self, Tenure, WriteGuard};
use crate::{Atime, Files, Kind, Node, Pool};
use std::cell::RefCell;

/// A group of [`Files`] calls that others, and recovery, see whole or not at all.
///
/// Until it ends it holds every inode that it reads or changes, and every name that it looks up. A
/// step that fails changes nothing. Dropping it undoes every step. Calling the pool itself from the
/// same thread, for something that it holds, gives `EDEADLK`.
pub struct Transaction<'a> {
    engine: &'a Engine,
    /// Boxed, since it is large and a transaction is moved about.
    op: RefCell<Box<Op<'a>>>,
    role: Role,
    /// Its turn, if it took one, and its thread. `None` only while it is dropped.
    standing: Option<(Option<WriteGuard<'a, ()>>, Tenure)>,
}

impl Pool {
    /// Starts a transaction that waits for whatever it needs. Only one such runs at a time.
    pub fn begin(&self) -> Result<Transaction<'_>> {
        self.begin_as(true)
    }

    /// Starts a transaction beside any others. Rather than wait for long, it *yields*: the step
    /// fails with `EDEADLK`, and the transaction can no longer commit.
    pub fn begin_yielding(&self) -> Result<Transaction<'_>> {
        self.begin_as(false)
    }

    #[inline(always)]
    fn begin_as(&self, may_wait: bool) -> Result<Transaction<'_>> {
        let (engine, role) = (self.engine(), Role::Transaction { may_wait });
        let tenure = Tenure::begin(may_wait).ok_or(Errno::EDEADLK)?;
        engine.store().require_writable(role)?;
        let turn = may_wait.then(|| self.shared.take_turn());
        // So that closing this pool from within it fails, whether or not it took the turn.
        sync::keep(&self.shared.turn);
        let op = Box::write(Box::new_uninit(), Op::new(engine.fs(), role, Tries::default())).into();
        Ok(Transaction { engine, op, role, standing: Some((turn, tenure)) })
    }
}

impl Shared {
    #[inline]
    pub(super) fn take_turn(&self) -> WriteGuard<'_, ()> {
        self.turn.try_write().unwrap_or_else(|| sync::sleep_in(|| self.turn.write()))
    }
}

impl<'a> Transaction<'a> {
    /// Whether this thread is within one, on any pool.
    pub fn is_running() -> bool {
        Tenure::is_running()
    }

    /// Whether it may be keeping anyone waiting.
    pub fn may_be_in_the_way(&self) -> bool {
        sync::has_sleepers()
    }

    /// Makes every step durable, with at most two fences.
    pub fn commit(self) -> Result<()> {
        self.try_commit()
    }

    /// The same, and tells whether it did; or had to yield, before or now.
    pub fn commit_or_yield(self) -> Result<bool> {
        match self.try_commit() {
            Err(_) if self.has_yielded() => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    fn try_commit(&self) -> Result<()> {
        self.commit_by(|op| op.commit_steps())
    }

    #[inline]
    pub(super) fn commit_by(&self, commit: impl Fn(&mut Op<'a>) -> Attempt<()>) -> Result<()> {
        self.engine.store().require_writable(self.role)?;
        require(!self.has_yielded(), Errno::EDEADLK)?;
        retire::retire_losses(self.engine);
        // If its data has met bad memory, only the caller can write it again.
        self.step(|op| {
            commit(op)
                .map_err(|stop| if stop == Stop::BadMemory { Errno::EIO.into() } else { stop })
        })
    }

    /// Whether any call on its thread has failed rather than wait.
    pub fn has_yielded(&self) -> bool {
        self.standing.as_ref().is_some_and(|(_, tenure)| tenure.has_yielded())
    }

    #[inline]
    fn step<R>(&self, mut work: impl FnMut(&mut Op<'a>) -> Attempt<R>) -> Result<R> {
        let op = &mut *self.op.try_borrow_mut().map_err(|_| Errno::EDEADLK)?;
        self.engine.volume().require_open()?;
        Ok(self.engine.retry(self.role, |tries| op.step(tries, &mut work))?)
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        let mut overdue = Default::default();
        self.engine.finish(self.op.get_mut(), &mut overdue);
        self.standing = None;
        self.engine.catch_up(&overdue);
    }
}

impl Access for Transaction<'_> {
    fn engine(&self) -> &Engine {
        self.engine
    }

    fn inspect<R>(
        &self,
        node: Node,
        _: Detail,
        look: impl FnOnce(&Inode) -> Result<R>,
    ) -> Result<R> {
        if node.in_snapshot() {
            return Ok(self.op.try_borrow_mut().map_err(|_| Errno::EDEADLK)?.glance(node, look)?);
        }
        let held = self.step(|op| op.lock(node))?;
        look(self.op.borrow().inode(held))
    }

    #[inline]
    fn change<R>(&self, work: impl FnMut(&mut Op<'_>) -> Attempt<R>) -> Result<R> {
        self.step(work)
    }

    fn glance<R>(&self, node: Node, look: impl Fn(&Inode) -> Result<R>) -> Result<R> {
        self.step(|op| op.glance(node, &look))
    }

    fn atime(&self) -> Atime {
        Atime::Never
    }

    fn accessed(&self, _: Node) {}
}

impl Files for Transaction<'_> {
    fn lookup(&self, dir: Node, name: &[u8]) -> Result<(Node, Kind)> {
        self.step(|op| op.lookup(dir, name))
    }

    /// A link never changes, so the lock on its name is enough.
    fn read_link(&self, node: Node) -> Result<Vec<u8>> {
        self.glance(node, |inode| self.link_target(node, inode))
    }
}
