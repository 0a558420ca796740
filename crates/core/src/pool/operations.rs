//! The file operations that only a pool offers, and not a transaction.

use super::files::Access;
use crate::commit::Role;
use crate::error::{Attempt, Errno, Result, Stop, require};
use crate::fs::{Contents, Op, allocate, attributes, buffer, create, reflink, write};
use crate::inode::{Detail, Inode};
use crate::log::END_INDEX;
use crate::service::{Engine, shutdown};
use crate::sync::{self, Tenure};
use crate::{Allocate, Atime, Files, Kind, NewInode, Node, Pool, Stat, WriteFlags};

impl Access for Pool {
    #[inline(always)]
    fn engine(&self) -> &Engine {
        Pool::engine(self)
    }

    #[inline(always)]
    fn inspect<R>(
        &self,
        node: Node,
        detail: Detail,
        look: impl FnOnce(&Inode) -> Result<R>,
    ) -> Result<R> {
        self.engine().cache().inspect(node, detail, look)
    }

    #[inline(always)]
    fn change<R>(&self, work: impl FnMut(&mut Op<'_>) -> Attempt<R>) -> Result<R> {
        Ok(self.engine().run(self.role, work)?)
    }

    #[inline]
    fn atime(&self) -> Atime {
        self.shared.atime.load()
    }

    /// The read has succeeded, and stays so if the time cannot be written.
    #[cold]
    fn accessed(&self, node: Node) {
        _ = self.change(|op| attributes::set_accessed(op, node));
    }
}

impl Files for Pool {
    #[inline]
    fn write(&self, node: Node, offset: u64, data: &[u8], flags: WriteFlags) -> Result<u64> {
        let end = self.engine().write(self.role, node, offset, data, flags)?;
        self.count_written(data);
        Ok(end)
    }
}

/// Whether something failed only because of the locks of this thread's transaction.
pub(super) fn is_blocked_by_this_thread<R>(outcome: &Attempt<R>) -> bool {
    matches!(outcome, Err(Stop::Contended | Stop::Failed(Errno::EDEADLK))) && Tenure::is_running()
}

impl Pool {
    /// Keeps an inode in being after its last name is gone, until [`Pool::unpin`].
    #[inline]
    pub fn pin(&self, node: Node) -> Result<Stat> {
        self.pin_and(node, Detail::Attributes, |inode| Ok(inode.stat(node.ino)))
    }

    /// Pins an inode if `look` succeeds.
    #[inline]
    fn pin_and<R>(
        &self,
        node: Node,
        detail: Detail,
        look: impl FnOnce(&Inode) -> Result<R>,
    ) -> Result<R> {
        self.inspect(node, detail, |inode| {
            let found = look(inode)?;
            if !node.in_snapshot() {
                self.engine().cache().pins(node.ino).pin();
            }
            Ok(found)
        })
    }

    /// Takes more pins, for a caller that has one. It needs no lock, and so cannot fail.
    pub fn pin_again(&self, node: Node, count: u64) {
        if let Some(pins) = self.engine().cache().pins_if_any(node.ino) {
            (0..count).for_each(|_| pins.pin());
        }
    }

    /// Gives up `count` pins.
    #[inline]
    pub fn unpin(&self, node: Node, count: u64) {
        if self.engine().cache().pins_if_any(node.ino).is_some_and(|pins| pins.unpin(count)) {
            self.delete_if_orphaned(node);
        }
    }

    #[cold]
    fn delete_if_orphaned(&self, node: Node) {
        if is_blocked_by_this_thread(&shutdown::delete_if_orphaned(self.engine(), node)) {
            let pool = self.clone();
            sync::postpone(move || pool.delete_if_orphaned(node));
        }
    }

    /// Looks a name up and gives the attributes of what it leads to, pinned if so asked.
    #[inline]
    pub fn lookup_stat(&self, dir: Node, name: &[u8], pin: bool) -> Result<Stat> {
        self.follow(dir, name, pin, Detail::Attributes, |node, inode| inode.stat(node.ino))
    }

    /// Looks a name up and pins what it leads to, for a caller that is about to use its contents.
    #[inline]
    pub fn lookup_to_open(&self, dir: Node, name: &[u8]) -> Result<(Node, Kind)> {
        self.follow(dir, name, true, Detail::Everything, |node, inode| {
            _ = Contents::new(self.engine().volume(), node.ino, inode)
                .map(|contents| contents.expect_read());
            (Node { generation: inode.generation, ..node }, inode.kind())
        })
    }

    #[inline]
    fn follow<R>(
        &self,
        dir: Node,
        name: &[u8],
        pin: bool,
        detail: Detail,
        look: impl Fn(Node, &Inode) -> R,
    ) -> Result<R> {
        let mut missing = None;
        loop {
            let (node, kind) = self.lookup(dir, name)?;
            let look = |inode: &Inode| {
                require(inode.kind() == kind, Errno::ESTALE).map(|()| look(node, inode))
            };
            match if pin {
                self.pin_and(node, detail, look)
            } else {
                self.inspect(node, detail, look)
            } {
                Err(Errno::ESTALE) => {}
                outcome => return outcome,
            }
            // It was removed in between, unless the name still leads there.
            if missing.replace(node) == Some(node) {
                return Err(self
                    .engine()
                    .volume()
                    .unrepairable(node.ino, "a name leads to it, but it is gone"));
            }
        }
    }

    /// Creates a file without a name, as `O_TMPFILE` does. It is pinned once, and may be linked.
    pub fn create_unnamed(&self, dir: Node, new: &NewInode<'_>) -> Result<Stat> {
        self.change(|op| create::create_unnamed(op, dir, new))
    }

    /// Appends the whole file to `out`, as of one moment.
    pub fn read_to_end(&self, node: Node, out: &mut Vec<u8>) -> Result<usize> {
        self.read_to_end_as_of(node, out, None)
    }

    /// The same; or `ESTALE`, if [`Pool::names_version`] is no longer `version` at that moment.
    pub fn read_to_end_as_of(
        &self,
        node: Node,
        out: &mut Vec<u8>,
        version: Option<u64>,
    ) -> Result<usize> {
        self.consult(node, |inode| {
            require(version.is_none_or(|version| version == self.names_version()), Errno::ESTALE)?;
            self.contents(node, inode)?.read_to_end(out).inspect(|&len| self.count_read(len))
        })
    }

    /// A value that stays the same only while the file does, for callers that cache its bytes.
    /// `None` while it can change unlogged, through the write buffer or a map.
    #[inline]
    pub fn revision(&self, node: Node) -> Result<Option<u128>> {
        self.inspect(node, Detail::Attributes, |inode| {
            let is_logged = inode.dirty().is_none() && inode.require_unleased(0..END_INDEX).is_ok();
            Ok(is_logged.then(|| inode.log.revision()))
        })
    }

    /// `SEEK_DATA`. Pages that are allocated but unwritten count as holes.
    pub fn seek_data(&self, node: Node, offset: u64) -> Result<u64> {
        self.inspect(node, Detail::Everything, |inode| {
            self.contents(node, inode)?.seek_data(offset)
        })
    }

    /// `SEEK_HOLE`. The end of the file counts as a hole.
    pub fn seek_hole(&self, node: Node, offset: u64) -> Result<u64> {
        self.inspect(node, Detail::Everything, |inode| {
            self.contents(node, inode)?.seek_hole(offset)
        })
    }

    /// Several writes to one file, in order, and then a new size: one operation, with one fence.
    pub fn write_batch(
        &self,
        node: Node,
        writes: &[(u64, &[u8])],
        size: Option<u64>,
    ) -> Result<()> {
        match (writes, size) {
            ([], None) => Ok(()),
            _ => self.change(|op| write::write_batch(op, node, writes, size)),
        }?;
        writes.iter().for_each(|(_, data)| self.count_written(data));
        Ok(())
    }

    /// `fsync`: writes back what is buffered for a file. Without a buffer there is nothing to do.
    #[inline]
    pub fn sync(&self, node: Node) -> Result<()> {
        let engine = self.engine();
        engine.volume().require_open()?;
        if engine.fs().buffer().is_some() && !node.in_snapshot() {
            engine.run(Role::Housekeeping, |op| buffer::sync(op, node))?;
        }
        Ok(())
    }

    /// Allocates, zeroes or punches a range, as one operation.
    pub fn allocate(&self, node: Node, offset: u64, len: u64, how: Allocate) -> Result<()> {
        self.change(|op| allocate::allocate(op, node, offset, len, how))
    }

    /// Copies a range as one operation, keeping holes, and returns its length.
    ///
    /// It is short only at the end of the source, which may be in a snapshot.
    pub fn copy_range(
        &self,
        from: Node,
        from_offset: u64,
        to: Node,
        to_offset: u64,
        len: u64,
    ) -> Result<u64> {
        self.change(|op| reflink::copy_range(op, (from, from_offset), (to, to_offset), len))
    }

    /// Gives `to` the contents of `from` and new permissions, as one operation. Returns the length.
    pub fn copy_file(&self, from: Node, to: Node, permissions: u32) -> Result<u64> {
        self.change(|op| reflink::copy_file(op, from, to, permissions))
    }
}
