//! The epochs: which one is current, which end in a snapshot, and which were rolled back.

use crate::format::{Epoch, Fact};
use std::ops::Range;
use std::sync::Arc;

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub epoch: Epoch,
    pub created: i64,
    pub name: Arc<[u8]>,
}

impl Snapshot {
    pub fn fact(&self) -> Fact {
        Fact::Snapshot { epoch: self.epoch, created: self.created, name: self.name.to_vec() }
    }
}

#[derive(Clone, Debug)]
pub struct Timeline {
    pub epoch: Epoch,
    /// Oldest first.
    pub snapshots: Vec<Snapshot>,
    /// In order, and apart.
    pub abandoned: Vec<Range<Epoch>>,
}

impl Default for Timeline {
    fn default() -> Timeline {
        Timeline { epoch: Epoch::FIRST, snapshots: Vec::new(), abandoned: Vec::new() }
    }
}

impl Timeline {
    /// The snapshots that see what lived in these epochs.
    #[inline]
    pub fn witnesses(&self, life: &Range<Epoch>) -> &[Snapshot] {
        let later = &self.snapshots
            [self.snapshots.partition_point(|snapshot| snapshot.epoch < life.start)..];
        &later[..later.partition_point(|snapshot| snapshot.epoch < life.end)]
    }

    #[inline]
    pub fn sees(&self, life: &Range<Epoch>) -> bool {
        self.snapshots.last().is_some_and(|newest| life.start <= newest.epoch)
            && !self.witnesses(life).is_empty()
    }

    #[inline]
    pub fn is_abandoned(&self, epoch: Epoch) -> bool {
        let later = self.abandoned.partition_point(|abandoned| abandoned.end <= epoch);
        self.abandoned.get(later).is_some_and(|abandoned| abandoned.start <= epoch)
    }

    /// `epochs` start no earlier than any that it has.
    pub fn abandon(&mut self, epochs: Range<Epoch>) {
        match self.abandoned.last_mut() {
            _ if epochs.is_empty() => {}
            Some(last) if epochs.start <= last.end => last.end = last.end.max(epochs.end),
            _ => self.abandoned.push(epochs),
        }
    }

    pub fn named(&self, name: &[u8]) -> Option<&Snapshot> {
        self.snapshots.iter().find(|snapshot| *snapshot.name == *name)
    }

    pub fn at(&self, epoch: Epoch) -> Option<&Snapshot> {
        self.witnesses(&(epoch..Epoch(epoch.0.saturating_add(1)))).first()
    }
}
