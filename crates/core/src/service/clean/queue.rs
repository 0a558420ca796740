//! Decides which logs to clean, and when.

use crate::cache::{Cell, Hint};
use crate::format::MAX_ENTRY_PAGES;
use crate::inode::Inode;
use crate::log::{PAGE_ROOM, SLOT_ROOM, inline_lines};
use crate::sync::Bell;
use parking_lot::Mutex;
use std::collections::BTreeSet;
use std::ops::RangeInclusive;

/// A shorter log is never worth the fences.
const MIN_SEGMENTS: u64 = 8;
/// How many times its dense size a log may reach. Appending a page at a time gives a file six.
const FILE_SLACK: u64 = 8;
const DIRECTORY_SLACK: u64 = 3;
/// Small appends can fill some 3,000 segments before the cleaner wakes. With less grace than
/// that, the writer does the cleaning, and many times as often. A small pool cannot spare so much.
const GRACE: RangeInclusive<u64> = 256..=4096;
const PAGES_PER_GRACE: u64 = 128;

/// The inodes whose logs are worth a look. A cell's hints say which lists it is on.
pub struct Queue {
    lists: Mutex<Lists>,
    bell: Bell,
    has_cleaner: bool,
    /// The segments that a log may gain while it waits for the cleaner.
    grace: u64,
}

#[derive(Default)]
struct Lists {
    /// Logs that have outgrown their slack.
    due: BTreeSet<u64>,
    /// Logs of several segments, where a full pool can look for room.
    long: BTreeSet<u64>,
    /// Logs that would fit in their slots again.
    emptied: BTreeSet<u64>,
    /// No wasteful log is missing from them, as some may be after an open or a snapshot's deletion.
    are_complete: bool,
    totals: Cleaned,
}

#[derive(Clone, Copy, Default)]
pub struct Cleaned {
    pub logs: u64,
    pub pages_freed: u64,
}

impl Lists {
    fn named(&mut self, list: Hint) -> &mut BTreeSet<u64> {
        match list {
            Hint::Due => &mut self.due,
            Hint::Long => &mut self.long,
            _ => &mut self.emptied,
        }
    }
}

/// About how many lines a log needs to say what the inode is now.
fn dense_lines(inode: &Inode) -> u64 {
    let xattrs =
        inode.xattrs().iter().map(|(name, value)| inline_lines(name.len() + value.len()) as u64);
    let names = inode.names().map_or(0, |names| names.len());
    let data = inode.file().map_or(0, |file| {
        let patches = file.patches.iter().map(|patch| inline_lines(patch.bytes().len()) as u64);
        patches.sum::<u64>() + (file.pages.len() * 16).div_ceil(MAX_ENTRY_PAGES as u64)
    });
    3 + xattrs.sum::<u64>() + names + data
}

pub fn fits_in_slot(inode: &Inode) -> bool {
    inode.xattrs().len() as u64 <= SLOT_ROOM && dense_lines(inode) <= SLOT_ROOM
}

/// Whether cleaning would probably free a fifth of the log.
pub fn is_wasteful(inode: &Inode) -> bool {
    let dense = if fits_in_slot(inode) { 0 } else { dense_lines(inode).div_ceil(PAGE_ROOM) };
    inode.log.segments().len() as u64 > dense + dense / 4
}

impl Queue {
    pub fn new(has_cleaner: bool, pool_pages: u32) -> Queue {
        let grace = (u64::from(pool_pages) / PAGES_PER_GRACE).clamp(*GRACE.start(), *GRACE.end());
        Queue { lists: Mutex::default(), bell: Bell::default(), has_cleaner, grace }
    }

    /// Looks at a locked inode whose log `grew`, or from which something was removed.
    /// Tells whether the writer must clean it, because the background has fallen behind.
    #[inline]
    pub fn review(&self, ino: u64, cell: &Cell, inode: &Inode, grew: bool) -> bool {
        let segments = inode.log.segments().len() as u64;
        if segments > 0 && !cell.has(Hint::Emptied) && fits_in_slot(inode) {
            self.enter(Hint::Emptied, ino, cell);
        }
        grew && segments > 1 && self.review_length(ino, cell, inode, segments)
    }

    fn review_length(&self, ino: u64, cell: &Cell, inode: &Inode, segments: u64) -> bool {
        self.enter(Hint::Long, ino, cell);
        let slack = if inode.names().is_ok() { DIRECTORY_SLACK } else { FILE_SLACK };
        let least = MIN_SEGMENTS.max(3 * inode.log.cleaned_len());
        if segments < least {
            return false;
        }
        let limit = least.max(slack * dense_lines(inode) / PAGE_ROOM);
        if segments >= limit
            && self.has_cleaner
            && self.enter(Hint::Due, ino, cell)
            && segments >= 64 * MIN_SEGMENTS
        {
            self.bell.ring();
        }
        segments >= if self.has_cleaner { 2 * limit + self.grace } else { limit }
    }

    /// Tells whether it is new on the list.
    fn enter(&self, list: Hint, ino: u64, cell: &Cell) -> bool {
        cell.set(list, true) && self.add(list, ino)
    }

    pub fn add(&self, list: Hint, ino: u64) -> bool {
        self.lists.lock().named(list).insert(ino)
    }

    pub fn take(&self, list: Hint) -> BTreeSet<u64> {
        std::mem::take(self.lists.lock().named(list))
    }

    pub fn doubt_lists(&self) {
        self.lists.lock().are_complete = false;
    }

    /// Tells whether the caller must look at every log, for the lists to be complete.
    pub fn take_doubt(&self) -> bool {
        !std::mem::replace(&mut self.lists.lock().are_complete, true)
    }

    pub fn has_work(&self) -> bool {
        !self.lists.lock().due.is_empty()
    }

    pub fn bell(&self) -> &Bell {
        &self.bell
    }

    pub fn count(&self, pages_freed: u64) {
        let totals = &mut self.lists.lock().totals;
        totals.logs += 1;
        totals.pages_freed += pages_freed;
    }

    pub fn totals(&self) -> Cleaned {
        self.lists.lock().totals
    }
}
