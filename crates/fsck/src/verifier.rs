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
    /// For each word of `repeated`, how many pages the words before it have.
    ranks: Vec<u32>,
    /// For each repeated page, the checksum that it was first examined against, and the outcome.
    known: Vec<Option<(u32, Health)>>,
    /// References may disagree about a page's checksum, and each is judged by its own.
    dissenting: HashMap<(Page, u32), Health>,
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
        let (mut ranks, mut count) = (Vec::with_capacity(repeated.0.len()), 0);
        for word in &repeated.0 {
            ranks.push(count);
            count += word.count_ones();
        }
        let known = vec![None; count as usize];
        Verifier { volume, repeated, ranks, known, dissenting: HashMap::new() }
    }

    pub fn health(&mut self, page: Page, crc: u32) -> Health {
        let examine = || data::examine(self.volume, page, crc);
        if !self.repeated.contains(page) {
            return examine();
        }
        let word = page.0 as usize / 64;
        let earlier_in_word = self.repeated.0[word] & ((1 << (page.0 % 64)) - 1);
        let rank = self.ranks[word] + earlier_in_word.count_ones();
        match *self.known[rank as usize].get_or_insert_with(|| (crc, examine())) {
            (first, health) if first == crc => health,
            _ => *self.dissenting.entry((page, crc)).or_insert_with(examine),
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
