//! What `pmfs info --json` prints. Scripts rely on these names: add fields, never change one.

use std::io;

use chrono::SecondsFormat;
use pmfs_core::{Backing, Durability, Info, MemberInfo, QuotaInfo, Usage};
use serde::Serialize;

use super::alerts::{self, Alert};
use crate::output::{shown, timestamp};
use crate::target::Connection;

#[derive(Serialize)]
pub struct Report {
    pub uuid: String,
    pub label: String,
    pub format_version: u32,
    pub protection: String,
    pub members: Vec<Member>,
    pub durability: &'static str,
    #[serde(skip)]
    pub durability_in_words: String,
    pub survives_power_cut: bool,
    pub copy_routine: String,
    pub mounted: bool,
    /// Of a mount.
    pub read_only: bool,
    /// The process that serves a mount, and how many have done so before it.
    pub server_pid: Option<u32>,
    pub restarts: Option<u64>,
    /// The pool was not closed cleanly before this open.
    pub recovered: bool,
    pub write_buffer_bytes: Option<u64>,
    pub total_bytes: u64,
    pub free_bytes: u64,
    pub available_bytes: u64,
    /// Of a mirrored pool: unused, since no other member has room for the second copy.
    pub unpaired_bytes: u64,
    pub inodes: u64,
    pub snapshots: usize,
    /// `pmfs quota list` has them in JSON.
    #[serde(skip)]
    pub quotas: Vec<QuotaInfo>,
    pub writable_maps: Vec<WritableMap>,
    pub usage: Option<BytesByUse>,
    pub counters: Counters,
    pub last_scrub: Option<String>,
    /// Since the epoch; 0 if there was none.
    #[serde(skip)]
    pub last_scrub_seconds: u64,
    pub alerts: Vec<Alert>,
}

#[derive(Serialize)]
pub struct Member {
    /// `None` if the member is missing.
    pub path: Option<String>,
    pub bytes: u64,
    pub backing: Option<&'static str>,
    pub numa_node: Option<u32>,
    pub dirty_shutdowns: Option<u64>,
    /// Over the pool's whole life.
    pub errors: u64,
    pub repairs: u64,
}

/// A range that a program stores to in place, and that holds up snapshots.
#[derive(Serialize)]
pub struct WritableMap {
    pub inode: u64,
    pub offset: u64,
    pub bytes: u64,
    pub holder: String,
}

impl From<&pmfs_core::WritableMap> for WritableMap {
    fn from(map: &pmfs_core::WritableMap) -> Self {
        Self {
            inode: map.ino,
            offset: map.bytes.start,
            bytes: map.bytes.end - map.bytes.start,
            holder: map.holder_in_words().into(),
        }
    }
}

/// Declares a struct of numbers that is filled from the like-named fields of one of the core's.
macro_rules! figures {
    ($name:ident from $source:ty: $($field:ident),*) => {
        #[derive(Serialize)]
        pub struct $name {
            $(pub $field: u64),*
        }

        impl From<$source> for $name {
            fn from(source: $source) -> Self {
                Self { $($field: source.$field),* }
            }
        }
    };
}

figures!(BytesByUse from Usage:
    data, logs, slots, snapshots, redundancy, headers, unpaired, retired, reserve, available);
figures!(Counters from pmfs_core::Counters:
    operations, transactions, logs_cleaned, log_pages_freed, metadata_repairs, data_repairs,
    unrepairable, dropped_operations, retired_pages, known_damage, buffered_bytes, write_backs,
    bytes_read, bytes_written);

impl Report {
    /// Everything but `usage`, which is slow.
    pub fn gather(pool: &Connection) -> io::Result<Self> {
        let (info, space) = pool.info()?;
        let mounted = matches!(pool, Connection::Mounted(_));
        let server = pool.server()?;
        Ok(Self {
            alerts: alerts::of_pool(&info, &space),
            label: shown(&info.label),
            format_version: info.format_version,
            protection: info.protection.to_string(),
            members: info.members.iter().map(Member::from).collect(),
            durability: durability_word(&info),
            durability_in_words: info.guarantee(),
            survives_power_cut: info.survives_power_cut(),
            unpaired_bytes: info.unpaired_bytes,
            last_scrub: info.last_scrub.map(|time| timestamp(time, SecondsFormat::Secs)),
            last_scrub_seconds: info.last_scrub.map_or(0, |time| time.seconds.max(0) as u64),
            copy_routine: info.routine.to_string(),
            mounted,
            read_only: mounted && info.read_only,
            server_pid: server.as_ref().map(|server| server.pid),
            restarts: server.as_ref().map(|server| server.restarts),
            recovered: info.recovered,
            write_buffer_bytes: info.buffer_size,
            total_bytes: space.total_bytes,
            free_bytes: space.free_bytes,
            available_bytes: space.available_bytes,
            inodes: space.inodes - space.free_inodes,
            snapshots: info.snapshots,
            writable_maps: info.writable_maps.iter().map(WritableMap::from).collect(),
            usage: None,
            counters: info.counters.into(),
            quotas: info.quotas,
            uuid: info.uuid,
        })
    }
}

fn durability_word(info: &Info) -> &'static str {
    match info.durability {
        Durability::Flush => "flush",
        Durability::Fence => "fence",
        Durability::Msync => "msync",
        Durability::Process => "process",
    }
}

impl From<&MemberInfo> for Member {
    fn from(member: &MemberInfo) -> Self {
        Self {
            path: member.path.as_ref().map(shown),
            bytes: member.size,
            backing: member.backing.map(|backing| match backing {
                Backing::DevDax => "devdax",
                Backing::FsDax => "fsdax",
                Backing::Tmpfs => "tmpfs",
                Backing::Disk => "disk",
                Backing::Memory => "memory",
            }),
            numa_node: member.numa_node,
            dirty_shutdowns: member.dirty_shutdowns,
            errors: member.errors,
            repairs: member.repairs,
        }
    }
}
