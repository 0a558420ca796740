//! Opening a pool, and rolling one back.

use super::{Handle, OpenOptions, Pool, worker};
use crate::buffer::Buffer;
use crate::clean::Chores;
use crate::commit::Lanes;
use crate::engine::{Engine, mode};
use crate::error::{Errno, PoolError, Result, refuse};
use crate::faults::Retired;
use crate::format::*;
use crate::log::Verdict;
use crate::media::{Backing, Barrier};
use crate::os::Process;
use crate::recovery::{self, Facts, Findings, Inventory, Recovery, checkpoint};
use crate::snapshot::Snapshots;
use crate::space::{Allocator, Throttle};
use crate::table::Table;
use crate::time::Clock;
use crate::volume::Volume;
use crate::{Device, Escaped};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use zerocopy::FromZeros;

/// Optane's write bandwidth peaks at about this many threads.
const WRITERS_PER_DEVICE: usize = 4;

/// All that is learnt from a pool before anything is written to it.
struct Survey {
    volume: Volume,
    verdict: Verdict,
    facts: Facts,
    inventory: Inventory,
    /// `None` if the checkpoint served.
    recovery: Option<Recovery>,
}

impl Pool {
    /// Opens a pool from its members, in any order. One dax member finds the others.
    ///
    /// A pool that has lost a log in both mirrors opens read-only, and [`Pool::info`] says why.
    pub fn open(devices: &[Device], options: &OpenOptions) -> Result<Pool, PoolError> {
        Survey::take(devices, options)?.open(options)
    }

    /// Takes a closed pool back to its newest snapshot, which stays.
    pub fn rollback(
        devices: &[Device],
        name: &[u8],
        options: &OpenOptions,
    ) -> Result<(), PoolError> {
        let options =
            &OpenOptions { read_only: false, degraded: false, buffer: None, ..options.clone() };
        let (survey, shown) = (Survey::take(devices, options)?, Escaped(name));
        let (timeline, device) = (&survey.facts.timeline, &devices[0]);
        let Some(after) = timeline.named(name).map(|snapshot| snapshot.epoch) else {
            refuse!(
                NotFound,
                "{device} has no snapshot \"{shown}\"; \"pmfs snapshot list {device}\" shows those it has"
            );
        };
        if let Some(newer) = timeline.snapshots.last().filter(|newest| newest.epoch > after) {
            refuse!(
                Invalid,
                "cannot roll back to \"{shown}\" while the newer snapshot \"{}\" exists; delete that first",
                Escaped(&newer.name)
            );
        }
        let pool = survey.open(options)?;
        let abandon = pool.engine().change_timeline(|op, catalog, timeline| {
            let through = op.advance(catalog, timeline)?;
            op.record(catalog, &Fact::Abandoned { after, through });
            Ok(())
        });
        // DRAM still shows what was abandoned. Recovery sorts that out, and frees its space.
        pool.abandon();
        abandon.map_err(|errno| PoolError::io(format_args!("roll {device} back"), errno))?;
        drop(pool);
        Pool::open(devices, options)?
            .close()
            .map_err(|errno| PoolError::io(format_args!("close {device}"), errno))
    }
}

impl Survey {
    fn take(devices: &[Device], options: &OpenOptions) -> Result<Survey, PoolError> {
        let volume = Volume::open(devices, options)?;
        let finished =
            (0..volume.superblock.lanes.get()).map(|lane| volume.finished_sequence(lane)).collect();
        let mut verdict = Verdict { finished, torn: Vec::new() };
        let facts = match Facts::read(&volume, &verdict) {
            Ok(facts) => facts,
            Err(damage) => refuse!(
                Damaged,
                "the catalog of {0} is damaged: {damage}; run \"pmfs fsck -y {0}\"",
                volume.name()
            ),
        };
        let (inventory, recovery) =
            match checkpoint::read(&volume, &facts).filter(|_| !options.force_recovery) {
                Some(inventory) => (inventory, None),
                None => {
                    let (inventory, recovery) = recovery::scan(
                        &volume,
                        &facts,
                        &mut verdict,
                        !options.read_only,
                        !options.no_threads,
                    );
                    (inventory, Some(recovery))
                }
            };
        Ok(Survey { volume, verdict, facts, inventory, recovery })
    }

    /// Counts the open and drops the checkpoint; then makes the medium agree with the survey.
    fn begin_writing(&self) -> Result<(Superblock, Vec<Stamp>)> {
        let (volume, mut superblock) = (&self.volume, self.volume.superblock);
        superblock.opens = superblock.opens.get().wrapping_add(1).into();
        superblock.checkpoint.zero();
        recovery::adopt_commit_words(volume);
        let superblock = volume.publish(superblock)?;
        if let Some(recovery) = &self.recovery {
            return Ok((superblock, recovery::apply(volume, &recovery.findings)?));
        }
        if !self.facts.repairs.is_empty() {
            self.facts
                .repairs
                .iter()
                .for_each(|repair| volume.write(repair.address, &repair.lines));
            volume.fence(Barrier::Repair)?;
        }
        Ok((
            superblock,
            (0..)
                .zip(&self.verdict.finished)
                .map(|(lane, &finished)| Stamp::new(lane, finished))
                .collect(),
        ))
    }

    fn open(mut self, options: &OpenOptions) -> Result<Pool, PoolError> {
        let name = self.volume.name().to_owned();
        let damage = self.recovery.as_ref().and_then(|recovery| recovery.damage.as_ref());
        let damage = damage.map(|damage| {
            format!("{name} is read-only because {damage}; run \"pmfs fsck -y {name}\"")
        });
        damage.iter().for_each(|damage| ::log::error!("{damage}"));
        let writable = !options.read_only && damage.is_none();
        let cannot_write = |errno: Errno| PoolError::io(format_args!("write to {name}"), errno);
        let (superblock, stamps) = match writable {
            true => self.begin_writing().map_err(cannot_write)?,
            false => (self.volume.superblock, vec![Stamp::new(0, 0)]),
        };
        // A pool that was never opened has no checkpoint either.
        let recovered = self.recovery.is_some()
            && self.volume.superblock.checkpoint.len == 0
            && self.volume.superblock.opens != 0;
        // After a crash, a copy that differs may only have been torn.
        let repairs = self.facts.repairs.iter().filter(|_| self.recovery.is_none());
        let catalog_repairs: Vec<_> = repairs.map(|repair| repair.address).collect();
        let mut findings = match self.recovery.take() {
            Some(recovery) => recovery.findings,
            None => Findings {
                loaded: vec![(CATALOG_INO, self.facts.catalog.clone())],
                ..Findings::default()
            },
        };
        let engine = self.into_engine(options, writable, superblock, &stamps);

        for (ino, inode) in findings.loaded.drain(..) {
            *engine.cell(ino).map_err(cannot_write)?.inode.write() = Some(inode);
        }
        for (ino, stamp) in &findings.dropped {
            ::log::warn!(
                "{name}: dropped unfinished operation {} of lane {} on inode {ino}",
                stamp.sequence(),
                stamp.lane()
            );
        }
        engine.events.dropped_operations.store(findings.dropped.len() as u64, Relaxed);
        if writable {
            for address in catalog_repairs {
                engine.note_repair(address, "the catalog");
            }
        }
        let retired = engine.retired.lock();
        if !retired.all.is_empty() {
            engine.avoid_bad_slots(&retired);
        }
        drop(retired);
        engine.absorb_losses();
        if writable
            && findings.unprotected.iter().any(|&ino| engine.protect_after_crash(ino).is_err())
        {
            engine.needs_recovery.store(true, Relaxed);
        }
        let engine = Arc::new(engine);
        let threads = if writable && !options.no_threads {
            worker::start(&engine)
        } else {
            Ok(Default::default())
        };
        let threads = threads.map_err(|error| PoolError::io("start a thread", error))?.into();
        Ok(Pool(Arc::new(Handle {
            engine,
            threads,
            recovered,
            damage,
            unsealed: findings.unsealed,
            before_snapshot: None.into(),
        })))
    }

    fn into_engine(
        self,
        options: &OpenOptions,
        writable: bool,
        superblock: Superblock,
        stamps: &[Stamp],
    ) -> Engine {
        let Survey { volume, verdict, facts, inventory, .. } = self;
        let space = Allocator::new(&volume, inventory.free, inventory.shares);
        let retired = facts.retired.iter().flat_map(|run| run.pages());
        let retired: std::collections::BTreeSet<_> = retired
            .filter(|page| volume.layout.allocatable_page(page.address().0).is_some())
            .collect();
        if !inventory.counts_retired {
            retired.iter().for_each(|&page| space.retire(page));
        }
        let is_persistent = |region: &crate::media::Region| {
            matches!(region.backing, Backing::DevDax | Backing::FsDax)
                && region.durability().survives_power_cut()
        };
        let writers = options.writers_per_device.unwrap_or(
            if volume.media.regions().iter().any(is_persistent) { WRITERS_PER_DEVICE } else { 0 },
        );
        let timeline = Arc::new(facts.timeline);
        Engine {
            table: Table::new(volume.layout.pages),
            space,
            slots: parking_lot::Mutex::new(inventory.slots).into(),
            lanes: Lanes::new(
                stamps,
                superblock.opens.get(),
                &timeline,
                options.ticking_clock.is_some(),
            ),
            snapshots: Snapshots::new(timeline, inventory.graveyard),
            chores: Chores::new(!options.no_threads, volume.layout.pages).into(),
            buffer: options.buffer.filter(|_| writable).map(Buffer::new),
            throttles: volume
                .device_of
                .iter()
                .filter(|_| writers > 0)
                .map(|_| Throttle::new(writers))
                .collect(),
            clock: options
                .ticking_clock
                .map_or(Clock::Coarse, |start| Clock::Ticking(start.into())),
            verdict: if writable { Verdict::default() } else { verdict },
            process: Process::current(),
            mode: if writable { mode::READ_WRITE } else { mode::READ_ONLY }.into(),
            writable,
            atime: (options.atime as u8).into(),
            watched: false.into(),
            tree_version: AtomicU64::new(0).into(),
            transaction_turn: Default::default(),
            superblock: superblock.into(),
            retired: Retired { for_good: retired.clone(), all: retired }.into(),
            faults: volume.read_faults().into(),
            losses_absorbed: 0.into(),
            loans: Default::default(),
            dropped_leases: Default::default(),
            needs_recovery: false.into(),
            events: Default::default(),
            volume,
        }
    }
}
