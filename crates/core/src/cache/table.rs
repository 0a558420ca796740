//! Finds what DRAM holds of an inode from its number, without a lock.
//!
//! A block of slots that is in use has an array of cells and an array of counts. The counts stay for as
//! long as any is not zero, so whoever has a pin can always reach its own. An array is never freed,
//! only reused for another block. So a cell is always safe to lock, and whoever has locked it
//! checks that it still stands for the same inode.

#![allow(unsafe_code)]

use super::cell::{Cell, Pins};
use crate::current::Growing;
use crate::format::{
    BLOCK_PAGES, BLOCK_SLOTS, Epoch, INO_BITS, Page, SLOT_SIZE, slot_address, slot_ino,
};
use parking_lot::Mutex;
use std::alloc::{self, Layout};
use std::collections::BTreeSet;
use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering::*};
use zerocopy::FromZeros;

const HUGE_PAGE: usize = 2 << 20;
/// A small pool gets this many arrays one by one, before they come a huge page at a time.
const SINGLE_ARRAYS: usize = 8;

type Array<T> = [T; BLOCK_SLOTS];

#[derive(FromZeros)]
struct Block {
    cells: AtomicPtr<Array<Cell>>,
    pins: AtomicPtr<Array<Pins>>,
    /// No log of its inodes has an entry of a later epoch, unless that is the first.
    last_change: AtomicU32,
}

pub struct Table {
    /// For each place at which a block could lie.
    blocks: Growing<Block>,
    arrays: Mutex<Arrays>,
}

#[derive(Default)]
struct Arrays {
    cells: Arena<Cell>,
    pins: Arena<Pins>,
    /// The blocks that have cells.
    installed: BTreeSet<Page>,
}

impl Table {
    pub fn new(pages: u32) -> Table {
        let blocks = Growing::new(empty_blocks((pages / BLOCK_PAGES) as usize));
        Table { blocks, arrays: Mutex::default() }
    }

    /// For a pool that has grown to so many pages.
    pub fn lengthen(&self, pages: u32) {
        self.blocks.lengthen((pages / BLOCK_PAGES) as usize, empty_blocks);
    }

    /// `None` unless `ino` is the number of a place in the pool.
    #[inline(always)]
    fn place(&self, ino: u64) -> Option<(&Block, usize)> {
        let is_possible = (1..1 << INO_BITS).contains(&ino);
        let slot = is_possible.then(|| (slot_address(ino).0 / SLOT_SIZE as u64) as usize)?;
        Some((self.blocks.get(slot / BLOCK_SLOTS)?, slot % BLOCK_SLOTS))
    }

    pub fn covers(&self, ino: u64) -> bool {
        self.place(ino).is_some()
    }

    #[inline(always)]
    pub fn cell(&self, ino: u64) -> Option<&Cell> {
        let (block, position) = self.place(ino)?;
        // SAFETY: an array that was ever installed stays initialized until the table is dropped.
        Some(&unsafe { block.cells.load(Acquire).as_ref() }?[position])
    }

    /// They are the inode's own for a caller that has a pin on it, or has locked its cell.
    #[inline(always)]
    pub fn pins(&self, ino: u64) -> Option<&Pins> {
        let (block, position) = self.place(ino)?;
        // SAFETY: as in `cell`.
        Some(&unsafe { block.pins.load(Acquire).as_ref() }?[position])
    }

    #[inline(always)]
    fn block(&self, first: Page) -> &Block {
        self.blocks.get((first.0 / BLOCK_PAGES) as usize).expect("it lies in the pool")
    }

    pub fn last_change(&self, first: Page) -> Epoch {
        Epoch(self.block(first).last_change.load(Relaxed)).max(Epoch::FIRST)
    }

    #[inline(always)]
    pub fn note_change(&self, first: Page, epoch: Epoch) {
        let last_change = &self.block(first).last_change;
        if epoch.0 > last_change.load(Relaxed) {
            last_change.fetch_max(epoch.0, Relaxed);
        }
    }

    pub fn has_pins(&self, first: Page) -> bool {
        !self.block(first).pins.load(Acquire).is_null()
    }

    /// Gives a block its counts, if it has none.
    pub fn install_pins(&self, first: Page) {
        let (block, mut arrays) = (self.block(first), self.arrays.lock());
        if block.pins.load(Relaxed).is_null() {
            block.pins.store(arrays.pins.take(), Release);
        }
    }

    /// Gives a block its cells, and tells whether it had none.
    pub fn install(&self, first: Page) -> bool {
        let (block, mut arrays) = (self.block(first), self.arrays.lock());
        let is_new = arrays.installed.insert(first);
        if block.pins.load(Relaxed).is_null() {
            block.pins.store(arrays.pins.take(), Release);
        }
        if is_new {
            block.cells.store(arrays.cells.take(), Release);
        }
        is_new
    }

    /// Takes a block's cells away. The caller has locked them all, and they are empty.
    pub fn uninstall(&self, first: Page) {
        let (block, mut arrays) = (self.block(first), self.arrays.lock());
        if !arrays.installed.remove(&first) {
            return;
        }
        arrays.cells.spare.push(block.cells.swap(ptr::null_mut(), AcqRel));
        if inodes_of(first).all(|ino| self.pins(ino).is_none_or(Pins::is_clear)) {
            arrays.pins.spare.push(block.pins.swap(ptr::null_mut(), AcqRel));
        }
    }

    /// The first block after `after` that has cells; or, failing that, the first of all.
    pub fn next_installed(&self, after: Page) -> Option<Page> {
        let installed = &self.arrays.lock().installed;
        installed.range(after + 1..).next().or(installed.first()).copied()
    }

    pub fn installed(&self) -> usize {
        self.arrays.lock().installed.len()
    }
}

fn empty_blocks(count: usize) -> Box<[Block]> {
    <[Block]>::new_box_zeroed_with_elems(count).expect("out of memory")
}

/// The numbers of a block's slots.
pub fn inodes_of(block: Page) -> std::ops::Range<u64> {
    let first = slot_ino(block.address());
    first..first + BLOCK_SLOTS as u64
}

/// Arrays that stay where they are until it is dropped.
struct Arena<T> {
    /// Each allocation, and how many arrays of it are initialized.
    slabs: Vec<(*mut Array<T>, Layout, usize)>,
    spare: Vec<*mut Array<T>>,
}

// SAFETY: the arena owns the arrays that it points to.
unsafe impl<T: Send> Send for Arena<T> {}

impl<T> Default for Arena<T> {
    fn default() -> Self {
        Arena { slabs: Vec::new(), spare: Vec::new() }
    }
}

impl<T: Default> Arena<T> {
    fn take(&mut self) -> *mut Array<T> {
        if let Some(array) = self.spare.pop() {
            return array;
        }
        let is_full = |&(_, layout, used): &(_, Layout, usize)| {
            (used + 1) * size_of::<Array<T>>() > layout.size()
        };
        if self.slabs.last().is_none_or(is_full) {
            self.grow();
        }
        let (start, _, used) = self.slabs.last_mut().expect("a slab was just added");
        // SAFETY: the slab has room for one more array, which nothing else points to yet.
        let array = unsafe {
            let array = start.add(*used);
            (0..BLOCK_SLOTS).for_each(|index| array.cast::<T>().add(index).write(T::default()));
            array
        };
        *used += 1;
        array
    }

    fn grow(&mut self) {
        let is_large = self.slabs.len() * size_of::<T>() >= SINGLE_ARRAYS * size_of::<Cell>();
        let huge = Layout::from_size_align(HUGE_PAGE, HUGE_PAGE).ok().filter(|_| is_large);
        let layout = huge.unwrap_or(Layout::new::<Array<T>>());
        // SAFETY: the layout is not empty.
        let start = unsafe { alloc::alloc(layout) };
        if start.is_null() {
            alloc::handle_alloc_error(layout);
        } else if huge.is_some() {
            // SAFETY: the range is ours, and the advice changes no byte.
            unsafe { libc::madvise(start.cast(), HUGE_PAGE, libc::MADV_HUGEPAGE) };
        }
        self.slabs.push((start.cast(), layout, 0));
    }
}

impl<T> Drop for Arena<T> {
    fn drop(&mut self) {
        for &(start, layout, used) in &self.slabs {
            // SAFETY: that many arrays were initialized, and every borrow of the table has ended.
            unsafe {
                ptr::slice_from_raw_parts_mut(start, used).drop_in_place();
                alloc::dealloc(start.cast(), layout);
            }
        }
    }
}
