//! Writes a tree into an empty directory of the host.
//!
//! Every name is resolved from a descriptor of its parent, without following links, and nothing is
//! overwritten. So nothing lands outside the target, even if another process meddles with it.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use rustix::fs as sys;

use super::cursor::{Cursor, handle};
use super::inode::{self, set_attributes};
use crate::copy::Sink;
use crate::copy::entry::{Attributes, Body, Entry};
use crate::copy::path::TreePath;
use crate::copy::xattr::{ACCESS_ACL, DEFAULT_ACL, Xattr};

pub struct HostSink {
    cursor: Cursor,
    /// Finds the files that hard links name, which may lie far from the links.
    link_cursor: Cursor,
}

impl HostSink {
    pub fn create(target: &Path) -> io::Result<Self> {
        fs::create_dir_all(target)?;
        if fs::read_dir(target)?.next().is_some() {
            let message = "it is not empty; name a new or empty directory";
            return Err(io::Error::new(ErrorKind::DirectoryNotEmpty, message));
        }
        let top = File::open(target)?;
        // The target's own ACLs would pass to everything in it. Mostly there are none to remove.
        for acl in [ACCESS_ACL, DEFAULT_ACL] {
            let _ = sys::fremovexattr(&top, acl);
        }
        Ok(Self { link_cursor: Cursor::new(top.try_clone()?), cursor: Cursor::new(top) })
    }
}

impl Sink for HostSink {
    const ENFORCES_MODES: bool = true;

    fn objection(&self, xattr: &Xattr, body: &Body) -> Option<&'static str> {
        xattr.linux_objection(body)
    }

    fn add(&mut self, entry: &Entry, data: &mut dyn Read) -> io::Result<()> {
        if matches!(entry.body, Body::Directory) && entry.path.is_top() {
            return Ok(());
        }
        let place = self.cursor.locate(&entry.path)?;
        let is_symlink = matches!(entry.body, Body::Symlink(_));
        match inode::make(place, &entry.body, data, &mut self.link_cursor)? {
            Some(inode) => set_attributes(&inode, &entry.attributes, is_symlink),
            None => Ok(()),
        }
    }

    fn seal(&mut self, directory: &TreePath, attributes: &Attributes) -> io::Result<()> {
        let (parent, name) = self.cursor.locate(directory)?;
        set_attributes(&handle(parent, name)?, attributes, false)
    }

    fn finish(self) -> io::Result<()> {
        Ok(sys::syncfs(self.cursor.top())?)
    }
}
