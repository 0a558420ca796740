//! Everything that a user can see of a pool, as a value that can be compared.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;

use pmfs_core::{Errno, Files, Kind, Node, PAGE_SIZE, Pool, SNAPSHOTS_DIR, Stat};

pub type Page = Rc<[u8]>;
pub const PAGE: u64 = PAGE_SIZE as u64;
pub static ZEROS: [u8; PAGE_SIZE] = [0; PAGE_SIZE];

/// Smaller files are read whole. Larger ones are sparse, and read where they say they have data.
const READ_WHOLE: u64 = 2 << 20;

#[derive(Clone, PartialEq, Eq)]
pub struct Entry {
    /// In a snapshot the inode number is left out; the generation still tells the inodes apart.
    pub stat: Stat,
    pub target: Vec<u8>,
    pub xattrs: BTreeMap<String, Vec<u8>>,
    /// The pages that are not all zeros.
    pub pages: BTreeMap<u64, Page>,
}

impl Entry {
    pub fn page(&self, number: u64) -> &[u8] {
        self.pages.get(&number).map_or(&ZEROS, |page| page)
    }

    pub fn read(pool: &Pool, node: Node) -> Result<Self, Errno> {
        let mut stat = pool.stat(node)?;
        if node.in_snapshot() {
            stat.node.ino = 0;
        }
        let mut xattrs = BTreeMap::new();
        for name in pool.list_xattrs(node)? {
            xattrs.insert(text(&name), pool.get_xattr(node, &name)?);
        }
        let target = if stat.kind == Kind::Symlink { pool.read_link(node)? } else { Vec::new() };
        let pages = if stat.kind == Kind::File { pages(pool, node, stat.size)? } else { [].into() };
        Ok(Self { stat, target, xattrs, pages })
    }

    fn difference(&self, found: &Self) -> String {
        if self.stat != found.stat {
            return format!("expected {:?}\n      found {:?}", self.stat, found.stat);
        }
        let numbers = self.pages.keys().chain(found.pages.keys());
        if let Some(&number) = numbers.filter(|&&n| self.page(n) != found.page(n)).min() {
            let (expected, found) = (self.page(number), found.page(number));
            let at = expected.iter().zip(found).take_while(|(a, b)| a == b).count();
            let (offset, expected, found) = (number * PAGE + at as u64, expected[at], found[at]);
            return format!("byte {offset} is {found}, not {expected}");
        }
        let sizes = |entry: &Self| -> Vec<_> {
            entry.xattrs.iter().map(|(name, value)| (name.clone(), value.len())).collect()
        };
        format!(
            "link target or xattrs differ: expected {:?}, found {:?}",
            sizes(self),
            sizes(found)
        )
    }
}

/// Each path and what is there.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Tree(pub BTreeMap<String, Rc<Entry>>);

impl Tree {
    /// Reads the whole pool, snapshots included.
    pub fn observe(pool: &Pool) -> Result<Self, String> {
        let mut tree = Self::default();
        tree.walk(pool, String::new(), Node::ROOT)?;
        for snapshot in pool.snapshots() {
            let path = format!(".snapshots/{}", text(&snapshot.name));
            let root = pool
                .lookup(Node::ROOT, SNAPSHOTS_DIR)
                .and_then(|(dir, _)| pool.lookup(dir, &snapshot.name));
            let (root, _) = root.map_err(|error| format!("cannot find {path:?}: {error}"))?;
            tree.walk(pool, path, root)?;
        }
        Ok(tree)
    }

    pub fn walk(&mut self, pool: &Pool, path: String, node: Node) -> Result<(), String> {
        let failed = |error: Errno| format!("cannot read {path:?}: {error}");
        let entry = Entry::read(pool, node).map_err(failed)?;
        if entry.stat.kind == Kind::Directory && !path.starts_with('#') {
            let mut children = Vec::new();
            let listed = pool.read_dir(node, 0, &mut |child| {
                children.push((child.name.to_vec(), child.node, child.kind));
                true
            });
            listed.map_err(failed)?;
            for (name, child, kind) in children {
                let path = join(&path, &text(&name));
                let parent = || pool.lookup(child, b"..").map(|(parent, _)| parent.ino);
                if pool.lookup(node, &name) != Ok((child, kind))
                    || (kind == Kind::Directory && parent() != Ok(node.ino))
                    || self.0.contains_key(&path)
                {
                    return Err(format!("lookup and read_dir disagree about {path:?}"));
                }
                self.walk(pool, path, child)?;
            }
        }
        self.0.insert(path, Rc::new(entry));
        Ok(())
    }

    /// Says how `found` differs, if it does.
    pub fn compare(&self, found: &Self) -> Result<(), String> {
        if self == found {
            return Ok(());
        }
        let paths: BTreeSet<_> = self.0.keys().chain(found.0.keys()).collect();
        let differences = paths.into_iter().filter_map(|path| {
            let difference = match (self.0.get(path), found.0.get(path)) {
                (expected, found) if expected == found => return None,
                (Some(expected), Some(found)) => expected.difference(found),
                (Some(_), None) => "is missing".to_owned(),
                (None, _) => "should not exist".to_owned(),
            };
            Some(format!("\n    {path:?}: {difference}"))
        });
        Err(differences.take(4).collect())
    }
}

pub fn join(dir: &str, name: &str) -> String {
    if dir.is_empty() { name.to_owned() } else { [dir, name].join("/") }
}

/// The ranges that `SEEK_DATA` and `SEEK_HOLE` report.
pub fn data_ranges(pool: &Pool, node: Node) -> Result<Vec<Range<u64>>, Errno> {
    let mut ranges: Vec<Range<u64>> = Vec::new();
    loop {
        match pool.seek_data(node, ranges.last().map_or(0, |range| range.end)) {
            Ok(start) => ranges.push(start..pool.seek_hole(node, start)?.max(start + 1)),
            Err(Errno(libc::ENXIO)) => return Ok(ranges),
            Err(error) => return Err(error),
        }
    }
}

fn pages(pool: &Pool, node: Node, size: u64) -> Result<BTreeMap<u64, Page>, Errno> {
    let whole = std::iter::once(0..size);
    let ranges = if size <= READ_WHOLE { whole.collect() } else { data_ranges(pool, node)? };
    let mut pages = BTreeMap::new();
    for number in ranges.into_iter().flat_map(|range| range.start / PAGE..range.end.div_ceil(PAGE))
    {
        // Not zeros, so that a read which skips a hole is noticed.
        let mut page = [0xEE; PAGE_SIZE];
        // As a mount does, since the file may be mapped.
        let len = pool.with_atime(pmfs_core::Atime::Never).read(node, number * PAGE, &mut page)?;
        page[len..].copy_from_slice(&ZEROS[len..]);
        if page != ZEROS {
            pages.insert(number, Page::from(&page[..]));
        }
    }
    Ok(pages)
}

fn text(name: &[u8]) -> String {
    String::from_utf8_lossy(name).into_owned()
}
