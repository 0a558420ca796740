//! Measures how much memory a thread holds, to catch sizes that are taken on trust.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

thread_local! {
    static HELD: Cell<isize> = const { Cell::new(0) };
    static PEAK: Cell<isize> = const { Cell::new(0) };
}

// SAFETY: every call goes on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HELD.set(HELD.get().saturating_add_unsigned(layout.size()));
        PEAK.set(PEAK.get().max(HELD.get()));
        // SAFETY: the caller's promises are those that `System` asks for.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HELD.set(HELD.get().saturating_sub_unsigned(layout.size()));
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Panics if `work` at any time held more than `limit` bytes.
pub fn within(limit: isize, work: impl FnOnce()) {
    let before = HELD.get();
    PEAK.set(before);
    work();
    let peak = PEAK.get() - before;
    assert!(peak <= limit, "it took {peak} bytes of memory");
}

#[test]
#[should_panic = "bytes of memory"]
fn the_bound_on_memory_is_enforced() {
    within(1 << 20, || drop(std::hint::black_box(Vec::<u8>::with_capacity(2 << 20))));
}
