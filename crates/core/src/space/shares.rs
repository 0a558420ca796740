//! Reference counts of the pages that have more than one.
//!
//! Reflinks, dead references that snapshots see, borrows and retirement all count alike.

use crate::current::Growing;
use crate::format::{Page, Run};
use parking_lot::Mutex;
use std::collections::hash_map::{Entry, HashMap};
use std::sync::atomic::{AtomicU16, Ordering::*};

/// Neighbours share a counter, which lets most pages be freed without a lock.
const NEIGHBOURS: u32 = 512;
const SHARDS: usize = 16;

pub struct Shares {
    /// For each group of neighbours, how many entries its shard has for it.
    entries: Growing<AtomicU16>,
    shards: [Mutex<Shard>; SHARDS],
}

/// A page has one reference, and those of both tables.
#[derive(Default)]
struct Shard {
    /// Negative for a page that only its group's references hold.
    of_pages: HashMap<Page, i64>,
    /// References to every page of a group at once, as a large map takes them.
    of_groups: HashMap<u32, i64>,
}

impl Shard {
    fn extra_references(&self, page: Page) -> i64 {
        let own = self.of_pages.get(&page).copied().unwrap_or(0);
        own.saturating_add(self.of_groups.get(&group_of(page)).copied().unwrap_or(0))
    }
}

#[inline]
fn group_of(page: Page) -> u32 {
    page.0 / NEIGHBOURS
}

fn pages_of(group: u32) -> Run {
    Run { first: Page(group * NEIGHBOURS), count: NEIGHBOURS }
}

fn counters(count: usize) -> Box<[AtomicU16]> {
    (0..count).map(|_| AtomicU16::new(0)).collect()
}

/// Changes a count in a table that holds no zeros, and keeps `entries` in step.
fn adjust<K: Eq + std::hash::Hash>(
    table: &mut HashMap<K, i64>,
    key: K,
    by: i64,
    entries: &AtomicU16,
) {
    match table.entry(key) {
        Entry::Vacant(vacant) => {
            vacant.insert(by);
            entries.fetch_add(1, Release);
        }
        Entry::Occupied(occupied) if *occupied.get() == -by => {
            occupied.remove();
            entries.fetch_sub(1, Release);
        }
        Entry::Occupied(mut occupied) => *occupied.get_mut() = occupied.get().saturating_add(by),
    }
}

impl Shares {
    pub fn new(pages: u32) -> Shares {
        let entries = Growing::new(counters(pages.div_ceil(NEIGHBOURS) as usize));
        Shares { entries, shards: Default::default() }
    }

    /// For a pool that has grown to so many pages.
    pub fn lengthen(&self, pages: u32) {
        self.entries.lengthen(pages.div_ceil(NEIGHBOURS) as usize, counters);
    }

    #[inline]
    fn of(&self, group: u32) -> (&AtomicU16, &Mutex<Shard>) {
        let entries = self.entries.get(group as usize).expect("it lies in the pool");
        (entries, &self.shards[group as usize % SHARDS])
    }

    /// The caller must hold a reference to `page` already.
    pub fn add(&self, page: Page, references: u64) {
        let (entries, shard) = self.of(group_of(page));
        if references > 0 {
            let references = references.try_into().unwrap_or(i64::MAX);
            adjust(&mut shard.lock().of_pages, page, references, entries);
        }
    }

    /// The same, once for each page.
    pub fn add_run(&self, run: Run) {
        let group = group_of(run.first);
        if run == pages_of(group) {
            let (entries, shard) = self.of(group);
            adjust(&mut shard.lock().of_groups, group, 1, entries);
        } else {
            run.pages().for_each(|page| self.add(page, 1));
        }
    }

    /// Gives up a reference, and tells whether it was the last.
    #[inline]
    pub fn release(&self, page: Page) -> bool {
        self.of(group_of(page)).0.load(Acquire) == 0 || self.release_shared(page)
    }

    fn release_shared(&self, page: Page) -> bool {
        let (entries, shard) = self.of(group_of(page));
        let mut shard = shard.lock();
        let is_last = shard.extra_references(page) == 0;
        if !is_last {
            adjust(&mut shard.of_pages, page, -1, entries);
        }
        is_last
    }

    /// Gives up what [`Shares::add_run`] took, and returns the pages that have no reference left.
    pub fn release_run(&self, run: Run) -> Vec<Page> {
        let group = group_of(run.first);
        let (entries, shard) = self.of(group);
        let mut shard = shard.lock();
        if run != pages_of(group) || !shard.of_groups.contains_key(&group) {
            drop(shard);
            return run.pages().filter(|&page| self.release(page)).collect();
        }
        let has_own_counts = entries.load(Relaxed) > 1;
        let freed: Vec<_> = run
            .pages()
            .filter(|&page| has_own_counts && shard.extra_references(page) == 0)
            .collect();
        freed.iter().for_each(|&page| adjust(&mut shard.of_pages, page, 1, entries));
        adjust(&mut shard.of_groups, group, -1, entries);
        freed
    }

    /// Whether any page of `run` may have more than one reference.
    pub fn may_share(&self, run: Run) -> bool {
        let mut groups = group_of(run.first)..(run.first.0 + run.count).div_ceil(NEIGHBOURS);
        groups.any(|group| self.of(group).0.load(Acquire) > 0)
    }

    pub fn references(&self, page: Page) -> u64 {
        let (entries, shard) = self.of(group_of(page));
        if entries.load(Acquire) == 0 { 1 } else { shard.lock().extra_references(page) as u64 + 1 }
    }

    /// Each shared page and its extra references, in order.
    pub fn all(&self) -> Vec<(Page, u64)> {
        let mut all = Vec::new();
        for shard in self.shards.iter().map(Mutex::lock) {
            let held = shard.of_groups.keys().flat_map(|&group| pages_of(group).pages());
            let others =
                shard.of_pages.keys().filter(|&&it| !shard.of_groups.contains_key(&group_of(it)));
            let counts =
                held.chain(others.copied()).map(|it| (it, shard.extra_references(it) as u64));
            all.extend(counts.filter(|&(_, extra)| extra > 0));
        }
        all.sort_unstable();
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_match_a_plain_table_whether_taken_by_page_or_by_group() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50 {
            let (shares, run) = (Shares::new(NEIGHBOURS), pages_of(0));
            let (mut singles, mut runs) = ([1u64; NEIGHBOURS as usize], 0);
            for _ in 0..40 {
                let page = random.usize(..4);
                let is_whole = singles.iter().all(|&count| count + runs > 0);
                match random.u8(..4) {
                    0 if singles[page] + runs > 0 => {
                        shares.add(Page(page as u32), 1);
                        singles[page] += 1;
                    }
                    1 if singles[page] > 0 => {
                        singles[page] -= 1;
                        assert_eq!(shares.release(Page(page as u32)), singles[page] + runs == 0);
                    }
                    2 if is_whole => {
                        shares.add_run(run);
                        runs += 1;
                    }
                    3 if runs > 0 => {
                        runs -= 1;
                        let freed = run.pages().filter(|it| singles[it.0 as usize] + runs == 0);
                        assert_eq!(shares.release_run(run), freed.collect::<Vec<_>>());
                    }
                    _ => {}
                }
                let counts =
                    run.pages().map(|it| (it, (singles[it.0 as usize] + runs).saturating_sub(1)));
                assert_eq!(shares.all(), counts.filter(|it| it.1 > 0).collect::<Vec<_>>());
            }
        }
    }
}
