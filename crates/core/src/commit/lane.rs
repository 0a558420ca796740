//! Lanes: what an operation holds from its first allocation until it has committed.
//!
//! A lane numbers operations, and carries everything that would otherwise be shared between threads.

use super::Store;
use super::append_cache::AppendCache;
use crate::error::{Attempt, Stop};
use crate::format::{IDENTITY_SHIFT, Stamp};
use crate::inode::Timeline;
use crate::log::{Lines, Log, Segment, Slot};
use crate::media::{Aligned, Line};
use crate::space::{Batch, Reserve, Retained, SlotSet};
use crate::sync::{BiasedLock, WriteGuard};
use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use std::ops::Range;
use std::sync::Arc;

const IDENTITY_BATCH: u64 = 1024;

pub struct Lane {
    /// That of its last operation.
    pub(super) stamp: Stamp,
    pub(super) timeline: Arc<Timeline>,
    pub(super) batch: Batch,
    slots: SlotSet,
    identities: Range<u64>,
    /// Deleted inodes whose heads are still on the medium.
    pub(super) deleted: Vec<(Slot, Log)>,
    pub(super) retained: Retained,
    pub(super) lines: Lines,
    append_cache: AppendCache,
    /// Memory for the next operation that needs some.
    scratch: Vec<Line>,
    pub(super) operations: u64,
    pub(super) transactions: u64,
}

pub type LaneGuard<'a> = WriteGuard<'a, Lane>;

pub struct Lanes {
    lanes: Box<[CachePadded<BiasedLock<Lane>>]>,
    /// Those that no lane has, and that the superblock allows for.
    identities: CachePadded<Mutex<Range<u64>>>,
}

fn identities_of(opens: u64) -> Range<u64> {
    opens << IDENTITY_SHIFT | 1..opens.wrapping_add(1) << IDENTITY_SHIFT
}

impl Lanes {
    pub fn new(stamps: &[Stamp], opens: u64, timeline: &Arc<Timeline>) -> Lanes {
        let lane = |&stamp| Lane {
            stamp,
            timeline: timeline.clone(),
            batch: Batch::default(),
            slots: SlotSet::default(),
            identities: 0..0,
            deleted: Vec::new(),
            retained: Retained::default(),
            lines: Aligned([0; _]),
            append_cache: AppendCache::default(),
            scratch: Vec::new(),
            operations: 0,
            transactions: 0,
        };
        Lanes {
            lanes: stamps.iter().map(|stamp| BiasedLock::new(lane(stamp)).into()).collect(),
            identities: Mutex::new(identities_of(opens)).into(),
        }
    }

    /// `opens` is on the medium.
    pub fn renew_identities(&self, opens: u64) {
        *self.identities.lock() = identities_of(opens);
    }

    #[cfg(test)]
    pub fn spend_identities(&self, left: u64) {
        let identities = &mut *self.identities.lock();
        identities.start = identities.end - left;
    }

    #[inline(always)]
    pub fn take(&self, wanted: usize) -> LaneGuard<'_> {
        self.lanes
            .get(wanted)
            .and_then(|lane| lane.try_write())
            .unwrap_or_else(|| self.search(wanted))
    }

    #[cold]
    fn search(&self, wanted: usize) -> LaneGuard<'_> {
        let lane = |index: usize| &self.lanes[index % self.lanes.len()];
        let free = (wanted..wanted + self.lanes.len()).find_map(|index| lane(index).try_write());
        free.unwrap_or_else(|| lane(wanted).write())
    }

    pub fn each(&self) -> impl Iterator<Item = LaneGuard<'_>> {
        self.lanes.iter().map(|lane| lane.write())
    }
}

impl Lane {
    pub fn stamp(&self) -> Stamp {
        self.stamp
    }

    /// No snapshot comes or goes while the lane is held.
    #[inline]
    pub fn timeline(&self) -> &Arc<Timeline> {
        &self.timeline
    }

    #[inline(always)]
    pub fn batch(&mut self) -> &mut Batch {
        &mut self.batch
    }

    #[inline(always)]
    pub fn append_cache(&mut self) -> &mut AppendCache {
        &mut self.append_cache
    }

    pub fn scratch(&mut self) -> &mut Vec<Line> {
        &mut self.scratch
    }

    /// What its operations have left to snapshots, since that was last collected.
    pub fn retained(&mut self) -> &mut Retained {
        &mut self.retained
    }

    /// How many operations it has committed.
    pub fn operations(&self) -> u64 {
        self.operations
    }

    pub fn transactions(&self) -> u64 {
        self.transactions
    }

    /// A generation or segment identity that was never used before.
    #[inline]
    pub fn identity(&mut self, store: &Store) -> Attempt<u64> {
        if self.identities.is_empty() {
            let left = &mut *store.lanes.identities.lock();
            self.identities = left.start..left.end.min(left.start + IDENTITY_BATCH);
            left.start = self.identities.end;
        }
        self.identities.next().ok_or(Stop::NoIdentity)
    }

    #[inline]
    pub(super) fn take_slot(&mut self, store: &Store) -> Attempt<Slot> {
        if self.slots.bits == 0 {
            self.slots = store.space.slots().take().unwrap_or_default();
        }
        self.slots.next().ok_or(Stop::NoSlot)
    }

    /// All of them, or none.
    pub fn take_segments(
        &mut self,
        store: &Store,
        count: usize,
        reserve: Reserve,
    ) -> Attempt<Segments> {
        let mut segments = Segments::new();
        for _ in 0..count {
            let segment = self.identity(store).and_then(|identity| {
                let pages = self.batch.take_pair(&store.space, &store.volume.layout, reserve);
                let pages = pages.or_else(|stop| store.space.take_spare(reserve).ok_or(stop))?;
                Ok(Segment { pages, identity })
            });
            segments.push(segment.inspect_err(|_| store.space.free_segments(&segments))?);
        }
        Ok(segments)
    }

    /// Returns everything that it has set aside.
    pub fn give_back(&mut self, store: &Store) {
        self.free_deleted(store);
        self.batch.give_back(&store.space);
        std::mem::take(&mut self.slots).for_each(|slot| store.space.slots().give_slot(slot.ino));
    }
}

pub type Segments = smallvec::SmallVec<[Segment; 2]>;
