//! Free space. It exists only in DRAM, and is whatever no log refers to.

mod batch;
mod bitmap;
mod drain;
mod extent;
mod free;
mod quotas;
mod retained;
mod shares;
mod slots;
mod spare;
mod throttle;

pub use batch::Batch;
pub use bitmap::Bitmap;
pub use quotas::{Charges, Load, Quotas, Tree};
pub use retained::{Holdings, Retained};
pub use shares::Shares;
pub use slots::{SlotSet, Slots, block_of};
pub use throttle::LARGE_WRITE_PAGES;

use crate::current::Current;
use crate::error::{Attempt, Errno, Stop, rarely, require};
use crate::format::{
    Address, BLOCK_PAGES, Epoch, Group, MAX_ENTRY_PAGES, PAGE_SIZE, Page, Quota, Run, SPARE_PAGES,
};
use crate::log::Segment;
use crate::volume::{Layout, Protection, Volume};
use crossbeam_utils::CachePadded;
use extent::Extent;
use free::{FreeMap, Preference};
use parking_lot::{Mutex, MutexGuard};
use spare::Spare;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::*};
use throttle::Permit;

/// The pages that a segment of a dense log refers to.
const PAGES_PER_SEGMENT: u64 = 4 * MAX_ENTRY_PAGES as u64;
/// A slot group, segments for the catalog and the directory, and what a lane has set aside.
const NEW_FILE_PAGES: u64 = 4 * BLOCK_PAGES as u64;

/// A piece of two segments is the least with which any log can be cleaned.
const LAST_PAGES: u64 = 4;

/// How much of the reserve an allocation may use, from least to most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub enum Reserve {
    /// None: it adds data.
    Closed,
    /// It adds little, but may keep that.
    Half,
    /// It frees as much as it takes.
    Exchange,
    /// It removes something. That lengthens logs, so it leaves the cleaner room to work in.
    Removal,
    /// The same once there is nothing left to clean, or the pool's own records.
    Last,
    /// It is the cleaner's, which gives it back.
    Whole,
    /// It spends pages that were promised to it.
    Promised,
}

/// What is free, and what snapshots hold, as a checkpoint or the logs say.
pub struct Inventory {
    pub free: Bitmap,
    pub shares: Shares,
    pub slots: Slots,
    pub retained: Retained,
    /// By the tags of quotas.
    pub loads: BTreeMap<u64, Load>,
    /// Blocks of slots, each with an epoch after which none of its inodes has changed.
    pub last_changes: Vec<(Page, Epoch)>,
    /// Whether the retired pages have been given their reference.
    pub counts_retired: bool,
}

impl Inventory {
    pub fn new(free: Bitmap, shares: Shares) -> Inventory {
        let (slots, retained, loads, last_changes) = Default::default();
        Inventory { free, shares, slots, retained, loads, last_changes, counts_retired: false }
    }
}

/// Pages that have a reference which is never released.
#[derive(Default)]
pub struct Retired {
    /// They depend on bad memory, and the catalog lists them.
    pub for_good: BTreeSet<Page>,
    /// Those, and the pages that a fault has put out of reach until the next open.
    pub all: BTreeSet<Page>,
}

pub struct Allocator {
    map: CachePadded<Mutex<FreeMap>>,
    slots: CachePadded<Mutex<Slots>>,
    shares: Shares,
    quotas: Quotas,
    spare: Mutex<Spare>,
    retired: Mutex<Retired>,
    /// The pages that defragmenting holds.
    moving: Mutex<HashSet<Page>>,
    /// How many of the medium's losses have had their pages retired.
    losses_retired: AtomicUsize,
    /// Pages that buffered writes will need.
    promised: CachePadded<AtomicU64>,
    extent: Current<Extent>,
    /// False only if half of the reserve is left.
    may_be_deep: AtomicBool,
    chunk_pages: u32,
    /// Whether the second copy of metadata is the first one's twin, which is never allocated.
    twinned: bool,
    /// It holds pages that no log refers to, so the next open must read the logs.
    has_leaked: AtomicBool,
}

impl Allocator {
    /// Also hands back what snapshots retain. `retired` are the pages that the catalog lists.
    pub fn new(
        volume: &Volume,
        inventory: Inventory,
        retired: &[Run],
        quotas: &[Quota],
        writers: Option<usize>,
    ) -> (Allocator, Retained) {
        let layout = &volume.layout;
        let retired = retired.iter().flat_map(|run| run.pages());
        let retired: BTreeSet<_> =
            retired.filter(|page| layout.allocatable_page(page.address().0).is_some()).collect();

        let space = Allocator {
            spare: Spare::new(volume, &inventory.free).into(),
            map: Mutex::new(FreeMap::new(layout, inventory.free)).into(),
            slots: Mutex::new(inventory.slots).into(),
            shares: inventory.shares,
            quotas: Quotas::new(quotas, &inventory.loads),
            retired: Retired { for_good: retired.clone(), all: retired.clone() }.into(),
            moving: Mutex::default(),
            losses_retired: 0.into(),
            promised: AtomicU64::new(0).into(),
            extent: Current::new(Extent::of(volume, writers)),
            may_be_deep: true.into(),
            chunk_pages: layout.chunk_pages,
            twinned: layout.protection == Protection::Mirror,
            has_leaked: false.into(),
        };
        if !inventory.counts_retired {
            retired.iter().for_each(|&page| space.claim(page));
        }
        if !retired.is_empty() {
            space.slots().avoid(|page| retired.contains(&page));
        }
        (space, inventory.retained)
    }

    /// Takes in what the volume has gained since it had the layout `earlier`. If that is any
    /// page, the caller holds every lane.
    pub fn follow(&self, volume: &Volume, earlier: &Layout) {
        let (layout, mut map) = (&*volume.layout, self.lock());
        map.lengthen(layout);
        for zone in layout.allocatable() {
            if earlier.allocatable_page(zone.pages.first.address().0).is_none() {
                map.bits.set(zone.pages, true);
                map.take_in(zone);
            }
        }
        self.extent.replace(Extent::of(volume, self.extent.writers));
        self.may_be_deep.store(true, Relaxed);
        // Any of the losses may lie under a new page.
        self.losses_retired.store(0, Release);
    }

    /// The allocatable pages.
    #[inline]
    pub fn total(&self) -> u64 {
        self.extent.total
    }

    #[inline]
    pub fn shares(&self) -> &Shares {
        &self.shares
    }

    #[inline(always)]
    pub fn quotas(&self) -> &Quotas {
        &self.quotas
    }

    #[inline]
    pub fn slots(&self) -> MutexGuard<'_, Slots> {
        self.slots.lock()
    }

    pub fn retired(&self) -> MutexGuard<'_, Retired> {
        self.retired.lock()
    }

    /// No page that is handed out from now on lies in the first so many of the medium's losses.
    #[inline]
    pub fn losses_retired(&self) -> usize {
        self.losses_retired.load(Acquire)
    }

    pub fn note_leak(&self) {
        self.has_leaked.store(true, Relaxed);
    }

    /// The free pages, as bits; `None` unless they are just those that no log refers to.
    pub fn exact_bitmap(&self) -> Option<Bitmap> {
        let map = self.lock();
        let mut bits = Bitmap(map.bits.0.clone());
        self.spare.lock().mark_free(&mut bits);
        (!map.is_wrong && !self.has_leaked.load(Relaxed)).then_some(bits)
    }

    /// Waits for a turn to write `pages` pages from `first` on, if so many need one.
    #[inline]
    pub fn throttle(&self, layout: &Layout, first: Page, pages: usize) -> Option<Permit<'_>> {
        let throttles = &self.extent.throttles;
        let is_limited = pages >= LARGE_WRITE_PAGES && !throttles.is_empty();
        Some(throttles.get(is_limited.then(|| layout.zone(first))??.member)?.enter())
    }

    pub fn is_mostly_whole(&self) -> bool {
        self.lock().is_mostly_whole()
    }

    #[inline]
    fn lock(&self) -> MutexGuard<'_, FreeMap> {
        self.map.lock()
    }

    #[inline]
    fn near_members(&self) -> u32 {
        self.extent.near_members()
    }

    fn near(&self) -> Preference {
        Preference { members: self.near_members(), not_chunk: None }
    }

    fn apart_from(&self, layout: &Layout, page: Page) -> Preference {
        let members = self.extent.members;
        let others = members & !layout.zone(page).map_or(0, |zone| 1 << zone.member);
        Preference {
            members: if others == 0 { members } else { others },
            not_chunk: Some(layout.chunk_of(page) as u32),
        }
    }

    fn available_in(&self, map: &FreeMap, reserve: Reserve) -> u64 {
        let (promised, whole) = (self.promised.load(Relaxed), self.extent.reserve);
        map.free.saturating_sub(match reserve {
            Reserve::Closed => promised + whole,
            Reserve::Half => promised + whole / 2,
            Reserve::Exchange => promised + whole / 8,
            Reserve::Removal => promised + whole / 10,
            Reserve::Last => promised + LAST_PAGES,
            Reserve::Whole => promised,
            Reserve::Promised => 0,
        })
    }

    pub fn available(&self, reserve: Reserve) -> u64 {
        self.available_in(&self.lock(), reserve)
    }

    /// How many pages to take for a reserve that needs `needed`: `batch` of them if space is ample.
    fn grant(&self, map: &FreeMap, needed: u32, batch: u32, reserve: Reserve) -> Attempt<u32> {
        require(!map.is_wrong, Errno::EIO)?;
        if reserve > Reserve::Half && self.available_in(map, Reserve::Half) < needed.into() {
            self.may_be_deep.store(true, Relaxed);
        }
        if self.available_in(map, reserve) < needed.into() {
            let is_owed = (Reserve::Exchange..=Reserve::Last).contains(&reserve);
            return Err(if is_owed { Stop::NoReserve } else { Stop::NoSpace });
        }
        Ok(if self.is_ample(map, batch) { needed.max(batch) } else { needed })
    }

    /// Whether some logs may end in segments from the deep end of the reserve, which a change that
    /// may not go so deep must not fill.
    #[inline(always)]
    pub fn is_too_deep_for(&self, reserve: Reserve) -> bool {
        rarely(self.may_be_deep.load(Relaxed)) && reserve <= Reserve::Half && self.is_deep()
    }

    #[cold]
    fn is_deep(&self) -> bool {
        let map = self.lock();
        let is_deep = map.free < self.promised.load(Relaxed) + self.extent.reserve / 2;
        self.may_be_deep.store(is_deep, Relaxed);
        is_deep
    }

    fn is_ample(&self, map: &FreeMap, batch: u32) -> bool {
        self.available_in(map, Reserve::Closed) >= 4 * u64::from(batch)
    }

    /// The pages in the map, and how many of them one new file can get, beside its inode and log.
    pub fn free_and_available(&self) -> (u64, u64) {
        let map = self.lock();
        let room = self.available_in(&map, Reserve::Closed);
        let metadata = 2 * room.div_ceil(PAGES_PER_SEGMENT) + NEW_FILE_PAGES;
        (self.available_in(&map, Reserve::Whole), room.saturating_sub(metadata))
    }

    /// Sets pages aside for a later [`Reserve::Promised`], if growth could take them now.
    pub fn promise(&self, pages: u64) -> bool {
        let map = self.lock();
        let granted = self.available_in(&map, Reserve::Closed) >= pages;
        self.promised.fetch_add(if granted { pages } else { 0 }, Relaxed);
        granted
    }

    pub fn end_promise(&self, pages: u64) {
        self.promised.fetch_sub(pages, Relaxed);
    }

    /// `count` consecutive pages, whose first is `offset` past a multiple of `alignment`.
    pub fn take_exactly(&self, count: u32, alignment: u32, offset: u32) -> Attempt<Run> {
        let mut map = self.lock();
        self.grant(&map, count, count, Reserve::Closed)?;
        map.take_exactly(count, alignment, offset, self.near()).ok_or(Stop::NoSpace)
    }

    /// A whole block where one is at hand, and otherwise as little as a page.
    pub fn take_group(&self, layout: &Layout) -> Attempt<Group> {
        let mut map = self.lock();
        let wanted = self.grant(&map, 2, BLOCK_PAGES, Reserve::Closed)?;
        let take = |map: &mut FreeMap, count: u32, preference: Preference| {
            let whole =
                (count == BLOCK_PAGES).then(|| map.take_nearby(count, count, 0, preference));
            whole.flatten().or_else(|| map.take(count, preference))
        };
        let mut first = take(&mut map, if wanted == BLOCK_PAGES { wanted } else { 1 }, self.near());
        let first = first.as_mut().ok_or(Stop::NoSpace)?;
        let within_block = first.count.min(BLOCK_PAGES - first.first.0 % BLOCK_PAGES);
        let mirror = match layout.partner(first.first).filter(|_| self.twinned) {
            Some(twin) => Some(Run { first: twin.page(), count: within_block }),
            None => take(&mut map, within_block, self.apart_from(layout, first.first)),
        };
        let group = mirror
            .map(|mirror| Group { pages: first.split_front(mirror.count), mirror: mirror.first });
        map.give(*first);
        group.ok_or(Stop::NoSpace)
    }

    /// Whether a removal may find no room for its segments, even with the cleaner's help.
    pub fn is_exhausted(&self) -> bool {
        self.available(Reserve::Last) < 4
    }

    /// Once the superblock allows for them.
    pub fn open_spare_pages(&self) {
        self.spare.lock().is_open = true;
    }

    pub fn take_spare(&self, reserve: Reserve) -> Option<[Page; 2]> {
        self.spare.lock().take(reserve)
    }

    /// Frees both copies of some pages of metadata, and gives each allocated one to `release`.
    pub fn free_metadata(&self, copies: [Page; 2], count: u32, release: impl FnMut(Page)) {
        if SPARE_PAGES.contains(&copies[0].0) {
            return self.spare.lock().give(copies);
        }
        let allocated = copies.into_iter().take(if self.twinned { 1 } else { 2 });
        allocated.flat_map(move |first| Run { first, count }.pages()).for_each(release);
    }

    /// The same for segments, without a lane.
    pub fn free_segments(&self, segments: &[Segment]) {
        let mut pages = Vec::new();
        segments.iter().for_each(|it| self.free_metadata(it.pages, 1, |page| pages.push(page)));
        self.release(pages);
    }

    /// Gives up one reference to each page, without a lane.
    pub fn release(&self, pages: impl IntoIterator<Item = Page>) {
        let freed: Vec<_> = pages.into_iter().filter(|&page| self.shares.release(page)).collect();
        freed.chunks(4096).for_each(|some| self.lock().give_pages(some));
    }

    /// The same for a run whose references [`Shares::add_run`] took.
    pub fn release_run(&self, run: Run) {
        let freed = self.shares.release_run(run);
        if !freed.is_empty() {
            self.lock().give_pages(&freed);
        }
    }

    /// Stops handing out the pages and slots that depend on lost memory. No lane may hold any.
    /// Returns the pages that have turned out to be bad for good, by where their defects start.
    pub fn retire_lost(&self, volume: &Volume) -> Vec<(Address, Vec<Page>)> {
        let losses = volume.media.losses();
        let dependents = |range| volume.layout.dependents(range).flat_map(Run::pages);
        let defects: Vec<_> = volume.media.defects().collect();
        let Retired { for_good, all } = &mut *self.retired();
        let lost = volume.media.lost().flat_map(dependents);
        lost.filter(|&page| all.insert(page)).for_each(|page| self.claim(page));
        let mut news = Vec::new();
        for defect in defects {
            let pages: Vec<_> =
                dependents(defect.clone()).filter(|&page| for_good.insert(page)).collect();
            news.extend((!pages.is_empty()).then_some((defect.start, pages)));
        }
        if all.len() > for_good.len() {
            self.note_leak();
        }
        self.slots().avoid(|page| all.contains(&page) || volume.is_lost(page.address(), PAGE_SIZE));
        self.losses_retired.store(losses, Release);
        news
    }

    /// Gives `page` a reference, whether or not it is in use.
    pub fn claim(&self, page: Page) {
        if self.lock().take_at(page, 1).is_none() {
            self.shares.add(page, 1);
        }
    }
}
