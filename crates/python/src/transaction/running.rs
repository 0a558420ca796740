//! The library's transaction belongs to its thread, and a Python object to any. So the transaction
//! stays in a thread-local, and the object has only a [`Ticket`] for it.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::io;
use std::mem::{self, ManuallyDrop};
use std::ptr::NonNull;
use std::sync::Arc;
use std::thread::{self, ThreadId};

use pmfs::{Pmfs, Transaction};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use super::Ticket;

thread_local! {
    /// Never dropped with the thread: the library's own thread-locals may have gone by then.
    static RUNNING: ManuallyDrop<RefCell<Option<Running>>> =
        const { ManuallyDrop::new(RefCell::new(None)) };
}

struct Running {
    ticket: Arc<Ticket>,
    transaction: Held,
}

enum Held {
    /// The transaction borrows from the pool, and is dropped before it.
    Owned { transaction: Transaction<'static>, _pool: Box<Pmfs> },
    /// For the length of a [`lend`].
    Lent(NonNull<Transaction<'static>>),
}

/// The ticket of this thread's transaction.
pub fn ticket() -> Option<Arc<Ticket>> {
    RUNNING.with(|running| running.borrow().as_ref().map(|running| running.ticket.clone()))
}

pub fn is(ticket: &Ticket) -> bool {
    self::ticket().is_some_and(|running| std::ptr::eq(&*running, ticket))
}

/// A thread has one transaction at a time, whatever the pool.
pub fn require_none() -> io::Result<()> {
    ticket().map_or(Ok(()), |_| Err(io::Error::from_raw_os_error(libc::EDEADLK)))
}

pub fn begin(pool: &Pmfs, ticket: &Arc<Ticket>) -> io::Result<()> {
    require_none()?;
    let pool = Box::new(pool.clone());
    let transaction = pool.begin_transaction()?;
    // SAFETY: what it borrows is shared by the pool's clones, and `Held` keeps one for longer.
    let transaction =
        unsafe { mem::transmute::<Transaction<'_>, Transaction<'static>>(transaction) };
    let transaction = Held::Owned { transaction, _pool: pool };
    replace(Some(Running { ticket: ticket.clone(), transaction }));
    Ok(())
}

/// Makes `transaction` this thread's while `work` runs.
pub fn lend<T>(transaction: &Transaction<'_>, ticket: &Arc<Ticket>, work: impl FnOnce() -> T) -> T {
    struct TakeBack;

    impl Drop for TakeBack {
        fn drop(&mut self) {
            roll_back();
        }
    }

    let transaction = Held::Lent(NonNull::from(transaction).cast());
    replace(Some(Running { ticket: ticket.clone(), transaction }));
    let _take_back = TakeBack;
    work()
}

/// The caller has checked that there is one.
pub fn step<T>(call: impl FnOnce(&Transaction<'_>) -> T) -> T {
    RUNNING.with(|running| {
        match &running.borrow().as_ref().expect("the thread has a transaction").transaction {
            Held::Owned { transaction, .. } => call(transaction),
            // SAFETY: `lend` takes the pointer back before its borrow ends.
            Held::Lent(transaction) => call(unsafe { transaction.as_ref() }),
        }
    })
}

pub fn commit() -> io::Result<()> {
    match take() {
        Some(Held::Owned { transaction, _pool }) => transaction.finish(),
        _ => Ok(()),
    }
}

pub fn roll_back() {
    drop(take());
}

/// In a forked child, the transaction is the parent's to end.
pub fn forget_inherited() {
    mem::forget(take());
}

fn take() -> Option<Held> {
    let Running { ticket, transaction } = replace(None)?;
    ticket.end();
    Some(transaction)
}

fn replace(new: Option<Running>) -> Option<Running> {
    RUNNING.with(|running| running.replace(new))
}

/// Rolls back what its thread leaves open. Python drops it as the last act of that thread.
#[pyclass(frozen, module = "pmfs._native")]
struct ThreadEnd(ThreadId);

impl Drop for ThreadEnd {
    fn drop(&mut self) {
        if self.0 == thread::current().id() {
            Python::try_attach(|py| py.detach(roll_back));
        }
    }
}

pub fn roll_back_at_thread_end(py: Python<'_>) -> PyResult<()> {
    static LOCAL: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let new_local = || py.import("threading")?.call_method0("local").map(Bound::unbind);
    let local = LOCAL.get_or_try_init(py, new_local)?.bind(py);
    let name = pyo3::intern!(py, "end");
    if !local.hasattr(name)? {
        local.setattr(name, ThreadEnd(thread::current().id()))?;
    }
    Ok(())
}
