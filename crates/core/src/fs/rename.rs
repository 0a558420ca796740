//! Rename, in all its variants.

use super::create::{Inheritance, NewInode, stage_birth};
use super::names::{Dir, lock_child, lock_victim, note_move, stage_links, stage_loss};
use super::{Op, buffer, quota};
use crate::commit::Held;
use crate::error::{Attempt, Errno, Stop, require};
use crate::format::ROOT_INO;
use crate::inode::Child;
use crate::limits::MAX_LINKS;
use crate::space::Reserve;
use crate::{Kind, Node};
use std::cmp::Ordering;

/// What a rename does about the two names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Rename {
    /// Replaces the new name, if it exists.
    Replace,
    /// Fails with `EEXIST` if the new name exists.
    NoReplace,
    /// Swaps the two.
    Exchange,
    /// Leaves a whiteout, the character device 0:0, under the old name.
    Whiteout {
        /// Whether the new name may exist.
        replace: bool,
        /// The whiteout's owner.
        uid: u32,
        /// The whiteout's group.
        gid: u32,
    },
}

pub fn rename(
    op: &mut Op<'_>,
    (from_dir, from): (Node, &[u8]),
    (to_dir, to): (Node, &[u8]),
    how: Rename,
) -> Attempt<()> {
    // In a fixed order, so that opposite renames need not back off.
    let first = Dir::open(op, from_dir.min(to_dir))?;
    let (source, target) = match from_dir.cmp(&to_dir) {
        Ordering::Equal => (first, first),
        Ordering::Less => (first, Dir::open(op, to_dir)?),
        Ordering::Greater => (Dir::open(op, from_dir)?, first),
    };
    require([from, to].iter().all(|name| !matches!(*name, b"." | b"..")), Errno::EBUSY)?;
    target.prefetch(op, to);
    let child = source.child(op, from)?.ok_or(Errno::ENOENT)?;
    op.fs.store.cache().prefetch(child.node().ino);
    let other = target.child(op, to)?;
    match (how, other) {
        (Rename::Exchange, None) => return Err(Errno::ENOENT.into()),
        (Rename::NoReplace | Rename::Whiteout { replace: false, .. }, Some(_)) => {
            return Err(Errno::EEXIST.into());
        }
        (_, Some(other)) if other == child => return Ok(()),
        _ => {}
    }
    source.claim(op, from)?;
    target.claim(op, to)?;
    let mut quota = 0;
    if source.node != target.node {
        quota = quota::of(op, target)?;
        require(quota::of(op, source)? == quota, Errno::EXDEV)?;
        require_outside(op, target.node, child, Errno::EINVAL)?;
        if let Some(other) = other {
            let errno = if how == Rename::Exchange { Errno::EINVAL } else { Errno::ENOTEMPTY };
            require_outside(op, source.node, other, errno)?;
        }
    }
    let moved = lock_mover(op, child)?;
    let counterpart = other.map(|other| lock_counterpart(op, child, other, how)).transpose()?;

    let time = op.now();
    op.change.reserve = Reserve::Half;
    let left_behind = match how {
        Rename::Exchange => other,
        Rename::Whiteout { uid, gid, .. } => {
            let new = NewInode { uid, gid, ..NewInode::new(Kind::CharDevice, 0) };
            let inheritance = Inheritance::from(op, source)?;
            let whiteout = stage_birth(op, inheritance, &new, 1, time)?;
            Some(Child::new(op.node(whiteout), Kind::CharDevice))
        }
        _ => None,
    };
    source.set(op, from, left_behind, time);
    target.set(op, to, Some(child), time);
    stage_move(op, moved, target.node, quota, time);
    match counterpart {
        Some(held) if how == Rename::Exchange => stage_move(op, held, source.node, quota, time),
        Some(held) => stage_loss(op, held, time),
        None => {}
    }
    op.publish()
}

/// Its buffered writes go first, so that replacing a file never leaves it empty or partial.
fn lock_mover(op: &mut Op<'_>, child: Child) -> Attempt<Held> {
    let held = lock_child(op, child)?;
    buffer::write_back(op, held).map(|()| held)
}

fn lock_counterpart(op: &mut Op<'_>, child: Child, other: Child, how: Rename) -> Attempt<Held> {
    match (child.kind() == Kind::Directory, other.kind() == Kind::Directory) {
        _ if how == Rename::Exchange => lock_mover(op, other),
        (true, false) => Err(Errno::ENOTDIR.into()),
        (false, true) => Err(Errno::EISDIR.into()),
        _ => lock_victim(op, other),
    }
}

/// Fails with `errno` if `dir` lies in the tree of `child`. The ancestors below the root stay
/// locked, so no racing rename can make it so.
fn require_outside(op: &mut Op<'_>, mut dir: Node, child: Child, errno: Errno) -> Attempt<()> {
    if child.kind() != Kind::Directory {
        return Ok(());
    }
    let mut depth = 0;
    while dir.ino != ROOT_INO {
        require(dir.ino != child.node().ino, errno)?;
        depth += 1;
        let inode = match op.lock_buffered(dir) {
            Ok(held) if depth <= op.context.held_count() && op.inode(held).names().is_ok() => {
                op.inode(held)
            }
            Err(stop @ (Stop::Contended | Stop::Failed(Errno::EDEADLK))) => return Err(stop),
            _ => {
                let volume = op.fs.store.volume();
                return Err(volume
                    .unrepairable(dir.ino, "its ancestors do not lead to the root")
                    .into());
            }
        };
        require(depth > 1 || inode.links() < MAX_LINKS, Errno::EMLINK)?;
        dir = Node::any(inode.attributes.parent_or_device.get());
    }
    Ok(())
}

fn stage_move(op: &mut Op<'_>, moved: Held, into: Node, quota: u64, time: i64) {
    let inode = op.inode(moved);
    let (links, parent) = (inode.links(), (inode.kind() == Kind::Directory).then_some(into.ino));
    note_move(op, moved);
    stage_links(op, moved, links, parent, time);
    quota::stage_if_missed(op, moved, quota);
}
