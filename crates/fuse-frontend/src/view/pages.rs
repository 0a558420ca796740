//! A set of the pages of a file. Every range is in bytes, and stands for the pages that it touches.

use std::collections::BTreeMap;
use std::ops::Range;

use pmfs_core::PAGE_SIZE;

const PAGE: u64 = PAGE_SIZE as u64;
/// The pages of one word.
const GROUP: u64 = u64::BITS as u64;

#[derive(Default)]
pub struct PageSet {
    /// Most files need no more.
    first: u64,
    #[expect(clippy::box_collection, reason = "there is one for each inode that the kernel holds")]
    rest: Option<Box<BTreeMap<u64, u64>>>,
}

fn pages(bytes: &Range<u64>) -> Range<u64> {
    if bytes.is_empty() { 0..0 } else { bytes.start / PAGE..bytes.end.div_ceil(PAGE) }
}

fn groups(pages: &Range<u64>) -> Range<u64> {
    pages.start / GROUP..pages.end.div_ceil(GROUP)
}

fn mask(group: u64, pages: &Range<u64>) -> u64 {
    let below = |page: u64| match page.saturating_sub(group * GROUP) {
        GROUP.. => u64::MAX,
        bits => (1 << bits) - 1,
    };
    below(pages.end) & !below(pages.start)
}

/// The whole groups around `bytes`.
pub fn widened(bytes: &Range<u64>) -> Range<u64> {
    let groups = groups(&pages(bytes));
    groups.start * GROUP * PAGE..groups.end.saturating_mul(GROUP * PAGE)
}

impl PageSet {
    pub fn insert(&mut self, bytes: &Range<u64>) {
        let pages = pages(bytes);
        for group in groups(&pages) {
            let word = match group {
                0 => &mut self.first,
                _ => self.rest.get_or_insert_default().entry(group).or_default(),
            };
            *word |= mask(group, &pages);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.first == 0 && self.rest.as_ref().is_none_or(|rest| rest.is_empty())
    }

    pub fn overlaps(&self, bytes: &Range<u64>) -> bool {
        let pages = pages(bytes);
        let mut rest = self.rest.iter().flat_map(|rest| rest.range(groups(&pages)));
        self.first & mask(0, &pages) != 0
            || rest.any(|(&group, word)| word & mask(group, &pages) != 0)
    }

    pub fn remove(&mut self, bytes: &Range<u64>) {
        let pages = pages(bytes);
        self.first &= !mask(0, &pages);
        let Some(rest) = &mut self.rest else { return };
        let left = |(&group, word): (&u64, &u64)| (group, word & !mask(group, &pages));
        for (group, word) in rest.range(groups(&pages)).map(left).collect::<Vec<_>>() {
            _ = if word == 0 { rest.remove(&group) } else { rest.insert(group, word) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_list_of_pages() {
        let (mut random, mut set, mut list) =
            (fastrand::Rng::with_seed(1), PageSet::default(), [false; 400]);
        for _ in 0..20_000 {
            let start = random.u64(..200 * PAGE);
            let longest = [2, 3 * PAGE, 150 * PAGE][random.usize(..3)];
            let bytes = start..start + random.u64(..longest);
            let listed = &mut list[pages(&bytes).start as usize..pages(&bytes).end as usize];
            assert_eq!(set.overlaps(&bytes), listed.contains(&true), "{bytes:?}");
            let inserts = random.u8(..4) == 0;
            listed.fill(inserts);
            if inserts { set.insert(&bytes) } else { set.remove(&bytes) }
        }
        set.insert(&(1 << 50..(1 << 50) + 1));
        assert!(set.overlaps(&(1 << 40..u64::MAX)));
        set.remove(&widened(&(0..u64::MAX)));
        assert!(!set.overlaps(&(0..u64::MAX)));
    }
}
