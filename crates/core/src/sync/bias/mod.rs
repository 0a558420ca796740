//! A lock that the one thread that keeps using it takes without an atomic instruction.
//!
//! An atomic instruction waits until the non-temporal stores before it have reached the medium. A
//! plain store only queues behind them, so the thread goes on to its next operation meanwhile.
//!
//! A thread that has taken the ordinary lock [`sys::STREAK`] times in a row is granted the *bias*. Then:
//!
//! - The owner notes the lock in a note of its own, and is in if the ordinary lock is free.
//! - Anyone else takes the ordinary lock, and is in once the owner's note is clear. That ends the bias.
//!
//! Each side stores and then loads, and would need a barrier between. The other thread issues both,
//! with `membarrier`. That interrupts every core that runs the process, so grants are rationed.
#![allow(unsafe_code)]

#[cfg(test)]
mod model;
mod raw;
mod sys;
#[cfg(test)]
mod tests;
mod thread_id;

use parking_lot::lock_api;
use raw::Raw;

pub type BiasedLock<T> = lock_api::RwLock<Raw, T>;
pub type ReadGuard<'a, T> = lock_api::RwLockReadGuard<'a, Raw, T>;
pub type WriteGuard<'a, T> = lock_api::RwLockWriteGuard<'a, Raw, T>;

/// Whether this thread has the bias of `lock`. It is only a hint.
#[inline]
pub fn is_mine<T>(lock: &BiasedLock<T>) -> bool {
    // SAFETY: nothing is unlocked through it.
    unsafe { lock.raw() }.bias().is_mine()
}

/// Whether another thread has had `lock` within its last few turns. It is only a hint.
#[inline]
pub fn is_shared<T>(lock: &BiasedLock<T>) -> bool {
    // SAFETY: nothing is unlocked through it.
    unsafe { lock.raw() }.is_shared()
}

/// A small number that stays the same for this thread, and that few living threads share.
#[inline]
pub fn thread_number() -> usize {
    thread_id::ThreadId::mine().0.into()
}
