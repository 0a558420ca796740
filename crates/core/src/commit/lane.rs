//! Lanes: what an operation holds from its first allocation until it has committed.
//!
//! A lane numbers operations and carries everything that would otherwise be shared between
//! threads. Whoever holds them all has stopped every change.

use super::Change;
use super::lone::Lines;
use crate::bias::{BiasedLock, WriteGuard};
use crate::engine::Engine;
use crate::error::Result;
use crate::format::*;
use crate::log::{Log, Segment, Slot};
use crate::media::Barrier;
use crate::ops::Tail;
use crate::snapshot::{Graveyard, Timeline};
use crate::space::{Batch, Claim, SlotSet};
use crate::volume::Volume;
use crossbeam_utils::CachePadded;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

/// A lane flushes its finished mark at least this often, which bounds the numbers that recovery
/// cannot see.
pub const MARK_INTERVAL: u64 = 1 << 16;
const IDENTITY_BATCH: u64 = 1024;

pub struct Lane {
    /// That of its last operation.
    pub stamp: Stamp,
    pub timeline: Arc<Timeline>,
    pub batch: Batch,
    pub operations: u64,
    pub slots: SlotSet,
    identities: Range<u64>,
    /// Dead inodes whose heads are still on the medium.
    pub dying: Vec<(Slot, Log)>,
    pub graveyard: Graveyard,
    pub changes: Vec<Change>,
    pub tail: Tail,
    pub(super) lines: Lines,
}

pub type LaneGuard<'a> = WriteGuard<'a, Lane>;

pub struct Lanes {
    lanes: Box<[CachePadded<BiasedLock<Lane>>]>,
    next_identity: CachePadded<AtomicU64>,
    /// In tests, operations take the lanes in turn: that repeats exactly, and uses them all.
    turn: Option<AtomicUsize>,
}

static THREADS: AtomicUsize = AtomicUsize::new(0);
thread_local!(static FAVOURITE: std::cell::Cell<usize> = THREADS.fetch_add(1, Relaxed).into());

impl Lanes {
    pub fn new(stamps: &[Stamp], opens: u64, timeline: &Arc<Timeline>, in_turn: bool) -> Lanes {
        let lane = |&stamp| Lane {
            stamp,
            timeline: timeline.clone(),
            batch: Batch::default(),
            operations: 0,
            slots: SlotSet::default(),
            identities: 0..0,
            dying: Vec::new(),
            graveyard: Graveyard::default(),
            changes: Vec::new(),
            tail: Tail::default(),
            lines: Lines::EMPTY,
        };
        Lanes {
            lanes: stamps.iter().map(|stamp| BiasedLock::new(lane(stamp)).into()).collect(),
            next_identity: AtomicU64::new(opens << IDENTITY_SHIFT | 1).into(),
            turn: in_turn.then(AtomicUsize::default),
        }
    }

    pub fn len(&self) -> usize {
        self.lanes.len()
    }

    /// The thread's usual lane, or else any that is free.
    #[inline(always)]
    pub fn take(&self) -> LaneGuard<'_> {
        let wanted = self
            .turn
            .as_ref()
            .map_or_else(|| FAVOURITE.get(), |turn| turn.fetch_add(1, Relaxed) % self.len());
        self.lanes
            .get(wanted)
            .and_then(|lane| lane.try_write())
            .unwrap_or_else(|| self.search(wanted))
    }

    #[cold]
    fn search(&self, wanted: usize) -> LaneGuard<'_> {
        let mut candidates = (wanted..wanted + self.len()).map(|index| index % self.len());
        let lane = candidates.find_map(|index| self.lanes[index].try_write());
        let lane = lane.unwrap_or_else(|| self.lanes[wanted % self.len()].write());
        FAVOURITE.set(lane.stamp.lane() as usize);
        lane
    }

    /// Each lane in turn. Collect them to hold them all.
    pub fn each(&self) -> impl Iterator<Item = LaneGuard<'_>> {
        self.lanes.iter().map(|lane| lane.write())
    }
}

impl Lane {
    #[inline]
    pub fn next_stamp(&mut self) -> Stamp {
        self.stamp.0 += 1;
        self.stamp
    }

    /// Notes, with a cached store, that its last operation has passed its last fence.
    #[inline(always)]
    pub fn mark_finished(&mut self, volume: &Volume) {
        let mark = finished_mark_address(volume.layout.homes[0], self.stamp.lane());
        volume.media.store_word(mark, self.stamp.to_word(volume.key));
        if self.stamp.sequence().is_multiple_of(MARK_INTERVAL) {
            volume.media.flush(mark, 8, Barrier::FinishedMark);
        }
        self.operations += 1;
    }

    /// A generation or segment identity that was never used before.
    #[inline]
    pub fn identity(&mut self, lanes: &Lanes) -> u64 {
        self.identities.next().unwrap_or_else(|| {
            let first = lanes.next_identity.fetch_add(IDENTITY_BATCH, Relaxed);
            self.identities = first + 1..first + IDENTITY_BATCH;
            first
        })
    }

    pub fn take_segment(&mut self, engine: &Engine, claim: Claim) -> Result<Segment> {
        let pages = self.batch.take_pair(&engine.space, &engine.volume.layout, claim)?;
        Ok(Segment { pages, identity: self.identity(&engine.lanes) })
    }

    pub fn release_segments(&mut self, engine: &Engine, segments: &[Segment]) {
        for segment in segments {
            engine
                .space
                .metadata_pages(segment.pages, 1)
                .for_each(|page| self.batch.release(&engine.space, page));
        }
    }

    /// Returns everything that it has set aside.
    pub fn drain(&mut self, engine: &Engine) {
        self.bury(engine);
        self.batch.drain(&engine.space);
        let slots = std::mem::take(&mut self.slots);
        engine.slots.lock().give(slots.group[0], slots.bits);
    }
}
