//! Stand-ins for what the lock is built from.
//!
//! Loom has no `membarrier`. Its contract is that it orders against a compiler fence on any other
//! thread as if both were full fences, so here both are.

mod atomic;
mod execution;
mod local;
mod ordinary;

pub use atomic::{AtomicBool, AtomicI64, AtomicU16, AtomicUsize};
pub use execution::{Omission, begin};
pub(super) use local::thread_local;
pub use local::{Local, end_thread};
pub use ordinary::Ordinary;

use std::sync::atomic::Ordering::{self, SeqCst};

/// Short enough for a bias to be earned, lost and earned again within one execution.
pub const STREAK: u16 = 2;

pub fn fence(order: Ordering) {
    loom::sync::atomic::fence(order);
    if execution::omits(Omission::SecondLook) {
        atomic::repeat_next_load();
    }
}

pub fn compiler_fence(order: Ordering) {
    if !execution::omits(Omission::CompilerFence) {
        loom::sync::atomic::fence(order);
    }
}

pub fn barrier_on_all_threads() {
    if !execution::omits(Omission::Barrier) {
        loom::sync::atomic::fence(SeqCst);
    }
}

pub fn has_barrier() -> bool {
    true
}

/// Every reading is in a new tick.
pub fn coarse_time() -> i64 {
    execution::with(|execution| {
        execution.ticks += 1;
        execution.ticks
    })
}

/// Yields for ever, so that a waiter never sleeps.
pub struct Backoff;

impl Backoff {
    pub fn new() -> Backoff {
        Backoff
    }

    pub fn is_completed(&self) -> bool {
        false
    }

    pub fn snooze(&self) {
        loom::thread::yield_now();
    }
}
