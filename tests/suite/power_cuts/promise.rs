//! What a pool may hold after a cut, given how far its workload had come.

use std::rc::Rc;

use pmfs_core::{Kind, Node, Stat};

use crate::harness::op::Op;
use crate::harness::session::State;
use crate::harness::tree::{Entry, Tree};

/// A workload and the model's state before it and after each operation.
pub struct History<'a> {
    pub ops: &'a [Op],
    pub states: Vec<State>,
    pub buffered: bool,
}

/// The promise that holds once `done` operations have returned.
#[derive(Clone, Copy)]
pub struct Promise<'a> {
    pub history: &'a History<'a>,
    pub done: usize,
}

impl<'a> Promise<'a> {
    /// The states just before and just after the operation in flight.
    pub fn states(&self) -> &'a [State] {
        let states = &self.history.states;
        &states[self.done..states.len().min(self.done + 2)]
    }

    pub fn check(&self, found: &Tree) -> Result<(), String> {
        let states = self.states();
        if states.iter().any(|state| state.tree == *found) {
            return Ok(());
        }
        let in_flight = self.history.ops.get(self.done);
        let mut complaint =
            format!("{} operations had returned; in flight: {in_flight:?}", self.done);
        for (step, when) in (self.done..self.done + states.len()).zip(["before", "after"]) {
            let mut expected = self.history.states[step].tree.clone();
            if self.history.buffered {
                self.forgive_lost_writes(step, &mut expected, found);
            }
            if in_flight.is_some_and(|op| !op.is_atomic()) {
                self.forgive_torn_stores(&mut expected, found);
            }
            match expected.compare(found) {
                Ok(()) => return Ok(()),
                Err(how) => {
                    complaint += &format!("\n  it differs from the state {when} that:{how}")
                }
            }
        }
        Err(complaint)
    }

    /// A buffered file may be as it was at any step since it was last synced.
    fn forgive_lost_writes(&self, step: usize, expected: &mut Tree, found: &Tree) {
        let states = &self.history.states;
        for (entry, found) in files(expected, found) {
            let node = entry.stat.node;
            let synced = states[..=step].iter().rposition(|state| !state.unsynced.contains(&node));
            let mut versions =
                states[synced.unwrap_or(0)..=step].iter().filter_map(|s| file(s, node));
            let same_contents = |old: &&Entry| {
                (old.stat.size, old.stat.blocks) == (found.stat.size, found.stat.blocks)
                    && old.pages == found.pages
            };
            if synced != Some(step) && versions.any(|old| same_contents(&old)) {
                let Stat { size, blocks, modified, changed, .. } = found.stat;
                let entry = Rc::make_mut(entry);
                entry.stat = Stat { size, blocks, modified, changed, ..entry.stat };
                entry.pages = found.pages.clone();
            }
        }
    }

    /// Each word of a mapped file may be as it was before the store or after it.
    fn forgive_torn_stores(&self, expected: &mut Tree, found: &Tree) {
        for (entry, found) in files(expected, found) {
            let versions: Vec<_> =
                self.states().iter().filter_map(|s| file(s, entry.stat.node)).collect();
            let [old, new] = versions[..] else { continue };
            let is_between = |&number: &u64| {
                let [old, new, found] = [old, new, found].map(|entry| entry.page(number).chunks(8));
                old.zip(new).zip(found).all(|((old, new), found)| found == old || found == new)
            };
            if old != new && [old, new, found].iter().flat_map(|e| e.pages.keys()).all(is_between) {
                Rc::make_mut(entry).pages = found.pages.clone();
            }
        }
    }
}

/// The regular files of the present that both trees have.
fn files<'a>(
    expected: &'a mut Tree,
    found: &'a Tree,
) -> impl Iterator<Item = (&'a mut Rc<Entry>, &'a Entry)> {
    let present = |entry: &Entry| entry.stat.kind == Kind::File && entry.stat.node.ino != 0;
    let files = expected.0.iter_mut().filter(move |(_, entry)| present(entry));
    files.filter_map(|(path, entry)| Some((entry, &**found.0.get(path)?)))
}

fn file(state: &State, node: Node) -> Option<&Entry> {
    state.tree.0.values().map(|entry| &**entry).find(|entry| entry.stat.node == node)
}
