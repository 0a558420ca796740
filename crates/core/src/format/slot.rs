//! Inode slots. A slot is a head and the first seven lines of a log; it has a mirror.
//!
//! Slots come in groups of whole pages. The first group lies in the home chunks, and the catalog
//! lists the others. An inode's number is the address of its slot, counted from the first group.

use super::{Address, Key, LINE_SIZE, NextSegment, PAGE_SIZE, Page, Run, on_media};
use zerocopy::IntoBytes;
use zerocopy::little_endian::U64;

pub const SLOT_SIZE: usize = 512;
pub const PAGE_SLOTS: u32 = (PAGE_SIZE / SLOT_SIZE) as u32;
/// A block is an aligned part of the pool. A group fills one, or some of its pages.
pub const BLOCK_SLOTS: usize = 128;
pub const BLOCK_PAGES: u32 = BLOCK_SLOTS as u32 / PAGE_SLOTS;
/// Of the first group, within each home chunk.
pub const FIRST_GROUP_OFFSET: usize = BLOCK_SLOTS * SLOT_SIZE;
/// Inode numbers of the present fit in this many bits.
pub const INO_BITS: u32 = 35;
pub const ROOT_INO: u64 = 1;
pub const CATALOG_INO: u64 = 2;

#[inline]
pub fn slot_address(ino: u64) -> Address {
    Address(FIRST_GROUP_OFFSET as u64 + (ino - 1) * SLOT_SIZE as u64)
}

#[inline]
pub fn slot_ino(slot: Address) -> u64 {
    (slot.0 - FIRST_GROUP_OFFSET as u64) / SLOT_SIZE as u64 + 1
}

/// Consecutive pages of slots within one block, and as many for their mirrors within one chunk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Group {
    pub pages: Run,
    pub mirror: Page,
}

impl Group {
    /// The first page of its block.
    #[inline]
    pub fn block(self) -> Page {
        Page(self.pages.first.0 / BLOCK_PAGES * BLOCK_PAGES)
    }

    /// Whether both copies fill a block, as they must without `feature::SHORT_GROUPS`.
    pub fn fills_blocks(self) -> bool {
        self.pages.count == BLOCK_PAGES && self.mirror.0.is_multiple_of(BLOCK_PAGES)
    }

    pub fn copies(self) -> [Run; 2] {
        [self.pages, Run { first: self.mirror, ..self.pages }]
    }

    /// The mirror of one of its pages.
    #[inline]
    pub fn mirror_of(self, page: Page) -> Page {
        self.mirror + (page.0 - self.pages.first.0)
    }

    /// Its slots, as bits for those of its block.
    pub fn slot_bits(self) -> u128 {
        let first = self.pages.first.0 % BLOCK_PAGES * PAGE_SLOTS;
        u128::MAX >> (u128::BITS - self.pages.count * PAGE_SLOTS) << first
    }
}

on_media!(
    /// A slot's first line, and a versioned record. A slot without a valid head is free.
    Head, LINE_SIZE, {
    check: U64,
    generation: U64,
    version: U64,
    /// The log's entries take at least this many lines: a shorter log is damaged.
    sealed_lines: U64,
    /// The log's first segment. With both addresses zero, it is the rest of this slot.
    first: NextSegment,
    reserved: U64,
});

impl Head {
    #[inline]
    pub fn expected_check(&self, key: Key, ino: u64) -> u64 {
        key.check(0, slot_address(ino), &self.as_bytes()[8..])
    }

    #[inline]
    pub fn is_valid(&self, key: Key, ino: u64) -> bool {
        self.generation != 0 && self.check == self.expected_check(key, ino)
    }
}
