//! Writable maps.
#![allow(unsafe_code)]

use super::prepare::mapped_pages;
use super::{Loan, bytes_of};
use crate::commit::{Held, Op};
use crate::engine::Engine;
use crate::error::{Errno, Result, require};
use crate::media::Window;
use crate::space::Claim;
use crate::{Node, Pool};
use std::ops::{Deref, DerefMut, Range};
use std::slice;
use std::sync::atomic::Ordering::Relaxed;

/// A range of a file as one slice that is stored to in place. Only eight aligned bytes are atomic.
pub struct MappingMut {
    window: Window,
    bytes: Range<usize>,
    lease: Lease,
    loan: Loan,
}

/// The pages of a file that a writable map has to itself. It keeps the file pinned.
#[derive(Clone, PartialEq, Eq)]
pub struct Lease {
    pub node: Node,
    pub pages: Range<u64>,
}

impl Deref for MappingMut {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes lie in the window, and the lease keeps every other writer away.
        unsafe { slice::from_raw_parts(self.window.base().add(self.bytes.start), self.bytes.len()) }
    }
}

impl DerefMut for MappingMut {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above, and no other slice covers the pages. Only a mount reads them, as
        // another process would: through a mapping of its own, and with volatile loads.
        unsafe {
            slice::from_raw_parts_mut(self.window.base().add(self.bytes.start), self.bytes.len())
        }
    }
}

impl MappingMut {
    /// Makes the stores to `range` durable.
    #[inline]
    pub fn persist(&self, range: Range<usize>) -> Result<()> {
        self.window.persist(&self.loan.engine().volume.media, self.within_window(range)?)
    }

    /// Stores `data` durably, faster than a store and [`MappingMut::persist`] would.
    #[inline]
    pub fn write_persist(&mut self, offset: usize, data: &[u8]) -> Result<()> {
        let range = self.within_window(offset..offset.saturating_add(data.len()))?;
        // SAFETY: the window is writable, and `&mut self` is the only way to its bytes.
        unsafe { self.window.write(&self.loan.engine().volume.media, range.start, data) }
    }

    #[inline]
    fn within_window(&self, range: Range<usize>) -> Result<Range<usize>> {
        self.loan.engine().require_open()?;
        require(range.start <= range.end && range.end <= self.bytes.len(), Errno::EINVAL)?;
        Ok(self.bytes.start + range.start..self.bytes.start + range.end)
    }
}

impl Drop for MappingMut {
    fn drop(&mut self) {
        let engine = self.loan.engine();
        // A fence fails only for good, and then so does protecting the pages.
        _ = self.persist(0..self.bytes.len());
        if engine.require_open().is_err() {
            return;
        }
        match engine.cell(self.lease.node.ino).and_then(|cell| cell.require_not_ours()) {
            Err(Errno::EDEADLK) => {
                engine.dropped_leases.lock().push(self.lease.clone());
                crate::transaction::HAS_DROPPED_A_MAP.set(true);
            }
            _ => engine.end_lease(&self.lease),
        }
    }
}

impl Engine {
    /// Ends the leases whose maps were dropped while a transaction held their files.
    pub fn end_dropped_leases(&self) {
        let dropped = std::mem::take(&mut *self.dropped_leases.lock());
        dropped.iter().for_each(|lease| self.end_lease(lease));
    }

    fn end_lease(&self, lease: &Lease) {
        let protected = self.maintain(|op| {
            let held = op.lock(lease.node)?;
            op.protect(held, lease.pages.clone(), self.clock.now())
        });
        if let Err(errno) = protected {
            let (name, ino) = (self.volume.name(), lease.node.ino);
            ::log::warn!("{name}: inode {ino} stays unprotected until the next open: {errno}");
            self.needs_recovery.store(true, Relaxed);
        }
        if let Some(cell) = self.table.get(lease.node.ino)
            && let Some(inode) = &mut *cell.inode.write()
        {
            inode.extras_mut().leases.retain(|pages| *pages != lease.pages);
        }
        // Another map may have leased the same pages by now.
        let mut leases = self.snapshots.leases.lock();
        if let Some(position) = leases.iter().position(|other| other == lease) {
            leases.swap_remove(position);
        }
        drop(leases);
        self.unpin(lease.node, 1);
    }
}

impl Op<'_> {
    fn open_window(&mut self, held: Held, pages: Range<u64>) -> Result<Window> {
        self.lay_out(held, pages.clone(), true)?;
        let window = self.engine.volume.media.window(&self.unprotect(held, pages)?, true)?;
        self.claim = Claim::Exchange;
        self.commit().map(|()| window)
    }
}

impl Pool {
    /// Maps a range for writing. Until the map is dropped, its pages have no checksums, and
    /// reading, changing, sharing or borrowing them, or taking a snapshot, fails with `EBUSY`.
    pub fn map_mut(&self, node: Node, offset: u64, len: u64) -> Result<MappingMut> {
        let (engine, loan) = (self.engine(), Loan::new(self)?);
        let (window, lease) = engine.run(|op| {
            let held = op.lock(node)?;
            op.inode(held).regular_file()?;
            let pages = mapped_pages(offset, len, op.inode(held).size())?;
            op.inode(held).require_unleased(pages.clone())?;
            require(pages.end - pages.start <= engine.space.total, Errno::ENOSPC)?;
            let holes = op.holes(held, pages.clone())?;
            let window = op.open_window(held, pages.clone()).inspect_err(|_| {
                // If even that fails, the file still reads the same.
                _ = op.restore_holes(held, &holes);
            })?;

            let lease = Lease { node: op.node(held), pages: pages.clone() };
            engine.snapshots.leases.lock().push(lease.clone());
            op.guard(held).inode_mut().extras_mut().leases.push(pages);
            op.guard(held).cell.pin();
            Ok((window, lease))
        })?;
        Ok(MappingMut { window, bytes: bytes_of(offset, len), lease, loan })
    }
}
