//! The state of one execution. Loom runs all its threads on the test's own, one at a time.

use super::local::Value;
use loom::sync::atomic::AtomicU64;
use std::cell::RefCell;
use std::rc::Rc;

/// No execution touches more atomics.
const WORDS: usize = 20;

/// What can be taken from under the lock. The model must notice each.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Omission {
    /// Whoever ends a bias issues no barrier.
    Barrier,
    /// The owner's load may pass its note.
    CompilerFence,
    /// The owner's second look at the bias only repeats the first.
    SecondLook,
}

#[derive(Default)]
pub struct Execution {
    omission: Option<Omission>,
    pub ticks: i64,
    /// Loom counts making an atomic as a store, so all are made before any thread starts.
    pub words: Vec<Rc<AtomicU64>>,
    /// The address that each word stands for, in the order of first use.
    pub addresses: Vec<usize>,
    /// Every thread-local, in the order of first use.
    pub locals: Vec<Value>,
    /// The threads that wait for an ordinary lock.
    pub parked: Vec<loom::thread::Thread>,
}

thread_local!(static EXECUTION: RefCell<Execution> = RefCell::default());

/// Starts an execution, with every static and thread-local as at the start of a program.
pub fn begin(omission: Option<Omission>) {
    let words = (0..WORDS).map(|_| Rc::new(AtomicU64::new(0))).collect();
    EXECUTION.set(Execution { omission, words, ..Execution::default() });
}

/// `look` must not call into loom, which could switch to another thread.
pub fn with<R>(look: impl FnOnce(&mut Execution) -> R) -> R {
    EXECUTION.with_borrow_mut(look)
}

pub fn omits(omission: Omission) -> bool {
    with(|execution| execution.omission == Some(omission))
}
