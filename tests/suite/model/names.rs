//! The model's directory tree.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use libc::{EBADF, EEXIST, EINVAL, EISDIR, ENOENT, ENOTDIR, ENOTEMPTY, EPERM};
use pmfs_core::{Errno, Kind, NewInode, Rename};

use super::inode::Inode;
use crate::harness::op::{Path, new_inode, split};
use crate::harness::tree::join;

pub type Id = usize;
const ROOT: Id = 0;

#[derive(Clone)]
pub struct Inodes {
    /// Never shrinks; an inode without a path is gone.
    all: Vec<Inode>,
    pub handles: BTreeMap<Path, Id>,
    /// Created without a name, and not yet given one.
    unnamed: Vec<Id>,
}

fn require(condition: bool, otherwise: i32) -> Result<(), Errno> {
    if condition { Ok(()) } else { Err(Errno(otherwise)) }
}

impl Inodes {
    pub fn new() -> Self {
        let root = Inode::new(&NewInode::new(Kind::Directory, 0o755));
        let mut inodes = Self { all: vec![root], handles: [].into(), unnamed: vec![] };
        inodes.count_links();
        inodes
    }

    pub fn find(&self, path: Path) -> Result<Id, Errno> {
        if path.starts_with(['#', '(']) {
            return self.handles.get(path).copied().ok_or(Errno(EBADF));
        }
        let mut names = path.split_terminator('/');
        names.try_fold(ROOT, |dir, name| self.lookup(dir, name)?.ok_or(Errno(ENOENT)))
    }

    fn lookup(&self, dir: Id, name: &str) -> Result<Option<Id>, Errno> {
        require(self[dir].is_dir(), ENOTDIR)?;
        Ok(self[dir].children.get(name).copied())
    }

    pub fn inode(&mut self, path: Path) -> Result<&mut Inode, Errno> {
        self.find(path).map(|id| &mut self[id])
    }

    pub fn file(&mut self, path: Path) -> Result<&mut Inode, Errno> {
        let inode = self.inode(path)?;
        inode.as_file()?;
        Ok(inode)
    }

    pub fn synced_file(&mut self, path: Path) -> Result<&mut Inode, Errno> {
        let file = self.file(path)?;
        file.unsynced = false;
        Ok(file)
    }

    pub fn sync_all(&mut self) {
        self.all.iter_mut().for_each(|inode| inode.unsynced = false);
    }

    pub fn create(&mut self, path: Path, new: &NewInode<'_>) -> Result<&mut Inode, Errno> {
        let (dir, name) = (self.find(split(path).0)?, split(path).1);
        require(self.lookup(dir, name)?.is_none(), EEXIST)?;
        let id = self.add(dir, new);
        self.set_name(dir, name, Some(id));
        Ok(&mut self[id])
    }

    pub fn create_unnamed(&mut self, handle: Path) {
        let id = self.add(ROOT, &new_inode(Kind::File));
        self.handles.insert(handle, id);
        self.unnamed.push(id);
    }

    pub fn link(&mut self, from: Path, to: Path) -> Result<(), Errno> {
        let (id, dir, name) = (self.find(from)?, self.find(split(to).0)?, split(to).1);
        require(self.lookup(dir, name)?.is_none(), EEXIST)?;
        require(!self[id].is_dir(), EPERM)?;
        require(self[id].stat.links > 0 || self.unnamed.contains(&id), ENOENT)?;
        self.unnamed.retain(|&unnamed| unnamed != id);
        self[id].unsynced = false;
        self.set_name(dir, name, Some(id));
        Ok(())
    }

    pub fn unlink(&mut self, path: Path) -> Result<(), Errno> {
        require(!self.inode(path)?.is_dir(), EISDIR)?;
        self.set_name(self.find(split(path).0)?, split(path).1, None);
        Ok(())
    }

    pub fn remove_dir(&mut self, path: Path) -> Result<(), Errno> {
        require(self.inode(path)?.is_dir(), ENOTDIR)?;
        require(self.inode(path)?.children.is_empty(), ENOTEMPTY)?;
        self.set_name(self.find(split(path).0)?, split(path).1, None);
        Ok(())
    }

    /// The checks come in the order in which Linux makes them.
    pub fn rename(&mut self, from: Path, to: Path, how: Rename) -> Result<(), Errno> {
        let (from_dir, to_dir) = (self.find(split(from).0)?, self.find(split(to).0)?);
        let (from_name, to_name) = (split(from).1, split(to).1);
        let (moved, target) = (self.lookup(from_dir, from_name)?, self.lookup(to_dir, to_name)?);
        let moved = moved.ok_or(Errno(ENOENT))?;
        let exchange = how == Rename::Exchange;
        let is_inside = |inner: Path, outer: Path| inner.starts_with(&format!("{outer}/"));
        require(target.is_none() || how != Rename::NoReplace, EEXIST)?;
        require(target.is_some() || !exchange, ENOENT)?;
        require(!is_inside(to, from), EINVAL)?;
        require(!is_inside(from, to), if exchange { EINVAL } else { ENOTEMPTY })?;
        if target == Some(moved) {
            return Ok(());
        } else if let Some(target) = target.filter(|_| !exchange) {
            require(self[target].is_dir() || !self[moved].is_dir(), ENOTDIR)?;
            require(self[moved].is_dir() || !self[target].is_dir(), EISDIR)?;
            require(self[target].children.is_empty(), ENOTEMPTY)?;
        }
        let left_behind = match how {
            Rename::Exchange => target,
            Rename::Whiteout { uid, gid, .. } => Some(
                self.add(from_dir, &NewInode { uid, gid, ..NewInode::new(Kind::CharDevice, 0) }),
            ),
            _ => None,
        };
        left_behind.into_iter().chain([moved]).for_each(|id| self[id].unsynced = false);
        self.set_name(from_dir, from_name, left_behind);
        self.set_name(to_dir, to_name, Some(moved));
        Ok(())
    }

    fn add(&mut self, dir: Id, new: &NewInode<'_>) -> Id {
        self.all.push(self[dir].child(new));
        self.all.len() - 1
    }

    fn set_name(&mut self, dir: Id, name: &'static str, new: Option<Id>) {
        let old = self[dir].children.remove(name);
        self[dir].children.extend(new.map(|id| (name, id)));
        self[dir].note_modification();
        old.into_iter().chain(new).for_each(|id| self[id].note_change());
    }

    /// Works out every link count from the names alone.
    pub fn count_links(&mut self) {
        self.all.iter_mut().for_each(|inode| inode.stat.links = 0);
        for (_, id) in self.named() {
            let subdirs = self[id].children.values().filter(|&&child| self[child].is_dir()).count();
            self[id].stat.links += if self[id].is_dir() { 2 + subdirs as u32 } else { 1 };
        }
    }

    fn named(&self) -> Vec<(String, Id)> {
        let mut paths = vec![(String::new(), ROOT)];
        let mut next = 0;
        while let Some((dir, id)) = paths.get(next).cloned() {
            paths.extend(self[id].children.iter().map(|(name, &child)| (join(&dir, name), child)));
            next += 1;
        }
        paths
    }

    /// Every name and every handle.
    pub fn paths(&self) -> Vec<(String, Id)> {
        let mut paths = self.named();
        paths.extend(self.handles.iter().map(|(handle, &id)| (handle.to_string(), id)));
        paths
    }
}

impl Index<Id> for Inodes {
    type Output = Inode;

    fn index(&self, id: Id) -> &Inode {
        &self.all[id]
    }
}

impl IndexMut<Id> for Inodes {
    fn index_mut(&mut self, id: Id) -> &mut Inode {
        &mut self.all[id]
    }
}
