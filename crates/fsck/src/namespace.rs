//! Names, link counts and parents, as the logs give them up to some epoch.

use crate::entry::{Change, Child, Entry};
use crate::inode::Inode;
use pmfs_core::format::{Epoch, ROOT_INO};
use pmfs_core::{Kind, SNAPSHOTS_DIR};
use std::collections::BTreeMap;
use std::rc::Rc;

pub type Name = Rc<[u8]>;

/// The part of an inode that the tree is made of.
#[derive(Clone, Default)]
pub struct Vertex {
    /// How many entries of the log it reflects.
    applied: usize,
    pub kind: Option<Kind>,
    pub is_alive: bool,
    pub links: u32,
    pub parent_or_device: u64,
    pub names: BTreeMap<Name, Child>,
    subdirectories: u32,
    /// What the current walk has found: how many names it has, and the first of them.
    pub times_named: u32,
    pub found_at: Option<(u64, Name)>,
    /// It has been given a name in lost+found.
    pub adopted: bool,
}

impl Vertex {
    /// Applies the entries up to the end of `epoch`.
    pub fn advance(&mut self, inode: &Inode, epoch: Epoch) {
        while let Some(entry) = self.next_entry(inode, epoch) {
            self.apply(entry);
        }
    }

    /// The first entry that it does not reflect, if `epoch` sees that.
    pub fn next_entry<'a>(&self, inode: &'a Inode, epoch: Epoch) -> Option<&'a Entry> {
        inode.log.entries.get(self.applied).filter(|entry| entry.epoch <= epoch)
    }

    /// Puts `entry` in the log at the point reached, so that later epochs see it too.
    pub fn amend(&mut self, inode: &mut Inode, entry: Entry) {
        self.apply(&entry);
        inode.log.entries.insert(self.applied - 1, entry);
        inode.rewrite = true;
    }

    pub fn apply(&mut self, entry: &Entry) {
        self.applied += 1;
        let (links, parent_or_device) = match entry.change() {
            Some(Change::Born(born)) => {
                self.kind = Kind::from_mode(born.mode.get());
                (born.links, born.parent_or_device)
            }
            Some(Change::Attributes(all)) => (all.links, all.parent_or_device),
            Some(Change::Links(links)) => (links.links, links.parent_or_device),
            Some(Change::AddName(name, child)) => {
                let replaced = self.names.insert(name.into(), child);
                return self.count_subdirectories(Some(child), replaced);
            }
            Some(Change::RemoveName(name)) => {
                let removed = self.names.remove(name);
                return self.count_subdirectories(None, removed);
            }
            _ => return,
        };
        (self.links, self.parent_or_device) = (links.get(), parent_or_device.get());
        self.is_alive = self.links > 0;
    }

    fn count_subdirectories(&mut self, added: Option<Child>, removed: Option<Child>) {
        let count =
            |child: Option<Child>| u32::from(child.is_some_and(|it| it.kind == Kind::Directory));
        self.subdirectories = self.subdirectories + count(added) - count(removed);
        self.links = self.links.saturating_add(count(added)).saturating_sub(count(removed));
    }

    pub fn is_directory(&self) -> bool {
        self.kind == Some(Kind::Directory)
    }

    /// The link count that its log gives it. One that may be `cleaned_in_part` gives a directory none.
    pub fn logged_links(&self, cleaned_in_part: bool) -> u32 {
        if cleaned_in_part && self.is_directory() { self.links_as_directory() } else { self.links }
    }

    /// The link count that its names call for.
    pub fn links_as_directory(&self) -> u32 {
        2 + self.subdirectories
    }

    /// The link count and parent that the walk has found for it.
    pub fn expected(&self, ino: u64) -> (u32, u64) {
        if !self.is_directory() {
            return (self.times_named, self.parent_or_device);
        }
        (self.links_as_directory(), self.found_at.as_ref().map_or(ino, |&(parent, _)| parent))
    }
}

/// Only the inbox, which is a regular file, may have the name that hides it.
pub fn is_reserved(directory: u64, name: &[u8], kind: Kind) -> bool {
    directory == ROOT_INO && name == SNAPSHOTS_DIR && kind != Kind::File
}

/// Whether it is a name that lost+found could have given to the inode.
pub fn is_adoptive_name(name: &[u8], ino: u64) -> bool {
    name.split(|&byte| byte == b'.').next() == Some(format!("#{ino}").as_bytes())
}
