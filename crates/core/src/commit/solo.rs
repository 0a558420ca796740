//! A change of one entry to one file, and the lane and lock for it.
//!
//! It commits as any other. But it has no list of locks, entries or pages, which for a write of one
//! page take as long to keep as the page does to copy.

use super::context::Guard;
use super::protocol::Commit;
use super::{Change, Lane, LaneGuard, Notice, Role, Store};
use crate::Node;
use crate::cache::Cell;
use crate::error::{Attempt, rarely};
use crate::format::{Page, PageRecord, Run};
use crate::inode::{Detail, Inode, State};
use crate::log::{Entry, Single};
use crate::media::PageBytes;
use crate::space::Reserve;
use crate::sync::lock_set::Lock;
use std::ops::Range;

pub struct Solo<'a> {
    /// Dropped first: the page must be back before a close can get the lane.
    stored: Stored<'a>,
    store: &'a Store,
    lane: LaneGuard<'a>,
    role: Role,
    losses_retired: usize,
}

/// A page that has been written and not committed, and whether it was taken for that.
struct Stored<'a>(&'a Store, Option<(Page, bool)>);

/// The file of a [`Solo`].
pub struct Locked<'a>([(u64, Guard<'a>); 1]);

impl Locked<'_> {
    #[inline(always)]
    pub fn inode(&self) -> &Inode {
        self.0[0].1.inode()
    }

    #[inline(always)]
    pub fn cell(&self) -> &Cell {
        self.0[0].1.cell
    }

    /// Whether its log got a new segment.
    #[inline(always)]
    pub fn grew(&self) -> bool {
        self.0[0].1.grew
    }
}

impl<'a> Solo<'a> {
    #[inline(always)]
    pub fn begin(store: &'a Store, role: Role) -> Attempt<Solo<'a>> {
        // In a forked child, the lane may be held for ever.
        store.volume.require_open()?;
        let (losses_retired, lane) = (store.space.losses_retired(), store.take_lane());
        store.require_writable(role)?;
        Ok(Solo { stored: Stored(store, None), store, lane, role, losses_retired })
    }

    #[inline(always)]
    pub fn lane(&mut self) -> &mut Lane {
        &mut self.lane
    }

    /// `None` unless `cell` holds `node`, with a name, and is free. A `patient` caller waits a little.
    #[inline(always)]
    pub fn lock(&self, node: Node, cell: &'a Cell, patient: bool) -> Option<Locked<'a>> {
        let lock = if patient { cell.attempt() } else { cell.try_lock() }?;
        let is_there = lock.as_ref().is_some_and(|inode| {
            inode.is(node) && inode.has(Detail::Everything) && inode.links() > 0
        });
        if rarely(!is_there || !self.store.cache.is_current(node.ino, cell)) {
            return None;
        }
        cell.note_use();
        Some(Locked([(node.ino, Guard::new(cell, lock, false))]))
    }

    /// Fills its one page, which nobody can read yet, and which it has `taken` or found unwritten.
    #[inline(always)]
    pub fn store(&mut self, page: Page, taken: bool, bytes: &PageBytes) -> PageRecord {
        self.stored.1 = Some((page, taken));
        State::Written.record(page, self.store.volume.write_page(page, bytes))
    }

    /// The entry writes `bytes`.
    #[inline(always)]
    pub fn commit(
        &mut self,
        file: &mut Locked<'a>,
        entry: Entry<'_>,
        bytes: Range<u64>,
    ) -> Attempt<()> {
        let size = file.inode().size();
        Commit {
            store: self.store,
            lane: &mut self.lane,
            held: &mut file.0,
            entries: &mut Single::from(entry),
            reserve: Reserve::Closed,
            losses_retired: self.losses_retired,
            is_transaction: false,
            leaves_notices: false,
            may_exceed_quotas: false,
            is_decisive: !self.role.is_the_pools_own(),
        }
        .run()?;
        self.stored.1 = None;
        if rarely(self.store.leaves_notices(self.role)) {
            self.store.notify(file.0[0].0, Notice::bytes(bytes, size));
        }
        Ok(())
    }
}

impl Drop for Stored<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some((page, taken)) = self.1 {
            give_back(self.0, page, taken);
        }
    }
}

#[cold]
fn give_back(store: &Store, page: Page, taken: bool) {
    let mut change = Change::new(store, Reserve::Closed);
    change.has_stored = true;
    change.pages.extend(taken.then_some(Run::single(page)));
}
