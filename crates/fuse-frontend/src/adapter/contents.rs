//! Requests on the bytes of a file.

use std::cell::RefCell;

use fuser::{FopenFlags, INodeNo, ReplyData};
use pmfs_core::{Allocate, Errno, Files, PAGE_SIZE, Result, WriteFlags};

use super::{Adapter, Fsync, errno, node};

const SET_ID_BITS: u32 = libc::S_ISUID | libc::S_ISGID;
const CAPABILITY_XATTR: &[u8] = b"security.capability";
/// A reply counts bytes in 32 bits. Whole pages, so that the next call can share pages too.
const MAX_COPY: u64 = (1 << 32) - PAGE_SIZE as u64;

impl Adapter {
    /// Only `O_DIRECT` bypasses the page cache. Letting all writers do so would spare them a copy,
    /// but a read that races with a direct append can pair the new size with an old cached page.
    pub(super) fn open_flags(&self, flags: i32) -> FopenFlags {
        // With a flush at close, a process could not die while it had its own mount open.
        let common = FopenFlags::FOPEN_KEEP_CACHE | FopenFlags::FOPEN_NOFLUSH;
        if self.has_direct_io && flags & libc::O_DIRECT != 0 {
            common | FopenFlags::FOPEN_DIRECT_IO | FopenFlags::FOPEN_PARALLEL_DIRECT_WRITES
        } else {
            common
        }
    }

    pub(super) fn open_file(&self, ino: INodeNo, flags: i32) -> Result<FopenFlags> {
        if node(ino).in_snapshot() && flags & libc::O_ACCMODE != libc::O_RDONLY {
            return Err(Errno(libc::EROFS));
        }
        Ok(self.open_flags(flags))
    }

    pub(super) fn read_bytes(&self, ino: INodeNo, offset: u64, len: usize, reply: ReplyData) {
        thread_local!(static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
        BUFFER.with_borrow_mut(|buffer| {
            if buffer.len() < len {
                buffer.resize(len, 0);
            }
            match self.pool.read(node(ino), offset, &mut buffer[..len]) {
                Ok(len) => reply.data(&buffer[..len]),
                Err(error) => reply.error(errno(error)),
            }
        });
    }

    pub(super) fn write_bytes(
        &self,
        ino: INodeNo,
        offset: u64,
        data: &[u8],
        request: fuser::WriteFlags,
        flags: i32,
    ) -> Result<()> {
        let from_mmap = request.contains(fuser::WriteFlags::FUSE_WRITE_CACHE);
        let how = WriteFlags {
            // The kernel's idea of the end is right unless the library has appended since.
            append: flags & libc::O_APPEND != 0 && !from_mmap && self.lookups.is_shared(),
            sync: flags & libc::O_DSYNC != 0,
            drop_set_id: request.contains(fuser::WriteFlags::FUSE_WRITE_KILL_SUIDGID)
                && self.pool.stat(node(ino))?.permissions & SET_ID_BITS != 0,
            ..WriteFlags::default()
        };
        // The kernel removes file capabilities itself only on its way through the page cache.
        if !from_mmap && self.pool.get_xattr(node(ino), CAPABILITY_XATTR).is_ok() {
            self.pool.remove_xattr(node(ino), CAPABILITY_XATTR)?;
        }

        let end = self.pool.write(node(ino), offset, data, how)?;

        let misplaced = how.append && end != offset + data.len() as u64;
        if how.drop_set_id || misplaced {
            // Otherwise exec would go on honouring the old mode. A new size also makes the
            // kernel drop the pages into which it copied a misplaced append.
            self.expire_attributes(ino);
        }
        if how.sync && self.fsync == Fsync::SyncPool {
            self.pool.sync_all()?;
        }
        Ok(())
    }

    /// ENOSYS tells the kernel that `fsync` always succeeds, and it stops asking.
    pub(super) fn sync_file(&self, ino: INodeNo) -> Result<()> {
        match self.fsync {
            Fsync::Nothing => Err(Errno(libc::ENOSYS)),
            Fsync::DrainBuffer => self.pool.sync(node(ino)),
            Fsync::SyncPool => self.pool.sync_all(),
        }
    }

    pub(super) fn sync_directory(&self) -> Result<()> {
        match self.fsync {
            Fsync::Nothing | Fsync::DrainBuffer => Err(Errno(libc::ENOSYS)),
            Fsync::SyncPool => self.pool.sync_all(),
        }
    }

    pub(super) fn allocate(&self, ino: INodeNo, offset: u64, len: u64, mode: i32) -> Result<()> {
        let keep_size = mode & libc::FALLOC_FL_KEEP_SIZE != 0;
        let how = match mode & !libc::FALLOC_FL_KEEP_SIZE {
            0 => Allocate::Reserve { keep_size },
            libc::FALLOC_FL_ZERO_RANGE => Allocate::Zero { keep_size },
            libc::FALLOC_FL_PUNCH_HOLE if keep_size => Allocate::Punch,
            _ => return Err(Errno(libc::EOPNOTSUPP)),
        };
        self.pool.allocate(node(ino), offset, len, how)
    }

    pub(super) fn seek(&self, ino: INodeNo, offset: i64, whence: i32) -> Result<u64> {
        let offset = u64::try_from(offset).map_err(|_| Errno(libc::ENXIO))?;
        match whence {
            libc::SEEK_DATA => self.pool.seek_data(node(ino), offset),
            libc::SEEK_HOLE => self.pool.seek_hole(node(ino), offset),
            _ => Err(Errno(libc::EINVAL)),
        }
    }

    pub(super) fn copy(&self, from: (INodeNo, u64), to: (INodeNo, u64), len: u64) -> Result<u32> {
        let copied =
            self.pool.copy_range(node(from.0), from.1, node(to.0), to.1, len.min(MAX_COPY));
        copied.map(|len| len as u32)
    }
}
