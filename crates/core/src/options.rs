//! The choices made when a pool is opened. Each layer reads its own.

use crate::Keeper;
use crate::media::{Routine, Tap};
use std::fmt::Debug;
use std::{ops::Range, sync::Arc, time::Duration};

/// Whether reads set the access time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Default)]
pub enum Atime {
    /// `noatime`.
    #[default]
    Never,
    /// `relatime`.
    Relative,
    /// `strictatime`.
    Strict,
}

/// Decides what would otherwise differ from one run to the next, so that a simulation repeats.
pub trait Script: Send + Sync + Debug {
    /// An operation's time, in nanoseconds since 1970.
    fn now(&self) -> i64;

    /// The lane that an operation tries first, modulo their number.
    fn lane(&self) -> usize;
}

/// How to open.
#[derive(Clone, Debug, Default)]
pub struct OpenOptions {
    /// Changes no byte, even after a crash.
    pub read_only: bool,
    /// Lets a mirrored pool open without one of its members.
    pub degraded: bool,
    /// Refuses a backing that would not survive a power cut.
    pub require_durable: bool,
    /// Lets a disk file survive only a process crash, for speed.
    pub no_msync: bool,
    /// Whether reads set the access time.
    pub atime: Atime,
    /// The size of the write buffer, if there is to be one.
    pub buffer: Option<u64>,
    /// The DRAM for inodes that nobody is using. By default, an eighth of what the process may have.
    pub cache: Option<u64>,
    /// Large writers per device, or zero for any number. By default four on persistent memory.
    pub writers_per_device: Option<usize>,
    /// By default, the fastest that the CPU runs.
    pub routine: Option<Routine>,
    /// The bytes that a write is given may change while it runs.
    pub racy_buffers: bool,
    /// How long to wait for another process to close the pool.
    pub wait: Duration,
    /// Starts no background job. Cleaning and write-back then happen inside operations.
    pub no_threads: bool,
    /// Reads every log even if there is a checkpoint.
    pub force_recovery: bool,
    /// Bytes of members to treat as if the kernel listed them as bad.
    pub bad_blocks: Vec<(usize, Range<u64>)>,
    /// Lets another process take this one's place, or this one take another's.
    pub keeper: Option<Arc<dyn Keeper>>,
    /// Sees every load and store.
    pub tap: Option<Arc<dyn Tap>>,
    /// Stands in for the clock and the scheduler.
    pub script: Option<Arc<dyn Script>>,
}
