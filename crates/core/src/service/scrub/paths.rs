//! Finds the paths of the inodes that a scrub found damaged.

use super::{DamagedFile, Scrub};
use crate::error::{Errno, Result};
use crate::format::{Epoch, PAGE_SIZE};
use crate::fs::{Contents, names};
use crate::inode::Detail;
use crate::{DirEntry, Kind, Node, SNAPSHOTS_DIR};
use std::collections::HashSet;
use std::ops::Range;

impl Scrub<'_> {
    /// Walks the present and every snapshot.
    pub(super) fn damaged_files(&self) -> Vec<DamagedFile> {
        let mut pending = vec![
            (None, Node::SNAPSHOTS, [b"/", SNAPSHOTS_DIR].concat()),
            (None, Node::ROOT, Vec::new()),
        ];
        let (mut damaged, mut visited) = (Vec::new(), HashSet::new());
        while let Some((parent, dir, path)) = pending.pop() {
            let mut children = Vec::new();
            let mut note = |entry: DirEntry<'_>| {
                if entry.kind == Kind::Directory
                    || self.suspects.contains(&entry.node.seen_in(Epoch(0)).ino)
                {
                    children.push((
                        entry.node,
                        entry.kind,
                        [&path, &b"/"[..], entry.name].concat(),
                    ));
                }
                true
            };
            let listed = self
                .engine
                .cache()
                .inspect(dir, Detail::Everything, |inode| names::list(dir, inode, 0, &mut note));
            if listed == Err(Errno::ESTALE)
                && parent.is_some_and(|it| self.has_gone(it, &path, dir))
            {
                continue;
            } else if listed.is_err() && self.suspects.contains(&dir.seen_in(Epoch(0)).ino) {
                damaged.push(DamagedFile {
                    path: if path.is_empty() { b"/".into() } else { path },
                    ranges: Vec::new(),
                });
            }
            for (node, kind, path) in children {
                match kind {
                    Kind::Directory => {
                        pending.extend(visited.insert(node.ino).then_some((Some(dir), node, path)))
                    }
                    _ => match self.lost_ranges(node) {
                        Ok(ranges) if ranges.is_empty() => {}
                        Err(Errno::ESTALE) if self.has_gone(dir, &path, node) => {}
                        ranges => {
                            damaged.push(DamagedFile { path, ranges: ranges.unwrap_or_default() })
                        }
                    },
                }
            }
        }
        damaged.sort_by(|a, b| a.path.cmp(&b.path));
        damaged
    }

    /// Whether an inode has lost its name since `dir` was listed. One that is damaged keeps it.
    fn has_gone(&self, dir: Node, path: &[u8], node: Node) -> bool {
        let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or(path);
        match self
            .engine
            .cache()
            .inspect(dir, Detail::Everything, |it| names::lookup(dir, it, name))
        {
            Ok((found, _)) => found != node,
            Err(errno) => matches!(errno, Errno::ENOENT | Errno::ESTALE),
        }
    }

    fn lost_ranges(&self, node: Node) -> Result<Vec<Range<u64>>> {
        self.engine.cache().inspect(node, Detail::Everything, |inode| {
            let contents = Contents::of(self.engine.volume(), node, inode, inode.kind())?;
            let lost =
                contents.file.pages.iter().filter(|(_, page)| self.lost_pages.contains(&page.page));
            let mut indexes: Vec<_> =
                lost.map(|(index, _)| index).chain(contents.file.patched(0..u64::MAX)).collect();
            indexes.sort_unstable();
            indexes.dedup();
            indexes.retain(|&index| contents.read_page(index, &mut [0; PAGE_SIZE], false).is_err());
            let offset = |index: u64| contents.size().min(index * PAGE_SIZE as u64);
            Ok(indexes
                .chunk_by(|a, b| a + 1 == *b)
                .map(|run| offset(run[0])..offset(run[run.len() - 1] + 1))
                .collect())
        })
    }
}
