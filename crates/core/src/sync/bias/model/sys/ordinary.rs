//! A read-write lock with the orderings of parking_lot's, which loom cannot run.

use super::atomic::word_at;
use super::execution;
use loom::sync::atomic::AtomicU64;
use std::ptr;
use std::rc::Rc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Instant;

const WRITER: u64 = 1;
const READER: u64 = 2;

pub struct Ordinary {
    /// Gives it an address of its own.
    _place: u8,
}

impl Ordinary {
    pub const INIT: Ordinary = Ordinary { _place: 0 };

    pub fn is_locked(&self) -> bool {
        self.state().load(Relaxed) != 0
    }

    pub fn is_locked_exclusive(&self) -> bool {
        self.state().load(Relaxed) == WRITER
    }

    pub fn try_lock_exclusive(&self) -> bool {
        self.state().compare_exchange(0, WRITER, Acquire, Relaxed).is_ok()
    }

    pub fn try_lock_shared(&self) -> bool {
        // From a guess, since a load could be stale and send a thread to sleep on a free lock.
        let mut guess = 0;
        while guess != WRITER {
            match self.state().compare_exchange(guess, guess + READER, Acquire, Relaxed) {
                Ok(_) => return true,
                Err(state) => guess = state,
            }
        }
        false
    }

    /// The model has no time, so every deadline has passed.
    pub fn try_lock_exclusive_until(&self, _: Instant) -> bool {
        self.try_lock_exclusive()
    }

    pub fn try_lock_shared_until(&self, _: Instant) -> bool {
        self.try_lock_shared()
    }

    pub fn lock_exclusive(&self) {
        while !self.try_lock_exclusive() {
            park();
        }
    }

    pub fn lock_shared(&self) {
        while !self.try_lock_shared() {
            park();
        }
    }

    /// # Safety
    /// None is needed here: this and the next two check that the lock is held.
    pub unsafe fn unlock_exclusive(&self) {
        assert_eq!(self.state().swap(0, Release), WRITER, "the lock is broken: no writer held it");
        wake_all();
    }

    pub unsafe fn unlock_shared(&self) {
        let state = self.state().fetch_sub(READER, Release);
        assert!(state >= READER, "the lock is broken: no reader held it");
        wake_all();
    }

    pub unsafe fn downgrade(&self) {
        let state = self.state().swap(READER, Release);
        assert_eq!(state, WRITER, "the lock is broken: no writer held it");
        wake_all();
    }

    fn state(&self) -> Rc<AtomicU64> {
        word_at(ptr::from_ref(self).addr())
    }
}

/// No other thread runs between a failed attempt and this, so no wake-up is missed.
fn park() {
    let thread = loom::thread::current();
    execution::with(|execution| execution.parked.push(thread));
    loom::thread::park();
}

fn wake_all() {
    let parked = execution::with(|execution| std::mem::take(&mut execution.parked));
    parked.iter().for_each(loom::thread::Thread::unpark);
}
