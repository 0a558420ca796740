//! Writable maps.
#![allow(unsafe_code)]

use super::prepare::mapped_pages;
use super::{Loan, bytes_of};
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
    node: Node,
    pages: Range<u64>,
    loan: Loan,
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
        // SAFETY: as above, and no other slice covers the pages: a read of the file only copies.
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

    fn end_lease(&self) -> Result<()> {
        let engine = self.loan.engine();
        let persisted = self.persist(0..self.bytes.len());
        let protected = persisted.and(engine.maintain(|op| {
            let held = op.lock(self.node)?;
            op.protect(held, self.pages.clone(), engine.clock.now())
        }));
        let cell = engine.cell(self.node.ino)?;
        cell.require_not_ours()?;
        if let Some(inode) = &mut *cell.inode.write() {
            inode.extras_mut().leases.retain(|lease| *lease != self.pages);
        }
        engine
            .snapshots
            .leases
            .lock()
            .retain(|lease| *lease != (self.node.ino, self.pages.clone()));
        protected
    }
}

impl Drop for MappingMut {
    fn drop(&mut self) {
        let engine = self.loan.engine();
        if engine.require_open().is_ok() {
            if let Err(errno) = self.end_lease() {
                ::log::warn!(
                    "{}: inode {} stays unprotected until the next open: {errno}",
                    engine.volume.name(),
                    self.node.ino
                );
                engine.needs_recovery.store(true, Relaxed);
            }
            self.loan.pool.unpin(self.node, 1);
        }
    }
}

impl Pool {
    /// Maps a range for writing. Until the map is dropped, its pages have no checksums, and
    /// changing, sharing or borrowing them, or taking a snapshot, fails with `EBUSY`.
    pub fn map_mut(&self, node: Node, offset: u64, len: u64) -> Result<MappingMut> {
        let (engine, loan) = (self.engine(), Loan::new(self)?);
        let (window, node, pages) = engine.run(|op| {
            let held = op.lock(node)?;
            op.inode(held).regular_file()?;
            let pages = mapped_pages(offset, len, op.inode(held).size())?;
            op.inode(held).require_unleased(pages.clone())?;
            require(pages.end - pages.start <= engine.space.total, Errno::ENOSPC)?;
            op.lay_out(held, pages.clone(), true)?;
            let window = engine.volume.media.window(&op.unprotect(held, pages.clone())?, true)?;
            op.claim = Claim::Exchange;
            op.commit()?;
            engine.snapshots.leases.lock().push((op.node(held).ino, pages.clone()));
            op.guard(held).inode_mut().extras_mut().leases.push(pages.clone());
            op.guard(held).cell.pin();
            Ok((window, op.node(held), pages))
        })?;
        Ok(MappingMut { window, bytes: bytes_of(offset, len), node, pages, loan })
    }
}
