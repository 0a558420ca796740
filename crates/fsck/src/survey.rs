//! One pass over a pool: everything that it holds, and everything that is wrong with it.

use crate::catalog::Catalog;
use crate::chain::{Slot, Walker};
use crate::findings::{Findings, Remedy};
use crate::inode::{Inode, Inodes};
use crate::{
    ProblemKind, Report, Status, checkpoint, lanes::Lanes, space::Space, superblock, tree,
};
use pmfs_core::format::*;
use pmfs_core::raw::Volume;
use std::ops::Range;

pub struct Survey {
    pub findings: Findings,
    pub catalog: Catalog,
    pub catalog_inode: Inode,
    /// Every other slot that has a head.
    pub inodes: Inodes,
    pub space: Space,
    /// The references that only snapshots see.
    pub graves: Vec<(Page, Range<Epoch>)>,
    pub superblock_is_damaged: bool,
    /// A repair counts as an open, and takes its generations and identities from here.
    pub opens: u64,
    identities: u64,
    /// The inodes and the directories of the present tree.
    counts: (u64, u64),
}

impl Survey {
    pub fn of(volume: &Volume, progress: &mut dyn FnMut(u64, u64)) -> Survey {
        let survey = Survey::with_groups(volume, &[], progress);
        // Whatever is missing may lie in a group that the catalog has lost.
        let searched = survey.findings.salvages.then(|| survey.catalog.unlisted_groups(volume));
        match searched {
            Some(groups) if !groups.is_empty() => Survey::with_groups(volume, &groups, progress),
            _ => survey,
        }
    }

    fn with_groups(
        volume: &Volume,
        unlisted: &[Group],
        progress: &mut dyn FnMut(u64, u64),
    ) -> Survey {
        let mut meter = Meter { progress, done: 0, total: 0 };
        let mut survey = Survey::read_logs(volume, unlisted, &mut meter);
        survey.check_counters(volume);
        survey.check_pages(volume, &mut meter);
        survey.counts = tree::check(&mut survey, volume, &mut meter);
        if superblock::is_closed(&volume.superblock) && !survey.findings.rewrites {
            checkpoint::check(&mut survey, volume);
        }
        (meter.progress)(meter.total, meter.total);
        survey
    }

    fn read_logs(volume: &Volume, unlisted: &[Group], meter: &mut Meter<'_>) -> Survey {
        let mut findings = Findings::default();
        let superblock_is_damaged = superblock::check(volume, &mut findings);
        let (mut walker, mut lanes) = (Walker::new(volume), Lanes::read(volume));
        let mut read = |slot: Slot, findings: &mut Findings| {
            let inode = Inode::read(volume, &mut walker, &mut lanes, slot, findings);
            // These two get a new log if theirs is lost.
            inode.or_else(|| (slot.ino <= CATALOG_INO).then(|| Inode::new(slot, slot.ino)))
        };

        let first_group = volume.layout.first_group();
        let mut inodes = Inodes::new();
        let mut read_group = |group, inodes: &mut Inodes, findings: &mut Findings| {
            let found = Slot::all_in(group).filter_map(|slot| read(slot, findings));
            inodes.extend(found.map(|inode| (inode.slot.ino, inode)));
        };
        read_group(first_group, &mut inodes, &mut findings);
        let mut catalog_inode = inodes.remove(&CATALOG_INO).expect("it was read or made");
        let mut catalog = Catalog::parse(&catalog_inode.log.entries, &volume.layout, &mut findings);
        for &group in unlisted {
            let at = group.pages.first.address().0;
            let what = format!("the slot group at {at:#x} is not in the catalog");
            catalog.amend(what, Remedy::Rewrite("add it"), &mut findings);
            catalog.add_group(group);
        }
        let size = |group: &Group| group.pages.count as usize * PAGE_SIZE;
        meter.expect(catalog.groups.values().map(size).sum());
        for group in catalog.groups.values() {
            read_group(*group, &mut inodes, &mut findings);
            meter.advance(size(group));
        }

        for inode in inodes.values_mut().chain([&mut catalog_inode]) {
            inode.settle(volume, &lanes, &mut findings);
        }
        lanes.check(volume, &mut findings);
        Survey {
            findings,
            catalog,
            catalog_inode,
            inodes,
            space: Space::new(&volume.layout),
            graves: Vec::new(),
            superblock_is_damaged,
            opens: volume.superblock.opens.get(),
            identities: 0,
            counts: (0, 0),
        }
    }

    /// An epoch or an identity that is in use must never be handed out again.
    fn check_counters(&mut self, volume: &Volume) {
        let epochs =
            self.inodes.values().flat_map(|inode| &inode.log.entries).map(|entry| entry.epoch);
        let newest = epochs.filter(|&epoch| epoch <= Epoch::LAST).max();
        self.catalog.reach(newest.unwrap_or_default(), &mut self.findings);

        let all = self.inodes.values().chain([&self.catalog_inode]);
        let newest = all.map(Inode::newest_open).max().unwrap_or(0);
        if !(newest..1 << 63).contains(&volume.superblock.opens.get()) {
            let what =
                format!("the count of opens is {}, but the newest in use is {newest}", self.opens);
            self.findings.add(ProblemKind::Superblock, None, what, Remedy::Rewrite("correct it"));
            self.opens = newest;
        }
        self.opens += 1;
    }

    pub fn new_identity(&mut self) -> u64 {
        self.identities += 1;
        self.opens << IDENTITY_SHIFT | self.identities
    }

    /// Puts an inode with an empty log in a free slot, if need be in a new group.
    pub fn create_inode(&mut self, volume: &Volume) -> Option<u64> {
        let listed = self.catalog.groups.values().copied();
        let mut slots =
            [volume.layout.first_group()].into_iter().chain(listed).flat_map(Slot::all_in);
        let free =
            slots.find(|slot| slot.ino > CATALOG_INO && !self.inodes.contains_key(&slot.ino));
        let slot = free.or_else(|| {
            let pages = Run::single(self.space.take_run(volume, 1, Page(volume.layout.pages))?);
            let group = Group { pages, mirror: self.space.take_mirror(volume, pages)? };
            self.catalog.add_group(group);
            self.catalog.changed = true;
            Slot::all_in(group).next()
        })?;
        let inode = Inode::new(slot, self.new_identity());
        self.inodes.insert(slot.ino, inode);
        Some(slot.ino)
    }

    pub fn report(&self, volume: &Volume) -> Report {
        let pages: u64 = volume.layout.allocatable().map(|zone| u64::from(zone.pages.count)).sum();
        Report {
            status: if self.findings.problems.is_empty() { Status::Clean } else { Status::Damaged },
            uuid: volume.superblock.uuid(),
            label: volume.superblock.label(),
            needs_recovery: !superblock::is_closed(&volume.superblock),
            inodes: self.counts.0,
            directories: self.counts.1,
            snapshots: self.catalog.snapshots.len() as u64,
            total_bytes: pages * PAGE_SIZE as u64,
            used_bytes: self.space.used * PAGE_SIZE as u64,
            problems: self.findings.problems.clone(),
            unlisted_problems: self.findings.unlisted,
        }
    }
}

/// Tells the caller how far the survey has come.
pub struct Meter<'a> {
    progress: &'a mut dyn FnMut(u64, u64),
    done: u64,
    total: u64,
}

impl Meter<'_> {
    const STEP: u64 = 4 << 20;

    pub fn expect(&mut self, bytes: usize) {
        self.total += bytes as u64;
    }

    /// Counts work that could not be foreseen.
    pub fn add(&mut self, bytes: usize) {
        self.expect(bytes);
        self.advance(bytes);
    }

    pub fn advance(&mut self, bytes: usize) {
        self.done += bytes as u64;
        if self.done % Meter::STEP < bytes as u64 {
            (self.progress)(self.done, self.total);
        }
    }
}
