//! Log cleaning: writes what an inode and its snapshots still need as a new log, and switches the
//! head to it.
//!
//! The past never changes, so the snapshots' layers are replayed from the old log without a lock.
//! The present is taken from DRAM, under the inode's lock, and the old log is not read for it.

mod chores;
mod condense;

pub use chores::Chores;

use crate::commit::{Held, Op};
use crate::engine::Engine;
use crate::error::{Errno, Result, require};
use crate::format::{CATALOG_INO, Epoch, Stamp, flag};
use crate::index::{Content, Inode, Patch, Replay};
use crate::log::{Damage, Heading, Log, PAGE_ROOM, Reader, SLOT_ROOM, replace_heads, take_room};
use crate::media::Barrier;
use crate::snapshot::{Snapshot, Timeline};
use crate::{Node, Pool};
use condense::Condensed;
use std::ops::ControlFlow;
use std::sync::atomic::Ordering::Relaxed;

/// New snapshots, or another cleaner, can overtake an attempt.
const ATTEMPTS: usize = 4;
const OVERTAKEN: Errno = Errno::EBUSY;

/// When a log is rewritten.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Motive {
    IfShorter,
    Always,
}

fn witnesses<'a>(
    timeline: &'a Timeline,
    ino: u64,
    life: &std::ops::Range<Epoch>,
) -> &'a [Snapshot] {
    if ino == CATALOG_INO { &[] } else { timeline.witnesses(life) }
}

impl Engine {
    pub fn clean(&self, node: Node, motive: Motive) -> Result<()> {
        let attempt = |_| {
            let mut past = Some(self.condense_past(node)?);
            self.maintain(|op| {
                let held = op.lock_any(node)?;
                op.switch_log(held, past.take().ok_or(OVERTAKEN)?, motive)
            })
        };
        (0..ATTEMPTS)
            .map(attempt)
            .find(|outcome| *outcome != Err(OVERTAKEN))
            .unwrap_or(Err(OVERTAKEN))
    }

    /// For cleaning that nobody waits for. The log is whole whatever happens.
    pub fn clean_or_log(&self, ino: u64) {
        if let Err(errno) = self.clean(Node::any(ino), Motive::IfShorter) {
            ::log::debug!("{}: did not clean the log of inode {ino}: {errno}", self.volume.name());
        }
    }

    fn condense_past(&self, node: Node) -> Result<Past> {
        let (timeline, mut past) = (self.snapshots.timeline(), Past::default());
        if timeline.snapshots.is_empty() {
            return Ok(past);
        }
        let (log, life) =
            self.inspect_present(node, |inode, _| Ok((inode.log.clone(), inode.life.clone())))?;
        let mut epochs =
            witnesses(&timeline, node.ino, &life).iter().map(|snapshot| snapshot.epoch).peekable();
        let Some(through) = epochs.clone().last() else { return Ok(past) };

        let (slot, mut reader) = (log.slot(node.ino), Reader::new(&self.volume, &self.verdict));
        let head =
            reader.head(slot).filter(|head| head.first == log.head(0).first).ok_or(OVERTAKEN)?;
        let mut replay = Replay::new(slot, &head, self.volume.key, &timeline);
        // The epoch of the last entry applied, if it is in no layer yet.
        let mut unsaved = None;
        let mut save = |inode: &Inode, epoch: Epoch| {
            past.layers
                .add_layer(self, node.ino, &log, inode, epoch)
                .map_err(|_| Damage("an inline write is lost"))?;
            past.layers.state = Some(inode.clone());
            Ok::<_, Damage>(())
        };
        let outcome = reader.replay(slot, &head, |logged| {
            if replay.skips(&logged) {
                return Ok(ControlFlow::Continue(()));
            }
            while let Some(epoch) = epochs.next_if(|&epoch| epoch < logged.epoch) {
                unsaved.take().map_or(Ok(()), |()| save(&replay.inode, epoch))?;
            }
            if epochs.peek().is_none() {
                return Ok(ControlFlow::Break(()));
            }
            unsaved = Some(());
            replay.apply(&logged, |_, _| {}).map(ControlFlow::Continue)
        });
        let last = outcome.and_then(|_| {
            unsaved.and(epochs.next()).map_or(Ok(()), |epoch| save(&replay.inode, epoch))
        });
        last.map_err(|_| OVERTAKEN)?;
        Ok(Past { through, of: Some(log), ..past })
    }

    /// Cleans the logs that would fit in their slots, and frees the slots that nothing uses.
    pub fn tidy(&self) {
        self.clean_listed(
            self.chores.with(|lists| std::mem::take(&mut lists.emptied)),
            chores::fits_in_slot,
        );
        self.drain_lanes();
        if self.free_empty_groups().is_ok() {
            self.clean_listed([CATALOG_INO], chores::fits_in_slot);
        }
        self.drain_lanes();
    }

    /// Frees all that can be freed without losing anything.
    pub fn make_room(&self) {
        self.tidy();
        self.clean_listed(self.chores.with(|lists| lists.long.clone()), |inode| {
            inode.log.segments().len() as u64 > inode.log.cleaned_len()
        });
        self.drain_lanes();
    }

    fn clean_listed(&self, inos: impl IntoIterator<Item = u64>, is_ripe: impl Fn(&Inode) -> bool) {
        for ino in inos {
            // A log that starts in its slot cannot be rewritten there in one step.
            for _ in 0..2 {
                // Whoever holds the inode may be a transaction that runs for long.
                let Some(mut guard) = self.table.get(ino).and_then(|cell| cell.inode.try_write())
                else {
                    break;
                };
                let Some(inode) = &mut *guard else { break };
                inode.log.emptied = false;
                if !(is_ripe(inode) && chores::is_wasteful(inode)) {
                    break;
                }
                drop(guard);
                self.clean_or_log(ino);
            }
        }
    }
}

/// The layers for the snapshots up to an epoch, and the log that they came from.
#[derive(Default)]
struct Past {
    layers: Condensed,
    through: Epoch,
    of: Option<Log>,
}

impl Op<'_> {
    fn switch_log(&mut self, held: Held, past: Past, motive: Motive) -> Result<()> {
        let (engine, Node { ino, generation }, timeline) =
            (self.engine, self.node(held), self.lane()?.timeline.clone());
        let is_busy = std::mem::take(&mut self.guard(held).inode_mut().log.queued);
        let (inode, mut new) = (self.inode(held), past.layers);
        let is_current = past.of.is_none_or(|log| log.head(0).first == inode.log.head(0).first)
            && witnesses(&timeline, ino, &inode.life)
                .last()
                .is_none_or(|newest| newest.epoch <= past.through);
        require(is_current, OVERTAKEN)?;
        new.add_layer(engine, ino, &inode.log, inode, timeline.epoch.min(inode.life.end))?;

        let lines = || new.draft.entries.iter().map(|drafted| drafted.lines);
        let is_tiny = lines().map(u64::from).sum::<u64>() <= SLOT_ROOM;
        let in_slot = is_tiny && !inode.log.starts_in_slot();
        let mut room = PAGE_ROOM as u8;
        let segments = if in_slot {
            0
        } else {
            1 + lines().filter(|&lines| take_room(&mut room, lines)).count()
        };
        let (old_segments, slot) = (inode.log.segments().len(), inode.log.slot(ino));
        if motive == Motive::IfShorter
            && segments >= old_segments + usize::from(is_tiny && old_segments > 0)
        {
            self.guard(held).inode_mut().log.note_cleaned();
            return Ok(());
        }

        self.reserve_segments(segments)?;
        let mut log = match self.scratch.segments.pop() {
            Some(first) => Log::in_page(slot, first),
            None => Log::in_slot(slot, self.lane()?.identity(&engine.lanes)),
        };
        let heading = Heading { stamp: Stamp::NONE, epoch: None, flags: flag::FIRST | flag::LAST };
        for index in 0..new.draft.entries.len() {
            let lines = new.draft.lines_mut(new.draft.entries[index]);
            new.draft.entries[index].place =
                log.append(&engine.volume, ino, lines, heading, || self.scratch.segments.pop());
        }
        engine.volume.fence(Barrier::CleanedLog)?;
        replace_heads(&engine.volume, &[(slot, log.head(generation))])?;

        log.sealed = true;
        log.note_cleaned();
        let inode = self.guard(held).inode_mut();
        if let Content::File(file) = &mut inode.content {
            if is_busy {
                log.expect_to_grow_like(&inode.log);
            }
            for patch in file.patches.iter_mut() {
                *patch = Patch::new(
                    patch.offset,
                    patch.bytes().len(),
                    new.draft.entries[new.patches[&patch.place()]].place,
                );
            }
        }
        let old = std::mem::replace(&mut inode.log, log);
        engine.chores.forget(ino, &old);
        engine.snapshots.views.lock().forget(ino);
        engine.space.release(
            old.segments().iter().flat_map(|segment| engine.space.metadata_pages(segment.pages, 1)),
        );
        engine.events.logs_cleaned.fetch_add(1, Relaxed);
        engine
            .events
            .log_pages_freed
            .fetch_add(2 * old_segments.saturating_sub(segments) as u64, Relaxed);
        Ok(())
    }
}

impl Pool {
    /// Rewrites one log densely, whether or not that pays.
    pub fn clean_log(&self, node: Node) -> Result<()> {
        require(!node.in_snapshot() && self.engine().accepts_changes(), Errno::EROFS)?;
        self.engine().clean(node, Motive::Always)
    }

    /// Does now all that the background would ever do: frees space, and flushes the marks.
    pub fn settle(&self) -> Result<()> {
        let engine = self.engine();
        require(engine.may_write(), Errno::EROFS)?;
        engine.tidy();
        let groups = engine.slots.lock().taken();
        engine.clean_listed(groups.into_iter().flatten().map(|slot| slot.ino), |_| true);
        engine.drain_lanes();
        engine.flush_marks(&mut vec![[0; 8]; engine.lanes.len()]);
        Ok(())
    }
}
