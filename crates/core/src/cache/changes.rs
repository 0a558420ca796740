//! Which inodes have changed between two epochs. Each block of slots knows its latest, so most
//! logs need not be read.

use super::{Cache, Cell};
use crate::error::{Errno, Result};
use crate::format::{CATALOG_INO, Epoch, Page};
use crate::space::block_of;
use std::ops::ControlFlow;

impl Cache {
    /// An inode of the block has got an entry.
    #[inline(always)]
    pub fn note_change(&self, block: Page, epoch: Epoch) {
        if epoch > Epoch::FIRST {
            self.table.note_change(block, epoch);
        }
    }

    pub fn last_change(&self, block: Page) -> Epoch {
        self.table.last_change(block)
    }

    /// Whether an inode has an entry that is later than `after`, and no later than `until`.
    pub fn has_changed(&self, ino: u64, after: Epoch, until: Epoch) -> Result<bool> {
        if self.last_change(block_of(ino)) <= after {
            return Ok(false);
        }
        let read = || {
            let (_cell, mut reader) = (self.with_cell(ino, Cell::share)?, self.reader());
            let ((slot, head), mut is_found) = (self.read_head(&mut reader, ino)?, false);
            let replayed = reader.replay(slot, &head, |logged| {
                is_found = after < logged.epoch && logged.epoch <= until;
                Ok(if is_found { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
            });
            match replayed {
                Ok(_) => Ok(is_found),
                Err(_) if self.pins(ino).is_deleted() => Ok(false),
                Err(damage) => Err(self.volume.unrepairable(ino, damage)),
            }
        };
        read().or_else(|errno| if errno == Errno::ESTALE { Ok(false) } else { Err(errno) })
    }

    /// The numbers of all such inodes, in order.
    pub fn changed_inodes(&self, after: Epoch, until: Epoch) -> Result<Vec<u64>> {
        let (mut groups, mut changed) = (self.space.slots().taken(), Vec::new());
        groups.retain(|slots| self.last_change(slots.group.block()) > after);
        for slot in groups.into_iter().flatten().filter(|slot| slot.ino != CATALOG_INO) {
            changed.extend(self.has_changed(slot.ino, after, until)?.then_some(slot.ino));
            self.trim();
        }
        Ok(changed)
    }
}
