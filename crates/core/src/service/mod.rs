//! What runs operations, and the work that spans them: cleaning, snapshots, scrub and so on.

pub mod catalog;
pub mod clean;
pub mod defrag;
mod jobs;
pub mod retire;
mod retry;
pub mod scrub;
pub mod shutdown;
pub mod snapshot;
mod superblock;
pub mod write_back;

pub use catalog::CATALOG;
pub use jobs::Jobs;

use crate::cache::Cache;
use crate::commit::Store;
use crate::fs::Fs;
use crate::space::{Allocator, Holdings, Retained};
use crate::volume::Volume;
use clean::Queue;
use crossbeam_utils::CachePadded;
use parking_lot::Mutex;

/// A file system, and what its services remember.
pub struct Engine {
    fs: Fs,
    queue: CachePadded<Queue>,
    /// What only snapshots hold, less the latest arrivals, which the lanes keep.
    retained: Mutex<Holdings>,
    /// Held while the pool is being defragmented.
    defrag: Mutex<()>,
}

impl Engine {
    pub fn new(fs: Fs, retained: Retained, has_jobs: bool) -> Engine {
        let queue = Queue::new(has_jobs, fs.store().space().clone()).into();
        let mut holdings = Holdings::default();
        holdings.add(retained);
        Engine { fs, queue, retained: holdings.into(), defrag: Mutex::default() }
    }

    #[inline(always)]
    pub fn fs(&self) -> &Fs {
        &self.fs
    }

    #[inline(always)]
    pub fn store(&self) -> &Store {
        self.fs.store()
    }

    #[inline(always)]
    pub fn cache(&self) -> &Cache {
        self.store().cache()
    }

    #[inline(always)]
    pub fn space(&self) -> &Allocator {
        self.store().space()
    }

    #[inline(always)]
    pub fn volume(&self) -> &Volume {
        self.store().volume()
    }
}
