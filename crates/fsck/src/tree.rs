//! Checks the tree of each snapshot, oldest first, and then that of the present. A snapshot is
//! walked only if the [`Audit`] cannot pass it, or the report needs a path from it.
//!
//! A remedy is an entry put into a log in the epoch being walked. Later trees inherit it, so a
//! problem is reported once, in the first tree that has it.

use crate::ProblemKind;
use crate::audit::Audit;
use crate::entry::{Child, Entry};
use crate::findings::Remedy;
use crate::namespace::{Name, Vertex, is_adoptive_name, is_reserved};
use crate::survey::{Meter, Survey};
use crate::view::{self, View};
use pmfs_core::format::{Epoch, LINE_SIZE, ROOT_INO, feature};
use pmfs_core::raw::Volume;
use pmfs_core::{Escaped, Kind};
use std::collections::{BTreeMap, HashSet};

const LOST_AND_FOUND: &str = "lost+found";
/// A reported path is cut after this many names.
const MAX_DEPTH: usize = 128;
/// The progress that one entry or inode of a snapshot stands for.
const STEP_BYTES: usize = LINE_SIZE;

struct Tree<'a> {
    survey: &'a mut Survey,
    volume: &'a Volume,
    vertices: BTreeMap<u64, Vertex>,
    epoch: Epoch,
    /// The path of the tree's root.
    prefix: String,
    /// How many problems were found before any tree was walked, and so came without a path.
    pathless: usize,
}

/// Returns how many inodes the present tree has, and how many of them are directories.
pub fn check(survey: &mut Survey, volume: &Volume, meter: &mut Meter<'_>) -> (u64, u64) {
    let views = view::all(survey);
    let vertices = survey.inodes.keys().map(|&ino| (ino, Vertex::default())).collect();
    let pathless = survey.findings.problems.len();
    let mut tree =
        Tree { survey, volume, vertices, epoch: Epoch::FIRST, prefix: String::new(), pathless };

    let mut rest = &views[..];
    while let Some((_present, snapshots)) = rest.split_last() {
        let sound = tree.audit(snapshots, meter);
        // The next tree may be the one in which an inode with a problem loses its name.
        let first = if pathless > 0 { sound.saturating_sub(1) } else { sound };
        for (index, view) in rest[..=sound].iter().enumerate().skip(first) {
            tree.check_view(view);
            if index < snapshots.len() {
                meter.add(tree.vertices.len() * STEP_BYTES);
            }
        }
        rest = &rest[sound + 1..];
    }
    let alive = || tree.vertices.values().filter(|vertex| vertex.is_alive);
    (alive().count() as u64, alive().filter(|vertex| vertex.is_directory()).count() as u64)
}

impl Tree<'_> {
    /// How many of the next `snapshots` in a row need no walk.
    fn audit(&self, snapshots: &[View], meter: &mut Meter<'_>) -> usize {
        let mut audit = None;
        let passes = |view: &&View| {
            let start = || {
                Audit::new(&self.survey.inodes, self.vertices.clone(), self.is_cleaned_in_part())
            };
            let audit = audit.get_or_insert_with(start);
            let passes = audit.passes(view.epoch, &view.changed);
            meter.add(std::mem::take(&mut audit.steps) * STEP_BYTES);
            passes
        };
        snapshots.iter().take_while(|view| !view.names_a_problem).take_while(passes).count()
    }

    /// Walks one whole tree, and puts it right.
    fn check_view(&mut self, view: &View) {
        self.epoch = view.epoch;
        self.prefix.clone_from(&view.prefix);
        for (vertex, inode) in self.vertices.values_mut().zip(self.survey.inodes.values()) {
            vertex.advance(inode, view.epoch);
            (vertex.times_named, vertex.found_at) = (u32::from(inode.slot.ino == ROOT_INO), None);
        }
        self.walk(ROOT_INO);
        self.name_problems();
        self.adopt_orphans();
        self.name_problems();
        self.check_links();
    }

    fn vertex(&mut self, ino: u64) -> &mut Vertex {
        self.vertices.entry(ino).or_default()
    }

    fn amend(&mut self, ino: u64, entry: Entry) {
        if let Some(inode) = self.survey.inodes.get_mut(&ino) {
            self.vertices.entry(ino).or_default().amend(inode, entry);
        }
    }

    /// Follows every name below `top`, and takes away those that cannot stay.
    fn walk(&mut self, top: u64) {
        let mut directories = vec![top];
        while let Some(directory) = directories.pop() {
            let names = std::mem::take(&mut self.vertex(directory).names);
            let follow = |(name, &child)| self.follow(directory, name, child, &mut directories);
            let remedies: Vec<_> = names.iter().filter_map(follow).collect();
            self.vertex(directory).names = names;
            remedies.into_iter().for_each(|entry| self.amend(directory, entry));
        }
    }

    /// Counts one name, and returns the entry that puts it right if it is wrong.
    fn follow(
        &mut self,
        parent: u64,
        name: &Name,
        child: Child,
        next: &mut Vec<u64>,
    ) -> Option<Entry> {
        let epoch = self.epoch;
        let removal = || Some(Entry::remove_name(epoch, name));
        let inode =
            self.survey.inodes.get(&child.ino).filter(|it| it.generation == child.generation);
        let Some((inode, vertex)) = inode.zip(self.vertices.get_mut(&child.ino)) else {
            self.report_name(parent, name, "its inode is lost", Remedy::Salvage("remove the name"));
            return removal();
        };
        let Some(kind) = vertex.kind.filter(|_| vertex.is_alive) else {
            // What a snapshot's lost+found holds may since have been deleted.
            if !vertex.adopted {
                self.report_name(
                    parent,
                    name,
                    "its inode is gone",
                    Remedy::Salvage("remove the name"),
                );
            }
            return removal();
        };
        if is_reserved(parent, name, kind) {
            self.report_name(parent, name, "the name is reserved", Remedy::Rewrite("remove it"));
            return removal();
        } else if kind == Kind::Directory && vertex.times_named > 0 {
            let what = "the directory has another name, or lies within itself";
            self.report_name(parent, name, what, Remedy::Rewrite("remove this name"));
            return removal();
        }
        vertex.found_at.get_or_insert_with(|| (parent, name.clone()));
        if inode.salvaged && kind != Kind::Directory && !is_adoptive_name(name, child.ino) {
            return removal();
        }
        vertex.times_named += 1;
        next.extend((kind == Kind::Directory).then_some(child.ino));
        (kind != child.kind).then(|| {
            let what = "the name is for another kind of inode";
            self.report_name(parent, name, what, Remedy::Rewrite("correct it"));
            Entry::add_name(epoch, name, Child { kind, ..child })
        })
    }

    /// Gives a name to whatever is alive and has none.
    fn adopt_orphans(&mut self) {
        let is_orphan = |vertex: &Vertex| vertex.is_alive && vertex.times_named == 0;
        let orphans = || self.vertices.iter().filter(|(_, vertex)| is_orphan(vertex));
        let children = orphans().flat_map(|(_, vertex)| vertex.names.values());
        let below_others: HashSet<_> = children.map(|child| child.ino).collect();
        // The tops of lost subtrees come first, and bring the rest with them.
        let mut orphans: Vec<_> =
            orphans().map(|(&ino, vertex)| (ino, vertex.is_directory())).collect();
        orphans.sort_by_key(|&(ino, is_directory)| (!is_directory, below_others.contains(&ino)));

        for (ino, _) in orphans {
            if is_orphan(&self.vertices[&ino]) {
                let (home, was_named) =
                    (self.lost_and_found(), self.vertices[&ino].found_at.is_some());
                self.give_name(home, &format!("#{ino}"), ino);
                if !was_named {
                    self.report(ino, "it had no name".into(), Remedy::Rewrite("give it this one"));
                }
                self.vertex(ino).adopted = true;
                self.walk(ino);
            }
        }
    }

    /// Finds or makes the directory for orphans. With no room for one, the root has to do.
    fn lost_and_found(&mut self) -> u64 {
        let names = &self.vertices[&ROOT_INO].names;
        let present = variants(LOST_AND_FOUND).map_while(|name| names.get(name.as_bytes()));
        if let Some(found) = present.into_iter().find(|child| child.kind == Kind::Directory) {
            return found.ino;
        }
        let Some(ino) = self.survey.create_inode(self.volume) else { return ROOT_INO };
        self.amend(ino, Entry::born(self.epoch, Kind::Directory));
        self.give_name(ROOT_INO, LOST_AND_FOUND, ino);
        ino
    }

    fn give_name(&mut self, directory: u64, wanted: &str, ino: u64) {
        let names = &self.vertices[&directory].names;
        let name = variants(wanted).find(|name| !names.contains_key(name.as_bytes()));
        let name = Name::from(name.unwrap_or_default().as_bytes());
        let kind = self.vertices[&ino].kind.unwrap_or(Kind::File);
        let child = Child { ino, generation: self.survey.inodes[&ino].generation, kind };
        self.amend(directory, Entry::add_name(self.epoch, &name, child));
        let vertex = self.vertex(ino);
        (vertex.times_named, vertex.found_at) = (1, Some((directory, name)));
    }

    fn is_cleaned_in_part(&self) -> bool {
        self.volume.superblock.required_features.get() & feature::PARTIAL_CLEANING != 0
    }

    fn check_links(&mut self) {
        let logged = |vertex: &Vertex| vertex.logged_links(self.is_cleaned_in_part());
        let alive = self.vertices.iter().filter(|(_, vertex)| vertex.is_alive);
        let claims =
            alive.map(|(&ino, it)| (ino, (logged(it), it.parent_or_device), it.expected(ino)));
        let wrong: Vec<_> = claims.filter(|(_, logged, found)| logged != found).collect();
        for (ino, logged, (links, parent)) in wrong {
            self.amend(ino, Entry::links(self.epoch, links, parent));
            let what = if logged.0 == links {
                format!("its parent is inode {parent}, not {}", logged.1)
            } else {
                format!("it has {links} links, not {}", logged.0)
            };
            if !self.vertices[&ino].adopted {
                self.report(ino, what, Remedy::Rewrite("correct it"));
            }
        }
    }

    fn report(&mut self, ino: u64, what: String, remedy: Remedy) {
        let path = self.path(ino, None);
        if let Some(problem) = self.survey.findings.add(ProblemKind::Tree, Some(ino), what, remedy)
        {
            problem.path = path;
        }
    }

    fn report_name(&mut self, parent: u64, name: &[u8], what: &str, remedy: Remedy) {
        let path = self.path(parent, Some(name));
        if let Some(problem) = self.survey.findings.add(ProblemKind::Tree, None, what, remedy) {
            problem.path = path;
        }
    }

    /// Gives each problem that came without one the newest path that its inode had by itself.
    fn name_problems(&mut self) {
        for index in 0..self.pathless {
            let problem = &self.survey.findings.problems[index];
            let is_adopted =
                |ino: &u64| self.vertices.get(ino).is_some_and(|vertex| vertex.adopted);
            let ino = problem.inode.filter(|ino| problem.path.is_none() || !is_adopted(ino));
            if let Some(path) = ino.and_then(|ino| self.path(ino, None)) {
                self.survey.findings.problems[index].path = Some(path);
            }
        }
    }

    /// The path by which the walk came to `ino`, followed by `last`.
    fn path(&self, mut ino: u64, last: Option<&[u8]>) -> Option<String> {
        let mut names = Vec::from_iter(last);
        while ino != ROOT_INO && names.len() < MAX_DEPTH {
            let (parent, name) = self.vertices.get(&ino)?.found_at.as_ref()?;
            names.push(name);
            ino = *parent;
        }
        let start = if ino == ROOT_INO { &self.prefix } else { "..." };
        let names: Vec<_> = names.iter().rev().map(|name| Escaped(name).to_string()).collect();
        Some(format!("{start}/{}", names.join("/")))
    }
}

/// `name`, `name.1`, `name.2` and so on.
fn variants(name: &str) -> impl Iterator<Item = String> {
    std::iter::once(name.to_string()).chain((1u64..).map(move |number| format!("{name}.{number}")))
}
