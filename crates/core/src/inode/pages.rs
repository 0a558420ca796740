//! A file's pages: a map from page index to place, checksum and birth.
//!
//! Each pointer between an inode and its pages is a cache miss on the way to the data. So a file of
//! one page has none, a small file has one, and only the others have a tree.

use super::PageRef;
use super::page_tree::{Tree, is_dense, next_capacity};
use crate::format::{LINE_SIZE, Page};
use std::ops::Range;
use thin_vec::ThinVec;

/// A small file has no page at this index or above.
const SMALL: u64 = u8::MAX as u64;

/// `first` is the page last put at index 0. Most reads of a small file start there, and can fetch
/// it while they wait for the references.
#[derive(Clone, Default)]
pub enum PageMap {
    #[default]
    Empty,
    /// Only the page at index 0.
    First(PageRef),
    Small {
        cells: ThinVec<PageRef>,
        first: Page,
        len: u8,
        unwritten: u8,
    },
    Large {
        tree: Box<Tree>,
        first: Page,
    },
}

#[cfg(target_pointer_width = "64")]
const _: () = assert!(size_of::<PageMap>() == 16);

impl PageMap {
    pub fn len(&self) -> u64 {
        match self {
            PageMap::Empty => 0,
            PageMap::First(_) => 1,
            PageMap::Small { len, .. } => (*len).into(),
            PageMap::Large { tree, .. } => tree.len,
        }
    }

    /// The DRAM that it takes beyond its own size.
    pub fn heap_bytes(&self) -> usize {
        match self {
            PageMap::Empty | PageMap::First(_) => 0,
            PageMap::Small { cells, .. } => cells.capacity() * size_of::<PageRef>(),
            PageMap::Large { tree, .. } => tree.heap_bytes(),
        }
    }

    /// Spares most writes a look at the old page, which is a cache miss.
    #[inline]
    pub fn has_unwritten(&self) -> bool {
        match self {
            PageMap::Empty => false,
            PageMap::First(first) => first.is_unwritten(),
            PageMap::Small { unwritten, .. } => *unwritten > 0,
            PageMap::Large { tree, .. } => tree.unwritten > 0,
        }
    }

    /// The same for some pages, without a look at their references.
    #[inline(always)]
    pub fn may_be_unwritten(&self, range: Range<u64>) -> bool {
        match self {
            PageMap::Large { tree, .. } => tree.unwritten > 0 && tree.may_be_unwritten(range),
            _ => self.has_unwritten(),
        }
    }

    /// An index up to which every page from `index` on is present and not unwritten.
    pub fn end_of_data(&self, index: u64) -> u64 {
        match self {
            PageMap::Large { tree, .. } => tree.end_of_full_leaves(index),
            _ => index,
        }
    }

    /// The cells from index 0 on, unless they are in a tree.
    #[inline]
    fn flat(&self) -> &[PageRef] {
        match self {
            PageMap::First(first) => std::slice::from_ref(first),
            PageMap::Small { cells, .. } => cells,
            PageMap::Empty | PageMap::Large { .. } => &[],
        }
    }

    #[inline]
    pub fn get(&self, index: u64) -> Option<PageRef> {
        match self {
            PageMap::Large { tree, .. } => tree.get(index),
            _ => self.flat().get(usize::try_from(index).ok()?)?.present(),
        }
    }

    /// The page that is likely to be at `index`. It may be any page, or none of the pool's.
    #[inline]
    pub fn guess(&self, index: u64) -> Option<Page> {
        match self {
            PageMap::First(PageRef { page: first, .. })
            | PageMap::Small { first, .. }
            | PageMap::Large { first, .. }
                if index == 0 =>
            {
                Some(*first)
            }
            PageMap::Large { tree, .. } => tree.cell(index)?.1,
            _ => None,
        }
    }

    /// Starts fetching what [`PageMap::get`] will need.
    #[inline]
    pub fn prefetch(&self, index: u64) {
        let cell: *const PageRef = match self {
            PageMap::Large { tree, .. } => {
                let Some((cell, _)) = tree.cell(index) else { return };
                cell
            }
            // Checking the bounds would wait for the vector's header.
            PageMap::Small { cells, .. } => cells.as_ptr().wrapping_add(index.min(SMALL) as usize),
            PageMap::Empty | PageMap::First(_) => return,
        };
        // One cell in eight straddles two lines.
        crate::media::prefetch(cell);
        crate::media::prefetch(cell.wrapping_add(1).wrapping_byte_sub(1));
    }

    /// Starts fetching up to `count` references from `index` on, as far as one leaf has them.
    pub fn prefetch_run(&self, index: u64, count: usize) {
        let cells = self.cells_from(index..index + 1).map_or(&[][..], |(_, cells)| cells);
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
            (PageMap::Large { tree, first }, _) => (&mut **tree, first),
            (_, []) => return,
            (PageMap::Empty | PageMap::First(_), [only]) if index == 0 => {
                return *self = PageMap::First(make(only, self.get(0)));
            }
            (map, _)
                if index + items.len() as u64 <= SMALL
                    && is_dense(index as usize, map.len() as usize + 2) =>
            {
                return self.update_small(index as usize, items, make);
            }
            _ => self.plant(),
        };
        if items.len() == 1 && index > 0 {
            // Around a loop the compiler spills registers, and stores are dear just after a fence.
            tree.fill(index, items, &mut make);
            return;
        }
        while !items.is_empty() {
            let cells = tree.fill(index, items, &mut make);
            if index == 0 {
                *first = cells[0].page;
            }
            (index, items) = (index + cells.len() as u64, &items[cells.len()..]);
        }
    }

    #[inline(always)]
    fn update_small<T>(
        &mut self,
        start: usize,
        items: &[T],
        mut make: impl FnMut(&T, Option<PageRef>) -> PageRef,
    ) {
        let end = start + items.len();
        if self.flat().len() < end {
            self.lengthen(end);
        }
        let PageMap::Small { cells, first, len, unwritten } = self else {
            unreachable!("only a small map has a cell beyond the first")
        };
        for (cell, item) in cells[start..end].iter_mut().zip(items) {
            let old = cell.present();
            *cell = make(item, old);
            *len += u8::from(old.is_none());
            *unwritten -= u8::from(old.is_some_and(PageRef::is_unwritten));
            *unwritten += u8::from(cell.is_unwritten());
        }
        if start == 0 {
            *first = cells[0].page;
        }
    }

    /// Gives a map without a tree `count` cells.
    #[inline(never)]
    fn lengthen(&mut self, count: usize) {
        if !matches!(self, PageMap::Small { cells, .. } if count <= cells.capacity()) {
            let mut cells = ThinVec::with_capacity(next_capacity(self.flat().len(), count));
            cells.extend_from_slice(self.flat());
            let (len, first) = (self.len() as u8, self.guess(0).unwrap_or_default());
            let unwritten = cells.iter().filter(|cell| cell.is_unwritten()).count() as u8;
            *self = PageMap::Small { cells, first, len, unwritten };
        }
        if let PageMap::Small { cells, .. } = self {
            cells.resize(count, PageRef::default());
        }
    }

    /// Gives a map without a tree one.
    fn plant(&mut self) -> (&mut Tree, &mut Page) {
        let (tree, first) = (Tree::new(self.flat()).into(), self.guess(0).unwrap_or_default());
        *self = PageMap::Large { tree, first };
        let PageMap::Large { tree, first } = self else { unreachable!("it was just set") };
        (tree, first)
    }

    pub fn remove(&mut self, range: Range<u64>, mut removed: impl FnMut(PageRef)) {
        match self {
            PageMap::First(first) if range.contains(&0) => {
                removed(*first);
                *self = PageMap::Empty;
            }
            PageMap::Small { cells, len, unwritten, .. } => {
                let doomed = cells
                    .iter_mut()
                    .take(range.end.min(SMALL) as usize)
                    .skip(range.start.min(SMALL) as usize);
                for old in doomed.filter_map(|cell| std::mem::take(cell).present()) {
                    *len -= 1;
                    *unwritten -= u8::from(old.is_unwritten());
                    removed(old);
                }
            }
            PageMap::Large { tree, .. } => tree.remove(range, removed),
            PageMap::Empty | PageMap::First(_) => {}
        }
        if self.len() == 0 {
            *self = PageMap::Empty;
        }
    }

    /// The pages in `range`, in order.
    pub fn range(&self, range: Range<u64>) -> impl Iterator<Item = (u64, PageRef)> {
        let from = move |index: u64| self.cells_from(index..range.end);
        std::iter::successors(from(range.start), move |(start, refs)| {
            from(start + refs.len() as u64)
        })
        .take_while(move |&(start, _)| start < range.end)
        .flat_map(|(start, refs)| (start..).zip(refs))
        .take_while(move |&(index, _)| index < range.end)
        .filter_map(|(index, cell)| Some((index, cell.present()?)))
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, PageRef)> {
        self.range(0..u64::MAX)
    }

    /// The same without their indexes, which is quicker for a small file.
    #[inline]
    pub fn refs(&self) -> impl Iterator<Item = PageRef> {
        let in_tree =
            matches!(self, PageMap::Large { .. }).then(|| self.iter()).into_iter().flatten();
        self.flat().iter().filter_map(|cell| cell.present()).chain(in_tree.map(|(_, page)| page))
    }

    /// The first stored cells within `range`, or perhaps after it, and the index of the first of them.
    fn cells_from(&self, range: Range<u64>) -> Option<(u64, &[PageRef])> {
        let index = range.start;
        match self {
            PageMap::Large { tree, .. } => tree.cells_from(range),
            _ => {
                let rest = self.flat().get(usize::try_from(index).ok()?..)?;
                (!rest.is_empty()).then_some((index, rest))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::{Epoch, Page};
    use crate::inode::State;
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
    fn a_full_map_keeps_its_counts_as_it_outgrows_each_form() {
        let mut pages = PageMap::Empty;
        let unwritten = |page| PageRef::new(&State::Unwritten.record(Page(page), 0), Epoch(1));
        for len in 1..2 * SMALL {
            assert_eq!(pages.set(len - 1, unwritten(len as u32)), None);
            let mut written = pages.clone();
            for index in 0..len {
                assert!(written.has_unwritten());
                assert_eq!(written.set(index, at(9)), Some(unwritten(index as u32 + 1)));
            }
            assert_eq!((written.len(), written.has_unwritten()), (len, false));
        }
    }

    #[test]
    fn data_ends_within_a_leaf_of_the_first_hole() {
        let (mut random, mut pages) = (fastrand::Rng::with_seed(7), PageMap::Empty);
        for _ in 0..500 {
            let (start, len) = (random.u64(..4096), random.usize(1..2000));
            match random.u8(..3) {
                0 => pages.remove(start..start + random.u64(..len as u64), |_| {}),
                _ => pages.update(start, &vec![9; len], |&page, _| at(page)),
            }
            let from = random.u64(..4096) / 256 * 256;
            let hole = (from..).find(|&index| pages.get(index).is_none()).unwrap();
            assert_eq!(pages.end_of_data(from), hole / 256 * 256);
        }
    }

    #[test]
    fn it_agrees_with_an_ordered_map_at_every_depth() {
        let mut random = fastrand::Rng::with_seed(7);
        for limit in [2, 40, SMALL, SMALL + 1, 300, 70_000, 1 << 48] {
            let (mut pages, mut model) = (PageMap::Empty, BTreeMap::new());
            for step in 1..2000 {
                let index = random.u64(..limit);
                let range = index..index + random.u64(..limit / 8 + 2);
                let state = if random.u64(..limit.min(SMALL)) == 0 {
                    State::Unwritten
                } else {
                    State::Written
                };
                let new = PageRef::new(&state.record(Page(step), step), Epoch(1));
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
                assert!(pages.heap_bytes() <= 4096 + 256 * model.len());
                assert_eq!(pages.has_unwritten(), model.values().any(|page| page.is_unwritten()));
                assert!(pages.range(range.clone()).eq(model.range(range).map(|(&i, &r)| (i, r))));
            }
        }
    }
}
