//! The commit of one entry to one log.
//!
//! It is the protocol's one-log case without an [`Op`](super::Op): no set of locks, no draft and
//! nothing to take back. For a write of one page, that bookkeeping takes as long as the copy.

use super::LaneGuard;
use crate::Node;
use crate::bias::WriteGuard;
use crate::engine::Engine;
use crate::error::Result;
use crate::format::{LINE_SIZE, flag};
use crate::index::{Inode, Origin};
use crate::log::{Entry, Heading};
use crate::media::Barrier;
use crate::space::Claim;
use std::sync::atomic::Ordering::Relaxed;

pub struct Lone<'e> {
    engine: &'e Engine,
    ino: u64,
    lane: LaneGuard<'e>,
    guard: WriteGuard<'e, Option<Inode>>,
    is_overdue: bool,
}

#[repr(align(64))]
struct Lines<const LEN: usize>([u8; LEN]);

impl Engine {
    /// Locks an inode and a lane, if the inode is loaded and free and nothing unusual is going on.
    #[inline(always)]
    pub fn lone(&self, node: Node, suits: impl FnOnce(&Inode) -> bool) -> Option<Lone<'_>> {
        let cell = self.table.get(node.ino).filter(|_| self.accepts_changes())?;
        let guard = cell.inode.try_write()?;
        guard.as_ref().filter(|inode| inode.is(node) && inode.links() > 0 && suits(inode))?;
        let lane = self.lanes.take();
        let is_plain = self.accepts_changes()
            && self.volume.media.losses() == 0
            && self.table.is_current(node.ino, cell);
        is_plain.then_some(Lone { engine: self, ino: node.ino, lane, guard, is_overdue: false })
    }
}

impl Lone<'_> {
    #[inline(always)]
    pub fn parts(&mut self) -> (&mut Inode, &mut super::Lane) {
        (self.guard.as_mut().expect("it was loaded when it was locked"), &mut self.lane)
    }

    /// `entry` takes at most `LEN` bytes. `None` says that it has stored nothing, for lack of space.
    #[inline(always)]
    pub fn commit<const LEN: usize>(&mut self, entry: Entry<'_>) -> Option<Result<()>> {
        let (engine, ino) = (self.engine, self.ino);
        let ((inode, lane), volume) = (self.parts(), &engine.volume);
        let (epoch, mut buffer) = (lane.timeline.epoch, Lines([0; LEN]));
        let lines = entry.encode_into(&mut buffer.0, epoch);
        let spills = lines > inode.log.room().into();
        let spare =
            if spills { Some(lane.take_segment(engine, Claim::Growth).ok()?) } else { None };

        let heading =
            Heading { stamp: lane.next_stamp(), epoch: None, flags: flag::FIRST | flag::LAST };
        let encoded = &mut buffer.0[..lines * LINE_SIZE];
        let place = inode.log.append(volume, ino, encoded, heading, || spare);
        inode.log.fail_if_lost(volume, ino, place, lines);
        if let Err(errno) = volume.fence(Barrier::Commit) {
            return Some(Err(errno));
        }
        lane.mark_finished(volume);

        if engine.watched.load(Relaxed) {
            super::announce::entry(&mut lane.changes, ino, inode, entry);
        }
        let origin = Origin { key: volume.key, epoch, place };
        inode.apply(
            entry,
            origin,
            #[inline(always)]
            |old, death| lane.end_reference(engine, old.page, old.birth()..death),
        );
        self.is_overdue = spills && engine.chores.review(ino, inode, true);
        Some(Ok(()))
    }

    /// Unlocks, and then does the cleaning that the background could not.
    #[inline(always)]
    pub fn finish(self) {
        let Lone { engine, ino, lane, guard, is_overdue } = self;
        drop(lane);
        drop(guard);
        if is_overdue {
            engine.clean_or_log(ino);
        }
    }
}
