//! Rewrites one log.
//!
//! The past never changes, so the snapshots' layers are replayed from the old log without a lock.
//! The present is taken from DRAM, under the inode's lock, and the old log is not read for it.

use super::condense::Condensed;
use crate::Node;
use crate::cache::Hint;
use crate::commit::{Held, Role};
use crate::error::{Attempt, Errno};
use crate::format::{CATALOG_INO, Epoch, Stamp, flag};
use crate::fs::Op;
use crate::inode::{Content, Inode, Patch, Replay, Snapshot, Timeline};
use crate::log::{Damage, Draft, Heading, Log, PAGE_ROOM, SLOT_ROOM, replace_heads, take_room};
use crate::media::Barrier;
use crate::service::Engine;
use std::ops::{ControlFlow, Range};

/// New snapshots, or another cleaner, can overtake an attempt.
const ATTEMPTS: usize = 4;

/// When a log is rewritten.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Motive {
    IfShorter,
    Always,
}

/// The layers for the snapshots up to an epoch, and the log that they came from.
#[derive(Default)]
struct Past {
    layers: Condensed,
    through: Epoch,
    of: Option<Log>,
}

pub fn rewrite(engine: &Engine, node: Node, motive: Motive, role: Role) -> Attempt<()> {
    for _ in 0..ATTEMPTS {
        let mut past = condense_past(engine, node, role)?;
        let is_done = engine.run(role, |op| {
            let held = op.lock_any(node)?;
            let timeline = op.context.lane()?.timeline().clone();
            let past =
                past.take().filter(|past| past.leads_to(node.ino, op.inode(held), &timeline));
            let Some(Past { mut layers, .. }) = past else { return Ok(false) };
            let inode = op.inode(held);
            layers.add_layer(
                engine.volume(),
                node.ino,
                &inode.log,
                inode,
                timeline.epoch.min(inode.life.end),
            )?;
            switch_log(engine, op, held, layers, motive).map(|()| true)
        })?;
        if is_done {
            return Ok(());
        }
    }
    Err(Errno::EBUSY.into())
}

fn witnesses<'a>(timeline: &'a Timeline, ino: u64, life: &Range<Epoch>) -> &'a [Snapshot] {
    if ino == CATALOG_INO { &[] } else { timeline.witnesses(life) }
}

impl Past {
    fn leads_to(&self, ino: u64, inode: &Inode, timeline: &Timeline) -> bool {
        self.of.as_ref().is_none_or(|log| log.head(0).first == inode.log.head(0).first)
            && witnesses(timeline, ino, &inode.life)
                .last()
                .is_none_or(|newest| newest.epoch <= self.through)
    }
}

/// `None` if the log has moved meanwhile, or cannot be read.
fn condense_past(engine: &Engine, node: Node, role: Role) -> Attempt<Option<Past>> {
    let (volume, timeline) = (engine.volume(), engine.cache().timeline());
    if timeline.snapshots.is_empty() {
        return Ok(Some(Past::default()));
    }
    let (log, life) = engine.run(role, |op| {
        let held = op.lock_any(node)?;
        Ok((op.inode(held).log.clone(), op.inode(held).life.clone()))
    })?;
    let mut epochs =
        witnesses(&timeline, node.ino, &life).iter().map(|snapshot| snapshot.epoch).peekable();
    let Some(through) = epochs.clone().last() else { return Ok(Some(Past::default())) };
    let (slot, mut reader) = (log.slot(node.ino), engine.cache().reader());
    let Some(head) = reader.head(slot).filter(|head| head.first == log.head(0).first) else {
        return Ok(None);
    };

    let (mut replay, mut layers) =
        (Replay::new(slot, &head, volume.key, &timeline), Condensed::default());
    // An entry has been applied that is in no layer yet.
    let mut is_unsaved = false;
    let mut save = |inode: &Inode, epoch: Epoch| {
        layers
            .add_layer(volume, node.ino, &log, inode, epoch)
            .map_err(|_| Damage("an inline write is lost"))?;
        layers.state = Some(inode.clone());
        Ok::<_, Damage>(())
    };
    let replayed = reader.replay(slot, &head, |logged| {
        if replay.skips(&logged) {
            return Ok(ControlFlow::Continue(()));
        }
        while let Some(epoch) = epochs.next_if(|&epoch| epoch < logged.epoch) {
            if std::mem::take(&mut is_unsaved) {
                save(&replay.inode, epoch)?;
            }
        }
        if epochs.peek().is_none() {
            return Ok(ControlFlow::Break(()));
        }
        is_unsaved = true;
        replay.apply(&logged, |_, _| {}).map(ControlFlow::Continue)
    });
    let last = epochs.next().filter(|_| is_unsaved);
    let saved = replayed.and_then(|_| last.map_or(Ok(()), |epoch| save(&replay.inode, epoch)));
    Ok(saved.ok().map(|()| Past { layers, through, of: Some(log) }))
}

fn switch_log(
    engine: &Engine,
    op: &mut Op<'_>,
    held: Held,
    mut new: Condensed,
    motive: Motive,
) -> Attempt<()> {
    let (Node { ino, generation }, cell) = (op.node(held), op.context.cell(held));
    let is_busy = cell.set(Hint::Due, false);
    let old = &op.inode(held).log;
    let lines = || new.draft.entries.iter().map(|drafted| drafted.lines);
    let is_tiny = lines().map(u64::from).sum::<u64>() <= SLOT_ROOM;
    let mut room = PAGE_ROOM as u8;
    let in_pages = 1 + lines().filter(|&lines| take_room(&mut room, lines)).count();
    let (before, after) =
        (old.segments().len(), if is_tiny && !old.starts_in_slot() { 0 } else { in_pages });
    if motive == Motive::IfShorter && after >= before + usize::from(is_tiny && before > 0) {
        op.context.inode_mut(held).log.note_cleaned();
        return Ok(());
    }

    let mut log = write_log(op, held, &mut new.draft, after)?;
    replace_heads(engine.volume(), &[(log.slot(ino), log.head(generation))])?;
    log.sealed = true;
    log.note_cleaned();

    let inode = op.context.inode_mut(held);
    if let Content::File(file) = &mut inode.content {
        if is_busy {
            log.expect_to_grow_like(&inode.log);
        }
        for patch in file.patches.iter_mut() {
            let place = new.draft.entries[new.patches[&patch.place()]].place;
            *patch = Patch::new(patch.offset, patch.bytes().len(), place);
        }
    }
    let old = std::mem::replace(&mut inode.log, log);
    engine.cache().recharge(cell, inode);
    engine.cache().forget_views_of(ino);
    let space = engine.space();
    space.release(old.segments().iter().flat_map(|segment| space.metadata_pages(segment.pages, 1)));
    engine.queue.count(2 * before.saturating_sub(after) as u64);
    Ok(())
}

/// Makes `draft` a durable log of so many segments, which no head leads to yet.
fn write_log(op: &mut Op<'_>, held: Held, draft: &mut Draft, segments: usize) -> Attempt<Log> {
    let (store, ino) = (op.context.store(), op.context.ino(held));
    let (inode, lane) = op.context.inode_and_lane(held)?;
    let mut segments = lane.take_segments(store, segments, op.change.reserve)?;
    // This lane may be the cleaner's, where the rest of its batch would lie idle between files' pages.
    lane.batch().give_back(store.space());
    let mut log = match segments.pop() {
        Some(first) => Log::in_page(inode.log.slot(ino), first),
        None => Log::in_slot(inode.log.slot(ino), lane.identity(store)),
    };
    let heading = Heading { stamp: Stamp::NONE, epoch: None, flags: flag::FIRST | flag::LAST };
    for index in 0..draft.entries.len() {
        let lines = draft.lines_mut(draft.entries[index]);
        draft.entries[index].place =
            log.append(store.volume(), ino, lines, heading, || segments.pop());
    }
    store.volume().fence(Barrier::CleanedLog)?;
    Ok(log)
}
