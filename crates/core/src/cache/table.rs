//! Finds what DRAM holds of an inode from its number, without a lock.
//!
//! A slot group that is in use has a block of cells and a block of counts. The counts stay for as
//! long as any is not zero, so whoever has a pin can always reach its own. A block is never freed,
//! only reused for another group. So a cell is always safe to lock, and whoever has locked it
//! checks that it still stands for the same inode.

#![allow(unsafe_code)]

use super::cell::{Cell, Pins};
use crate::format::{GROUP_PAGES, GROUP_SLOTS, INO_BITS, Page, SLOT_SIZE, slot_address, slot_ino};
use parking_lot::Mutex;
use std::alloc::{self, Layout};
use std::collections::BTreeSet;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::*};
use zerocopy::FromZeros;

const HUGE_PAGE: usize = 2 << 20;
/// A small pool gets this many blocks one by one, before they come a huge page at a time.
const SINGLE_BLOCKS: usize = 8;

type Block<T> = [T; GROUP_SLOTS];

#[derive(FromZeros)]
struct Group {
    cells: AtomicPtr<Block<Cell>>,
    pins: AtomicPtr<Block<Pins>>,
}

pub struct Table {
    /// For each place at which a group could lie.
    groups: Box<[Group]>,
    blocks: Mutex<Blocks>,
}

#[derive(Default)]
struct Blocks {
    cells: Arena<Cell>,
    pins: Arena<Pins>,
    /// The groups that have cells.
    installed: BTreeSet<Page>,
}

impl Table {
    pub fn new(pages: u32) -> Table {
        let places = (pages / GROUP_PAGES) as usize;
        let groups = <[Group]>::new_box_zeroed_with_elems(places).expect("out of memory");
        Table { groups, blocks: Mutex::default() }
    }

    /// `None` unless `ino` is the number of a place in the pool.
    #[inline(always)]
    fn place(&self, ino: u64) -> Option<(&Group, usize)> {
        let is_possible = (1..1 << INO_BITS).contains(&ino);
        let slot = is_possible.then(|| (slot_address(ino).0 / SLOT_SIZE as u64) as usize)?;
        Some((self.groups.get(slot / GROUP_SLOTS)?, slot % GROUP_SLOTS))
    }

    pub fn covers(&self, ino: u64) -> bool {
        self.place(ino).is_some()
    }

    #[inline(always)]
    pub fn cell(&self, ino: u64) -> Option<&Cell> {
        let (group, position) = self.place(ino)?;
        // SAFETY: a block that was ever installed stays initialized until the table is dropped.
        Some(&unsafe { group.cells.load(Acquire).as_ref() }?[position])
    }

    /// They are the inode's own for a caller that has a pin on it, or has locked its cell.
    #[inline(always)]
    pub fn pins(&self, ino: u64) -> Option<&Pins> {
        let (group, position) = self.place(ino)?;
        // SAFETY: as in `cell`.
        Some(&unsafe { group.pins.load(Acquire).as_ref() }?[position])
    }

    fn group(&self, first: Page) -> &Group {
        &self.groups[(first.0 / GROUP_PAGES) as usize]
    }

    /// Gives a group its cells, and tells whether it had none.
    pub fn install(&self, first: Page) -> bool {
        let (group, mut blocks) = (self.group(first), self.blocks.lock());
        let is_new = blocks.installed.insert(first);
        if group.pins.load(Relaxed).is_null() {
            group.pins.store(blocks.pins.take(), Release);
        }
        if is_new {
            group.cells.store(blocks.cells.take(), Release);
        }
        is_new
    }

    /// Takes a group's cells away. The caller has locked them all, and they are empty.
    pub fn uninstall(&self, first: Page) {
        let (group, mut blocks) = (self.group(first), self.blocks.lock());
        if !blocks.installed.remove(&first) {
            return;
        }
        blocks.cells.spare.push(group.cells.swap(ptr::null_mut(), AcqRel));
        if inodes_of(first).all(|ino| self.pins(ino).is_none_or(Pins::is_clear)) {
            blocks.pins.spare.push(group.pins.swap(ptr::null_mut(), AcqRel));
        }
    }

    /// The first group after `after` that has cells; or, failing that, the first of all.
    pub fn next_installed(&self, after: Page) -> Option<Page> {
        let installed = &self.blocks.lock().installed;
        installed.range(after + 1..).next().or(installed.first()).copied()
    }

    pub fn installed(&self) -> usize {
        self.blocks.lock().installed.len()
    }
}

/// The numbers of a group's slots.
pub fn inodes_of(group: Page) -> std::ops::Range<u64> {
    let first = slot_ino(group.address());
    first..first + GROUP_SLOTS as u64
}

/// Blocks that stay where they are until it is dropped.
struct Arena<T> {
    /// Each allocation, and how many blocks of it are initialized.
    slabs: Vec<(*mut Block<T>, Layout, usize)>,
    spare: Vec<*mut Block<T>>,
}

// SAFETY: the arena owns the blocks that it points to.
unsafe impl<T: Send> Send for Arena<T> {}

impl<T> Default for Arena<T> {
    fn default() -> Self {
        Arena { slabs: Vec::new(), spare: Vec::new() }
    }
}

impl<T: Default> Arena<T> {
    fn take(&mut self) -> *mut Block<T> {
        if let Some(block) = self.spare.pop() {
            return block;
        }
        let is_full = |&(_, layout, used): &(_, Layout, usize)| {
            (used + 1) * size_of::<Block<T>>() > layout.size()
        };
        if self.slabs.last().is_none_or(is_full) {
            self.grow();
        }
        let (start, _, used) = self.slabs.last_mut().expect("a slab was just added");
        // SAFETY: the slab has room for one more block, which nothing else points to yet.
        let block = unsafe {
            let block = start.add(*used);
            (0..GROUP_SLOTS).for_each(|index| block.cast::<T>().add(index).write(T::default()));
            block
        };
        *used += 1;
        block
    }

    fn grow(&mut self) {
        let is_large = self.slabs.len() * size_of::<T>() >= SINGLE_BLOCKS * size_of::<Cell>();
        let huge = Layout::from_size_align(HUGE_PAGE, HUGE_PAGE).ok().filter(|_| is_large);
        let layout = huge.unwrap_or(Layout::new::<Block<T>>());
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
            // SAFETY: that many blocks were initialized, and every borrow of the table has ended.
            unsafe {
                ptr::slice_from_raw_parts_mut(start, used).drop_in_place();
                alloc::dealloc(start.cast(), layout);
            }
        }
    }
}
