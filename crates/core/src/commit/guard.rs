//! An operation's hold on an inode.

use crate::bias::WriteGuard;
use crate::index::Inode;
use crate::locks::Lock;
use crate::table::Cell;
use std::time::Duration;

/// Long enough for a fair turn at a busy inode, and all that a would-be deadlock costs.
const PATIENCE: Duration = Duration::from_millis(2);

pub struct Guard<'a> {
    pub cell: &'a Cell,
    pub lock: WriteGuard<'a, Option<Inode>>,
    /// This operation made the inode, and has not committed yet.
    pub created: bool,
    /// Its log got a new segment.
    pub grew: bool,
    /// Something was removed from it, so its log may be mostly waste.
    pub shrank: bool,
    /// Entries have been staged for it.
    pub(super) staged: bool,
    // What a commit notes about the log while it reserves and appends.
    pub(super) entries: u32,
    pub(super) room: u8,
    pub(super) started: bool,
}

impl<'a> Guard<'a> {
    #[inline]
    fn new(cell: &'a Cell, lock: WriteGuard<'a, Option<Inode>>) -> Guard<'a> {
        Guard {
            cell,
            lock,
            created: false,
            grew: false,
            shrank: false,
            staged: false,
            entries: 0,
            room: 0,
            started: false,
        }
    }

    #[inline]
    pub fn inode(&self) -> &Inode {
        self.lock.as_ref().expect("an operation keeps only loaded inodes")
    }

    #[inline]
    pub fn inode_mut(&mut self) -> &mut Inode {
        self.lock.as_mut().expect("an operation keeps only loaded inodes")
    }
}

impl Lock for Cell {
    type Guard<'a> = Guard<'a>;

    #[inline]
    fn wait(&self) -> Guard<'_> {
        Guard::new(self, self.inode.write())
    }

    #[inline]
    fn attempt(&self) -> Option<Guard<'_>> {
        Some(Guard::new(self, self.inode.try_write_for(PATIENCE)?))
    }
}
