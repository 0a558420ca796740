//! The handle to an open pool.

mod backup;
mod close;
mod devices;
mod files;
mod map;
mod mkfs;
mod mounted;
mod open;
mod operations;
mod options;
mod quota;
mod report;
mod snapshots;
mod succession;
mod transaction;

#[cfg(test)]
mod commit_tests;
#[cfg(test)]
mod identity_tests;

pub use backup::{Change, ChangeKind, ReceiveReport, SendOptions, SendReport};
pub use devices::{RemirrorReport, ReplaceReport};
pub use files::Files;
pub use map::{Borrowed, Borrower, Extent, Mapping, MappingMut};
pub use mounted::SnapshotHook;
pub use options::{FormatOptions, Growth, MemberName, Replacement};
pub use quota::QuotaInfo;
pub use report::{Counters, Info, MemberInfo, Space, Usage, WritableMap};
pub use transaction::Transaction;

use crate::commit::Role;
use crate::error::{Errno, Result, require};
use crate::service::clean::{self, Motive};
use crate::service::{Engine, Jobs, defrag, scrub, shutdown, write_back};
use crate::space::SlotSet;
use crate::sync::BiasedLock;
use crate::volume::NO_MARKS;
use crate::{Atime, DefragReport, Node, ScrubReport};
use crossbeam_utils::CachePadded;
use crossbeam_utils::atomic::AtomicCell;
use map::{Exports, Loan, Loans};
use parking_lot::{Mutex, RwLock};
use std::sync::Arc;

/// An open pool. It closes when its last clone is dropped.
///
/// In a forked child every call fails, and dropping it does nothing.
#[derive(Clone)]
pub struct Pool {
    shared: Arc<Shared>,
    role: Role,
}

struct Shared {
    engine: Arc<Engine>,
    /// Also held by whoever closes the pool.
    jobs: Mutex<Jobs>,
    atime: AtomicCell<Atime>,
    /// Held by the one transaction that may wait for locks.
    turn: CachePadded<BiasedLock<()>>,
    loans: CachePadded<Loans>,
    exports: Exports,
    /// Held while a device is added, lengthened or filled.
    device_work: Mutex<()>,
    /// Held while a quota is set or removed.
    quota_work: Mutex<()>,
    quota_paths: Mutex<quota::Paths>,
    /// Held while the inbox is in use.
    receiving: Mutex<()>,
    /// Shared by those who know pages by their addresses, and held by whoever moves pages.
    addresses: RwLock<()>,
    before_snapshot: Mutex<Option<SnapshotHook>>,
    opening: Opening,
}

/// What opening the pool found.
struct Opening {
    recovered: bool,
    dropped_operations: u64,
    /// Why recovery left the pool read-only.
    damage: Option<String>,
    /// The logs that recovery found longer than their heads say.
    unsealed: Vec<SlotSet>,
    /// The inodes without a name that it has kept for a predecessor's users, with one pin each.
    orphans: Mutex<Vec<u64>>,
}

impl std::fmt::Debug for Pool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Pool({})", self.engine().volume().name())
    }
}

impl Pool {
    #[inline(always)]
    fn engine(&self) -> &Engine {
        &self.shared.engine
    }

    /// Rises whenever a path that led through a directory or a symbolic link may lead elsewhere.
    #[inline]
    pub fn tree_version(&self) -> u64 {
        self.engine().store().tree_version()
    }

    /// Rises whenever a transaction removes or replaces a name, before any of it can be seen.
    #[inline]
    pub fn names_version(&self) -> u64 {
        self.engine().store().names_version()
    }

    /// Whether changes fail with `EROFS`.
    #[inline]
    pub fn is_read_only(&self) -> bool {
        !self.engine().volume().accepts_changes()
    }

    /// Whether this process was forked from the one that has it open.
    pub fn is_inherited(&self) -> bool {
        !self.engine().volume().is_ours()
    }

    /// Refuses or allows changes. Only a pool that was opened for writing can allow them.
    pub fn set_read_only(&self, read_only: bool) -> Result<()> {
        let (engine, volume) = (self.engine(), self.engine().volume());
        volume.require_open()?;
        if read_only {
            self.reclaim_exports();
            require(engine.fs().leases().is_empty(), Errno::EBUSY)?;
            return shutdown::stop_changes(engine);
        }
        let _not_closing = self.shared.jobs.lock();
        require(volume.may_write(), Errno::EROFS).map(|()| volume.accept_changes(true))
    }

    /// Chooses whether reads set the access time.
    pub fn set_atime(&self, atime: Atime) {
        self.shared.atime.store(atime);
    }

    /// Waits until touching the pool no longer faults.
    pub fn wait_for_prefault(&self) {
        self.shared.jobs.lock().wait_for_prefault();
    }

    /// Writes back every file, and has a pool that was opened without `msync` reach its disk.
    pub fn sync_all(&self) -> Result<()> {
        self.engine().volume().require_open()?;
        write_back::bypass(self.engine())?;
        self.engine().volume().media.msync()
    }

    /// Scrubs the pool. `progress` gets the bytes done and expected, and returns false to cancel.
    pub fn scrub(&self, progress: &mut dyn FnMut(u64, u64) -> bool) -> Result<ScrubReport> {
        scrub::scrub(self.engine(), progress)
    }

    /// Makes the files at and below `top` contiguous; or, without one, frees whole chunks.
    /// `progress` is as for a scrub. It excludes closing, sending and a second call, with `EBUSY`.
    pub fn defrag(
        &self,
        top: Option<Node>,
        progress: &mut dyn FnMut(u64, u64) -> bool,
    ) -> Result<DefragReport> {
        require(!top.is_some_and(Node::in_snapshot) && !self.is_read_only(), Errno::EROFS)?;
        require(!Transaction::is_running(), Errno::EDEADLK)?;
        // It holds pages that no log knows of.
        let _loan = Loan::new(self)?;
        let _moving = self.shared.addresses.try_write().ok_or(Errno::EBUSY)?;
        defrag::defrag(self.engine(), top, progress)
    }

    /// Rewrites one log densely, whether or not that pays.
    pub fn clean_log(&self, node: Node) -> Result<()> {
        require(!node.in_snapshot() && !self.is_read_only(), Errno::EROFS)?;
        loop {
            match clean::clean(self.engine(), node, Motive::Always, Role::Housekeeping) {
                // A cleaner gives way to writers, but this caller waits, unless it may hold the inode.
                Err(crate::error::Stop::Contended) if !Transaction::is_running() => {}
                outcome => return Ok(outcome?),
            }
        }
    }

    /// Evicts from DRAM every inode that nobody is using.
    pub fn empty_cache(&self) -> Result<()> {
        self.engine().volume().require_open().map(|()| self.engine().cache().evict_all())
    }

    /// Does now all that the background would ever do: frees space, and flushes the marks.
    pub fn settle(&self) -> Result<()> {
        require(self.engine().volume().may_write(), Errno::EROFS)?;
        clean::settle(self.engine(), true);
        self.engine().volume().flush_marks(&mut { NO_MARKS });
        Ok(())
    }
}
