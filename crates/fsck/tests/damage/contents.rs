//! Everything that a reader can get out of a pool, errors included.

use pmfs_core::*;
use std::collections::{BTreeMap, HashSet};

/// A forged size must not keep the test reading for ever.
const MAX_PAGES: u64 = 600;

pub struct Contents(pub BTreeMap<String, Result<Item>>);

#[derive(PartialEq)]
pub struct Item {
    pub stat: Stat,
    names: Vec<(Vec<u8>, Node)>,
    xattrs: Vec<(Vec<u8>, Vec<u8>)>,
    pub pages: Vec<Result<Vec<u8>>>,
}

impl Item {
    fn read(pool: &Pool, node: Node) -> Result<Item> {
        let stat = pool.stat(node)?;
        let (mut names, mut pages, mut xattrs) = (Vec::new(), Vec::new(), Vec::new());
        let page = |index: u64| {
            let mut bytes = vec![0; PAGE_SIZE];
            let len = pool.read(node, index * PAGE_SIZE as u64, &mut bytes)?;
            bytes.truncate(len);
            Ok(bytes)
        };
        match stat.kind {
            Kind::File => {
                pages.extend((0..stat.size.div_ceil(PAGE_SIZE as u64).min(MAX_PAGES)).map(page))
            }
            Kind::Symlink => pages.push(pool.read_link(node)),
            Kind::Directory => pool.read_dir(node, 0, &mut |entry| {
                names.push((entry.name.to_vec(), entry.node));
                true
            })?,
            _ => {}
        }
        for name in pool.list_xattrs(node)? {
            xattrs.push((name.clone(), pool.get_xattr(node, &name)?));
        }
        Ok(Item { stat, names, xattrs, pages })
    }

    /// The indexes of the pages that cannot be read.
    pub fn lost_pages(&self) -> Vec<usize> {
        (0..self.pages.len()).filter(|&index| self.pages[index].is_err()).collect()
    }

    fn has_only_right_bytes(&self, right: &Item) -> bool {
        self.pages.len() == right.pages.len()
            && self
                .pages
                .iter()
                .zip(&right.pages)
                .all(|(page, right)| page.is_err() || page == right)
    }
}

impl Contents {
    pub fn of(pool: &Pool) -> Contents {
        let mut pending = vec![(String::new(), Node::ROOT)];
        let (mut items, mut directories) = (BTreeMap::new(), HashSet::new());
        for snapshot in pool.snapshots() {
            let path = format!("/.snapshots/{}", Escaped(&snapshot.name));
            let all = pool.lookup(Node::ROOT, SNAPSHOTS_DIR);
            match all.and_then(|(all, _)| pool.lookup(all, &snapshot.name)) {
                Ok((root, _)) => pending.push((path, root)),
                Err(errno) => _ = items.insert(path, Err(errno)),
            }
        }
        while let Some((path, node)) = pending.pop() {
            let item = Item::read(pool, node);
            for (name, child) in
                item.iter().filter(|_| directories.insert(node)).flat_map(|it| &it.names)
            {
                pending.push((format!("{path}/{}", Escaped(name)), *child));
            }
            items.insert(path, item);
        }
        Contents(items)
    }

    #[track_caller]
    pub fn item(&self, path: &str) -> &Item {
        let item = self.0.get(path).unwrap_or_else(|| panic!("no {path} in {:?}", self.0.keys()));
        item.as_ref().unwrap()
    }

    pub fn node(&self, path: &str) -> Node {
        self.item(path).stat.node
    }

    fn paths(&self, wanted: impl Fn(&Result<Item>) -> bool) -> Vec<&str> {
        self.0.iter().filter(|(_, item)| wanted(item)).map(|(path, _)| &path[..]).collect()
    }

    /// The files of which only some pages can be read.
    pub fn lost_files(&self) -> Vec<&str> {
        self.paths(|item| item.as_ref().is_ok_and(|item| !item.lost_pages().is_empty()))
    }

    /// Every path that gives any error.
    pub fn errors(&self) -> Vec<&str> {
        self.paths(|item| item.as_ref().map_or(true, |item| !item.lost_pages().is_empty()))
    }

    #[track_caller]
    pub fn assert_is(&self, right: &Contents) {
        for path in self.0.keys().chain(right.0.keys()) {
            let error = self.0.get(path).map(|item| item.as_ref().map(Item::lost_pages));
            assert!(self.0.get(path) == right.0.get(path), "{path:?} differs: {error:?}");
        }
    }

    /// Whatever can be read is as it was, and nothing is missing without an error.
    #[track_caller]
    pub fn assert_is_right_or_fails(&self, right: &Contents) {
        for (path, item) in &self.0 {
            let (Ok(item), right) = (item, right.item(path)) else { continue };
            assert_eq!((item.stat, &item.names), (right.stat, &right.names), "{path:?}");
            assert!(item.xattrs == right.xattrs && item.has_only_right_bytes(right), "{path:?}");
        }
    }

    /// Names may have gone or moved, but none that remains leads to other bytes than before.
    #[track_caller]
    pub fn assert_no_wrong_byte(&self, right: &Contents) {
        for (path, item) in &self.0 {
            if let (Ok(item), Some(Ok(right))) = (item, right.0.get(path)) {
                assert!(item.has_only_right_bytes(right), "{path:?} has wrong bytes");
            }
        }
    }
}
