//! What a device is, and what a fence on it guarantees.

use std::fmt;

/// What a pool's member is made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Backing {
    /// A `/dev/dax` device.
    DevDax,
    /// A file on a DAX file system, mapped with `MAP_SYNC`.
    FsDax,
    /// A file in memory.
    Tmpfs,
    /// Any other file.
    Disk,
    /// A [`Memory`](super::Memory).
    Memory,
}

impl fmt::Display for Backing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Backing::DevDax => "devdax",
            Backing::FsDax => "fsdax",
            Backing::Tmpfs => "tmpfs",
            Backing::Disk => "disk",
            Backing::Memory => "memory",
        })
    }
}

/// How a store becomes durable. A pool reports the last of these that any member needs.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub enum Durability {
    /// The CPU's caches are persistent, so a fence is enough.
    Fence,
    /// Flush and fence.
    Flush,
    /// `msync` at each fence.
    Msync,
    /// It does not: the pool outlives the process, but not the machine.
    Process,
}

impl Durability {
    /// Whether an operation that returned survives a power cut.
    pub fn survives_power_cut(self) -> bool {
        self != Durability::Process
    }

    /// The guarantee, for people.
    pub fn describe(self) -> &'static str {
        match self {
            Durability::Fence => "survives a power cut (persistent caches: fence only)",
            Durability::Flush => "survives a power cut (flush and fence)",
            Durability::Msync => "survives a power cut (msync at each operation)",
            Durability::Process => "survives a process crash, but not a power cut or a reboot",
        }
    }
}

impl fmt::Display for Durability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Durability::Fence => "fence",
            Durability::Flush => "flush",
            Durability::Msync => "msync",
            Durability::Process => "process",
        })
    }
}
