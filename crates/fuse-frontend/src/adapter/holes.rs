//! `SEEK_DATA` and `SEEK_HOLE`. What the pool takes for a hole may hold mapped stores.

use fuser::{INodeNo, ReplyLseek};
use pmfs_core::{Errno, Files, Result};

use super::{Adapter, errno, node};

impl Adapter {
    pub(super) fn seek(&self, ino: INodeNo, offset: i64, whence: i32, reply: ReplyLseek) {
        match (u64::try_from(offset), whence) {
            (Ok(offset), libc::SEEK_DATA) => self.seek_data(ino, offset, reply),
            (Ok(offset), libc::SEEK_HOLE) => self.seek_hole(ino, offset, reply),
            (Ok(_), _) => reply.error(fuser::Errno::EINVAL),
            (Err(_), _) => reply.error(fuser::Errno::ENXIO),
        }
    }

    fn seek_data(&self, ino: INodeNo, offset: u64, reply: ReplyLseek) {
        let found = self.pool.seek_data(node(ino), offset);
        if found == Ok(offset) || !self.mapped.may_have(ino) {
            return reply_offset(found, reply);
        }
        self.serve_apart(move |adapter| reply_offset(adapter.seek_mapped_data(ino, offset), reply));
    }

    fn seek_hole(&self, ino: INodeNo, offset: u64, reply: ReplyLseek) {
        let found = self.pool.seek_hole(node(ino), offset);
        let end = || self.pool.stat(node(ino)).map(|stat| stat.size);
        match found {
            Ok(hole) if self.mapped.may_have(ino) && found != end() => {
                self.serve_apart(move |adapter| {
                    reply_offset(adapter.seek_mapped_hole(ino, hole), reply)
                })
            }
            _ => reply_offset(found, reply),
        }
    }

    fn seek_mapped_data(&self, ino: INodeNo, offset: u64) -> Result<u64> {
        self.write_back_hole(ino, offset)?;
        self.pool.seek_data(node(ino), offset)
    }

    fn seek_mapped_hole(&self, ino: INodeNo, mut hole: u64) -> Result<u64> {
        while self.write_back_hole(ino, hole)? {
            let next = self.pool.seek_hole(node(ino), hole)?;
            if next == hole {
                break;
            }
            hole = next;
        }
        Ok(hole)
    }

    /// Writes back the stores between `start` and the next data. Tells whether that was a hole.
    fn write_back_hole(&self, ino: INodeNo, start: u64) -> Result<bool> {
        let end = match self.pool.seek_data(node(ino), start) {
            Err(Errno(libc::ENXIO)) => self.pool.stat(node(ino))?.size,
            found => found?,
        };
        if start < end {
            self.mapped.write_back(ino, start..end);
        }
        Ok(start < end)
    }
}

fn reply_offset(found: Result<u64>, reply: ReplyLseek) {
    match found {
        Ok(offset) => reply.offset(offset as i64),
        Err(error) => reply.error(errno(error)),
    }
}
