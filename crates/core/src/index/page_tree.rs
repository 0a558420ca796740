//! The pages of a file that is not small: a radix tree on the page index.
//!
//! Every node is a vector that is only as long as its last child needs, so a dense file costs
//! little more than twelve bytes a page.

use super::PageRef;
use super::trend::Trend;
use crate::format::Page;
use std::ops::Range;

const BITS: u32 = 8;
const FANOUT: usize = 1 << BITS;

#[derive(Clone)]
pub struct Tree {
    root: Branch,
    /// The root's children each cover `1 << shift` pages.
    shift: u32,
    pub len: u64,
    pub unwritten: u64,
}

#[derive(Clone)]
enum Branch {
    Leaf(Vec<PageRef>, Trend),
    Fork(Vec<Branch>),
}

#[cfg(target_pointer_width = "64")]
const _: () = assert!(size_of::<Branch>() == 32);

/// Nodes grow by quarters, since doubling would waste more memory than the index is allowed.
pub fn next_capacity(len: usize, needed: usize) -> usize {
    needed.max(len + len / 4 + 2).min(FANOUT)
}

#[inline(never)]
fn lengthen<T>(node: &mut Vec<T>, len: usize, filler: impl FnMut() -> T) {
    if len > node.capacity() {
        node.reserve_exact(next_capacity(node.len(), len) - node.len());
    }
    node.resize_with(len, filler);
}

impl Tree {
    /// Starts with the cells from index 0 on, which fit in one leaf.
    pub fn new(cells: &[PageRef]) -> Tree {
        let (mut trend, mut len, mut unwritten) = (Trend::default(), 0, 0);
        for (position, cell) in cells.iter().enumerate() {
            let Some(cell) = cell.present() else { continue };
            trend.note(position, cell.page);
            len += 1;
            unwritten += u64::from(cell.is_unwritten());
        }
        Tree { root: Branch::Leaf(cells.into(), trend), shift: 0, len, unwritten }
    }

    /// Where the reference at `index` lies, and a guess at its page.
    #[inline]
    pub fn cell(&self, mut index: u64) -> Option<(&PageRef, Option<Page>)> {
        let (mut branch, mut shift) = (&self.root, self.shift);
        loop {
            match branch {
                Branch::Leaf(refs, trend) => {
                    let position = usize::try_from(index).ok()?;
                    return Some((refs.get(position)?, trend.guess(position)));
                }
                Branch::Fork(children) => {
                    branch = children.get(usize::try_from(index >> shift).ok()?)?
                }
            }
            index &= (1 << shift) - 1;
            shift -= BITS;
        }
    }

    /// The first stored cells at or after `index`, and the index of the first of them.
    pub fn leaf_from(&self, index: u64) -> Option<(u64, &[PageRef])> {
        self.root.leaf_from(self.shift, index)
    }

    pub fn remove(&mut self, range: Range<u64>, mut removed: impl FnMut(PageRef)) {
        self.root.remove(self.shift, range, &mut |old| {
            self.len -= 1;
            self.unwritten -= u64::from(old.is_unwritten());
            removed(old);
        });
    }

    /// Sets a page for as many of `items` as the leaf at `index` takes, and returns their cells.
    #[inline(always)]
    pub fn fill_leaf<T>(
        &mut self,
        index: u64,
        items: &[T],
        make: &mut impl FnMut(&T, Option<PageRef>) -> PageRef,
    ) -> &[PageRef] {
        if index >> self.shift >= FANOUT as u64 {
            self.deepen(index);
        }
        let ((refs, trend), start) =
            (self.root.leaf_mut(self.shift, index), index as usize % FANOUT);
        let end = FANOUT.min(start + items.len());
        if end > refs.len() {
            lengthen(refs, end, PageRef::default);
        }
        // Copies stay in registers.
        let (mut len, mut unwritten, mut votes) = (self.len, self.unwritten, *trend);
        for ((cell, item), position) in refs[start..end].iter_mut().zip(items).zip(start..) {
            let old = cell.present();
            let new = make(item, old);
            *cell = new;
            votes.note(position, new.page);
            len += u64::from(old.is_none());
            unwritten += u64::from(new.is_unwritten());
            unwritten -= u64::from(old.is_some_and(PageRef::is_unwritten));
        }
        (self.len, self.unwritten, *trend) = (len, unwritten, votes);
        &refs[start..end]
    }

    /// Adds levels until the root covers `index`.
    #[cold]
    fn deepen(&mut self, index: u64) {
        while index >> self.shift >= FANOUT as u64 {
            self.root = Branch::Fork(vec![std::mem::replace(&mut self.root, Branch::empty(0))]);
            self.shift += BITS;
        }
    }
}

impl Branch {
    fn empty(shift: u32) -> Branch {
        if shift == 0 {
            Branch::Leaf(Vec::new(), Trend::default())
        } else {
            Branch::Fork(Vec::new())
        }
    }

    /// The leaf for `index`, which lies within this branch. Missing nodes are added.
    #[inline(always)]
    fn leaf_mut(&mut self, mut shift: u32, index: u64) -> (&mut Vec<PageRef>, &mut Trend) {
        let mut branch = self;
        loop {
            match branch {
                Branch::Leaf(refs, trend) => return (refs, trend),
                Branch::Fork(children) => {
                    let position = (index >> shift) as usize % FANOUT;
                    shift -= BITS;
                    if position >= children.len() {
                        lengthen(children, position + 1, move || Branch::empty(shift));
                    }
                    branch = &mut children[position];
                }
            }
        }
    }

    /// Tells whether nothing is left.
    fn remove(&mut self, shift: u32, range: Range<u64>, removed: &mut impl FnMut(PageRef)) -> bool {
        let (first, end) = (range.start >> shift, range.end.div_ceil(1 << shift));
        let positions = |len: usize| first.min(len as u64) as usize..end.min(len as u64) as usize;
        let is_empty = match self {
            Branch::Leaf(refs, _) => {
                let doomed = positions(refs.len());
                refs[doomed]
                    .iter_mut()
                    .filter_map(|cell| std::mem::take(cell).present())
                    .for_each(removed);
                refs.iter().all(|cell| cell.present().is_none())
            }
            Branch::Fork(children) => {
                for position in positions(children.len()) {
                    let base = (position as u64) << shift;
                    let within = range.start.saturating_sub(base)..range.end - base;
                    children[position].remove(shift - BITS, within, removed);
                }
                children.iter().all(|child| match child {
                    Branch::Leaf(refs, _) => refs.is_empty(),
                    Branch::Fork(children) => children.is_empty(),
                })
            }
        };
        if is_empty {
            *self = Branch::empty(shift);
        }
        is_empty
    }

    fn leaf_from(&self, shift: u32, index: u64) -> Option<(u64, &[PageRef])> {
        let first = usize::try_from(index >> shift).ok()?;
        match self {
            Branch::Leaf(refs, _) => {
                Some((index, refs.get(first..).filter(|rest| !rest.is_empty())?))
            }
            Branch::Fork(children) => {
                children.iter().enumerate().skip(first).find_map(|(position, child)| {
                    let base = (position as u64) << shift;
                    let (start, refs) =
                        child.leaf_from(shift - BITS, index.saturating_sub(base))?;
                    Some((base + start, refs))
                })
            }
        }
    }
}
