//! Writes a tree into a pool. Directories are merged; anything else replaces what had its name,
//! unless that is a directory with something in it.

use std::io::{self, Read};

use pmfs_core::{
    Errno, Escaped, Files, Kind, MAX_SYMLINK, NewInode, Node, Pool, SNAPSHOTS_DIR, SetAttributes,
    SetTime, SetXattr, WriteFlags,
};

use super::cursor::Cursor;
use super::importer::{Importer, Ownership};
use crate::copy::Sink;
use crate::copy::entry::{Attributes, Body, Entry, Layout};
use crate::copy::path::TreePath;
use crate::copy::xattr::{ACCESS_ACL, DEFAULT_ACL, Xattr};

pub struct PoolSink {
    pool: Pool,
    importer: Importer,
    /// The directory last added to. Only its children are ever removed, so this cannot go stale.
    cursor: Cursor,
    /// Finds the files that hard links name, which may lie far from the links, and what is sealed.
    finder: Cursor,
}

impl PoolSink {
    pub fn new(pool: Pool, top: Node) -> io::Result<Self> {
        let importer = Importer::this_process()?;
        Ok(Self { pool, importer, cursor: Cursor::new(top), finder: Cursor::new(top) })
    }

    /// Finds a directory, and makes what is missing of it: an archive need not list parents.
    fn directory(&mut self, path: &TreePath) -> io::Result<Node> {
        self.cursor.move_to(path, |parent, name| match self.pool.lookup(parent, name) {
            Ok((node, Kind::Directory)) => Ok(node),
            Ok(_) => Err(io::Error::other(format!("\"{}\" is not a directory", Escaped(name)))),
            Err(Errno(libc::ENOENT)) => {
                let Importer { uid, gid, .. } = self.importer;
                let new = NewInode { uid, gid, ..NewInode::new(Kind::Directory, 0o755) };
                Ok(self.pool.create(parent, name, &new)?.node)
            }
            Err(error) => Err(error.into()),
        })
    }

    fn find(&mut self, path: &TreePath) -> Result<(Node, Kind), Errno> {
        let enter = |parent, name: &[u8]| match self.pool.lookup(parent, name)? {
            (node, Kind::Directory) => Ok(node),
            _ => Err(Errno(libc::ENOTDIR)),
        };
        match path.split() {
            Some((parent, name)) => self.pool.lookup(self.finder.move_to(parent, enter)?, name),
            None => Ok((self.finder.move_to(path, enter)?, Kind::Directory)),
        }
    }

    /// Runs `create`; if the name is taken, frees it and runs `create` again.
    fn claim<T>(
        &mut self,
        parent: Node,
        name: &[u8],
        create: impl Fn(&Pool) -> Result<T, Errno>,
    ) -> Result<T, Errno> {
        match create(&self.pool) {
            Err(Errno(libc::EEXIST)) => self.remove(parent, name).and_then(|()| create(&self.pool)),
            other => other,
        }
    }

    fn remove(&mut self, parent: Node, name: &[u8]) -> Result<(), Errno> {
        match self.pool.unlink(parent, name) {
            Err(Errno(libc::EISDIR)) => {
                let (directory, _) = self.pool.lookup(parent, name)?;
                self.finder.leave(directory);
                self.pool.remove_dir(parent, name)
            }
            other => other,
        }
    }

    /// The file gets its name only when it is whole, so a copy that stops leaves no part of one.
    fn add_file(
        &mut self,
        (parent, name): (Node, &[u8]),
        new: &NewInode,
        layout: &Layout,
        data: &mut dyn Read,
    ) -> io::Result<Node> {
        let file = self.pool.create_unnamed(parent, new)?.node;
        let added = self.fill(file, layout, data).and_then(|()| {
            Ok(self.claim(parent, name, |pool| pool.link(file, parent, name))?.node)
        });
        self.pool.unpin(file, 1);
        added
    }

    fn fill(&self, file: Node, layout: &Layout, data: &mut dyn Read) -> io::Result<()> {
        if layout.has_holes() {
            let size = SetAttributes { size: Some(layout.size), ..SetAttributes::default() };
            self.pool.set_attributes(file, &size)?;
        }
        layout.scatter(data, |offset, piece| {
            self.pool.write(file, offset, piece, WriteFlags::default())?;
            Ok(())
        })
    }

    fn add_link(&mut self, (parent, name): (Node, &[u8]), first_name: &TreePath) -> io::Result<()> {
        let refusal = |error| io::Error::other(format!("cannot link to {first_name}: {error}"));
        let (node, kind) = self.find(first_name).map_err(refusal)?;
        if kind == Kind::Directory {
            return Err(refusal(Errno(libc::EISDIR)));
        }
        // An archive that lists a file twice links it to itself.
        if !self.pool.lookup(parent, name).is_ok_and(|(present, _)| present == node) {
            self.claim(parent, name, |pool| pool.link(node, parent, name))?;
        }
        Ok(())
    }

    fn set_attributes(&self, node: Node, kind: Kind, attributes: &Attributes) -> io::Result<()> {
        for name in self.pool.list_xattrs(node)? {
            if name == ACCESS_ACL || name == DEFAULT_ACL {
                self.pool.remove_xattr(node, &name)?; // inherited, not the entry's own
            }
        }
        let Ownership { uid, gid, permissions } = self.importer.ownership(attributes);
        let changes = SetAttributes {
            permissions: (kind != Kind::Symlink).then_some(permissions),
            uid: Some(uid),
            gid: Some(gid),
            accessed: Some(SetTime::To(attributes.accessed)),
            modified: Some(SetTime::To(attributes.modified)),
            ..SetAttributes::default()
        };
        self.pool.set_attributes(node, &changes)?;
        // One that fails must not cost the others: an ACL may be among them.
        let mut outcome = Ok(());
        for xattr in &attributes.xattrs {
            let set = self.pool.set_xattr(node, &xattr.name, &xattr.value, SetXattr::Any, false);
            outcome = outcome.and(set.map_err(|error| xattr.explain(error)));
        }
        outcome
    }
}

impl Sink for PoolSink {
    fn objection(&self, xattr: &Xattr, body: &Body) -> Option<&'static str> {
        xattr.import_objection(body)
    }

    fn add(&mut self, entry: &Entry, data: &mut dyn Read) -> io::Result<()> {
        if matches!(entry.body, Body::Directory) && entry.path.is_top() {
            return Ok(());
        }
        let (parent, name) = entry.path.split().ok_or(io::ErrorKind::IsADirectory)?;
        let parent = self.directory(parent)?;
        if parent.ino == Node::ROOT.ino && name == SNAPSHOTS_DIR {
            return Err(io::Error::other("the root reserves this name; import with --into"));
        }
        let Ownership { uid, gid, permissions } = self.importer.ownership(&entry.attributes);
        let new = |kind| NewInode { uid, gid, ..NewInode::new(kind, permissions) };
        let create =
            |sink: &mut Self, new| sink.claim(parent, name, |pool| pool.create(parent, name, &new));

        let (node, kind) = match entry.body {
            Body::Directory => {
                if !matches!(self.pool.lookup(parent, name), Ok((_, Kind::Directory))) {
                    create(self, new(Kind::Directory))?;
                }
                return Ok(());
            }
            Body::HardLink(ref first_name) => return self.add_link((parent, name), first_name),
            Body::File(ref layout) => {
                (self.add_file((parent, name), &new(Kind::File), layout, data)?, Kind::File)
            }
            Body::Symlink(ref target) => {
                // Found out later, this would cost the file that has the name now.
                if !(1..=MAX_SYMLINK).contains(&target.len()) || target.contains(&0) {
                    return Err(io::Error::other("its target is empty, too long or holds a NUL"));
                }
                let link = NewInode { target, permissions: 0o777, ..new(Kind::Symlink) };
                (create(self, link)?.node, Kind::Symlink)
            }
            Body::Special { kind, rdev } => {
                (create(self, NewInode { rdev, ..new(kind) })?.node, kind)
            }
        };
        self.set_attributes(node, kind, &entry.attributes)
    }

    fn seal(&mut self, directory: &TreePath, attributes: &Attributes) -> io::Result<()> {
        match self.find(directory)? {
            (node, Kind::Directory) => self.set_attributes(node, Kind::Directory, attributes),
            // A later entry has replaced it.
            _ => Ok(()),
        }
    }

    fn finish(self) -> io::Result<()> {
        Ok(self.pool.close()?)
    }
}
