//! What only a mount needs of a pool, since the kernel keeps part of each file's state.

use super::files::{Access, Files};
use crate::commit::Role;
use crate::error::{Attempt, Errno, Result, require};
use crate::fs::map::Lease;
use crate::fs::{Op, write};
use crate::inode::{Detail, Inode};
use crate::service::Engine;
use crate::{Atime, Node, Pool, Watcher, WritableMap, WriteFlags};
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
    /// Gives the pool its one watcher, or takes that away. Fails with `EBUSY` if it has one.
    pub fn set_watcher(&self, watcher: Option<Arc<dyn Watcher>>) -> Result<()> {
        require(self.engine().store().set_watcher(watcher), Errno::EBUSY)
    }

    /// Starts or stops telling the watcher of an inode, which it must keep pinned meanwhile.
    pub fn watch(&self, ino: u64, on: bool) {
        if let Some(pins) = self.engine().cache().pins_if_any(ino)
            && !Node::any(ino).in_snapshot()
        {
            pins.set_watched(on);
        }
    }

    /// A clone for the watcher itself, whose changes leave no notices.
    pub fn as_watcher(&self) -> Pool {
        Pool { role: Role::Mount, ..self.clone() }
    }

    /// Writes bytes from a cache, except the ranges that `newer` gives while the file is locked.
    pub fn write_back(
        &self,
        node: Node,
        offset: u64,
        data: &[u8],
        flags: WriteFlags,
        newer: &dyn Fn() -> Vec<Range<u64>>,
    ) -> Result<()> {
        self.change(|op| write::write_around(op, node, offset, data, flags, newer))
            .inspect(|()| self.count_written(data))
    }

    /// The pool as a mount reads it: with its own rule for access times, and also under writable
    /// maps, whose stores it sees eight bytes at a time.
    pub fn with_atime(&self, atime: Atime) -> impl Files + '_ {
        Outsider { pool: self, atime }
    }

    /// What can change unlogged.
    pub fn writable_maps(&self) -> Vec<WritableMap> {
        let describe = |lease: &Lease| WritableMap {
            ino: lease.node.ino,
            bytes: lease.bytes(),
            holder: lease.holder.clone(),
        };
        self.engine().fs().leases().iter().map(describe).collect()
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
