//! A file's pages: a radix tree from page index to place, checksum and birth.
//!
//! Every node is a vector that is only as long as its last child needs, so a dense file costs
//! little more than twelve bytes a page. A file of one page needs no tree.

use super::PageRef;
use super::trend::Trend;
use crate::format::{LINE_SIZE, Page};
use std::ops::Range;

const BITS: u32 = 8;
const FANOUT: usize = 1 << BITS;

#[derive(Clone, Default)]
pub enum PageMap {
    #[default]
    Empty,
    /// Only the page at index 0.
    First(PageRef),
    /// With the page last put at index 0. Most reads of a small file start there, and can fetch
    /// it while they wait for the tree.
    Tree(Box<Tree>, Page),
}

#[derive(Clone)]
pub struct Tree {
    root: Branch,
    /// The root's children each cover `1 << shift` pages.
    shift: u32,
    len: u64,
    unwritten: u64,
}

#[derive(Clone)]
enum Branch {
    Leaf(Vec<PageRef>, Trend),
    Fork(Vec<Branch>),
}

#[cfg(target_pointer_width = "64")]
const _: () = assert!(size_of::<Branch>() == 32);

impl PageMap {
    pub fn len(&self) -> u64 {
        match self {
            PageMap::Empty => 0,
            PageMap::First(_) => 1,
            PageMap::Tree(tree, _) => tree.len,
        }
    }

    /// Spares most writes a look at the old page, which is a cache miss.
    #[inline]
    pub fn has_unwritten(&self) -> bool {
        match self {
            PageMap::Empty => false,
            PageMap::First(first) => first.is_unwritten(),
            PageMap::Tree(tree, _) => tree.unwritten > 0,
        }
    }

    /// Where the reference at `index` lies, and a guess at its page.
    #[inline]
    fn cell(&self, index: u64) -> Option<(&PageRef, Option<Page>)> {
        let tree = match self {
            PageMap::Empty => return None,
            PageMap::First(first) => return (index == 0).then_some((first, None)),
            PageMap::Tree(tree, _) => tree,
        };
        let (mut branch, mut shift, mut index) = (&tree.root, tree.shift, index);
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

    #[inline]
    pub fn get(&self, index: u64) -> Option<PageRef> {
        self.cell(index)?.0.present()
    }

    /// The page that is likely to be at `index`. It may be any page, or none of the pool's.
    #[inline]
    pub fn guess(&self, index: u64) -> Option<Page> {
        match self {
            PageMap::First(PageRef { page: first, .. }) | PageMap::Tree(_, first) if index == 0 => {
                Some(*first)
            }
            _ => self.cell(index)?.1,
        }
    }

    /// Starts fetching what [`PageMap::get`] will need.
    #[inline]
    pub fn prefetch(&self, index: u64) {
        if let Some((cell, _)) = self.cell(index) {
            // One cell in eight straddles two lines.
            let ends = std::slice::from_ref(cell).as_ptr_range();
            crate::media::prefetch(ends.start);
            crate::media::prefetch(ends.end.wrapping_byte_sub(1));
        }
    }

    /// Starts fetching up to `count` references from `index` on, as far as one leaf has them.
    pub fn prefetch_run(&self, index: u64, count: usize) {
        let cells = self.leaf_from(index).map_or(&[][..], |(_, cells)| cells);
        let per_line = LINE_SIZE / size_of::<PageRef>();
        cells.iter().take(count).step_by(per_line).for_each(|cell| crate::media::prefetch(cell));
    }

    /// Returns what it replaces.
    pub fn set(&mut self, index: u64, new: PageRef) -> Option<PageRef> {
        let mut replaced = None;
        self.update(index, &[new], |&new, old| {
            replaced = old;
            new
        });
        replaced
    }

    /// Sets a page for each of `items`, from `index` on. `make` also gets the page that was there.
    #[inline(always)]
    pub fn update<T>(
        &mut self,
        mut index: u64,
        mut items: &[T],
        mut make: impl FnMut(&T, Option<PageRef>) -> PageRef,
    ) {
        let (tree, first) = match (&mut *self, items) {
            (PageMap::Tree(tree, first), _) => (&mut **tree, first),
            (_, []) => return,
            (_, [only]) if index == 0 => return *self = PageMap::First(make(only, self.get(0))),
            _ => self.plant(),
        };
        if items.len() == 1 && index > 0 {
            // Around a loop the compiler spills registers, and stores are dear just after a fence.
            tree.fill_leaf(index, items, &mut make);
            return;
        }
        while !items.is_empty() {
            let cells = tree.fill_leaf(index, items, &mut make);
            if index == 0 {
                *first = cells[0].page;
            }
            (index, items) = (index + cells.len() as u64, &items[cells.len()..]);
        }
    }

    /// Turns a map of at most one page into a tree.
    fn plant(&mut self) -> (&mut Tree, &mut Page) {
        let root = Branch::Leaf(self.get(0).into_iter().collect(), Trend::default());
        let (len, unwritten) = (self.len(), self.has_unwritten().into());
        let first = self.get(0).unwrap_or_default().page;
        *self = PageMap::Tree(Box::new(Tree { root, shift: 0, len, unwritten }), first);
        let PageMap::Tree(tree, first) = self else { unreachable!("it was just set") };
        (tree, first)
    }

    pub fn remove(&mut self, range: Range<u64>, mut removed: impl FnMut(PageRef)) {
        match self {
            PageMap::First(first) if range.contains(&0) => removed(*first),
            PageMap::Tree(tree, _) => {
                let Tree { root, shift, len, unwritten } = &mut **tree;
                root.remove(*shift, range, &mut |old| {
                    *len -= 1;
                    *unwritten -= u64::from(old.is_unwritten());
                    removed(old);
                });
                if *len > 0 {
                    return;
                }
            }
            _ => return,
        }
        *self = PageMap::Empty;
    }

    /// The pages in `range`, in order.
    pub fn range(&self, range: Range<u64>) -> impl Iterator<Item = (u64, PageRef)> {
        let first = self.leaf_from(range.start);
        std::iter::successors(first, |(start, refs)| self.leaf_from(start + refs.len() as u64))
            .take_while(move |&(start, _)| start < range.end)
            .flat_map(|(start, refs)| (start..).zip(refs))
            .take_while(move |&(index, _)| index < range.end)
            .filter_map(|(index, cell)| Some((index, cell.present()?)))
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, PageRef)> {
        self.range(0..u64::MAX)
    }

    /// The first stored cells at or after `index`, and the index of the first of them.
    fn leaf_from(&self, index: u64) -> Option<(u64, &[PageRef])> {
        match self {
            PageMap::First(first) if index == 0 => Some((0, std::slice::from_ref(first))),
            PageMap::Tree(tree, _) => tree.root.leaf_from(tree.shift, index),
            _ => None,
        }
    }
}

/// Grows by quarters, since doubling would waste more memory than the index is allowed.
#[inline(never)]
fn lengthen<T>(node: &mut Vec<T>, len: usize, filler: impl FnMut() -> T) {
    if len > node.capacity() {
        let capacity = len.max(node.len() + node.len() / 4 + 2).min(FANOUT);
        node.reserve_exact(capacity - node.len());
    }
    node.resize_with(len, filler);
}

impl Tree {
    /// Sets a page for as many of `items` as the leaf at `index` takes, and returns their cells.
    #[inline(always)]
    fn fill_leaf<T>(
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::{Epoch, Page};
    use crate::index::State;
    use std::collections::BTreeMap;

    fn at(page: u32) -> PageRef {
        PageRef::new(&State::Written.record(Page(page), 0), Epoch(1))
    }

    #[test]
    fn it_guesses_within_an_extent_until_most_of_that_is_overwritten() {
        let mut pages = PageMap::Empty;
        let extent: Vec<_> = (5000..6000).collect();
        pages.update(0, &extent, |&page, _| at(page));
        assert!((0..1000).all(|index| pages.guess(index) == Some(Page(5000 + index as u32))));
        assert_eq!(pages.guess(1000), None);

        pages.set(300, at(9));
        assert_eq!(pages.guess(301), Some(Page(5301)));
        (256..512).for_each(|index| _ = pages.set(index, at(7 * index as u32)));
        assert_eq!((pages.guess(301), pages.guess(600)), (None, Some(Page(5600))));
    }

    #[test]
    fn it_knows_the_first_page_however_scattered_the_others_are() {
        let mut pages = PageMap::Empty;
        for (index, page, first) in [(0, 70, 70), (1, 9, 70), (900, 33, 70), (0, 5, 5)] {
            pages.set(index, at(page));
            assert_eq!(pages.guess(0), Some(Page(first)));
        }
    }

    #[test]
    fn it_agrees_with_an_ordered_map_at_every_depth() {
        let mut random = fastrand::Rng::with_seed(7);
        for limit in [2, 300, 70_000, 1 << 48] {
            let (mut pages, mut model) = (PageMap::Empty, BTreeMap::new());
            for step in 1..2000 {
                let index = random.u64(..limit);
                let range = index..index + random.u64(..limit / 8 + 2);
                let new = PageRef::new(&State::Written.record(Page(step), step), Epoch(1));
                if random.u8(..8) > 0 {
                    assert_eq!(pages.set(index, new), model.insert(index, new));
                } else {
                    let mut removed = Vec::new();
                    pages.remove(range.clone(), |old| removed.push(old));
                    assert!(removed.iter().eq(model.range(range.clone()).map(|(_, old)| old)));
                    model.retain(|index, _| !range.contains(index));
                }
                assert_eq!(pages.get(index), model.get(&index).copied());
                assert_eq!(pages.len(), model.len() as u64);
                assert!(pages.range(range.clone()).eq(model.range(range).map(|(&i, &r)| (i, r))));
            }
        }
    }
}
