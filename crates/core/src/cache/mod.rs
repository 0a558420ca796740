//! Inodes by their numbers: loaded from their logs on first use, and evicted under one budget.

mod cell;
mod changes;
mod evict;
mod table;
mod views;

pub use cell::{Cell, CellGuard, Hint, PATIENCE, Pins};

use crate::error::{Attempt, Errno, Result, rarely, require};
use crate::format::{Epoch, Head, Page};
use crate::inode::{Detail, Inode, Replay, Timeline};
use crate::log::{self, Commits, Reader, Slot};
use crate::media::{prefetch, prefetch_all};
use crate::space::{Allocator, block_of};
use crate::sync::{ReadGuard, WriteGuard};
use crate::volume::Volume;
use crate::{Node, os};
use evict::Budget;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use std::sync::{Arc, OnceLock};
use table::{Table, inodes_of};
use views::Views;

pub struct Cache {
    table: Table,
    volume: Arc<Volume>,
    space: Arc<Allocator>,
    /// Which operations in the logs count. Where recovery could not erase the others, this does.
    commits: Commits,
    /// Changes only while every lane is held. Each lane has a copy.
    timeline: Mutex<Arc<Timeline>>,
    views: Mutex<Views>,
    /// Held by whoever reads a snapshot's pages, so that deleting it can wait them out.
    snapshot_readers: RwLock<()>,
    budget: Budget,
}

/// The budget for a pool that was opened with this `cache` option.
pub fn budget_for(option: Option<u64>) -> usize {
    static MEMORY: OnceLock<u64> = OnceLock::new();
    let bytes = option.unwrap_or_else(|| MEMORY.get_or_init(os::memory_size) / 8);
    bytes.try_into().unwrap_or(usize::MAX)
}

impl Cache {
    pub fn new(
        volume: Arc<Volume>,
        space: Arc<Allocator>,
        commits: Commits,
        timeline: Timeline,
        budget: usize,
    ) -> Cache {
        Cache {
            table: Table::new(volume.layout.pages),
            volume,
            space,
            commits,
            timeline: Arc::new(timeline).into(),
            views: Mutex::default(),
            snapshot_readers: RwLock::default(),
            budget: Budget::new(budget),
        }
    }

    /// For a pool that has grown to so many pages.
    pub fn lengthen(&self, pages: u32) {
        self.table.lengthen(pages);
    }

    /// The blocks of slots in which an inode is loaded, pinned or just deleted.
    pub fn blocks_in_use(&self) -> Vec<Page> {
        let mut blocks: Vec<_> = self.space.slots().groups().map(|it| it.group.block()).collect();
        blocks.dedup();
        blocks.retain(|&block| self.table.has_pins(block));
        blocks
    }

    /// The inodes that only pins keep in being.
    pub fn orphans_in(&self, blocks: &[Page]) -> Vec<u64> {
        let inodes = blocks.iter().flat_map(|&block| inodes_of(block));
        inodes.filter(|&ino| self.pins_if_any(ino).is_some_and(Pins::is_orphan)).collect()
    }

    /// The pins of an inode that need not be loaded, while nothing else uses the pool.
    pub fn install_pins(&self, ino: u64) -> Option<&Pins> {
        if self.table.pins(ino).is_none() && self.table.covers(ino) {
            self.table.install_pins(block_of(ino));
        }
        self.table.pins(ino)
    }

    pub fn timeline(&self) -> Arc<Timeline> {
        self.timeline.lock().clone()
    }

    pub fn set_timeline(&self, timeline: Arc<Timeline>) {
        *self.timeline.lock() = timeline;
    }

    /// No snapshot's pages are freed while it is held.
    pub fn hold_snapshots(&self) -> RwLockReadGuard<'_, ()> {
        self.snapshot_readers.read_recursive()
    }

    /// Locks an inode's cell with `lock`, whether or not the inode is in it.
    #[inline(always)]
    pub fn with_cell<'a, G>(
        &'a self,
        ino: u64,
        mut lock: impl FnMut(&'a Cell) -> Attempt<G>,
    ) -> Attempt<(&'a Cell, G)> {
        loop {
            let cell = self.table.cell(ino).map_or_else(|| self.install(ino), Ok)?;
            // Taking the lock stalls on one line, and would fetch the others only afterwards.
            prefetch_all(cell);
            let guard = lock(cell);
            if rarely(!self.is_current(ino, cell)) {
                continue;
            }
            cell.note_use();
            return guard.map(|guard| (cell, guard));
        }
    }

    /// Whether a cell that the caller has locked still stands for `ino`.
    #[inline(always)]
    pub fn is_current(&self, ino: u64, cell: &Cell) -> bool {
        self.table.cell(ino).is_some_and(|current| std::ptr::eq(current, cell))
    }

    #[cold]
    fn install(&self, ino: u64) -> Result<&Cell> {
        loop {
            require(
                self.table.covers(ino) && self.space.slots().find(ino).is_some(),
                Errno::ESTALE,
            )?;
            if self.table.install(block_of(ino)) {
                self.budget.add_block();
            }
            if let Some(cell) = self.table.cell(ino) {
                return Ok(cell);
            }
        }
    }

    /// Unlocked, and so only good for hints.
    #[inline(always)]
    pub fn peek(&self, ino: u64) -> Option<&Cell> {
        self.table.cell(ino)
    }

    /// Starts fetching what locking an inode will need.
    #[inline]
    pub fn prefetch(&self, ino: u64) {
        if let Some(cell) = self.table.cell(ino) {
            prefetch_all(cell);
        }
    }

    /// The same for pinning or deleting it.
    #[inline]
    pub fn prefetch_pins(&self, ino: u64) {
        if let Some(pins) = self.table.pins(ino) {
            prefetch(pins);
        }
    }

    /// For a caller that has locked the inode's cell, or that keeps it from being deleted.
    #[inline(always)]
    pub fn pins(&self, ino: u64) -> &Pins {
        self.table.pins(ino).expect("a group that has cells or pins has counts")
    }

    /// `None` if no inode of its group is loaded, pinned or just deleted.
    #[inline]
    pub fn pins_if_any(&self, ino: u64) -> Option<&Pins> {
        self.table.pins(ino)
    }

    /// Shows an inode, of the present or of a snapshot, to `look`, which must not call the pool.
    #[inline(always)]
    pub fn inspect<R>(
        &self,
        node: Node,
        detail: Detail,
        look: impl FnOnce(&Inode) -> Result<R>,
    ) -> Result<R> {
        if node.in_snapshot() {
            return self.inspect_view(node, detail, look);
        }
        self.inspect_present(node, detail, look)
    }

    /// The same for the present, and the catalog.
    #[inline(always)]
    pub fn inspect_present<R>(
        &self,
        node: Node,
        detail: Detail,
        look: impl FnOnce(&Inode) -> Result<R>,
    ) -> Result<R> {
        self.volume.require_open()?;
        let (_, mut guard) = self.with_cell(node.ino, Cell::share)?;
        let is_loaded = guard.as_ref().is_some_and(|inode| inode.has(detail));
        if !is_loaded {
            drop(guard);
            guard = self.load_to_share(node.ino, detail)?;
        }
        let found = guard.as_ref().filter(|inode| inode.is(node)).map_or(Err(Errno::ESTALE), look);
        drop(guard);
        if !is_loaded {
            self.trim();
        }
        found
    }

    #[cold]
    fn load_to_share(&self, ino: u64, detail: Detail) -> Attempt<ReadGuard<'_, Option<Inode>>> {
        let (cell, mut guard) = self.with_cell(ino, Cell::lock)?;
        self.load(ino, cell, &mut guard, detail)?;
        Ok(WriteGuard::downgrade(guard))
    }

    /// Makes sure that a cell, which the caller has locked, holds its inode.
    #[inline(always)]
    pub fn load(
        &self,
        ino: u64,
        cell: &Cell,
        inode: &mut Option<Inode>,
        detail: Detail,
    ) -> Result<()> {
        if inode.as_ref().is_some_and(|inode| inode.has(detail)) {
            return Ok(());
        }
        self.load_from_log(ino, cell, inode, detail)
    }

    #[cold]
    fn load_from_log(
        &self,
        ino: u64,
        cell: &Cell,
        inode: &mut Option<Inode>,
        detail: Detail,
    ) -> Result<()> {
        require(!self.pins(ino).is_deleted(), Errno::ESTALE)?;
        let loaded = self.read_inode(ino, Epoch::LAST, detail)?;
        // An inode without a name that is not in DRAM is held by snapshots alone.
        require(loaded.links() > 0, Errno::ESTALE)?;
        self.put(cell, inode, loaded);
        Ok(())
    }

    /// Fills a cell that the caller has locked.
    pub fn put(&self, cell: &Cell, place: &mut Option<Inode>, inode: Inode) {
        self.recharge(cell, place.insert(inode));
    }

    /// Empties a cell that the caller has locked.
    #[inline]
    pub fn take(&self, cell: &Cell, place: &mut Option<Inode>) -> Option<Inode> {
        self.budget.charge(cell, 0);
        cell.clear_hints();
        place.take()
    }

    /// For an inode that may have grown or shrunk.
    #[inline]
    pub fn recharge(&self, cell: &Cell, inode: &Inode) {
        self.budget.charge(cell, inode.heap_bytes());
    }

    pub fn reader(&self) -> Reader<'_> {
        Reader::new(&self.volume, &self.commits)
    }

    /// Replays a log up to the end of an epoch, and repairs its copies. The caller holds its cell.
    pub fn read_inode(&self, ino: u64, until: Epoch, detail: Detail) -> Result<Inode> {
        let mut reader = self.reader();
        let (slot, head) = self.read_head(&mut reader, ino)?;
        let timeline = self.timeline();
        let replay = Replay::new(slot, &head, self.volume.key, &timeline);
        let inode = replay.run(&mut reader, slot, &head, until, detail);
        let inode = inode.map_err(|damage| self.volume.unrepairable(ino, damage))?;
        if inode.links() > 0 {
            log::repair(&self.volume, ino, &reader.repairs);
        }
        Ok(inode)
    }

    pub fn read_head(&self, reader: &mut Reader<'_>, ino: u64) -> Result<(Slot, Head)> {
        let Some((slot, false)) = self.space.slots().find(ino) else { return Err(Errno::ESTALE) };
        Ok((slot, reader.head(slot).ok_or(Errno::ESTALE)?))
    }
}
