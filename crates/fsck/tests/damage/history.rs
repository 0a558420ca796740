//! Problems that begin after the first snapshot, and mostly end before the last.

use crate::anatomy::{Anatomy, Mirrored};
use crate::forgery::rename_to;
use crate::image::Image;
use crate::sample::*;
use pmfs_core::format::{AddName, Born, Header, Links, ROOT_INO, kind};
use pmfs_core::{Files, Kind, Node, Pool, Protection, Rename};

/// A pool with the snapshots 1 to 5. `/brief` and what it holds is only in 3. `/a/b` lies in
/// `/c` in 3 alone, and `/kept` has a second name there.
struct History {
    sample: Sample,
    anatomy: Anatomy,
}

fn fill(pool: &Pool) {
    let snapshot = |name: &str| pool.create_snapshot(name.as_bytes()).unwrap();
    let [a, _, _, c] = ["/a", "/a/b", "/a/b/below", "/c"].map(|path| directory(pool, path));
    let kept = file(pool, "/kept", 10);
    file(pool, "/a/b/below/early", 0);
    snapshot("1");
    snapshot("2");
    let [brief, inner] = ["/brief", "/brief/inner"].map(|path| directory(pool, path));
    file(pool, "/brief/inner/file", 5000);
    pool.rename(a, b"b", c, b"b", Rename::Replace).unwrap();
    pool.link(kept, c, b"kept again").unwrap();
    snapshot("3");
    pool.unlink(c, b"kept again").unwrap();
    pool.rename(c, b"b", a, b"b", Rename::Replace).unwrap();
    pool.unlink(inner, b"file").unwrap();
    pool.remove_dir(brief, b"inner").unwrap();
    pool.remove_dir(Node::ROOT, b"brief").unwrap();
    snapshot("4");
    snapshot("5");
}

impl History {
    fn new() -> History {
        let sample = Shape::closed(Protection::Checksums).with(fill);
        History { anatomy: Anatomy::of(&sample.image), sample }
    }

    fn image(&self) -> &Image {
        &self.sample.image
    }

    /// What has this path in snapshot 3, by the number that the logs know it by.
    fn node(&self, path: &str) -> Node {
        let node = self.sample.contents.node(&format!("/.snapshots/3{path}"));
        Node { ino: node.ino % (1 << pmfs_core::format::INO_BITS), ..node }
    }

    fn first(&self, path: &str, kind: u8) -> &Mirrored {
        self.anatomy.first(self.node(path).ino, kind)
    }

    fn name(&self, directory: &str, name: &str) -> &Mirrored {
        self.anatomy.name(self.node(directory).ino, name)
    }

    /// Checks that the report begins with these problems, and that a repair leaves a sound pool.
    #[track_caller]
    fn assert_finds(&self, expected: &[&str]) {
        let report = self.image().check();
        let text = report.to_string();
        assert!(report.problems.len() >= expected.len(), "{text}");
        for (line, expected) in text.lines().zip(expected) {
            assert!(line.starts_with(expected), "expected {expected} in\n{text}");
        }
        repair_and_use(self.image());
    }
}

#[test]
fn a_wrong_link_count_in_one_snapshot_is_noticed() {
    let it = History::new();
    it.first("/kept", kind::LINKS).forge(it.image(), |links: &mut Links| links.links = 3.into());
    it.assert_finds(&["/.snapshots/3/kept: it has 2 links, not 3"]);

    let it = History::new();
    it.first("/brief", kind::BORN).forge(it.image(), |born: &mut Born| born.links = 4.into());
    it.assert_finds(&["/.snapshots/3/brief: it has 3 links, not 5"]);
}

#[test]
fn a_wrong_parent_in_one_snapshot_is_noticed() {
    let it = History::new();
    let moved = it.first("/c/b", kind::LINKS);
    moved.forge(it.image(), |links: &mut Links| links.parent_or_device = ROOT_INO.into());
    it.assert_finds(&["/.snapshots/3/c/b: its parent is inode"]);
}

#[test]
fn a_name_that_outlives_its_inode_is_noticed_in_the_first_such_snapshot() {
    let it = History::new();
    let unlink = it.anatomy.entries_of(it.node("/kept").ino, kind::LINKS).last().unwrap();
    unlink.forge(it.image(), |links: &mut Links| links.links = 0.into());
    it.assert_finds(&["/.snapshots/4/kept: its inode is gone"]);
}

#[test]
fn a_name_of_another_kind_or_generation_in_one_snapshot_is_noticed() {
    let it = History::new();
    rename_to(it.name("/c", "kept again"), it.image(), it.node("/kept"), Kind::Fifo);
    it.assert_finds(&["/.snapshots/3/c/kept again: the name is for another kind"]);

    let it = History::new();
    it.name("/c", "kept again").forge(it.image(), |add: &mut AddName| add.generation += 1);
    it.assert_finds(&["/.snapshots/3/c/kept again: its inode is lost"]);
}

#[test]
fn an_inode_without_a_name_in_one_snapshot_is_noticed() {
    let it = History::new();
    let death = it.first("/brief/inner", kind::LINKS);
    let epoch = it.first("/brief/inner", kind::BORN).header().epoch;
    death.forge_at(it.image(), 0, |header: &mut Header| header.epoch = epoch);
    let removal = it.first("/brief/inner", kind::REMOVE_NAME);
    removal.forge_at(it.image(), 0, |header: &mut Header| header.epoch = epoch);
    it.assert_finds(&[
        "/.snapshots/3/brief/inner: its inode is gone",
        "/.snapshots/3/lost+found/#",
    ]);
}

/// In this cycle and the next, all names, link counts and parents agree.
#[test]
fn a_cycle_of_new_directories_in_one_snapshot_is_noticed() {
    let it = History::new();
    let (brief, inner) = (it.node("/brief"), it.node("/brief/inner"));
    let file = it.node("/brief/inner/file");
    rename_to(it.anatomy.name(ROOT_INO, "brief"), it.image(), file, Kind::File);
    rename_to(it.name("/brief/inner", "file"), it.image(), brief, Kind::Directory);
    let born = it.first("/brief", kind::BORN);
    born.forge(it.image(), |born: &mut Born| born.parent_or_device = inner.ino.into());
    it.assert_finds(&["/.snapshots/3/lost+found/#", "/.snapshots/3/lost+found/#"]);
}

#[test]
fn a_directory_that_moves_below_itself_in_one_snapshot_is_noticed() {
    let it = History::new();
    let (b, below) = (it.node("/c/b"), it.node("/c/b/below"));
    let early = it.node("/c/b/below/early");
    // The file and the directory swap names, and the file is as young as the move.
    let epoch = it.name("/c", "b").header().epoch;
    rename_to(it.name("/c", "b"), it.image(), early, Kind::File);
    rename_to(it.name("/c/b/below", "early"), it.image(), b, Kind::Directory);
    let forged = Anatomy::of(it.image());
    for entry in [forged.name(below.ino, "early"), forged.first(early.ino, kind::BORN)] {
        entry.forge_at(it.image(), 0, |header: &mut Header| header.epoch = epoch);
    }
    let moved = it.first("/c/b", kind::LINKS);
    moved.forge(it.image(), |links: &mut Links| links.parent_or_device = below.ino.into());
    it.assert_finds(&["/.snapshots/3/lost+found/#", "/.snapshots/3/lost+found/#"]);
}

#[test]
fn damage_to_a_deleted_file_is_named_by_the_last_snapshot_that_has_it() {
    let it = History::new();
    it.image().garble(it.anatomy.page(it.node("/brief/inner/file").ino, 0).address(), 8);
    it.assert_finds(&["/.snapshots/3/brief/inner/file: bytes 0..4096 are lost"]);
}

#[test]
fn damage_to_an_orphan_is_named_by_the_last_snapshot_in_which_it_had_a_name() {
    let it = History::new();
    let b = it.node("/c/b").ino;
    it.image().garble(it.anatomy.head(b).copies[0], 8);
    it.name("/c", "b").forge(it.image(), |add: &mut AddName| add.generation += 1);
    it.assert_finds(&["/.snapshots/2/a/b: one copy of its head is damaged"]);
}
