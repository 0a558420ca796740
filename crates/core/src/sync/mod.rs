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

/// Keeps trying for about as long as another core takes to commit, which is less than a sleep costs.
#[inline]
pub fn spin_for<G>(is_busy: impl Fn() -> bool, attempt: impl Fn() -> Option<G>) -> Option<G> {
    (0..200).find_map(|_| {
        std::hint::spin_loop();
        if is_busy() { None } else { attempt() }
    })
}
