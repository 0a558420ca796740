//! Opening and closing files.

use fuser::{FileHandle, FopenFlags, INodeNo};
use pmfs_core::{Atime, Errno, Files, Result, Stat};

use super::caller::Caller;
use super::{Adapter, node};

/// A handle's lowest bit. Listing and copying send the handle, but not the flags of the open.
const NO_ATIME: u64 = 1;

/// `serial` tells handles apart where that is needed.
pub fn handle(serial: u64, flags: i32) -> FileHandle {
    FileHandle(serial << 1 | if flags & libc::O_NOATIME != 0 { NO_ATIME } else { 0 })
}

/// Those flags of the open that the handle records.
pub fn flags_of(handle: FileHandle) -> i32 {
    if handle.0 & NO_ATIME != 0 { libc::O_NOATIME } else { 0 }
}

fn can_write(flags: i32) -> bool {
    flags & libc::O_ACCMODE != libc::O_RDONLY
}

/// A shared map that can be written needs both rights.
fn can_map_for_stores(flags: i32) -> bool {
    flags & libc::O_ACCMODE == libc::O_RDWR
}

impl Adapter {
    pub(super) fn open_file(&self, caller: Caller, ino: INodeNo, flags: i32) -> Result<FopenFlags> {
        if can_write(flags) && node(ino).in_snapshot() {
            return Err(Errno(libc::EROFS));
        }
        let written = can_write(flags).then(|| self.pool.stat(node(ino))).transpose()?;
        self.enter_gate(ino, flags)?;
        if let Some(stat) = written {
            self.count_open(&stat, flags);
            if self.mapped.may_hide_all_data(&stat) {
                self.expire_attributes(ino);
            }
        }
        Ok(self.open_flags(caller, ino, flags))
    }

    pub(super) fn count_open(&self, stat: &Stat, flags: i32) {
        if can_write(flags) {
            self.writers.open(INodeNo(stat.node.ino));
        }
        if can_map_for_stores(flags) {
            self.mapped.open(stat);
        }
    }

    pub(super) fn release_file(&self, ino: INodeNo, flags: i32) {
        self.leave_gate(ino, flags);
        if can_write(flags) {
            self.writers.release(ino);
        }
        if can_map_for_stores(flags) {
            self.mapped.release(ino);
        }
    }

    pub(super) fn open_flags(&self, caller: Caller, ino: INodeNo, flags: i32) -> FopenFlags {
        let mut reply = FopenFlags::empty();
        reply.set(FopenFlags::FOPEN_KEEP_CACHE, !self.atime.needs_empty_cache(ino, flags));
        reply.set(FopenFlags::FOPEN_NOFLUSH, !self.flushes_at_close(caller, flags));
        if self.bypasses_cache(flags) {
            reply |= FopenFlags::FOPEN_DIRECT_IO | FopenFlags::FOPEN_PARALLEL_DIRECT_WRITES;
        }
        reply
    }

    /// A flush writes mapped stores back and reports their loss. It costs no request once `FLUSH`
    /// has been refused. But this process could not die while it waited for one of its own.
    fn flushes_at_close(&self, caller: Caller, flags: i32) -> bool {
        can_map_for_stores(flags) && !(self.lookups.is_shared() && caller.is_this_process())
    }

    /// Letting all writers do so would spare them a copy, but a read that races with a direct
    /// append can pair the new size with an old cached page.
    fn bypasses_cache(&self, flags: i32) -> bool {
        let must_see_reads = !can_write(flags) && self.atime.for_file(flags) == Atime::Strict;
        self.has_direct_io && (flags & libc::O_DIRECT != 0 || must_see_reads)
    }
}
