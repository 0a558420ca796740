//! What an operation has prepared. Dropping it gives everything back.

use super::protocol::Commit;
use super::{Context, Held, Notice, Store};
use crate::error::{Attempt, rarely};
use crate::format::{Epoch, Page, PageRecord, Run};
use crate::inode::State;
use crate::log::{Draft, Entries, Entry};
use crate::media::{Barrier, PageBytes};
use crate::space::Reserve;
use smallvec::SmallVec;
use std::ops::Range;
use std::sync::atomic::Ordering::Release;
use thin_vec::ThinVec;

pub struct Change<'a> {
    store: &'a Store,
    pub(super) draft: Draft,
    /// References that were taken for the entries.
    pub(super) pages: SmallVec<[Run; 8]>,
    /// What its pages, and the log segments for its entries, may be taken from.
    pub reserve: Reserve,
    /// It holds stores through a map, or only moves inodes from one quota to another.
    pub may_exceed_quotas: bool,
    /// Data has been stored that no fence covers yet.
    pub(super) has_stored: bool,
    pub(super) moves_tree: bool,
    pub(super) moves_names: bool,
    /// As of its start: none of its pages lies in the first so many of the medium's losses.
    pub(super) losses_retired: usize,
    /// The bytes that it changes, in the inodes that are being watched.
    notices: ThinVec<(u64, Notice<'static>)>,
}

/// How much a change held at some time.
#[derive(Clone, Copy, Default)]
pub struct Savepoint {
    entries: usize,
    runs: usize,
    notices: usize,
}

impl Savepoint {
    pub fn entries(self) -> usize {
        self.entries
    }
}

impl<'a> Change<'a> {
    #[inline(always)]
    pub fn new(store: &'a Store, reserve: Reserve) -> Change<'a> {
        Change {
            store,
            draft: Draft::default(),
            pages: SmallVec::new(),
            reserve,
            may_exceed_quotas: false,
            has_stored: false,
            moves_tree: false,
            moves_names: false,
            losses_retired: store.space.losses_retired(),
            notices: ThinVec::new(),
        }
    }

    #[inline(always)]
    pub fn stage(&mut self, held: Held, entry: Entry<'_>) {
        self.draft.push(held.0, Epoch(0), entry);
    }

    pub fn stage_xattr(&mut self, held: Held, name: &[u8], value: &[u8], time: i64) {
        self.draft.push_xattr(held.0, Epoch(0), name, value, time);
    }

    /// A staged entry, and the inode that it is for.
    pub fn entry(&self, index: usize) -> (Held, Entry<'_>) {
        (Held(self.draft.drafted(index).target), self.draft.entry(index))
    }

    /// Takes over pages that have just been allocated.
    #[inline(always)]
    pub fn own(&mut self, run: Run) -> Run {
        self.pages.push(run);
        run
    }

    /// Takes one more reference to a page of a locked inode.
    pub fn share(&mut self, page: Page) {
        self.store.space.shares().add(page, 1);
        self.own(Run::single(page));
    }

    /// Fills a `page` of a run that nobody can read yet, and returns its record.
    #[inline(always)]
    pub fn store(&mut self, run: Run, page: Page, bytes: &PageBytes) -> PageRecord {
        self.has_stored = true;
        State::Written.record(page, self.store.volume.write_in_run(run, page, bytes))
    }

    /// The same for the twin or parity alone of a page that has these bytes already.
    pub fn store_redundancy(&mut self, page: Page, bytes: &PageBytes) {
        self.has_stored = true;
        self.store.volume.write_redundancy(page, bytes);
    }

    /// It changes these bytes of a file.
    #[inline(always)]
    pub fn note_bytes(&mut self, context: &Context<'_>, held: Held, bytes: Range<u64>) {
        if context.is_watched(held) && !bytes.is_empty() {
            let notice = Notice::bytes(bytes, context.inode(held).size());
            self.notices.push((context.ino(held), notice));
        }
    }

    /// It makes a file `size` long.
    pub fn note_size(&mut self, context: &Context<'_>, held: Held, size: u64) {
        let old = context.inode(held).size();
        self.note_bytes(context, held, if size < old { size..u64::MAX } else { old..size });
    }

    /// Its bytes were made known when they went into the write buffer.
    pub fn forget_notices(&mut self) {
        self.notices.clear();
    }

    /// It changes what a path to a directory leads to.
    #[inline]
    pub fn note_tree_moves(&mut self) {
        self.moves_tree = true;
    }

    /// It is a transaction that removes or replaces a name.
    pub fn note_names_move(&mut self) {
        self.moves_names = true;
    }

    /// Makes all of it happen, or none. On success it is empty again.
    #[inline(always)]
    pub fn commit(&mut self, context: &mut Context<'_>) -> Attempt<()> {
        if rarely(self.draft.entries.is_empty()) {
            return Ok(());
        }
        context.lane()?;
        Commit {
            is_transaction: context.is_transaction(),
            leaves_notices: context.store.leaves_notices(context.role),
            // Only the write-back that precedes an operation spends promised pages.
            is_decisive: !context.role.is_the_pools_own() && self.reserve != Reserve::Promised,
            may_exceed_quotas: self.may_exceed_quotas,
            store: context.store,
            lane: context.lane.as_mut().expect("it has just been taken"),
            held: context.locks.held_mut(),
            entries: &mut self.draft,
            reserve: self.reserve,
            losses_retired: self.losses_retired,
        }
        .run()?;
        self.draft.truncate(0);
        self.pages.truncate(0);
        self.has_stored = false;
        if rarely(!self.notices.is_empty()) {
            self.notices.drain(..).for_each(|(ino, notice)| self.store.notify(ino, notice));
        }
        // In this order, so that whoever sees the second has no stale path cached.
        if rarely(self.moves_tree) {
            self.moves_tree = false;
            self.store.tree_version.fetch_add(1, Release);
        }
        if rarely(self.moves_names) {
            self.moves_names = false;
            self.store.names_version.fetch_add(1, Release);
        }
        Ok(())
    }

    pub fn savepoint(&self) -> Savepoint {
        let (entries, runs) = (self.draft.entries.len(), self.pages.len());
        Savepoint { entries, runs, notices: self.notices.len() }
    }

    /// Drops the entries and pages that it has gained since.
    #[cold]
    pub fn roll_back(&mut self, to: Savepoint) {
        if self.has_stored {
            // The stores must land before another thread gets their pages.
            _ = self.store.volume.fence(Barrier::Abort);
            self.has_stored = to.runs > 0;
        }
        self.draft.truncate(to.entries);
        self.notices.truncate(to.notices);
        self.store.space.release(self.pages.drain(to.runs..).flat_map(Run::pages));
    }

    #[inline(always)]
    pub fn discard(&mut self) {
        if self.has_stored || !self.pages.is_empty() || !self.draft.entries.is_empty() {
            self.roll_back(Savepoint::default());
        }
    }
}

impl Drop for Change<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.discard();
    }
}
