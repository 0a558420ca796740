//! A file's contents: whole pages, and the small writes that still lie in its log.
//!
//! Every byte past the end of the file is zero, so growing a file never brings back old bytes.

use super::{MAX_PATCHES, PageMap, Patch, Patches};
use crate::format::PAGE;
use smallvec::SmallVec;
use std::ops::Range;

/// The contents of anything but a directory. A symbolic link keeps its target here.
#[derive(Clone, Default)]
pub struct File {
    pub pages: PageMap,
    pub patches: Patches,
}

impl File {
    #[inline]
    pub fn patches_on(&self, index: u64) -> impl Iterator<Item = &Patch> + Clone {
        self.patches.iter().filter(move |patch| patch.index() == index)
    }

    /// Whether its inline writes hold all of those `bytes` of the file that lie in one page.
    pub fn patches_cover(&self, index: u64, bytes: &Range<u64>) -> bool {
        let within = |offset: u64| offset.saturating_sub(index * PAGE).min(PAGE) as usize;
        let mut covered = within(bytes.start);
        while let Some(patch) = self.patches_on(index).find(|it| it.bytes().contains(&covered)) {
            covered = patch.bytes().end;
        }
        covered >= within(bytes.end)
    }

    #[inline]
    pub fn is_patched(&self, index: u64) -> bool {
        self.patches_on(index).next().is_some()
    }

    /// Whether it has so many patches that searching them slows its reads and writes down.
    #[inline]
    pub fn is_crowded(&self) -> bool {
        self.patches.len() >= MAX_PATCHES / 2
    }

    /// The pages in `range` that have patches, in order.
    pub fn patched(&self, range: Range<u64>) -> SmallVec<[u64; 8]> {
        let mut indexes: SmallVec<_> =
            self.patches.iter().map(Patch::index).filter(|i| range.contains(i)).collect();
        indexes.sort_unstable();
        indexes.dedup();
        indexes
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
