//! The pages of a file that is not small, or has gaps.
//!
//! Where pages lie close together they are in *leaves*: vectors of up to 256 cells, found by their
//! number. That costs little more than twelve bytes a page. The others are *scattered*, in an
//! ordered map. A page takes at most 256 bytes either way, wherever in the file it lies.

use super::PageRef;
use super::extent_guess::ExtentGuess;
use crate::format::Page;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

const LEAF: usize = 256;
/// A leaf is made when it would have at most this many cells for each page,
const DENSE: usize = 8;
/// and dissolved when it has more than this many.
const SPARSE: usize = 12;

#[derive(Clone, Default)]
pub struct Tree {
    /// An empty one stands for none. There are never many more of them than pages.
    leaves: Vec<Leaf>,
    scattered: BTreeMap<u64, PageRef>,
    /// The numbers at which a stretch of leaves that are full of data starts or ends.
    edges: BTreeSet<usize>,
    /// The cells that the leaves have room for.
    cells: usize,
    pub len: u64,
    pub unwritten: u64,
}

#[derive(Clone, Default)]
struct Leaf {
    refs: Vec<PageRef>,
    guess: ExtentGuess,
    /// How many of its pages are present and not unwritten.
    data: u16,
    /// False only if none of them is unwritten.
    has_unwritten: bool,
}

impl Leaf {
    fn is_full(&self) -> bool {
        usize::from(self.data) == LEAF
    }

    /// `number` is its own, and `edges` are its tree's.
    fn set_data(&mut self, data: u16, number: usize, edges: &mut BTreeSet<usize>) {
        let was_full = self.is_full();
        self.data = data;
        if self.is_full() != was_full {
            _ = [number, number + 1].map(|edge| edges.remove(&edge) || edges.insert(edge));
        }
    }
}

#[cfg(target_pointer_width = "64")]
const _: () = assert!(size_of::<Leaf>() == 32);

/// Vectors grow by quarters, since doubling would waste more memory than the index is allowed.
pub fn next_capacity(len: usize, needed: usize) -> usize {
    needed.max(len + len / 4 + 2).min(LEAF)
}

/// Whether `cells` are not too many for `pages`.
pub fn is_dense(cells: usize, pages: usize) -> bool {
    cells <= DENSE * pages
}

fn split(index: u64) -> (usize, usize) {
    ((index / LEAF as u64).try_into().unwrap_or(usize::MAX), index as usize % LEAF)
}

fn indexes_of(leaf: usize) -> Range<u64> {
    leaf as u64 * LEAF as u64..(leaf as u64 + 1) * LEAF as u64
}

fn count(cells: &[PageRef]) -> usize {
    cells.iter().filter_map(|cell| cell.present()).count()
}

impl Tree {
    /// Starts with the cells from index 0 on, which fit in one leaf.
    pub fn new(cells: &[PageRef]) -> Tree {
        let mut tree = Tree::default();
        for (index, cell) in (0..).zip(cells).filter(|(_, cell)| cell.present().is_some()) {
            tree.fill(index, &[*cell], &mut |&cell, _| cell);
        }
        tree
    }

    pub fn heap_bytes(&self) -> usize {
        const PER_SCATTERED: usize = 48;
        size_of::<Tree>()
            + self.leaves.capacity() * size_of::<Leaf>()
            + self.cells * size_of::<PageRef>()
            + self.scattered.len() * PER_SCATTERED
    }

    /// Where the reference at `index` lies if it is in a leaf, and a guess at its page.
    #[inline]
    pub fn cell(&self, index: u64) -> Option<(&PageRef, Option<Page>)> {
        let (number, position) = split(index);
        let leaf = self.leaves.get(number)?;
        Some((leaf.refs.get(position)?, leaf.guess.guess(position)))
    }

    #[inline]
    pub fn get(&self, index: u64) -> Option<PageRef> {
        match self.cell(index) {
            Some((cell, _)) => cell.present(),
            None => self.scattered.get(&index).copied(),
        }
    }

    #[inline]
    pub fn may_be_unwritten(&self, range: Range<u64>) -> bool {
        let (first, last) = (split(range.start).0, split(range.end.saturating_sub(1)).0);
        let is_clear = |leaf: &Leaf| !leaf.has_unwritten && !leaf.refs.is_empty();
        !self.leaves.get(first..=last).is_some_and(|leaves| leaves.iter().all(is_clear))
    }

    /// Where the leaves that are full of data end, from that of `index` on.
    pub fn end_of_full_leaves(&self, index: u64) -> u64 {
        let first = split(index).0;
        let is_full = self.leaves.get(first).is_some_and(Leaf::is_full);
        let end = is_full.then(|| self.edges.range(first + 1..).next()).flatten();
        end.map_or(index, |&end| indexes_of(end).start)
    }

    /// The first stored cells within `range`, and the index of the first of them.
    pub fn cells_from(&self, range: Range<u64>) -> Option<(u64, &[PageRef])> {
        let scattered = self.scattered.range(range.start..).next();
        let end = scattered.map_or(range.end, |(&index, _)| index.min(range.end));
        let leaves = self.leaves.iter().enumerate().skip(split(range.start).0);
        let mut leaves = leaves.take_while(|(number, _)| indexes_of(*number).start < end);
        let in_leaf = leaves.find_map(|(number, leaf)| {
            let start = range.start.max(indexes_of(number).start);
            Some((start, leaf.refs.get(split(start).1..).filter(|rest| !rest.is_empty())?))
        });
        in_leaf.or(scattered.map(|(&index, cell)| (index, std::slice::from_ref(cell))))
    }

    /// Sets a page for some of `items`, at least one, from `index` on. Returns their cells.
    #[inline(always)]
    pub fn fill<T>(
        &mut self,
        index: u64,
        items: &[T],
        make: &mut impl FnMut(&T, Option<PageRef>) -> PageRef,
    ) -> &[PageRef] {
        let (number, start) = split(index);
        let end = LEAF.min(start + items.len());
        let has_room = self.leaves.get(number).is_some_and(|leaf| end <= leaf.refs.len());
        if !has_room && !self.make_room(number, start..end) {
            let cell = self.scattered.entry(index).or_default();
            let old = std::mem::replace(cell, make(&items[0], cell.present()));
            self.len += u64::from(old.present().is_none());
            self.unwritten =
                self.unwritten + u64::from(cell.is_unwritten()) - u64::from(old.is_unwritten());
            return std::slice::from_ref(cell);
        }

        let leaf = &mut self.leaves[number];
        // Copies stay in registers, and most writes change no count.
        let (mut guess, mut added, mut unwritten) = (leaf.guess, 0, 0);
        for ((cell, item), position) in leaf.refs[start..end].iter_mut().zip(items).zip(start..) {
            let old = *cell;
            *cell = make(item, old.present());
            guess.note(position, cell.page);
            added += i16::from(old.present().is_none());
            unwritten += i16::from(cell.is_unwritten()) - i16::from(old.is_unwritten());
        }
        leaf.guess = guess;
        if added != 0 || unwritten != 0 {
            self.len += added as u64;
            self.unwritten = self.unwritten.wrapping_add_signed(unwritten.into());
            leaf.set_data(
                leaf.data.wrapping_add_signed(added - unwritten),
                number,
                &mut self.edges,
            );
            leaf.has_unwritten =
                (leaf.has_unwritten || unwritten > 0) && usize::from(leaf.data) < leaf.refs.len();
        }
        &leaf.refs[start..end]
    }

    /// Makes or lengthens a leaf for pages at `positions`, and tells whether that was worth it.
    #[inline(never)]
    fn make_room(&mut self, number: usize, positions: Range<usize>) -> bool {
        let refs = self.leaves.get(number).map_or(&[][..], |leaf| &leaf.refs);
        if refs.is_empty() {
            return self.gather(number, positions);
        } else if positions.start > refs.len() && positions.end > SPARSE * (count(refs) + 1) {
            self.dissolve(number);
            return false;
        }
        self.lengthen(number, positions.end);
        true
    }

    fn lengthen(&mut self, number: usize, len: usize) {
        let refs = &mut self.leaves[number].refs;
        if len > refs.capacity() {
            self.cells -= refs.capacity();
            refs.reserve_exact(next_capacity(refs.len(), len) - refs.len());
            self.cells += refs.capacity();
        }
        refs.resize(len, PageRef::default());
    }

    /// Makes a leaf of the scattered pages in its range, if they and those at `positions` are dense.
    fn gather(&mut self, number: usize, positions: Range<usize>) -> bool {
        if number > 2 + self.len as usize + positions.len() {
            return false;
        }
        let present = self.scattered.range(indexes_of(number));
        let last = present.clone().next_back().map_or(0, |(&index, _)| split(index).1 + 1);
        let len = last.max(positions.end);
        if !is_dense(len, present.count().max(positions.len())) {
            return false;
        }
        if number >= self.leaves.capacity() {
            self.leaves.reserve_exact(number + 1 + number / 4 - self.leaves.len());
        }
        self.leaves.resize_with(self.leaves.len().max(number + 1), Leaf::default);
        self.lengthen(number, len);
        while let Some((&index, &cell)) = self.scattered.range(indexes_of(number)).next() {
            self.scattered.remove(&index);
            self.leaves[number].refs[split(index).1] = cell;
        }
        self.recount(number);
        true
    }

    fn recount(&mut self, number: usize) {
        let leaf = &mut self.leaves[number];
        let unwritten = leaf.refs.iter().filter(|cell| cell.is_unwritten()).count();
        leaf.set_data((count(&leaf.refs) - unwritten) as u16, number, &mut self.edges);
        leaf.has_unwritten = unwritten > 0;
    }

    fn dissolve(&mut self, number: usize) {
        self.leaves[number].set_data(0, number, &mut self.edges);
        let Leaf { refs, .. } = std::mem::take(&mut self.leaves[number]);
        self.cells -= refs.capacity();
        let present = indexes_of(number).zip(refs).filter(|(_, cell)| cell.present().is_some());
        self.scattered.extend(present);
    }

    pub fn remove(&mut self, range: Range<u64>, mut removed: impl FnMut(PageRef)) {
        let mut index = range.start;
        while let Some((start, cells)) = self.cells_from(index..range.end)
            && start < range.end
        {
            let len = cells.len().min((range.end - start).min(LEAF as u64) as usize);
            index = start + len as u64;
            let is_scattered = self.cell(start).is_none();
            let mut forget = |old: PageRef| {
                self.len -= 1;
                self.unwritten -= u64::from(old.is_unwritten());
                removed(old);
            };
            if is_scattered {
                self.scattered.remove(&start).into_iter().for_each(forget);
                continue;
            }
            let (number, position) = split(start);
            let refs = &mut self.leaves[number].refs;
            let doomed = refs[position..position + len].iter_mut();
            doomed.filter_map(|cell| std::mem::take(cell).present()).for_each(&mut forget);
            if refs.len() > SPARSE * count(refs) {
                self.dissolve(number);
            }
            self.recount(number);
        }
        let most = 4 + self.len as usize;
        if self.leaves.len() > 2 * most {
            (most..self.leaves.len()).for_each(|number| self.dissolve(number));
            self.leaves.truncate(most);
            self.leaves.shrink_to_fit();
        }
    }
}
