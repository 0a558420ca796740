//! Writable maps.
#![allow(unsafe_code)]

use super::Loan;
use crate::commit::Role;
use crate::error::{Errno, Result, require};
use crate::fs::map::{self, Lease, Request};
use crate::media::{Plan, Window};
use crate::pool::files::Access;
use crate::pool::operations::is_blocked_by_this_thread;
use crate::{Node, Pool, Sharing, sync};
use std::ops::{Deref, DerefMut, Range};
use std::slice;

/// A range of a file as one slice that is stored to in place. Only eight aligned bytes are atomic.
pub struct MappingMut {
    window: Window,
    bytes: Range<usize>,
    lease: Lease,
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
        self.window.persist(&self.loan.engine().volume().media, self.within_window(range)?)
    }

    /// Stores `data` durably, faster than a store and [`MappingMut::persist`] would.
    #[inline]
    pub fn write_persist(&mut self, offset: usize, data: &[u8]) -> Result<()> {
        let range = self.within_window(offset..offset.saturating_add(data.len()))?;
        // SAFETY: the window is writable, and `&mut self` is the only way to its bytes.
        unsafe { self.window.write(&self.loan.engine().volume().media, range.start, data) }
    }

    pub(super) fn lease(&self) -> &Lease {
        &self.lease
    }

    pub(super) fn plan(&self) -> Option<Plan> {
        self.window.plan(self.bytes.start, &self.loan.engine().volume().media)
    }

    #[inline]
    fn within_window(&self, range: Range<usize>) -> Result<Range<usize>> {
        self.loan.engine().volume().require_open()?;
        require(range.start <= range.end && range.end <= self.bytes.len(), Errno::EINVAL)?;
        Ok(self.bytes.start + range.start..self.bytes.start + range.end)
    }
}

impl Drop for MappingMut {
    fn drop(&mut self) {
        // A fence fails only for good, and then so does protecting the pages.
        let (volume, leased) = (self.loan.engine().volume(), self.lease.bytes());
        if volume.require_open().is_ok() {
            _ = self.window.persist(&volume.media, 0..(leased.end - leased.start) as usize);
        }
        end(&self.loan.pool, self.lease.clone());
    }
}

/// A lease that a predecessor has granted to another process.
pub(super) struct InheritedLease {
    lease: Lease,
    loan: Loan,
}

impl InheritedLease {
    pub fn resume(lease: Lease, mut loan: Loan) -> Result<InheritedLease> {
        let pages = loan.engine().run(Role::Housekeeping, |op| map::resume(op, &lease))?;
        pages.into_iter().for_each(|page| _ = loan.admit(page));
        Ok(InheritedLease { lease, loan })
    }
}

impl Drop for InheritedLease {
    fn drop(&mut self) {
        // It fails only for good, and then so does protecting the pages.
        _ = self.loan.engine().run(Role::Housekeeping, |op| map::adopt_stores(op, self.lease.node));
        end(&self.loan.pool, self.lease.clone());
    }
}

/// Protects the pages again, and lets others at them. The caller holds a loan.
fn end(pool: &Pool, lease: Lease) {
    let engine = pool.engine();
    let Ok(loan) = Loan::new(pool) else { return };
    let protected = engine.run(Role::Housekeeping, |op| map::protect_and_end(op, &lease));
    if is_blocked_by_this_thread(&protected)
        || protected.is_err() && map::end_lease(engine.fs(), &lease).is_err()
    {
        return sync::postpone(move || end(&loan.pool, lease));
    } else if let Err(errno) = protected.map_err(Errno::from) {
        let (name, ino) = (engine.volume().name(), lease.node.ino);
        ::log::warn!("{name}: inode {ino} stays unprotected until the next open: {errno}");
        engine.space().note_leak();
    }
    pool.unpin(lease.node, 1);
}

impl Pool {
    /// Maps a range for writing. Until the map is dropped, its pages have no checksums, and
    /// reading, changing, sharing or borrowing them, or taking a snapshot, fails with `EBUSY`.
    pub fn map_mut(&self, node: Node, offset: u64, len: u64) -> Result<MappingMut> {
        self.lease(Request { node, offset, len, sharing: Sharing::Exclusive, holder: None })
    }

    /// The bytes of a shared one must not be borrowed.
    pub(super) fn lease(&self, request: Request<'_>) -> Result<MappingMut> {
        let mut loan = Loan::new(self)?;
        let (window, lease) =
            self.change(|op| map::lease(op, request, &mut |page| loan.admit(page)))?;
        let start = (request.offset - lease.bytes().start) as usize;
        Ok(MappingMut { window, bytes: start..start + request.len as usize, lease, loan })
    }
}
