//! Decides which logs to clean, and when.

use crate::format::MAX_ENTRY_PAGES;
use crate::index::{Content, Inode};
use crate::log::{Log, PAGE_ROOM, SLOT_ROOM, inline_lines};
use parking_lot::{Condvar, Mutex};
use std::collections::{BTreeSet, VecDeque};
use std::ops::RangeInclusive;
use std::time::Duration;

/// A shorter log is never worth the fences.
const MIN_SEGMENTS: u64 = 8;
/// How many times its dense size a log may reach. Appending a page at a time gives a file six.
const FILE_SLACK: u64 = 8;
const DIRECTORY_SLACK: u64 = 3;
/// Small appends can fill some 3,000 segments in one of the worker's ticks. With less grace than
/// that, the writer does the cleaning, and many times as often. A small pool cannot spare so much.
const GRACE: RangeInclusive<u64> = 256..=4096;
const PAGES_PER_GRACE: u64 = 128;

pub struct Chores {
    lists: Mutex<Lists>,
    posted: Condvar,
    has_worker: bool,
    /// The segments that a log may gain while it waits for the worker.
    grace: u64,
}

#[derive(Default)]
pub struct Lists {
    /// Logs that have outgrown their slack.
    pub due: VecDeque<u64>,
    /// Logs of several segments, where a full pool can look for room.
    pub long: BTreeSet<u64>,
    /// Logs that would fit in their slots again.
    pub emptied: BTreeSet<u64>,
    pub stop: bool,
}

/// About how many lines a log needs to say what the inode is now.
fn dense_lines(inode: &Inode) -> u64 {
    let xattrs = inode
        .xattrs()
        .iter()
        .map(|(name, value)| inline_lines(name.len() + value.len()) as u64)
        .sum::<u64>();
    3 + xattrs
        + match &inode.content {
            Content::Directory(names) => names.len(),
            Content::File(file) => {
                let patches = file
                    .patches
                    .iter()
                    .map(|patch| inline_lines(patch.bytes().len()) as u64)
                    .sum::<u64>();
                patches + (file.pages.len() * 16).div_ceil(MAX_ENTRY_PAGES as u64)
            }
        }
}

pub fn fits_in_slot(inode: &Inode) -> bool {
    inode.xattrs().len() as u64 <= SLOT_ROOM && dense_lines(inode) <= SLOT_ROOM
}

/// Whether cleaning would probably free a fifth of the log.
pub fn is_wasteful(inode: &Inode) -> bool {
    let dense = if fits_in_slot(inode) { 0 } else { dense_lines(inode).div_ceil(PAGE_ROOM) };
    inode.log.segments().len() as u64 > dense + dense / 4
}

impl Chores {
    pub fn new(has_worker: bool, pool_pages: u32) -> Chores {
        let grace = (u64::from(pool_pages) / PAGES_PER_GRACE).clamp(*GRACE.start(), *GRACE.end());
        Chores { lists: Mutex::default(), posted: Condvar::new(), has_worker, grace }
    }

    pub fn with<R>(&self, look: impl FnOnce(&mut Lists) -> R) -> R {
        look(&mut self.lists.lock())
    }

    /// Looks at an inode whose log `grew`, or from which something was removed.
    /// Tells whether the writer must clean it, because the background has fallen behind.
    #[inline]
    pub fn review(&self, ino: u64, inode: &mut Inode, grew: bool) -> bool {
        let segments = inode.log.segments().len() as u64;
        if segments > 0 && !inode.log.emptied && fits_in_slot(inode) {
            inode.log.emptied = true;
            self.lists.lock().emptied.insert(ino);
        }
        grew && segments > 1 && self.review_length(ino, inode, segments)
    }

    fn review_length(&self, ino: u64, inode: &mut Inode, segments: u64) -> bool {
        if !std::mem::replace(&mut inode.log.listed, true) {
            self.lists.lock().long.insert(ino);
        }
        let slack = if inode.names().is_ok() { DIRECTORY_SLACK } else { FILE_SLACK };
        let least = MIN_SEGMENTS.max(3 * inode.log.cleaned_len());
        if segments < least {
            return false;
        }
        let limit = least.max(slack * dense_lines(inode) / PAGE_ROOM);
        if segments >= limit && self.has_worker && !std::mem::replace(&mut inode.log.queued, true) {
            // The worker comes by every tick, and waking it costs a writer more than most logs waste.
            self.lists.lock().due.push_back(ino);
            if segments >= 64 * MIN_SEGMENTS {
                self.posted.notify_one();
            }
        }
        segments >= if self.has_worker { 2 * limit + self.grace } else { limit }
    }

    /// For a log that is going away.
    #[inline]
    pub fn forget(&self, ino: u64, log: &Log) {
        if log.listed {
            self.lists.lock().long.remove(&ino);
        }
    }

    /// The next log that is due, if one comes within `patience`. `Err` once the worker should stop.
    pub fn next_due(&self, patience: Duration) -> Result<Option<u64>, ()> {
        let mut lists = self.lists.lock();
        if lists.due.is_empty() && !lists.stop {
            self.posted.wait_for(&mut lists, patience);
        }
        if lists.stop { Err(()) } else { Ok(lists.due.pop_front()) }
    }

    pub fn wake(&self) {
        self.posted.notify_one();
    }
}
