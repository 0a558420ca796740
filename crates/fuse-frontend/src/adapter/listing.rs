//! Reading directories. An offset is the pool's cookie, which other entries never shift.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use fuser::{Generation, INodeNo, ReplyDirectory, ReplyDirectoryPlus};
use pmfs_core::{Atime, DirEntry, Errno, Files, Kind, Node, Result};

use super::attributes::{attributes, blank, file_type, generation};
use super::{Adapter, node};

/// The least room that an entry takes in a readdirplus reply.
const MIN_PLUS_ENTRY: usize = 160;

/// An entry copied out from under the directory's lock.
struct Listed {
    name: Vec<u8>,
    node: Node,
    kind: Kind,
    cookie: u64,
}

impl Adapter {
    pub(super) fn list(
        &self,
        dir: INodeNo,
        offset: u64,
        atime: Atime,
        reply: &mut ReplyDirectory,
    ) -> Result<()> {
        self.entries(dir, offset, atime, &mut |entry| {
            let name = OsStr::from_bytes(entry.name);
            !reply.add(INodeNo(entry.node.ino), entry.cookie, file_type(entry.kind), name)
        })
    }

    pub(super) fn list_with_attributes(
        &self,
        dir: INodeNo,
        mut offset: u64,
        atime: Atime,
        reply: &mut ReplyDirectoryPlus,
    ) -> Result<()> {
        let room = reply.remaining_capacity();
        // An empty reply means the end, so go on if every entry of a batch has just vanished.
        while reply.remaining_capacity() == room {
            let mut batch = Vec::new();
            self.entries(dir, offset, atime, &mut |DirEntry { name, node, kind, cookie }| {
                batch.push(Listed { name: name.to_vec(), node, kind, cookie });
                batch.len() < room / MIN_PLUS_ENTRY
            })?;
            let Some(last) = batch.last() else { break };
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
        let stat = match self.pool.pin(entry.node) {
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
            self.pool.unpin(stat.node, 1);
        } else {
            self.lookups.remember(stat.node.ino);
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
