//! What only a mount needs of a pool, since the kernel keeps part of each file's state.

use super::files::{Access, Files};
use crate::commit::Role;
use crate::error::{Attempt, Result};
use crate::format::PAGE;
use crate::fs::Op;
use crate::inode::{Detail, Inode};
use crate::service::Engine;
use crate::{Atime, Node, Notice, Pool};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

/// Hands the pool what a snapshot must hold, and it does not have yet.
pub type SnapshotHook = Arc<dyn Fn() -> Result<()> + Send + Sync>;

/// Reads on behalf of other processes.
struct Outsider<'a> {
    pool: &'a Pool,
    atime: Atime,
}

impl Access for Outsider<'_> {
    fn engine(&self) -> &Engine {
        self.pool.engine()
    }

    fn inspect<R>(
        &self,
        node: Node,
        detail: Detail,
        look: impl FnOnce(&Inode) -> Result<R>,
    ) -> Result<R> {
        self.pool.inspect(node, detail, look)
    }

    fn change<R>(&self, work: impl FnMut(&mut Op<'_>) -> Attempt<R>) -> Result<R> {
        self.pool.change(work)
    }

    fn atime(&self) -> Atime {
        self.atime
    }

    fn reads_under_maps(&self) -> bool {
        true
    }

    fn accessed(&self, node: Node) {
        self.pool.accessed(node);
    }
}

impl Files for Outsider<'_> {}

impl Pool {
    /// Starts or stops leaving notices of changes, for [`Pool::take_notices`].
    pub fn watch(&self, on: bool) {
        self.engine().store().watch(on);
        if !on {
            self.take_notices();
        }
    }

    /// What has changed since the last call.
    pub fn take_notices(&self) -> Vec<Notice> {
        self.engine().store().take_notices()
    }

    /// A clone for the watcher itself, whose changes leave no notices.
    pub fn as_watcher(&self) -> Pool {
        Pool { role: Role::Mount, ..self.clone() }
    }
    /// The pool as a mount reads it: with its own rule for access times, and also under writable
    /// maps, whose stores it sees eight bytes at a time.
    pub fn with_atime(&self, atime: Atime) -> impl Files + '_ {
        Outsider { pool: self, atime }
    }

    /// The inodes and bytes that can change unlogged, through a writable map.
    pub fn writable_maps(&self) -> Vec<(u64, Range<u64>)> {
        let leases = self.engine().fs().leases();
        let bytes = |pages: &Range<u64>| pages.start * PAGE..pages.end * PAGE;
        leases.iter().map(|lease| (lease.node.ino, bytes(&lease.pages))).collect()
    }

    /// Records that stores through the kernel's map of a file were lost, and nobody could be told.
    pub fn note_lost_stores(&self, node: Node) {
        let name = self.engine().volume().name();
        ::log::error!("{name}: stores through a map of inode {} could not be written", node.ino);
        self.engine().volume().note_fault(|faults| faults.record.lost_stores += 1);
    }

    /// Tells whoever finds the pool in use where it is mounted. Empty, if it no longer is.
    pub fn set_mount_point(&self, path: &Path) {
        let regions = self.engine().volume().media.regions();
        let tenancies = regions.iter().filter_map(|region| region.tenancy.as_ref());
        if self.engine().volume().require_open().is_ok() {
            tenancies.for_each(|tenancy| tenancy.set_mount_point(path.as_os_str().as_bytes()));
        }
    }

    /// Has `hook` called at the start of every snapshot, with no lock held.
    pub fn before_snapshot(&self, hook: Option<SnapshotHook>) {
        *self.shared.before_snapshot.lock() = hook;
    }
}
