//! A small pool that holds every kind of structure.

use crate::contents::Contents;
use crate::image::{Image, devices, quiet};
use pmfs_core::format::MIN_CHUNK_SIZE;
use pmfs_core::*;
use pmfs_fsck::{ProblemKind, Report};

pub const PROTECTIONS: [Protection; 3] =
    [Protection::Checksums, Protection::Parity, Protection::Mirror];

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub protection: Protection,
    /// The pool was never closed, so it has no checkpoint.
    pub crashed: bool,
    pub members: usize,
    pub chunk_size: u64,
}

impl Shape {
    pub fn closed(protection: Protection) -> Shape {
        Shape { protection, crashed: false, members: 1, chunk_size: MIN_CHUNK_SIZE }
    }

    pub fn all() -> impl Iterator<Item = Shape> {
        let both = |closed| [closed, Shape { crashed: true, ..closed }];
        PROTECTIONS.map(Shape::closed).into_iter().flat_map(both)
    }

    /// A pool that `fill` has worked on.
    pub fn with(self, fill: impl FnOnce(&Pool)) -> Sample {
        let mut contents = None;
        let image = self.image(|pool| {
            fill(pool);
            contents = Some(Contents::of(pool));
        });
        Sample { image, contents: contents.unwrap() }
    }

    /// The same without its contents, which repeat the whole tree for each snapshot.
    pub fn image(self, fill: impl FnOnce(&Pool)) -> Image {
        let chunks = if self.chunk_size == MIN_CHUNK_SIZE { 24 } else { 8 };
        let chunks = if self.protection == Protection::Mirror { 2 * chunks } else { chunks };
        let size = chunks * self.chunk_size as usize / self.members;
        let members: Vec<_> = (0..self.members).map(|_| Memory::new(size)).collect();
        let options = FormatOptions {
            protection: self.protection,
            chunk_size: Some(self.chunk_size),
            lanes: Some(4),
            seed: Some(7),
            label: "sample".into(),
            ..FormatOptions::default()
        };
        Pool::format(&devices(&members), &options).unwrap();
        let pool = Pool::open(&devices(&members), &quiet()).unwrap();
        fill(&pool);
        if self.crashed {
            pool.abandon()
        } else {
            pool.close().unwrap()
        }
        drop(pool);
        Image::of(members)
    }

    pub fn sample(self) -> Sample {
        self.with(fill)
    }
}

pub struct Sample {
    pub image: Image,
    pub contents: Contents,
}

impl Sample {
    pub fn ino(&self, path: &str) -> u64 {
        self.contents.node(path).ino
    }

    /// Repairs the pool. Afterwards nothing is wrong but lost file data, no path leads to a wrong
    /// byte, and the pool takes writes.
    pub fn repair_and_verify(&self) -> (Report, Contents) {
        let (report, contents) = repair_and_use(&self.image);
        contents.assert_no_wrong_byte(&self.contents);
        (report, contents)
    }
}

/// The same, for a pool whose right contents nobody knows.
pub fn repair_and_use(image: &Image) -> (Report, Contents) {
    let is_consistent = |report: &Report| {
        report
            .problems
            .iter()
            .all(|problem| problem.kind == ProblemKind::Data && problem.loses_data)
    };
    let (report, after) = (image.repair(), image.check());
    assert!(is_consistent(&after), "after\n{report}\nthere remains\n{after}");
    assert_eq!(report.status.exit_code() == 4, !after.is_clean(), "{report}");

    let pool = image.open().unwrap_or_else(|error| panic!("after\n{report}\n{error}"));
    assert_eq!(pool.info().read_only_reason, None, "after\n{report}");
    let contents = Contents::of(&pool);
    assert_eq!(
        contents.errors(),
        if after.is_clean() { vec![] } else { contents.lost_files() },
        "{report}"
    );
    file(&pool, "/written after the repair", 3 * PAGE_SIZE);
    drop(pool);
    let last = image.check();
    assert!(is_consistent(&last), "after\n{report}\nand a write there is\n{last}");
    (report, contents)
}

pub fn pattern(seed: &str, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(crc32c::crc32c(seed.as_bytes()).into()).fill(&mut bytes);
    bytes
}

pub fn find(pool: &Pool, path: &str) -> Node {
    let names = path.split('/').filter(|name| !name.is_empty());
    names.fold(Node::ROOT, |directory, name| pool.lookup(directory, name.as_bytes()).unwrap().0)
}

pub fn split<'a>(pool: &Pool, path: &'a str) -> (Node, &'a [u8]) {
    let (directory, name) = path.rsplit_once('/').unwrap();
    (find(pool, directory), name.as_bytes())
}

pub fn file(pool: &Pool, path: &str, len: usize) -> Node {
    let (parent, name) = split(pool, path);
    pool.create_with(parent, name, &NewInode::new(Kind::File, 0o644), &pattern(path, len))
        .unwrap()
        .node
}

pub fn directory(pool: &Pool, path: &str) -> Node {
    let (parent, name) = split(pool, path);
    pool.create(parent, name, &NewInode::new(Kind::Directory, 0o755)).unwrap().node
}

pub fn write(pool: &Pool, node: Node, offset: usize, len: usize) {
    let bytes = pattern(&format!("{offset} {len}"), len);
    pool.write(node, offset as u64, &bytes, WriteFlags::default()).unwrap();
}

fn fill(pool: &Pool) {
    let docs = directory(pool, "/docs");
    directory(pool, "/docs/drafts");
    directory(pool, "/docs/drafts/old");
    file(pool, "/docs/drafts/old/letter", 5000);
    let tiny = file(pool, "/docs/tiny", 40);
    pool.link(tiny, Node::ROOT, b"tiny again").unwrap();
    let symlink = NewInode { target: b"docs/tiny", ..NewInode::new(Kind::Symlink, 0o777) };
    pool.create(Node::ROOT, b"symlink", &symlink).unwrap();
    let device = NewInode { rdev: 259, ..NewInode::new(Kind::CharDevice, 0o600) };
    pool.create(Node::ROOT, b"device", &device).unwrap();
    let large = file(pool, "/large", 80 * PAGE_SIZE + 123);
    let sparse = file(pool, "/sparse", 0);
    write(pool, sparse, 9 * PAGE_SIZE, PAGE_SIZE);
    pool.allocate(sparse, 0, 2 * PAGE_SIZE as u64, Allocate::Reserve { keep_size: true }).unwrap();
    pool.set_xattr(docs, b"user.long", &pattern("value", 1500), SetXattr::Any, false).unwrap();
    file(pool, "/doomed", 2 * PAGE_SIZE);

    pool.create_snapshot(b"before").unwrap();
    pool.unlink(Node::ROOT, b"doomed").unwrap();
    write(pool, large, 3 * PAGE_SIZE, 2 * PAGE_SIZE);
    write(pool, large, 100, 200);
    pool.copy_range(large, 8 * PAGE_SIZE as u64, file(pool, "/clone", 0), 0, 4 * PAGE_SIZE as u64)
        .unwrap();
    pool.rename(Node::ROOT, b"sparse", docs, b"moved", Rename::Replace).unwrap();
    // Enough for a second slot group, and for a log of several segments.
    directory(pool, "/many");
    (0..125).for_each(|number| _ = file(pool, &format!("/many/{number}"), number % 7));
    let cleaned = file(pool, "/cleaned", PAGE_SIZE);
    (0..10).for_each(|number| write(pool, cleaned, number * 700, 100));
    pool.clean_log(cleaned).unwrap();
    pool.set_attributes(cleaned, &SetAttributes { size: Some(6000), ..SetAttributes::default() })
        .unwrap();
}
