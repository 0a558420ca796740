//! What `pmfs info --json` prints. Scripts rely on these names: add fields, never change one.

use std::io;

use pmfs_core::{Backing, Durability, Info, MemberInfo, Usage};
use serde::Serialize;

use crate::output::{count, shown};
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
    pub durability_in_words: &'static str,
    pub survives_power_cut: bool,
    pub copy_routine: String,
    pub mounted: bool,
    /// Of a mount.
    pub read_only: bool,
    /// The pool was not closed cleanly before this open.
    pub recovered: bool,
    pub write_buffer_bytes: Option<u64>,
    pub total_bytes: u64,
    pub free_bytes: u64,
    pub available_bytes: u64,
    pub inodes: u64,
    pub snapshots: usize,
    pub usage: Option<BytesByUse>,
    pub counters: Counters,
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
    data, logs, slots, snapshots, redundancy, headers, retired, reserve, available);
figures!(Counters from pmfs_core::Counters:
    operations, transactions, logs_cleaned, log_pages_freed, metadata_repairs, data_repairs,
    unrepairable, dropped_operations, retired_pages, known_damage, buffered_bytes, write_backs);

#[derive(Serialize)]
pub struct Alert {
    pub kind: &'static str,
    pub message: String,
}

impl Alert {
    pub const DAMAGE: &str = "damage";
    pub const MISSING_MEMBER: &str = "missing_member";
    pub const DIRTY_SHUTDOWN: &str = "dirty_shutdown";
}

impl Report {
    /// Everything but `usage`, which is slow.
    pub fn gather(pool: &Connection) -> io::Result<Self> {
        let (info, space) = pool.info()?;
        let mounted = matches!(pool, Connection::Mounted(_));
        Ok(Self {
            alerts: alerts(&info.members, &info.counters, info.read_only_reason.as_deref()),
            label: shown(&info.label),
            format_version: info.format_version,
            protection: info.protection.to_string(),
            members: info.members.iter().map(Member::from).collect(),
            durability: durability_word(&info),
            durability_in_words: info.durability.describe(),
            survives_power_cut: info.durability.survives_power_cut(),
            copy_routine: info.routine.to_string(),
            mounted,
            read_only: mounted && info.read_only,
            recovered: info.recovered,
            write_buffer_bytes: info.buffer_size,
            total_bytes: space.total_bytes,
            free_bytes: space.free_bytes,
            available_bytes: space.available_bytes,
            inodes: space.inodes - space.free_inodes,
            snapshots: info.snapshots,
            usage: None,
            counters: info.counters.into(),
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
        }
    }
}

fn alerts(
    members: &[MemberInfo],
    counters: &pmfs_core::Counters,
    read_only_reason: Option<&str>,
) -> Vec<Alert> {
    let mut alerts = Vec::new();
    let mut raise = |kind, message| alerts.push(Alert { kind, message });
    for (number, member) in (1..).zip(members) {
        let Some(path) = &member.path else {
            let message = format!("member {number} of {} is missing", members.len());
            raise(Alert::MISSING_MEMBER, format!("{message}; bring it back, or export the pool"));
            continue;
        };
        let recorded = member.dirty_shutdowns_recorded;
        if let Some(now) = member.dirty_shutdowns.filter(|&now| now > recorded) {
            let message = format!("{}: dirty shutdowns rose from {recorded} to {now}", shown(path));
            raise(
                Alert::DIRTY_SHUTDOWN,
                format!("{message}, so writes may be lost; run \"pmfs scrub\""),
            );
        }
    }
    if let Some(reason) = read_only_reason.filter(|_| members.iter().all(|m| m.path.is_some())) {
        raise(Alert::DAMAGE, format!("the pool is read-only: {reason}"));
    }
    if counters.known_damage > 0 {
        let files = count(counters.known_damage, "damaged file");
        raise(
            Alert::DAMAGE,
            format!("the last scrub found {files}; restore or delete, and scrub again"),
        );
    } else if counters.unrepairable > 0 {
        let faults = count(counters.unrepairable, "fault");
        raise(
            Alert::DAMAGE,
            format!("{faults} could not be repaired; \"pmfs scrub\" lists the files"),
        );
    }
    alerts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_rise_in_dirty_shutdowns_is_an_alert() {
        let kinds = |now, recorded| {
            let member = MemberInfo {
                path: Some("/dev/dax0.0".into()),
                size: 1 << 30,
                backing: Some(Backing::DevDax),
                numa_node: None,
                dirty_shutdowns: now,
                dirty_shutdowns_recorded: recorded,
            };
            let alerts = alerts(&[member], &Default::default(), None);
            alerts.iter().map(|alert| alert.kind).collect::<Vec<_>>()
        };
        assert_eq!(kinds(Some(3), 2), [Alert::DIRTY_SHUTDOWN]);
        assert!(kinds(Some(2), 2).is_empty());
        assert!(kinds(None, 2).is_empty());
    }
}
