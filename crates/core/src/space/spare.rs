//! A few segments outside the allocatable pages, for a pool that has nothing free at all.
//!
//! Only format version 1's first release could leave a pool so. Removing anything takes log space,
//! and without these such a pool could never be emptied.

use super::{Bitmap, Reserve};
use crate::format::{Page, Run, feature};
use crate::volume::Volume;

/// So many are the cleaner's alone.
const CLEANERS: usize = 4;

pub struct Spare {
    free: Vec<[Page; 2]>,
    /// The superblock allows for their use.
    pub is_open: bool,
}

impl Spare {
    pub fn new(volume: &Volume, free: &Bitmap) -> Spare {
        let is_open = volume.superblock.required_features.get() & feature::SPARE_PAGES != 0;
        let free = volume.layout.spare_pairs().filter(|pair| !is_open || free.get(pair[0]));
        Spare { free: free.collect(), is_open }
    }

    pub fn take(&mut self, reserve: Reserve) -> Option<[Page; 2]> {
        let may =
            reserve == Reserve::Whole || reserve == Reserve::Last && self.free.len() > CLEANERS;
        (self.is_open && may).then(|| self.free.pop())?
    }

    pub fn give(&mut self, pair: [Page; 2]) {
        self.free.push(pair);
    }

    /// For the checkpoint.
    pub fn mark_free(&self, bits: &mut Bitmap) {
        self.free.iter().for_each(|pair| bits.set(Run::single(pair[0]), self.is_open));
    }
}
