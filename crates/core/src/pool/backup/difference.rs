//! How one version of an inode differs from another.

use crate::error::{Errno, Result};
use crate::format::{Epoch, PAGE, PAGE_SIZE, Page};
use crate::fs::names;
use crate::inode::{Detail, Inode, State};
use crate::pool::files::Access;
use crate::{Kind, Node, Pool, SNAPSHOTS_DIR, Stat};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// What a file has at an index that is not a hole.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Cell {
    Allocated,
    Page(Page, u32),
    /// Bytes that no checksum stands for.
    Loose,
}

/// All of an inode but its bytes. It holds no lock.
#[derive(Clone)]
pub struct Version {
    /// Its node is one of the snapshot, if it is in one.
    pub stat: Stat,
    pub xattrs: BTreeMap<Vec<u8>, Vec<u8>>,
    /// They lead to nodes of the present.
    pub names: BTreeMap<Vec<u8>, (Node, Kind)>,
    cells: Vec<(u64, Cell)>,
}

/// What some pages of a file become.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Becomes {
    Hole,
    Allocated,
    Data,
}

pub struct Difference {
    pub old: Option<Stat>,
    pub new: Stat,
    /// Those that go come first.
    pub xattrs: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    pub names: Vec<NameChange>,
    pub pages: Vec<(Range<u64>, Becomes)>,
    /// Those of the new data's pages that have other references too, by their indexes.
    pub shared: BTreeMap<u64, Page>,
    /// The file's last bytes lie in its log, and so take no page of their own.
    pub has_loose_end: bool,
}

pub struct NameChange {
    pub name: Vec<u8>,
    pub old: Option<(Node, Kind)>,
    pub new: Option<(Node, Kind)>,
}

impl Version {
    /// `None` if there is no such inode, or it has no name.
    pub fn of(pool: &impl Access, node: Node) -> Result<Option<Version>> {
        let read = |inode: &Inode| Ok((inode.links() > 0).then(|| Version::from(node, inode)));
        match pool.inspect(node, Detail::Everything, read) {
            Err(Errno::ESTALE) if node.epoch() == Epoch(0) => Ok(None),
            Err(Errno::ESTALE) if pool.engine().cache().timeline().at(node.epoch()).is_some() => {
                Ok(None)
            }
            found => found,
        }
    }

    fn from(node: Node, inode: &Inode) -> Version {
        let xattrs =
            inode.visible_xattrs().map(|(name, value)| (name.into(), value.into())).collect();
        let (mut names, mut cells) = (BTreeMap::new(), Vec::new());
        if let Ok(file) = inode.file() {
            let patched = file.patched(0..u64::MAX);
            cells.extend(file.pages.iter().filter(|(index, _)| !patched.contains(index)).map(
                |(index, page)| match page.state() {
                    State::Written => (index, Cell::Page(page.page, page.crc)),
                    State::Unwritten => (index, Cell::Allocated),
                    State::Unprotected => (index, Cell::Loose),
                },
            ));
            cells.extend(patched.into_iter().map(|index| (index, Cell::Loose)));
            cells.sort_by_key(|(index, _)| *index);
        }
        _ = names::list(node, inode, 0, &mut |entry| {
            names.insert(entry.name.to_vec(), (entry.node.seen_in(Epoch(0)), entry.kind));
            true
        });
        Version { stat: inode.stat(node.ino), xattrs, names, cells }
    }

    /// A directory as it is just before it is removed.
    pub fn emptied(&self) -> Version {
        Version { names: BTreeMap::new(), ..self.clone() }
    }

    /// Its pages that have a checksum, with their indexes.
    pub fn pages(&self) -> impl Iterator<Item = (u64, Page)> {
        self.cells.iter().filter_map(|&(index, cell)| match cell {
            Cell::Page(page, _) => Some((index, page)),
            _ => None,
        })
    }
}

impl Difference {
    /// A name that leads to the same node in both has changed all the same unless that `stays`.
    pub fn between(
        pool: &impl Access,
        old: Option<&Version>,
        new: &Version,
        stays: impl Fn(Node) -> bool,
    ) -> Result<Difference> {
        let (no_xattrs, no_names) = Default::default();
        let (old_xattrs, old_names) =
            old.map_or((&no_xattrs, &no_names), |it| (&it.xattrs, &it.names));
        let gone = old_xattrs.keys().filter(|name| !new.xattrs.contains_key(*name));
        let set = new.xattrs.iter().filter(|(name, value)| old_xattrs.get(*name) != Some(value));
        let xattrs = gone.map(|name| (name.clone(), None));
        let xattrs = xattrs.chain(set.map(|(name, value)| (name.clone(), Some(value.clone()))));

        let all_names: BTreeSet<_> = old_names.keys().chain(new.names.keys()).collect();
        let names = all_names.into_iter().filter_map(|name| {
            let [old, new] = [old_names, &new.names].map(|names| names.get(name).copied());
            let is_same = old == new && new.is_some_and(|(node, _)| stays(node));
            (!is_same).then(|| NameChange { name: name.clone(), old, new })
        });
        let mut difference = Difference {
            old: old.map(|old| old.stat),
            new: new.stat,
            xattrs: xattrs.collect(),
            names: names.collect(),
            pages: Vec::new(),
            shared: BTreeMap::new(),
            has_loose_end: new
                .cells
                .iter()
                .rfind(|cell| cell.1 != Cell::Allocated)
                .is_some_and(|last| last.1 == Cell::Loose),
        };
        difference.compare_pages(pool, old.map_or(&[], |old| &old.cells), &new.cells)?;
        Ok(difference)
    }

    fn compare_pages(
        &mut self,
        pool: &impl Access,
        old: &[(u64, Cell)],
        new: &[(u64, Cell)],
    ) -> Result<()> {
        let (mut old, mut new) = (old.iter().peekable(), new.iter().peekable());
        while let Some(index) = old.peek().into_iter().chain(new.peek()).map(|cell| cell.0).min() {
            let before = old.next_if(|cell| cell.0 == index).map(|cell| cell.1);
            let after = new.next_if(|cell| cell.0 == index).map(|cell| cell.1);
            let becomes = match (before, after) {
                (_, None) => Becomes::Hole,
                (Some(Cell::Allocated), Some(Cell::Allocated)) => continue,
                (_, Some(Cell::Allocated)) => Becomes::Allocated,
                (None | Some(Cell::Allocated), _) => Becomes::Data,
                (Some(Cell::Page(..)), _) if before == after => continue,
                (Some(Cell::Page(_, one)), Some(Cell::Page(_, other))) if one != other => {
                    Becomes::Data
                }
                _ if self.has_the_same_bytes(pool, index) => continue,
                _ => Becomes::Data,
            };
            match self.pages.last_mut() {
                Some((run, last)) if (run.end, *last) == (index, becomes) => run.end += 1,
                _ => self.pages.push((index..index + 1, becomes)),
            }
            if let Some(Cell::Page(page, _)) = after
                && pool.engine().space().shares().references(page) > 1
            {
                self.shared.insert(index, page);
            }
        }
        Ok(())
    }

    /// What cannot be read counts as different.
    fn has_the_same_bytes(&self, pool: &impl Access, index: u64) -> bool {
        let read = |stat: Stat| {
            let mut bytes = [0; PAGE_SIZE];
            read_pages(pool, stat.node, index, &mut bytes).ok().map(|()| bytes)
        };
        self.old.and_then(read).is_some_and(|old| read(self.new) == Some(old))
    }

    pub fn data_bytes(&self) -> u64 {
        let data = self.pages.iter().filter(|(_, becomes)| *becomes == Becomes::Data);
        data.map(|(run, _)| (run.end - run.start) * PAGE).sum()
    }

    /// Whether the inode itself has changed, apart from its names and from the times that follow
    /// from reading it or from changing names.
    pub fn alters_the_inode(&self) -> bool {
        let essence = |stat: Stat| {
            let modified = (stat.kind != Kind::Directory).then_some(stat.modified);
            (stat.permissions, stat.uid, stat.gid, stat.size, modified)
        };
        self.old.map(essence) != Some(essence(self.new))
            || !self.xattrs.is_empty()
            || !self.pages.is_empty()
    }

    /// Whether no more than the access time, the change time and the link count differ.
    pub fn is_slight(&self) -> bool {
        !self.alters_the_inode()
            && self.names.is_empty()
            && self.old.is_some_and(|old| old.modified == self.new.modified)
    }
}

/// Reads whole pages, without setting the access time.
pub fn read_pages(pool: &impl Access, node: Node, first: u64, bytes: &mut [u8]) -> Result<()> {
    pool.inspect(node, Detail::Everything, |inode| {
        let contents = crate::fs::Contents::of(pool.engine().volume(), node, inode, inode.kind())?;
        let pages = bytes.as_chunks_mut().0;
        let end = first + pages.len() as u64;
        (first..end)
            .zip(pages)
            .try_for_each(|(index, page)| contents.read_page(index, page, index + 1 < end))
    })
}

impl Pool {
    /// How the inodes differ between two states: each is a snapshot's epoch, or zero for the
    /// present. Without an `old` one, everything is new. A directory that has gone loses its names.
    pub(super) fn differences(
        &self,
        old: Option<Epoch>,
        new: Epoch,
        progress: super::Progress<'_>,
    ) -> Result<Vec<Difference>> {
        let position = |epoch: Epoch| if epoch == Epoch(0) { Epoch::LAST } else { epoch };
        let ends = [old.map_or(Epoch(0), position), position(new)];
        let changed =
            self.engine().cache().changed_inodes(ends[0].min(ends[1]), ends[0].max(ends[1]))?;
        let inbox = self.find_inbox()?.map(|inbox| inbox.ino);
        let mut differences = Vec::new();
        for (done, &ino) in (0..).zip(&changed).filter(|(_, ino)| Some(**ino) != inbox) {
            crate::error::require(progress(done, changed.len() as u64), Errno::ECANCELED)?;
            let version = |epoch| Version::of(self, Node::any(ino).seen_in(epoch));
            let (before, after) = (old.map(version).transpose()?.flatten(), version(new)?);
            let is_directory = |version: &&Version| version.stat.kind == Kind::Directory;
            let Some(after) =
                after.or_else(|| before.as_ref().filter(is_directory).map(Version::emptied))
            else {
                continue;
            };
            differences.push(Difference::between(self, before.as_ref(), &after, |_| true)?);
        }
        Ok(differences)
    }

    pub(super) fn find_inbox(&self) -> Result<Option<Node>> {
        self.inspect(Node::ROOT, Detail::Everything, |root| {
            Ok(root.names()?.get(SNAPSHOTS_DIR).map(|inbox| inbox.node()))
        })
    }
}
