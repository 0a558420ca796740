//! Reads a tree out of a pool.

use std::collections::HashSet;
use std::io::{self, Read};

use pmfs_core::{Errno, Files, Kind, Node, Pool};

use crate::copy::entry::{Attributes, Body, Layout};
use crate::copy::walk::{Member, Tree};
use crate::copy::xattr::Xattr;

pub struct PoolTree {
    pool: Pool,
    top: Node,
    /// A damaged pool may hold a cycle.
    entered: HashSet<u64>,
}

impl PoolTree {
    pub fn new(pool: Pool, top: Node) -> Self {
        Self { pool, top, entered: HashSet::new() }
    }

    fn layout(&self, file: Node, size: u64) -> io::Result<Layout> {
        Layout::probe(size, |offset| match self.pool.seek_data(file, offset) {
            Ok(start) => Ok(Some(start..self.pool.seek_hole(file, start)?)),
            Err(Errno(libc::ENXIO)) => Ok(None),
            Err(error) => Err(error.into()),
        })
    }

    fn xattrs(&self, node: Node) -> Result<Vec<Xattr>, Errno> {
        let mut names = self.pool.list_xattrs(node)?;
        names.sort();
        let fetch = |name: Vec<u8>| Ok(Xattr { value: self.pool.get_xattr(node, &name)?, name });
        names.into_iter().map(fetch).collect()
    }
}

impl Tree for PoolTree {
    type Handle = Node;

    fn top(&self) -> Node {
        self.top
    }

    fn children(&mut self, directory: &Node) -> io::Result<Vec<(Vec<u8>, Node)>> {
        if !self.entered.insert(directory.ino) {
            return Err(io::Error::other("this directory has two names; run \"pmfs fsck\""));
        }
        let mut children = Vec::new();
        self.pool.read_dir(*directory, 0, &mut |child| {
            children.push((child.name.to_vec(), child.node));
            true
        })?;
        Ok(children)
    }

    fn inspect(&mut self, &node: &Node) -> io::Result<Member> {
        let stat = self.pool.stat(node)?;
        let body = match stat.kind {
            Kind::Directory => Body::Directory,
            Kind::File => Body::File(self.layout(node, stat.size)?),
            Kind::Symlink => Body::Symlink(self.pool.read_link(node)?),
            kind => Body::Special { kind, rdev: stat.rdev },
        };
        let attributes = Attributes {
            permissions: stat.permissions,
            uid: stat.uid,
            gid: stat.gid,
            accessed: stat.accessed,
            modified: stat.modified,
            xattrs: self.xattrs(node)?,
        };
        Ok(Member { identity: (0, node.ino), links: stat.links.into(), attributes, body })
    }

    fn open(&mut self, &file: &Node, layout: &Layout) -> io::Result<Box<dyn Read>> {
        let pool = self.pool.clone();
        Ok(Box::new(layout.gather(move |offset, buffer| Ok(pool.read(file, offset, buffer)?))))
    }
}
