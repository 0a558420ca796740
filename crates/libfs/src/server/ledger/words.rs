//! A sparse array in shared memory. It takes memory only where it is used.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;

use memmap2::MmapOptions;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::unistd::{Whence, lseek};
use parking_lot::Mutex;

/// The first segment has two to the power of this many words. Each other doubles the whole.
const FIRST_BITS: u32 = 13;
const WORD: u64 = size_of::<u64>() as u64;

/// Its words start as zeros, and stay mapped for as long as the process lives.
pub struct Words {
    memory: File,
    /// Of the memory, in bytes.
    len: Mutex<u64>,
    segments: [OnceLock<&'static [AtomicU64]>; 32],
}

impl Words {
    pub(super) fn new() -> io::Result<Words> {
        Words::over(memfd_create("pmfs-ledger", MFdFlags::MFD_CLOEXEC)?.into())
    }

    pub(super) fn over(memory: File) -> io::Result<Words> {
        Ok(Words { len: memory.metadata()?.len().into(), memory, segments: Default::default() })
    }

    pub(super) fn memory(&self) -> BorrowedFd<'_> {
        self.memory.as_fd()
    }

    /// The word at `index`.
    #[inline]
    pub fn get(&self, index: u64) -> &'static AtomicU64 {
        &self.starting_at(index)[0]
    }

    /// The words up to the end of a segment. That is a multiple of any small power of two.
    #[inline]
    pub(super) fn starting_at(&self, index: u64) -> &'static [AtomicU64] {
        let segment = u64::BITS - (index >> FIRST_BITS).leading_zeros();
        let end = 1 << (FIRST_BITS + segment);
        let start = if segment == 0 { 0 } else { end / 2 };
        let map = || self.map(start, end).expect("cannot map memory for the mount's state");
        &self.segments[segment as usize].get_or_init(map)[(index - start) as usize..]
    }

    #[cold]
    #[allow(unsafe_code)]
    fn map(&self, start: u64, end: u64) -> io::Result<&'static [AtomicU64]> {
        let mut len = self.len.lock();
        if *len < end * WORD {
            self.memory.set_len(end * WORD)?;
            *len = end * WORD;
        }
        let count = (end - start) as usize;
        let mut options = MmapOptions::new();
        let map = options.offset(start * WORD).len(count * WORD as usize).map_raw(&self.memory)?;
        let first = std::mem::ManuallyDrop::new(map).as_ptr().cast();
        // SAFETY: the range is aligned and never unmapped, the memory never shrinks, and any bytes
        // are atomics.
        Ok(unsafe { std::slice::from_raw_parts(first, count) })
    }

    /// Every run of words that may not be zeros, in order and with the index of its first.
    pub fn used(&self) -> impl Iterator<Item = (u64, &'static [AtomicU64])> {
        let seek = |index: u64, whence| {
            lseek(&self.memory, (index * WORD) as i64, whence).ok().map(|at| at as u64 / WORD)
        };
        let mut next = 0;
        std::iter::from_fn(move || {
            let start = seek(next, Whence::SeekData)?;
            let words = self.starting_at(start);
            next = seek(start, Whence::SeekHole)?.min(start + words.len() as u64);
            Some((start, &words[..(next - start) as usize]))
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;

    #[test]
    fn a_second_mapping_finds_just_the_words_that_were_stored() {
        let indexes = [0, 8191, 8192, 16_383, 16_384, 1 << 20, (1 << 30) - 1];
        let first = Words::new().unwrap();
        indexes.iter().rev().for_each(|&index| first.get(index).store(!index, Relaxed));

        let second = Words::over(first.memory.try_clone().unwrap()).unwrap();
        let all = second.used().flat_map(|(start, words)| (start..).zip(words));
        let found = all.map(|(index, word)| (index, word.load(Relaxed))).filter(|it| it.1 != 0);
        assert_eq!(found.collect::<Vec<_>>(), indexes.map(|index| (index, !index)));
    }
}
