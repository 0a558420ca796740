//! Reading directories. An offset is the pool's cookie, which other entries never shift.
//!
//! A directory is opened and closed without a request, and the kernel keeps its listing.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, SystemTime};

use fuser::{Generation, INodeNo, ReplyDirectory, ReplyDirectoryPlus};
use pmfs_core::{Atime, DirEntry, Errno, Files, Kind, Node, Result, Time};

use super::attributes::{attributes, blank, file_type, generation};
use super::caller::Caller;
use super::mapped::WHOLE_FILE;
use super::{Adapter, node};

/// The least room that an entry takes in a readdirplus reply.
const MIN_PLUS_ENTRY: usize = 160;
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// An entry copied out from under the directory's lock.
struct Listed {
    name: Vec<u8>,
    node: Node,
    kind: Kind,
    cookie: u64,
}

impl Adapter {
    /// Comes before a part of a listing is read, and returns the rule for its access time.
    fn begin_listing(&self, caller: Caller, dir: INodeNo, offset: u64) -> Result<Atime> {
        let rule = if offset == 0 { self.atime.for_directory() } else { Atime::Never };
        let is_due = rule == Atime::Strict
            || rule == Atime::Relative && {
                let stat = self.pool.stat(node(dir))?;
                stat.accessed
                    <= stat.modified.max(stat.changed).max(Time::from(SystemTime::now() - DAY))
            };
        // With no request to open it, only the caller's descriptor has the flags.
        let is_spared = is_due
            && caller.flags_of_first_argument().is_some_and(|flags| flags & libc::O_NOATIME != 0);
        self.view.tell_listing(dir.0, !is_spared && rule != Atime::Strict);
        Ok(if is_spared { Atime::Never } else { rule })
    }

    /// The kernel takes a listing that lacks its first page for none at all.
    fn end_listing(&self, dir: INodeNo) {
        if !self.view.end_listing(dir.0) {
            self.kernel.wait().notifier.drop_pages(dir.0, &WHOLE_FILE);
        }
    }

    pub(super) fn list(
        &self,
        caller: Caller,
        dir: INodeNo,
        offset: u64,
        reply: &mut ReplyDirectory,
    ) -> Result<()> {
        let mut has_ended = true;
        self.entries(dir, offset, self.begin_listing(caller, dir, offset)?, &mut |entry| {
            has_ended = false;
            let name = OsStr::from_bytes(entry.name);
            !reply.add(INodeNo(entry.node.ino), entry.cookie, file_type(entry.kind), name)
        })?;
        if has_ended {
            self.end_listing(dir);
        }
        Ok(())
    }

    pub(super) fn list_with_attributes(
        &self,
        caller: Caller,
        dir: INodeNo,
        mut offset: u64,
        reply: &mut ReplyDirectoryPlus,
    ) -> Result<()> {
        let (room, atime) = (reply.remaining_capacity(), self.begin_listing(caller, dir, offset)?);
        // An empty reply means the end, so go on if every entry of a batch has just vanished.
        while reply.remaining_capacity() == room {
            let mut batch = Vec::new();
            self.entries(dir, offset, atime, &mut |DirEntry { name, node, kind, cookie }| {
                batch.push(Listed { name: name.to_vec(), node, kind, cookie });
                batch.len() < room / MIN_PLUS_ENTRY
            })?;
            let Some(last) = batch.last() else {
                self.end_listing(dir);
                break;
            };
            offset = last.cookie;
            if batch.iter().any(|entry| self.add_unless_full(dir, entry, reply)) {
                break;
            }
        }
        Ok(())
    }

    /// Returns true if the reply had no room for the entry.
    fn add_unless_full(
        &self,
        dir: INodeNo,
        entry: &Listed,
        reply: &mut ReplyDirectoryPlus,
    ) -> bool {
        let name = OsStr::from_bytes(&entry.name);
        let mut add_uncounted = |ino| {
            let attr = blank(ino, entry.kind);
            reply.add(attr.ino, entry.cookie, name, &Duration::ZERO, &attr, Generation(0))
        };
        if name == "." || name == ".." {
            return add_uncounted(entry.node.ino);
        }
        let stat = match self.find(dir, &entry.name) {
            Ok(stat) => stat,
            Err(Errno(libc::ESTALE | libc::ENOENT)) => return false,
            // A damaged inode must not hide its name or its neighbours. Given the root's number,
            // the kernel lists the name and caches nothing.
            Err(_) => return add_uncounted(Node::ROOT.ino),
        };
        let attr = attributes(&stat);
        let (attr_ttl, name_ttl) = (self.attribute_ttl(&stat), self.ttl(dir));
        let generation = generation(stat.node);
        let full = reply.add_with_ttls(
            attr.ino,
            entry.cookie,
            name,
            &attr_ttl,
            &name_ttl,
            &attr,
            generation,
        );
        if full {
            self.view.forget(stat.node.ino, 1);
        }
        full
    }

    /// The entries after `offset`, with "." and ".." at the cookies that the pool leaves free.
    fn entries(
        &self,
        dir: INodeNo,
        offset: u64,
        atime: Atime,
        each: &mut dyn FnMut(DirEntry<'_>) -> bool,
    ) -> Result<()> {
        for (cookie, name) in [(1, &b"."[..]), (2, b"..")] {
            if offset < cookie {
                let (node, kind) = self.pool.lookup(node(dir), name)?;
                if !each(DirEntry { name, node, kind, cookie }) {
                    return Ok(());
                }
            }
        }
        self.pool.with_atime(atime).read_dir(node(dir), offset, each)
    }
}
