//! Where threads note the locks that they hold by a bias.
//!
//! The note cannot lie in the lock: an owner that has lost its bias may store to it once more
//! before it finds that out. So a thread has a seat, and only it stores to that seat's slots.

use super::sys::{AtomicBool, AtomicUsize, thread_local};
use crossbeam_utils::CachePadded;
use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Threads beyond these always take the ordinary lock.
const SEATS: usize = 1024;
/// A thread takes the ordinary lock for one whose slot is in use for another.
const SLOTS: u16 = 8;

struct Notes {
    is_taken: AtomicBool,
    /// The addresses of the locks that are held.
    slots: [AtomicUsize; SLOTS as usize],
}

static NOTES: [CachePadded<Notes>; SEATS] = [const {
    let slots = [const { AtomicUsize::new(0) }; SLOTS as usize];
    CachePadded::new(Notes { is_taken: AtomicBool::new(false), slots })
}; SEATS];

thread_local! {
    static MINE: Cell<Seat> = const { Cell::new(Seat::NOT_YET) };
    static GRANTS: Cell<u16> = const { Cell::new(0) };
    static TENANCY: Tenancy = const { Tenancy };
}

/// A thread's place in the table. When the thread ends, its successor inherits its biases.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Seat(pub u16);

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Slot(pub u16);

impl Seat {
    /// That of [`Slot::NONE`], which no thread has.
    pub const NOBODY: Seat = Seat(0);
    /// That of a thread that found the table full, or is ending.
    const NONE: Seat = Seat(u16::MAX);
    const NOT_YET: Seat = Seat(u16::MAX - 1);

    #[inline]
    pub fn mine() -> Seat {
        if MINE.get() == Seat::NOT_YET { Seat::take() } else { MINE.get() }
    }

    #[cold]
    fn take() -> Seat {
        let wins = |seat: &Seat| {
            let is_taken = &seat.notes().is_taken;
            !is_taken.load(Relaxed) && !is_taken.swap(true, Acquire)
        };
        let free = TENANCY.try_with(|_| (1..SEATS as u16).map(Seat).find(wins));
        let seat = free.ok().flatten().unwrap_or(Seat::NONE);
        MINE.set(seat);
        seat
    }

    #[inline]
    fn notes(self) -> &'static Notes {
        &NOTES[usize::from(self.0) % SEATS]
    }

    /// The slot for a new grant. They are used in turn.
    pub fn next_slot(self) -> Slot {
        let turn = GRANTS.replace((GRANTS.get() + 1) % SLOTS);
        if self == Seat::NONE { Slot::NONE } else { Slot(self.0 * SLOTS + turn) }
    }
}

impl Slot {
    pub const NONE: Slot = Slot(0);

    #[inline]
    fn seat(self) -> Seat {
        Seat(self.0 / SLOTS)
    }

    #[inline]
    pub fn is_mine(self) -> bool {
        self.seat() == MINE.get()
    }

    #[inline]
    fn word(self) -> &'static AtomicUsize {
        &self.seat().notes().slots[usize::from(self.0 % SLOTS)]
    }

    #[inline]
    pub fn holds(self, lock: usize) -> bool {
        self.word().load(Acquire) == lock
    }

    #[inline]
    pub fn is_clear(self) -> bool {
        self.holds(0)
    }

    #[inline]
    pub fn note(self, lock: usize) {
        self.word().store(lock, Release);
    }

    #[inline]
    pub fn clear(self) {
        self.note(0);
    }
}

/// Frees the seat when its thread ends.
struct Tenancy;

impl Drop for Tenancy {
    fn drop(&mut self) {
        let (seat, notes) = (MINE.get(), MINE.get().notes());
        // A guard in a thread-local that is dropped later still needs the seat.
        if seat != Seat::NONE && notes.slots.iter().all(|slot| slot.load(Relaxed) == 0) {
            MINE.set(Seat::NONE);
            notes.is_taken.store(false, Release);
        }
    }
}
