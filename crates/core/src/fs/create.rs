//! New inodes.

use super::acl::{self, Acl};
use super::names::{Dir, stage_name};
use super::{Op, Writer, quota};
use crate::commit::Held;
use crate::error::{Attempt, Errno, require};
use crate::format::{Born, SAME_TIME};
use crate::inode::Child;
use crate::limits::{MAX_LINKS, MAX_SYMLINK, SNAPSHOTS_DIR};
use crate::log::Entry;
use crate::{Kind, Node, Stat};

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

/// What a directory hands down to a new inode.
#[derive(Default)]
pub(super) struct Inheritance {
    parent: u64,
    links: u32,
    /// If the directory is set-gid.
    gid: Option<u32>,
    default_acl: Option<Acl>,
    quota: u64,
}

impl Inheritance {
    #[inline]
    pub fn from(op: &mut Op<'_>, dir: Dir) -> Attempt<Inheritance> {
        let quota = quota::of(op, dir)?;
        dir.inspect(op, |inode| {
            Ok(Inheritance {
                quota,
                parent: dir.node.ino,
                links: inode.links(),
                gid: (inode.attributes.mode.get() & SET_GID != 0)
                    .then(|| inode.attributes.gid.get()),
                default_acl: inode
                    .xattrs()
                    .get(acl::DEFAULT)
                    .and_then(|bytes| Acl::parse(bytes).ok()),
            })
        })
    }
}

pub fn create(
    op: &mut Op<'_>,
    dir: Node,
    name: &[u8],
    new: &NewInode<'_>,
    data: &[u8],
) -> Attempt<Stat> {
    let parent = Dir::open(op, dir)?;
    parent.require_vacant(op, name)?;
    require(data.is_empty() || new.kind == Kind::File, Errno::EINVAL)?;
    let inheritance = Inheritance::from(op, parent)?;
    let (links, data) = match new.kind {
        Kind::Directory => {
            require(inheritance.links < MAX_LINKS, Errno::EMLINK)?;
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

    let time = op.now();
    let held = stage_birth(op, inheritance, new, links, time)?;
    if !data.is_empty() {
        let mut writer = Writer::of(op, held, SAME_TIME, data.len() as u64);
        writer.bytes(0, data)?;
        writer.finish();
    }
    parent.set(op, name, Some(Child::new(op.node(held), new.kind)), time);
    op.publish_and_stat(held)
}

/// Creates a file without a name. It is pinned once, and may be linked.
pub fn create_unnamed(op: &mut Op<'_>, dir: Node, new: &NewInode<'_>) -> Attempt<Stat> {
    require(new.kind == Kind::File, Errno::EINVAL)?;
    let parent = Dir::open(op, dir)?;
    let inheritance = Inheritance::from(op, parent)?;
    let held = stage_birth(op, inheritance, &NewInode { pin: true, ..*new }, 0, op.now())?;
    let stat = op.publish_and_stat(held)?;
    op.context.inode_mut(held).extras_mut().linkable = true;
    Ok(stat)
}

/// The file in which a stream waits until it is whole. It has the name that hides it in the root.
pub fn create_inbox(op: &mut Op<'_>) -> Attempt<Node> {
    let root = op.lock(Node::ROOT)?;
    if let Some(inbox) = op.inode(root).names()?.get(SNAPSHOTS_DIR) {
        return Ok(inbox.node());
    }
    let held = stage_birth(op, Inheritance::default(), &NewInode::new(Kind::File, 0), 1, op.now())?;
    let inbox = Child::new(op.node(held), Kind::File);
    stage_name(&mut op.change, root, SNAPSHOTS_DIR, Some(inbox), SAME_TIME);
    op.publish().map(|()| inbox.node())
}

#[inline]
pub(super) fn stage_birth(
    op: &mut Op<'_>,
    inheritance: Inheritance,
    new: &NewInode<'_>,
    links: u32,
    time: i64,
) -> Attempt<Held> {
    let is_directory = new.kind == Kind::Directory;
    let mut permissions = new.permissions & 0o7777;
    if is_directory && inheritance.gid.is_some() {
        permissions |= SET_GID;
    }
    let default = inheritance.default_acl.filter(|_| new.kind != Kind::Symlink);
    let access = default.as_ref().map(|default| default.limited_to(permissions));
    permissions = match &access {
        _ if new.kind == Kind::Symlink => 0o777,
        Some(access) => permissions & !0o777 | access.permissions(),
        None => permissions & !(new.umask & 0o777),
    };
    let parent_or_device = match new.kind {
        Kind::Directory => inheritance.parent,
        Kind::CharDevice | Kind::BlockDevice => new.rdev,
        _ => 0,
    };
    let born = Born {
        time: time.into(),
        parent_or_device: parent_or_device.into(),
        mode: (new.kind.mode_bits() | permissions).into(),
        uid: new.uid.into(),
        gid: inheritance.gid.unwrap_or(new.gid).into(),
        links: links.into(),
    };

    let held = op.context.create(new.pin)?;
    op.stage(held, Entry::Born(&born));
    if inheritance.quota != 0 {
        quota::stage_tag(op, held, inheritance.quota);
    }
    if let Some(access) = access.filter(|access| !access.is_just_a_mode()) {
        op.change.stage_xattr(held, acl::ACCESS, &access.encode(), SAME_TIME);
    }
    if let Some(default) = default.filter(|_| is_directory) {
        op.change.stage_xattr(held, acl::DEFAULT, &default.encode(), SAME_TIME);
    }
    Ok(held)
}
