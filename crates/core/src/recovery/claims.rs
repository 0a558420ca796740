//! Which pages the logs refer to, as several threads find out.

use crate::format::Page;
use crate::space::{Bitmap, Shares};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

pub struct Claims {
    data: Box<[AtomicU64]>,
    metadata: Box<[AtomicU64]>,
    shares: Shares,
    metadata_overlaps: AtomicBool,
    /// The DRAM that is left for inodes which stay loaded.
    memory: AtomicUsize,
}

impl Claims {
    pub fn new(pages: u32, memory: usize) -> Claims {
        let bits = || (0..pages.div_ceil(64)).map(|_| AtomicU64::new(0)).collect();
        Claims {
            data: bits(),
            metadata: bits(),
            shares: Shares::new(pages),
            metadata_overlaps: false.into(),
            memory: memory.into(),
        }
    }

    /// Tells whether there is that much DRAM left.
    pub fn memory(&self, bytes: usize) -> bool {
        self.memory.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes)).is_ok()
    }

    #[inline]
    pub fn data(&self, page: Page) {
        if was_set(&self.data, page) {
            self.shares.add(page, 1);
        }
    }

    #[inline]
    pub fn metadata(&self, page: Page) {
        if was_set(&self.metadata, page) {
            self.metadata_overlaps.store(true, Relaxed);
        }
    }

    /// The unclaimed pages, the shared ones, and whether metadata lies on anything else.
    pub fn finish(self) -> (Bitmap, Shares, bool) {
        let words = || {
            self.data
                .iter()
                .zip(&self.metadata)
                .map(|(data, metadata)| (data.load(Relaxed), metadata.load(Relaxed)))
        };
        let overlaps = self.metadata_overlaps.load(Relaxed)
            || words().any(|(data, metadata)| data & metadata != 0);
        (
            Bitmap(words().map(|(data, metadata)| !(data | metadata)).collect()),
            self.shares,
            overlaps,
        )
    }
}

#[inline]
fn was_set(bits: &[AtomicU64], page: Page) -> bool {
    let bit = 1 << (page.0 % 64);
    bits[page.0 as usize / 64].fetch_or(bit, Relaxed) & bit != 0
}
