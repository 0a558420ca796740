//! Reaches an inode by its number, and loads it from its log on first use.

use crate::Node;
use crate::bias::{ReadGuard, WriteGuard};
use crate::engine::Engine;
use crate::error::{Errno, Result, require};
use crate::format::{Epoch, Head};
use crate::index::{Inode, Replay};
use crate::log::{Reader, Repair, Slot};
use crate::media::Barrier;
use crate::space::group_of;
use crate::table::{Cell, Flag};
use std::sync::atomic::Ordering::Relaxed;

impl Engine {
    #[inline]
    pub fn cell(&self, ino: u64) -> Result<&Cell> {
        let cell = self.table.get(ino).map_or_else(|| self.install_cell(ino), Ok)?;
        cell.prefetch();
        Ok(cell)
    }

    #[cold]
    fn install_cell(&self, ino: u64) -> Result<&Cell> {
        let slots = self.slots.lock();
        if self.table.covers(ino) && slots.find(ino).is_some() {
            self.table.install(group_of(ino));
        }
        self.table.get(ino).ok_or(Errno::ESTALE)
    }

    /// Shows an inode, of the present or of a snapshot, to `look`, which must not call the pool.
    #[inline]
    pub fn inspect<R>(&self, node: Node, look: impl FnOnce(&Inode) -> Result<R>) -> Result<R> {
        if node.in_snapshot() {
            return self.inspect_view(node, look);
        }
        self.inspect_present(node, |inode, _| look(inode))
    }

    #[inline]
    pub fn inspect_present<R>(
        &self,
        node: Node,
        look: impl FnOnce(&Inode, &Cell) -> Result<R>,
    ) -> Result<R> {
        self.require_open()?;
        let cell = self.cell(node.ino)?;
        let mut guard = cell.share()?;
        if guard.is_none() {
            drop(guard);
            let mut exclusive = cell.inode.write();
            self.load(node.ino, cell, &mut exclusive)?;
            guard = WriteGuard::downgrade(exclusive);
        }
        match &*guard {
            Some(inode) if inode.is(node) && self.table.is_current(node.ino, cell) => {
                look(inode, cell)
            }
            _ => Err(Errno::ESTALE),
        }
    }

    /// Fills an empty cell, which the caller has locked.
    #[cold]
    pub fn load(&self, ino: u64, cell: &Cell, inode: &mut Option<Inode>) -> Result<()> {
        if inode.is_none() {
            require(self.table.is_current(ino, cell) && !cell.has(Flag::Dead), Errno::ESTALE)?;
            let loaded = self.read_inode(ino, Epoch::LAST)?;
            // An inode without a name that is not in DRAM is held by snapshots alone.
            require(loaded.links() > 0, Errno::ESTALE)?;
            *inode = Some(loaded);
        }
        Ok(())
    }

    /// Replays a log up to the end of an epoch, and repairs its copies. The caller holds its cell.
    pub fn read_inode(&self, ino: u64, until: Epoch) -> Result<Inode> {
        let mut reader = Reader::new(&self.volume, &self.verdict);
        let (slot, head) = self.read_head(&mut reader, ino)?;
        let timeline = self.snapshots.timeline();
        let inode = Replay::new(slot, &head, self.volume.key, &timeline).run(
            &mut reader,
            slot,
            &head,
            until,
        );
        let inode = inode.map_err(|damage| self.unrepairable(ino, damage))?;
        if inode.links() > 0 {
            self.repair_metadata(ino, &reader.repairs);
        }
        Ok(inode)
    }

    pub fn read_head(&self, reader: &mut Reader<'_>, ino: u64) -> Result<(Slot, Head)> {
        match self.slots.lock().find(ino) {
            Some((slot, false)) => Some(slot),
            _ => None,
        }
        .and_then(|slot| Some((slot, reader.head(slot)?)))
        .ok_or(Errno::ESTALE)
    }

    /// Rewrites damaged copies. The caller holds the inode's cell, so its log cannot move.
    pub fn repair_metadata(&self, ino: u64, repairs: &[Repair]) {
        let is_mendable =
            |repair: &&Repair| !self.volume.is_lost(repair.address, repair.lines.len());
        let mendable: Vec<_> = repairs.iter().filter(is_mendable).collect();
        if !mendable.is_empty() && self.may_write() {
            mendable.iter().for_each(|repair| self.volume.write(repair.address, &repair.lines));
            if self.volume.fence(Barrier::Repair).is_ok() {
                self.events.metadata_repairs.fetch_add(mendable.len() as u64, Relaxed);
                for repair in mendable {
                    self.note_repair(repair.address, format_args!("the log of inode {ino}"));
                }
            }
        }
    }
}

impl Cell {
    /// Takes the read lock.
    #[inline]
    pub fn share(&self) -> Result<ReadGuard<'_, Option<Inode>>> {
        self.require_not_ours()?;
        Ok(self.inode.read())
    }

    /// Waiting for a lock that this thread's own transaction holds would never end.
    #[inline]
    pub fn require_not_ours(&self) -> Result<()> {
        require(!crate::transaction::holds(self), Errno::EDEADLK)
    }
}

impl Inode {
    #[inline]
    pub fn is(&self, node: Node) -> bool {
        node.generation == self.generation || node.generation == 0
    }
}
