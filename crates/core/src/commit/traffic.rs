//! Counts the bytes that callers read and write.

use crate::sync::bias::thread_number;
use crossbeam_utils::CachePadded;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// So many threads have a counter each. The others share one more.
const OWN_COUNTERS: usize = 63;

pub struct Meter(Box<[CachePadded<AtomicU64>]>);

impl Default for Meter {
    fn default() -> Meter {
        Meter((0..=OWN_COUNTERS).map(|_| CachePadded::default()).collect())
    }
}

impl Meter {
    #[inline(always)]
    pub fn add(&self, bytes: usize) {
        // An atomic addition would wait until the write's stores have landed.
        match self.0[..OWN_COUNTERS].get(thread_number()) {
            Some(own) => own.store(own.load(Relaxed) + bytes as u64, Relaxed),
            None => _ = self.0[OWN_COUNTERS].fetch_add(bytes as u64, Relaxed),
        }
    }

    pub fn total(&self) -> u64 {
        self.0.iter().map(|counter| counter.load(Relaxed)).sum()
    }
}
