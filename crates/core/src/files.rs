//! The operations that a pool and a transaction both offer.

use crate::commit::Op;
use crate::engine::Engine;
use crate::error::{Errno, Result, require};
use crate::index::Inode;
use crate::{Atime, DirEntry, Kind, NewInode, Node, Rename, SetAttributes, Stat, WriteFlags, ops};
use std::sync::atomic::Ordering::Relaxed;

/// How a pool or a transaction reaches inodes.
pub trait Access {
    fn engine(&self) -> &Engine;
    fn inspect<R>(&self, node: Node, look: impl FnOnce(&Inode) -> Result<R>) -> Result<R>;
    fn change<R>(&self, work: impl FnMut(&mut Op<'_>) -> Result<R>) -> Result<R>;
    /// Tries a shortcut for a small write.
    fn write_small(&self, _: Node, _: u64, _: &[u8], _: WriteFlags) -> Option<Result<u64>> {
        None
    }
    /// Kept out of line, so that the shortcut does not pay for its frame.
    #[inline(never)]
    fn write_any(&self, node: Node, offset: u64, data: &[u8], flags: WriteFlags) -> Result<u64> {
        if self.engine().buffer.is_some() {
            self.engine().make_buffer_room(data.len());
        }
        self.change(|op| op.write(node, offset, data, flags))
    }
    /// When its reads set the access time.
    #[inline]
    fn atime(&self) -> Atime {
        Atime::ALL[usize::from(self.engine().atime.load(Relaxed))]
    }

    /// Whether it may read under a writable map, whose holder has those bytes to itself.
    #[inline]
    fn reads_under_maps(&self) -> bool {
        false
    }

    /// A read found the inode's access time out of date.
    fn accessed(&self, node: Node);

    /// Inspects an inode in order to read its contents.
    #[inline]
    fn consult<R>(&self, node: Node, look: impl FnOnce(&Inode) -> Result<R>) -> Result<R> {
        let (found, is_stale) = self.inspect(node, |inode| {
            Ok((look(inode)?, self.engine().atime_is_stale(inode, self.atime())))
        })?;
        if is_stale {
            self.accessed(node);
        }
        Ok(found)
    }
}

/// File operations. On a pool each is atomic, and durable when it returns.
///
/// None of them checks permissions: on a mount, the kernel has done that.
pub trait Files: Access {
    /// Finds a name in a directory, `.` and `..` included.
    #[inline]
    fn lookup(&self, dir: Node, name: &[u8]) -> Result<(Node, Kind)> {
        self.inspect(dir, |inode| ops::lookup(dir, inode, name))
    }

    /// An inode's attributes.
    #[inline]
    fn stat(&self, node: Node) -> Result<Stat> {
        self.inspect(node, |inode| Ok(inode.stat(node.ino)))
    }

    /// Reads verified bytes. It is short only at the end of the file.
    fn read(&self, node: Node, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        self.consult(node, |inode| {
            let contents = self.engine().contents(node, inode, Kind::File)?;
            if !self.reads_under_maps() {
                contents.require_unmapped(offset, buffer.len() as u64)?;
            }
            contents.read(offset, buffer)
        })
    }

    /// The target of a symbolic link.
    fn read_link(&self, node: Node) -> Result<Vec<u8>> {
        self.consult(node, |inode| {
            require(inode.kind() == Kind::Symlink, Errno::EINVAL)?;
            require(inode.size() <= crate::MAX_SYMLINK as u64, Errno::EIO)?;
            let mut target = Vec::new();
            self.engine()
                .contents(node, inode, Kind::Symlink)?
                .read_to_end(&mut target)
                .map(|_| target)
        })
    }

    /// Lists the names after `cookie`, without `.` and `..`, until `each` returns false.
    /// `each` runs under the directory's lock, and must not call the pool.
    fn read_dir(
        &self,
        dir: Node,
        cookie: u64,
        each: &mut dyn FnMut(DirEntry<'_>) -> bool,
    ) -> Result<()> {
        self.consult(dir, |inode| ops::list(dir, inode, cookie, each))
    }

    /// Writes all of `data` or nothing, and returns the offset after it.
    #[inline]
    fn write(&self, node: Node, offset: u64, data: &[u8], flags: WriteFlags) -> Result<u64> {
        match self.write_small(node, offset, data, flags) {
            Some(outcome) => Ok(outcome?),
            None => self.write_any(node, offset, data, flags),
        }
    }

    /// Replaces a file's contents.
    fn replace(&self, node: Node, data: &[u8]) -> Result<()> {
        self.change(|op| op.write_batch(node, &[(0, data)], Some(data.len() as u64)))
    }

    /// Changes attributes, the size among them.
    fn set_attributes(&self, node: Node, changes: &SetAttributes) -> Result<Stat> {
        self.change(|op| op.set_attributes(node, changes))
    }

    /// Creates an inode of any kind.
    fn create(&self, dir: Node, name: &[u8], new: &NewInode<'_>) -> Result<Stat> {
        self.create_with(dir, name, new, &[])
    }

    /// Creates a file together with its contents.
    fn create_with(&self, dir: Node, name: &[u8], new: &NewInode<'_>, data: &[u8]) -> Result<Stat> {
        self.change(|op| op.create_named(dir, name, new, data))
    }

    /// Gives an inode another name.
    fn link(&self, node: Node, dir: Node, name: &[u8]) -> Result<Stat> {
        self.change(|op| op.link(node, dir, name))
    }

    /// Removes the name of anything but a directory.
    fn unlink(&self, dir: Node, name: &[u8]) -> Result<()> {
        self.change(|op| op.remove(dir, name, false))
    }

    /// Removes an empty directory.
    fn remove_dir(&self, dir: Node, name: &[u8]) -> Result<()> {
        self.change(|op| op.remove(dir, name, true))
    }

    /// Moves a name.
    fn rename(
        &self,
        from_dir: Node,
        from: &[u8],
        to_dir: Node,
        to: &[u8],
        how: Rename,
    ) -> Result<()> {
        self.change(|op| op.rename((from_dir, from), (to_dir, to), how))
    }
}

impl Files for crate::Pool {}
impl Files for crate::Transaction<'_> {}
