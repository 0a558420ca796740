//! The copy routines, chosen at run time. Each checksums a page in the pass that moves it.
#![allow(unsafe_code)]

use super::PageBytes;
use crate::format::{PAGE_SIZE, STRIP_SIZE};
use std::{fmt, ptr, slice, str::FromStr};

/// A way to copy and checksum, named for the instructions that it needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Routine {
    /// AVX-512 with VPCLMULQDQ.
    Avx512Clmul,
    /// AVX2 with VPCLMULQDQ.
    Avx2Clmul,
    /// AVX-512 with the CRC32 instruction.
    Avx512,
    /// AVX2 with the CRC32 instruction.
    Avx2,
    /// SSE4.2.
    Sse42,
    /// Ordinary stores, then a flush.
    Portable,
}

const NAMES: [(Routine, &str); 6] = [
    (Routine::Avx512Clmul, "avx512-clmul"),
    (Routine::Avx2Clmul, "avx2-clmul"),
    (Routine::Avx512, "avx512"),
    (Routine::Avx2, "avx2"),
    (Routine::Sse42, "sse4.2"),
    (Routine::Portable, "portable"),
];

impl Routine {
    /// Those that this CPU runs, fastest first.
    pub fn available() -> Vec<Routine> {
        NAMES.iter().map(|named| named.0).filter(|routine| routine.code().is_some()).collect()
    }

    /// The fastest that this CPU runs.
    pub fn best() -> Routine {
        Routine::available()[0]
    }

    /// Whether it takes a page's checksum from the very loads that it stores.
    pub(crate) fn loads_once(self) -> bool {
        self == Routine::Avx512Clmul
    }

    /// `None` if the CPU lacks its instructions.
    pub(super) fn code(self) -> Option<Code> {
        match self {
            Routine::Portable => Some(PORTABLE),
            _ => super::cpu::code(self),
        }
    }
}

impl fmt::Display for Routine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(NAMES[*self as usize].1)
    }
}

impl FromStr for Routine {
    type Err = String;

    fn from_str(text: &str) -> Result<Routine, String> {
        let found = NAMES.iter().find(|named| named.1.eq_ignore_ascii_case(text));
        let known = || NAMES.map(|named| named.1).join(", ");
        found.map(|named| named.0).ok_or_else(|| format!("no routine {text:?}; try {}", known()))
    }
}

/// Takes a destination, a source page and a page to prefetch, and returns the source's CRC-32C.
pub type PageFn = unsafe fn(*mut u8, *const u8, *const u8) -> u32;

/// A routine's functions. Callers pass valid ranges that do not overlap; prefetching is harmless.
#[derive(Clone, Copy)]
pub struct Code {
    /// Copies whole lines to a line-aligned destination, so that a fence makes them durable.
    pub stream: unsafe fn(*mut u8, *const u8, usize),
    /// The same for one page.
    pub stream_page: PageFn,
    /// Copies into the cache.
    pub copy_page: PageFn,
    /// Ignores its destination.
    pub checksum_page: PageFn,
    /// Copies whole lines into the cache.
    pub copy: unsafe fn(*mut u8, *const u8, usize),
    /// [`parity`], compiled for the routine's vectors.
    pub parity: unsafe fn(&PageBytes) -> [u8; STRIP_SIZE],
}

/// The XOR of a page's strips.
#[inline(always)]
pub fn parity(page: &PageBytes) -> [u8; STRIP_SIZE] {
    let strips = page.as_chunks::<STRIP_SIZE>().0;
    let mut parity = [0; STRIP_SIZE];
    for (column, byte) in parity.iter_mut().enumerate() {
        *byte = strips.iter().fold(0, |sum, strip| sum ^ strip[column]);
    }
    parity
}

const PORTABLE: Code = Code { stream, stream_page, copy_page, checksum_page, copy, parity };

unsafe fn copy(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: the caller vouches for both ranges.
    unsafe { ptr::copy_nonoverlapping(from, to, len) }
}

unsafe fn stream(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: the caller vouches for both ranges.
    unsafe {
        ptr::copy_nonoverlapping(from, to, len);
        super::cpu::flush(to, len);
    }
}

unsafe fn stream_page(to: *mut u8, from: *const u8, next: *const u8) -> u32 {
    // SAFETY: the caller vouches for both pages.
    unsafe {
        stream(to, from, PAGE_SIZE);
        checksum_page(to, from, next)
    }
}

unsafe fn copy_page(to: *mut u8, from: *const u8, next: *const u8) -> u32 {
    // SAFETY: the caller vouches for both pages. Checking the copy covers the bytes handed out.
    unsafe {
        ptr::copy_nonoverlapping(from, to, PAGE_SIZE);
        checksum_page(to, to, next)
    }
}

unsafe fn checksum_page(_: *mut u8, from: *const u8, _: *const u8) -> u32 {
    // SAFETY: the caller vouches for the page.
    crc32c::crc32c(unsafe { slice::from_raw_parts(from, PAGE_SIZE) })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::media::Aligned;

    #[test]
    fn every_routine_copies_exactly_and_agrees_on_the_checksum() {
        let mut random = fastrand::Rng::with_seed(1);
        for routine in Routine::available() {
            let code = routine.code().unwrap();
            assert_eq!(routine.to_string().parse(), Ok(routine));
            for skew in 0..65 {
                let mut bytes = vec![0; PAGE_SIZE + skew];
                random.fill(&mut bytes);
                let (page, from) = (&bytes[skew..], bytes[skew..].as_ptr());
                let mut copies = [(); 4].map(|()| Aligned([0; PAGE_SIZE]));
                let [a, b, c, d] = copies.each_mut().map(|copy| copy.0.as_mut_ptr());
                // SAFETY: every pointer is to a whole page, and the destinations are aligned.
                let crcs = unsafe {
                    (code.stream)(a, from, PAGE_SIZE);
                    (code.copy)(d, from, PAGE_SIZE);
                    let sum = (code.checksum_page)(ptr::null_mut(), from, from);
                    [sum, (code.stream_page)(b, from, from), (code.copy_page)(c, from, from)]
                };
                super::super::cpu::fence();
                assert_eq!(crcs, [crc32c::crc32c(page); 3], "{routine}");
                assert!(copies.iter().all(|copy| copy.0 == page), "{routine}");
            }
        }
    }
}
