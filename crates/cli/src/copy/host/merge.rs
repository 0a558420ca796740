//! Writes a tree into a mounted pool. Directories are merged; anything else replaces what had its
//! name, unless that is a directory with something in it.
//!
//! Other programs may be using the names, so each member is finished under a temporary one.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::MetadataExt;

use pmfs_core::{Node, SNAPSHOTS_DIR};
use rustix::fs::{self as sys, AtFlags};
use rustix::io::Errno;

use super::cursor::{Cursor, handle, path_of};
use super::inode::{self, PRIVATE};
use crate::copy::Sink;
use crate::copy::entry::{Attributes, Body, Entry};
use crate::copy::path::TreePath;
use crate::copy::xattr::{ACCESS_ACL, DEFAULT_ACL, Xattr};

pub struct MountSink {
    cursor: Cursor,
    /// Finds the files that hard links name, which may lie far from the links, and what is sealed.
    finder: Cursor,
    temporary: Vec<u8>,
    /// Of two entries for one directory the later wins, and that is sealed first.
    sealed: HashSet<u64>,
}

impl MountSink {
    pub fn new(top: File) -> io::Result<Self> {
        Ok(Self {
            finder: Cursor::new(top.try_clone()?),
            cursor: Cursor::new(top).making_parents(),
            temporary: format!(".pmfs-import-{:016x}", fastrand::u64(..)).into(),
            sealed: HashSet::new(),
        })
    }
}

impl Sink for MountSink {
    const ENFORCES_MODES: bool = true;

    fn objection(&self, xattr: &Xattr, body: &Body) -> Option<&'static str> {
        xattr.import_objection(body)
    }

    fn add(&mut self, entry: &Entry, data: &mut dyn Read) -> io::Result<()> {
        if entry.path.is_top() {
            let is_directory = matches!(entry.body, Body::Directory);
            return is_directory.then_some(()).ok_or(io::ErrorKind::IsADirectory.into());
        }
        let (parent, name) = self.cursor.locate(&entry.path)?;
        if name == SNAPSHOTS_DIR && sys::fstat(parent)?.st_ino == Node::ROOT.ino {
            return Err(io::Error::other("the root reserves this name; import with --into"));
        }
        if let Body::Directory = entry.body {
            return merge_directory(parent, name);
        }

        let temporary = &self.temporary[..];
        let made = inode::make((parent, temporary), &entry.body, data, &mut self.finder)?;
        // An attribute that fails does not cost the member.
        let attributed = made.as_ref().map_or(Ok(()), |inode| {
            replace_attributes(inode, &entry.attributes, matches!(entry.body, Body::Symlink(_)))
        });
        // On a mount with a write buffer, the name would otherwise be durable before the data.
        let file = made.filter(|_| matches!(entry.body, Body::File(_)));
        let synced = file.map_or(Ok(()), |file| file.sync_all());
        let named = synced.and_then(|()| replace(parent, temporary, name, &mut self.finder));
        // Renaming one name of a file over another leaves both.
        if named.is_err() || matches!(entry.body, Body::HardLink(_)) {
            let _ = sys::unlinkat(parent, temporary, AtFlags::empty());
        }
        named.and(attributed)
    }

    fn seal(&mut self, directory: &TreePath, attributes: &Attributes) -> io::Result<()> {
        let (parent, name) = self.finder.locate(directory)?;
        let directory = handle(parent, name)?;
        let stat = directory.metadata()?;
        // A later entry may have replaced it.
        if stat.is_dir() && self.sealed.insert(stat.ino()) {
            replace_attributes(&directory, attributes, false)?;
        }
        Ok(())
    }

    fn finish(self) -> io::Result<()> {
        // FUSE does not pass syncfs on.
        Ok(sys::fsync(self.cursor.top())?)
    }
}

fn merge_directory(parent: BorrowedFd, name: &[u8]) -> io::Result<()> {
    match sys::mkdirat(parent, name, PRIVATE) {
        Err(Errno::EXIST) if handle(parent, name)?.metadata()?.is_dir() => Ok(()),
        Err(Errno::EXIST) => {
            sys::unlinkat(parent, name, AtFlags::empty())?;
            Ok(sys::mkdirat(parent, name, PRIVATE)?)
        }
        made => Ok(made?),
    }
}

fn replace(parent: BorrowedFd, new: &[u8], name: &[u8], finder: &mut Cursor) -> io::Result<()> {
    match sys::renameat(parent, new, parent, name) {
        Err(Errno::ISDIR) => {
            sys::unlinkat(parent, name, AtFlags::REMOVEDIR)?;
            finder.rewind(); // it may be in the directory that has gone
            Ok(sys::renameat(parent, new, parent, name)?)
        }
        renamed => Ok(renamed?),
    }
}

fn replace_attributes(inode: &File, attributes: &Attributes, is_symlink: bool) -> io::Result<()> {
    // These are inherited, not the entry's own. Mostly there are none to remove.
    for acl in [ACCESS_ACL, DEFAULT_ACL] {
        let _ = sys::removexattr(path_of(inode), acl);
    }
    inode::set_attributes(inode, attributes, is_symlink)
}
