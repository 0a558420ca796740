//! Opening a pool, and rolling one back.

use super::{Opening, Pool, Shared};
use crate::cache::{self, Cache, Cell};
use crate::commit::{Role, Store};
use crate::error::{Errno, PoolError, Result, refuse};
use crate::format::*;
use crate::fs::{Fs, map};
use crate::log::Commits;
use crate::media::Barrier;
use crate::recovery::{self, Facts, Findings, Recovery, checkpoint};
use crate::service::{Engine, retire, snapshot};
use crate::space::{Allocator, Inventory};
use crate::volume::{Repaired, Volume};
use crate::{Device, Escaped, Node, OpenOptions};
use std::sync::Arc;
use zerocopy::FromZeros;

/// All that is learnt from a pool before anything is written to it.
struct Survey {
    volume: Volume,
    commits: Commits,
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
        let abandon = snapshot::abandon_epochs(pool.engine(), after).map_err(Errno::from);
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
        let mut commits = Commits { finished, torn: Vec::new() };
        let facts = match Facts::read(&volume, &commits) {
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
                        &mut commits,
                        !options.read_only,
                        !options.no_threads,
                        cache::budget_for(options.cache) / 2,
                    );
                    (inventory, Some(recovery))
                }
            };
        Ok(Survey { volume, commits, facts, inventory, recovery })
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
                .zip(&self.commits.finished)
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
        if writable && self.volume.superblock.opens >= MAX_OPENS - 1 {
            refuse!(
                Invalid,
                "{name} has been opened for writing {MAX_OPENS} times, which is the limit; \
                 \"pmfs export\" and \"pmfs import\" copy it to a new pool"
            );
        }
        let cannot_write = |errno: Errno| PoolError::io(format_args!("write to {name}"), errno);
        let (superblock, stamps) = match writable {
            true => self.begin_writing().map_err(cannot_write)?,
            false => {
                self.volume.protect();
                (self.volume.superblock, vec![Stamp::new(0, 0)])
            }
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
        let engine = Arc::new(self.into_engine(options, superblock, &stamps));

        for (ino, inode) in findings.loaded.drain(..) {
            let found = engine.cache().with_cell(ino, Cell::lock);
            let (cell, mut place) = found.map_err(|stop| cannot_write(stop.into()))?;
            engine.cache().put(cell, &mut place, inode);
        }
        for (ino, stamp) in &findings.dropped {
            ::log::warn!(
                "{name}: dropped unfinished operation {} of lane {} on inode {ino}",
                stamp.sequence(),
                stamp.lane()
            );
        }
        if writable {
            for address in catalog_repairs {
                engine.volume().note_repair(Repaired::Metadata, address, "the catalog");
            }
            retire::retire_losses(&engine);
            for &ino in &findings.unprotected {
                let protected = engine
                    .run(Role::Housekeeping, |op| map::protect_after_crash(op, Node::any(ino)));
                protected.unwrap_or_else(|_| engine.space().note_leak());
            }
        }

        let dropped_operations = findings.dropped.len() as u64;
        let opening =
            Opening { recovered, dropped_operations, damage, unsealed: findings.unsealed };
        let (jobs, turn, loans, exports, before_snapshot) = Default::default();
        let mut shared = Shared {
            engine,
            jobs,
            atime: options.atime.into(),
            turn,
            loans,
            exports,
            before_snapshot,
            opening,
        };
        if writable && !options.no_threads {
            shared
                .jobs
                .get_mut()
                .start(&shared.engine)
                .map_err(|error| PoolError::io("start a thread", error))?;
        }
        Ok(Pool { shared: Arc::new(shared), role: Role::Caller })
    }

    /// Stacks the layers.
    fn into_engine(
        self,
        options: &OpenOptions,
        superblock: Superblock,
        stamps: &[Stamp],
    ) -> Engine {
        let Survey { volume, commits, facts, inventory, .. } = self;
        let (writable, volume) = (volume.is_writable(), Arc::new(volume));
        let (space, retained) =
            Allocator::new(&volume, inventory, &facts.retired, options.writers_per_device);
        let space = Arc::new(space);
        // Recovery has erased whatever does not count, if it could write.
        let commits = if writable { Commits::default() } else { commits };
        let cache = Cache::new(
            volume.clone(),
            space.clone(),
            commits,
            facts.timeline,
            cache::budget_for(options.cache),
        );
        let store = Store::new(
            volume,
            space,
            cache,
            stamps,
            superblock.opens.get(),
            options.script.clone(),
        );
        let fs = Fs::new(store, options.buffer.filter(|_| writable));
        Engine::new(fs, retained, superblock, !options.no_threads)
    }
}
