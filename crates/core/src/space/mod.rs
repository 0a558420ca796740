//! Free space. It exists only in DRAM, and is whatever no log refers to.

mod batch;
mod bitmap;
mod free;
mod shares;
mod slots;
mod throttle;

pub use batch::Batch;
pub use bitmap::Bitmap;
pub use shares::Shares;
pub use slots::{SlotSet, Slots, group_of};
pub use throttle::{LARGE_WRITE_PAGES, Throttle};

use crate::error::{Errno, Result, require};
use crate::format::{GROUP_PAGES, MAX_ENTRY_PAGES, Page, Run};
use crate::volume::{Layout, Protection, Volume};
use crossbeam_utils::CachePadded;
use free::{FreeMap, Preference};
use parking_lot::{Mutex, MutexGuard};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The pages that a segment of a dense log refers to.
const PAGES_PER_SEGMENT: u64 = 4 * MAX_ENTRY_PAGES as u64;
/// A slot group, segments for the catalog and the directory, and what a lane has set aside.
const NEW_FILE_PAGES: u64 = 4 * GROUP_PAGES as u64;

/// How deep into the reserve an allocation may dig.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Claim {
    /// Not at all: it adds data.
    Growth,
    /// Halfway: it frees as much as it takes, or only adds to a log.
    Exchange,
    /// To the bottom: it makes room.
    Relief,
    /// It spends pages that were promised to it.
    Promised,
}

pub struct Allocator {
    map: CachePadded<Mutex<FreeMap>>,
    pub shares: Shares,
    /// Pages that buffered writes will need.
    promised: CachePadded<AtomicU64>,
    /// What growth must leave free: enough to overwrite half a chunk and to clean any log.
    pub reserve: u64,
    pub total: u64,
    /// The NUMA node of each member, if they differ.
    nodes: Option<Vec<Option<u32>>>,
    members: u32,
    /// Whether the second copy of metadata is the first one's twin, which is never allocated.
    twinned: bool,
}

impl Allocator {
    pub fn new(volume: &Volume, free: Bitmap, shares: Shares) -> Allocator {
        let layout = &volume.layout;
        let total = layout.allocatable().map(|zone| u64::from(zone.pages.count)).sum::<u64>();
        let node = |device: &Option<usize>| volume.media.regions()[(*device)?].hardware.numa_node;
        let nodes: Vec<_> = volume.device_of.iter().map(node).collect();
        Allocator {
            map: Mutex::new(FreeMap::new(layout, free)).into(),
            shares,
            promised: AtomicU64::new(0).into(),
            reserve: 5 * u64::from(layout.chunk_pages) / 2 + total / 64,
            total,
            members: (1 << nodes.len()) - 1,
            nodes: Some(nodes).filter(|nodes| nodes.iter().any(|node| *node != nodes[0])),
            twinned: layout.protection == Protection::Mirror,
        }
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, FreeMap> {
        self.map.lock()
    }

    /// The members on the calling thread's node.
    #[inline]
    fn near_members(&self) -> u32 {
        let Some(nodes) = &self.nodes else { return self.members };
        let here = crate::os::numa_node();
        nodes.iter().rev().fold(0, |members, node| members << 1 | u32::from(*node == here))
    }

    fn near(&self) -> Preference {
        Preference { members: self.near_members(), not_chunk: None }
    }

    fn apart_from(&self, layout: &Layout, page: Page) -> Preference {
        let others = self.members & !layout.zone(page).map_or(0, |zone| 1 << zone.member);
        Preference {
            members: if others == 0 { self.members } else { others },
            not_chunk: Some(layout.chunk_of(page) as u32),
        }
    }

    fn available_in(&self, map: &FreeMap, claim: Claim) -> u64 {
        let promised = self.promised.load(Relaxed);
        map.free.saturating_sub(match claim {
            Claim::Growth => promised + self.reserve,
            Claim::Exchange => promised + self.reserve / 2,
            Claim::Relief => promised,
            Claim::Promised => 0,
        })
    }

    /// How many pages to take for a claim that needs `needed`: `batch` of them if space is ample.
    fn grant(&self, map: &FreeMap, needed: u32, batch: u32, claim: Claim) -> Result<u32> {
        require(!map.is_wrong, Errno::EIO)?;
        require(self.available_in(map, claim) >= needed.into(), Errno::ENOSPC)?;
        Ok(if self.is_ample(map, batch) { needed.max(batch) } else { needed })
    }

    fn is_ample(&self, map: &FreeMap, batch: u32) -> bool {
        self.available_in(map, Claim::Growth) >= 4 * u64::from(batch)
    }

    /// The pages in the map, and how many of them one new file can get, beside its inode and log.
    pub fn free_and_available(&self) -> (u64, u64) {
        let map = self.lock();
        let room = self.available_in(&map, Claim::Growth);
        let metadata = 2 * room.div_ceil(PAGES_PER_SEGMENT) + NEW_FILE_PAGES;
        (self.available_in(&map, Claim::Relief), room.saturating_sub(metadata))
    }

    /// Sets pages aside for a later [`Claim::Promised`], if growth could take them now.
    pub fn promise(&self, pages: u64) -> bool {
        let map = self.lock();
        let granted = self.available_in(&map, Claim::Growth) >= pages;
        self.promised.fetch_add(if granted { pages } else { 0 }, Relaxed);
        granted
    }

    pub fn end_promise(&self, pages: u64) {
        self.promised.fetch_sub(pages, Relaxed);
    }

    /// `count` consecutive pages, whose first is `offset` past a multiple of `alignment`.
    pub fn take_exactly(&self, count: u32, alignment: u32, offset: u32) -> Result<Run> {
        let mut map = self.lock();
        self.grant(&map, count, count, Claim::Growth)?;
        map.take_exactly(count, alignment, offset, self.near()).ok_or(Errno::ENOSPC)
    }

    /// The first pages of a slot group and of its mirror.
    pub fn take_group(&self, layout: &Layout) -> Result<[Page; 2]> {
        let first = self.take_exactly(GROUP_PAGES, GROUP_PAGES, 0)?;
        if let Some(twin) = layout.partner(first.first).filter(|_| self.twinned) {
            return Ok([first.first, twin.page()]);
        }
        let mut map = self.lock();
        let granted = self.grant(&map, GROUP_PAGES, GROUP_PAGES, Claim::Growth).ok();
        match granted.and_then(|count| {
            map.take_exactly(count, count, 0, self.apart_from(layout, first.first))
        }) {
            Some(second) => Ok([first.first, second.first]),
            None => {
                map.give(first);
                Err(Errno::ENOSPC)
            }
        }
    }

    /// The allocated pages behind both copies of `count` pages of metadata.
    pub fn metadata_pages(
        &self,
        copies: [Page; 2],
        count: u32,
    ) -> impl Iterator<Item = Page> + use<> {
        let allocated = copies.into_iter().take(if self.twinned { 1 } else { 2 });
        allocated.flat_map(move |first| Run { first, count }.pages())
    }

    /// Gives up one reference to each page, without a lane.
    pub fn release(&self, pages: impl IntoIterator<Item = Page>) {
        let freed: Vec<_> = pages.into_iter().filter(|&page| self.shares.release(page)).collect();
        freed.chunks(4096).for_each(|some| self.lock().give_pages(some));
    }

    /// Gives `page` a reference that is never released. No lane may hold a batch.
    pub fn retire(&self, page: Page) {
        if self.lock().take_at(page, 1).is_none() {
            self.shares.add(page, 1);
        }
    }
}
