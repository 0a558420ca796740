//! A leaf of a directory's tree: an open-addressed table that is kept in the order of its keys.
//!
//! A lookup usually touches one cache line of it, and a listing needs no sorting.

use super::Child;
use crate::format::LINE_SIZE;
use std::num::NonZeroU64;

/// The low bits of a key.
pub const COLLISIONS: u64 = 7;

/// So far from its home, a search stops stepping and bisects. Names crowd like that when they come in
/// the order of their keys, as they do from a cleaned log.
const CROWD: usize = 16;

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
    pub fn new(key: NonZeroU64, text: &[u8], child: Child) -> Name {
        let mut short = [0; 14];
        let text = match short.get_mut(..text.len()) {
            Some(bytes) => {
                bytes.copy_from_slice(text);
                Text::Short(text.len() as u8, short)
            }
            None => Text::Long(Box::new(text.into())),
        };
        Name { key, child, text }
    }

    /// The DRAM that a name takes beyond its cell.
    #[inline]
    pub fn heap_bytes(text: &[u8]) -> usize {
        if text.len() > 14 { text.len() + 48 } else { 0 }
    }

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

/// Each name lies at its home or as soon after it as the order of keys allows.
#[derive(Clone, Default)]
pub struct Leaf {
    cells: Vec<Option<Name>>,
    /// The cells after the homes take what spills over the end.
    homes: u32,
    len: u32,
    /// How many leading bits all of its keys share.
    shared_bits: u32,
}

impl Leaf {
    /// A table five sevenths full of `len` names, which come in order.
    pub fn with(names: impl Iterator<Item = Name>, len: u32, shared_bits: u32) -> Leaf {
        let homes = if len == 0 { 0 } else { len + 2 * len / 5 + 6 };
        let mut leaf = Leaf { cells: Vec::with_capacity(homes as usize), homes, len, shared_bits };
        for name in names {
            let home = leaf.home(name.cookie());
            leaf.cells.resize_with(home.max(leaf.cells.len()), || None);
            leaf.cells.reserve_exact(1);
            leaf.cells.push(Some(name));
        }
        leaf.cells.resize_with(leaf.cells.len().max(homes as usize), || None);
        leaf
    }

    pub fn len(&self) -> usize {
        self.len as usize
    }

    fn rebuild(&mut self) {
        *self = Leaf::with(
            std::mem::take(&mut self.cells).into_iter().flatten(),
            self.len,
            self.shared_bits,
        );
    }

    /// Divides its names by the next bits of their keys.
    pub fn split<const PARTS: usize>(&mut self) -> [Leaf; PARTS] {
        let (shared_bits, mut lens) = (self.shared_bits, [0; PARTS]);
        for name in self.cells.iter().flatten() {
            lens[(name.cookie() << shared_bits >> (64 - PARTS.ilog2())) as usize] += 1;
        }
        let mut names = self.cells.drain(..).flatten();
        lens.map(|len| {
            Leaf::with(names.by_ref().take(len as usize), len, shared_bits + PARTS.ilog2())
        })
    }

    #[inline]
    pub fn child(&self, position: usize) -> Option<Child> {
        self.cells[position].as_ref().map(|name| name.child)
    }

    pub fn replace(&mut self, position: usize, child: Child) -> Option<Child> {
        self.cells[position].as_mut().map(|name| std::mem::replace(&mut name.child, child))
    }

    /// The names whose cookies are above `cookie`, which either lies within this leaf or is zero.
    pub fn after(&self, cookie: u64) -> impl Iterator<Item = &Name> {
        self.cells
            .iter()
            .skip(self.home(cookie))
            .flatten()
            .filter(move |name| name.cookie() > cookie)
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
    pub fn prefetch(&self, hash: u64) {
        let home = self.cells.as_ptr().wrapping_add(self.home(hash)).cast::<u8>();
        (0..4).for_each(|line| crate::media::prefetch(home.wrapping_add(line * LINE_SIZE)));
    }

    /// Where `text` is; or else where it would go and under which key, if one is left.
    #[inline]
    pub fn find(&self, hash: u64, text: &[u8]) -> Result<usize, Option<(usize, NonZeroU64)>> {
        let home = self.home(hash);
        let (mut position, mut key) = (home, hash);
        let mut vacancy = None;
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
            } else if position == home + CROWD {
                let precedes =
                    |cell: &Option<Name>| cell.as_ref().is_some_and(|it| it.cookie() < hash);
                position += self.cells[position + 1..].partition_point(precedes);
            }
            position += 1;
        }
        let vacancy = vacancy.or((key <= hash | COLLISIONS).then_some((position, key)));
        Err(vacancy.and_then(|(position, key)| Some((position, NonZeroU64::new(key)?))))
    }

    pub fn insert(&mut self, position: usize, name: Name) {
        let run = self.cells[position..].iter().take_while(|cell| cell.is_some()).count();
        self.reach(position + run);
        self.cells[position..=position + run].rotate_right(1);
        self.cells[position] = Some(name);
        self.len += 1;
        if self.len * 6 > self.homes * 5 {
            self.rebuild();
        }
    }

    pub fn remove(&mut self, position: usize) -> Option<Name> {
        let is_displaced =
            |&at: &usize| self.cells[at].as_ref().is_some_and(|name| self.home(name.cookie()) < at);
        let run = (position + 1..self.cells.len()).take_while(is_displaced).count();
        self.cells[position..=position + run].rotate_left(1);
        self.len -= 1;
        let removed = self.cells[position + run].take();
        if self.homes > 16 && self.len < self.homes / 8 {
            self.rebuild();
        }
        removed
    }
}
