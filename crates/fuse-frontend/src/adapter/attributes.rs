//! Attributes in the kernel's terms.

use std::time::UNIX_EPOCH;

use fuser::{FileAttr, FileType, Generation, INodeNo, ReplyAttr, ReplyStatfs, ReplyStatx};
use fuser::{StatxAttr, TimeOrNow};
use pmfs_core::{Files, Kind, MAX_NAME, Node, PAGE_SIZE, Result, SetAttributes, SetTime, Stat};

use super::{Adapter, errno, node};

impl Adapter {
    pub(super) fn reply_attributes(&self, stat: Result<Stat>, reply: ReplyAttr) {
        match stat {
            Ok(stat) => reply.attr(&self.ttl(INodeNo(stat.node.ino)), &attributes(&stat)),
            Err(error) => reply.error(errno(error)),
        }
    }

    pub(super) fn stat_with_birth(&self, ino: INodeNo, reply: ReplyStatx) {
        match self.pool.stat(node(ino)) {
            Ok(stat) => {
                let btime = Some(stat.born.into());
                reply.statx(&self.ttl(ino), &StatxAttr { btime, ..attributes(&stat).into() });
            }
            Err(error) => reply.error(errno(error)),
        }
    }

    pub(super) fn set_attributes(&self, ino: INodeNo, mut changes: SetAttributes) -> Result<Stat> {
        // A request that changes nothing is all that arrives when the kernel wants set-id bits
        // cleared for fallocate, copy_file_range or chown(-1, -1).
        let SetAttributes { permissions, uid, gid, size, accessed, modified, .. } = changes;
        if let (None, None, None, None, None, None) =
            (permissions, uid, gid, size, accessed, modified)
        {
            changes.drop_set_id = true;
        }
        self.pool.set_attributes(node(ino), &changes)
    }

    pub(super) fn report_space(&self, reply: ReplyStatfs) {
        let space = self.pool.space();
        let pages = |bytes| bytes / PAGE_SIZE as u64;
        reply.statfs(
            pages(space.total_bytes),
            pages(space.free_bytes),
            pages(space.available_bytes),
            space.inodes + space.free_inodes,
            space.free_inodes,
            PAGE_SIZE as u32,
            MAX_NAME as u32,
            PAGE_SIZE as u32,
        );
    }
}

pub fn attributes(stat: &Stat) -> FileAttr {
    FileAttr {
        size: stat.size,
        blocks: stat.blocks,
        atime: stat.accessed.into(),
        mtime: stat.modified.into(),
        ctime: stat.changed.into(),
        crtime: stat.born.into(),
        perm: stat.permissions as u16,
        nlink: stat.links,
        uid: stat.uid,
        gid: stat.gid,
        // For every number that the kernel can hold, its encoding is the low half of libc's.
        rdev: stat.rdev as u32,
        ..blank(stat.node.ino, stat.kind)
    }
}

/// For replies whose attributes the kernel does not look at.
pub fn blank(ino: u64, kind: Kind) -> FileAttr {
    FileAttr {
        ino: INodeNo(ino),
        kind: file_type(kind),
        blksize: PAGE_SIZE as u32,
        size: 0,
        blocks: 0,
        atime: UNIX_EPOCH,
        mtime: UNIX_EPOCH,
        ctime: UNIX_EPOCH,
        crtime: UNIX_EPOCH,
        perm: 0,
        nlink: 0,
        uid: 0,
        gid: 0,
        rdev: 0,
        flags: 0,
    }
}

/// The kernel keeps 32 bits of a generation, so they have to depend on all 64.
pub fn generation(node: Node) -> Generation {
    if node.ino == Node::ROOT.ino {
        return Generation(0);
    }
    Generation(node.generation.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32)
}

pub fn file_type(kind: Kind) -> FileType {
    match kind {
        Kind::File => FileType::RegularFile,
        Kind::Directory => FileType::Directory,
        Kind::Symlink => FileType::Symlink,
        Kind::Fifo => FileType::NamedPipe,
        Kind::Socket => FileType::Socket,
        Kind::CharDevice => FileType::CharDevice,
        Kind::BlockDevice => FileType::BlockDevice,
    }
}

pub fn set_time(time: TimeOrNow) -> SetTime {
    match time {
        TimeOrNow::Now => SetTime::Now,
        TimeOrNow::SpecificTime(time) => SetTime::To(time.into()),
    }
}
