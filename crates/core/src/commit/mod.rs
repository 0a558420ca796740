//! The only way an entry gets into a live log.
//!
//! A [`Change`] is entries, and the pages that they bring. A [`Context`] is the locks and the lane
//! under which one is made. Until its commit nothing has happened, so an operation may fail at any
//! point before that. A [`Solo`] is both for a change of one entry.

mod append_cache;
mod change;
mod charges;
mod context;
mod delete;
mod lane;
mod notices;
mod protocol;
mod released;
mod solo;
mod traffic;

pub use change::{Change, Savepoint};
pub use context::{Context, Held, Role, Sequel};
pub use lane::{Lane, LaneGuard};
pub use notices::{Notice, Watcher, deliver};
pub use solo::{Locked, Solo};

use crate::cache::Cache;
use crate::error::{Errno, Result, require};
use crate::format::Stamp;
use crate::space::Allocator;
use crate::sync::NameLocks;
use crate::volume::Volume;
use crate::{Script, os};
use crossbeam_utils::CachePadded;
use lane::Lanes;
use parking_lot::RwLock;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::*};
use traffic::Meter;

/// The inodes of an open pool, and all that changing them takes.
///
/// Locks are taken in this order: the waiting transaction's turn, the retained pages, names and
/// inodes (see [`crate::sync::lock_set`]), the catalog, lanes. Any other is held briefly, and last.
pub struct Store {
    volume: Arc<Volume>,
    space: Arc<Allocator>,
    cache: Cache,
    lanes: Lanes,
    names: NameLocks,
    script: Option<Arc<dyn Script>>,
    is_watched: AtomicBool,
    /// See [`Store::watch_for_changes`].
    is_untouched: AtomicBool,
    bytes_read: Meter,
    bytes_written: Meter,
    watcher: CachePadded<RwLock<Option<Arc<dyn Watcher>>>>,
    tree_version: CachePadded<AtomicU64>,
    names_version: CachePadded<AtomicU64>,
}

impl Store {
    /// `stamps` are where the lanes resume, and `opens` counts this open.
    pub fn new(
        volume: Arc<Volume>,
        space: Arc<Allocator>,
        cache: Cache,
        stamps: &[Stamp],
        opens: u64,
        script: Option<Arc<dyn Script>>,
    ) -> Store {
        let lanes = Lanes::new(stamps, opens, &cache.timeline());
        let (names, is_watched, watcher, tree_version, names_version) = Default::default();
        let (is_untouched, bytes_read, bytes_written) = Default::default();
        Store {
            is_untouched,
            bytes_read,
            bytes_written,
            volume,
            space,
            cache,
            lanes,
            names,
            script,
            is_watched,
            watcher,
            tree_version,
            names_version,
        }
    }

    #[inline(always)]
    pub fn volume(&self) -> &Volume {
        &self.volume
    }

    #[inline(always)]
    pub fn space(&self) -> &Arc<Allocator> {
        &self.space
    }

    #[inline(always)]
    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    /// Nanoseconds since 1970, as of the kernel's last tick: a third of the precise clock's cost.
    #[inline]
    pub fn now(&self) -> i64 {
        self.script.as_ref().map_or_else(os::coarse_time, |script| script.now())
    }

    #[inline(always)]
    pub fn require_writable(&self, role: Role) -> Result<()> {
        let volume = &self.volume;
        require(
            volume.accepts_changes() || role.is_the_pools_own() && volume.may_write(),
            Errno::EROFS,
        )
    }

    /// The thread's usual lane, or else any that is free.
    #[inline(always)]
    pub fn take_lane(&self) -> LaneGuard<'_> {
        self.lanes.take(match &self.script {
            None => crate::sync::bias::thread_number(),
            Some(script) => script.lane(),
        })
    }

    /// Each lane in turn. Whoever collects them all has stopped every change.
    pub fn lanes(&self) -> impl Iterator<Item = LaneGuard<'_>> {
        self.lanes.each()
    }

    /// Lets identities go on under a higher count of opens, which the superblock has.
    pub fn renew_identities(&self, opens: u64) {
        self.lanes.renew_identities(opens);
    }

    #[cfg(test)]
    pub fn spend_identities(&self, left: u64) {
        self.lanes.spend_identities(left);
    }

    #[inline(always)]
    pub fn bytes_read(&self) -> &Meter {
        &self.bytes_read
    }

    #[inline(always)]
    pub fn bytes_written(&self) -> &Meter {
        &self.bytes_written
    }

    /// From now on, [`Store::is_untouched`] holds until a caller changes more than an access time.
    pub fn watch_for_changes(&self) {
        let _lanes: Vec<_> = self.lanes().collect();
        self.is_untouched.store(true, Relaxed);
    }

    /// For a caller that holds every lane.
    pub fn is_untouched(&self) -> bool {
        self.is_untouched.load(Relaxed)
    }

    /// Takes back the pages and slots that the lanes have set aside.
    pub fn empty_lanes(&self) {
        self.lanes().for_each(|mut lane| lane.give_back(self));
    }

    /// Rises whenever a path that led through a directory or a symbolic link may lead elsewhere.
    #[inline]
    pub fn tree_version(&self) -> u64 {
        self.tree_version.load(Acquire)
    }

    /// Rises whenever a transaction removes or replaces a name, before any of it can be seen.
    #[inline]
    pub fn names_version(&self) -> u64 {
        self.names_version.load(Acquire)
    }
}
