//! Pages of DRAM for the write buffer. They lie on huge pages and are copied as the pool's are,
//! since the heap's pages and `memcpy` are slower than the medium's when they are cold.
#![allow(unsafe_code)]

use super::{Media, PageBytes, cpu};
use crate::format::PAGE_SIZE;
use memmap2::{Advice, MmapMut, MmapRaw};
use std::io;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

/// Owns one page of a slab. No two frames have the same page.
pub struct Frame {
    slab: Arc<MmapRaw>,
    offset: usize,
}

impl Frame {
    /// Maps `count` new frames, which take memory only once they are written.
    pub fn slab(count: usize) -> io::Result<impl Iterator<Item = Frame>> {
        let slab = Arc::new(MmapRaw::from(MmapMut::map_anon(count * PAGE_SIZE)?));
        _ = slab.advise(Advice::HugePage);
        Ok((0..count).map(move |page| Frame { slab: slab.clone(), offset: page * PAGE_SIZE }))
    }

    fn start(&self) -> *mut u8 {
        self.slab.as_mut_ptr().wrapping_add(self.offset)
    }
}

impl Deref for Frame {
    type Target = PageBytes;

    fn deref(&self) -> &PageBytes {
        // SAFETY: the page is mapped while `slab` lives, and is reached only through this frame.
        unsafe { &*self.start().cast() }
    }
}

impl DerefMut for Frame {
    fn deref_mut(&mut self) -> &mut PageBytes {
        // SAFETY: as in `deref`.
        unsafe { &mut *self.start().cast() }
    }
}

impl Media {
    /// Replaces the frames' contents without first fetching them into the cache.
    pub fn fill_frames<'a>(&self, pages: impl Iterator<Item = (&'a mut Frame, &'a PageBytes)>) {
        for (frame, bytes) in pages {
            // SAFETY: both are whole pages and the frame is aligned. It stays borrowed until the
            // fence has ordered the stores.
            unsafe { (self.code.stream)(frame.start(), bytes.as_ptr(), PAGE_SIZE) }
        }
        cpu::fence();
    }

    /// Copies a frame out, and prefetches the one that will be read next.
    pub fn read_frame(&self, from: &Frame, to: &mut PageBytes, next: Option<&Frame>) {
        let next = next.unwrap_or(from).start();
        // SAFETY: all three are whole pages, and `to` is borrowed exclusively.
        unsafe { (self.code.copy_page)(to.as_mut_ptr(), from.start(), next) };
    }
}
