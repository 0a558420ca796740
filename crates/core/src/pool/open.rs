//! Opening a pool, and rolling one back.

use super::succession::{Inheritance, InterimRecord};
use super::{Opening, Pool, Shared};
use crate::cache::{self, Cache, Cell};
use crate::commit::{Role, Store};
use crate::error::{Errno, PoolError, Result, refuse};
use crate::format::*;
use crate::fs::{Fs, map};
use crate::inode::{Detail, Inode};
use crate::log::Commits;
use crate::media::Barrier;
use crate::recovery::{self, Brief, Facts, Findings, Recovery, checkpoint};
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
    inheritance: Option<Inheritance>,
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
        let options = &OpenOptions { read_only: false, buffer: None, ..options.clone() };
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
        let keeper = options.keeper.as_deref();
        let mut inheritance = keeper.map(Inheritance::from).transpose()?.flatten();
        let volume =
            Volume::open_after(inheritance.as_ref().map(|it| &it.legacy), devices, options)?;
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
        let interim = inheritance.as_ref().and_then(|it| it.interim.as_ref());
        let root = interim.map_or(volume.superblock.checkpoint, InterimRecord::checkpoint);
        let (inventory, recovery) = match checkpoint::read(&volume, root, &facts)
            .filter(|_| !options.force_recovery)
        {
            Some(inventory) => (inventory, None),
            None => {
                inheritance.iter_mut().for_each(|it| it.interim = None);
                let heir = keeper.zip(inheritance.as_ref());
                let is_pinned = |ino| {
                    heir.is_some_and(|(keeper, it)| keeper.is_pinned(ino) || it.has_lease_on(ino))
                };
                let brief = Brief {
                    adopts: !options.read_only,
                    has_threads: !options.no_threads,
                    memory: cache::budget_for(options.cache) / 2,
                    is_pinned: &is_pinned,
                };
                let (inventory, recovery) = recovery::scan(&volume, &facts, &mut commits, brief);
                (inventory, Some(recovery))
            }
        };
        if let Some(keeper) = keeper.filter(|_| inheritance.is_some()) {
            keeper.settle(&|receipt| match &recovery {
                Some(recovery) => recovery.findings.has_kept(Stamp(receipt.stamp)),
                None => commits.is_finished(Stamp(receipt.stamp)),
            });
        }
        Ok(Survey { volume, commits, facts, inventory, recovery, inheritance })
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
        let has_read_logs = self.recovery.is_some();
        let mut findings = match self.recovery.take() {
            Some(recovery) => recovery.findings,
            None => Findings {
                loaded: vec![(CATALOG_INO, self.facts.catalog.clone())],
                ..Findings::default()
            },
        };
        let mut inheritance = self.inheritance.take();
        let engine = Arc::new(self.into_engine(options, superblock, &stamps));
        if let Some(inheritance) = &mut inheritance {
            carry_over(&engine, inheritance, &mut findings).map_err(cannot_write)?;
        }
        for (ino, inode) in findings.loaded.drain(..) {
            install(&engine, ino, inode).map_err(cannot_write)?;
        }
        for (ino, stamp) in &findings.dropped {
            ::log::warn!(
                "{name}: dropped unfinished operation {} of lane {} on inode {ino}",
                stamp.sequence(),
                stamp.lane()
            );
        }
        let opening = Opening {
            recovered,
            dropped_operations: findings.dropped.len() as u64,
            damage,
            unsealed: findings.unsealed,
            orphans: findings.orphans.into(),
        };
        let (jobs, turn, loans, exports, device_work, before_snapshot) = Default::default();
        let atime = options.atime.into();
        let shared = Shared {
            engine,
            jobs,
            atime,
            turn,
            loans,
            exports,
            device_work,
            before_snapshot,
            quota_work: Default::default(),
            quota_paths: Default::default(),
            receiving: Default::default(),
            addresses: Default::default(),
            opening,
        };
        let pool = Pool { shared: Arc::new(shared), role: Role::Caller };

        let start = || {
            pool.take_up(inheritance).map_err(cannot_write)?;
            if writable {
                mend(pool.engine(), &catalog_repairs, &findings.unprotected);
            }
            if writable && !options.no_threads {
                let started = pool.shared.jobs.lock().start(&pool.shared.engine);
                started.map_err(|error| PoolError::io("start a thread", error))?;
            }
            Ok::<_, PoolError>(())
        };
        // Closing would end what a predecessor's users still hold.
        start().inspect_err(|_| pool.abandon())?;
        if writable {
            pool.resume_quotas(has_read_logs);
        }
        pool.engine().volume().media.regions().iter().for_each(|region| region.set_kept(false));
        Ok(pool)
    }

    /// Stacks the layers.
    fn into_engine(
        self,
        options: &OpenOptions,
        superblock: Superblock,
        stamps: &[Stamp],
    ) -> Engine {
        let Survey { volume, commits, facts, mut inventory, .. } = self;
        let last_changes = std::mem::take(&mut inventory.last_changes);
        let (writable, volume) = (volume.is_writable(), Arc::new(volume));
        let (space, retained) = Allocator::new(
            &volume,
            inventory,
            &facts.retired,
            &facts.quotas,
            options.writers_per_device,
        );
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
        last_changes.into_iter().for_each(|(block, epoch)| cache.note_change(block, epoch));
        let store = Store::new(
            volume,
            space,
            cache,
            stamps,
            superblock.opens.get(),
            options.script.clone(),
        );
        let fs = Fs::new(store, options.buffer.filter(|_| writable));
        Engine::new(fs, retained, !options.no_threads)
    }
}

impl Pool {
    fn take_up(&self, inheritance: Option<Inheritance>) -> Result<()> {
        if let Some(Inheritance { legacy, mut exports, .. }) = inheritance {
            // Nothing is in the way of a writable map where nothing else is written.
            exports.retain(|export| export.lease.is_none() || self.engine().volume().may_write());
            exports
                .into_iter()
                .try_for_each(|export| self.inherit_export(export, &legacy.locks))?;
        }
        let volume = self.engine().volume();
        volume.tell_keeper(&volume.latest())
    }
}

/// Adds what a predecessor knew to what the pool says, before anything is allocated.
fn carry_over(
    engine: &Engine,
    inheritance: &mut Inheritance,
    findings: &mut Findings,
) -> Result<()> {
    let Some(InterimRecord { orphans, mut unsealed, .. }) = inheritance.interim.take() else {
        let lent = inheritance.exports.iter().flat_map(|export| &export.runs);
        lent.flat_map(|run| run.pages()).for_each(|page| engine.space().claim(page));
        return Ok(());
    };
    for &ino in &orphans {
        findings
            .loaded
            .push((ino, engine.cache().read_inode(ino, Epoch::LAST, Detail::Everything)?));
    }
    findings.orphans = orphans;
    unsealed.sort_unstable();
    findings.unsealed = engine.space().slots().taken();
    findings.unsealed.retain(|slots| unsealed.binary_search(&slots.group.block()).is_ok());
    Ok(())
}

/// Puts an inode into the cache. One without a name gets a pin.
fn install(engine: &Engine, ino: u64, mut inode: Inode) -> Result<()> {
    let (cell, mut place) = engine.cache().with_cell(ino, Cell::lock)?;
    if inode.links() == 0 {
        engine.cache().pins(ino).pin();
        engine.cache().pins(ino).orphan();
        inode.extras_mut().linkable = inode.life.is_empty();
    }
    engine.cache().put(cell, &mut place, inode);
    Ok(())
}

/// Records the catalog's repairs and the bad memory, and protects the files that were mapped.
fn mend(engine: &Engine, catalog_repairs: &[Address], unprotected: &[u64]) {
    for &address in catalog_repairs {
        engine.volume().note_repair(Repaired::Metadata, address, "the catalog");
    }
    retire::retire_losses(engine);
    for &ino in unprotected {
        let protected =
            engine.run(Role::Housekeeping, |op| map::protect_after_crash(op, Node::any(ino)));
        protected.unwrap_or_else(|_| engine.space().note_leak());
    }
}
