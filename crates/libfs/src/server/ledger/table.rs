//! Rows of a few words in shared memory. A row exists while its first word is not zero.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use parking_lot::Mutex;

use super::Words;

/// Rows of one width, in no order.
pub struct Table {
    words: Words,
    width: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    free: Vec<Cells>,
    inherited: Vec<Cells>,
    /// The index of the first word that no row has had.
    end: u64,
}

type Cells = &'static [AtomicU64];

/// Dropping it erases it.
pub struct Row {
    table: &'static Table,
    cells: Cells,
}

impl Table {
    /// `width` is a power of two.
    pub(super) fn new(words: Words, width: usize) -> Table {
        let mut state = State::default();
        for (start, used) in words.used() {
            state.end = start + used.len() as u64;
            for cells in used.chunks(width) {
                let exists = cells[0].load(Relaxed) != 0;
                if exists { state.inherited.push(cells) } else { state.free.push(cells) }
            }
        }
        Table { words, width, state: state.into() }
    }

    /// The first value must not be zero. The words after the last may be anything.
    pub fn add(&'static self, values: &[u64]) -> Row {
        let mut state = self.state.lock();
        let cells = state.free.pop().unwrap_or_else(|| {
            let cells = &self.words.starting_at(state.end)[..self.width];
            state.end += self.width as u64;
            cells
        });
        drop(state);
        let row = Row { table: self, cells };
        row.fill(values);
        row
    }

    /// Gives, once, the rows that the predecessor left.
    pub fn inherit(&'static self) -> Vec<Row> {
        let inherited = std::mem::take(&mut self.state.lock().inherited);
        inherited.into_iter().map(|cells| Row { table: self, cells }).collect()
    }

    /// One word of each of those rows, until they are given.
    pub(crate) fn inherited_column(&self, column: usize) -> Vec<u64> {
        self.state.lock().inherited.iter().map(|cells| cells[column].load(Relaxed)).collect()
    }
}

impl Row {
    /// One word.
    #[inline]
    pub fn get(&self, column: usize) -> u64 {
        self.cells[column].load(Relaxed)
    }

    /// The first `N` words.
    pub fn values<const N: usize>(&self) -> [u64; N] {
        std::array::from_fn(|column| self.get(column))
    }

    /// A successor that sees this store sees all before it.
    #[inline]
    pub fn set(&self, column: usize, value: u64) {
        self.cells[column].store(value, Release);
    }

    /// The first word goes last.
    #[inline]
    pub(super) fn fill(&self, values: &[u64]) {
        values.iter().enumerate().rev().for_each(|(column, &value)| self.set(column, value));
    }
}

impl Drop for Row {
    fn drop(&mut self) {
        self.set(0, 0);
        self.table.state.lock().free.push(self.cells);
    }
}
