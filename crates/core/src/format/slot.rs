//! Inode slots. A slot is a head and the first seven lines of a log; it has a mirror.
//!
//! Slots come in aligned groups. The first group lies in the home chunks, and the catalog lists
//! the others. An inode's number is the address of its slot, counted from the first group.

use super::{Address, Key, LINE_SIZE, NextSegment, PAGE_SIZE, on_media};
use zerocopy::IntoBytes;
use zerocopy::little_endian::U64;

pub const SLOT_SIZE: usize = 512;
pub const GROUP_SLOTS: usize = 128;
pub const GROUP_SIZE: usize = GROUP_SLOTS * SLOT_SIZE;
pub const GROUP_PAGES: u32 = (GROUP_SIZE / PAGE_SIZE) as u32;
/// Of the first group, within each home chunk.
pub const FIRST_GROUP_OFFSET: usize = GROUP_SIZE;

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
