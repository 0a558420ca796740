//! Opening and closing files.

use std::collections::HashMap;

use fuser::{FileHandle, FopenFlags, INodeNo, Request};
use parking_lot::Mutex;
use pmfs::server::ledger::Row;
use pmfs_core::{Atime, Errno, Files, Result};

use super::caller::Caller;
use super::{Adapter, WHOLE_FILE, node};
use crate::view::Freshness;

/// The files that are open, each with its row in the ledger.
pub type Opens = Mutex<HashMap<Handle, (INodeNo, Option<Row>)>>;

/// One open of a file. Copying and ioctls send it, but not the flags of the open, so it has those.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Handle(u64);

impl Handle {
    const ACCESS: u64 = libc::O_ACCMODE as u64;
    const NO_ATIME: u64 = 4;
    const FLUSHES: u64 = 8;
    const SERIAL_SHIFT: u32 = 4;

    /// No request's number comes twice, whichever server reads it; unless that request does.
    fn new(request: &Request, flags: i32, flushes: bool) -> Handle {
        let when = |wanted: bool, bit: u64| if wanted { bit } else { 0 };
        Handle(
            request.request_id().0 << Self::SERIAL_SHIFT
                | flags as u64 & Self::ACCESS
                | when(flags & libc::O_NOATIME != 0, Self::NO_ATIME)
                | when(flushes, Self::FLUSHES),
        )
    }

    /// The access mode, and `O_NOATIME`.
    pub fn flags(self) -> i32 {
        (self.0 & Self::ACCESS) as i32
            | if self.0 & Self::NO_ATIME != 0 { libc::O_NOATIME } else { 0 }
    }

    /// Whether every close of it sends a request.
    pub fn flushes(self) -> bool {
        self.0 & Self::FLUSHES != 0
    }
}

impl From<FileHandle> for Handle {
    fn from(handle: FileHandle) -> Self {
        Handle(handle.0)
    }
}

impl From<Handle> for FileHandle {
    fn from(handle: Handle) -> Self {
        FileHandle(handle.0)
    }
}

fn can_write(flags: i32) -> bool {
    flags & libc::O_ACCMODE != libc::O_RDONLY
}

/// A shared map that can be written needs both rights.
fn can_map_for_stores(flags: i32) -> bool {
    flags & libc::O_ACCMODE == libc::O_RDWR
}

impl Adapter {
    pub(super) fn open_file(
        &self,
        request: &Request,
        ino: INodeNo,
        flags: i32,
    ) -> Result<(Handle, FopenFlags)> {
        if can_write(flags) && node(ino).in_snapshot() {
            return Err(Errno(libc::EROFS));
        }
        let handle = Handle::new(request, flags, self.flushes_at_close(request.into(), flags));
        // The predecessor may have counted it, and died before it replied.
        self.release_file(handle);
        let cached = self.count_open(ino, flags)?;
        let row = self.ledger.map(|ledger| ledger.opens.add(&[handle.0, ino.0]));
        self.opens.lock().insert(handle, (ino, row));
        // No other open has got further than this, so no request has a page locked.
        if cached.size_is_behind {
            self.invalidator.tell_size(ino.0, &WHOLE_FILE);
            self.view.note_size_told(ino.0);
        }
        let is_mapped = || self.pool.writable_maps().iter().any(|map| map.ino == ino.0);
        let drops_cache =
            self.atime.needs_empty_cache(ino, flags) || cached.has_stale_pages || is_mapped();

        let mut how = FopenFlags::empty();
        how.set(FopenFlags::FOPEN_KEEP_CACHE, !drops_cache);
        how.set(FopenFlags::FOPEN_NOFLUSH, !handle.flushes());
        if self.bypasses_cache(flags) {
            how |= FopenFlags::FOPEN_DIRECT_IO | FopenFlags::FOPEN_PARALLEL_DIRECT_WRITES;
        }
        Ok((handle, how))
    }

    fn count_open(&self, ino: INodeNo, flags: i32) -> Result<Freshness> {
        let mappable = can_map_for_stores(flags).then(|| self.pool.stat(node(ino))).transpose()?;
        self.gate.open(ino.0, flags)?;
        if can_write(flags) {
            self.writers.open(ino);
        }
        if let Some(stat) = mappable {
            self.mapped.open(&stat);
            // A successor counts its files before it has the kernel, whose caches are as they were.
            if self.mapped.may_hide_all_data(&stat) && self.kernel.get().is_some() {
                self.expire_attributes(ino);
            }
        }
        Ok(self.view.open(ino.0))
    }

    pub(super) fn inherit_opens(&self) {
        for row in self.ledger.into_iter().flat_map(|ledger| ledger.opens.inherit()) {
            let (handle, ino) = (Handle(row.get(0)), INodeNo(row.get(1)));
            match self.count_open(ino, handle.flags()) {
                Ok(_) => drop(self.opens.lock().insert(handle, (ino, Some(row)))),
                Err(error) => log::warn!("cannot take over the open inode {}: {error}", ino.0),
            }
            // Telling it at the next open could wait for a request on this one.
            self.view.note_size_told(ino.0);
        }
    }

    /// It does nothing for a second time.
    pub(super) fn release_file(&self, handle: Handle) {
        let Some((ino, _)) = self.opens.lock().remove(&handle) else { return };
        let flags = handle.flags();
        self.revoke_key(handle);
        self.view.release(ino.0);
        self.gate.release(ino.0, flags);
        if can_write(flags) {
            self.writers.release(ino);
        }
        if can_map_for_stores(flags) {
            self.mapped.release(ino);
        }
    }

    /// A flush writes mapped stores back and reports their loss. It also lets the preloaded library
    /// trust a descriptor, which pays for the request where a file is opened as databases do. But
    /// this process could not die while it waited for a flush of its own.
    fn flushes_at_close(&self, caller: Caller, flags: i32) -> bool {
        (can_map_for_stores(flags) || flags & libc::O_DIRECT != 0)
            && !(self.is_embedded && caller.is_this_process())
    }

    /// Through the cache, the kernel splits a write at the end of a page. Another route's append
    /// could land between the two parts.
    fn bypasses_cache(&self, flags: i32) -> bool {
        let appends = can_write(flags) && flags & libc::O_APPEND != 0;
        let must_see_reads = !can_write(flags) && self.atime.for_file(flags) == Atime::Strict;
        self.has_direct_io && (flags & libc::O_DIRECT != 0 || appends || must_see_reads)
    }
}
