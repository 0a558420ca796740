//! Running a transaction around a callback.
//!
//! The handle that C gets is a serial number and not an address. A step looks it up among its own
//! thread's transactions, so one that is stale or from another thread is simply not found.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{io, iter, ptr};

use pmfs::Transaction;

use crate::arguments::{not_null, required};
use crate::boundary::{Answer, answer};
use crate::failure::{call_back, refusal};
use crate::pool::Pool;

/// A running transaction. On another thread, or once its callback has returned, it gives EBADF.
pub struct Tx;

/// Takes the steps of a transaction, and returns 0 to commit them.
pub type Changes = Option<unsafe extern "C-unwind" fn(tx: *mut Tx, context: *mut c_void) -> c_int>;

type Callback = unsafe extern "C-unwind" fn(*mut Tx, *mut c_void) -> c_int;

/// Runs `changes` once, and commits all its steps as one atomic, durable operation.
///
/// If the callback does not return 0, nothing is left behind, and this fails with the errno that the
/// callback left, or with ECANCELED. One such transaction runs at a time.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_transaction(
    pool: Option<&Pool>,
    changes: Changes,
    context: *mut c_void,
) -> c_int {
    answer(|| {
        let pool = required(pool, "pool")?;
        let changes = required(changes, "callback")?;
        pool.fs.transaction(|tx| run(pool, tx, changes, context))
    })
}

/// A transaction that runs beside any others.
///
/// If it needs something that another thread keeps, that step fails with EDEADLK, all is undone, and
/// `changes` runs a second time as in pmfs_transaction().
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_transact(
    pool: Option<&Pool>,
    changes: Changes,
    context: *mut c_void,
) -> c_int {
    answer(|| {
        let pool = required(pool, "pool")?;
        let changes = required(changes, "callback")?;
        pool.fs.transact(|tx| run(pool, tx, changes, context))
    })
}

pub fn step<T: Answer>(
    handle: *mut Tx,
    act: impl FnOnce(&Transaction<'_>) -> io::Result<T>,
) -> T::InC {
    answer(|| {
        not_null(handle, "transaction")?;
        let transaction = find(|running| running.handle == handle).ok_or_else(|| {
            refusal(libc::EBADF, "the transaction has ended, or is another thread's")
        })?;
        // SAFETY: a frame of `run` that lies above this one has it borrowed.
        act(unsafe { &*transaction })
    })
}

/// Whether this thread is within a transaction on `pool`.
pub fn is_running_on(pool: &Pool) -> bool {
    find(|running| ptr::eq(running.pool, pool)).is_some()
}

/// A link in the thread's list of transactions. Those on different connections can nest.
struct Running {
    handle: *mut Tx,
    pool: *const Pool,
    transaction: *const Transaction<'static>,
    outer: *const Running,
}

thread_local! {
    static INNERMOST: Cell<*const Running> = const { Cell::new(ptr::null()) };
}

impl Drop for Running {
    fn drop(&mut self) {
        INNERMOST.set(self.outer);
    }
}

fn run(
    pool: &Pool,
    transaction: &Transaction<'_>,
    changes: Callback,
    context: *mut c_void,
) -> io::Result<()> {
    static SERIAL: AtomicUsize = AtomicUsize::new(1);
    let handle = ptr::without_provenance_mut(SERIAL.fetch_add(1, Relaxed));
    let transaction = ptr::from_ref(transaction).cast();
    let running = Running { handle, pool, transaction, outer: INNERMOST.get() };
    INNERMOST.set(&running);
    // SAFETY: C passed the function together with its context.
    call_back(|| unsafe { changes(handle, context) })
}

fn find(is_wanted: impl Fn(&Running) -> bool) -> Option<*const Transaction<'static>> {
    // SAFETY: the list holds only frames of `run` that lie above this one on the stack.
    let follow = |link: *const Running| unsafe { link.as_ref() };
    iter::successors(follow(INNERMOST.get()), |running| follow(running.outer))
        .find(|running| is_wanted(running))
        .map(|running| running.transaction)
}
