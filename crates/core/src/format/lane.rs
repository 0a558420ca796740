//! Lanes: the sequence numbers that decide which operations happened.

use super::{Address, Key, LINE_SIZE, PAGE_SIZE, mix};

pub const MAX_LANES: u32 = 64;
const SEQUENCE_BITS: u32 = 52;
const SEQUENCE_MASK: u64 = (1 << SEQUENCE_BITS) - 1;

/// A lane's commit word, in either home chunk. The rest of its line is zero.
pub fn commit_word_address(home: Address, lane: u32) -> Address {
    home + PAGE_SIZE + lane as usize * LINE_SIZE
}

/// A lane's finished mark, in the first home chunk only.
pub fn finished_mark_address(home: Address, lane: u32) -> Address {
    home + 2 * PAGE_SIZE + lane as usize * 2 * LINE_SIZE
}

/// Identifies an operation: its lane in the high 12 bits, its sequence number in the rest.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct Stamp(pub u64);

impl Stamp {
    /// On entries that the cleaner or mkfs wrote. They belong to no lane.
    pub const NONE: Stamp = Stamp(!SEQUENCE_MASK);

    #[inline]
    pub fn new(lane: u32, sequence: u64) -> Stamp {
        Stamp(u64::from(lane) << SEQUENCE_BITS | sequence & SEQUENCE_MASK)
    }

    #[inline]
    pub fn lane(self) -> u32 {
        (self.0 >> SEQUENCE_BITS) as u32
    }

    #[inline]
    pub fn sequence(self) -> u64 {
        self.0 & SEQUENCE_MASK
    }

    /// As a commit word or finished mark: the sequence number under 12 bits that check it.
    #[inline]
    pub fn to_word(self, key: Key) -> u64 {
        mix(key.0 ^ self.0) & !SEQUENCE_MASK | self.sequence()
    }

    /// The sequence number in `word`, if it is a valid word of `lane`.
    pub fn sequence_in(word: u64, lane: u32, key: Key) -> Option<u64> {
        let stamp = Stamp::new(lane, word);
        (stamp.to_word(key) == word).then_some(stamp.sequence())
    }
}
