//! Setting, removing and listing quotas.
//!
//! A new quota takes all of its directories in one commit, so its border is never in doubt. Its
//! files follow one by one.

use super::files::Access;
use crate::commit::Role;
use crate::error::{Attempt, Errno, Result, require};
use crate::format::{Fact, PAGE, Quota, QuotaState, ROOT_INO, UNLIMITED, feature};
use crate::fs::{Op, quota};
use crate::inode::{Detail, Inode};
use crate::service::catalog::{self, CATALOG, Edit};
use crate::space::{Quotas, Reserve, Tree};
use crate::{Files, Kind, Node, Pool, Space, Transaction};
use std::collections::HashMap;

/// A limit on a directory and all below it, and how much of it is used.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct QuotaInfo {
    /// The directory's number.
    pub ino: u64,
    /// From the root of the pool. Empty for a caller who may not see it.
    pub path: Vec<u8>,
    /// A multiple of 4 KiB.
    pub limit_bytes: u64,
    /// On inodes of all kinds, the directory itself included.
    pub limit_files: Option<u64>,
    /// As `du` counts them.
    pub used_bytes: u64,
    /// Files without a name count for as long as they are open.
    pub used_files: u64,
}

/// The quotas' directories, as of one [`Pool::tree_version`].
#[derive(Default)]
pub struct Paths {
    version: u64,
    by_quota: HashMap<u64, Vec<u8>>,
}

fn root_of(quota: &Quota) -> Node {
    Node { ino: quota.root[0], generation: quota.root[1] }
}

impl Pool {
    fn ledger(&self) -> &Quotas {
        self.engine().space().quotas()
    }

    fn quota_at(&self, dir: Node) -> Option<Quota> {
        let mut in_force = self.ledger().all().into_iter().filter(Tree::is_in_force);
        in_force.find(|tree| root_of(&tree.quota) == dir).map(|tree| tree.quota)
    }

    /// Limits a tree, or changes its limits. `progress` gets the files counted and their total.
    ///
    /// If counting fails, as on a full pool, another call or the next open goes on with it.
    pub fn set_quota(
        &self,
        dir: Node,
        bytes: u64,
        files: Option<u64>,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<()> {
        require(!dir.in_snapshot(), Errno::EROFS)?;
        require(!Transaction::is_running(), Errno::EDEADLK)?;
        let _turn = self.shared.quota_work.lock();
        let (dir, tag) = self.inspect(dir, Detail::Everything, |inode| {
            require(inode.names().map(|_| inode.links())? > 0, Errno::ENOENT)?;
            Ok((Node { generation: inode.generation, ..dir }, inode.quota_tag()))
        })?;
        self.forget_empty_quotas()?;
        let (pages, files) = (bytes.div_ceil(PAGE), files.unwrap_or(UNLIMITED));
        let known = self.quota_at(dir).map(|quota| Quota { pages, files, ..quota });
        if let Some(quota) = known.filter(|it| it.state == QuotaState::Complete && it.id == tag) {
            return self.record_quota(quota);
        }
        let id = match known {
            Some(quota) => quota.id,
            None => self.change(|op| op.context.lane()?.identity(self.engine().store()))?,
        };
        let (root, state) = ([dir.ino, dir.generation], QuotaState::Counting);
        let quota = Quota { id, root, outer: 0, pages, files, state };
        let before = self.quota_at(dir);
        let (quota, files) = self.take_directories(quota).inspect_err(|_| match before {
            Some(quota) => self.ledger().put(&[quota]),
            None => self.ledger().forget(id),
        })?;
        for (done, &file) in (0..).zip(&files) {
            progress(done, files.len() as u64);
            match self
                .engine()
                .run(Role::Housekeeping, |op| count_file(op, file, id))
                .map_err(Errno::from)
            {
                Ok(()) | Err(Errno::ESTALE) => {}
                Err(errno) => return Err(errno),
            }
        }
        self.record_quota(Quota { state: QuotaState::Complete, ..quota })
    }

    fn record_quota(&self, quota: Quota) -> Result<()> {
        catalog::amend_with(self.engine(), feature::QUOTAS, |edit| {
            edit.record(&Fact::Quota(quota))
        })?;
        self.ledger().put(&[quota]);
        Ok(())
    }

    fn retract_quota(&self, quota: Quota) -> Result<()> {
        catalog::amend_with(self.engine(), feature::QUOTAS, |edit| {
            edit.retract(&Fact::Quota(quota))
        })?;
        self.ledger().forget(quota.id);
        Ok(())
    }

    /// Tags the directories of a tree, and records its quota. Returns that, and the tree's files.
    fn take_directories(&self, mut quota: Quota) -> Result<(Quota, Vec<Node>)> {
        let (transaction, root) = (self.begin()?, root_of(&quota));
        if root.ino != ROOT_INO {
            let (parent, _) = Access::inspect(&transaction, root, Detail::Everything, |inode| {
                crate::fs::names::lookup(root, inode, b"..")
            })?;
            let tag = transaction.inspect(parent, Detail::Attributes, |it| Ok(it.quota_tag()))?;
            quota.outer = self.ledger().innermost(tag);
        }
        let in_force = self.ledger().all().into_iter().filter(Tree::is_in_force);
        let others: HashMap<_, _> =
            in_force.map(|tree| (root_of(&tree.quota), tree.quota)).collect();

        let (mut pending, mut files, mut changed) = (vec![root], Vec::new(), vec![quota]);
        while let Some(dir) = pending.pop() {
            if let Some(&inner) = others.get(&dir).filter(|_| dir != root) {
                changed.push(Quota { outer: quota.id, ..inner });
                continue;
            }
            transaction.change(|op| take_directory(op, dir, quota.id))?;
            transaction.read_dir(dir, 0, &mut |entry| {
                if entry.kind == Kind::Directory { &mut pending } else { &mut files }
                    .push(entry.node);
                true
            })?;
        }
        transaction.change(|op| {
            let catalog = op.lock_any(CATALOG)?;
            self.engine().require_feature(op, feature::QUOTAS)?;
            op.change.reserve = Reserve::Half;
            let mut edit = Edit { change: &mut op.change, catalog };
            changed.iter().for_each(|&quota| edit.record(&Fact::Quota(quota)));
            op.publish()
        })?;
        self.ledger().put(&[quota]);
        transaction.commit()?;
        self.ledger().put(&changed);
        Ok((quota, files))
    }

    /// Lifts a directory's limit. `ENODATA` if it has none of its own.
    pub fn remove_quota(&self, dir: Node) -> Result<()> {
        let _turn = self.shared.quota_work.lock();
        self.end_quota(self.quota_at(self.stat(dir)?.node).ok_or(Errno::ENODATA)?)?;
        self.forget_empty_quotas()
    }

    fn end_quota(&self, quota: Quota) -> Result<()> {
        match self.ledger().innermost(quota.outer) {
            0 => self.retract_quota(quota),
            _ => self.record_quota(Quota { state: QuotaState::Removed, ..quota }),
        }
    }

    /// Not even its directory is left of such a quota.
    fn forget_empty_quotas(&self) -> Result<()> {
        let is_gone = |tree: &Tree| {
            tree.total.files == 0
                && (!tree.is_in_force() || self.stat(root_of(&tree.quota)).is_err())
        };
        let mut empty = self.ledger().all().into_iter().filter(is_gone);
        empty.try_for_each(|tree| self.retract_quota(tree.quota))
    }

    /// Finishes counting after an interruption, and counts again where a rollback has taken tags back.
    pub(super) fn resume_quotas(&self, has_read_logs: bool) {
        for Tree { quota, .. } in self.ledger().all().into_iter().filter(Tree::is_in_force) {
            let root = root_of(&quota);
            let tag = || self.inspect(root, Detail::Attributes, |inode| Ok(inode.quota_tag()));
            let outcome = match quota.state {
                QuotaState::Complete if !has_read_logs || tag() == Ok(quota.id) => continue,
                _ if tag() == Err(Errno::ESTALE) => self.end_quota(quota),
                _ => {
                    let files = Some(quota.files).filter(|&files| files != UNLIMITED);
                    self.set_quota(root, quota.pages.saturating_mul(PAGE), files, &mut |_, _| {})
                }
            };
            if let Err(errno) = outcome {
                ::log::warn!(
                    "cannot count the files under the quota of inode {}: {errno}",
                    root.ino
                );
            }
        }
    }

    /// The quotas, in the order of their paths.
    pub fn quotas(&self) -> Vec<QuotaInfo> {
        let describe = |Tree { quota, total, .. }: Tree| {
            let path = match self.path_of_quota(&quota) {
                Err(Errno::ESTALE) => return None,
                found => found.unwrap_or_default(),
            };
            Some(QuotaInfo {
                ino: quota.root[0],
                path,
                limit_bytes: quota.pages.saturating_mul(PAGE),
                limit_files: Some(quota.files).filter(|&files| files != UNLIMITED),
                used_bytes: (total.pages as u64).saturating_mul(PAGE),
                used_files: total.files as u64,
            })
        };
        let trees = if self.is_inherited() { Vec::new() } else { self.ledger().all() };
        let mut all: Vec<_> =
            trees.into_iter().filter(Tree::is_in_force).filter_map(describe).collect();
        all.sort_by(|one, other| one.path.cmp(&other.path));
        all
    }

    fn path_of_quota(&self, quota: &Quota) -> Result<Vec<u8>> {
        let version = self.tree_version();
        let paths = self.shared.quota_paths.lock();
        if let Some(path) = paths.by_quota.get(&quota.id).filter(|_| paths.version == version) {
            return Ok(path.clone());
        }
        drop(paths);
        let path = self.path_of(root_of(quota))?;
        let mut paths = self.shared.quota_paths.lock();
        if std::mem::replace(&mut paths.version, version) != version {
            paths.by_quota.clear();
        }
        paths.by_quota.insert(quota.id, path.clone());
        Ok(path)
    }

    /// `ESTALE` if the directory has been removed.
    fn path_of(&self, mut dir: Node) -> Result<Vec<u8>> {
        let mut names = Vec::new();
        while dir.ino != ROOT_INO {
            let parent = self.inspect(dir, Detail::Attributes, |inode| {
                require(inode.links() > 0, Errno::ESTALE)?;
                Ok(Node::any(inode.attributes.parent_or_device.get()))
            })?;
            let name = self.inspect(parent, Detail::Everything, |inode| name_in(inode, dir))?;
            require(names.len() < self.engine().space().slots().total() as usize, Errno::EIO)?;
            names.push(name);
            dir = parent;
        }
        names.reverse();
        Ok([b"/".to_vec(), names.join(&b'/')].concat())
    }

    /// The free space as it looks from an inode: within a quota, no more than that leaves.
    pub fn space_at(&self, node: Node) -> Space {
        let mut space = self.space();
        if node.in_snapshot() || !self.ledger().is_in_use() {
            return space;
        }
        let tag =
            self.inspect(node, Detail::Attributes, |inode| Ok(inode.quota_tag())).unwrap_or(0);
        for Tree { quota, total, .. } in self.ledger().around(tag) {
            let left = |limit: u64, used: i64| limit.saturating_sub(used as u64);
            let limit = quota.pages.saturating_mul(PAGE);
            let bytes_left = left(quota.pages, total.pages).saturating_mul(PAGE);
            if limit < space.total_bytes {
                (space.total_bytes, space.free_bytes) = (limit, bytes_left);
            }
            space.available_bytes = space.available_bytes.min(bytes_left);
            if quota.files < space.inodes {
                space.inodes = quota.files;
            }
            space.free_inodes = space.free_inodes.min(left(quota.files, total.files));
        }
        space
    }
}

fn name_in(parent: &Inode, child: Node) -> Result<Vec<u8>> {
    let mut found = None;
    parent.names()?.for_each(|name| {
        if name.child.node().ino == child.ino {
            found = Some(name.text().to_vec());
        }
    });
    // It has just been moved.
    found.ok_or(Errno::ENOENT)
}

fn take_directory(op: &mut Op<'_>, dir: Node, id: u64) -> Attempt<()> {
    let held = op.lock(dir)?;
    // Another transaction may be about to add a name that has the old tag.
    op.context.require_name_unlocked(dir.ino, None)?;
    (op.change.reserve, op.change.may_exceed_quotas) = (Reserve::Half, true);
    if op.inode(held).quota_tag() != id {
        quota::stage_tag(op, held, id);
    }
    op.publish()
}

fn count_file(op: &mut Op<'_>, file: Node, id: u64) -> Attempt<()> {
    let held = op.lock(file)?;
    op.change.reserve = Reserve::Half;
    quota::stage_if_missed(op, held, id);
    op.publish()
}
