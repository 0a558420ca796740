//! A directory's names: a radix tree on a keyed hash.
//!
//! A leaf is an open-addressed table kept in the order of the hash, so a lookup usually touches one
//! cache line of it, and a listing needs no sorting. A name's key is its `readdir` cookie: the hash,
//! and in the low bits a number that tells colliding names apart.

use crate::error::{Errno, Result, require};
use crate::format::{AddName, KIND_SHIFT, LINE_SIZE};
use crate::{Kind, Node};
use std::num::NonZeroU64;
use std::ops::ControlFlow;

const FORK_BITS: u32 = 4;
const LEAF_LIMIT: usize = 2048;
/// The low bits of a key.
const COLLISIONS: u64 = 7;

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
        self.record(0).kind_and_ino().0.expect("kinds are checked when they are read")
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
enum Text {
    Short(u8, [u8; 14]),
    /// Boxed twice, to stay one word wide.
    Long(Box<Box<[u8]>>),
}

#[derive(Clone)]
pub struct Name {
    key: NonZeroU64,
    pub child: Child,
    text: Text,
}

impl Name {
    pub fn cookie(&self) -> u64 {
        self.key.get()
    }

    #[inline]
    pub fn text(&self) -> &[u8] {
        match &self.text {
            Text::Short(len, bytes) => &bytes[..usize::from(*len)],
            Text::Long(bytes) => bytes,
        }
    }
}

#[derive(Clone)]
pub struct Names {
    root: Branch,
    len: u64,
    seed: u64,
}

#[derive(Clone)]
enum Branch {
    Leaf(Leaf),
    Fork(Box<[Branch; 1 << FORK_BITS]>),
}

/// Each name lies at its home or as soon after it as the order of keys allows.
#[derive(Clone, Default)]
struct Leaf {
    cells: Vec<Option<Name>>,
    /// The cells after the homes take what spills over the end.
    homes: u32,
    len: u32,
    /// How many leading bits all of its keys share.
    shared_bits: u32,
}

impl Names {
    pub fn new(seed: u64) -> Names {
        Names { root: Branch::Leaf(Leaf::with(Vec::new(), 1)), len: 0, seed }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    #[inline]
    fn hash(&self, text: &[u8]) -> u64 {
        let hash = xxhash_rust::xxh3::xxh3_64_with_seed(text, self.seed);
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
        let hash = self.hash(text);
        let leaf = self.leaf(hash);
        Some(leaf.cells[leaf.find(hash, text).ok()?].as_ref()?.child)
    }

    /// Starts fetching what looking `text` up will need.
    #[inline]
    pub fn prefetch(&self, text: &[u8]) {
        self.leaf(self.hash(text)).prefetch(self.hash(text));
    }

    /// Fails if `text` is there, or cannot be added: only so many names can share one hash.
    #[inline]
    pub fn require_vacant(&self, text: &[u8]) -> Result<()> {
        let hash = self.hash(text);
        match self.leaf(hash).find(hash, text) {
            Ok(_) => Err(Errno::EEXIST),
            Err(vacancy) => require(vacancy.is_some(), Errno::ENOSPC),
        }
    }

    /// Returns what it replaces. Does nothing if there is no room for `text`.
    pub fn insert(&mut self, text: &[u8], child: Child) -> Option<Child> {
        let hash = self.hash(text);
        let branch = self.branch_mut(hash);
        let Branch::Leaf(leaf) = branch else { unreachable!("the walk ends at a leaf") };
        let (position, key) = match leaf.find(hash, text) {
            Ok(found) => {
                return leaf.cells[found]
                    .as_mut()
                    .map(|name| std::mem::replace(&mut name.child, child));
            }
            Err(vacancy) => vacancy?,
        };
        let mut short = [0; 14];
        let text = match short.get_mut(..text.len()) {
            Some(bytes) => {
                bytes.copy_from_slice(text);
                Text::Short(text.len() as u8, short)
            }
            None => Text::Long(Box::new(text.into())),
        };
        leaf.insert(position, Name { key, child, text });
        if leaf.len as usize > LEAF_LIMIT {
            *branch = leaf.split();
        } else if leaf.len * 5 > leaf.homes * 4 {
            *leaf = Leaf::with(leaf.drain(), leaf.shared_bits);
        }
        self.len += 1;
        None
    }

    pub fn remove(&mut self, text: &[u8]) -> Option<Child> {
        let hash = self.hash(text);
        let Branch::Leaf(leaf) = self.branch_mut(hash) else {
            unreachable!("the walk ends at a leaf")
        };
        let removed = leaf.remove(leaf.find(hash, text).ok()?)?;
        if leaf.homes > 16 && leaf.len < leaf.homes / 8 {
            *leaf = Leaf::with(leaf.drain(), leaf.shared_bits);
        }
        self.len -= 1;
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

impl Branch {
    /// `cookie` either lies within this branch, or is zero.
    fn visit_after(
        &self,
        shared_bits: u32,
        cookie: u64,
        visit: &mut impl FnMut(&Name) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        match self {
            Branch::Leaf(leaf) => {
                let names = leaf.cells.iter().skip(leaf.home(cookie)).flatten();
                names.filter(|name| name.cookie() > cookie).try_for_each(visit)
            }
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

impl Leaf {
    /// A table two thirds full of `names`, which are in order.
    fn with(names: Vec<Name>, shared_bits: u32) -> Leaf {
        let len = names.len() as u32;
        let homes = if len == 0 { 0 } else { len + len / 2 + 6 };
        let mut leaf = Leaf { cells: Vec::new(), homes, len, shared_bits };
        leaf.cells.resize_with(homes as usize, || None);
        let mut next = 0;
        for name in names {
            next = next.max(leaf.home(name.cookie()));
            leaf.reach(next);
            leaf.cells[next] = Some(name);
            next += 1;
        }
        leaf
    }

    fn drain(&mut self) -> Vec<Name> {
        let mut names = Vec::with_capacity(self.len as usize);
        names.extend(self.cells.drain(..).flatten());
        names
    }

    fn split(&mut self) -> Branch {
        let (mut names, shared_bits) = (self.drain().into_iter().peekable(), self.shared_bits);
        Branch::Fork(Box::new(std::array::from_fn(|child| {
            let belongs =
                |name: &Name| name.cookie() << shared_bits >> (64 - FORK_BITS) == child as u64;
            Branch::Leaf(Leaf::with(
                std::iter::from_fn(|| names.next_if(belongs)).collect(),
                shared_bits + FORK_BITS,
            ))
        })))
    }

    fn reach(&mut self, position: usize) {
        if position == self.cells.len() {
            self.cells.reserve_exact(2);
            self.cells.extend([None, None]);
        }
    }

    #[inline]
    fn home(&self, key: u64) -> usize {
        ((((key & !COLLISIONS) << self.shared_bits >> 32) * u64::from(self.homes)) >> 32) as usize
    }

    /// A name lies a cell or two past its home, and inserting one moves a few more.
    #[inline]
    fn prefetch(&self, hash: u64) {
        let home = self.cells.as_ptr().wrapping_add(self.home(hash)).cast::<u8>();
        (0..4).for_each(|line| crate::media::prefetch(home.wrapping_add(line * LINE_SIZE)));
    }

    /// Where `text` is; or else where it would go and under which key, if one is left.
    #[inline]
    fn find(&self, hash: u64, text: &[u8]) -> Result<usize, Option<(usize, NonZeroU64)>> {
        let (mut position, mut key) = (self.home(hash), hash);
        let mut vacancy = None;
        self.prefetch(hash);
        while let Some(Some(name)) = self.cells.get(position) {
            if name.cookie() > hash | COLLISIONS {
                break;
            } else if name.cookie() >= hash {
                if name.text() == text {
                    return Ok(position);
                } else if name.cookie() > key {
                    vacancy.get_or_insert((position, key));
                }
                key = name.cookie() + 1;
            }
            position += 1;
        }
        let vacancy = vacancy.or((key <= hash | COLLISIONS).then_some((position, key)));
        Err(vacancy.and_then(|(position, key)| Some((position, NonZeroU64::new(key)?))))
    }

    fn insert(&mut self, position: usize, name: Name) {
        let run = self.cells[position..].iter().take_while(|cell| cell.is_some()).count();
        self.reach(position + run);
        self.cells[position..=position + run].rotate_right(1);
        self.cells[position] = Some(name);
        self.len += 1;
    }

    fn remove(&mut self, position: usize) -> Option<Name> {
        let is_displaced =
            |&at: &usize| self.cells[at].as_ref().is_some_and(|name| self.home(name.cookie()) < at);
        let run = (position + 1..self.cells.len()).take_while(is_displaced).count();
        self.cells[position..=position + run].rotate_left(1);
        self.len -= 1;
        self.cells[position + run].take()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashMap;

    /// With this seed the hash has twelve bits.
    pub const COLLIDING: u64 = 12;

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
                } else if names.require_vacant(&text) != Err(Errno::ENOSPC) {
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
