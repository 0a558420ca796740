//! Decides which logs to clean, and when.

use crate::cache::{Cell, Hint};
use crate::format::{LINE_SIZE, MAX_ENTRY_PAGES};
use crate::inode::Inode;
use crate::log::{PAGE_ROOM, SLOT_ROOM, inline_lines};
use crate::space::{Allocator, Reserve};
use crate::sync::Bell;
use parking_lot::{Mutex, MutexGuard};
use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

/// A shorter log is never worth the fences.
const MIN_SEGMENTS: u64 = 8;
/// A log of so many segments wakes the cleaner at once, and can outrun it.
const LONG: u64 = 512;
/// How many times its dense size a log may reach. Appending a page at a time gives a file six.
const FILE_SLACK: u64 = 8;
const DIRECTORY_SLACK: u64 = 3;
/// Small appends can fill some 3,000 segments before the cleaner wakes. With less grace than
/// that, the writer does the cleaning, and many times as often. A small pool cannot spare so much.
const GRACE: RangeInclusive<u64> = 256..=4096;
const PAGES_PER_GRACE: u64 = 128;
/// The segments that are written under one hold of an inode's lock: a millisecond's worth, or as
/// many as a small pool can spare.
const PIECE: RangeInclusive<u64> = 2..=512;
const PAGES_PER_PIECE: u64 = 512;

/// Logs that are worth a look. A cell's hints spare most writers a look at the first three.
#[derive(Clone, Copy)]
pub enum List {
    /// They have outgrown their slack.
    Due,
    /// They would fit in their slots again.
    Emptied,
    /// They lie in pages and have changed, so a full pool can look for room in them.
    Changed,
    /// It has looked, and found too little waste to clean them before the reserve runs out.
    Lean,
}

impl List {
    pub fn hint(self) -> Option<Hint> {
        [Hint::Due, Hint::Emptied, Hint::Changed].get(self as usize).copied()
    }
}

pub struct Queue {
    lists: Mutex<Lists>,
    bell: Bell,
    has_cleaner: bool,
    space: Arc<Allocator>,
    /// See [`Queue::turn_at`].
    turns: [Mutex<()>; 32],
    making_room: Mutex<()>,
}

#[derive(Default)]
struct Lists {
    inodes: [BTreeSet<u64>; 4],
    /// No wasteful log is missing from them, as some may be after an open or a snapshot's deletion.
    are_complete: bool,
    totals: Cleaned,
}

#[derive(Clone, Copy, Default)]
pub struct Cleaned {
    pub logs: u64,
    pub pages_freed: u64,
}

/// No more than the lines that a log needs to say what the inode is now.
#[inline]
fn least_lines(inode: &Inode) -> u64 {
    let xattrs = inode.xattrs().len().max(inode.xattrs().bytes() / LINE_SIZE) as u64;
    let names = inode.names().map_or(0, |names| names.least_lines());
    let data = inode.file().map_or(0, |file| {
        let patches = file.patches.iter().map(|patch| inline_lines(patch.bytes().len()) as u64);
        patches.sum::<u64>() + (file.pages.len() * 15).div_ceil(MAX_ENTRY_PAGES as u64)
    });
    1 + xattrs + names + data
}

#[inline]
pub fn least_segments(inode: &Inode) -> u64 {
    least_lines(inode).saturating_sub(SLOT_ROOM).div_ceil(PAGE_ROOM)
}

/// Whether cleaning would probably free a fifth of the log, if it leaves the same `excess` again.
pub fn is_wasteful(inode: &Inode, excess: u64) -> bool {
    let segments = inode.log.segments().len() as u64;
    let kept = least_segments(inode) + if segments < MIN_SEGMENTS { 0 } else { excess };
    segments > kept + kept / 4
}

impl Queue {
    pub fn new(has_cleaner: bool, space: Arc<Allocator>) -> Queue {
        let (lists, bell, turns, making_room) = Default::default();
        Queue { lists, bell, has_cleaner, space, turns, making_room }
    }

    pub fn has_cleaner(&self) -> bool {
        self.has_cleaner
    }

    pub fn longest_piece(&self) -> u64 {
        (self.space.total() / PAGES_PER_PIECE).clamp(*PIECE.start(), *PIECE.end())
    }

    /// The segments that a log may gain while it waits for the cleaner.
    fn grace(&self) -> u64 {
        (self.space.total() / PAGES_PER_GRACE).clamp(*GRACE.start(), *GRACE.end())
    }

    /// Looks at a locked inode whose log `grew`, or from which something was removed.
    /// Tells whether the writer must clean it, because the background has fallen behind.
    #[inline]
    pub fn review(&self, ino: u64, cell: &Cell, inode: &Inode, grew: bool) -> bool {
        let segments = inode.log.segments().len() as u64;
        if segments == 0 {
            return false;
        }
        self.enter(List::Changed, ino, cell);
        if !cell.has(Hint::Emptied) && least_segments(inode) == 0 {
            self.enter(List::Emptied, ino, cell);
        }
        grew && segments >= MIN_SEGMENTS && self.review_length(ino, cell, inode, segments)
    }

    fn review_length(&self, ino: u64, cell: &Cell, inode: &Inode, segments: u64) -> bool {
        let slack = if inode.names().is_ok() { DIRECTORY_SLACK } else { FILE_SLACK };
        let limit = slack * least_lines(inode) / PAGE_ROOM + 3 * inode.log.excess();
        let limit = limit.max(MIN_SEGMENTS);
        if segments < limit || !self.has_cleaner {
            return segments >= limit;
        }
        if self.enter(List::Due, ino, cell) && segments >= LONG {
            self.bell.ring();
        }
        // A writer that filled the pool would have to wait for the whole cleaning.
        segments >= 2 * limit + self.grace()
            || segments >= LONG && self.space.available(Reserve::Closed) < segments / 4
    }

    /// Tells whether it is new on the list.
    #[inline]
    fn enter(&self, list: List, ino: u64, cell: &Cell) -> bool {
        list.hint().is_none_or(|hint| cell.set(hint, true)) && self.add(list, ino)
    }

    pub fn add(&self, list: List, ino: u64) -> bool {
        self.lists.lock().inodes[list as usize].insert(ino)
    }

    pub fn take(&self, list: List) -> BTreeSet<u64> {
        std::mem::take(&mut self.lists.lock().inodes[list as usize])
    }

    pub fn doubt_lists(&self) {
        self.lists.lock().are_complete = false;
    }

    /// Tells whether the caller must look at every log, for the lists to be complete.
    pub fn take_doubt(&self) -> bool {
        !std::mem::replace(&mut self.lists.lock().are_complete, true)
    }

    pub fn has_work(&self) -> bool {
        !self.lists.lock().inodes[List::Due as usize].is_empty()
    }

    /// Held while a log is cleaned in pieces. Its holder waits for no inode.
    pub fn turn_at(&self, ino: u64) -> MutexGuard<'_, ()> {
        self.turns[ino as usize % self.turns.len()].lock()
    }

    /// Held while a full pool's lists are worked off, so that nobody finds them empty too early.
    pub fn making_room(&self) -> MutexGuard<'_, ()> {
        self.making_room.lock()
    }

    pub fn is_making_room(&self) -> bool {
        self.making_room.is_locked()
    }

    pub fn bell(&self) -> &Bell {
        &self.bell
    }

    pub fn count(&self, logs: u64, pages_freed: u64) {
        let totals = &mut self.lists.lock().totals;
        totals.logs += logs;
        totals.pages_freed += pages_freed;
    }

    pub fn totals(&self) -> Cleaned {
        self.lists.lock().totals
    }
}
