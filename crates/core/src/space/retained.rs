//! What has died, and is kept because a snapshot sees it.

use crate::format::{Epoch, Page};
use std::collections::BTreeMap;
use std::ops::Range;

/// Each with the epochs in which it lived.
#[derive(Default)]
pub struct Retained {
    pub pages: Vec<(Page, Range<Epoch>)>,
    pub inodes: Vec<(u64, Range<Epoch>)>,
}

impl Retained {
    pub fn append(&mut self, other: &mut Retained) {
        self.pages.append(&mut other.pages);
        self.inodes.append(&mut other.inodes);
    }
}

/// The same in order of death, so that deleting a snapshot looks only at what it may free.
#[derive(Default)]
pub struct Holdings(BTreeMap<(Epoch, Epoch), Holding>);

/// What was born in one epoch, and died in another.
#[derive(Default)]
pub struct Holding {
    pub pages: Vec<Page>,
    pub inodes: Vec<u64>,
}

impl Holdings {
    pub fn add(&mut self, Retained { pages, inodes }: Retained) {
        for run in pages.chunk_by(|a, b| a.1 == b.1) {
            self.of(&run[0].1).pages.extend(run.iter().map(|(page, _)| page));
        }
        inodes.into_iter().for_each(|(ino, life)| self.of(&life).inodes.push(ino));
    }

    fn of(&mut self, life: &Range<Epoch>) -> &mut Holding {
        self.0.entry((life.end, life.start)).or_default()
    }

    /// Each with its life.
    pub fn iter(&self) -> impl Iterator<Item = (Range<Epoch>, &Holding)> + Clone {
        self.0.iter().map(|(&(death, birth), holding)| (birth..death, holding))
    }

    pub fn take_pages(&mut self, mut goes: impl FnMut(Page, &Range<Epoch>) -> bool) -> Vec<Page> {
        let mut taken = Vec::new();
        for (&(death, birth), holding) in &mut self.0 {
            taken.extend(holding.pages.extract_if(.., |page| goes(*page, &(birth..death))));
        }
        taken
    }

    /// Takes out what lived and died between two snapshots, either of which may be missing.
    pub fn take_between(&mut self, older: Option<Epoch>, newer: Option<Epoch>) -> Vec<Holding> {
        let first = older.map_or(Epoch(0), |older| Epoch(older.0 + 1));
        let deaths = self.0.range((first, first)..).map(|(key, _)| *key);
        let deaths = deaths.take_while(|(death, _)| newer.is_none_or(|newer| *death <= newer));
        let keys: Vec<_> = deaths.filter(|(_, birth)| *birth >= first).collect();
        keys.iter().filter_map(|key| self.0.remove(key)).collect()
    }
}
