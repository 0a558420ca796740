//! What a pool tells about itself.
#![allow(missing_docs, reason = "most fields are explained by their names")]

use crate::error::{Errno, Result};
use crate::format::{Fact, PAGE, SLOT_SIZE, role};
use crate::inode::Detail;
use crate::recovery::facts_in;
use crate::service::{CATALOG, clean, snapshot};
use crate::{Backing, Durability, Node, Pool, Protection, QuotaInfo, Routine, Time};
use std::path::PathBuf;

/// As `statfs` gives it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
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
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Usage {
    pub data: u64,
    pub logs: u64,
    pub slots: u64,
    /// Data that only snapshots hold.
    pub snapshots: u64,
    /// Twins and parity.
    pub redundancy: u64,
    pub headers: u64,
    /// Space of a mirrored pool for whose twins no other member has room.
    pub unpaired: u64,
    pub retired: u64,
    pub reserve: u64,
    pub available: u64,
}

/// A pool's identity and state.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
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
    pub unpaired_bytes: u64,
    /// When the last complete scrub ended.
    pub last_scrub: Option<Time>,
    /// Since then: damage that could not be repaired, and stores through a mount's maps that were
    /// lost with nobody to tell.
    pub unrepaired: u64,
    pub lost_stores: u64,
    pub counters: Counters,
    #[serde(default)]
    pub writable_maps: Vec<WritableMap>,
    #[serde(default)]
    pub quotas: Vec<QuotaInfo>,
}

/// Bytes of a file that are stored to in place. Writing to them, or a snapshot, gives `EBUSY`.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct WritableMap {
    pub ino: u64,
    pub bytes: std::ops::Range<u64>,
    /// The process that asked for it, for people. `None` if that has the pool open.
    pub holder: Option<String>,
}

impl WritableMap {
    /// Who has it.
    pub fn holder_in_words(&self) -> &str {
        self.holder.as_deref().unwrap_or("the program that serves the pool")
    }
}

impl Info {
    /// Whether every operation that has returned survives a power cut.
    pub fn survives_power_cut(&self) -> bool {
        self.durability.survives_power_cut() && self.buffer_size.is_none()
    }

    /// For sending: that takes only UTF-8 paths, and these are for people to read. Names within the
    /// pool are left out.
    pub fn make_portable(&mut self) {
        self.quotas.iter_mut().for_each(|quota| quota.path.clear());
        for path in self.members.iter_mut().filter_map(|member| member.path.as_mut()) {
            *path = path.to_string_lossy().into_owned().into();
        }
    }

    /// Whether only a sync of the whole pool brings a change to its disk.
    pub fn needs_sync_all(&self) -> bool {
        self.durability == Durability::Process
            && self.members.iter().any(|member| member.backing == Some(Backing::Disk))
    }

    /// What the pool survives, for people.
    pub fn guarantee(&self) -> String {
        let mut words = self.durability.describe().to_owned();
        if let Some(why) = self.members.iter().find_map(|member| member.volatility.as_ref()) {
            words = format!("{words} ({why})");
        }
        match self.buffer_size {
            Some(_) => format!("any crash loses buffered writes; what has been synced {words}"),
            None => words,
        }
    }
}

/// One device of a pool.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct MemberInfo {
    pub path: Option<PathBuf>,
    pub size: u64,
    /// `None` if it is missing.
    pub backing: Option<Backing>,
    pub numa_node: Option<u32>,
    /// Its NVDIMMs' count now, and as of mkfs or the last complete scrub.
    pub dirty_shutdowns: Option<u64>,
    pub dirty_shutdowns_recorded: u64,
    /// What its NVDIMMs failed to do around the last shutdown, unless a scrub has run since.
    pub failures: Vec<String>,
    /// Why it would not survive a power cut.
    pub volatility: Option<String>,
    /// In a mirrored pool of several members: losing it would lose both copies of something.
    pub holds_both_copies: bool,
    /// Over its whole life: damaged copies that were found, and that were mended.
    pub errors: u64,
    pub repairs: u64,
    pub repairs_since_clean_scrub: u64,
}

/// Counts since the pool was opened, unless said otherwise.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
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
    /// The DRAM that inodes and snapshot views take now, and their budget.
    #[serde(default)]
    pub cache_bytes: u64,
    #[serde(default)]
    pub cache_limit: u64,
    /// By callers, and not through maps.
    #[serde(default)]
    pub bytes_read: u64,
    #[serde(default)]
    pub bytes_written: u64,
}

impl Pool {
    /// The free space, after what only waits to be freed has been. A forked child has none.
    pub fn space(&self) -> Space {
        let engine = self.engine();
        if !engine.volume().is_ours() {
            return Space::default();
        }
        if engine.volume().may_write() {
            clean::tidy(engine, false);
        }
        let ((free, available), slots) =
            (engine.space().free_and_available(), engine.space().slots());
        let copies = if engine.volume().layout.protection == Protection::Mirror { 1 } else { 2 };
        let room = available * PAGE / (copies * SLOT_SIZE as u64);
        Space {
            total_bytes: engine.space().total() * PAGE,
            free_bytes: free * PAGE,
            available_bytes: available * PAGE,
            inodes: slots.total() - 1 + room,
            free_inodes: slots.free() + room,
        }
    }

    /// The space by use. It reads every log that is not loaded.
    pub fn usage(&self) -> Result<Usage> {
        let (engine, space) = (self.engine(), self.space());
        engine.volume().require_open()?;
        let (layout, groups) = (&engine.volume().layout, engine.space().slots().taken());
        let copies = if layout.protection == Protection::Mirror { 1 } else { 2 };
        let mut segments = 0;
        for slot in groups.iter().copied().flatten() {
            match engine.cache().inspect_present(Node::any(slot.ino), Detail::Attributes, |inode| {
                Ok(inode.log.segments().len() as u64)
            }) {
                Ok(count) => segments += count,
                Err(Errno::ESTALE | Errno::EIO) => {}
                Err(errno) => return Err(errno),
            }
        }
        let is_sole = |page| engine.space().shares().references(page) == 1;
        let snapshots = snapshot::retained(engine)
            .iter()
            .flat_map(|(_, holding)| &holding.pages)
            .filter(|page| is_sole(**page))
            .count() as u64
            * PAGE;
        let retired = engine.space().retired().all.iter().filter(|&&page| is_sole(page)).count()
            as u64
            * PAGE;
        let slot_pages = groups.iter().skip(1).map(|taken| u64::from(taken.group.pages.count));
        let (logs, slots) = (segments * copies * PAGE, slot_pages.sum::<u64>() * copies * PAGE);
        Ok(Usage {
            data: (space.total_bytes - space.free_bytes)
                .saturating_sub(logs + slots + snapshots + retired),
            logs,
            slots,
            snapshots,
            redundancy: layout.bytes_in(role::REDUNDANCY),
            headers: layout.bytes_in(role::HEADER),
            unpaired: layout.bytes_in(role::UNPAIRED),
            retired,
            reserve: space.free_bytes - space.available_bytes,
            available: space.available_bytes,
        })
    }

    /// What the pool is, and what it has been doing. A forked child learns only the former: its
    /// locks may be held by threads that it does not have.
    pub fn info(&self) -> Info {
        let engine = self.engine();
        let (volume, superblock) = (engine.volume(), &engine.volume().superblock);
        let mut info = Info {
            uuid: superblock.uuid(),
            label: superblock.label(),
            format_version: superblock.format_version.get(),
            protection: volume.layout.protection,
            chunk_size: superblock.chunk_size.get().into(),
            durability: volume.media.durability(),
            routine: volume.media.routine(),
            members: (0..volume.shape().members.len())
                .map(|member| self.describe(member))
                .collect(),
            read_only: self.is_read_only(),
            read_only_reason: Some(
                "the pool belongs to the process that this one was forked from".into(),
            ),
            recovered: self.shared.opening.recovered,
            buffer_size: engine.fs().buffer().map(|buffer| buffer.capacity_bytes()),
            snapshots: 0,
            unpaired_bytes: volume.layout.bytes_in(role::UNPAIRED),
            last_scrub: None,
            unrepaired: 0,
            lost_stores: 0,
            counters: Counters::default(),
            writable_maps: Vec::new(),
            quotas: Vec::new(),
        };
        if engine.volume().is_ours() {
            let failure = volume
                .media
                .failure()
                .map(|why| format!("{} is read-only because {why}", volume.name()));
            info.read_only_reason = self.shared.opening.damage.clone().or(failure);
            self.reclaim_exports();
            info.writable_maps = self.writable_maps();
            info.quotas = self.quotas();
            self.add_history(&mut info);
        }
        info
    }

    /// How many operations have been committed since the pool was opened.
    pub fn count_operations(&self) -> u64 {
        self.engine().store().lanes().map(|lane| lane.operations()).sum()
    }

    fn describe(&self, member: usize) -> MemberInfo {
        let volume = self.engine().volume();
        let superblock = &volume.shape().superblock;
        let is_exposed = volume.layout.has_both_copies_on(member)
            || volume.layout.zones.iter().any(|zone| zone.is_stale && zone.member == member);
        let info = MemberInfo {
            size: superblock.member_len(member),
            dirty_shutdowns_recorded: superblock.members[member].dirty_shutdowns.get(),
            holds_both_copies: superblock.members().len() > 1 && is_exposed,
            ..MemberInfo::default()
        };
        let Some(region) = volume.region_of(member) else { return info };
        MemberInfo {
            path: region.device.path(),
            backing: Some(region.backing),
            numa_node: region.hardware.numa_node,
            dirty_shutdowns: region.hardware.dirty_shutdowns(),
            failures: region.hardware.failures().into_iter().map(String::from).collect(),
            volatility: region.hardware.volatility.map(String::from),
            ..info
        }
    }

    fn add_history(&self, info: &mut Info) {
        let engine = self.engine();
        let scrubbed = engine.cache().inspect_present(CATALOG, Detail::Attributes, |inode| {
            Ok(facts_in(inode).flatten().find_map(|fact| match fact {
                Fact::Scrubbed { damaged, dirty_shutdowns } => Some((damaged, dirty_shutdowns)),
                _ => None,
            }))
        });
        let (known_damage, recorded) = scrubbed.ok().flatten().unwrap_or_default();
        let log = engine.volume().faults();
        let faults = log.record;
        for (index, (member, counts)) in info.members.iter_mut().zip(faults.members).enumerate() {
            if let Some(&recorded) = recorded.get(index) {
                member.dirty_shutdowns_recorded = recorded;
            }
            if faults.last_scrub > crate::os::boot_time() {
                member.failures.clear();
            }
            member.errors = counts.errors.get();
            member.repairs = counts.repairs.get();
            member.repairs_since_clean_scrub =
                member.repairs.saturating_sub(counts.repairs_at_clean_scrub.get());
        }
        info.snapshots = engine.cache().timeline().snapshots.len();
        info.last_scrub =
            (faults.last_scrub != 0).then(|| Time::from_nanos(faults.last_scrub.get()));
        info.unrepaired = faults.unrepaired.get();
        info.lost_stores = faults.lost_stores.get();
        let (cleaned, buffer) = (clean::totals(engine), engine.fs().buffer());
        let (cache_bytes, cache_limit) = engine.cache().usage();
        let retired_pages = engine.space().retired().for_good.len() as u64;
        info.counters = Counters {
            operations: self.count_operations(),
            transactions: engine.store().lanes().map(|lane| lane.transactions()).sum(),
            logs_cleaned: cleaned.logs,
            log_pages_freed: cleaned.pages_freed,
            metadata_repairs: log.metadata_repairs,
            data_repairs: log.data_repairs,
            unrepairable: log.unrepairable,
            dropped_operations: self.shared.opening.dropped_operations,
            retired_pages,
            known_damage,
            buffered_bytes: buffer.map_or(0, |buffer| buffer.used_bytes()),
            write_backs: buffer.map_or(0, |buffer| buffer.write_backs()),
            cache_bytes: cache_bytes as u64,
            cache_limit: cache_limit as u64,
            bytes_read: engine.store().bytes_read().total(),
            bytes_written: engine.store().bytes_written().total(),
        };
    }
}
