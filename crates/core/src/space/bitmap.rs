//! A bit for each page.

use crate::format::{Page, Run};
use std::ops::Range;

pub struct Bitmap(pub Vec<u64>);

impl Bitmap {
    pub fn new(pages: u32) -> Bitmap {
        Bitmap(vec![0; pages.div_ceil(64) as usize])
    }

    #[inline]
    pub fn get(&self, page: Page) -> bool {
        self.0[page.0 as usize / 64] >> (page.0 % 64) & 1 == 1
    }

    #[inline]
    pub fn set(&mut self, run: Run, value: bool) {
        for (word, mask) in masks(run) {
            self.0[word] = if value { self.0[word] | mask } else { self.0[word] & !mask };
        }
    }

    pub fn count(&self, run: Run) -> u32 {
        masks(run).map(|(word, mask)| (self.0[word] & mask).count_ones()).sum()
    }

    /// The first run of set bits in `range`, cut to `limit` pages.
    #[inline]
    pub fn first_run(&self, range: Range<u32>, limit: u32) -> Option<Run> {
        let first = self.find(range.clone(), true)?;
        let end = range.end.min(first.saturating_add(limit));
        Some(Run { first: Page(first), count: self.find(first..end, false).unwrap_or(end) - first })
    }

    pub fn runs(&self, range: Range<u32>) -> impl Iterator<Item = Run> {
        let from = move |start: u32| self.first_run(start..range.end, u32::MAX);
        std::iter::successors(from(range.start), move |run| from(run.first.0 + run.count))
    }

    /// False only if `run` has no 64 set bits in a row, which always fill one half of some word.
    pub fn may_hold_64(&self, run: Run) -> bool {
        masks(run)
            .any(|(word, _)| self.0[word].leading_ones().max(self.0[word].trailing_ones()) >= 32)
    }

    #[inline]
    fn find(&self, range: Range<u32>, value: bool) -> Option<u32> {
        masks(Run { first: Page(range.start), count: range.len() as u32 }).find_map(
            |(word, mask)| {
                let bits = if value { self.0[word] } else { !self.0[word] } & mask;
                (bits != 0).then(|| word as u32 * 64 + bits.trailing_zeros())
            },
        )
    }
}

/// The words that a run touches, and its bits in each.
#[inline]
fn masks(mut run: Run) -> impl Iterator<Item = (usize, u64)> {
    std::iter::from_fn(move || {
        let bit = run.first.0 % 64;
        let part = run.split_front(64 - bit);
        (part.count > 0).then(|| (part.first.0 as usize / 64, u64::MAX >> (64 - part.count) << bit))
    })
}
