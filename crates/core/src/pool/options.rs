//! The choices made when a pool is formatted, grown or opened.

use crate::{Device, Protection, Routine, Tap};
use std::{ops::Range, sync::Arc, time::Duration};

/// How to format.
#[derive(Clone, Debug, Default)]
pub struct FormatOptions {
    /// The size of each member. A file is created or lengthened to it. By default, all there is.
    pub size: Option<u64>,
    /// Overwrites whatever the devices hold.
    pub force: bool,
    /// A name for `LABEL=` to find, of up to 64 bytes.
    pub label: String,
    /// What protects file data.
    pub protection: Protection,
    /// 2 MiB, unless a test wants a power of two down to 128 KiB.
    pub chunk_size: Option<u64>,
    /// How many operations can commit at once: 64, or fewer.
    pub lanes: Option<u32>,
    /// Makes the key and the identifiers repeat, for tests.
    pub seed: Option<u64>,
    /// The root directory's user and group. By default, the caller's.
    pub owner: Option<(u32, u32)>,
    /// Sees every store.
    pub tap: Option<Arc<dyn Tap>>,
}

/// How to grow.
#[derive(Clone, Debug, Default)]
pub struct Growth {
    /// The size of each added device. If none is added, the new size of the last member; or, in a
    /// mirrored pool, of every smaller one.
    pub size: Option<u64>,
    /// `size` is what those members gain.
    pub is_relative: bool,
    /// Devices to add.
    pub add: Vec<Device>,
    /// Overwrites whatever the added devices hold.
    pub force: bool,
}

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

impl Atime {
    pub(crate) const ALL: [Atime; 3] = [Atime::Never, Atime::Relative, Atime::Strict];
}

/// How to open.
#[derive(Clone, Debug, Default)]
pub struct OpenOptions {
    /// Changes no byte, even after a crash.
    pub read_only: bool,
    /// Lets a mirrored pool open read-only without one of its members.
    pub degraded: bool,
    /// Refuses a backing that would not survive a power cut.
    pub require_durable: bool,
    /// Lets a disk file survive only a process crash, for speed.
    pub no_msync: bool,
    /// Whether reads set the access time.
    pub atime: Atime,
    /// The size of the write buffer, if there is to be one.
    pub buffer: Option<u64>,
    /// Large writers per device, or zero for any number. By default four on persistent memory.
    pub writers_per_device: Option<usize>,
    /// By default, the fastest that the CPU runs.
    pub routine: Option<Routine>,
    /// How long to wait for another process to close the pool.
    pub wait: Duration,
    /// Starts no thread. Cleaning and write-back then happen inside operations.
    pub no_threads: bool,
    /// For tests: time starts at these nanoseconds, and each reading adds a microsecond.
    pub ticking_clock: Option<i64>,
    /// Reads every log even if there is a checkpoint.
    pub force_recovery: bool,
    /// Bytes of members to treat as if the kernel listed them as bad.
    pub bad_blocks: Vec<(usize, Range<u64>)>,
    /// Sees every load and store.
    pub tap: Option<Arc<dyn Tap>>,
}
