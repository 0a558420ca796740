//! The medium: every load, store, flush and fence that reaches a pool.
//!
//! Stores are non-temporal and of whole lines, so that a fence alone makes them durable. Loads
//! copy: bytes of the pool are input, and are checked after they have been copied.
#![allow(unsafe_code)]

mod backing;
#[cfg_attr(target_arch = "x86_64", path = "x86.rs")]
#[cfg_attr(not(target_arch = "x86_64"), path = "generic.rs")]
mod cpu;
mod device;
mod emulator;
mod fault;
mod frame;
mod mapping;
mod memory;
mod region;
mod routine;
mod sysfs;
mod tap;
mod window;

pub use backing::{Backing, Durability};
pub use cpu::prefetch;
pub use device::{Access, Device};
pub use emulator::{Emulation, Emulator};
pub use frame::Frame;
pub use memory::Memory;
pub use region::Region;
pub use routine::Routine;
pub use tap::{Barrier, Tap};
pub use window::Window;

use crate::error::{Errno, PoolError, Result, refuse, require};
use crate::format::{Address, LINE_SIZE, PAGE_SIZE, Page, STRIP_SIZE};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::{ptr, slice};

const CHECKED: &str = "addresses are checked when they are read from the pool";

pub type PageBytes = [u8; PAGE_SIZE];

/// A page of DRAM that no vector access straddles a line of.
#[repr(align(64))]
pub struct Aligned(pub PageBytes);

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
    first: Mapped,
    /// Whether the kernel lists bad blocks in any region.
    lists_bad: bool,
    routine: Routine,
    code: routine::Code,
    tap: Option<Arc<dyn Tap>>,
    needs_msync: bool,
    /// Set when durability can no longer be promised.
    failed: AtomicBool,
}

/// The pool's addresses from zero to `len`, in a region's mapping.
struct Mapped {
    base: *mut u8,
    len: u64,
}

// SAFETY: it only repeats a part of a `Region`.
unsafe impl Send for Mapped {}
// SAFETY: as above.
unsafe impl Sync for Mapped {}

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
        let needs_msync = regions.iter().any(|region| region.durability == Durability::Msync);
        let failed = AtomicBool::new(false);
        let lists_bad = regions.iter().any(|region| !region.bad.is_empty());
        let (stretches, first) = (Vec::new(), Mapped { base: ptr::null_mut(), len: 0 });
        Ok(Media { regions, stretches, first, lists_bad, routine, code, tap, needs_msync, failed })
    }

    pub fn arrange(&mut self, stretches: Vec<Stretch>) {
        self.stretches = stretches;
        if let (Some(Spot { region, offset, .. }), [first, ..]) =
            (self.find(Address(0)), &*self.stretches)
        {
            let len = first.addresses.end.min(region.len().saturating_sub(offset));
            self.first = Mapped { base: region.at(offset.min(region.len()), len as usize), len };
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
        self.regions.iter().map(|region| region.durability).max().unwrap_or(Durability::Process)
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

    /// Has `store` put `bytes` at an address, which is a multiple of `align`, and tells the tap.
    #[inline(always)]
    fn store<R>(
        &self,
        to: Address,
        bytes: &[u8],
        align: usize,
        store: impl FnOnce(*mut u8) -> R,
    ) -> R {
        let pointer = self.reach(to, bytes.len()).expect(CHECKED);
        assert!((pointer.addr() | bytes.len()).is_multiple_of(align));
        let outcome = store(pointer);
        if let Some(tap) = &self.tap {
            self.tell(&**tap, to, bytes, align < LINE_SIZE);
        }
        outcome
    }

    #[inline(never)]
    fn tell(&self, tap: &dyn Tap, to: Address, bytes: &[u8], is_cached: bool) {
        let Spot { device, offset, .. } = self.spot(to);
        tap.store(device, offset, bytes, is_cached);
    }

    /// Stores whole lines. They are durable after this thread's next fence.
    #[inline(always)]
    pub fn stream(&self, to: Address, lines: &[u8]) {
        // SAFETY: `store` checks the range, and that it is whole lines.
        self.store(to, lines, LINE_SIZE, |to| unsafe {
            (self.code.stream)(to, lines.as_ptr(), lines.len())
        })
    }

    pub fn stream_to_device(&self, device: usize, offset: u64, lines: &[u8]) {
        assert!((offset as usize | lines.len()).is_multiple_of(LINE_SIZE));
        let to = self.regions[device].at(offset, lines.len());
        // SAFETY: `at` checked the range, and it is whole lines.
        unsafe { (self.code.stream)(to, lines.as_ptr(), lines.len()) };
        if let Some(tap) = &self.tap {
            tap.store(device, offset, lines, false);
        }
    }

    /// Stores a page like [`Media::stream`], and returns its CRC.
    #[inline(always)]
    pub fn stream_page(&self, to: Page, bytes: &PageBytes) -> u32 {
        // SAFETY: `store` checks the page.
        self.store(to.address(), bytes, LINE_SIZE, |to| unsafe {
            (self.code.stream_page)(to, bytes.as_ptr(), ptr::null())
        })
    }

    /// Stores a word through the cache: durable at some time, or after a flush and a fence.
    #[inline(always)]
    pub fn store_word(&self, to: Address, word: u64) {
        // SAFETY: `store` checks the word, and that it is aligned.
        self.store(to, &word.to_le_bytes(), 8, |to| {
            unsafe { AtomicU64::from_ptr(to.cast()) }.store(word.to_le(), Relaxed)
        })
    }

    pub fn flush(&self, address: Address, len: usize, why: Barrier) {
        let Spot { device, offset, .. } = self.spot(address);
        self.flush_device(device, offset, len, why);
    }

    pub fn flush_device(&self, device: usize, offset: u64, len: usize, why: Barrier) {
        let region = &self.regions[device];
        if region.durability != Durability::Fence {
            // SAFETY: `at` checks the range.
            unsafe { cpu::flush(region.at(offset, len), len) };
        }
        if let Some(tap) = &self.tap {
            tap.flush(device, offset, len, why);
        }
    }

    /// Makes this thread's stores and flushes durable. After a failure, every fence fails.
    #[inline(always)]
    pub fn fence(&self, why: Barrier) -> Result<()> {
        cpu::fence();
        if let Some(tap) = &self.tap {
            tap.fence(why);
        }
        if self.needs_msync {
            self.msync()?;
        }
        require(!self.has_failed(), Errno::EIO)
    }

    /// Writes disk files back, whatever the durability in force.
    pub fn msync(&self) -> Result<()> {
        self.regions.iter().try_for_each(|region| {
            region
                .msync()
                .map_err(|error| self.fail(&format!("cannot write {}: {error}", region.device)))
        })
    }

    /// Gives up on durability, which makes the pool read-only.
    #[cold]
    pub fn fail(&self, reason: &str) -> Errno {
        if !self.failed.swap(true, Relaxed) {
            ::log::error!("{reason}; the pool is now read-only");
        }
        Errno::EIO
    }

    #[inline]
    pub fn has_failed(&self) -> bool {
        self.failed.load(Relaxed)
    }

    /// Copies bytes out. What is missing or lost reads as zeros, which no checksum accepts.
    #[inline]
    pub fn read(&self, from: Address, buffer: &mut [u8]) {
        let Some(Spot { region, device, offset }) = self.find(from) else { return buffer.fill(0) };
        region.read(offset, buffer);
        if let Some(tap) = &self.tap {
            tap.load(device, offset, buffer.len());
        }
    }

    /// Copies a page out and returns the CRC of the copy, while it prefetches `next`.
    #[inline]
    pub fn read_page(&self, from: Page, to: &mut PageBytes, next: Option<Page>) -> u32 {
        match self.loadable(from) {
            // SAFETY: both pages are whole, and `to` is not part of the pool.
            Some(from) => unsafe {
                (self.code.copy_page)(to.as_mut_ptr(), from, self.ahead(next, from))
            },
            None => {
                self.read(from.address(), to);
                self.checksum(to)
            }
        }
    }

    /// The CRC of a page where it lies, while it prefetches `next`.
    #[inline]
    pub fn checksum_page(&self, page: Page, next: Option<Page>) -> u32 {
        match self.loadable(page) {
            // SAFETY: the page is whole, and the function ignores its destination.
            Some(page) => unsafe {
                (self.code.checksum_page)(ptr::null_mut(), page, self.ahead(next, page))
            },
            None => self.read_page(page, &mut [0; PAGE_SIZE], None),
        }
    }

    /// Copies a page within DRAM.
    #[inline]
    pub fn copy(&self, from: &PageBytes, to: &mut Aligned) {
        // SAFETY: both pages are whole, and `to` is borrowed exclusively.
        unsafe { (self.code.copy)(to.0.as_mut_ptr(), from.as_ptr(), PAGE_SIZE) }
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

    /// The page, if all of it can be loaded directly.
    #[inline]
    fn loadable(&self, page: Page) -> Option<*const u8> {
        let Spot { region, device, offset } = self.find(page.address())?;
        if !region.bad.is_empty() {
            return None;
        }
        if let Some(tap) = &self.tap {
            tap.load(device, offset, PAGE_SIZE);
        }
        Some(region.at(offset, PAGE_SIZE))
    }

    #[inline]
    fn ahead(&self, next: Option<Page>, otherwise: *const u8) -> *const u8 {
        next.and_then(|next| self.reach(next.address(), PAGE_SIZE)).map_or(otherwise, |next| next)
    }

    #[inline]
    pub fn prefetch(&self, address: Address, len: usize) {
        if let Some(start) = self.reach(address, len) {
            (0..len).step_by(LINE_SIZE).for_each(|line| prefetch(start.wrapping_add(line)));
        }
    }

    /// Starts the walk of the page tables that a store to `page` will need. It touches the
    /// neighbour, whose entries lie beside its own, as a line of the page would have to be evicted.
    #[inline]
    pub fn translate_ahead(&self, page: Page) {
        if let Some(line) = self.reach(Page(page.0 ^ 1).address(), LINE_SIZE) {
            cpu::prefetch_to_second_cache(line);
        }
    }

    /// Lends bytes of the pool.
    ///
    /// # Safety
    /// Nothing may store to them while the slice lives.
    pub unsafe fn lend(&self, address: Address, len: usize) -> &[u8] {
        // SAFETY: `reach` checks the range, and the caller keeps it unchanged.
        unsafe { slice::from_raw_parts(self.reach(address, len).expect(CHECKED), len) }
    }

    /// How many ranges are known to be bad. It only rises.
    #[inline]
    pub fn losses(&self) -> usize {
        if self.lists_bad || fault::has_happened() { self.count_losses() } else { 0 }
    }

    #[cold]
    fn count_losses(&self) -> usize {
        self.regions.iter().map(Region::losses).sum()
    }

    /// The addresses that are known to be bad, missing members aside.
    pub fn lost(&self) -> impl Iterator<Item = Range<Address>> {
        self.stretches.iter().flat_map(|stretch| {
            let Range { start, end } = stretch.addresses;
            let address =
                move |at: u64| Address(end.min(start + at.saturating_sub(stretch.offset)));
            let lost = stretch.device.into_iter().flat_map(|device| self.regions[device].lost());
            lost.map(move |lost| address(lost.start)..address(lost.end))
                .filter(|lost| !lost.is_empty())
        })
    }

    pub fn is_lost(&self, range: Range<Address>) -> bool {
        self.find(range.start).is_none()
            || self.losses() > 0
                && self.lost().any(|lost| lost.start < range.end && range.start < lost.end)
    }
}
