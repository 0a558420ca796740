//! The commit of an entry or two to one log.
//!
//! It is the protocol's one-log case without an [`Op`](super::Op): no set of locks, no draft and
//! nothing to take back. For a write of one page, that bookkeeping takes as long as the copy.

use super::protocol::Underway;
use super::{Lane, announce};
use crate::Node;
use crate::engine::Engine;
use crate::error::Result;
use crate::format::{Epoch, LINE_SIZE, flag};
use crate::index::{Inode, Origin, PageRef};
use crate::log::{Entry, Heading, Place, Segment};
use crate::media::Barrier;
use crate::space::Claim;
use std::sync::atomic::Ordering::Relaxed;

/// No lone entry is longer.
pub const LONE_LINES: usize = 4;

/// Where a lane encodes a lone entry. On the stack, all of it would have to be zeroed each time.
#[repr(align(64))]
pub struct Lines([u8; LONE_LINES * LINE_SIZE]);

impl Lines {
    pub const EMPTY: Lines = Lines([0; _]);
}

/// `None` leaves the work to an `Op`: no entry has been stored.
pub type Outcome = Option<Result<()>>;

pub struct Lone<'a> {
    engine: &'a Engine,
    ino: u64,
    pub inode: &'a mut Inode,
    pub lane: &'a mut Lane,
    is_overdue: &'a mut bool,
}

/// Unless it knows that this is rare, the compiler inlines little after so many conditions.
#[cold]
#[inline(never)]
pub fn decline() -> Outcome {
    None
}

impl Engine {
    /// Has `work` done with an inode and a lane locked, if the inode is loaded and free and nothing
    /// unusual is going on.
    #[inline(always)]
    pub fn alone(&self, node: Node, work: impl FnOnce(Lone<'_>) -> Outcome) -> Outcome {
        let (ino, media, mut is_overdue) = (node.ino, &self.volume.media, false);
        // An `msync` may fail, and DRAM must then be as it was.
        let is_plain = self.accepts_changes() && !media.needs_msync();
        let (true, Some(cell)) = (is_plain, self.table.get(ino)) else { return decline() };
        let Some(mut guard) = cell.inode.try_write() else { return decline() };
        let mut lane = self.lanes.take();
        let outcome = if let Some(inode) = guard.as_mut()
            && inode.is(node)
            && inode.links() > 0
            && self.accepts_changes()
            && media.losses() == 0
            && self.table.is_current(ino, cell)
        {
            work(Lone { engine: self, ino, inode, lane: &mut lane, is_overdue: &mut is_overdue })
        } else {
            decline()
        };
        drop(lane);
        drop(guard);
        if is_overdue {
            self.clean_or_log(ino);
        }
        outcome
    }
}

impl Lone<'_> {
    /// Only `first` may replace a page, and only one. It declines only for lack of space.
    #[inline(always)]
    pub fn commit(&mut self, first: Entry<'_>, second: Option<Entry<'_>>) -> Outcome {
        let (engine, volume) = (self.engine, &self.engine.volume);
        let spills = first.lines() + second.map_or(0, Entry::lines) > self.inode.log.room().into();
        let spare =
            if spills { Some(self.lane.take_segment(engine, Claim::Growth).ok()?) } else { None };

        let underway = Underway(&volume.media);
        let before = self.inode.log.revision();
        self.lane.next_stamp();
        let place = self.append(first, flag::ends(true, second.is_none()), spare);
        let second = second.map(
            #[inline(always)]
            |entry| (entry, self.append(entry, flag::LAST, spare)),
        );
        let Some(sure) = volume.media.sure_fence() else {
            // The pool has failed, since one that needs `msync` never gets here.
            return Some(volume.fence(Barrier::Commit));
        };

        let replaced = self.apply(first, place, before);
        if let Some((entry, place)) = second {
            self.apply(entry, place, before);
        }
        *self.is_overdue = spills && engine.chores.review(self.ino, self.inode, true);

        sure.fence(Barrier::Commit);
        self.lane.mark_finished(volume);
        if let Some((old, death)) = replaced {
            self.lane.end_reference(engine, old.page, old.birth()..death);
        }
        underway.end();
        Some(Ok(()))
    }

    #[inline(always)]
    fn append(&mut self, entry: Entry<'_>, flags: u8, spare: Option<Segment>) -> Place {
        let (volume, log, lane) = (&self.engine.volume, &mut self.inode.log, &mut *self.lane);
        let encoded = &mut lane.lines.0[..entry.lines() * LINE_SIZE];
        entry.encode_into(encoded, lane.timeline.epoch);
        let heading = Heading { stamp: lane.stamp, epoch: None, flags };
        let place = log.append(volume, self.ino, encoded, heading, || spare);
        log.fail_if_lost(volume, self.ino, place, entry.lines());
        place
    }

    /// Returns the reference that it ends. `before` is the log's revision before the commit.
    #[inline(always)]
    fn apply(&mut self, entry: Entry<'_>, place: Place, before: u128) -> Option<(PageRef, Epoch)> {
        if self.engine.watched.load(Relaxed) {
            announce::entry(&mut self.lane.changes, self.ino, self.inode, entry);
        }
        let (key, epoch, mut replaced) = (self.engine.volume.key, self.lane.timeline.epoch, None);
        self.inode.apply(
            entry,
            Origin { key, epoch, place },
            #[inline(always)]
            |old, death| replaced = Some((old, death)),
        );
        if let Entry::Inline(inline, bytes) = entry {
            self.lane.tail.note([before, self.inode.log.revision()], inline.offset.get(), bytes);
        }
        replaced
    }
}
