//! Modes, owners, times and sizes.

use super::Op;
use super::acl::{self, Acl};
use super::create::{SET_GID, SET_UID};
use super::write::stage_batch;
use crate::commit::{Held, Store};
use crate::error::{Attempt, Errno, Stop, require};
use crate::format::{Attributes, Moment, SAME_TIME};
use crate::inode::Inode;
use crate::log::Entry;
use crate::space::Reserve;
use crate::{Atime, Kind, Node, Stat, Time};

const DAY: i64 = 24 * 60 * 60;

/// A new value for a time.
#[derive(Clone, Copy, Debug)]
pub enum SetTime {
    /// The time of the operation.
    Now,
    /// This time.
    To(Time),
}

/// The attributes to change. The change time is always set.
#[derive(Clone, Copy, Debug, Default)]
pub struct SetAttributes {
    /// The low twelve bits of the mode. An access ACL follows them.
    pub permissions: Option<u32>,
    /// The owner.
    pub uid: Option<u32>,
    /// The group.
    pub gid: Option<u32>,
    /// The size. It also sets the modification time, unless that is given.
    pub size: Option<u64>,
    /// The access time.
    pub accessed: Option<SetTime>,
    /// The modification time.
    pub modified: Option<SetTime>,
    /// Clears set-uid, and set-gid if the group may execute. Directories keep both.
    pub drop_set_id: bool,
    /// Clears set-gid even if the group may not execute, except from a directory.
    pub drop_set_gid: bool,
}

#[inline(always)]
pub(super) fn without_set_id(mut mode: u32, drop_set_id: bool, drop_set_gid: bool) -> u32 {
    if drop_set_id {
        mode &= !SET_UID;
    }
    if drop_set_gid || drop_set_id && mode & 0o010 != 0 {
        mode &= !SET_GID;
    }
    mode
}

pub fn set_attributes(op: &mut Op<'_>, node: Node, changes: &SetAttributes) -> Attempt<Stat> {
    let held = op.lock(node)?;
    let (mut all, time) = (op.inode(held).attributes, op.now());
    let resolve = |new: SetTime| match new {
        SetTime::Now => Ok(Time::from_nanos(time).into()),
        SetTime::To(time) => require(time.is_valid(), Errno::EINVAL).map(|()| time.into()),
    };
    op.change.reserve = Reserve::Half;
    if let Some(size) = changes.size {
        let shortage = op.tries.shortage;
        stage_batch(&mut op.context, &mut op.change, held, &[], Some(size), time, shortage)?;
        all.size = size.into();
        all.modified = resolve(SetTime::Now)?;
    }
    all.changed = resolve(SetTime::Now)?;
    let implied = all;

    all.accessed = changes.accessed.map_or(Ok(all.accessed), resolve)?;
    all.modified = changes.modified.map_or(Ok(all.modified), resolve)?;
    all.uid = changes.uid.map_or(all.uid, Into::into);
    all.gid = changes.gid.map_or(all.gid, Into::into);
    if let Some(permissions) = changes.permissions {
        all.mode = (all.mode.get() & !0o7777 | permissions & 0o7777).into();
        stage_access_acl(op, held, permissions);
    }
    if op.inode(held).kind() != Kind::Directory {
        all.mode = without_set_id(all.mode.get(), changes.drop_set_id, changes.drop_set_gid).into();
    }
    if changes.size.is_none() || all != implied {
        op.stage(held, Entry::Attributes(&all));
    }
    op.publish_and_stat(held)
}

/// Makes an access ACL, if there is one, follow new permissions.
pub(super) fn stage_access_acl(op: &mut Op<'_>, held: Held, permissions: u32) {
    let access = op.inode(held).xattrs().get(acl::ACCESS).and_then(|bytes| Acl::parse(bytes).ok());
    if let Some(access) = access {
        op.change.stage_xattr(
            held,
            acl::ACCESS,
            &access.with_permissions(permissions).encode(),
            SAME_TIME,
        );
    }
}

/// Comes before any entry that changes other attributes.
pub(super) fn stage_mode(op: &mut Op<'_>, held: Held, mode: u32) {
    let all = op.inode(held).attributes;
    if all.mode != mode {
        op.stage(held, Entry::Attributes(&Attributes { mode: mode.into(), ..all }));
    }
}

/// Whether a read should set the access time.
#[inline]
pub fn atime_is_stale(store: &Store, inode: &Inode, policy: Atime) -> bool {
    if policy == Atime::Never {
        return false;
    }
    let accessed = Time::from(inode.attributes.accessed);
    let now = Time::from_nanos(store.now());
    let changed = Time::from(inode.attributes.modified).max(inode.attributes.changed.into());
    let is_due = accessed <= changed || accessed.seconds < now.seconds - DAY;
    accessed != now && (policy == Atime::Strict || is_due && inode.dirty().is_none())
}

/// On a full pool it does nothing: an access time is not worth making room for.
pub fn set_accessed(op: &mut Op<'_>, node: Node) -> Attempt<()> {
    let held = op.lock_buffered(node)?;
    op.stage(held, Entry::Accessed(&Moment { time: op.now().into() }));
    op.publish().or_else(|stop| if stop == Stop::NoSpace { Ok(()) } else { Err(stop) })
}
