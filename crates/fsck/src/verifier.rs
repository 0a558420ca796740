//! Examines each page of file data once, however many references it has.

use crate::data::{self, Health};
use crate::inode::Inodes;
use pmfs_core::format::Page;
use pmfs_core::raw::Volume;
use std::collections::HashMap;

pub struct Verifier<'a> {
    volume: &'a Volume,
    /// The pages that several records name. No other is asked about twice, or worth remembering.
    repeated: PageSet,
    /// References may disagree about a page's checksum, and each is judged by its own.
    known: HashMap<(Page, u32), Health>,
}

impl<'a> Verifier<'a> {
    pub fn new(volume: &'a Volume, inodes: &Inodes) -> Verifier<'a> {
        let mut seen = PageSet::new(volume.layout.pages);
        let mut repeated = PageSet::new(volume.layout.pages);
        let recorded = inodes.values().flat_map(|inode| inode.log.recorded_pages());
        for page in recorded.filter(|page| page.0 < volume.layout.pages) {
            if seen.contains(page) {
                repeated.insert(page);
            }
            seen.insert(page);
        }
        Verifier { volume, repeated, known: HashMap::new() }
    }

    pub fn health(&mut self, page: Page, crc: u32) -> Health {
        let examine = || data::examine(self.volume, page, crc);
        if self.repeated.contains(page) {
            *self.known.entry((page, crc)).or_insert_with(examine)
        } else {
            examine()
        }
    }
}

/// A bit for each page of the pool.
struct PageSet(Vec<u64>);

impl PageSet {
    fn new(pages: u32) -> PageSet {
        PageSet(vec![0; pages.div_ceil(64) as usize])
    }

    fn insert(&mut self, page: Page) {
        self.0[page.0 as usize / 64] |= 1 << (page.0 % 64);
    }

    fn contains(&self, page: Page) -> bool {
        self.0[page.0 as usize / 64] >> (page.0 % 64) & 1 == 1
    }
}
