//! The state of an open pool, which every operation shares.

use crate::bias::BiasedLock;
use crate::buffer::Buffer;
use crate::clean::Chores;
use crate::commit::Lanes;
use crate::error::{Errno, Result};
use crate::faults::Retired;
use crate::format::{Faults, Superblock};
use crate::log::Verdict;
use crate::map::{Lease, Loans};
use crate::os::Process;
use crate::snapshot::Snapshots;
use crate::space::{Allocator, Slots, Throttle};
use crate::table::Table;
use crate::time::Clock;
use crate::volume::Volume;
use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize, Ordering::*};

/// Locks are taken in this order: the transaction's turn, snapshot administration, views, inodes
/// (see [`crate::locks`]), the catalog, lanes. Every other lock is held only briefly, and last.
pub struct Engine {
    pub volume: Volume,
    pub table: Table,
    pub space: Allocator,
    pub slots: CachePadded<Mutex<Slots>>,
    pub lanes: Lanes,
    pub snapshots: Snapshots,
    pub chores: CachePadded<Chores>,
    pub buffer: Option<Buffer>,
    /// For each member; empty if large writers are not limited.
    pub throttles: Vec<Throttle>,
    pub clock: Clock,
    /// Which operations in the logs count. Where recovery could not erase the others, this does.
    pub verdict: Verdict,
    pub process: Process,
    pub mode: AtomicU8,
    /// The medium may be written: it was opened so, and no log is lost.
    pub writable: bool,
    /// An [`Atime`](crate::Atime).
    pub atime: AtomicU8,
    /// Commits report their changes.
    pub watched: AtomicBool,
    pub tree_version: CachePadded<AtomicU64>,
    pub transaction_turn: CachePadded<BiasedLock<()>>,
    /// As last written.
    pub superblock: Mutex<Superblock>,
    pub retired: Mutex<Retired>,
    pub faults: Mutex<Faults>,
    /// How many of the medium's losses have had their pages retired.
    pub losses_absorbed: AtomicUsize,
    /// Borrows and maps that are alive.
    pub loans: CachePadded<Loans>,
    pub dropped_leases: Mutex<Vec<Lease>>,
    /// DRAM no longer adds up to what the logs say, so the next open must read them.
    pub needs_recovery: AtomicBool,
    pub events: CachePadded<Events>,
}

/// The values of [`Engine::mode`].
pub mod mode {
    pub const READ_WRITE: u8 = 0;
    pub const READ_ONLY: u8 = 1;
    pub const CLOSED: u8 = 2;
}

/// Counts of what is rare. What is common is counted in the lanes.
#[derive(Default)]
pub struct Events {
    pub transactions: AtomicU64,
    pub logs_cleaned: AtomicU64,
    pub log_pages_freed: AtomicU64,
    pub metadata_repairs: AtomicU64,
    pub data_repairs: AtomicU64,
    pub unrepairable: AtomicU64,
    pub dropped_operations: AtomicU64,
    pub write_backs: AtomicU64,
}

impl Engine {
    /// Fails once the pool is closed, and in a forked child.
    #[inline]
    pub fn require_open(&self) -> Result<()> {
        if self.mode.load(Acquire) != mode::CLOSED && self.process.is_current() {
            Ok(())
        } else {
            Err(Errno::EBADF)
        }
    }

    /// Whether callers may change files.
    #[inline]
    pub fn accepts_changes(&self) -> bool {
        self.mode.load(Acquire) == mode::READ_WRITE
            && self.process.is_current()
            && !self.volume.media.has_failed()
    }

    /// Whether repairs and housekeeping may write, as they may after a remount as read-only.
    #[inline]
    pub fn may_write(&self) -> bool {
        self.writable && self.require_open().is_ok() && !self.volume.media.has_failed()
    }
}
