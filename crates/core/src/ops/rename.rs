//! Rename, in all its variants.

use crate::commit::{Held, Op};
use crate::error::{Errno, Result, require};
use crate::format::{Moment, ROOT_INO};
use crate::index::Child;
use crate::limits::MAX_LINKS;
use crate::log::Entry;
use crate::space::Claim;
use crate::{Kind, NewInode, Node};
use std::cmp::Ordering;

/// What a rename does about the two names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

impl Op<'_> {
    pub fn rename(
        &mut self,
        (from_dir, from): (Node, &[u8]),
        (to_dir, to): (Node, &[u8]),
        how: Rename,
    ) -> Result<()> {
        // In a fixed order, so that opposite renames need not back off.
        let first = self.lock_directory(from_dir.min(to_dir))?;
        let (source, target) = match from_dir.cmp(&to_dir) {
            Ordering::Equal => (first, first),
            Ordering::Less => (first, self.lock_directory(to_dir)?),
            Ordering::Greater => (self.lock_directory(from_dir)?, first),
        };
        require([from, to].iter().all(|name| !matches!(*name, b"." | b"..")), Errno::EBUSY)?;
        let search = self.inode(target).names()?.search(to);
        let child = self.child(source, from)?;
        self.engine.table.prefetch(child.node().ino);
        self.require_changeable(target, to)?;
        let other =
            if how == Rename::Exchange { search.child() } else { search.child_or_room()? };
        match (how, other) {
            (Rename::Exchange, None) => return Err(Errno::ENOENT),
            (Rename::NoReplace | Rename::Whiteout { replace: false, .. }, Some(_)) => {
                return Err(Errno::EEXIST);
            }
            (_, Some(other)) if other == child => return Ok(()),
            _ => {}
        }
        if source != target {
            self.require_outside(target, child, Errno::EINVAL)?;
            if let Some(other) = other {
                self.require_outside(
                    source,
                    other,
                    if how == Rename::Exchange { Errno::EINVAL } else { Errno::ENOTEMPTY },
                )?;
            }
        }
        let moved = self.lock_mover(child)?;
        let other = other
            .map(|other| Ok::<_, Errno>((other, self.lock_counterpart(child, other, how)?)))
            .transpose()?;

        let time = self.engine.clock.now();
        self.claim = Claim::Exchange;
        let left_behind = match how {
            Rename::Exchange => other.map(|(other, _)| other),
            Rename::Whiteout { uid, gid, .. } => {
                let whiteout = self.stage_birth(
                    source,
                    &NewInode { uid, gid, ..NewInode::new(Kind::CharDevice, 0) },
                    1,
                    time,
                )?;
                Some(Child::new(self.node(whiteout), Kind::CharDevice))
            }
            _ => None,
        };
        match left_behind {
            Some(left) => self.stage(source, Entry::AddName(&left.record(time), from)),
            None => self.stage(source, Entry::RemoveName(&Moment { time: time.into() }, from)),
        }
        self.stage(target, Entry::AddName(&child.record(time), to));
        self.stage_move(moved, target, time);
        match other {
            Some((_, held)) if how == Rename::Exchange => self.stage_move(held, source, time),
            Some((_, held)) => self.stage_loss(held, time),
            None => {}
        }
        self.publish()
    }

    /// Its buffered writes go first, so that replacing a file never leaves it empty or partial.
    fn lock_mover(&mut self, child: Child) -> Result<Held> {
        let held = self.lock_child(child)?;
        self.drain(held).map(|()| held)
    }

    fn lock_counterpart(&mut self, child: Child, other: Child, how: Rename) -> Result<Held> {
        match (child.kind() == Kind::Directory, other.kind() == Kind::Directory) {
            _ if how == Rename::Exchange => self.lock_mover(other),
            (true, false) => Err(Errno::ENOTDIR),
            (false, true) => Err(Errno::EISDIR),
            _ => self.lock_victim(other),
        }
    }

    /// Fails with `errno` if `dir` lies in the tree of `child`. The ancestors stay locked, so no
    /// racing rename can make it so.
    fn require_outside(&mut self, mut dir: Held, child: Child, errno: Errno) -> Result<()> {
        if child.kind() != Kind::Directory {
            return Ok(());
        }
        require(self.inode(dir).links() < MAX_LINKS, Errno::EMLINK)?;
        let mut depth = 0;
        while self.node(dir).ino != ROOT_INO {
            require(self.node(dir).ino != child.node().ino, errno)?;
            let parent = Node::any(self.inode(dir).attributes.parent_or_device.get());
            depth += 1;
            dir = match self.lock_directory(parent) {
                Ok(held) if depth <= self.held_count() => held,
                Err(errno @ (Errno::RETRY | Errno::EDEADLK)) => return Err(errno),
                _ => {
                    return Err(self
                        .engine
                        .unrepairable(parent.ino, "its ancestors do not lead to the root"));
                }
            };
        }
        Ok(())
    }

    fn stage_move(&mut self, moved: Held, into: Held, time: i64) {
        let (kind, links) = (self.inode(moved).kind(), self.inode(moved).links());
        self.moves_tree |= matches!(kind, Kind::Directory | Kind::Symlink);
        self.stage_links(
            moved,
            links,
            (kind == Kind::Directory).then(|| self.node(into).ino),
            time,
        );
    }
}
