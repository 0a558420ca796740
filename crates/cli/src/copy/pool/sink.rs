//! Writes a tree into a pool. Directories are merged; anything else replaces what had its name.

use std::io::{self, Read};

use pmfs_core::{
    Errno, Escaped, Files, Kind, NewInode, Node, Pool, SNAPSHOTS_DIR, SetAttributes, SetTime,
    SetXattr, WriteFlags,
};
use rustix::process::{getegid, geteuid};

use crate::copy::Sink;
use crate::copy::entry::{ACCESS_ACL, Attributes, Body, DEFAULT_ACL, Entry, Layout, TreePath};

pub struct PoolSink {
    pool: Pool,
    top: Node,
    /// The directory last added to. No directory is ever removed, so this cannot go stale.
    current: (TreePath, Node),
}

impl PoolSink {
    pub fn new(pool: Pool, top: Node) -> Self {
        Self { pool, top, current: (TreePath::default(), top) }
    }

    /// Finds a directory, and makes what is missing of it: an archive need not list parents.
    fn directory(&mut self, path: &TreePath) -> io::Result<Node> {
        if self.current.0 == *path {
            return Ok(self.current.1);
        }
        let mut directory = self.top;
        for name in path.names() {
            directory = match self.pool.lookup(directory, name) {
                Ok((node, Kind::Directory)) => node,
                Ok(_) => {
                    let message = format!("\"{}\" is not a directory", Escaped(name));
                    return Err(io::Error::other(message));
                }
                Err(Errno(libc::ENOENT)) => {
                    let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
                    let new = NewInode { uid, gid, ..NewInode::new(Kind::Directory, 0o755) };
                    self.pool.create(directory, name, &new)?.node
                }
                Err(error) => return Err(error.into()),
            };
        }
        self.current = (path.clone(), directory);
        Ok(directory)
    }

    fn find(&self, path: &TreePath) -> Result<Node, Errno> {
        path.names().try_fold(self.top, |directory, name| Ok(self.pool.lookup(directory, name)?.0))
    }

    /// Runs `create`; if the name is taken, frees it and runs `create` again.
    fn claim<T>(
        &self,
        parent: Node,
        name: &[u8],
        create: impl Fn() -> Result<T, Errno>,
    ) -> Result<T, Errno> {
        match create() {
            Err(Errno(libc::EEXIST)) => self.pool.unlink(parent, name).and_then(|()| create()),
            other => other,
        }
    }

    /// The file gets its name only when it is whole, so a copy that stops leaves no part of one.
    fn add_file(
        &self,
        (parent, name): (Node, &[u8]),
        new: &NewInode,
        layout: &Layout,
        data: &mut dyn Read,
    ) -> io::Result<Node> {
        let file = self.pool.create_unnamed(parent, new)?.node;
        let added = self.fill(file, layout, data).and_then(|()| {
            Ok(self.claim(parent, name, || self.pool.link(file, parent, name))?.node)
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

    fn add_link(&self, (parent, name): (Node, &[u8]), first_name: &TreePath) -> io::Result<()> {
        let node = self
            .find(first_name)
            .map_err(|error| io::Error::other(format!("cannot link to {first_name}: {error}")))?;
        // An archive that lists a file twice links it to itself.
        if !self.pool.lookup(parent, name).is_ok_and(|(present, _)| present == node) {
            self.claim(parent, name, || self.pool.link(node, parent, name))?;
        }
        Ok(())
    }

    fn set_attributes(&self, node: Node, kind: Kind, attributes: &Attributes) -> io::Result<()> {
        for name in self.pool.list_xattrs(node)? {
            if name == ACCESS_ACL || name == DEFAULT_ACL {
                self.pool.remove_xattr(node, &name)?; // inherited, not the entry's own
            }
        }
        let changes = SetAttributes {
            permissions: (kind != Kind::Symlink).then_some(attributes.permissions),
            uid: Some(attributes.uid),
            gid: Some(attributes.gid),
            accessed: Some(SetTime::To(attributes.accessed)),
            modified: Some(SetTime::To(attributes.modified)),
            ..SetAttributes::default()
        };
        self.pool.set_attributes(node, &changes)?;
        for xattr in &attributes.xattrs {
            let set = self.pool.set_xattr(node, &xattr.name, &xattr.value, SetXattr::Any, false);
            set.map_err(|error| xattr.explain(error))?;
        }
        Ok(())
    }
}

impl Sink for PoolSink {
    fn add(&mut self, entry: &Entry, data: &mut dyn Read) -> io::Result<()> {
        if matches!(entry.body, Body::Directory) && entry.path == TreePath::default() {
            return Ok(());
        }
        let (parent, name) = entry.path.split()?;
        let parent = self.directory(&parent)?;
        if parent.ino == Node::ROOT.ino && name == SNAPSHOTS_DIR {
            return Err(io::Error::other("the root reserves this name; import with --into"));
        }
        let Attributes { permissions, uid, gid, .. } = entry.attributes;
        let new = |kind| NewInode { uid, gid, ..NewInode::new(kind, permissions) };
        let create = |new| self.claim(parent, name, || self.pool.create(parent, name, &new));

        let (node, kind) = match entry.body {
            Body::Directory => {
                if !matches!(self.pool.lookup(parent, name), Ok((_, Kind::Directory))) {
                    create(new(Kind::Directory))?;
                }
                return Ok(());
            }
            Body::HardLink(ref first_name) => return self.add_link((parent, name), first_name),
            Body::File(ref layout) => {
                (self.add_file((parent, name), &new(Kind::File), layout, data)?, Kind::File)
            }
            Body::Symlink(ref target) => {
                let link = NewInode { target, permissions: 0o777, ..new(Kind::Symlink) };
                (create(link)?.node, Kind::Symlink)
            }
            Body::Special { kind, rdev } => (create(NewInode { rdev, ..new(kind) })?.node, kind),
        };
        self.set_attributes(node, kind, &entry.attributes)
    }

    fn seal(&mut self, directory: &TreePath, attributes: &Attributes) -> io::Result<()> {
        self.set_attributes(self.find(directory)?, Kind::Directory, attributes)
    }

    fn finish(self) -> io::Result<()> {
        Ok(self.pool.close()?)
    }
}
