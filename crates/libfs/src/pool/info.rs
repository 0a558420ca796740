//! Describing a pool.

use std::path::PathBuf;
use std::time::SystemTime;
use std::{fmt, io};

use super::{Pmfs, Protection};
use crate::calls;
use crate::context::Context;
use crate::route::Way;

/// What a pool is, and what has happened to it since it was opened.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Info {
    /// The identity by which `UUID=` finds the pool.
    pub uuid: String,
    /// The name by which `LABEL=` finds it.
    pub label: String,
    /// The version of the on-media format.
    pub format_version: u32,
    /// How file data is protected.
    pub protection: Protection,
    /// What a finished operation survives.
    pub durability: Durability,
    /// The copy routine chosen for this processor, for people to read.
    pub copy_routine: String,
    /// The members.
    pub devices: Vec<DeviceInfo>,
    /// Whether changes are refused.
    pub read_only: bool,
    /// Why, if that was not asked for.
    pub read_only_reason: Option<String>,
    /// Whether this open found that the pool had not been closed.
    pub recovered: bool,
    /// The size of the write buffer.
    pub write_buffer: Option<u64>,
    /// When the last complete scrub ended.
    pub last_scrub: Option<SystemTime>,
    /// Space of a mirrored pool that is unused, since no other device has room for its second copy.
    pub unpaired_bytes: u64,
    /// Operations, cleaning and repairs.
    pub counters: Counters,
}

/// One member of a pool.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// Where it is; `None` if it is missing.
    pub path: Option<PathBuf>,
    /// Its size in bytes.
    pub size: u64,
    /// The NUMA node that it is attached to.
    pub numa_node: Option<u32>,
    /// How often its NVDIMMs have failed to flush on power loss, since formatting or the last scrub.
    pub new_dirty_shutdowns: Option<u64>,
    /// The damaged copies found on it, over the pool's whole life.
    pub errors: u64,
    /// Those of them that were mended.
    pub repairs: u64,
    /// Whether a mirrored pool has both copies of something on it, and so would not survive its loss.
    pub holds_both_copies: bool,
}

/// How operations are made durable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Durability {
    /// Persistent memory: by flushing cache lines and fencing.
    Flush,
    /// Persistent memory with persistent caches: by fencing alone.
    Fence,
    /// A disk file: by `msync`.
    Msync,
    /// They outlive the process, but not the machine.
    Process,
    /// A [write buffer](crate::PoolOptions::write_buffer) keeps writes until they are synced, and any
    /// crash loses them.
    Buffered {
        /// Whether what has been synced survives a power cut, or only a crash of the process.
        synced_survives_power_cut: bool,
    },
}

impl Durability {
    /// Whether a finished operation survives a power cut.
    pub fn survives_power_cut(self) -> bool {
        matches!(self, Self::Flush | Self::Fence | Self::Msync)
    }
}

/// A sentence for people.
impl fmt::Display for Durability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let core = match self {
            Self::Flush => pmfs_core::Durability::Flush,
            Self::Fence => pmfs_core::Durability::Fence,
            Self::Msync => pmfs_core::Durability::Msync,
            Self::Process => pmfs_core::Durability::Process,
            Self::Buffered { synced_survives_power_cut } => {
                let event =
                    if *synced_survives_power_cut { "a power cut" } else { "a process crash" };
                return f.pad(&format!(
                    "any crash loses buffered writes; what has been synced survives {event}"
                ));
            }
        };
        f.pad(core.describe())
    }
}

/// Counts since the pool was opened, unless they say otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Operations committed.
    pub operations: u64,
    /// Transactions committed.
    pub transactions: u64,
    /// Bytes read from files, other than through maps.
    pub bytes_read: u64,
    /// Bytes written to files, other than through direct maps.
    pub bytes_written: u64,
    /// Logs that the cleaner rewrote.
    pub logs_cleaned: u64,
    /// Repairs of metadata from its mirror.
    pub metadata_repairs: u64,
    /// Repairs of file data from parity or a mirror.
    pub data_repairs: u64,
    /// Faults that could not be repaired.
    pub unrepairable: u64,
    /// Unfinished operations that recovery dropped.
    pub dropped_operations: u64,
    /// Pages taken out of use, over the pool's whole life.
    pub retired_pages: u64,
    /// Damaged files that the last scrub found, whenever it ran.
    pub known_damage: u64,
    /// Bytes now in the write buffer.
    pub buffered_bytes: u64,
    /// About how much DRAM the indexes take now. See [`PoolOptions::cache`](crate::PoolOptions::cache).
    pub cache_bytes: u64,
    /// Bytes that reached the medium, if it is [emulated](crate::PoolOptions::emulate).
    pub emulated_bytes_written: Option<u64>,
}

/// How full a pool is, as `statfs` would say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Space {
    /// The capacity.
    pub total_bytes: u64,
    /// What is not in use.
    pub free_bytes: u64,
    /// What writes can take: the free space, less the reserve that lets a full pool be emptied.
    pub available_bytes: u64,
    /// The inodes in use, and those that there is room for.
    pub inodes: u64,
    /// The inodes that there is room for.
    pub free_inodes: u64,
}

/// What a pool's bytes are used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// File contents.
    pub data: u64,
    /// Inodes, logs and headers.
    pub metadata: u64,
    /// What only snapshots hold.
    pub snapshots: u64,
    /// Mirrors and parity, and space that waits for a mirror.
    pub redundancy: u64,
    /// Bad pages.
    pub retired: u64,
    /// Kept back so that a full pool can be emptied, and for a new file's metadata.
    pub reserve: u64,
    /// Free for writes.
    pub available: u64,
}

impl Context {
    /// Also gives the bytes that an emulated medium has taken.
    pub fn info(&self) -> (pmfs_core::Info, Option<u64>) {
        let mut info = self.pool.info();
        if let Some(client) = &self.client {
            info.read_only |= client.is_read_only;
            info.make_portable();
        }
        (info, self.emulator.as_ref().map(|emulator| emulator.bytes_written()))
    }
}

/// # Information
impl Pmfs {
    /// Describes the pool. One that is out of reach, as in a forked child, is read-only, with a reason.
    pub fn info(&self) -> Info {
        let (info, emulated_bytes_written) = match &self.route().way {
            Way::Embedded(context) => context.info(),
            Way::Connected(connection) => connection.info(),
        };
        let device = |member: pmfs_core::MemberInfo| DeviceInfo {
            path: member.path,
            size: member.size,
            numa_node: member.numa_node,
            errors: member.errors,
            repairs: member.repairs,
            holds_both_copies: member.holds_both_copies,
            new_dirty_shutdowns: member
                .dirty_shutdowns
                .map(|now| now.saturating_sub(member.dirty_shutdowns_recorded)),
        };
        Info {
            uuid: info.uuid,
            label: info.label,
            format_version: info.format_version,
            protection: Protection::from_core(info.protection),
            durability: match info.durability {
                synced if info.buffer_size.is_some() => {
                    Durability::Buffered { synced_survives_power_cut: synced.survives_power_cut() }
                }
                pmfs_core::Durability::Flush => Durability::Flush,
                pmfs_core::Durability::Fence => Durability::Fence,
                pmfs_core::Durability::Msync => Durability::Msync,
                pmfs_core::Durability::Process => Durability::Process,
            },
            copy_routine: info.routine.to_string(),
            devices: info.members.into_iter().map(device).collect(),
            read_only: info.read_only,
            read_only_reason: info.read_only_reason,
            recovered: info.recovered,
            write_buffer: info.buffer_size,
            last_scrub: info.last_scrub.map(SystemTime::from),
            unpaired_bytes: info.unpaired_bytes,
            counters: Counters {
                operations: info.counters.operations,
                transactions: info.counters.transactions,
                bytes_read: info.counters.bytes_read,
                bytes_written: info.counters.bytes_written,
                logs_cleaned: info.counters.logs_cleaned,
                metadata_repairs: info.counters.metadata_repairs,
                data_repairs: info.counters.data_repairs,
                unrepairable: info.counters.unrepairable,
                dropped_operations: info.counters.dropped_operations,
                retired_pages: info.counters.retired_pages,
                known_damage: info.counters.known_damage,
                buffered_bytes: info.counters.buffered_bytes,
                cache_bytes: info.counters.cache_bytes,
                emulated_bytes_written,
            },
        }
    }

    /// How full the pool is; or the quota, if this handle's directory is under one. If it is out of reach, every figure is zero.
    pub fn space(&self) -> Space {
        let pmfs_core::Space { total_bytes, free_bytes, available_bytes, inodes, free_inodes } =
            self.call(calls::Space {}).unwrap_or_default();
        Space { total_bytes, free_bytes, available_bytes, inodes, free_inodes }
    }

    /// What the pool's bytes are used for. This visits every inode.
    pub fn usage(&self) -> io::Result<Usage> {
        let usage = self.call(calls::Usage {})?;
        Ok(Usage {
            data: usage.data,
            metadata: usage.logs + usage.slots + usage.headers,
            snapshots: usage.snapshots,
            redundancy: usage.redundancy + usage.unpaired,
            retired: usage.retired,
            reserve: usage.reserve,
            available: usage.available,
        })
    }
}
