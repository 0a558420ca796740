//! Maps and borrows through a connection. They are of the medium itself.

#![allow(unsafe_code)]

use std::ops::Range;
use std::slice;
use std::sync::Arc;

use pmfs_core::{Errno, Kind, PAGE_SIZE, Result};
use pmfs_link::map::{Mapped, Request};

use super::{Connection, links};
use crate::calls::{Bulk, Describe, Unmapped};
use crate::file::Opened;
use crate::target::Location;

pub(crate) struct RemoteMap {
    mapped: Mapped,
    len: usize,
    /// Dropped last.
    writer: Option<Writer>,
}

/// Tells the server as soon as a writable map has gone, so that it checksums the pages again.
struct Writer(Arc<Connection>);

impl Drop for Writer {
    fn drop(&mut self) {
        _ = self.0.call(None, false, Unmapped {}, &mut Bulk::default());
    }
}

impl Connection {
    pub fn map(
        self: &Arc<Self>,
        file: Opened,
        offset: u64,
        len: u64,
        to_write: bool,
    ) -> Result<RemoteMap> {
        let (kind, protection) = match to_write {
            true => (Request::EXCLUSIVE, libc::PROT_READ | libc::PROT_WRITE),
            false => (Request::FROZEN, libc::PROT_READ),
        };
        // Another thread of the server makes it, and would wait for this one's transaction.
        if super::has_transaction() {
            return Err(Errno(libc::EDEADLK));
        }
        let node = [file.node.ino, file.node.generation];
        let request = Request { node, flags: file.flags.0, kind, offset, len };
        let mapped = links::handshake(self.id, |invitation| {
            pmfs_link::map::ask(invitation, &request, to_write)?.map(0, protection)
        })?;
        Ok(RemoteMap { mapped, len: len as usize, writer: to_write.then(|| Writer(self.clone())) })
    }

    /// `None` if the file has no bytes there.
    pub fn borrow(
        self: &Arc<Self>,
        file: Opened,
        offset: u64,
        len: u64,
    ) -> Result<Option<RemoteMap>> {
        let mut refused = None;
        loop {
            let describe = Describe { target: Location::Open(file) };
            let found = self.call(None, false, describe, &mut Bulk::default())?;
            if found.kind == Kind::Directory {
                return Err(Errno(libc::EISDIR));
            }
            let len = len.min(found.size.saturating_sub(offset));
            match (len > 0).then(|| self.map(file, offset, len, false)).transpose() {
                // It was cut short meanwhile.
                Err(Errno(libc::EINVAL)) if refused.replace(found) != Some(found) => {}
                outcome => return outcome,
            }
        }
    }
}

impl RemoteMap {
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: so many bytes are mapped, and the server lets nothing else change them.
        unsafe { slice::from_raw_parts(self.mapped.first, self.len) }
    }

    /// For a writable one.
    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above, and the server has lent them to no other map.
        unsafe { slice::from_raw_parts_mut(self.mapped.first, self.len) }
    }

    pub fn persist(&self, range: Range<usize>) -> Result<()> {
        let bytes = self.bytes().get(range).ok_or(Errno(libc::EINVAL))?;
        pmfs_core::flush(bytes);
        if self.mapped.needs_msync {
            let skew = bytes.as_ptr().addr() % PAGE_SIZE;
            let start = bytes.as_ptr().wrapping_sub(skew).cast_mut().cast();
            // SAFETY: the pages are mapped, and the call changes no byte.
            let status = unsafe { libc::msync(start, skew + bytes.len(), libc::MS_SYNC) };
            nix::errno::Errno::result(status).map_err(|errno| Errno(errno as i32))?;
        }
        Ok(())
    }

    pub fn write_persist(&mut self, offset: usize, data: &[u8]) -> Result<()> {
        let range = offset..offset.saturating_add(data.len());
        self.bytes_mut().get_mut(range.clone()).ok_or(Errno(libc::EINVAL))?.copy_from_slice(data);
        self.persist(range)
    }
}

impl Drop for RemoteMap {
    fn drop(&mut self) {
        if self.writer.is_some() {
            _ = self.persist(0..self.len);
        }
    }
}
