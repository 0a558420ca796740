//! The operations that a pool and a transaction both offer.

use crate::error::{Attempt, Errno, Result, require};
use crate::fs::{Contents, Op, attributes, create, names, permission, rename, write, xattr};
use crate::inode::{Detail, Inode};
use crate::service::Engine;
use crate::{
    Atime, DirEntry, Identity, Kind, MAX_SYMLINK, NewInode, Node, Rename, SetAttributes, SetXattr,
    Stat, WriteFlags,
};

/// How a pool or a transaction reaches inodes.
pub trait Access {
    fn engine(&self) -> &Engine;

    fn inspect<R>(
        &self,
        node: Node,
        detail: Detail,
        look: impl FnOnce(&Inode) -> Result<R>,
    ) -> Result<R>;

    fn change<R>(&self, work: impl FnMut(&mut Op<'_>) -> Attempt<R>) -> Result<R>;

    /// Inspects an inode's attributes, and does not keep them from changing afterwards.
    fn glance<R>(&self, node: Node, look: impl Fn(&Inode) -> Result<R>) -> Result<R> {
        self.inspect(node, Detail::Attributes, look)
    }

    /// When its reads set the access time.
    fn atime(&self) -> Atime;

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
        let (found, is_stale) = self.inspect(node, Detail::Everything, |inode| {
            Ok((
                look(inode)?,
                attributes::atime_is_stale(self.engine().store(), inode, self.atime()),
            ))
        })?;
        if is_stale {
            self.accessed(node);
        }
        Ok(found)
    }

    #[inline]
    fn contents<'a>(&'a self, node: Node, inode: &'a Inode) -> Result<Contents<'a>> {
        Contents::of(self.engine().volume(), node, inode, Kind::File)
    }

    #[inline(always)]
    fn count_read(&self, len: usize) {
        self.engine().store().bytes_read().add(len);
    }

    #[inline(always)]
    fn count_written(&self, data: &[u8]) {
        self.engine().store().bytes_written().add(data.len());
    }

    fn link_target(&self, node: Node, inode: &Inode) -> Result<Vec<u8>> {
        require(inode.kind() == Kind::Symlink, Errno::EINVAL)?;
        require(inode.size() <= MAX_SYMLINK as u64, Errno::EIO)?;
        let mut target = Vec::new();
        Contents::of(self.engine().volume(), node, inode, Kind::Symlink)?
            .read_to_end(&mut target)?;
        Ok(target)
    }
}

/// File operations. On a pool each is atomic, and durable when it returns.
///
/// None of them checks permissions: that is for the kernel, or for a caller of [`Files::permits`].
pub trait Files: Access {
    /// Finds a name in a directory, `.` and `..` included.
    #[inline]
    fn lookup(&self, dir: Node, name: &[u8]) -> Result<(Node, Kind)> {
        self.inspect(dir, Detail::Everything, |inode| names::lookup(dir, inode, name))
    }

    /// An inode's attributes.
    #[inline]
    fn stat(&self, node: Node) -> Result<Stat> {
        self.inspect(node, Detail::Attributes, |inode| Ok(inode.stat(node.ino)))
    }

    /// Whether its mode and ACL give `who` all the rights that are `wanted`, as three bits of a mode.
    fn permits(&self, node: Node, who: &Identity, wanted: u32) -> Result<(bool, Stat)> {
        self.glance(node, |inode| {
            Ok((permission::permits(inode, who, wanted), inode.stat(node.ino)))
        })
    }

    /// Reads verified bytes. It is short only at the end of the file.
    fn read(&self, node: Node, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        self.consult(node, |inode| {
            let contents = self.contents(node, inode)?;
            if !self.reads_under_maps() {
                contents.require_unmapped(offset, buffer.len() as u64)?;
            }
            contents.read(offset, buffer).inspect(|&len| self.count_read(len))
        })
    }

    /// The target of a symbolic link.
    fn read_link(&self, node: Node) -> Result<Vec<u8>> {
        self.consult(node, |inode| self.link_target(node, inode))
    }

    /// Lists the names after `cookie`, without `.` and `..`, until `each` returns false.
    /// `each` runs under the directory's lock, and must not call the pool.
    fn read_dir(
        &self,
        dir: Node,
        cookie: u64,
        each: &mut dyn FnMut(DirEntry<'_>) -> bool,
    ) -> Result<()> {
        self.consult(dir, |inode| names::list(dir, inode, cookie, each))
    }

    /// Writes all of `data` or nothing, and returns the offset after it.
    fn write(&self, node: Node, offset: u64, data: &[u8], flags: WriteFlags) -> Result<u64> {
        self.change(|op| write::write(op, node, offset, data, flags))
            .inspect(|_| self.count_written(data))
    }

    /// Replaces a file's contents.
    fn replace(&self, node: Node, data: &[u8]) -> Result<()> {
        self.replace_as(node, data, WriteFlags::default())
    }

    /// The same for a caller whose writes may have to clear set-id bits.
    fn replace_as(&self, node: Node, data: &[u8], flags: WriteFlags) -> Result<()> {
        self.change(|op| write::replace(op, node, data, flags))
            .inspect(|()| self.count_written(data))
    }

    /// Changes attributes, the size among them.
    fn set_attributes(&self, node: Node, changes: &SetAttributes) -> Result<Stat> {
        self.change(|op| attributes::set_attributes(op, node, changes))
    }

    /// Creates an inode of any kind.
    fn create(&self, dir: Node, name: &[u8], new: &NewInode<'_>) -> Result<Stat> {
        self.create_with(dir, name, new, &[])
    }

    /// Creates a file together with its contents.
    fn create_with(&self, dir: Node, name: &[u8], new: &NewInode<'_>, data: &[u8]) -> Result<Stat> {
        self.change(|op| create::create(op, dir, name, new, data))
            .inspect(|_| self.count_written(data))
    }

    /// Gives an inode another name.
    fn link(&self, node: Node, dir: Node, name: &[u8]) -> Result<Stat> {
        self.change(|op| names::link(op, node, dir, name))
    }

    /// Removes the name of anything but a directory.
    fn unlink(&self, dir: Node, name: &[u8]) -> Result<()> {
        self.change(|op| names::remove(op, dir, name, false))
    }

    /// Removes an empty directory.
    fn remove_dir(&self, dir: Node, name: &[u8]) -> Result<()> {
        self.change(|op| names::remove(op, dir, name, true))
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
        self.change(|op| rename::rename(op, (from_dir, from), (to_dir, to), how))
    }

    /// The value of an extended attribute.
    fn get_xattr(&self, node: Node, name: &[u8]) -> Result<Vec<u8>> {
        self.inspect(node, Detail::Attributes, |inode| xattr::get(inode, name))
    }

    /// The names of an inode's extended attributes, in order.
    fn list_xattrs(&self, node: Node) -> Result<Vec<Vec<u8>>> {
        self.inspect(node, Detail::Attributes, |inode| {
            Ok(inode.visible_xattrs().map(|(name, _)| name.to_vec()).collect())
        })
    }

    /// Sets an extended attribute. An access ACL also sets the mode, without set-gid if so asked.
    fn set_xattr(
        &self,
        node: Node,
        name: &[u8],
        value: &[u8],
        how: SetXattr,
        drop_set_gid: bool,
    ) -> Result<()> {
        self.change(|op| xattr::set(op, node, name, value, how, drop_set_gid))
    }

    /// Removes an extended attribute. Removing an ACL that is not there succeeds, as on ext4.
    fn remove_xattr(&self, node: Node, name: &[u8]) -> Result<()> {
        self.change(|op| xattr::remove(op, node, name))
    }
}
