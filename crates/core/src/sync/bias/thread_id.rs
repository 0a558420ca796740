//! Where threads note the locks that they hold by a bias.
//!
//! The note cannot lie in the lock: an owner that has lost its bias may store to it once more
//! before it finds that out. So a thread has an id, and only it stores to that id's notes.

use super::sys::{AtomicBool, AtomicUsize, thread_local};
use crossbeam_utils::CachePadded;
use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Threads beyond these always take the ordinary lock.
const THREADS: usize = 1024;
/// A thread takes the ordinary lock for one whose note is in use for another.
const NOTES_PER_THREAD: u16 = 8;

struct Notes {
    is_taken: AtomicBool,
    /// The addresses of the locks that are held.
    notes: [AtomicUsize; NOTES_PER_THREAD as usize],
}

static NOTES: [CachePadded<Notes>; THREADS] = [const {
    let notes = [const { AtomicUsize::new(0) }; NOTES_PER_THREAD as usize];
    CachePadded::new(Notes { is_taken: AtomicBool::new(false), notes })
}; THREADS];

thread_local! {
    static MINE: Cell<ThreadId> = const { Cell::new(ThreadId::NOT_YET) };
    static GRANTS: Cell<u16> = const { Cell::new(0) };
    static ID_GUARD: IdGuard = const { IdGuard };
}

/// A thread's place in the table. When the thread ends, its successor inherits its biases.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct ThreadId(pub u16);

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Note(pub u16);

impl ThreadId {
    /// That of [`Note::NONE`], which no thread has.
    pub const NOBODY: ThreadId = ThreadId(0);
    /// That of a thread that found the table full, or is ending.
    const NONE: ThreadId = ThreadId(u16::MAX);
    const NOT_YET: ThreadId = ThreadId(u16::MAX - 1);

    #[inline]
    pub fn mine() -> ThreadId {
        if MINE.get() == ThreadId::NOT_YET { ThreadId::take() } else { MINE.get() }
    }

    #[cold]
    fn take() -> ThreadId {
        let wins = |thread_id: &ThreadId| {
            let is_taken = &thread_id.notes().is_taken;
            !is_taken.load(Relaxed) && !is_taken.swap(true, Acquire)
        };
        let free = ID_GUARD.try_with(|_| (1..THREADS as u16).map(ThreadId).find(wins));
        let thread_id = free.ok().flatten().unwrap_or(ThreadId::NONE);
        MINE.set(thread_id);
        thread_id
    }

    #[inline]
    fn notes(self) -> &'static Notes {
        &NOTES[usize::from(self.0) % THREADS]
    }

    /// The note for a new grant. They are used in turn.
    pub fn next_note(self) -> Note {
        let turn = GRANTS.replace((GRANTS.get() + 1) % NOTES_PER_THREAD);
        if self == ThreadId::NONE { Note::NONE } else { Note(self.0 * NOTES_PER_THREAD + turn) }
    }
}

impl Note {
    pub const NONE: Note = Note(0);

    #[inline]
    fn thread_id(self) -> ThreadId {
        ThreadId(self.0 / NOTES_PER_THREAD)
    }

    #[inline]
    pub fn is_mine(self) -> bool {
        self.thread_id() == MINE.get()
    }

    #[inline]
    fn word(self) -> &'static AtomicUsize {
        &self.thread_id().notes().notes[usize::from(self.0 % NOTES_PER_THREAD)]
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
    pub fn set(self, lock: usize) {
        self.word().store(lock, Release);
    }

    #[inline]
    pub fn clear(self) {
        self.set(0);
    }
}

/// Frees the id when its thread ends.
struct IdGuard;

impl Drop for IdGuard {
    fn drop(&mut self) {
        let (thread_id, notes) = (MINE.get(), MINE.get().notes());
        // A guard in a thread-local that is dropped later still needs the id.
        if thread_id != ThreadId::NONE && notes.notes.iter().all(|note| note.load(Relaxed) == 0) {
            MINE.set(ThreadId::NONE);
            notes.is_taken.store(false, Release);
        }
    }
}
