//! Extended attributes.

use super::acl::{self, Acl};
use super::attributes::stage_mode;
use super::create::SET_GID;
use super::{Op, reserve};
use crate::commit::Held;
use crate::error::{Attempt, Errno, Result, require};
use crate::format::Moment;
use crate::inode::Inode;
use crate::limits::{MAX_NAME, MAX_XATTR_LIST, MAX_XATTR_TOTAL, MAX_XATTR_VALUE};
use crate::log::Entry;
use crate::{Kind, Node};

/// Counted for each attribute besides its bytes, so that empty ones are limited too.
const OVERHEAD: usize = 64;

/// What setting an extended attribute expects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum SetXattr {
    /// Nothing.
    Any,
    /// That it does not exist.
    Create,
    /// That it exists.
    Replace,
}

fn require_xattr_name(name: &[u8]) -> Result<()> {
    require((1..=MAX_NAME).contains(&name.len()), Errno::ERANGE)?;
    require(!name.contains(&0), Errno::EINVAL)
}

pub fn get(inode: &Inode, name: &[u8]) -> Result<Vec<u8>> {
    require_xattr_name(name)?;
    inode.xattrs().get(name).cloned().ok_or(Errno::ENODATA)
}

/// An access ACL also sets the mode, without set-gid if so asked.
pub fn set(
    op: &mut Op<'_>,
    node: Node,
    name: &[u8],
    value: &[u8],
    how: SetXattr,
    drop_set_gid: bool,
) -> Attempt<()> {
    require_xattr_name(name)?;
    require(value.len() <= MAX_XATTR_VALUE, Errno::E2BIG)?;
    let held = op.lock(node)?;
    let xattrs = op.inode(held).xattrs();
    let exists = xattrs.contains_key(name);
    require(how != SetXattr::Create || !exists, Errno::EEXIST)?;
    require(how != SetXattr::Replace || exists, Errno::ENODATA)?;
    let others = op.inode(held).visible_xattrs().filter(|(other, _)| *other != name);
    let listed: usize = others.clone().map(|(name, _)| name.len() + 1).sum();
    require(listed + name.len() < MAX_XATTR_LIST, Errno::ENOSPC)?;
    let total: usize = others.map(|(name, value)| OVERHEAD + name.len() + value.len()).sum();
    require(total + OVERHEAD + name.len() + value.len() <= MAX_XATTR_TOTAL, Errno::ENOSPC)?;

    let time = op.now();
    if matches!(name, acl::ACCESS | acl::DEFAULT)
        && !stage_acl(op, held, name, value, drop_set_gid)?
    {
        op.stage(held, Entry::RemoveXattr(&Moment { time: time.into() }, name));
    } else {
        op.change.stage_xattr(held, name, value, time);
    }
    op.publish()
}

/// Removing an ACL that is not there succeeds, as on ext4.
pub fn remove(op: &mut Op<'_>, node: Node, name: &[u8]) -> Attempt<()> {
    require_xattr_name(name)?;
    let held = op.lock(node)?;
    if !op.inode(held).xattrs().contains_key(name) {
        return Ok(require(matches!(name, acl::ACCESS | acl::DEFAULT), Errno::ENODATA)?);
    }
    op.change.reserve = reserve::to_remove(&mut op.context, held, op.tries.shortage)?;
    op.stage(held, Entry::RemoveXattr(&Moment { time: op.now().into() }, name));
    op.publish()
}

/// Checks an ACL and makes the mode follow it. Tells whether it says more than a mode can.
fn stage_acl(
    op: &mut Op<'_>,
    held: Held,
    name: &[u8],
    value: &[u8],
    drop_set_gid: bool,
) -> Result<bool> {
    let (kind, mode) = (op.inode(held).kind(), op.inode(held).attributes.mode.get());
    require(kind != Kind::Symlink, Errno::EOPNOTSUPP)?;
    if Acl::is_absent(value) {
        return Ok(false);
    }
    let acl = Acl::parse(value)?;
    if name == acl::DEFAULT {
        return require(kind == Kind::Directory, Errno::EACCES).map(|()| true);
    }
    let dropped = if drop_set_gid { SET_GID | 0o777 } else { 0o777 };
    stage_mode(op, held, mode & !dropped | acl.permissions());
    Ok(!acl.is_just_a_mode())
}
