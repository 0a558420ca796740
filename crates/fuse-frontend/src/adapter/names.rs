//! Requests that find, make and move names.

use fuser::{Generation, INodeNo, Owner, RenameFlags, ReplyCreate, ReplyEntry};
use pmfs_core::{Errno, Files, Kind, NewInode, Rename, Result, Stat};

use super::attributes::{attributes, blank, generation};
use super::caller::Caller;
use super::opens::handle;
use super::{Adapter, errno, node};

impl Adapter {
    pub(super) fn look_up(&self, dir: INodeNo, name: &[u8], reply: ReplyEntry) {
        let found = match name {
            b"." => self.open_file_handle(dir),
            _ => self.pool.lookup_stat(node(dir), name, true),
        };
        match found {
            // Node id 0 lets the kernel remember that the name is absent.
            Err(Errno(libc::ENOENT)) => {
                reply.entry(&self.ttl(dir), &blank(0, Kind::File), Generation(0));
            }
            found => self.reply_entry(dir, found, reply),
        }
    }

    /// A file handle arrives as a lookup of "." in an inode of any kind, which may be long gone.
    /// The kernel compares the generations.
    fn open_file_handle(&self, ino: INodeNo) -> Result<Stat> {
        let stat = self.pool.pin(node(ino))?;
        if stat.links == 0 {
            self.pool.unpin(stat.node, 1);
            return Err(Errno(libc::ESTALE));
        }
        Ok(stat)
    }

    pub(super) fn forget_inode(&self, ino: INodeNo, count: u64) {
        self.atime.forget(ino);
        self.lookups.forget(ino.0, count);
    }

    pub(super) fn make(&self, dir: INodeNo, name: &[u8], new: &NewInode<'_>, reply: ReplyEntry) {
        self.reply_entry(dir, self.pool.create(node(dir), name, new), reply);
    }

    pub(super) fn hard_link(&self, ino: INodeNo, dir: INodeNo, name: &[u8]) -> Result<Stat> {
        self.pool.link(node(ino), node(dir), name)?;
        self.pool.pin(node(ino))
    }

    /// Hands the pin on `pinned` to the kernel.
    pub(super) fn reply_entry(&self, dir: INodeNo, pinned: Result<Stat>, reply: ReplyEntry) {
        match pinned {
            Ok(stat) => {
                self.lookups.remember(stat.node.ino);
                let attr = attributes(&stat);
                let (attr_ttl, name_ttl) = (self.attribute_ttl(&stat), self.ttl(dir));
                reply.entry_with_ttls(&attr_ttl, &name_ttl, &attr, generation(stat.node));
            }
            Err(error) => reply.error(errno(error)),
        }
    }

    /// Hands the pin on `pinned` to the kernel, as an open file.
    pub(super) fn reply_created(
        &self,
        caller: Caller,
        pinned: Result<Stat>,
        flags: i32,
        reply: ReplyCreate,
    ) {
        let admitted = pinned.and_then(|stat| {
            let entered = self.enter_gate(INodeNo(stat.node.ino), flags);
            entered.inspect_err(|_| self.pool.unpin(stat.node, 1))?;
            Ok(stat)
        });
        match admitted {
            Ok(stat) => {
                self.lookups.remember(stat.node.ino);
                let attr = attributes(&stat);
                self.count_open(&stat, flags);
                let how = self.open_flags(caller, attr.ino, flags);
                reply.created(
                    &self.ttl(attr.ino),
                    &attr,
                    generation(stat.node),
                    handle(0, flags),
                    how,
                );
            }
            Err(error) => reply.error(errno(error)),
        }
    }

    pub(super) fn create_file(
        &self,
        dir: INodeNo,
        name: &[u8],
        new: &NewInode<'_>,
        flags: i32,
    ) -> Result<Stat> {
        match self.pool.create(node(dir), name, new) {
            // The library made the name after the kernel last looked. Given ESTALE, the kernel
            // looks again and opens that file, with the permission checks that this needs.
            Err(Errno(libc::EEXIST)) if flags & libc::O_EXCL == 0 => Err(Errno(libc::ESTALE)),
            created => created,
        }
    }
}

/// A new inode, pinned for the kernel.
pub fn new_inode(kind: Kind, mode: u32, umask: u32, owner: Owner) -> NewInode<'static> {
    let Owner { uid, gid } = owner;
    NewInode { umask, uid, gid, pin: true, ..NewInode::new(kind, mode & 0o7777) }
}

/// Refuses flags that it does not know: ignoring one could destroy a file.
pub fn rename_mode(flags: RenameFlags, whiteout_owner: Option<Owner>) -> Result<Rename> {
    const WHITEOUT_NOREPLACE: u32 = libc::RENAME_WHITEOUT | libc::RENAME_NOREPLACE;
    match (flags.bits(), whiteout_owner) {
        (0, _) => Ok(Rename::Replace),
        (libc::RENAME_NOREPLACE, _) => Ok(Rename::NoReplace),
        (libc::RENAME_EXCHANGE, _) => Ok(Rename::Exchange),
        (bits @ (libc::RENAME_WHITEOUT | WHITEOUT_NOREPLACE), Some(Owner { uid, gid })) => {
            Ok(Rename::Whiteout { replace: bits == libc::RENAME_WHITEOUT, uid, gid })
        }
        _ => Err(Errno(libc::EINVAL)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unknown_and_contradictory_rename_flags_are_refused() {
        for bits in [1 << 3, libc::RENAME_EXCHANGE | 1 << 7, libc::RENAME_EXCHANGE | 1] {
            let mode = rename_mode(RenameFlags::from_bits_retain(bits), None);
            assert_eq!(mode, Err(Errno(libc::EINVAL)));
        }
    }
}
