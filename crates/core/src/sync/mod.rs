//! Locks, and the rules that keep those who take several from deadlock.

mod bell;
pub mod bias;
pub mod lock_set;
mod name_locks;
mod thread;

pub use bell::Bell;
pub use bias::{BiasedLock, ReadGuard, WriteGuard};
pub use name_locks::{NameKey, NameLock, NameLocks};
pub use thread::{Tenure, holds, keep, must_yield, note_yield, postpone, this_thread};

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static SLEEPERS: AtomicUsize = AtomicUsize::new(0);

/// Waits for a lock that a transaction may hold for long.
#[cold]
pub fn sleep_in<G>(wait: impl FnOnce() -> G) -> G {
    SLEEPERS.fetch_add(1, Relaxed);
    let guard = wait();
    SLEEPERS.fetch_sub(1, Relaxed);
    guard
}

/// Whether any thread of the process is in [`sleep_in`].
pub fn has_sleepers() -> bool {
    SLEEPERS.load(Relaxed) > 0
}

/// Keeps trying for about as long as another core takes to commit, which is less than a sleep costs.
#[inline]
pub fn spin_for<G>(is_busy: impl Fn() -> bool, attempt: impl Fn() -> Option<G>) -> Option<G> {
    (0..200).find_map(|_| {
        std::hint::spin_loop();
        if is_busy() { None } else { attempt() }
    })
}
