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
        self.abandoned.iter().any(|abandoned| abandoned.contains(&epoch))
    }

    pub fn named(&self, name: &[u8]) -> Option<&Snapshot> {
        self.snapshots.iter().find(|snapshot| *snapshot.name == *name)
    }

    pub fn at(&self, epoch: Epoch) -> Option<&Snapshot> {
        self.witnesses(&(epoch..Epoch(epoch.0.saturating_add(1)))).first()
    }
}
