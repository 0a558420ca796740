//! Reading and changing the bytes of a file that is given by its path, or is open.

use libc::{EEXIST, EISDIR, ENOENT, ENXIO};
use pmfs_core::{Errno, Files, Kind, Node, Pool, Result, SetAttributes, WriteFlags};
use smallvec::SmallVec;

use super::rights::{READ, WRITE};
use super::{AsOf, Last, Paths, RACED, Scope};
use crate::calls::{Bulk, MALFORMED};
use crate::file::{Opened, file_offset};
use crate::server::ledger::ticket;
use crate::target::Location;

impl<S: Scope> Paths<'_, S> {
    /// Runs `act` on a regular file, to which the caller has the `right`.
    #[inline(always)]
    fn with_file<T>(
        &self,
        file: Location<'_>,
        right: u32,
        mut act: impl FnMut(Node, AsOf) -> Result<T>,
    ) -> Result<T> {
        match file {
            Location::Open(file) => act(self.own_for(file, right)?, None),
            Location::Path { path, follow } => self.with_file_at(path, follow, right, act),
        }
    }

    /// A pipe or device node means nothing without the kernel.
    fn with_file_at<T>(
        &self,
        path: &[u8],
        follow: bool,
        right: u32,
        mut act: impl FnMut(Node, AsOf) -> Result<T>,
    ) -> Result<T> {
        self.with_last(path, |entry| match self.lookup(entry)? {
            (link, kind) if entry.leads_on(kind, follow)? => Ok(Last::Link(link)),
            (file, Kind::File) => {
                self.require(file, right)?;
                act(file, entry.as_of).map(Last::Done)
            }
            (_, Kind::Directory) => Err(Errno(EISDIR)),
            (_, Kind::Symlink) => Err(Errno(libc::ELOOP)),
            _ => Err(Errno(ENXIO)),
        })
    }

    #[inline(always)]
    pub fn own_for(&self, file: Opened, right: u32) -> Result<Node> {
        let is_allowed = if right == READ { file.flags.reads() } else { file.flags.writes() };
        if is_allowed { self.own(file) } else { Err(Errno(libc::EBADF)) }
    }

    #[inline(always)]
    pub fn read(&self, file: Location<'_>, offset: u64, bulk: &mut Bulk<'_>) -> Result<usize> {
        bulk.filled = self.with_file(file, READ, |node, _| {
            self.scope.read(node, file_offset(offset)?, bulk.output)
        })?;
        Ok(bulk.filled)
    }

    /// Reads a file as it was at one instant.
    #[inline]
    pub fn read_whole(&self, file: Location<'_>, bulk: &mut Bulk<'_>) -> Result<usize> {
        let out = bulk.whole.as_deref_mut().ok_or(MALFORMED)?;
        let (client, start) = (self.context.client.as_ref(), out.len());
        self.with_file(file, READ, |node, as_of| {
            if S::IS_SHARED && client.is_none() {
                return self.context.pool.read_to_end_as_of(node, out, as_of);
            }
            loop {
                // One byte more shows whether it has grown meanwhile.
                let size = self.scope.stat(node)?.size;
                bulk.charge = None;
                bulk.charge = client.map(|client| client.charge_memory(size)).transpose()?;
                let room = usize::try_from(size + 1).unwrap_or(usize::MAX);
                out.try_reserve_exact(room).map_err(|_| Errno(libc::ENOMEM))?;
                out.resize(start + room, 0);
                let read = self.scope.read(node, 0, &mut out[start..]);
                let read = read.and_then(|count| self.require_unmoved(as_of).map(|()| count));
                out.truncate(start + read.ok().filter(|&count| count < room).unwrap_or(0));
                if read != Ok(room) {
                    return read;
                }
            }
        })
    }

    /// Returns the offset after the bytes.
    #[inline(always)]
    pub fn write(
        &self,
        file: Location<'_>,
        offset: u64,
        data: &[u8],
        appends: bool,
    ) -> Result<u64> {
        let (append, sync) = match file {
            Location::Open(file) => (appends || file.flags.has(libc::O_APPEND), file.flags.syncs()),
            Location::Path { .. } => (appends, true),
        };
        self.with_file(
            file,
            WRITE,
            #[inline(always)]
            |node, _| {
                let flags = WriteFlags { append, sync, ..self.take_privileges(node)? };
                let end = self.scope.write(node, file_offset(offset)?, data, flags)?;
                if sync && S::IS_SHARED {
                    self.reach_disk()?;
                }
                Ok(end)
            },
        )
    }

    /// Creates the file or replaces its contents, as one operation.
    pub fn replace(&self, path: &[u8], contents: &[u8]) -> Result<()> {
        self.with_last(path, |entry| {
            if entry.slash {
                return Err(Errno(EISDIR));
            }
            match self.stat_entry(entry) {
                Ok(found) => match found.kind {
                    Kind::File => {
                        self.require_not_planted(entry.dir, found.node)?;
                        self.require(found.node, WRITE)?;
                        let flags = self.take_privileges(found.node)?;
                        self.scope.replace_as(found.node, contents, flags).map(Last::Done)
                    }
                    Kind::Symlink => Ok(Last::Link(found.node)),
                    Kind::Directory => Err(Errno(EISDIR)),
                    _ => Err(Errno(ENXIO)),
                },
                Err(Errno(ENOENT)) => {
                    let new = self.context.user.new_inode(Kind::File, 0o666);
                    let created = self.as_allowed(entry, new).and_then(|new| {
                        self.scope.create_with(entry.dir, entry.name, &new, contents)
                    });
                    match created {
                        Err(Errno(EEXIST)) => Err(RACED),
                        created => created.map(|_| Last::Done(())),
                    }
                }
                Err(error) => Err(error),
            }
        })
    }

    pub fn resize(&self, file: Location<'_>, size: u64) -> Result<()> {
        self.with_file(file, WRITE, |node, _| self.resize_node(node, size))
    }

    pub fn resize_node(&self, node: Node, size: u64) -> Result<()> {
        let size = Some(file_offset(size)?);
        let WriteFlags { drop_set_id, drop_set_gid, .. } = self.take_privileges(node)?;
        let changes = SetAttributes { size, drop_set_id, drop_set_gid, ..SetAttributes::default() };
        self.scope.set_attributes(node, &changes).map(drop)
    }

    /// Clears the set-id bits ahead of a change that cannot clear them itself.
    pub fn about_to_change(&self, file: Opened) -> Result<Node> {
        let node = self.own_for(file, WRITE)?;
        let WriteFlags { drop_set_id, drop_set_gid, .. } = self.take_privileges(node)?;
        if drop_set_id && self.scope.stat(node)?.permissions & (libc::S_ISUID | libc::S_ISGID) != 0
        {
            let changes = SetAttributes { drop_set_id, drop_set_gid, ..SetAttributes::default() };
            ticket::unrecorded(|| self.scope.set_attributes(node, &changes))?;
        }
        Ok(node)
    }

    /// On a mount, a sync reaches the disk even where single operations do not.
    #[inline(always)]
    fn reach_disk(&self) -> Result<()> {
        match &self.context.client {
            Some(client) if client.rules.syncs_whole_pool => self.context.pool.sync_all(),
            _ => Ok(()),
        }
    }
}

impl Paths<'_, Pool> {
    pub fn sync(&self, file: Opened) -> Result<()> {
        let node = self.own(file)?;
        self.scope.sync(node).and_then(|()| self.reach_disk())?;
        let ledger = self.context.client.as_ref().and_then(|client| client.ledger);
        ledger.map_or(Ok(()), |ledger| ledger.unsynced.report_loss(self.scope, node.ino))
    }

    pub fn write_batch(&self, file: Opened, count: usize, input: &[u8]) -> Result<()> {
        let len = count.checked_mul(16).and_then(|index| input.len().checked_sub(index));
        let (mut bytes, index) = input.split_at(len.ok_or(MALFORMED)?);
        let mut writes = SmallVec::<[_; 32]>::new();
        for pair in index.as_chunks().0.as_chunks().0 {
            let [offset, len] = pair.map(u64::from_ne_bytes);
            writes.push((offset, bytes.split_off(..len as usize).ok_or(MALFORMED)?));
        }
        let node = match self.context.client {
            None => self.own_for(file, WRITE)?,
            Some(_) => self.about_to_change(file)?,
        };
        self.scope.write_batch(node, &writes, None).and_then(|()| self.reach_disk())
    }

    pub fn copy_range(&self, from: (Opened, u64), to: (Opened, u64), len: u64) -> Result<u64> {
        let source = self.own_for(from.0, READ)?;
        if to.0.flags.has(libc::O_APPEND) {
            return Err(Errno(libc::EBADF));
        }
        let (offset, to_offset) = (file_offset(from.1)?, file_offset(to.1)?);
        self.scope.copy_range(source, offset, self.about_to_change(to.0)?, to_offset, len)
    }

    /// It gives `to` the permissions of `from`, and so a client must own it.
    pub fn copy_file(&self, from: Opened, to: Opened) -> Result<u64> {
        let (from, to) = (self.own_for(from, READ)?, self.own_for(to, WRITE)?);
        self.require_owner(&self.scope.stat(to)?)?;
        let kept = if self.take_privileges(to)?.drop_set_id { 0o1777 } else { 0o7777 };
        self.scope.copy_file(from, to, self.scope.stat(from)?.permissions & kept)
    }
}
