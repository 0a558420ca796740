//! A directory's names: a radix tree on a keyed hash.
//!
//! A name's key is its `readdir` cookie: the hash, and in the low bits a number that tells
//! colliding names apart.

use super::name_table::{COLLISIONS, Leaf, Name};
use crate::error::{Errno, Result, require};
use crate::format::{AddName, KIND_SHIFT, LINE_SIZE};
use crate::{Kind, Node};
use std::ops::ControlFlow;

const FORK_BITS: u32 = 4;
const LEAF_LIMIT: usize = 2048;

/// What a name leads to.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Child {
    kind_and_ino: u64,
    generation: u64,
}

impl Child {
    #[inline]
    pub fn new(node: Node, kind: Kind) -> Child {
        Child { kind_and_ino: (kind as u64) << KIND_SHIFT | node.ino, generation: node.generation }
    }

    #[inline]
    pub fn node(self) -> Node {
        Node { ino: self.kind_and_ino % (1 << KIND_SHIFT), generation: self.generation }
    }

    #[inline]
    pub fn kind(self) -> Kind {
        crate::log::kind_and_ino(&self.record(0)).0.expect("kinds are checked when they are read")
    }

    #[inline]
    pub fn record(self, time: i64) -> AddName {
        AddName {
            time: time.into(),
            kind_and_ino: self.kind_and_ino.into(),
            generation: self.generation.into(),
        }
    }
}

impl From<&AddName> for Child {
    #[inline]
    fn from(add: &AddName) -> Child {
        Child { kind_and_ino: add.kind_and_ino.get(), generation: add.generation.get() }
    }
}

#[derive(Clone)]
pub struct Names {
    root: Branch,
    len: u64,
    /// The bytes of the names that are too long for their cells.
    long_bytes: usize,
    seed: u64,
}

#[derive(Clone)]
enum Branch {
    Leaf(Leaf),
    Fork(Box<[Branch; 1 << FORK_BITS]>),
}

impl Names {
    pub fn new(seed: u64) -> Names {
        Names {
            root: Branch::Leaf(Leaf::with(std::iter::empty(), 0, 1)),
            len: 0,
            long_bytes: 0,
            seed,
        }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// No more than the lines that entries for its names take.
    pub fn least_lines(&self) -> u64 {
        self.len.max((self.long_bytes / LINE_SIZE) as u64)
    }

    /// The DRAM that it takes. Its tables are about two thirds full.
    pub fn heap_bytes(&self) -> usize {
        size_of::<Names>() + (self.len as usize * 3 / 2 + 6) * size_of::<Name>() + self.long_bytes
    }

    #[inline]
    fn hash(&self, text: &[u8]) -> u64 {
        let hash = twox_hash::XxHash3_64::oneshot_with_seed(self.seed, text);
        #[cfg(test)]
        let hash = if self.seed == tests::COLLIDING { hash >> 52 << 52 } else { hash };
        (hash >> 1 & !COLLISIONS).max(COLLISIONS + 1)
    }

    #[inline]
    fn leaf(&self, hash: u64) -> &Leaf {
        let (mut branch, mut path) = (&self.root, hash << 1);
        loop {
            match branch {
                Branch::Leaf(leaf) => return leaf,
                Branch::Fork(children) => branch = &children[(path >> (64 - FORK_BITS)) as usize],
            }
            path <<= FORK_BITS;
        }
    }

    #[inline]
    fn branch_mut(&mut self, hash: u64) -> &mut Branch {
        let (mut branch, mut path) = (&mut self.root, hash << 1);
        while let Branch::Fork(children) = branch {
            branch = &mut children[(path >> (64 - FORK_BITS)) as usize];
            path <<= FORK_BITS;
        }
        branch
    }

    #[inline]
    pub fn get(&self, text: &[u8]) -> Option<Child> {
        self.search(text).child()
    }

    /// Starts fetching what looking `text` up will need.
    #[inline]
    pub fn search<'a>(&'a self, text: &'a [u8]) -> Search<'a> {
        let hash = self.hash(text);
        let leaf = self.leaf(hash);
        leaf.prefetch(hash);
        Search { leaf, hash, text }
    }

    /// Returns what it replaces. Does nothing if there is no room for `text`.
    pub fn insert(&mut self, text: &[u8], child: Child) -> Option<Child> {
        let hash = self.hash(text);
        let branch = self.branch_mut(hash);
        let Branch::Leaf(leaf) = branch else { unreachable!("the walk ends at a leaf") };
        leaf.prefetch(hash);
        let (position, key) = match leaf.find(hash, text) {
            Ok(found) => return leaf.replace(found, child),
            Err(vacancy) => vacancy?,
        };
        leaf.insert(position, Name::new(key, text, child));
        if leaf.len() > LEAF_LIMIT {
            *branch = Branch::Fork(Box::new(leaf.split().map(Branch::Leaf)));
        }
        self.len += 1;
        self.long_bytes += Name::heap_bytes(text);
        None
    }

    pub fn remove(&mut self, text: &[u8]) -> Option<Child> {
        let hash = self.hash(text);
        let Branch::Leaf(leaf) = self.branch_mut(hash) else {
            unreachable!("the walk ends at a leaf")
        };
        leaf.prefetch(hash);
        let removed = leaf.remove(leaf.find(hash, text).ok()?)?;
        self.len -= 1;
        self.long_bytes -= Name::heap_bytes(text);
        if self.len == 0 && matches!(self.root, Branch::Fork(_)) {
            *self = Names::new(self.seed);
        }
        Some(removed.child)
    }

    /// Visits the names whose cookies are above `cookie`, in order.
    pub fn visit_after(&self, cookie: u64, visit: &mut impl FnMut(&Name) -> ControlFlow<()>) {
        if cookie >> 63 == 0 {
            _ = self.root.visit_after(1, cookie, visit);
        }
    }

    pub fn for_each(&self, mut each: impl FnMut(&Name)) {
        self.visit_after(0, &mut |name| {
            each(name);
            ControlFlow::Continue(())
        });
    }
}

/// A lookup that has been started.
#[derive(Clone, Copy)]
pub struct Search<'a> {
    leaf: &'a Leaf,
    hash: u64,
    text: &'a [u8],
}

impl Search<'_> {
    #[inline]
    pub fn child(self) -> Option<Child> {
        self.leaf.child(self.leaf.find(self.hash, self.text).ok()?)
    }

    /// The same for a name that is to be added if it is absent. Only so many can share one hash.
    #[inline]
    pub fn child_or_room(self) -> Result<Option<Child>> {
        match self.leaf.find(self.hash, self.text) {
            Ok(found) => Ok(self.leaf.child(found)),
            Err(vacancy) => require(vacancy.is_some(), Errno::ENOSPC).map(|()| None),
        }
    }
}

impl Branch {
    /// `cookie` either lies within this branch, or is zero.
    fn visit_after(
        &self,
        shared_bits: u32,
        cookie: u64,
        visit: &mut impl FnMut(&Name) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        match self {
            Branch::Leaf(leaf) => leaf.after(cookie).try_for_each(visit),
            Branch::Fork(children) => {
                let first = (cookie << shared_bits >> (64 - FORK_BITS)) as usize;
                children[first].visit_after(shared_bits + FORK_BITS, cookie, visit)?;
                children[first + 1..]
                    .iter()
                    .try_for_each(|child| child.visit_after(shared_bits + FORK_BITS, 0, visit))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashMap;

    /// With this seed the hash has twelve bits.
    pub const COLLIDING: u64 = 12;

    #[test]
    fn names_that_come_in_the_order_of_their_keys_are_all_found() {
        let (mut names, mut copy) = (Names::new(1), Names::new(1));
        let child = |ino| Child::new(Node { ino, generation: 1 }, Kind::File);
        (0..5000u64).for_each(|ino| _ = names.insert(&ino.to_le_bytes(), child(ino)));
        let mut copied = Vec::new();
        names.for_each(|name| {
            assert_eq!(copy.insert(name.text(), name.child), None);
            copied.push(name.clone());
            let earlier = &copied[copied.len() / 2];
            assert_eq!(copy.get(earlier.text()), Some(earlier.child));
        });
        assert!(copied.iter().all(|name| copy.get(name.text()) == Some(name.child)));
    }

    #[test]
    fn names_keep_their_cookies_and_are_listed_once_even_when_hashes_collide() {
        for seed in [1, COLLIDING] {
            let (mut names, mut model) = (Names::new(seed), HashMap::new());
            let mut random = fastrand::Rng::with_seed(seed);
            for step in 1..60_000 {
                let text =
                    format!("{:01$}", random.u32(..6000), 4 + 16 * random.usize(..2)).into_bytes();
                let child = Child::new(Node { ino: step, generation: 1 }, Kind::File);
                if random.u8(..4) == 0 || step > 50_000 {
                    assert_eq!(names.remove(&text), model.remove(&text));
                } else if names.search(&text).child_or_room().is_ok() {
                    assert_eq!(names.insert(&text, child), model.insert(text, child));
                }
            }
            let (mut cookie, mut listed) = (0, 0);
            loop {
                let mut next = None;
                names.visit_after(cookie, &mut |name| {
                    next = Some(name.clone());
                    ControlFlow::Break(())
                });
                let Some(name) = next else { break };
                assert_eq!(model.get(name.text()), Some(&name.child));
                assert_eq!(names.remove(name.text()), Some(name.child));
                (cookie, listed) = (name.cookie(), listed + 1);
            }
            assert_eq!((listed, names.len()), (model.len(), 0));
        }
    }
}
