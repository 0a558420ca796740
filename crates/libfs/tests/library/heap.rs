//! The fast paths stay off the heap.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::os::unix::fs::FileExt;

use crate::scratch::{MIB, Scratch, noise};

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call is passed on unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

/// The allocations of this thread in the quietest of a few rounds. One in which the background
/// falls behind, and the writer has to help it, is no steady state.
fn steady_allocations(mut round: impl FnMut()) -> u64 {
    let counted = |_| {
        let before = ALLOCATIONS.get();
        round();
        ALLOCATIONS.get() - before
    };
    (0..10).map(counted).min().unwrap()
}

#[test]
fn overwriting_and_reading_allocate_nothing() {
    let fs = Scratch::new();
    let file = fs.create_file("/f").unwrap();
    file.write_all_at(&noise(1, MIB), 0).unwrap();
    let mut page = [7; 4096];
    let offsets = || (0..1000).map(|n| n * 37 % 256 * 4096);
    assert_eq!(
        steady_allocations(|| offsets().for_each(|at| file.write_all_at(&page, at).unwrap())),
        0
    );
    assert_eq!(
        steady_allocations(|| offsets().for_each(|at| file.read_exact_at(&mut page, at).unwrap())),
        0
    );
    assert_ne!(steady_allocations(|| drop(fs.read("/f"))), 0, "the counter must count");
}

#[test]
fn finding_and_opening_a_file_allocate_nothing() {
    let fs = Scratch::new();
    fs.create_dir_all("/a/b/c").unwrap();
    fs.write("/a/b/c/file", "x").unwrap();
    let allocations = steady_allocations(|| {
        fs.metadata("/a/b/c/file").unwrap();
        fs.open_file("/a/b/c/file").unwrap();
        fs.metadata("/a/b/missing/file").unwrap_err();
    });
    assert_eq!(allocations, 0);
}
