//! Moves data while the pool is in use: out of broken chunks, or into the order of its file.

mod moves;
mod relocate;

use super::{Engine, clean};
use crate::error::{Attempt, Errno, Result, Stop};
use crate::format::PAGE;
use crate::inode::Detail;
use crate::{Kind, Node};
use moves::{Moves, Part};
use std::collections::HashSet;

/// A round moves at most this many pages, or this part of the pool, which bounds its DRAM.
const ROUND_PAGES: u64 = 1 << 18;
const ROUND_SHARE: u64 = 64;

/// What defragmenting did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct DefragReport {
    /// The file data that was moved.
    pub moved_bytes: u64,
    /// The free space that lay in whole 2 MiB regions.
    pub whole_bytes_before: u64,
    /// The same afterwards.
    pub whole_bytes: u64,
    /// All the free space afterwards.
    pub free_bytes: u64,
}

struct Defrag<'d> {
    engine: &'d Engine,
    moves: Moves<'d>,
    progress: &'d mut dyn FnMut(u64, u64) -> bool,
    /// The pages that it expects to have moved in the end.
    expected: u64,
    is_cancelled: bool,
}

/// Makes the files at and below `top` contiguous; or, without one, the free space.
pub fn defrag(
    engine: &Engine,
    top: Option<Node>,
    progress: &mut dyn FnMut(u64, u64) -> bool,
) -> Result<DefragReport> {
    let _alone = engine.defrag.try_lock().ok_or(Errno::EBUSY)?;
    let (moves, space) = (Moves::new(engine), engine.space());
    let mut defrag = Defrag { engine, moves, progress, expected: 0, is_cancelled: false };
    engine.store().empty_lanes();
    let whole_bytes_before = space.whole_pages() * PAGE;
    match top {
        Some(top) => defrag.lay_out_tree(top)?,
        None => while defrag.empty_chunks()? {},
    }
    let moved_bytes = defrag.moves.moved() * PAGE;
    (defrag.progress)(moved_bytes, moved_bytes);
    let (whole_bytes, free_bytes) =
        (space.whole_pages() * PAGE, space.free_and_available().0 * PAGE);
    Ok(DefragReport { moved_bytes, whole_bytes_before, whole_bytes, free_bytes })
}

impl Defrag<'_> {
    fn round_pages(&self) -> u64 {
        ROUND_PAGES.max(self.engine.space().total() / ROUND_SHARE)
    }

    /// Moves what the emptiest chunks hold into the holes of the others. Tells whether that paid.
    fn empty_chunks(&mut self) -> Attempt<bool> {
        let space = self.engine.space();
        clean::make_room(self.engine);
        let (before, draining) = (space.whole_pages(), space.drain_chunks(self.round_pages()));
        self.expected = self.moves.moved() + draining.pages_in_use();
        let mut has_room = true;
        let visited = self.each_inode(draining.pages_in_use() > 0, |defrag, ino| {
            let may_start = has_room && !defrag.is_cancelled;
            let found = defrag.moves.hold(ino, |page| may_start && draining.contains(page))?;
            has_room &= defrag.moves.copy(&found.pages, |count| space.take_scattered(count))?;
            if found.is_moving { defrag.moves.apply(ino) } else { Ok(()) }
        });
        let ended = self.end_round();
        visited.and(ended)?;
        Ok(space.whole_pages() > before)
    }

    fn lay_out_tree(&mut self, top: Node) -> Attempt<()> {
        let (mut pending, mut seen) = (vec![top], HashSet::new());
        let laid_out = loop {
            let Some(node) = pending.pop().filter(|_| self.goes_on()) else { break Ok(()) };
            let kind = self.engine.cache().inspect(node, Detail::Everything, |inode| {
                if let Ok(names) = inode.names() {
                    names.for_each(|name| pending.push(name.child.node()));
                }
                Ok((inode.links() == 1 || seen.insert(node.ino)).then_some(inode.kind()))
            });
            let outcome = match kind {
                Ok(Some(Kind::File)) => self.lay_out_file(node),
                kind => kind.map(drop).map_err(Stop::from),
            };
            if outcome.is_err_and(|stop| node == top || !concerns_only_the_inode(stop)) {
                break outcome;
            }
        };
        let ended = self.end_round();
        laid_out.and(ended)
    }

    fn lay_out_file(&mut self, node: Node) -> Attempt<()> {
        let (space, mut from) = (self.engine.space(), Some(0));
        let mut may_empty_chunks = true;
        while let Some(start) = from.filter(|_| self.goes_on()) {
            let room = (space.free_and_available().1 / 2).min(self.round_pages());
            let moved = self.moves.moved();
            let (parts, next) = self.moves.hold_scattered_parts(node, start, room)?;
            self.expected += parts.iter().map(|part| part.pages.len() as u64).sum::<u64>();
            // The index of the first part for which no place was found.
            let mut refused = None;
            for Part { index, pages } in &parts {
                let mut place = space.take_unbroken(pages.len() as u32);
                refused = refused.or(place.is_none().then_some(*index));
                self.moves.copy(pages, |_| place.take())?;
            }
            if self.moves.moved() > moved {
                self.moves.apply(node.ino)?;
                may_empty_chunks |= refused != Some(parts[0].index);
            }
            from = refused.or(next);
            if refused.is_some() || self.moves.pending() >= self.round_pages() {
                self.end_round()?;
            }
            if refused.is_some()
                && !(std::mem::take(&mut may_empty_chunks) && self.empty_chunks()?)
            {
                return Err(Stop::NoSpace);
            }
        }
        Ok(())
    }

    /// Has every log follow the moves that are under way, since they are of shared pages.
    fn end_round(&mut self) -> Attempt<()> {
        self.moves.update_holdings();
        let followed = self.each_inode(self.moves.pending() > 0, |defrag, ino| {
            let is_moving = defrag.moves.hold(ino, |_| false)?.is_moving;
            if is_moving { defrag.moves.apply(ino) } else { Ok(()) }
        });
        self.moves.finish();
        self.engine.store().empty_lanes();
        followed?;
        if self.is_cancelled { Err(Errno::ECANCELED.into()) } else { Ok(()) }
    }

    /// After a cancellation it goes on only while that keeps pages shared.
    fn each_inode(
        &mut self,
        is_needed: bool,
        mut visit: impl FnMut(&mut Self, u64) -> Attempt<()>,
    ) -> Attempt<()> {
        let groups = if is_needed { self.engine.space().slots().taken() } else { Vec::new() };
        for slot in groups.into_iter().flatten() {
            if !self.goes_on() && self.moves.pending() == 0 {
                break;
            }
            match visit(self, slot.ino) {
                Err(stop) if !concerns_only_the_inode(stop) => return Err(stop),
                _ => {}
            }
        }
        Ok(())
    }

    fn goes_on(&mut self) -> bool {
        let done = self.moves.moved();
        self.is_cancelled =
            self.is_cancelled || !(self.progress)(done * PAGE, self.expected.max(done) * PAGE);
        !self.is_cancelled
    }
}

/// It is gone or damaged, or its log is too long for the room that is left.
fn concerns_only_the_inode(stop: Stop) -> bool {
    matches!(stop, Stop::Failed(Errno::ESTALE | Errno::EIO) | Stop::NoReserve)
}
