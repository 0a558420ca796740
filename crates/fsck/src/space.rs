//! Who owns each page, and which are left for a repair to use.

use pmfs_core::Protection;
use pmfs_core::format::{PAGE_SIZE, Page, Run, SPARE_PAGES};
use pmfs_core::raw::{Layout, Volume};
use std::collections::BTreeSet;

/// The low bits of a page's word count the references from files.
const REFERENCES: u32 = RETIRED - 1;
const RETIRED: u32 = 1 << 29;
/// A log or a group's mirror, which a repair can move.
const MOVABLE: u32 = 1 << 30;
/// A group, whose place gives its inodes their numbers.
const FIXED: u32 = 1 << 31;

pub struct Space {
    words: Vec<u32>,
    allocatable: Vec<Run>,
    /// Pages that metadata shares with something else.
    pub contested: BTreeSet<Page>,
    /// Pages in use.
    pub used: u64,
    /// How many pages from the front and from the back are known not to be free.
    searched: [u32; 2],
}

impl Space {
    pub fn new(layout: &Layout) -> Space {
        let words = vec![0; layout.pages as usize];
        let allocatable = layout.allocatable().map(|zone| zone.pages).collect();
        Space { words, allocatable, contested: BTreeSet::new(), used: 0, searched: [0; 2] }
    }

    fn word(&mut self, page: Page) -> &mut u32 {
        let word = &mut self.words[page.0 as usize];
        self.used += u64::from(*word == 0);
        word
    }

    fn is_allocatable(&self, page: Page) -> bool {
        self.allocatable.iter().any(|run| page.0.wrapping_sub(run.first.0) < run.count)
    }

    /// A twin comes with its page, and needs no claim.
    fn claim(&mut self, page: Page, how: u32) {
        if !self.is_allocatable(page) && !SPARE_PAGES.contains(&page.0) {
            return;
        }
        let word = self.word(page);
        let taken = *word & !RETIRED != 0;
        *word |= how;
        if taken {
            self.contested.insert(page);
        }
    }

    pub fn claim_movable(&mut self, page: Page) {
        self.claim(page, MOVABLE);
    }

    pub fn claim_fixed(&mut self, page: Page) {
        self.claim(page, FIXED);
    }

    /// A retired page may still be in use. It only never becomes free.
    pub fn retire(&mut self, page: Page) {
        if self.is_allocatable(page) {
            *self.word(page) |= RETIRED;
        }
    }

    pub fn refer(&mut self, page: Page) {
        let word = self.word(page);
        *word += u32::from(*word & REFERENCES < REFERENCES);
        if self.holds_metadata(page) {
            self.contested.insert(page);
        }
    }

    pub fn holds_metadata(&self, page: Page) -> bool {
        self.words[page.0 as usize] & (MOVABLE | FIXED) != 0
    }

    pub fn is_fixed(&self, page: Page) -> bool {
        self.words[page.0 as usize] & FIXED != 0
    }

    /// The references from files.
    pub fn references(&self, page: Page) -> u32 {
        self.words[page.0 as usize] & REFERENCES
    }

    /// Everything that keeps the page from being free.
    pub fn owners(&self, page: Page) -> u32 {
        self.references(page) + (self.words[page.0 as usize] & !REFERENCES).count_ones()
    }

    /// Gives back a page of a log that has been replaced.
    pub fn release(&mut self, page: Page) {
        if !self.contested.contains(&page) {
            self.words[page.0 as usize] &= !MOVABLE;
            let from_back = self.words.len() as u32 - 1 - page.0;
            self.searched = [self.searched[0].min(page.0), self.searched[1].min(from_back)];
        }
    }

    fn is_usable(&self, volume: &Volume, page: Page) -> bool {
        self.words[page.0 as usize] == 0
            && self.is_allocatable(page)
            && !volume.is_lost(page.address(), PAGE_SIZE)
    }

    /// Two pages for a segment, from opposite ends, so that one fault is unlikely to take both.
    pub fn take_pair(&mut self, volume: &Volume) -> Option<[Page; 2]> {
        let pages = self.words.len() as u32;
        let mut take = |end: usize| {
            let page_at = |step: u32| Page(if end == 0 { step } else { pages - 1 - step });
            let step =
                (self.searched[end]..pages).find(|&step| self.is_usable(volume, page_at(step)));
            self.searched[end] = step.unwrap_or(pages);
            step.map(page_at).inspect(|&page| self.claim_movable(page))
        };
        let first = take(0)?;
        Some([first, twin(&volume.layout, first).or_else(|| take(1))?])
    }

    /// A place for the mirror of a group's pages.
    pub fn take_mirror(&mut self, volume: &Volume, pages: Run) -> Option<Page> {
        twin(&volume.layout, pages.first)
            .or_else(|| self.take_run(volume, pages.count, pages.first))
    }

    /// Free pages within one block, from the end of the pool that is farther from `other`.
    pub fn take_run(&mut self, volume: &Volume, count: u32, other: Page) -> Option<Page> {
        let starts = (0..self.words.len() as u32).step_by(count.next_power_of_two() as usize);
        let places = starts.map(|first| Run { first: Page(first), count });
        let mut free = places.filter(|run| run.pages().all(|page| self.is_usable(volume, page)));
        let is_low = (other.0 as usize) < self.words.len() / 2;
        let run = if is_low { free.next_back() } else { free.next() }?;
        run.pages().for_each(|page| self.claim_fixed(page));
        Some(run.first)
    }
}

/// In a pool with mirrored data, the second copy of metadata is the twin of the first.
fn twin(layout: &Layout, page: Page) -> Option<Page> {
    layout.partner(page).filter(|_| layout.protection == Protection::Mirror).map(|twin| twin.page())
}

/// Whether the two copies of some metadata can start in these pages.
pub fn is_pair(layout: &Layout, [first, second]: [Page; 2]) -> bool {
    let is_allocatable = |page: Page| layout.allocatable_page(page.address().0).is_some();
    let may_mirror = || first != second && is_allocatable(second);
    is_allocatable(first) && twin(layout, first).map_or_else(may_mirror, |twin| twin == second)
}
