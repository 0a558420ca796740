//! Differences as people want them: by path.

use super::difference::{Difference, NameChange};
use super::{Progress, failed};
use crate::error::{Errno, PoolError, Result};
use crate::format::{Epoch, ROOT_INO};
use crate::inode::Detail;
use crate::pool::files::Access;
use crate::{Kind, Node, Pool, fs};
use std::collections::{BTreeMap, HashMap, HashSet};

/// One thing that differs between two states of a pool.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Change {
    /// In the newer state; or, if it was removed, in the older.
    pub path: Vec<u8>,
    /// What happened to it.
    pub kind: ChangeKind,
    /// What it is.
    pub file_kind: Kind,
}

/// What happened to a path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub enum ChangeKind {
    /// The name has gone.
    Removed,
    /// The name is new.
    Added,
    /// It had this path. What lies in a renamed directory is not listed for that.
    Renamed(Vec<u8>),
    /// Its bytes, size, mode, owner, attributes or a file's modification time.
    Modified,
}

/// A directory's number, and a name in it.
type Place<'a> = (u64, &'a [u8]);

/// Where the directories of one state lie, and some of its files.
struct Places(HashMap<u64, (u64, Vec<u8>)>);

impl Places {
    fn find(pool: &Pool, epoch: Epoch, files: &HashSet<u64>) -> Result<Places> {
        let (mut places, mut pending) = (HashMap::new(), vec![Node::ROOT.seen_in(epoch)]);
        while let Some(dir) = pending.pop() {
            let listed = pool.inspect(dir, Detail::Everything, |inode| {
                fs::names::list(dir, inode, 0, &mut |entry| {
                    let (ino, is_directory) = (number(entry.node), entry.kind == Kind::Directory);
                    if (is_directory || files.contains(&ino)) && !places.contains_key(&ino) {
                        places.insert(ino, (number(dir), entry.name.to_vec()));
                        pending.extend(is_directory.then_some(entry.node));
                    }
                    true
                })
            });
            // In the present, it may just have been removed.
            listed.or_else(|errno| {
                (errno == Errno::ESTALE && epoch == Epoch(0)).then_some(()).ok_or(errno)
            })?;
        }
        Ok(Places(places))
    }

    fn path_of(&self, mut ino: u64) -> Option<Vec<u8>> {
        let mut names = Vec::new();
        while ino != ROOT_INO {
            let (dir, name) = self.0.get(&ino)?;
            names.push(name.as_slice());
            ino = *dir;
        }
        names.reverse();
        Some([b"/".to_vec(), names.join(&b'/')].concat())
    }

    fn path_to(&self, (dir, name): Place<'_>) -> Option<Vec<u8>> {
        let separator: &[u8] = if dir == ROOT_INO { b"" } else { b"/" };
        Some([&self.path_of(dir)?, separator, name].concat())
    }
}

fn number(node: Node) -> u64 {
    node.seen_in(Epoch(0)).ino
}

impl Pool {
    /// What has changed from one snapshot to another, or to the present, in the order of the paths.
    /// `progress` gets the inodes that have been compared, and their total.
    pub fn diff(
        &self,
        old: &[u8],
        new: Option<&[u8]>,
        progress: Progress<'_>,
    ) -> Result<Vec<Change>, PoolError> {
        let old = self.snapshot_named(old)?.epoch;
        let new =
            new.map(|name| self.snapshot_named(name)).transpose()?.map_or(Epoch(0), |it| it.epoch);
        let mut compare = || {
            if new == Epoch(0) && !self.is_read_only() {
                self.gather_stores().and_then(|()| self.sync_all())?;
            }
            self.changes(&self.differences(Some(old), new, progress)?, old, new)
        };
        compare().map_err(|errno| failed("compare", errno))
    }

    pub(super) fn changes(
        &self,
        differences: &[Difference],
        old: Epoch,
        new: Epoch,
    ) -> Result<Vec<Change>> {
        // For each inode, the names that it has lost and those that it has gained.
        let mut moves = BTreeMap::<Node, (Kind, [Vec<Place<'_>>; 2])>::new();
        for difference in differences {
            for NameChange { name, old, new } in &difference.names {
                for (side, (node, kind)) in
                    [old, new].into_iter().enumerate().filter_map(|(side, it)| Some((side, (*it)?)))
                {
                    let (_, places) = moves.entry(node).or_insert((kind, Default::default()));
                    places[side].push((number(difference.new.node), name));
                }
            }
        }
        let modified = || differences.iter().filter(|it| it.old.is_some() && it.alters_the_inode());
        if moves.is_empty() && modified().next().is_none() {
            return Ok(Vec::new());
        }
        let before = Places::find(self, old, &HashSet::new())?;
        let after = Places::find(self, new, &modified().map(|it| number(it.new.node)).collect())?;

        let mut changes = Vec::new();
        let mut note = |path: Option<Vec<u8>>, kind, file_kind| {
            changes.extend(path.map(|path| Change { path, kind, file_kind }));
        };
        for (kind, [lost, gained]) in moves.into_values() {
            let mut lost = lost.into_iter().filter_map(|place| before.path_to(place));
            for place in gained {
                note(
                    after.path_to(place),
                    lost.next().map_or(ChangeKind::Added, ChangeKind::Renamed),
                    kind,
                );
            }
            lost.for_each(|path| note(Some(path), ChangeKind::Removed, kind));
        }
        modified().for_each(|it| {
            note(after.path_of(number(it.new.node)), ChangeKind::Modified, it.new.kind)
        });
        changes.sort_by(|one, other| (&one.path, &one.kind).cmp(&(&other.path, &other.kind)));
        Ok(changes)
    }
}
