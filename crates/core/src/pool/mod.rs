//! The handle to an open pool.

mod close;
mod enlist;
mod grow;
mod mkfs;
mod mounted;
mod open;
mod options;
mod report;
mod worker;

pub use mounted::SnapshotHook;
pub use options::{Atime, FormatOptions, Growth, OpenOptions};
pub use report::{Counters, Info, MemberInfo, Space, Usage};

use crate::commit::Op;
use crate::engine::{Engine, mode};
use crate::error::{Errno, Result, require};
use crate::files::{Access, Files};
use crate::index::Inode;
use crate::space::SlotSet;
use crate::{Change, Kind, Node, Stat, WriteFlags};
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

/// An open pool. It closes when its last clone is dropped.
///
/// In a forked child every call fails, and dropping it does nothing.
#[derive(Clone)]
pub struct Pool(Arc<Handle>);

struct Handle {
    engine: Arc<Engine>,
    threads: Mutex<worker::Threads>,
    recovered: bool,
    /// Why recovery left the pool read-only.
    damage: Option<String>,
    /// The logs that recovery found longer than their heads say.
    unsealed: Vec<SlotSet>,
    before_snapshot: Mutex<Option<SnapshotHook>>,
}

impl std::fmt::Debug for Pool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Pool({})", self.engine().volume.name())
    }
}

impl Access for Pool {
    #[inline]
    fn engine(&self) -> &Engine {
        &self.0.engine
    }

    #[inline]
    fn inspect<R>(&self, node: Node, look: impl FnOnce(&Inode) -> Result<R>) -> Result<R> {
        self.engine().inspect(node, look)
    }

    #[inline]
    fn change<R>(&self, work: impl FnMut(&mut Op<'_>) -> Result<R>) -> Result<R> {
        self.engine().run(work)
    }

    #[inline]
    fn write_small(
        &self,
        node: Node,
        offset: u64,
        data: &[u8],
        flags: WriteFlags,
    ) -> Option<Result<u64>> {
        self.engine().write_small(node, offset, data, flags)
    }

    fn accessed(&self, node: Node) {
        self.engine().set_accessed(node);
    }
}

impl Pool {
    #[inline]
    pub(crate) fn engine(&self) -> &Engine {
        &self.0.engine
    }

    /// Keeps an inode in being after its last name is gone, until [`Pool::unpin`].
    #[inline]
    pub fn pin(&self, node: Node) -> Result<Stat> {
        self.pin_and(node, |inode| Ok(inode.stat(node.ino)))
    }

    /// Pins an inode if `look` succeeds.
    #[inline]
    fn pin_and<R>(&self, node: Node, look: impl FnOnce(&Inode) -> Result<R>) -> Result<R> {
        if node.in_snapshot() {
            return self.inspect(node, look);
        }
        self.engine().inspect_present(node, |inode, cell| look(inode).inspect(|_| cell.pin()))
    }

    /// Gives up `count` pins.
    #[inline]
    pub fn unpin(&self, node: Node, count: u64) {
        self.engine().unpin(node, count);
    }

    /// Looks a name up and gives the attributes of what it leads to, pinned if so asked.
    #[inline]
    pub fn lookup_stat(&self, dir: Node, name: &[u8], pin: bool) -> Result<Stat> {
        self.follow(dir, name, pin, |node, inode| inode.stat(node.ino))
    }

    /// Looks a name up and pins what it leads to, for a caller that is about to use its contents.
    #[inline]
    pub fn lookup_to_open(&self, dir: Node, name: &[u8]) -> Result<(Node, Kind)> {
        self.follow(dir, name, true, |node, inode| {
            self.engine().expect_read(inode);
            (Node { generation: inode.generation, ..node }, inode.kind())
        })
    }

    #[inline]
    fn follow<R>(
        &self,
        dir: Node,
        name: &[u8],
        pin: bool,
        look: impl Fn(Node, &Inode) -> R,
    ) -> Result<R> {
        let mut missing = None;
        loop {
            let (node, kind) = self.lookup(dir, name)?;
            let look = |inode: &Inode| {
                require(inode.kind() == kind, Errno::ESTALE).map(|()| look(node, inode))
            };
            match if pin { self.pin_and(node, look) } else { self.inspect(node, look) } {
                Err(Errno::ESTALE) => {}
                outcome => return outcome,
            }
            // It was removed in between, unless the name still leads there.
            if missing.replace(node) == Some(node) {
                return Err(self
                    .engine()
                    .unrepairable(node.ino, "a name leads to it, but it is gone"));
            }
        }
    }

    /// Rises whenever a path that led through a directory or a symbolic link may lead elsewhere.
    #[inline]
    pub fn tree_version(&self) -> u64 {
        self.engine().tree_version.load(Acquire)
    }

    /// Whether changes fail with `EROFS`.
    #[inline]
    pub fn is_read_only(&self) -> bool {
        !self.engine().accepts_changes()
    }

    /// Refuses or allows changes. Only a pool that was opened for writing can allow them.
    pub fn set_read_only(&self, read_only: bool) -> Result<()> {
        let engine = self.engine();
        engine.require_open()?;
        if read_only {
            require(engine.snapshots.leases.lock().is_empty(), Errno::EBUSY)?;
            return engine.stop_changes();
        }
        let _not_closing = self.0.threads.lock();
        require(engine.may_write(), Errno::EROFS)?;
        engine.mode.store(mode::READ_WRITE, SeqCst);
        Ok(())
    }

    /// Chooses whether reads set the access time.
    pub fn set_atime(&self, atime: Atime) {
        self.engine().atime.store(atime as u8, Relaxed);
    }

    /// Starts or stops recording changes for [`Pool::take_changes`].
    pub fn watch(&self, on: bool) {
        self.engine().watched.store(on, SeqCst);
        if !on {
            self.take_changes();
        }
    }

    /// What has changed since the last call.
    pub fn take_changes(&self) -> Vec<Change> {
        self.engine().lanes.each().flat_map(|mut lane| std::mem::take(&mut lane.changes)).collect()
    }

    /// Waits until touching the pool no longer faults.
    pub fn wait_for_prefault(&self) {
        _ = self.0.threads.lock().prefault.take().map(|thread| thread.join());
    }
}

impl Engine {
    #[inline]
    pub fn unpin(&self, node: Node, count: u64) {
        if self.table.get(node.ino).is_some_and(|cell| cell.unpin(count)) {
            self.reap(node);
        }
    }
    /// Ends an inode if it has neither a name nor a pin, as finishing any operation on it does.
    /// If this thread's transaction holds it, that will.
    #[cold]
    fn reap(&self, node: Node) {
        _ = self.maintain(|op| op.lock_buffered(node).map(drop));
    }
}
