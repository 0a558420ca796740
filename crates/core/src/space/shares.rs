//! Reference counts of the pages that have more than one.
//!
//! Reflinks, dead references that snapshots see, borrows and retirement all count alike.

use crate::format::{Page, Run};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::atomic::{AtomicU16, Ordering::*};

/// Neighbours share a counter, which lets most pages be freed without a lock.
const NEIGHBOURS: u32 = 512;
const SHARDS: usize = 16;

pub struct Shares {
    shared_neighbours: Box<[AtomicU16]>,
    extra_references: [Mutex<HashMap<Page, u64>>; SHARDS],
}

impl Shares {
    pub fn new(pages: u32) -> Shares {
        let shared_neighbours =
            (0..pages.div_ceil(NEIGHBOURS)).map(|_| AtomicU16::new(0)).collect();
        Shares { shared_neighbours, extra_references: Default::default() }
    }

    #[inline]
    fn of(&self, page: Page) -> (&AtomicU16, &Mutex<HashMap<Page, u64>>) {
        let group = (page.0 / NEIGHBOURS) as usize;
        (&self.shared_neighbours[group], &self.extra_references[group % SHARDS])
    }

    /// The caller must hold a reference to `page` already.
    pub fn add(&self, page: Page, references: u64) {
        let (neighbours, shard) = self.of(page);
        let mut shard = shard.lock();
        let extra = shard.entry(page).or_insert_with(|| {
            neighbours.fetch_add(1, Release);
            0
        });
        *extra = extra.saturating_add(references);
    }

    /// Gives up a reference, and tells whether it was the last.
    #[inline]
    pub fn release(&self, page: Page) -> bool {
        self.of(page).0.load(Acquire) == 0 || self.release_shared(page)
    }

    /// Whether any page of `run` may have more than one reference.
    pub fn may_share(&self, run: Run) -> bool {
        let groups = run.first.0 / NEIGHBOURS..(run.first.0 + run.count).div_ceil(NEIGHBOURS);
        groups.into_iter().any(|group| self.shared_neighbours[group as usize].load(Acquire) > 0)
    }

    fn release_shared(&self, page: Page) -> bool {
        let (neighbours, shard) = self.of(page);
        let mut shard = shard.lock();
        match shard.get_mut(&page) {
            None => return true,
            Some(extra @ 2..) => *extra -= 1,
            Some(_) => {
                shard.remove(&page);
                neighbours.fetch_sub(1, Release);
            }
        }
        false
    }

    pub fn references(&self, page: Page) -> u64 {
        let (neighbours, shard) = self.of(page);
        if neighbours.load(Acquire) == 0 {
            1
        } else {
            shard.lock().get(&page).map_or(1, |extra| extra.saturating_add(1))
        }
    }

    /// Each shared page and its extra references, in order.
    pub fn all(&self) -> Vec<(Page, u64)> {
        let mut all: Vec<_> =
            self.extra_references.iter().flat_map(|shard| shard.lock().clone()).collect();
        all.sort_unstable();
        all
    }
}
