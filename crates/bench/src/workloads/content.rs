//! Data that can be checked without keeping a copy of it.

use std::ops::{Deref, DerefMut};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
pub const PAGE: usize = 4 * KIB;

/// Page-aligned, so that no peer pays for a copy across cache lines that another is spared.
pub struct Buffer {
    bytes: Vec<u8>,
    start: usize,
}

impl Buffer {
    pub fn new(len: usize) -> Buffer {
        let mut bytes = vec![1; len + PAGE];
        let start = bytes.as_ptr().align_offset(PAGE);
        bytes.truncate(start + len);
        Buffer { bytes, start }
    }

    pub fn random(len: usize, seed: u64) -> Buffer {
        let mut buffer = Buffer::new(len);
        fastrand::Rng::with_seed(seed).fill(&mut buffer);
        buffer
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[self.start..]
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[self.start..]
    }
}

/// The eight bytes that belong at `position`, and at no other.
#[inline]
pub fn word_at(position: u64) -> [u8; 8] {
    (!position).wrapping_mul(0x9e37_79b9_7f4a_7c15).to_le_bytes()
}

pub fn fill_from(position: u64, bytes: &mut [u8]) {
    for (index, word) in (0..).zip(bytes.as_chunks_mut().0) {
        *word = word_at(position + 8 * index);
    }
}

pub fn is_filled_from(position: u64, bytes: &[u8]) -> bool {
    (0..).zip(bytes.as_chunks().0).all(|(index, word)| *word == word_at(position + 8 * index))
}

/// An endless run of bytes, any megabyte of which is at hand without being computed.
pub struct Pattern(Buffer);

impl Pattern {
    /// Whole cache lines but not whole pages, so that a misplaced page shows.
    pub const PERIOD: usize = 1563 * 64;

    pub fn new() -> Pattern {
        let mut buffer = Buffer::random(Self::PERIOD + MIB, 0);
        for start in (Self::PERIOD..buffer.len()).step_by(Self::PERIOD) {
            let len = Self::PERIOD.min(buffer.len() - start);
            buffer.copy_within(..len, start);
        }
        Pattern(buffer)
    }

    #[inline]
    pub fn at(&self, position: usize, len: usize) -> &[u8] {
        &self.0[position % Self::PERIOD..][..len]
    }
}
