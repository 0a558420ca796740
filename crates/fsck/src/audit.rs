//! Proves snapshots sound by looking only at what changed since the one before.
//!
//! It reports nothing and repairs nothing: a tree that it passes is one in which a walk would find
//! nothing to do, and any other is left to the walk.

use crate::entry::{Change, Child};
use crate::inode::{Inode, Inodes};
use crate::namespace::{Vertex, is_adoptive_name, is_reserved};
use pmfs_core::Kind;
use pmfs_core::format::{Epoch, ROOT_INO};
use std::collections::{BTreeMap, BTreeSet, HashMap};

pub struct Audit<'a> {
    vertices: BTreeMap<u64, Vertex>,
    census: Census<'a>,
    /// The parent that each directory had in the last sound tree.
    parents: HashMap<u64, u64>,
    cleaned_in_part: bool,
    /// How many entries and inodes it has looked at.
    pub steps: usize,
}

impl<'a> Audit<'a> {
    /// Starts from `vertices`, and takes nothing about them on trust.
    pub fn new(
        inodes: &'a Inodes,
        vertices: BTreeMap<u64, Vertex>,
        cleaned_in_part: bool,
    ) -> Audit<'a> {
        let suspects = vertices.keys().copied().collect();
        let mut census = Census { inodes, tallies: HashMap::new(), misfits: 0, suspects };
        for (&ino, vertex) in vertices.iter().filter(|(_, vertex)| vertex.is_alive) {
            census.count_all(ino, vertex, 1);
        }
        Audit { vertices, census, parents: HashMap::new(), cleaned_in_part, steps: 0 }
    }

    /// Moves on to the tree of `epoch`, in which the logs of `changed` have grown, and tells
    /// whether it is sound. After one that is not, the audit is of no further use.
    pub fn passes(&mut self, epoch: Epoch, changed: &[u64]) -> bool {
        changed.iter().for_each(|&ino| self.advance(ino, epoch));
        let suspects = std::mem::take(&mut self.census.suspects);
        self.steps += suspects.len();
        self.census.misfits == 0
            && self.vertices[&ROOT_INO].is_alive
            && suspects.iter().all(|&ino| self.has_right_links(ino))
            && self.all_reach_the_root(&suspects)
    }

    fn advance(&mut self, ino: u64, epoch: Epoch) {
        let inode = &self.census.inodes[&ino];
        let vertex = self.vertices.entry(ino).or_default();
        self.census.suspects.insert(ino);
        while let Some(entry) = vertex.next_entry(inode, epoch) {
            self.steps += 1;
            let was_alive = vertex.is_alive;
            match entry.change() {
                Some(Change::AddName(name, _) | Change::RemoveName(name)) if was_alive => {
                    self.census.count(ino, vertex, name, -1);
                    vertex.apply(entry);
                    self.census.count(ino, vertex, name, 1);
                }
                _ => vertex.apply(entry),
            }
            if vertex.is_alive != was_alive {
                self.census.count_all(ino, vertex, if was_alive { -1 } else { 1 });
            }
        }
    }

    fn has_right_links(&self, ino: u64) -> bool {
        let vertex = &self.vertices[&ino];
        let Tally { names, directories } =
            self.census.tallies.get(&ino).copied().unwrap_or_default();
        if !vertex.is_alive {
            return names == 0;
        } else if !vertex.is_directory() {
            return names == vertex.links.into();
        }
        let parent = if ino == ROOT_INO { Some(ino) } else { (names == 1).then_some(directories) };
        parent == Some(vertex.parent_or_device)
            && vertex.logged_links(self.cleaned_in_part) == vertex.links_as_directory()
    }

    /// A cycle holds a directory that has moved, or else nothing but new ones. So the search goes
    /// from the first kind up to the root, but from the second only up to an older directory.
    fn all_reach_the_root(&mut self, suspects: &BTreeSet<u64>) -> bool {
        let (mut moved, mut new) = (Vec::new(), Vec::new());
        for &ino in suspects {
            let vertex = &self.vertices[&ino];
            if vertex.is_alive && vertex.is_directory() {
                match self.parents.insert(ino, vertex.parent_or_device) {
                    None => new.push(ino),
                    Some(parent) if parent != vertex.parent_or_device => moved.push(ino),
                    Some(_) => {}
                }
            }
        }
        let is_older = |ino| new.binary_search(&ino).is_err();
        let mut climbed = HashMap::new();
        let all_reach = moved.iter().all(|&ino| self.climb(ino, &mut climbed, |_| false))
            && new.iter().all(|&ino| self.climb(ino, &mut climbed, is_older));
        self.steps += climbed.len();
        all_reach
    }

    /// Whether the way up from `start` gets to the root, to a goal or to the way of an earlier
    /// climb before it meets itself. `climbed` has the start of the climb that passed each inode.
    fn climb(
        &self,
        start: u64,
        climbed: &mut HashMap<u64, u64>,
        is_goal: impl Fn(u64) -> bool,
    ) -> bool {
        let mut ino = start;
        while ino != ROOT_INO && !is_goal(ino) {
            if let Some(&earlier) = climbed.get(&ino) {
                return earlier != start;
            }
            climbed.insert(ino, start);
            ino = self.vertices[&ino].parent_or_device;
        }
        true
    }
}

/// The names in all living directories, counted by what they lead to.
struct Census<'a> {
    inodes: &'a Inodes,
    tallies: HashMap<u64, Tally>,
    /// How many names are wrong in any tree that holds them.
    misfits: i64,
    /// The inodes whose log or tally has changed since the last sound tree.
    suspects: BTreeSet<u64>,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    names: i64,
    /// The XOR of the directories that hold them: with one name, its directory.
    directories: u64,
}

impl Census<'_> {
    /// Counts the name in (`sign` 1) or out (-1), if the directory has it.
    fn count(&mut self, ino: u64, directory: &Vertex, name: &[u8], sign: i64) {
        let Some(&child) = directory.names.get(name) else { return };
        let inode = self.inodes.get(&child.ino);
        if is_reserved(ino, name, child.kind)
            || !inode.is_some_and(|inode| fits(name, child, inode))
        {
            self.misfits += sign;
            return;
        }
        let tally = self.tallies.entry(child.ino).or_default();
        tally.names += sign;
        tally.directories ^= ino;
        self.suspects.insert(child.ino);
    }

    fn count_all(&mut self, ino: u64, directory: &Vertex, sign: i64) {
        directory.names.keys().for_each(|name| self.count(ino, directory, name, sign));
    }
}

/// Whether the name may lead to `inode` while that lives.
fn fits(name: &[u8], child: Child, inode: &Inode) -> bool {
    child.generation == inode.generation
        && Some(child.kind) == inode.kind()
        && (!inode.salvaged || child.kind == Kind::Directory || is_adoptive_name(name, child.ino))
}
