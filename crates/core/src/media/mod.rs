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
mod mapping;
mod mark;
mod memory;
mod picture;
mod plan;
mod region;
mod rescue;
mod routine;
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
pub use mark::Mark;
pub use memory::Memory;
pub use picture::Picture;
pub use plan::{Placed, Plan};
pub use region::Region;
pub use routine::Routine;
pub use store::{InfallibleFence, flush};
pub use tap::{Barrier, Tap};
pub use tenancy::Vacancy;
pub use window::Window;

use crate::error::{PoolError, Result, refuse};
use crate::format::{Address, LINE_SIZE, PAGE_SIZE, STRIP_SIZE};
use std::ops::Range;
use std::ptr;
use std::sync::Arc;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;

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

/// Pool addresses that lie at `offset` of one device. A missing member has no device.
pub struct Stretch {
    pub addresses: Range<u64>,
    pub device: Option<usize>,
    pub offset: u64,
}

pub struct Media {
    regions: Vec<Region>,
    stretches: Vec<Stretch>,
    /// The first stretch, which in most pools is the only one, and needs no search.
    first: Prefix,
    /// How many ranges the kernel lists as bad.
    listed: usize,
    routine: Routine,
    code: routine::Code,
    tap: Option<Arc<dyn Tap>>,
    needs_msync: bool,
    /// Why durability can no longer be promised.
    failure: OnceLock<String>,
    token: Token,
}

/// A word on the medium that keeps this value until another process takes the pool over.
struct Token {
    word: *const AtomicU64,
    value: u64,
}

// SAFETY: it only repeats a part of a `Region`.
unsafe impl Send for Token {}
// SAFETY: as above.
unsafe impl Sync for Token {}

/// The pool's addresses from zero to `len`, in a region's mapping.
struct Prefix {
    base: *mut u8,
    len: u64,
}

// SAFETY: it only repeats a part of a `Region`.
unsafe impl Send for Prefix {}
// SAFETY: as above.
unsafe impl Sync for Prefix {}

/// Where an address lies.
#[derive(Clone, Copy)]
struct Spot<'a> {
    region: &'a Region,
    device: usize,
    offset: u64,
}

impl Media {
    /// Until [`Media::arrange`], the regions can be reached only by device and offset.
    pub fn new(
        regions: Vec<Region>,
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
        let needs_msync = regions.iter().any(|region| region.method == Durability::Msync);
        static UNCLAIMED: AtomicU64 = AtomicU64::new(0);
        let tenancy = regions.iter().find_map(|region| region.tenancy.as_ref());
        let (word, value) = tenancy.map_or((&UNCLAIMED, 0), tenancy::Tenancy::token);
        let (token, failure) = (Token { word, value }, OnceLock::new());
        let listed = regions.iter().map(Region::listed).sum();
        let (stretches, first) = (Vec::new(), Prefix { base: ptr::null_mut(), len: 0 });
        Ok(Media {
            regions,
            stretches,
            first,
            listed,
            routine,
            code,
            tap,
            needs_msync,
            failure,
            token,
        })
    }

    pub fn arrange(&mut self, stretches: Vec<Stretch>) {
        self.stretches = stretches;
        if let (Some(Spot { region, offset, .. }), [first, ..]) =
            (self.find(Address(0)), &*self.stretches)
        {
            let len = first.addresses.end.min(region.len().saturating_sub(offset));
            self.first = Prefix { base: region.at(offset.min(region.len()), len as usize), len };
        }
    }

    pub fn regions(&self) -> &[Region] {
        &self.regions
    }

    pub fn into_regions(self) -> Vec<Region> {
        self.regions
    }

    pub fn routine(&self) -> Routine {
        self.routine
    }

    pub fn durability(&self) -> Durability {
        self.regions.iter().map(Region::durability).max().unwrap_or(Durability::Process)
    }

    /// `None` in a missing member, and outside the pool.
    #[inline]
    fn find(&self, address: Address) -> Option<Spot<'_>> {
        let stretch = self.stretches.iter().find(|stretch| address.0 < stretch.addresses.end)?;
        let (device, offset) =
            (stretch.device?, stretch.offset + address.0 - stretch.addresses.start);
        Some(Spot { region: &self.regions[device], device, offset })
    }

    #[inline]
    fn spot(&self, address: Address) -> Spot<'_> {
        self.find(address).expect(CHECKED)
    }

    /// A pointer to `len` bytes. `None` in a missing member, and outside the pool.
    #[inline(always)]
    fn reach(&self, address: Address, len: usize) -> Option<*mut u8> {
        match address.0.checked_add(len as u64) {
            Some(end) if end <= self.first.len => {
                Some(self.first.base.wrapping_add(address.0 as usize))
            }
            _ => self.search(address, len),
        }
    }

    #[inline(never)]
    fn search(&self, address: Address, len: usize) -> Option<*mut u8> {
        self.find(address).map(|spot| spot.region.at(spot.offset, len))
    }

    /// How many ranges are known to be bad. It only rises.
    #[inline]
    pub fn losses(&self) -> usize {
        if fault::has_happened() { self.count_losses() } else { self.listed }
    }

    #[cold]
    fn count_losses(&self) -> usize {
        self.regions.iter().map(Region::losses).sum()
    }

    /// The addresses that cannot be used, missing members aside.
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
        self.stretches.iter().flat_map(move |stretch| {
            let Range { start, end } = stretch.addresses;
            let address =
                move |at: u64| Address(end.min(start + at.saturating_sub(stretch.offset)));
            let bytes =
                stretch.device.into_iter().flat_map(move |device| bytes_of(&self.regions[device]));
            bytes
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
