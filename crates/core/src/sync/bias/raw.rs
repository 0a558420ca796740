//! The algorithm. It reaches other threads only through `sys`, so that `model` can run it under loom.

use super::sys::{self, AtomicI64, AtomicU16, Backoff, Ordinary, STREAK, compiler_fence, fence};
use super::thread_id::{Note, ThreadId};
use parking_lot::lock_api::{GuardNoSend, RawRwLock, RawRwLockDowngrade, RawRwLockTimed};
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::time::{Duration, Instant};

/// The owner wakes nobody, so whoever waits for it looks again at least this often.
const LONGEST_NAP: Duration = Duration::from_millis(1);

pub struct Raw {
    pub(super) ordinary: Ordinary,
    /// The owner's [`Note`]. It changes only under the ordinary lock, while the owner is out.
    pub(super) bias: AtomicU16,
    /// The [`ThreadId`] that last took the ordinary lock, and how often in a row it did so to write.
    last: AtomicU16,
    streak: AtomicU16,
}

/// How long to wait for the owner.
#[derive(Clone, Copy)]
pub(super) enum Patience {
    None,
    Until(Instant),
    Endless,
}

impl Raw {
    #[inline]
    fn address(&self) -> usize {
        ptr::from_ref(self).addr()
    }

    #[inline]
    pub(super) fn bias(&self) -> Note {
        Note(self.bias.load(Acquire))
    }

    #[inline]
    pub(super) fn is_shared(&self) -> bool {
        const RECENT_TURNS: u16 = 8;
        !self.bias().is_mine()
            && (ThreadId(self.last.load(Relaxed)) != ThreadId::mine()
                || self.streak.load(Relaxed) < RECENT_TURNS.min(STREAK))
    }

    /// Takes the lock, exclusively, if this thread owns the bias and nobody else has come.
    #[inline(always)]
    fn enter(&self) -> bool {
        let note = self.bias();
        if !note.is_mine() || !note.is_clear() {
            return false;
        }
        note.set(self.address());
        compiler_fence(SeqCst);
        let is_free = !self.ordinary.is_locked();
        fence(Acquire);
        // Someone may have come, ended the bias and gone again since the first look.
        let is_in = is_free && self.bias() == note;
        if !is_in {
            note.clear();
        }
        is_in
    }

    /// The note that says so, if this thread holds the lock by its bias.
    #[inline(always)]
    fn entered(&self) -> Option<Note> {
        Some(self.bias()).filter(|note| note.is_mine() && note.holds(self.address()))
    }

    #[inline(never)]
    fn take_shared(&self, patience: Patience) -> bool {
        let is_taken = match patience {
            Patience::None => self.ordinary.try_lock_shared(),
            Patience::Until(deadline) => self.ordinary.try_lock_shared_until(deadline),
            Patience::Endless => (self.ordinary.lock_shared(), true).1,
        };
        // SAFETY: it has just been taken.
        is_taken && self.shut_owner_out(patience, || unsafe { self.ordinary.unlock_shared() })
    }

    #[inline(never)]
    pub(super) fn take_exclusive(&self, patience: Patience) -> bool {
        let is_taken = match patience {
            Patience::None => self.ordinary.try_lock_exclusive(),
            Patience::Until(deadline) => self.ordinary.try_lock_exclusive_until(deadline),
            Patience::Endless => (self.ordinary.lock_exclusive(), true).1,
        };
        // SAFETY: it has just been taken.
        is_taken && self.shut_owner_out(patience, || unsafe { self.ordinary.unlock_exclusive() })
    }

    /// Under the ordinary lock, ends any bias; or calls `give_up` if the owner stays in too long.
    #[inline]
    fn shut_owner_out(&self, patience: Patience, give_up: impl FnOnce()) -> bool {
        let mine = ThreadId::mine();
        if ThreadId(self.last.load(Relaxed)) != mine {
            self.last.store(mine.0, Relaxed);
            self.streak.store(0, Relaxed);
        }
        let note = self.bias();
        let is_out = note == Note::NONE || self.revoke(note, patience);
        if !is_out {
            give_up();
        }
        is_out
    }

    #[cold]
    fn revoke(&self, note: Note, patience: Patience) -> bool {
        // Looking first spares the barrier when the attempt is going to fail.
        let mut is_out = self.wait_for_owner(note, patience);
        if is_out && !note.is_mine() {
            sys::barrier_on_all_threads();
            is_out = self.wait_for_owner(note, patience);
        }
        if is_out {
            self.bias.store(Note::NONE.0, Release);
        }
        is_out
    }

    fn wait_for_owner(&self, note: Note, patience: Patience) -> bool {
        let (spin, mut nap) = (Backoff::new(), LONGEST_NAP / 32);
        while note.holds(self.address()) {
            match patience {
                Patience::None => return false,
                Patience::Until(deadline) if Instant::now() >= deadline => return false,
                _ if !spin.is_completed() => spin.snooze(),
                _ => {
                    std::thread::sleep(nap);
                    nap = LONGEST_NAP.min(2 * nap);
                }
            }
        }
        true
    }

    /// Counts the turn towards a grant.
    ///
    /// # Safety
    /// The caller holds the ordinary lock exclusively.
    #[inline(never)]
    unsafe fn release_exclusive(&self) {
        let streak = (self.streak.load(Relaxed) + 1) % STREAK;
        self.streak.store(streak, Relaxed);
        if streak == 0 && is_grant_due() {
            self.bias.store(ThreadId::mine().next_note().0, Release);
        }
        // SAFETY: the caller vouches for it.
        unsafe { self.ordinary.unlock_exclusive() }
    }
}

/// Allows the process one grant in each of the kernel's ticks, and so no more barriers than that.
#[cold]
pub(super) fn is_grant_due() -> bool {
    static LAST_GRANT: AtomicI64 = AtomicI64::new(0);
    // In this order, so that a thread that was held up cannot put an older tick back.
    let last = LAST_GRANT.load(Acquire);
    let now = sys::coarse_time();
    sys::has_barrier()
        && last != now
        && LAST_GRANT.compare_exchange(last, now, Release, Relaxed).is_ok()
}

// SAFETY: the ordinary lock keeps its holders apart. The owner enters only while that is free, and
// its holders go on only once the owner is out. The barrier lets neither side miss the other.
unsafe impl RawRwLock for Raw {
    const INIT: Raw = Raw {
        ordinary: Ordinary::INIT,
        bias: AtomicU16::new(Note::NONE.0),
        last: AtomicU16::new(ThreadId::NOBODY.0),
        streak: AtomicU16::new(0),
    };

    type GuardMarker = GuardNoSend;

    #[inline]
    fn lock_shared(&self) {
        _ = self.enter() || self.take_shared(Patience::Endless);
    }

    fn try_lock_shared(&self) -> bool {
        self.enter() || self.take_shared(Patience::None)
    }

    #[inline]
    unsafe fn unlock_shared(&self) {
        // SAFETY: the caller holds the lock, and not by its bias.
        self.entered().map_or_else(|| unsafe { self.ordinary.unlock_shared() }, Note::clear)
    }

    #[inline]
    fn lock_exclusive(&self) {
        _ = self.enter() || self.take_exclusive(Patience::Endless);
    }

    #[inline(always)]
    fn try_lock_exclusive(&self) -> bool {
        self.enter() || self.take_exclusive(Patience::None)
    }

    #[inline(always)]
    unsafe fn unlock_exclusive(&self) {
        // SAFETY: the caller holds the lock, and not by its bias.
        self.entered().map_or_else(|| unsafe { self.release_exclusive() }, Note::clear)
    }

    fn is_locked_exclusive(&self) -> bool {
        self.ordinary.is_locked_exclusive() || self.bias().holds(self.address())
    }
}

// SAFETY: a hold by the bias stays exclusive, which serves a reader too.
unsafe impl RawRwLockDowngrade for Raw {
    unsafe fn downgrade(&self) {
        if self.entered().is_none() {
            // SAFETY: the caller holds the lock exclusively, and not by its bias.
            unsafe { self.ordinary.downgrade() }
        }
    }
}

// SAFETY: as for `RawRwLock`.
unsafe impl RawRwLockTimed for Raw {
    type Duration = Duration;
    type Instant = Instant;

    fn try_lock_shared_for(&self, timeout: Duration) -> bool {
        self.try_lock_shared_until(Instant::now() + timeout)
    }

    fn try_lock_shared_until(&self, deadline: Instant) -> bool {
        self.enter() || self.take_shared(Patience::Until(deadline))
    }

    /// Reads the clock only if it has to wait.
    #[inline]
    fn try_lock_exclusive_for(&self, timeout: Duration) -> bool {
        self.try_lock_exclusive() || self.try_lock_exclusive_until(Instant::now() + timeout)
    }

    fn try_lock_exclusive_until(&self, deadline: Instant) -> bool {
        self.enter() || self.take_exclusive(Patience::Until(deadline))
    }
}
