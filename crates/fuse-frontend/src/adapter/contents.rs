//! Requests on the bytes of a file.

use std::cell::RefCell;
use std::ops::Range;

use fuser::{INodeNo, ReplyData, ReplyWrite};
use pmfs::server::ledger::ticket;
use pmfs_core::{Allocate, Errno, Files, Notice, PAGE_SIZE, Result, Watcher, WriteFlags};

use super::caller::Caller;
use super::set_id::CAPABILITY_XATTR;
use super::{Adapter, Fsync, errno, node};

pub const SET_ID_BITS: u32 = libc::S_ISUID | libc::S_ISGID;
/// A reply counts bytes in 32 bits. Whole pages, so that the next call can share pages too.
const MAX_COPY: u64 = (1 << 32) - PAGE_SIZE as u64;

impl Adapter {
    pub(super) fn read_bytes(
        &self,
        ino: INodeNo,
        offset: u64,
        len: usize,
        flags: i32,
        is_direct: bool,
        reply: ReplyData,
    ) {
        if !is_direct {
            self.view.tell_bytes(ino.0, offset..offset + len as u64);
        }
        thread_local!(static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
        let pool = self.pool.with_atime(self.atime.for_read(ino, flags));
        BUFFER.with_borrow_mut(|buffer| {
            if buffer.len() < len {
                buffer.resize(len, 0);
            }
            match pool.read(node(ino), offset, &mut buffer[..len]) {
                Ok(len) => reply.data(&buffer[..len]),
                Err(error) => reply.error(errno(error)),
            }
        });
    }

    /// `sent` is where the kernel has put the bytes, and `end` is where they really end.
    pub(super) fn reply_written(
        &self,
        ino: INodeNo,
        sent: Range<u64>,
        end: Result<u64>,
        reply: ReplyWrite,
    ) {
        let len = sent.end - sent.start;
        match end {
            Ok(end) if end == sent.end => reply.written(len as u32),
            Ok(end) => self.reply_misplaced(ino.0, [sent, end - len..end], reply),
            Err(error) => reply.error(errno(error)),
        }
    }

    /// The reply raises the kernel's idea of the size, so the page with the old end goes first.
    pub(super) fn append_directly(
        &self,
        ino: INodeNo,
        sent: Range<u64>,
        write: impl FnOnce() -> Result<u64>,
        reply: ReplyWrite,
    ) {
        let len = sent.end - sent.start;
        self.view.begin_append(ino.0, sent.start);
        let end = write();
        let written = end.map_or(0..0, |end| end - len..end);
        // It has taken the end for somewhere else if another route has changed the size.
        let is_stale = self.view.end_append(ino.0, written, end != Ok(sent.end));
        match end {
            Err(error) => reply.error(errno(error)),
            Ok(_) if is_stale => self.serve_apart(move |adapter| {
                adapter.invalidator.drop_stale(ino.0);
                reply.written(len as u32);
            }),
            Ok(_) => reply.written(len as u32),
        }
    }

    /// Another route has changed the size since the kernel chose where to append, so its pages are
    /// wrong in both places. It keeps the last one locked until the reply, unless that is whole.
    fn reply_misplaced(&self, ino: u64, places: [Range<u64>; 2], reply: ReplyWrite) {
        for range in places.clone() {
            self.invalidator.note(ino, Notice::Bytes { range, resizes: true });
        }
        self.serve_apart(move |adapter| {
            let (sent, notifier) = (&places[0], &adapter.kernel.wait().notifier);
            let last = (sent.end - 1) / PAGE_SIZE as u64 * PAGE_SIZE as u64;
            let is_whole = sent.start <= last && sent.end == last + PAGE_SIZE as u64;
            let locked = if is_whole { 0..0 } else { last..last + PAGE_SIZE as u64 };
            // Before Linux 5.13 it keeps them all locked.
            for place in places.iter().filter(|_| adapter.has_direct_io) {
                notifier.drop_pages(ino, &(place.start..place.end.min(locked.start)));
                notifier.drop_pages(ino, &(place.start.max(locked.end)..place.end));
            }
            reply.written((sent.end - sent.start) as u32);
            adapter.invalidator.drop_stale(ino);
        });
    }

    /// Returns the offset after the bytes.
    pub(super) fn write_bytes(
        &self,
        caller: Caller,
        ino: INodeNo,
        offset: u64,
        data: &[u8],
        request: fuser::WriteFlags,
        flags: i32,
    ) -> Result<u64> {
        let sent = offset..offset + data.len() as u64;
        if request.contains(fuser::WriteFlags::FUSE_WRITE_CACHE) {
            // It may take a commit for each page, and is harmless to make again.
            let accepted = ticket::unrecorded(|| self.mapped.accept(ino, offset, data));
            return accepted.map(|()| sent.end);
        } else if !request.contains(fuser::WriteFlags::FUSE_WRITE_LOCKOWNER) {
            self.view.tell_bytes(ino.0, sent);
        }
        // Where the kernel knows the size and chose another place, the call had `RWF_NOAPPEND`.
        let append = flags & libc::O_APPEND != 0
            && (self.pool.stat(node(ino))?.size == offset || self.view.was_resized(ino.0));
        let drop_set_id = request.contains(fuser::WriteFlags::FUSE_WRITE_KILL_SUIDGID)
            && self.pool.stat(node(ino))?.permissions & SET_ID_BITS != 0;
        let how = WriteFlags {
            append,
            sync: flags & libc::O_DSYNC != 0,
            drop_set_id,
            drop_set_gid: drop_set_id && self.forfeits_set_gid(caller, ino)?,
            keep_times: false,
        };
        // The kernel removes file capabilities itself only on its way through the page cache.
        if self.pool.get_xattr(node(ino), CAPABILITY_XATTR).is_ok() {
            ticket::unrecorded(|| self.pool.remove_xattr(node(ino), CAPABILITY_XATTR))?;
        }

        let end = self.write_once(ino, offset, data, how)?;
        self.mapped.note_modified(ino);
        if how.drop_set_id {
            // Otherwise exec would go on honouring the old mode.
            self.expire_attributes(ino);
        }
        if how.sync && self.fsync == Fsync::SyncPool {
            self.pool.sync_all()?;
        }
        Ok(end)
    }

    fn write_once(&self, ino: INodeNo, offset: u64, data: &[u8], how: WriteFlags) -> Result<u64> {
        if let Some(old_end) = ticket::outcome() {
            let start = if ticket::noted().is_some() { old_end } else { offset };
            return Ok(start + data.len() as u64);
        }
        ticket::note(how.append.into());
        self.pool.unless_unmapped(|| self.pool.write(node(ino), offset, data, how))
    }

    /// ENOSYS tells the kernel that `fsync` always succeeds, and it stops asking.
    pub(super) fn sync_file(&self, ino: INodeNo) -> Result<()> {
        match self.fsync {
            Fsync::Nothing => Err(Errno(libc::ENOSYS)),
            Fsync::DrainBuffer => self.pool.sync(node(ino)),
            Fsync::SyncPool => self.pool.sync_all(),
        }?;
        self.ledger.map_or(Ok(()), |ledger| ledger.unsynced.report_loss(&self.pool, ino.0))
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
        self.pool.unless_unmapped(|| self.pool.allocate(node(ino), offset, len, how))?;
        self.mapped.note_modified(ino);
        Ok(())
    }

    pub(super) fn copy(
        &self,
        from: (INodeNo, u64),
        to: (INodeNo, u64),
        len: u64,
        source_flags: i32,
    ) -> Result<u32> {
        let copy =
            || self.pool.copy_range(node(from.0), from.1, node(to.0), to.1, len.min(MAX_COPY));
        let copied = self.pool.unless_unmapped(copy)?;
        self.mapped.note_modified(to.0);
        self.mark_accessed(from.0, source_flags);
        Ok(copied as u32)
    }

    /// For a read that the kernel does not know to be one.
    fn mark_accessed(&self, ino: INodeNo, flags: i32) {
        let accessed = || self.pool.stat(node(ino)).map(|stat| stat.accessed);
        let before = accessed();
        let _ = self.pool.with_atime(self.atime.for_file(flags)).read(node(ino), 0, &mut []);
        if accessed() != before {
            self.expire_attributes(ino);
        }
    }
}
