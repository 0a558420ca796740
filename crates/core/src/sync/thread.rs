//! The locks that a thread keeps between calls, as a transaction does.
//!
//! The caller's code runs in between, and may call the pool by another way. Only the thread links
//! such a call to those locks, so this is a thread-local. It is read only when a lock is busy.

use smallvec::SmallVec;
use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Free,
    /// It is the one that may wait while it holds locks.
    Waiter,
    /// It gives way instead, and starts again.
    Yielder,
    Yielded,
}

#[derive(Default)]
struct Kept {
    locks: SmallVec<[usize; 16]>,
    postponed: Vec<Box<dyn FnOnce()>>,
}

thread_local! {
    static STANDING: Cell<Standing> = const { Cell::new(Standing::Free) };
    /// Having no destructor, it outlives every other thread-local.
    static KEPT: RefCell<ManuallyDrop<Kept>> = const {
        RefCell::new(ManuallyDrop::new(Kept { locks: SmallVec::new_const(), postponed: Vec::new() }))
    };
}

/// The time for which this thread keeps locks between calls.
pub struct Tenure(PhantomData<*const ()>);

impl Tenure {
    /// `None` if the thread has one already.
    #[inline]
    pub fn begin(may_wait: bool) -> Option<Tenure> {
        (!Tenure::is_running()).then(|| {
            STANDING.set(if may_wait { Standing::Waiter } else { Standing::Yielder });
            Tenure(PhantomData)
        })
    }

    #[inline]
    pub fn is_running() -> bool {
        STANDING.get() != Standing::Free
    }

    /// Whether any call on this thread has failed rather than wait.
    #[inline]
    pub fn has_yielded(&self) -> bool {
        STANDING.get() == Standing::Yielded
    }
}

impl Drop for Tenure {
    #[inline]
    fn drop(&mut self) {
        STANDING.set(Standing::Free);
        let postponed = KEPT.with_borrow_mut(|kept| {
            kept.locks = SmallVec::new();
            std::mem::take(&mut kept.postponed)
        });
        postponed.into_iter().for_each(|job| job());
    }
}

/// Notes a lock that is kept until the thread's [`Tenure`] ends.
#[inline]
pub fn keep<L>(lock: &L) {
    KEPT.with_borrow_mut(|kept| kept.locks.push(ptr::from_ref(lock).addr()));
}

/// Has `job`, which the locks of the running [`Tenure`] are in the way of, done when that ends.
pub fn postpone(job: impl FnOnce() + 'static) {
    KEPT.with_borrow_mut(|kept| kept.postponed.push(Box::new(job)));
}

/// Whether waiting for `lock` would never end, since this very thread keeps it.
pub fn holds<L>(lock: &L) -> bool {
    KEPT.with_borrow(|kept| kept.locks.contains(&ptr::from_ref(lock).addr()))
}

/// Whether this thread keeps locks that the one waiter may be waiting for.
pub fn must_yield() -> bool {
    matches!(STANDING.get(), Standing::Yielder | Standing::Yielded)
}

/// For a thread that [`must_yield`], and has.
pub fn note_yield() {
    STANDING.set(Standing::Yielded);
}

/// Tells the living threads apart.
#[inline]
pub fn this_thread() -> usize {
    STANDING.with(|standing| ptr::from_ref(standing).addr())
}
