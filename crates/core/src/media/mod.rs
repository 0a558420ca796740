//! The medium: every load, store, flush and fence that reaches a pool.
#![allow(unsafe_code)]

mod backing;
#[cfg_attr(target_arch = "x86_64", path = "x86.rs")]
#[cfg_attr(not(target_arch = "x86_64"), path = "generic.rs")]
mod cpu;
mod device;
mod fault;
mod frame;
mod hardware;
mod load;
mod map;
mod mapping;
mod mark;
mod memory;
mod picture;
mod plan;
mod region;
mod rescue;
mod routine;
mod shadow;
mod store;
mod sysfs;
mod tap;
mod tenancy;
mod view;
mod window;

pub use backing::{Backing, Durability};
pub use cpu::prefetch;
pub use device::{Access, Device};
pub use frame::Frame;
pub use load::prefetch_all;
pub use map::{Arrangement, Stretch};
pub use mark::{Mark, MarkRecord};
pub use memory::Memory;
pub use picture::Picture;
pub use plan::{Placed, Plan};
pub use region::Region;
pub use routine::Routine;
pub use shadow::Filled;
pub use store::{InfallibleFence, flush};
pub use tap::{Barrier, Tap};
pub use tenancy::Vacancy;
pub use window::{Way, Window};

use crate::current::Current;
use crate::error::{PoolError, Result, refuse};
use crate::format::{Address, LINE_SIZE, PAGE_SIZE, STRIP_SIZE};
use crate::os;
use map::{Map, Spot};
use parking_lot::Mutex;
use std::fs::File;
use std::ops::Range;
use std::ptr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock, Weak};

const CHECKED: &str = "addresses are checked when they are read from the pool";

/// How far prefetches run ahead of the loads within a page. Further, and they delay the first loads.
const READ_LEAD: usize = 1024;

pub type PageBytes = [u8; PAGE_SIZE];

/// A page of DRAM that no vector access straddles a line of.
#[repr(align(64))]
pub struct Aligned<T = PageBytes>(pub T);

#[derive(Clone, zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
#[repr(C, align(64))]
pub struct Line([u8; crate::format::LINE_SIZE]);

pub struct Media {
    map: Current<Map>,
    routine: Routine,
    code: routine::Code,
    tap: Option<Arc<dyn Tap>>,
    /// Why durability can no longer be promised.
    failure: OnceLock<String>,
    shadow_locks: shadow::PageLocks,
    /// The other nodes of its devices on which there are marks.
    lookouts: Mutex<Vec<Weak<File>>>,
}

impl Media {
    pub fn new(
        arrangement: Arrangement,
        routine: Option<Routine>,
        tap: Option<Arc<dyn Tap>>,
    ) -> Result<Media, PoolError> {
        let routine = routine.unwrap_or_else(Routine::best);
        let Some(code) = routine.code() else {
            refuse!(
                Invalid,
                "this CPU cannot run the {routine} routine; it can run {}",
                Routine::best()
            );
        };
        let map = Current::new(Map::new(arrangement, None, tap.is_some()));
        let (failure, shadow_locks, lookouts) = Default::default();
        Ok(Media { map, routine, code, tap, failure, shadow_locks, lookouts })
    }

    /// When it returns, every store has either landed or will be made again in the new way.
    pub fn rearrange(&self, arrangement: Arrangement) {
        let earlier = &*self.map;
        self.map.replace(Map::new(arrangement, Some(earlier), self.tap.is_some()));
        earlier.is_watched.store(true, SeqCst);
        os::register_for_barrier();
        os::barrier_on_all_threads();
    }

    /// One for each device.
    pub fn regions(&self) -> &[Arc<Region>] {
        &self.map.arrangement.devices
    }

    /// Sets up the page tables of every mapping, for as long as `go_on` says so.
    pub fn prefault(&self, mut go_on: impl FnMut() -> bool) {
        self.map.regions.iter().for_each(|region| region.prefault(0, &mut go_on));
    }

    pub fn routine(&self) -> Routine {
        self.routine
    }

    pub fn durability(&self) -> Durability {
        self.regions().iter().map(|region| region.durability()).max().unwrap_or(Durability::Process)
    }

    #[inline]
    fn find(&self, address: Address) -> Option<Spot<'_>> {
        self.map.find(address)
    }

    #[inline]
    fn spot(&self, address: Address) -> Spot<'_> {
        self.find(address).expect(CHECKED)
    }

    #[inline(always)]
    fn reach(&self, address: Address, len: usize) -> Option<*mut u8> {
        self.map.reach(address, len)
    }

    /// A device that has broken down and that the pool can do without, and what happened to it.
    #[inline(always)]
    pub fn casualty(&self) -> Option<(&Region, &str)> {
        fault::has_happened().then(|| self.find_casualty())?
    }

    #[cold]
    fn find_casualty(&self) -> Option<(&Region, &str)> {
        let map = &*self.map;
        let region = map.regions.iter().find(|region| map.is_casualty(region))?;
        Some((region, region.breakdown()?))
    }

    /// How many ranges are known to be bad. It only rises.
    #[inline]
    pub fn losses(&self) -> usize {
        if fault::has_happened() { self.count_losses() } else { self.map.listed }
    }

    #[cold]
    fn count_losses(&self) -> usize {
        let map = &*self.map;
        map.past_losses + map.regions.iter().map(|region| region.losses()).sum::<usize>()
    }

    /// The addresses that cannot be used, missing members and casualties aside.
    pub fn lost(&self) -> impl Iterator<Item = Range<Address>> {
        self.addresses_of(Region::lost)
    }

    /// Those of them that the hardware calls bad.
    pub fn defects(&self) -> impl Iterator<Item = Range<Address>> {
        self.addresses_of(Region::defects)
    }

    fn addresses_of<'a, Bytes: IntoIterator<Item = Range<u64>> + 'a>(
        &'a self,
        bytes_of: fn(&'a Region) -> Bytes,
    ) -> impl Iterator<Item = Range<Address>> {
        let map = &*self.map;
        map.arrangement.stretches.iter().flat_map(move |stretch| {
            let Range { start, end } = stretch.addresses;
            let address =
                move |at: u64| Address(end.min(start + at.saturating_sub(stretch.offset)));
            let region = stretch.region.as_deref();
            let bytes: Vec<_> = region.into_iter().flat_map(bytes_of).collect();
            let counts = region.is_some_and(|region| !map.is_casualty(region));
            bytes
                .into_iter()
                .filter(move |_| counts)
                .map(move |bytes| address(bytes.start)..address(bytes.end))
                .filter(|range| !range.is_empty())
        })
    }

    /// Whether any of these bytes, which lie within one chunk, is missing or cannot be used.
    #[inline]
    pub fn is_lost(&self, address: Address, len: usize) -> bool {
        self.find(address)
            .is_none_or(|spot| spot.region.is_lost(spot.offset..spot.offset + len as u64))
    }
}

/// The routine also works on DRAM.
impl Media {
    /// Copies up to a page that is in the cache, in half the time of `memcpy`.
    #[inline]
    pub fn copy(&self, from: &[u8], to: &mut [u8]) {
        let lines = from.len() / LINE_SIZE * LINE_SIZE;
        to[lines..].copy_from_slice(&from[lines..]);
        // SAFETY: both have that many bytes, and `to` is borrowed exclusively.
        unsafe { (self.code.copy)(to.as_mut_ptr(), from.as_ptr(), lines) }
    }

    pub fn checksum(&self, bytes: &PageBytes) -> u32 {
        // SAFETY: the page is whole, and the function ignores its destination.
        unsafe { (self.code.checksum_page)(ptr::null_mut(), bytes.as_ptr(), bytes.as_ptr()) }
    }

    #[inline]
    pub fn parity(&self, bytes: &PageBytes) -> [u8; STRIP_SIZE] {
        // SAFETY: the CPU has the routine's instructions.
        unsafe { (self.code.parity)(bytes) }
    }
}
