//! A file's contents: whole pages, and the small writes that still lie in its log.
//!
//! Every byte past the end of the file is zero, so growing a file never brings back old bytes.

use super::PageMap;
use crate::format::PAGE_SIZE;
use crate::log::Place;
use smallvec::SmallVec;
use std::ops::Range;

/// A file keeps no more inline writes than this, so that searching them stays cheap.
pub const MAX_PATCHES: usize = 64;

/// An inline write. It lies within one page, on top of that page and of the earlier patches.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Patch {
    pub offset: u64,
    segment: u32,
    len: u16,
    line: u8,
}

impl Patch {
    #[inline]
    pub fn new(offset: u64, len: usize, place: Place) -> Patch {
        Patch { offset, segment: place.segment, len: len as u16, line: place.line }
    }

    #[inline]
    pub fn index(&self) -> u64 {
        self.offset / PAGE_SIZE as u64
    }

    /// The bytes that it covers within its page.
    #[inline]
    pub fn bytes(&self) -> Range<usize> {
        let start = (self.offset % PAGE_SIZE as u64) as usize;
        start..start + usize::from(self.len)
    }

    #[inline]
    pub fn place(&self) -> Place {
        Place { segment: self.segment, line: self.line }
    }
}

/// The contents of anything but a directory. A symbolic link keeps its target here.
#[derive(Clone, Default)]
pub struct File {
    pub pages: PageMap,
    /// Oldest first.
    pub patches: SmallVec<[Patch; 1]>,
}

impl File {
    #[inline]
    pub fn patches_on(&self, index: u64) -> impl Iterator<Item = &Patch> + Clone {
        self.patches.iter().filter(move |patch| patch.index() == index)
    }

    #[inline]
    pub fn is_patched(&self, index: u64) -> bool {
        self.patches_on(index).next().is_some()
    }

    /// Whether it has nearly as many patches as it may.
    #[inline]
    pub fn is_crowded(&self) -> bool {
        self.patches.len() + 8 > MAX_PATCHES
    }

    /// The pages in `range` that have patches, in order.
    pub fn patched(&self, range: Range<u64>) -> SmallVec<[u64; 8]> {
        let mut indexes: SmallVec<_> =
            self.patches.iter().map(Patch::index).filter(|i| range.contains(i)).collect();
        indexes.sort_unstable();
        indexes.dedup();
        indexes
    }

    #[inline]
    pub fn drop_patches(&mut self, range: Range<u64>) {
        if !self.patches.is_empty() {
            self.patches.retain(|patch| !range.contains(&patch.index()));
        }
    }

    /// Pages that hold data or are allocated, whether or not their patches have been folded.
    #[inline]
    pub fn occupied_pages(&self) -> u64 {
        if self.patches.is_empty() {
            return self.pages.len();
        }
        let only_patched =
            self.patched(0..u64::MAX).into_iter().filter(|&index| self.pages.get(index).is_none());
        self.pages.len() + only_patched.count() as u64
    }
}
