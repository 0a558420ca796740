//! The inodes in DRAM: a cell for each slot, found from its number without a lock.
//!
//! Cells come in blocks, one for each slot group that has been used since the pool was opened. A
//! block is never freed, only reused for another group. So a cell is always safe to lock, and
//! whoever has locked it checks that it still stands for the same inode.
#![allow(unsafe_code)]

use crate::bias::BiasedLock;
use crate::format::{
    GROUP_SIZE, GROUP_SLOTS, INO_BITS, PAGE_SIZE, Page, SLOT_SIZE, slot_address, slot_ino,
};
use crate::index::Inode;
use crate::media::prefetch_all;
use parking_lot::Mutex;
use std::alloc::{self, Layout};
use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering::*};
use zerocopy::FromZeros;

const HUGE_PAGE: usize = 2 << 20;
/// A small pool gets this many blocks one by one, before they come a huge page at a time.
const SINGLE_BLOCKS: usize = 8;

/// Fills whole cache lines, so that threads on different inodes share none.
#[derive(Default)]
#[repr(align(64))]
pub struct Cell {
    /// `None` if the slot is free, or its inode has not been loaded.
    pub inode: BiasedLock<Option<Inode>>,
    /// The count of pins, under the [`Flag`]s.
    state: AtomicU64,
}

#[cfg(target_pointer_width = "64")]
const _: () = assert!(size_of::<Cell>() == 192);

#[derive(Clone, Copy)]
#[repr(u64)]
pub enum Flag {
    /// It has no name, so its last pin ends it.
    Orphan = 1 << 62,
    /// It has ended. Its log may be freed at any moment, and must not be loaded.
    Dead = 1 << 61,
    /// Writers have met at it, and now copy their data before they lock it.
    Contended = 1 << 60,
    /// In a pool with a write buffer: no sync has followed its last write.
    Unsynced = 1 << 59,
}

const PINS: u64 = (1 << 59) - 1;

impl Cell {
    /// Taking the lock stalls on one line, and would fetch the others only afterwards.
    #[inline]
    pub fn prefetch(&self) {
        prefetch_all(self);
    }

    #[inline]
    pub fn has(&self, flag: Flag) -> bool {
        self.state.load(Acquire) & flag as u64 != 0
    }

    /// Returns the count of pins.
    pub fn set(&self, flag: Flag) -> u64 {
        self.state.fetch_or(flag as u64, AcqRel) & PINS
    }

    pub fn clear(&self, flag: Flag) {
        self.state.fetch_and(!(flag as u64), AcqRel);
    }

    /// For a new inode, under the write lock.
    #[inline]
    pub fn reset(&self, pins: u64) {
        self.state.store(pins, Release);
    }

    /// Under either lock.
    #[inline]
    pub fn pin(&self) {
        self.state.fetch_add(1, Relaxed);
    }

    pub fn pins(&self) -> u64 {
        self.state.load(Acquire) & PINS
    }

    /// Tells whether that was an orphan's last pin.
    #[inline]
    pub fn unpin(&self, count: u64) -> bool {
        let after = |state: u64| state - count.min(state & PINS);
        let before = self.state.fetch_update(AcqRel, Relaxed, |state| Some(after(state)));
        after(before.unwrap_or_else(|state| state)) & (PINS | Flag::Orphan as u64)
            == Flag::Orphan as u64
    }
}

type Block = [Cell; GROUP_SLOTS];

pub struct Table {
    /// For each place at which a group could lie.
    blocks: Box<[AtomicPtr<Block>]>,
    arena: Mutex<Arena>,
}

#[derive(Default)]
struct Arena {
    /// Each allocation, and how many blocks of it are initialized.
    slabs: Vec<(*mut Block, Layout, usize)>,
    spare: Vec<*mut Block>,
}

// SAFETY: the arena owns the blocks that it points to, and cells can move between threads.
unsafe impl Send for Arena {}

impl Table {
    pub fn new(pages: u32) -> Table {
        let places = pages as usize / (GROUP_SIZE / PAGE_SIZE);
        let blocks =
            <[AtomicPtr<Block>]>::new_box_zeroed_with_elems(places).expect("out of memory");
        Table { blocks, arena: Mutex::default() }
    }

    /// Whether `ino` is the number of a place in the pool.
    #[inline]
    pub fn covers(&self, ino: u64) -> bool {
        (1..1 << INO_BITS).contains(&ino)
            && slot_address(ino).0 / (GROUP_SIZE as u64) < self.blocks.len() as u64
    }

    #[inline]
    pub fn get(&self, ino: u64) -> Option<&Cell> {
        let slot = self.covers(ino).then(|| (slot_address(ino).0 / SLOT_SIZE as u64) as usize)?;
        // SAFETY: a block that was ever installed stays initialized until the table is dropped.
        let block = unsafe { self.blocks[slot / GROUP_SLOTS].load(Acquire).as_ref() }?;
        Some(&block[slot % GROUP_SLOTS])
    }

    /// Starts fetching the cell of an inode that is about to be locked, if it has one.
    #[inline]
    pub fn prefetch(&self, ino: u64) {
        if let Some(cell) = self.get(ino) {
            cell.prefetch();
        }
    }

    /// Whether `cell`, which the caller has locked, still stands for `ino`.
    #[inline]
    pub fn is_current(&self, ino: u64, cell: &Cell) -> bool {
        self.get(ino).is_some_and(|current| ptr::eq(current, cell))
    }

    fn place(&self, group: Page) -> &AtomicPtr<Block> {
        &self.blocks[group.0 as usize / (GROUP_SIZE / PAGE_SIZE)]
    }

    /// Gives a group its cells, unless it has them.
    pub fn install(&self, group: Page) {
        let mut arena = self.arena.lock();
        if self.place(group).load(Relaxed).is_null() {
            self.place(group).store(arena.take(), Release);
        }
    }

    /// Takes the cells of a group that has no inode any more.
    pub fn uninstall(&self, group: Page) {
        let mut arena = self.arena.lock();
        let block = self.place(group).swap(ptr::null_mut(), AcqRel);
        arena.spare.extend((!block.is_null()).then_some(block));
    }

    /// The cells of a group, with their inode numbers, if it has any.
    pub fn cells(&self, group: Page) -> impl Iterator<Item = (u64, &Cell)> {
        let first = slot_ino(group.address());
        (first..first + GROUP_SLOTS as u64).map_while(|ino| Some((ino, self.get(ino)?)))
    }
}

impl Arena {
    fn take(&mut self) -> *mut Block {
        if let Some(block) = self.spare.pop() {
            // SAFETY: as in `Table::get`.
            unsafe { &*block }.iter().for_each(|cell| cell.state.store(0, Relaxed));
            return block;
        }
        if self
            .slabs
            .last()
            .is_none_or(|&(_, layout, used)| (used + 1) * size_of::<Block>() > layout.size())
        {
            self.grow();
        }
        let (start, _, used) = self.slabs.last_mut().expect("a slab was just added");
        // SAFETY: the slab has room for one more block, which nothing else points to yet.
        let block = unsafe {
            let block = start.add(*used);
            (0..GROUP_SLOTS)
                .for_each(|index| block.cast::<Cell>().add(index).write(Cell::default()));
            block
        };
        *used += 1;
        block
    }

    fn grow(&mut self) {
        let huge = Layout::from_size_align(HUGE_PAGE, HUGE_PAGE)
            .ok()
            .filter(|_| self.slabs.len() >= SINGLE_BLOCKS);
        let layout = huge.unwrap_or(Layout::new::<Block>());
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

impl Drop for Arena {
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
