//! Requests that find, make and move names.

use std::time::Duration;

use fuser::{Generation, INodeNo, Owner, RenameFlags, ReplyCreate, ReplyEntry, Request};
use pmfs::server::ledger::ticket;
use pmfs_core::{Errno, Files, Kind, NewInode, Rename, Result, Stat};

use super::attributes::{attributes, blank, generation};
use super::caller::Caller;
use super::succession::once;
use super::{Adapter, errno, node};

impl Adapter {
    pub(super) fn look_up(&self, caller: Caller, dir: INodeNo, name: &[u8], reply: ReplyEntry) {
        if let Some(ino) = self.kernel.wait().mount.number_in(name, caller.thread) {
            let found = self.pool.pin(node(INodeNo(ino))).map(|pinned| self.hand_over(pinned));
            self.reply_entry(found, Duration::ZERO, reply);
            // While the kernel had this name, it would keep the file after its last real one.
            let name = name.to_vec();
            return self.serve_apart(move |adapter| {
                adapter.kernel.wait().notifier.drop_name(dir.0, &name);
            });
        } else if name == b"." {
            return self.reply_entry(self.open_file_handle(dir), self.ttl(dir), reply);
        }
        match self.find(dir, name) {
            // Node id 0 lets the kernel remember that the name is absent.
            Err(Errno(libc::ENOENT)) if !self.is_known_absent(dir, name) => {
                reply.entry(&Duration::ZERO, &blank(0, Kind::File), Generation(0));
            }
            Err(Errno(libc::ENOENT)) => {
                reply.entry(&self.ttl(dir), &blank(0, Kind::File), Generation(0))
            }
            found => self.reply_entry(found, self.ttl(dir), reply),
        }
    }

    /// Looks a name up for the kernel, which must then get it or forget it.
    pub(super) fn find(&self, dir: INodeNo, name: &[u8]) -> Result<Stat> {
        let found = self.named(dir, name, || self.pool.lookup_stat(node(dir), name, true));
        found.inspect_err(|_| self.view.drop_name(dir.0, name))
    }

    /// Records that the kernel will remember it, and only then makes sure that it is so.
    fn is_known_absent(&self, dir: INodeNo, name: &[u8]) -> bool {
        self.view.tell_absent(dir.0, name) && self.pool.lookup(node(dir), name).is_err()
    }

    /// Runs a request that finds or makes a name, and pins what that leads to.
    fn named(&self, dir: INodeNo, name: &[u8], pin: impl FnOnce() -> Result<Stat>) -> Result<Stat> {
        self.view.tell_name(dir.0, name);
        let stat = self.hand_over(pin()?);
        self.view.tell_child(dir.0, name, stat.node.ino);
        Ok(stat)
    }

    /// Gives the kernel a pin. Attributes count only if they were read after that.
    pub(super) fn hand_over(&self, pinned: Stat) -> Stat {
        self.view.hold(pinned.node.ino);
        self.pool.stat(pinned.node).unwrap_or(pinned)
    }

    /// A file handle arrives as a lookup of "." in an inode of any kind, which may be long gone.
    /// The kernel compares the generations.
    fn open_file_handle(&self, ino: INodeNo) -> Result<Stat> {
        let stat = self.pool.pin(node(ino))?;
        if stat.links == 0 {
            self.pool.unpin(stat.node, 1);
            return Err(Errno(libc::ESTALE));
        }
        Ok(self.hand_over(stat))
    }

    pub(super) fn forget_inode(&self, ino: INodeNo, count: u64) {
        self.atime.forget(ino);
        self.view.forget(ino.0, count);
    }

    pub(super) fn make(&self, dir: INodeNo, name: &[u8], new: &NewInode<'_>, reply: ReplyEntry) {
        self.reply_entry(self.create_inode(dir, name, new), self.ttl(dir), reply);
    }

    fn create_inode(&self, dir: INodeNo, name: &[u8], new: &NewInode<'_>) -> Result<Stat> {
        let Some(created) = ticket::outcome() else {
            return self.named(dir, name, || self.pool.create(node(dir), name, new));
        };
        // If another route has removed it since, ESTALE has the kernel start again.
        let found = self.find(dir, name).map_err(|_| Errno(libc::ESTALE))?;
        if found.node.ino != created {
            self.view.forget(found.node.ino, 1);
            return Err(Errno(libc::ESTALE));
        }
        Ok(found)
    }

    pub(super) fn hard_link(&self, ino: INodeNo, dir: INodeNo, name: &[u8], reply: ReplyEntry) {
        let link = || self.pool.link(node(ino), node(dir), name).map(drop);
        let held = self.named(dir, name, || once(link).and_then(|()| self.pool.pin(node(ino))));
        self.count_once(held.ok().map(|stat| stat.node.ino));
        match held {
            // The kernel would take these attributes even if it had been told of a change meanwhile.
            Ok(stat) => reply.entry_with_ttls(
                &Duration::ZERO,
                &self.ttl(dir),
                &attributes(&stat),
                generation(stat.node),
            ),
            Err(error) => reply.error(errno(error)),
        }
    }

    pub(super) fn remove(&self, dir: INodeNo, name: &[u8], is_directory: bool) -> Result<()> {
        self.view.expect_removal(dir.0);
        once(|| match is_directory {
            true => self.pool.remove_dir(node(dir), name),
            false => self.pool.unlink(node(dir), name),
        })
        .map(|()| self.view.drop_name(dir.0, name))
    }

    pub(super) fn move_name(
        &self,
        from: (INodeNo, &[u8]),
        to: (INodeNo, &[u8]),
        how: Rename,
    ) -> Result<()> {
        self.view.expect_removal(from.0.0);
        self.view.tell_name(from.0.0, from.1);
        self.view.tell_name(to.0.0, to.1);
        once(|| self.pool.rename(node(from.0), from.1, node(to.0), to.1, how))?;
        if how != Rename::Exchange {
            self.view.drop_name(from.0.0, from.1);
        }
        Ok(())
    }

    fn reply_entry(&self, held: Result<Stat>, name_ttl: Duration, reply: ReplyEntry) {
        self.count_once(held.ok().map(|stat| stat.node.ino));
        match held {
            Ok(stat) => {
                let (attr, attr_ttl) = (attributes(&stat), self.attribute_ttl(&stat));
                reply.entry_with_ttls(&attr_ttl, &name_ttl, &attr, generation(stat.node));
            }
            Err(error) => reply.error(errno(error)),
        }
    }

    /// Opens a file that the kernel has just been given.
    pub(super) fn reply_created(
        &self,
        caller: &Request,
        held: Result<Stat>,
        flags: i32,
        reply: ReplyCreate,
    ) {
        let opened = held.and_then(|stat| {
            let opened = self.open_file(caller, INodeNo(stat.node.ino), flags);
            Ok((stat, opened.inspect_err(|_| self.view.forget(stat.node.ino, 1))?))
        });
        self.count_once(opened.ok().map(|(stat, _)| stat.node.ino));
        match opened {
            Ok((stat, (handle, how))) => {
                let attr = attributes(&stat);
                reply.created(
                    &self.ttl(attr.ino),
                    &attr,
                    generation(stat.node),
                    handle.into(),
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
        match self.create_inode(dir, name, new) {
            // Another route made the name after the kernel last looked. Given ESTALE, the kernel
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
