//! What a pool tells about itself.
#![allow(missing_docs, reason = "most fields are explained by their names")]

use crate::catalog::{self, CATALOG};
use crate::engine::Engine;
use crate::error::{Errno, Result};
use crate::format::{Fact, GROUP_PAGES, GROUP_SLOTS, PAGE, SLOT_SIZE, role};
use crate::{Backing, Device, Durability, Node, Pool, Protection, Routine};
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;

/// As `statfs` gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Space {
    pub total_bytes: u64,
    pub free_bytes: u64,
    /// What is free, less the reserve.
    pub available_bytes: u64,
    /// Those in use, and those that there is room for.
    pub inodes: u64,
    pub free_inodes: u64,
}

/// The pool's bytes by use. They add up to the size of its members.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Usage {
    pub data: u64,
    pub logs: u64,
    pub slots: u64,
    /// Data that only snapshots hold.
    pub snapshots: u64,
    /// Twins and parity.
    pub redundancy: u64,
    pub headers: u64,
    pub retired: u64,
    pub reserve: u64,
    pub available: u64,
}

/// A pool's identity and state.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Info {
    pub uuid: String,
    pub label: String,
    pub format_version: u32,
    pub protection: Protection,
    pub chunk_size: u64,
    pub durability: Durability,
    pub routine: Routine,
    pub members: Vec<MemberInfo>,
    pub read_only: bool,
    /// Set if it is read-only because of damage or a failure.
    pub read_only_reason: Option<String>,
    /// It was not closed cleanly before this open.
    pub recovered: bool,
    pub buffer_size: Option<u64>,
    pub snapshots: usize,
    pub counters: Counters,
}

/// One device of a pool.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct MemberInfo {
    pub path: Option<PathBuf>,
    pub size: u64,
    /// `None` if it is missing.
    pub backing: Option<Backing>,
    pub numa_node: Option<u32>,
    /// Its NVDIMMs' count now, and as of mkfs or the last complete scrub.
    pub dirty_shutdowns: Option<u64>,
    pub dirty_shutdowns_recorded: u64,
}

/// Counts since the pool was opened, unless said otherwise.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Counters {
    pub operations: u64,
    pub transactions: u64,
    pub logs_cleaned: u64,
    pub log_pages_freed: u64,
    pub metadata_repairs: u64,
    pub data_repairs: u64,
    pub unrepairable: u64,
    pub dropped_operations: u64,
    /// Since mkfs.
    pub retired_pages: u64,
    /// The damaged files that the last scrub found.
    pub known_damage: u64,
    /// In the write buffer now.
    pub buffered_bytes: u64,
    pub write_backs: u64,
}

impl Engine {
    fn region(&self, member: usize) -> Option<&crate::media::Region> {
        Some(&self.volume.media.regions()[self.volume.device_of[member]?])
    }

    pub(crate) fn dirty_shutdowns(&self) -> Vec<u64> {
        (0..self.volume.device_of.len())
            .map(|member| self.region(member).and_then(|r| r.dax()?.dirty_shutdowns()).unwrap_or(0))
            .collect()
    }
}

impl Pool {
    /// The free space, after what only waits to be freed has been.
    pub fn space(&self) -> Space {
        let engine = self.engine();
        if engine.may_write() {
            engine.tidy();
        }
        let ((free, available), slots) = (engine.space.free_and_available(), engine.slots.lock());
        let copies = if engine.volume.layout.protection == Protection::Mirror { 1 } else { 2 };
        let room = available * PAGE / (copies * SLOT_SIZE as u64);
        Space {
            total_bytes: engine.space.total * PAGE,
            free_bytes: free * PAGE,
            available_bytes: available * PAGE,
            inodes: (slots.groups().len() * GROUP_SLOTS) as u64 - 1 + room,
            free_inodes: slots.free() + room,
        }
    }

    /// The space by use. It loads every inode.
    pub fn usage(&self) -> Result<Usage> {
        let (engine, space) = (self.engine(), self.space());
        engine.require_open()?;
        let (layout, groups) = (&engine.volume.layout, engine.slots.lock().taken());
        let copies = if layout.protection == Protection::Mirror { 1 } else { 2 };
        let zones = |role| {
            layout
                .zones
                .iter()
                .filter(|zone| zone.role == role)
                .map(|zone| u64::from(zone.pages.count) * PAGE)
                .sum()
        };
        let mut segments = 0;
        for slot in groups.iter().copied().flatten() {
            match engine.inspect_present(Node::any(slot.ino), |inode, _| {
                Ok(inode.log.segments().len() as u64)
            }) {
                Ok(count) => segments += count,
                Err(Errno::ESTALE | Errno::EIO) => {}
                Err(errno) => return Err(errno),
            }
        }
        let is_sole = |page| engine.space.shares.references(page) == 1;
        let snapshots = engine.graveyard().pages.iter().filter(|(page, _)| is_sole(*page)).count()
            as u64
            * PAGE;
        let retired =
            engine.retired.lock().iter().filter(|&&page| is_sole(page)).count() as u64 * PAGE;
        let (logs, slots) = (
            segments * copies * PAGE,
            (groups.len() as u64 - 1) * u64::from(GROUP_PAGES) * copies * PAGE,
        );
        Ok(Usage {
            data: (space.total_bytes - space.free_bytes)
                .saturating_sub(logs + slots + snapshots + retired),
            logs,
            slots,
            snapshots,
            redundancy: zones(role::REDUNDANCY),
            headers: zones(role::HEADER),
            retired,
            reserve: space.free_bytes - space.available_bytes,
            available: space.available_bytes,
        })
    }

    /// What the pool is, and what it has been doing.
    pub fn info(&self) -> Info {
        let engine = self.engine();
        let (volume, superblock, events) =
            (&engine.volume, &engine.volume.superblock, &engine.events);
        let scrubbed = engine.inspect_present(CATALOG, |inode, _| {
            Ok(catalog::facts(inode).flatten().find_map(|fact| match fact {
                Fact::Scrubbed { damaged, dirty_shutdowns } => Some((damaged, dirty_shutdowns)),
                _ => None,
            }))
        });
        let (known_damage, recorded) = scrubbed.ok().flatten().unwrap_or_default();
        let member = |member: usize| {
            let region = engine.region(member);
            MemberInfo {
                path: region.and_then(|region| match &region.device {
                    Device::Path(path) => Some(path.clone()),
                    Device::Memory(_) => None,
                }),
                size: superblock.member_len(member),
                backing: region.map(|region| region.backing),
                numa_node: region.and_then(|region| region.dax()?.numa_node()),
                dirty_shutdowns: region.and_then(|region| region.dax()?.dirty_shutdowns()),
                dirty_shutdowns_recorded: recorded
                    .get(member)
                    .copied()
                    .unwrap_or(superblock.members[member].dirty_shutdowns.get()),
            }
        };
        let failure = volume
            .media
            .has_failed()
            .then(|| format!("{} is read-only because writing to it failed", volume.name()));
        Info {
            uuid: superblock.uuid(),
            label: superblock.label(),
            format_version: superblock.format_version.get(),
            protection: volume.layout.protection,
            chunk_size: superblock.chunk_size.get().into(),
            durability: volume.media.durability(),
            routine: volume.media.routine(),
            members: (0..volume.device_of.len()).map(member).collect(),
            read_only: self.is_read_only(),
            read_only_reason: self.0.damage.clone().or(failure),
            recovered: self.0.recovered,
            buffer_size: engine.buffer.as_ref().map(|buffer| buffer.capacity_bytes()),
            snapshots: engine.snapshots.timeline().snapshots.len(),
            counters: Counters {
                operations: engine.lanes.each().map(|lane| lane.operations).sum(),
                transactions: events.transactions.load(Relaxed),
                logs_cleaned: events.logs_cleaned.load(Relaxed),
                log_pages_freed: events.log_pages_freed.load(Relaxed),
                metadata_repairs: events.metadata_repairs.load(Relaxed),
                data_repairs: events.data_repairs.load(Relaxed),
                unrepairable: events.unrepairable.load(Relaxed),
                dropped_operations: events.dropped_operations.load(Relaxed),
                retired_pages: engine.retired.lock().len() as u64,
                known_damage,
                buffered_bytes: engine.buffer.as_ref().map_or(0, |buffer| buffer.used_bytes()),
                write_backs: events.write_backs.load(Relaxed),
            },
        }
    }
}
