//! Many changes as one operation.

use crate::bias::WriteGuard;
use crate::commit::{Op, Previews};
use crate::engine::Engine;
use crate::error::{Errno, Result, require};
use crate::files::Access;
use crate::index::Inode;
use crate::space::Claim;
use crate::{Node, Pool, table};
use smallvec::SmallVec;
use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

type Cells = SmallVec<[*const table::Cell; 16]>;

thread_local! {
    static RUNNING: Cell<bool> = const { Cell::new(false) };
pub static HAS_DROPPED_A_MAP: Cell<bool> = const { Cell::new(false) };
    /// What this thread's transaction has locked. Having no destructor, it outlives all others.
    static HELD: RefCell<ManuallyDrop<Cells>> =
        const { RefCell::new(ManuallyDrop::new(Cells::new_const())) };
}

pub fn runs_on_this_thread() -> bool {
    RUNNING.get()
}

/// Whether this thread's transaction has locked `cell`.
#[inline]
pub fn holds(cell: &table::Cell) -> bool {
    let is_listed = || HELD.with_borrow(|held| held.contains(&ptr::from_ref(cell)));
    runs_on_this_thread() && cell.inode.is_locked_exclusive() && is_listed()
}

#[inline]
pub fn note_held(cell: &table::Cell) {
    HELD.with_borrow_mut(|held| held.push(cell));
}

pub fn forget_held() {
    HELD.with_borrow_mut(|held| **held = Cells::new());
}

/// A group of [`Files`](crate::Files) calls that others, and recovery, see whole or not at all.
///
/// It holds every inode that it reads or changes until it ends, and one runs at a time. A step that
/// fails changes nothing. Dropping it undoes every step. Calling the pool itself from the same
/// thread, for an inode that it holds, gives `EDEADLK`.
pub struct Transaction<'a> {
    op: RefCell<Op<'a>>,
    _turn: WriteGuard<'a, ()>,
}

impl Pool {
    /// Starts a transaction, once the running one has ended.
    #[inline(always)]
    pub fn begin(&self) -> Result<Transaction<'_>> {
        let engine = self.engine();
        require(!runs_on_this_thread(), Errno::EDEADLK)?;
        require(engine.accepts_changes(), Errno::EROFS)?;
        let _turn = engine.transaction_turn.write();
        RUNNING.set(true);
        let mut op = Op::new(engine, true);
        op.transaction = Some(Previews::default());
        Ok(Transaction { op: op.into(), _turn })
    }
}

impl Transaction<'_> {
    /// Makes every step durable, with at most two fences.
    #[inline(always)]
    pub fn commit(mut self) -> Result<()> {
        self.commit_in_place()
    }

    /// Apart from its caller, which would otherwise copy the whole transaction to hand it over.
    fn commit_in_place(&mut self) -> Result<()> {
        let op = self.op.get_mut();
        require(op.engine.accepts_changes(), Errno::EROFS)?;
        op.take_back_previews();
        op.claim = Claim::Exchange;
        let mut outcome = op.commit();
        if outcome == Err(Errno::ENOSPC) {
            op.lane = None;
            op.engine.make_room();
            outcome = op.commit();
        }
        // Its data met poisoned memory, and only the caller can write it again.
        outcome.map_err(|errno| if errno == Errno::RETRY { Errno::EIO } else { errno })?;
        // The turn keeps others from counting, and an atomic addition would wait for the medium.
        let count = &op.engine.events.transactions;
        count.store(count.load(Relaxed) + 1, Relaxed);
        Ok(())
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        let op = self.op.get_mut();
        op.finish();
        RUNNING.set(false);
        if HAS_DROPPED_A_MAP.take() {
            op.engine.end_dropped_leases();
        }
    }
}

impl Access for Transaction<'_> {
    fn engine(&self) -> &Engine {
        self.op.borrow().engine
    }

    fn inspect<R>(&self, node: Node, look: impl FnOnce(&Inode) -> Result<R>) -> Result<R> {
        if node.in_snapshot() {
            return self.engine().inspect(node, look);
        }
        let held = self.change(|op| op.lock(node))?;
        look(self.op.borrow().inode(held))
    }

    fn change<R>(&self, mut work: impl FnMut(&mut Op<'_>) -> Result<R>) -> Result<R> {
        let op = &mut *self.op.try_borrow_mut().map_err(|_| Errno::EDEADLK)?;
        op.engine.require_open()?;
        op.is_pressed = false;
        loop {
            let (entries, runs) = (op.scratch.draft.entries.len(), op.scratch.taken.len());
            op.claim = Claim::Growth;
            let outcome = work(op);
            // The caller's code runs next, for who knows how long.
            op.lane = None;
            if outcome.is_err() {
                op.abandon_since(entries, runs);
            }
            match outcome {
                Err(Errno::RETRY) => op.engine.absorb_losses(),
                Err(Errno::ENOSPC) if !std::mem::replace(&mut op.is_pressed, true) => {
                    op.engine.make_room()
                }
                outcome => return outcome,
            }
        }
    }

    fn accessed(&self, _: Node) {}
}
