//! Stops changes, and leaves a pool so that its next open need not read the logs.

use super::{Engine, retire, snapshot, write_back};
use crate::Node;
use crate::cache::Cell;
use crate::commit::Role;
use crate::error::{Attempt, Result};
use crate::format::{CheckpointRoot, Epoch, Head, Page};
use crate::inode::{Detail, Inode};
use crate::log::{Slot, replace_heads};
use crate::media::Barrier;
use crate::recovery::checkpoint;
use crate::space::SlotSet;

/// Heads that are sealed under one pair of fences.
const SEAL_BATCH: usize = 4096;

/// Refuses callers' changes, waits for those under way, and empties the buffer.
pub fn stop_changes(engine: &Engine) -> Result<()> {
    engine.volume().accept_changes(false);
    engine.store().lanes().for_each(drop);
    Ok(write_back::bypass(engine).map(drop)?)
}

/// Returns once nothing more will be written.
pub fn stop_everything(engine: &Engine) {
    engine.volume().mark_closed();
    engine.store().lanes().for_each(drop);
    engine.cache().wait_for_eviction();
}

/// Ends an inode if it has neither a name nor a pin, as finishing any operation on it does.
pub fn delete_if_orphaned(engine: &Engine, node: Node) -> Attempt<()> {
    engine.run(Role::Housekeeping, |op| op.lock_buffered(node).map(drop))
}

/// After [`stop_changes`]. `unsealed` are the logs that recovery found longer than their heads say.
pub fn write_clean_state(engine: &Engine, unsealed: &[SlotSet]) -> Result<()> {
    let (store, volume, cache) = (engine.store(), engine.volume(), engine.cache());
    retire::retire_losses(engine);
    let groups = store.space().slots().taken();
    let inos = || groups.iter().copied().flatten().map(|slot| slot.ino);
    for ino in inos() {
        // This also waits for the transactions that took no turn, and for their pages.
        let is_orphan = if_loaded(engine, ino, |inode| inode.links() == 0) == Some(true);
        if is_orphan {
            cache.pins(ino).unpin(u64::MAX);
            delete_if_orphaned(engine, Node::any(ino))
                .unwrap_or_else(|_| store.space().note_leak());
        }
    }
    store.empty_lanes();
    stop_everything(engine);

    let retained = snapshot::retained(engine);
    let has_just_died = |ino: &u64| cache.pins_if_any(*ino).is_some_and(|pins| pins.is_deleted());
    let deleted = retained
        .iter()
        .flat_map(|(_, holding)| holding.inodes.iter().copied())
        .filter(has_just_died);
    let recovered = unsealed.iter().copied().flatten().map(|slot| slot.ino);
    seal_logs(engine, inos(), recovered.chain(deleted))?;
    store.lanes().for_each(|lane| volume.write_commit_word(lane.stamp()));

    match checkpoint::write(volume, store.space(), &retained, |block| cache.last_change(block)) {
        Some(checkpoint) => {
            volume.update(Barrier::Checkpoint, |latest| latest.checkpoint = checkpoint)?;
        }
        None => volume.fence(Barrier::Checkpoint)?,
    }
    volume.media.msync()
}

/// A checkpoint that no superblock names, since it counts what other processes hold as used.
pub struct Interim {
    pub checkpoint: CheckpointRoot,
    /// The inodes that only pins keep in being.
    pub orphans: Vec<u64>,
    /// The blocks of slots in which a log may be longer than its head says.
    pub unsealed: Vec<Page>,
}

/// Like [`write_clean_state`], for a successor. It visits no inode but those without a name.
pub fn write_interim_state(engine: &Engine, unsealed: &[SlotSet]) -> Result<Option<Interim>> {
    let (store, volume, cache) = (engine.store(), engine.volume(), engine.cache());
    retire::retire_losses(engine);
    store.empty_lanes();
    stop_everything(engine);
    store.lanes().for_each(|lane| volume.write_commit_word(lane.stamp()));
    let last_change = |block| cache.last_change(block);
    let checkpoint =
        checkpoint::write(volume, store.space(), &snapshot::retained(engine), last_change);
    volume.fence(Barrier::Checkpoint)?;

    let mut blocks = cache.blocks_in_use();
    let orphans = cache.orphans_in(&blocks);
    blocks.extend(unsealed.iter().map(|set| set.group.block()));
    Ok(checkpoint.map(|checkpoint| Interim { checkpoint, orphans, unsealed: blocks }))
}

fn if_loaded<R>(engine: &Engine, ino: u64, look: impl FnOnce(&Inode) -> R) -> Option<R> {
    engine.cache().peek(ino)?;
    let (_, guard) = engine.cache().with_cell(ino, |cell| Ok(Cell::wait_to_share(cell))).ok()?;
    guard.as_ref().map(look)
}

/// Writes each changed log's length into its head. The next open reads logs only on demand, and
/// could not otherwise tell one that has lost its end in both mirrors from a shorter one.
fn seal_logs(
    engine: &Engine,
    all: impl Iterator<Item = u64>,
    unloaded: impl Iterator<Item = u64>,
) -> Result<()> {
    let loaded = all.filter_map(|ino| if_loaded(engine, ino, |inode| inode.sealing_head(ino))?);
    let unloaded =
        unloaded.filter(|&ino| if_loaded(engine, ino, |_| ()).is_none()).filter_map(|ino| {
            engine.cache().read_inode(ino, Epoch(0), Detail::Attributes).ok()?.sealing_head(ino)
        });
    let mut heads = loaded.chain(unloaded).peekable();
    while heads.peek().is_some() {
        let batch: Vec<(Slot, Head)> = heads.by_ref().take(SEAL_BATCH).collect();
        replace_heads(engine.volume(), &batch)?;
    }
    Ok(())
}
