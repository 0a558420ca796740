//! New inodes.

use super::Writer;
use super::acl::{self, Acl};
use crate::commit::{Held, Op};
use crate::error::{Errno, Result, require};
use crate::format::{Born, SAME_TIME};
use crate::index::Child;
use crate::limits::{MAX_LINKS, MAX_SYMLINK};
use crate::log::Entry;
use crate::{Kind, Node, Pool, Stat};

pub(super) const SET_UID: u32 = 0o4000;
pub(super) const SET_GID: u32 = 0o2000;

/// What to create.
#[derive(Clone, Copy, Debug)]
pub struct NewInode<'a> {
    /// Its kind.
    pub kind: Kind,
    /// The low twelve bits of its mode.
    pub permissions: u32,
    /// Taken out of the permissions, unless the directory has a default ACL.
    pub umask: u32,
    /// Its owner.
    pub uid: u32,
    /// Its group, unless the directory is set-gid.
    pub gid: u32,
    /// The number of a device node.
    pub rdev: u64,
    /// The target of a symbolic link.
    pub target: &'a [u8],
    /// Whether to return it with one pin.
    pub pin: bool,
}

impl NewInode<'_> {
    /// Owned by root, with no umask and no pin.
    pub fn new(kind: Kind, permissions: u32) -> Self {
        NewInode { kind, permissions, umask: 0, uid: 0, gid: 0, rdev: 0, target: &[], pin: false }
    }
}

impl Op<'_> {
    pub fn create_named(
        &mut self,
        dir: Node,
        name: &[u8],
        new: &NewInode<'_>,
        data: &[u8],
    ) -> Result<Stat> {
        let parent = self.lock_directory(dir)?;
        self.require_vacant(parent, name)?;
        require(data.is_empty() || new.kind == Kind::File, Errno::EINVAL)?;
        let (links, data) = match new.kind {
            Kind::Directory => {
                require(self.inode(parent).links() < MAX_LINKS, Errno::EMLINK)?;
                (2, data)
            }
            Kind::Symlink => {
                require(!new.target.is_empty(), Errno::ENOENT)?;
                require(new.target.len() <= MAX_SYMLINK, Errno::ENAMETOOLONG)?;
                require(!new.target.contains(&0), Errno::EINVAL)?;
                (1, new.target)
            }
            _ => (1, data),
        };
        let time = self.engine.clock.now();
        let held = self.stage_birth(parent, new, links, time)?;
        if !data.is_empty() {
            let mut writer = Writer::new(self, held, SAME_TIME, data.len() as u64);
            writer.bytes(0, data)?;
            writer.finish();
        }
        self.stage(
            parent,
            Entry::AddName(&Child::new(self.node(held), new.kind).record(time), name),
        );
        self.publish()?;
        Ok(self.stat(held))
    }

    /// Stages a new inode, with what it inherits from `parent`.
    #[inline]
    pub(super) fn stage_birth(
        &mut self,
        parent: Held,
        new: &NewInode<'_>,
        links: u32,
        time: i64,
    ) -> Result<Held> {
        let (directory, is_directory) = (self.inode(parent), new.kind == Kind::Directory);
        let (mut permissions, mut gid) = (new.permissions & 0o7777, new.gid);
        if directory.attributes.mode.get() & SET_GID != 0 {
            gid = directory.attributes.gid.get();
            permissions |= if is_directory { SET_GID } else { 0 };
        }
        let inherited = directory.xattrs().get(acl::DEFAULT).filter(|_| new.kind != Kind::Symlink);
        let acls = inherited.and_then(|default| Acl::parse(default).ok()).map(|default| {
            let access = default.limited_to(permissions);
            permissions = permissions & !0o777 | access.permissions();
            (access, default)
        });
        match new.kind {
            Kind::Symlink => permissions = 0o777,
            _ if acls.is_none() => permissions &= !(new.umask & 0o777),
            _ => {}
        }
        let parent_or_device = match new.kind {
            Kind::Directory => self.node(parent).ino,
            Kind::CharDevice | Kind::BlockDevice => new.rdev,
            _ => 0,
        };
        let born = Born {
            time: time.into(),
            parent_or_device: parent_or_device.into(),
            mode: (new.kind.mode_bits() | permissions).into(),
            uid: new.uid.into(),
            gid: gid.into(),
            links: links.into(),
        };
        let held = self.create(new.pin)?;
        self.stage(held, Entry::Born(&born));
        if let Some((access, default)) = acls {
            if !access.is_just_a_mode() {
                self.stage_xattr(held, acl::ACCESS, &access.encode(), SAME_TIME);
            }
            if is_directory {
                self.stage_xattr(held, acl::DEFAULT, &default.encode(), SAME_TIME);
            }
        }
        Ok(held)
    }
}

impl Pool {
    /// Creates a file without a name, as `O_TMPFILE` does. It is pinned once, and may be linked.
    pub fn create_unnamed(&self, dir: Node, new: &NewInode<'_>) -> Result<Stat> {
        require(new.kind == Kind::File, Errno::EINVAL)?;
        self.engine().run(|op| {
            let parent = op.lock_directory(dir)?;
            let held =
                op.stage_birth(parent, &NewInode { pin: true, ..*new }, 0, op.engine.clock.now())?;
            op.publish()?;
            op.guard(held).inode_mut().extras_mut().linkable = true;
            Ok(op.stat(held))
        })
    }
}
