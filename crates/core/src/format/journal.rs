//! The journal: lines that are about to be replaced in place, in a pool that lacks a second copy.

use super::{Address, Key, LINE_SIZE, on_media};
use zerocopy::IntoBytes;
use zerocopy::little_endian::U64;

/// In each home chunk.
pub const JOURNAL_OFFSET: usize = 17408;
pub const JOURNAL_LINES: usize = 38;

on_media!(Journal, 48 * LINE_SIZE, {
    check: U64,
    count: U64,
    lines: [JournalLine; JOURNAL_LINES],
    reserved: [u8; 16],
});

on_media!(JournalLine, 80, {
    /// Both copies, in the order in which they are written.
    addresses: [U64; 2],
    bytes: [u8; LINE_SIZE],
});

impl Journal {
    pub fn expected_check(&self, key: Key) -> u64 {
        key.check(0, Address(JOURNAL_OFFSET as u64), &self.as_bytes()[8..])
    }
}

impl JournalLine {
    pub fn new(addresses: [Address; 2], bytes: [u8; LINE_SIZE]) -> JournalLine {
        JournalLine { addresses: addresses.map(|address| address.0.into()), bytes }
    }
}
