//! The checks that the kernel makes on a mount, for a client that does not go through it.
//!
//! For the process that has the pool open, every one of them passes at once.

use libc::{EACCES, EEXIST, ENOENT, EPERM, EROFS, S_ISGID, S_ISUID, S_ISVTX, S_IXGRP};
use pmfs_core::{Errno, Identity, Kind, NewInode, Node, Pool, Rename, Result, Stat, WriteFlags};

use super::{Entry, Paths, Scope};
use crate::server::ledger::ticket;
use crate::server::{Capability, Client};

pub(crate) const READ: u32 = 4;
pub(crate) const WRITE: u32 = 2;
const SEARCH: u32 = 1;

/// The check holds only while nothing else changes, so the server must make the call again, in a
/// transaction. Otherwise a `chmod` could, for one, land just after root's `chown`.
pub(crate) const NEEDS_TRANSACTION: Errno = Errno(libc::ERESTART);
pub(crate) const CAPABILITY_XATTR: &[u8] = b"security.capability";

fn require(condition: bool, errno: i32) -> Result<()> {
    if condition { Ok(()) } else { Err(Errno(errno)) }
}

impl<S: Scope> Paths<'_, S> {
    #[inline(always)]
    pub fn check(&self, check: impl FnOnce(&Client) -> Result<()>) -> Result<()> {
        self.context.client.as_deref().map_or(Ok(()), check)
    }

    #[inline(always)]
    pub fn require(&self, node: Node, rights: u32) -> Result<()> {
        self.check(|client| self.stat_with(client, node, rights).map(drop))
    }

    #[inline(always)]
    pub fn require_search(&self, dir: Node) -> Result<()> {
        self.check(|client| match client.can(Capability::ReadAnything) {
            true => Ok(()),
            false => self.stat_with(client, dir, SEARCH).map(drop),
        })
    }

    #[inline(never)]
    fn stat_with(&self, client: &Client, node: Node, rights: u32) -> Result<Stat> {
        if rights & WRITE != 0 {
            require(!node.in_snapshot(), EROFS).and(self.require_writable())?;
        }
        let (is_permitted, stat) =
            self.scope.permits(node, &client.credentials.identity, rights)?;
        let is_overridden = client.can(Capability::OverrideModes)
            || rights & WRITE == 0 && client.can(Capability::ReadAnything);
        require(is_permitted || is_overridden, EACCES).map(|()| stat)
    }

    fn glance(&self, client: &Client, node: Node) -> Result<Stat> {
        self.stat_with(client, node, 0)
    }

    pub fn require_writable(&self) -> Result<()> {
        self.check(|client| {
            require(!client.is_read_only && !self.context.pool.is_read_only(), EROFS)
        })
    }

    pub fn require_capability(&self, capability: Capability) -> Result<()> {
        self.check(|client| require(client.can(capability), EPERM))
    }

    /// For what only root and the user who mounted the pool may do.
    pub fn as_operator(&self) -> Result<&Pool> {
        self.check(|client| require([0, client.rules.owner].contains(&client.uid()), EPERM))?;
        Ok(&self.context.pool)
    }

    /// Whoever is no operator needs a group that may take snapshots.
    pub fn change_snapshots(
        &self,
        name: &[u8],
        as_operator: fn(&Pool, &[u8]) -> Result<()>,
        as_member: fn(&Pool, &[u8], &Identity) -> Result<()>,
    ) -> Result<()> {
        self.require_writable()?;
        let pool = &self.context.pool;
        match self.context.client.as_deref().filter(|_| self.as_operator().is_err()) {
            Some(client) => as_member(pool, name, &client.credentials.identity),
            None => as_operator(pool, name),
        }
    }

    pub fn require_owner(&self, file: &Stat) -> Result<()> {
        self.check(|client| require(client.owns(file), EPERM))
    }

    /// The attributes of a file that only its owner may change so.
    pub fn stat_as_owner(&self, node: Node) -> Result<Stat> {
        self.require_writable()?;
        self.hold_unless(Capability::OwnAnything)?;
        self.scope.stat(node).and_then(|file| self.require_owner(&file).map(|()| file))
    }

    fn hold_unless(&self, capability: Capability) -> Result<()> {
        self.check(|client| require(!S::IS_SHARED || client.can(capability), NEEDS_TRANSACTION.0))
    }

    pub fn stat_to_chown(&self, node: Node, uid: Option<u32>, gid: Option<u32>) -> Result<Stat> {
        self.require_writable()?;
        self.hold_unless(Capability::Chown)?;
        let file = self.scope.stat(node)?;
        self.check(|client| {
            let is_its_group = |gid| gid == file.gid || client.credentials.identity.is_member(gid);
            let is_own_change = client.uid() == file.uid
                && uid.is_none_or(|uid| uid == file.uid)
                && gid.is_none_or(is_its_group);
            require(is_own_change || client.can(Capability::Chown), EPERM)
        })?;
        Ok(file)
    }

    pub fn may_set_gid(&self, gid: u32) -> bool {
        self.context.client.as_ref().is_none_or(|client| {
            client.credentials.identity.is_member(gid) || client.can(Capability::KeepSetId)
        })
    }

    /// Call before changing a file's bytes. The flags tell which set-id bits the change must clear.
    #[inline(always)]
    pub fn take_privileges(&self, node: Node) -> Result<WriteFlags> {
        let drop_set_id = self.context.user.drops_set_id;
        let mut flags = WriteFlags { drop_set_id, ..WriteFlags::default() };
        if let Some(client) = &self.context.client {
            self.drop_capabilities(node)?;
            flags.drop_set_gid = drop_set_id && !self.may_set_gid(self.glance(client, node)?.gid);
        }
        Ok(flags)
    }

    pub fn drop_capabilities(&self, node: Node) -> Result<()> {
        self.check(|_| match self.scope.get_xattr(node, CAPABILITY_XATTR) {
            Ok(_) => ticket::unrecorded(|| self.scope.remove_xattr(node, CAPABILITY_XATTR)),
            Err(_) => Ok(()),
        })
    }

    /// What the caller may create at `entry`, if it asks for `new`.
    #[inline(always)]
    pub fn as_allowed<'n>(&self, entry: Entry<'_>, new: NewInode<'n>) -> Result<NewInode<'n>> {
        let Some(client) = &self.context.client else { return Ok(new) };
        let dir = self.stat_to_add(client, entry)?;
        self.as_allowed_in(&dir, new)
    }

    pub fn as_allowed_unnamed<'n>(&self, dir: Node, new: NewInode<'n>) -> Result<NewInode<'n>> {
        let Some(client) = &self.context.client else { return Ok(new) };
        require(self.glance(client, dir)?.kind == Kind::Directory, libc::ENOTDIR)?;
        self.as_allowed_in(&self.stat_with(client, dir, WRITE | SEARCH)?, new)
    }

    fn as_allowed_in<'n>(&self, dir: &Stat, mut new: NewInode<'n>) -> Result<NewInode<'n>> {
        let is_whiteout = (new.kind, new.rdev) == (Kind::CharDevice, 0);
        if matches!(new.kind, Kind::CharDevice | Kind::BlockDevice) && !is_whiteout {
            self.require_capability(Capability::MakeDevices)?;
        }
        if dir.permissions & S_ISGID != 0
            && new.permissions & S_IXGRP != 0
            && !self.may_set_gid(dir.gid)
        {
            new.permissions &= !S_ISGID;
        }
        Ok(new)
    }

    /// A name that is taken comes before a lack of rights.
    fn stat_to_add(&self, client: &Client, entry: Entry<'_>) -> Result<Stat> {
        self.stat_with(client, entry.dir, WRITE | SEARCH)
            .map_err(|refusal| if self.lookup(entry).is_ok() { Errno(EEXIST) } else { refusal })
    }

    /// As under `fs.protected_hardlinks`, nobody keeps another's file alive that they cannot use.
    pub fn require_linkable(&self, node: Node, entry: Entry<'_>) -> Result<()> {
        self.check(|client| {
            let file = self.glance(client, node)?;
            let is_set_id = file.permissions & S_ISUID != 0
                || file.permissions & (S_ISGID | S_IXGRP) == S_ISGID | S_IXGRP;
            let is_harmless = || {
                file.kind == Kind::File && !is_set_id && self.require(node, READ | WRITE).is_ok()
            };
            self.stat_to_add(client, entry)?;
            require(!client.rules.protects_hardlinks || client.owns(&file) || is_harmless(), EPERM)
        })
    }

    #[inline(always)]
    pub fn require_removable(&self, dir: Node, name: &[u8]) -> Result<()> {
        self.check(|client| {
            self.require_writable()?;
            let victim = || self.scope.lookup(dir, name).map(|found| found.0);
            // A name that is absent comes before a lack of rights.
            let dir = self.stat_with(client, dir, WRITE | SEARCH);
            let dir = dir.or_else(|refusal| victim().and(Err(refusal)))?;
            if dir.permissions & S_ISVTX != 0 && !client.owns(&dir) {
                self.hold_unless(Capability::OwnAnything)?;
                self.require_owner(&self.glance(client, victim()?)?)?;
            }
            Ok(())
        })
    }

    #[inline(always)]
    pub fn require_movable(&self, from: Entry<'_>, to: Entry<'_>, how: Rename) -> Result<()> {
        self.check(|client| {
            self.require_writable()?;
            let ((moved, _), replaced) = (self.lookup(from)?, self.lookup(to));
            match (replaced, how) {
                (Ok(_), Rename::NoReplace | Rename::Whiteout { replace: false, .. }) => {
                    return Err(Errno(EEXIST));
                }
                // That changes nothing, as long as the names stay as they are.
                (Ok((same, _)), _) if same == moved => {
                    return self.hold_unless(Capability::OverrideModes);
                }
                _ => self.require_leaving(from, to.dir)?,
            }
            match (replaced, how) {
                (Ok(_), Rename::Exchange) => self.require_leaving(to, from.dir),
                (Ok(_), _) => self.require_removable(to.dir, to.name),
                (Err(Errno(ENOENT)), _) => {
                    // Another's file could get the name meanwhile.
                    let dir = self.stat_with(client, to.dir, WRITE | SEARCH)?;
                    match dir.permissions & S_ISVTX != 0 && !client.owns(&dir) {
                        true => self.hold_unless(Capability::OwnAnything),
                        false => Ok(()),
                    }
                }
                (Err(errno), _) => Err(errno),
            }
        })
    }

    /// A directory that gets another parent has its `..` written.
    fn require_leaving(&self, entry: Entry<'_>, to_dir: Node) -> Result<()> {
        self.require_removable(entry.dir, entry.name)?;
        match (entry.dir.ino != to_dir.ino).then(|| self.lookup(entry)).transpose()? {
            Some((moved, Kind::Directory)) => self.require(moved, WRITE),
            _ => Ok(()),
        }
    }

    /// `fs.protected_symlinks`.
    #[inline(always)]
    pub fn require_followable(&self, dir: Node, link: Node) -> Result<()> {
        self.check(|client| {
            let writers = if client.rules.protects_symlinks { 0o002 } else { 0 };
            self.require_trusted(client, dir, link, writers)
        })
    }

    /// `fs.protected_regular`, for a caller that would have created the file.
    pub fn require_not_planted(&self, dir: Node, file: Node) -> Result<()> {
        self.check(|client| {
            let writers = [0, 0o002, 0o022][usize::from(client.rules.protects_regular.min(2))];
            self.require_trusted(client, dir, file, writers)
        })
    }

    /// Refuses what a stranger has left in a sticky directory that has any of the bits `writers`.
    fn require_trusted(&self, client: &Client, dir: Node, node: Node, writers: u32) -> Result<()> {
        let dir = self.glance(client, dir)?;
        let is_public = dir.permissions & S_ISVTX != 0 && dir.permissions & writers != 0;
        require(
            !is_public || [client.uid(), dir.uid].contains(&self.glance(client, node)?.uid),
            EACCES,
        )
    }
}
