//! Snapshots. Taking one only ends the current epoch.
//!
//! Birth and death belong to a reference to a page, not to the page. A reference that dies while a
//! snapshot sees it goes to the graveyard, and keeps its count until the last such snapshot is gone.

mod timeline;
mod view;

pub use timeline::{Graveyard, Snapshot, Timeline};

use crate::catalog::CATALOG;
use crate::commit::{Held, Op};
use crate::engine::Engine;
use crate::error::{Errno, Result, require};
use crate::format::{Epoch, Fact, PAGE_SIZE, Page};
use crate::index::Inode;
use crate::space::Claim;
use crate::table::Flag;
use crate::{Pool, Time};
use parking_lot::{Mutex, MutexGuard, RwLock};
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// A snapshot, as listed.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct SnapshotInfo {
    /// Its name under `.snapshots`.
    pub name: Vec<u8>,
    /// When it was taken.
    pub created: Time,
    /// The file data that deleting it would free.
    pub exclusive_bytes: u64,
}

#[derive(Default)]
pub struct Snapshots {
    /// Changes only while every lane is held. Each lane has a copy.
    timeline: Mutex<Arc<Timeline>>,
    /// Also serializes administration. The lanes keep the latest arrivals.
    graveyard: Mutex<Graveyard>,
    /// Held by whoever reads a snapshot's pages, so that deletion can wait them out.
    pub gate: RwLock<()>,
    pub views: Mutex<view::ViewCache>,
    directory: Mutex<Option<(Arc<Timeline>, Arc<Inode>)>>,
    /// Writable maps, whose stores no snapshot could freeze. One is added only under a lane.
    pub leases: Mutex<Vec<crate::map::Lease>>,
}

impl Snapshots {
    pub fn new(timeline: Arc<Timeline>, graveyard: Graveyard) -> Snapshots {
        Snapshots { timeline: timeline.into(), graveyard: graveyard.into(), ..Snapshots::default() }
    }

    pub fn timeline(&self) -> Arc<Timeline> {
        self.timeline.lock().clone()
    }
}

impl Engine {
    /// The whole graveyard. While it is held, no snapshot comes or goes.
    pub fn graveyard(&self) -> MutexGuard<'_, Graveyard> {
        let mut graveyard = self.snapshots.graveyard.lock();
        for mut lane in self.lanes.each() {
            let arrivals = std::mem::take(&mut lane.graveyard);
            drop(lane);
            graveyard.absorb(arrivals);
        }
        graveyard
    }

    /// Commits a change to the timeline while no other operation is between its lane and its end.
    pub fn change_timeline(
        &self,
        change: impl Fn(&mut Op<'_>, Held, &mut Timeline) -> Result<()>,
    ) -> Result<()> {
        require(self.accepts_changes(), Errno::EROFS)?;
        self.maintain(|op| {
            let catalog = op.lock_any(CATALOG)?;
            let mut lanes: Vec<_> = op.engine.lanes.each().collect();
            require(self.may_write(), Errno::EROFS)?;
            op.lane = lanes.pop();
            let mut timeline = Timeline::clone(&self.snapshots.timeline());
            change(op, catalog, &mut timeline)?;
            op.commit()?;
            let timeline = Arc::new(timeline);
            lanes.iter_mut().chain(&mut op.lane).for_each(|lane| lane.timeline = timeline.clone());
            *self.snapshots.timeline.lock() = timeline;
            Ok(())
        })
    }

    /// Frees what no snapshot sees any more.
    fn sweep(&self, graveyard: &mut Graveyard) {
        let timeline = self.snapshots.timeline();
        self.space.release(
            graveyard.pages.extract_if(.., |(_, life)| !timeline.sees(life)).map(|(page, _)| page),
        );
        for (ino, _) in graveyard.inodes.extract_if(.., |(_, life)| !timeline.sees(life)) {
            let read = self.cell(ino).and_then(|cell| {
                let _lock = cell.inode.write();
                cell.set(Flag::Dead);
                self.read_inode(ino, Epoch(0))
            });
            match read {
                Ok(inode) => self.lanes.take().condemn(self, inode.log.slot(ino), inode.log),
                Err(_) => self.needs_recovery.store(true, Relaxed),
            }
        }
    }
}

impl Op<'_> {
    /// Ends the current epoch, and returns it.
    pub fn advance(&mut self, catalog: Held, timeline: &mut Timeline) -> Result<Epoch> {
        let ended = timeline.epoch;
        require(ended < Epoch::LAST, Errno::EOVERFLOW)?;
        timeline.epoch = Epoch(ended.0 + 1);
        self.record(catalog, &Fact::Epoch(timeline.epoch));
        Ok(ended)
    }
}

impl Pool {
    /// Takes a snapshot. Fails with `EBUSY` while a writable map exists.
    pub fn create_snapshot(&self, name: &[u8]) -> Result<()> {
        let engine = self.engine();
        crate::ops::require_name(name)?;
        engine.require_open()?;
        self.prepare_for_snapshot()?;
        let _unbuffered = engine.bypass_buffer()?;
        engine.change_timeline(|op, catalog, timeline| {
            require(timeline.named(name).is_none(), Errno::EEXIST)?;
            require(engine.snapshots.leases.lock().is_empty(), Errno::EBUSY)?;
            op.claim = Claim::Exchange;
            let snapshot = Snapshot {
                epoch: op.advance(catalog, timeline)?,
                created: engine.clock.now(),
                name: name.into(),
            };
            op.record(catalog, &snapshot.fact());
            timeline.snapshots.push(snapshot);
            Ok(())
        })
    }

    /// Deletes a snapshot, and frees what only it held.
    pub fn delete_snapshot(&self, name: &[u8]) -> Result<()> {
        let engine = self.engine();
        require(engine.accepts_changes(), Errno::EROFS)?;
        let mut graveyard = engine.graveyard();
        engine.change_timeline(|op, catalog, timeline| {
            let snapshot = timeline.named(name).ok_or(Errno::ENOENT)?.clone();
            op.retract(catalog, &snapshot.fact());
            timeline.snapshots.retain(|other| other.epoch != snapshot.epoch);
            op.moves_tree = true;
            Ok(())
        })?;
        drop(engine.snapshots.gate.write());
        engine
            .lanes
            .each()
            .for_each(|mut lane| graveyard.absorb(std::mem::take(&mut lane.graveyard)));
        engine.sweep(&mut graveyard);
        *engine.snapshots.views.lock() = view::ViewCache::default();
        Ok(())
    }

    /// The snapshots, oldest first.
    pub fn snapshots(&self) -> Vec<SnapshotInfo> {
        let engine = self.engine();
        if engine.require_open().is_err() {
            return Vec::new();
        }
        let graveyard = engine.graveyard();
        let timeline = engine.snapshots.timeline();
        // A page goes with a snapshot if that one alone sees every reference to it.
        let (mut pages, mut shared) =
            (HashMap::<Epoch, u64>::new(), HashMap::<(Page, Epoch), u64>::new());
        for (page, life) in &graveyard.pages {
            let [only] = timeline.witnesses(life) else { continue };
            let references = engine.space.shares.references(*page);
            let seen = if references == 1 {
                &mut 0
            } else {
                shared.entry((*page, only.epoch)).or_default()
            };
            *seen += 1;
            *pages.entry(only.epoch).or_default() += u64::from(*seen == references);
        }
        let info = |snapshot: &Snapshot| SnapshotInfo {
            name: snapshot.name.to_vec(),
            created: Time::from_nanos(snapshot.created),
            exclusive_bytes: pages.get(&snapshot.epoch).map_or(0, |pages| pages * PAGE_SIZE as u64),
        };
        timeline.snapshots.iter().map(info).collect()
    }
}
