//! Which quota an inode is charged to. It inherits its directory's tag, and keeps it.

use super::Op;
use super::names::Dir;
use crate::Kind;
use crate::commit::Held;
use crate::error::{Attempt, Errno, require};
use crate::format::{QUOTA_TAG, QuotaState, SAME_TIME};

pub fn stage_tag(op: &mut Op<'_>, held: Held, quota: u64) {
    op.change.stage_xattr(held, QUOTA_TAG, &quota.to_le_bytes(), SAME_TIME);
}

/// The innermost quota around a directory, or zero.
#[inline]
pub(super) fn of(op: &mut Op<'_>, dir: Dir) -> Attempt<u64> {
    let quotas = op.fs.store.space().quotas();
    if !quotas.is_in_use() {
        return Ok(0);
    }
    dir.inspect(op, |inode| Ok(quotas.innermost(inode.quota_tag())))
}

/// Counts a file that gets a name in the tree of `quota`, if it has not been counted there yet.
#[inline]
pub fn stage_if_missed(op: &mut Op<'_>, held: Held, quota: u64) {
    let (quotas, inode) = (op.fs.store.space().quotas(), op.inode(held));
    if quota != 0 && inode.kind() != Kind::Directory && quotas.has_missed(quota, inode.quota_tag())
    {
        op.change.may_exceed_quotas |= op.steps.is_none();
        stage_tag(op, held, quota);
    }
}

/// The quota of a directory in which a file is to get another name. It must be the file's, unless
/// the file may simply not have been counted yet.
pub(super) fn for_link(op: &mut Op<'_>, held: Held, dir: Dir) -> Attempt<u64> {
    let (quotas, quota) = (op.fs.store.space().quotas(), of(op, dir)?);
    let (tag, has_no_name) = (op.inode(held).quota_tag(), op.inode(held).links() == 0);
    let is_counting =
        || quotas.around(quota).iter().any(|it| it.quota.state == QuotaState::Counting);
    let may_join = quotas.has_missed(quota, tag) && (has_no_name || is_counting());
    require(may_join || quotas.innermost(tag) == quota, Errno::EXDEV)?;
    Ok(quota)
}
