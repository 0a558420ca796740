//! Attributes in the kernel's terms.

use std::time::UNIX_EPOCH;

use fuser::{FileAttr, FileType, Generation, INodeNo, ReplyAttr, ReplyStatfs, ReplyStatx};
use fuser::{StatxAttr, TimeOrNow};
use pmfs::server::ledger::ticket;
use pmfs_core::{Files, Kind, MAX_NAME, Node, PAGE_SIZE, Result, SetAttributes, SetTime, Stat};

use super::caller::{Caller, Capability};
use super::mapped::WHOLE_FILE;
use super::{Adapter, errno, node};

impl Adapter {
    pub(super) fn reply_attributes(&self, stat: Result<Stat>, reply: ReplyAttr) {
        match stat {
            Ok(stat) => reply.attr(&self.attribute_ttl(&stat), &attributes(&stat)),
            Err(error) => reply.error(errno(error)),
        }
    }

    pub(super) fn reply_with_birth(&self, stat: Result<Stat>, reply: ReplyStatx) {
        match stat {
            Ok(stat) => {
                let btime = Some(stat.born.into());
                let attr = StatxAttr { btime, ..attributes(&stat).into() };
                reply.statx(&self.attribute_ttl(&stat), &attr);
            }
            Err(error) => reply.error(errno(error)),
        }
    }

    pub(super) fn stat(
        &self,
        caller: Caller,
        ino: INodeNo,
        reply: impl FnOnce(&Self, Result<Stat>) + Send + 'static,
    ) {
        let is_writing_back = || self.kernel.wait().mount.has_thread(caller.thread);
        self.view.tell_attributes(ino.0);
        match self.pool.stat(node(ino)) {
            Ok(stat) if self.mapped.may_hide_all_data(&stat) && !is_writing_back() => self
                .serve_apart(move |adapter| {
                    adapter.mapped.write_back(ino, WHOLE_FILE);
                    reply(adapter, adapter.pool.stat(node(ino)));
                }),
            // With the new size and an old last page, a reader would find zeros there.
            stat if self.view.may_have_old_end(ino.0) && !is_writing_back() => {
                self.serve_apart(move |adapter| {
                    adapter.invalidator.drop_stale(ino.0);
                    reply(adapter, stat);
                });
            }
            stat => reply(self, stat),
        }
    }

    pub(super) fn set_attributes(
        &self,
        caller: Caller,
        ino: INodeNo,
        changes: SetAttributes,
        reply: ReplyAttr,
    ) {
        // Written back later, earlier stores would replace the time.
        if changes.modified.is_some() && changes.size.is_none() && self.mapped.may_have(ino) {
            return self.serve_apart(move |adapter| {
                adapter.mapped.write_back(ino, WHOLE_FILE);
                adapter.reply_attributes(adapter.change_attributes(caller, ino, changes), reply);
            });
        }
        self.reply_attributes(self.change_attributes(caller, ino, changes), reply);
    }

    fn change_attributes(
        &self,
        caller: Caller,
        ino: INodeNo,
        mut changes: SetAttributes,
    ) -> Result<Stat> {
        let has_removed_capabilities = self.writers.take_capability_removal(ino, caller);
        let SetAttributes { permissions, uid, gid, size, accessed, modified, .. } = changes;
        if let (None, None, None, None, None, None) =
            (permissions, uid, gid, size, accessed, modified)
        {
            // A privileged writer sends it only for the sake of the file's capabilities.
            changes.drop_set_id = !(has_removed_capabilities && caller.has(Capability::KeepSetId));
        }
        changes.drop_set_gid = changes.drop_set_id && self.forfeits_set_gid(caller, ino)?;
        self.view.tell_attributes(ino.0);
        let stat = match ticket::outcome() {
            Some(_) => self.pool.stat(node(ino)),
            None => self.pool.unless_unmapped(|| self.pool.set_attributes(node(ino), &changes)),
        }?;
        if stat.kind == Kind::Directory {
            // The next listing may have to set the access time.
            self.kernel.wait().notifier.drop_pages(ino.0, &WHOLE_FILE);
        }
        if size.is_some() || modified.is_some() {
            self.mapped.note_modified(ino);
        }
        Ok(stat)
    }

    pub(super) fn report_space(&self, ino: INodeNo, reply: ReplyStatfs) {
        let space = self.pool.space_at(node(ino));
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
