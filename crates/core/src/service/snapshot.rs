//! Snapshots. Taking one only ends the current epoch.
//!
//! Birth and death belong to a reference to a page, not to the page. A reference that dies while a
//! snapshot sees it is retained, and keeps its count until the last such snapshot is gone.

use super::catalog;
use super::catalog::{CATALOG, Edit};
use super::{Engine, write_back};
use crate::Time;
use crate::cache::Cell;
use crate::commit::Role;
use crate::error::{Attempt, Errno, Result, require};
use crate::format::SnapshotId;
use crate::format::{Epoch, Fact, PAGE, Page};
use crate::fs::Op;
use crate::fs::reserve;
use crate::inode::{Detail, Snapshot, Timeline};
use crate::space::{Holdings, Reserve};
use parking_lot::MutexGuard;
use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::sync::Arc;

/// A snapshot, as listed.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct SnapshotInfo {
    /// Its name under `.snapshots`.
    pub name: Vec<u8>,
    /// When it was taken.
    pub created: Time,
    /// The file data that deleting it would free.
    pub exclusive_bytes: u64,
}

/// All that only snapshots hold. No snapshot is deleted while this is.
pub fn retained(engine: &Engine) -> MutexGuard<'_, Holdings> {
    let mut retained = engine.retained.lock();
    collect(engine, &mut retained);
    retained
}

fn collect(engine: &Engine, retained: &mut Holdings) {
    for mut lane in engine.store().lanes() {
        let arrivals = std::mem::take(lane.retained());
        drop(lane);
        retained.add(arrivals);
    }
}

/// Commits a change to the timeline while no other operation is between its lane and its end.
fn change_timeline(
    engine: &Engine,
    stage: impl Fn(&mut Edit<'_, '_>, &mut Timeline) -> Result<()>,
) -> Attempt<()> {
    engine.run(Role::Caller, |op| {
        let catalog = op.lock_any(CATALOG)?;
        op.change.reserve = reserve::for_removal(op.shortage());
        op.context.change_timeline(|context, timeline| {
            stage(&mut Edit { change: &mut op.change, catalog }, timeline)?;
            op.change.commit(context)
        })
    })
}

/// Ends the current epoch, and returns it.
fn advance(edit: &mut Edit<'_, '_>, timeline: &mut Timeline) -> Result<Epoch> {
    let ended = timeline.epoch;
    require(ended < Epoch::LAST, Errno::EOVERFLOW)?;
    timeline.epoch = Epoch(ended.0 + 1);
    edit.record(&Fact::Epoch(timeline.epoch));
    Ok(ended)
}

/// `group` is the one on whose behalf it is taken, if that is not the pool's owner.
pub fn create(engine: &Engine, name: &[u8], group: Option<u32>) -> Attempt<()> {
    let _unbuffered = write_back::bypass(engine)?;
    change_timeline(engine, |edit, timeline| {
        let epoch = stage(engine, edit, timeline, name)?;
        group.into_iter().for_each(|group| edit.record(&Fact::Taker { epoch, group }));
        Ok(())
    })
}

fn stage(
    engine: &Engine,
    edit: &mut Edit<'_, '_>,
    timeline: &mut Timeline,
    name: &[u8],
) -> Result<Epoch> {
    require(timeline.named(name).is_none(), Errno::EEXIST)?;
    require(engine.fs.leases().is_empty(), Errno::EBUSY)?;
    edit.change.reserve = Reserve::Half;
    let epoch = advance(edit, timeline)?;
    let snapshot = Snapshot { epoch, created: engine.store().now(), name: name.into() };
    edit.record(&snapshot.fact());
    timeline.snapshots.push(snapshot);
    Ok(epoch)
}

/// Commits a transaction together with a snapshot of its outcome, which is a copy of `origin`.
/// `ESTALE` unless the store is still untouched.
pub fn commit_as_copy(
    engine: &Engine,
    op: &mut Op<'_>,
    name: &[u8],
    origin: SnapshotId,
) -> Attempt<()> {
    let catalog = op.lock_any(CATALOG)?;
    op.commit_steps_by(|context, change| {
        context.pause_transaction();
        context.change_timeline(|context, timeline| {
            require(engine.store().is_untouched(), Errno::ESTALE)?;
            let edit = &mut Edit { change, catalog };
            let epoch = stage(engine, edit, timeline, name)?;
            edit.record(&Fact::Received { epoch, origin });
            change.commit(context)
        })
    })
}

/// Records that the epochs since a snapshot never were. DRAM goes on showing them.
pub fn abandon_epochs(engine: &Engine, after: Epoch) -> Attempt<()> {
    change_timeline(engine, |edit, timeline| {
        let through = advance(edit, timeline)?;
        edit.record(&Fact::Abandoned { after, through });
        Ok(())
    })
}

/// `EPERM` if there are `takers`, and none of those groups has taken it.
pub fn delete(engine: &Engine, name: &[u8], takers: Option<&[u32]>) -> Attempt<()> {
    require(engine.volume().accepts_changes(), Errno::EROFS)?;
    let mut retained = engine.retained.lock();
    let snapshot = engine.cache().timeline().named(name).ok_or(Errno::ENOENT)?.clone();
    let mut notes = [catalog::facts(engine, b'T')?, catalog::facts(engine, b'O')?].concat();
    notes.retain(|note| note.name()[1..] == snapshot.fact().name()[1..]);
    let has_taken = |&group| notes.contains(&Fact::Taker { epoch: snapshot.epoch, group });
    require(takers.is_none_or(|groups| groups.iter().any(has_taken)), Errno::EPERM)?;
    change_timeline(engine, |edit, timeline| {
        notes.iter().chain([&snapshot.fact()]).for_each(|fact| edit.retract(fact));
        edit.change.note_tree_moves();
        timeline.snapshots.retain(|other| other.epoch != snapshot.epoch);
        Ok(())
    })?;
    engine.cache().forget_deleted_snapshots();
    collect(engine, &mut retained);

    engine.queue.doubt_lists();

    let (timeline, space) = (engine.cache().timeline(), engine.space());
    let (older, newer) = timeline
        .snapshots
        .split_at(timeline.snapshots.partition_point(|other| other.epoch < snapshot.epoch));
    let [older, newer] = [older.last(), newer.first()].map(|other| other.map(|other| other.epoch));
    for holding in retained.take_between(older, newer) {
        space.release(holding.pages);
        for ino in holding.inodes {
            free_inode(engine, ino).unwrap_or_else(|_| space.note_leak());
        }
    }
    Ok(())
}

/// For a deleted inode that no snapshot sees any more.
fn free_inode(engine: &Engine, ino: u64) -> Attempt<()> {
    let (store, cache) = (engine.store(), engine.cache());
    let (_, guard) = cache.with_cell(ino, Cell::lock)?;
    cache.pins(ino).mark_deleted();
    let log = cache.read_inode(ino, Epoch(0), Detail::Attributes)?.log;
    drop(guard);
    store.take_lane().free_soon(store, log.slot(ino), log);
    cache.trim();
    Ok(())
}

/// The file data that goes with some snapshots, for each set of them that `set_of` gives for the
/// ones that see a reference. A page goes if that set alone sees every reference to it.
fn bytes_held<K: Copy + Eq + Hash>(
    engine: &Engine,
    set_of: impl Fn(&[Snapshot]) -> Option<K>,
) -> (Arc<Timeline>, HashMap<K, u64>) {
    let (retained, timeline) = (retained(engine), engine.cache().timeline());
    let (mut bytes, mut shared) = (HashMap::<K, u64>::new(), HashMap::<(Page, K), u64>::new());
    for (life, holding) in retained.iter() {
        let Some(set) = set_of(timeline.witnesses(&life)) else { continue };
        for &page in &holding.pages {
            let references = engine.space().shares().references(page);
            let seen =
                if references == 1 { &mut 0 } else { shared.entry((page, set)).or_default() };
            *seen += 1;
            *bytes.entry(set).or_default() += u64::from(*seen == references) * PAGE;
        }
    }
    (timeline, bytes)
}

/// The file data that deleting all of these would free.
pub fn bytes_freed_with(engine: &Engine, names: &[&[u8]]) -> Result<u64> {
    let timeline = engine.cache().timeline();
    let epoch = |name: &&[u8]| timeline.named(name).map(|it| it.epoch).ok_or(Errno::ENOENT);
    let going = names.iter().map(epoch).collect::<Result<HashSet<_>>>()?;
    let all_go =
        |seers: &[Snapshot]| seers.iter().all(|it| going.contains(&it.epoch)).then_some(());
    Ok(bytes_held(engine, all_go).1.into_values().sum())
}

/// Oldest first.
pub fn list(engine: &Engine) -> Vec<SnapshotInfo> {
    let only = |seers: &[Snapshot]| seers.first().filter(|_| seers.len() == 1).map(|it| it.epoch);
    let (timeline, bytes) = bytes_held(engine, only);
    let info = |snapshot: &Snapshot| SnapshotInfo {
        name: snapshot.name.to_vec(),
        created: Time::from_nanos(snapshot.created),
        exclusive_bytes: bytes.get(&snapshot.epoch).copied().unwrap_or(0),
    };
    timeline.snapshots.iter().map(info).collect()
}
