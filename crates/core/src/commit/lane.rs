//! Lanes: what an operation holds from its first allocation until it has committed.
//!
//! A lane numbers operations, and carries everything that would otherwise be shared between threads.

use super::append_cache::AppendCache;
use super::{Notice, Store};
use crate::error::{Attempt, Stop};
use crate::format::{IDENTITY_SHIFT, Stamp};
use crate::inode::Timeline;
use crate::log::{Lines, Log, Segment, Slot};
use crate::media::{Aligned, Line};
use crate::space::{Batch, Reserve, Retained, SlotSet};
use crate::sync::{BiasedLock, WriteGuard};
use crossbeam_utils::CachePadded;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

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
    pub(super) notices: Vec<Notice>,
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
    next_identity: CachePadded<AtomicU64>,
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
            notices: Vec::new(),
            lines: Aligned([0; _]),
            append_cache: AppendCache::default(),
            scratch: Vec::new(),
            operations: 0,
            transactions: 0,
        };
        Lanes {
            lanes: stamps.iter().map(|stamp| BiasedLock::new(lane(stamp)).into()).collect(),
            next_identity: AtomicU64::new(opens << IDENTITY_SHIFT | 1).into(),
        }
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
    pub fn identity(&mut self, store: &Store) -> u64 {
        self.identities.next().unwrap_or_else(|| {
            let first = store.lanes.next_identity.fetch_add(IDENTITY_BATCH, Relaxed);
            self.identities = first + 1..first + IDENTITY_BATCH;
            first
        })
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
            match self.batch.take_pair(&store.space, &store.volume.layout, reserve) {
                Ok(pages) => segments.push(Segment { pages, identity: self.identity(store) }),
                Err(stop) => {
                    store.space.release(
                        segments
                            .iter()
                            .flat_map(|segment| store.space.metadata_pages(segment.pages, 1)),
                    );
                    return Err(stop);
                }
            }
        }
        Ok(segments)
    }

    /// Returns everything that it has set aside.
    pub fn give_back(&mut self, store: &Store) {
        self.free_deleted(store);
        self.batch.give_back(&store.space);
        let slots = std::mem::take(&mut self.slots);
        store.space.slots().give(slots.group[0], slots.bits);
    }
}

pub type Segments = smallvec::SmallVec<[Segment; 2]>;
