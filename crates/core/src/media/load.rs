//! Loads and prefetches. A load copies: the pool's bytes are input, and are checked in the copy.

use super::{CHECKED, Media, PageBytes, READ_LEAD, Spot, cpu, prefetch};
use crate::format::{Address, LINE_SIZE, PAGE_SIZE, Page};
use std::{ptr, slice};

/// Starts fetching every line of a value in DRAM.
#[inline]
pub fn prefetch_all<T>(value: &T) {
    let start = ptr::from_ref(value).cast::<u8>();
    // It may start this far into its first line.
    let skew = LINE_SIZE.saturating_sub(align_of::<T>());
    (0..size_of::<T>() + skew).step_by(LINE_SIZE).for_each(|at| prefetch(start.wrapping_add(at)));
}

impl Media {
    /// Copies bytes out. What is missing or lost reads as zeros, which no checksum accepts.
    #[inline]
    pub fn read(&self, from: Address, buffer: &mut [u8]) {
        let Some(Spot { region, offset }) = self.find(from) else { return buffer.fill(0) };
        region.read(offset, buffer);
        if let Some(tap) = &self.tap {
            tap.load(region.number, offset, buffer.len());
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

    /// Copies out a page that is being stored to through another mapping, as by another process.
    pub fn read_changing(&self, from: Page, to: &mut PageBytes) {
        let Some(page) = self.loadable(from) else { return self.read(from.address(), to) };
        for (index, word) in to.as_chunks_mut().0.iter_mut().enumerate() {
            // SAFETY: the word lies in the page and is aligned, and no reference has this address.
            *word = unsafe { page.cast::<u64>().add(index).read_volatile() }.to_ne_bytes();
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

    /// The page, if all of it can be loaded directly.
    #[inline]
    fn loadable(&self, page: Page) -> Option<*const u8> {
        let Spot { region, offset } = self.find(page.address())?;
        if region.listed_in(&(offset..offset + PAGE_SIZE as u64)).is_some() {
            return None;
        }
        if let Some(tap) = &self.tap {
            tap.load(region.number, offset, PAGE_SIZE);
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

    /// Starts fetching as much of `page` as a read does not prefetch for itself. That is all of it
    /// if the read `goes_on`, for then it prefetches the next page instead.
    #[inline]
    pub fn start_reading(&self, page: Page, goes_on: bool) {
        let Some(start) = self.reach(page.address(), PAGE_SIZE) else { return };
        let fetch = |line| cpu::prefetch_to_second_cache(start.wrapping_add(line));
        (0..READ_LEAD).step_by(LINE_SIZE).for_each(fetch);
        if goes_on {
            (READ_LEAD..PAGE_SIZE).step_by(LINE_SIZE).for_each(fetch);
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

    /// The same within a run, whose neighbours are stored to as well. It touches the last line,
    /// which has the longest to arrive.
    #[inline]
    pub fn translate_in_run(&self, page: Page) {
        if let Some(line) = self.reach(page.address() + (PAGE_SIZE - LINE_SIZE), LINE_SIZE) {
            cpu::prefetch_to_second_cache(line);
        }
    }

    /// Puts into `buffer` what it would have been read as, had poison nearby not taken it away.
    /// Later stores are not in it, so only a checksum can tell whether it is current.
    #[cold]
    pub fn salvage(&self, from: Address, buffer: &mut [u8]) {
        if let Some(Spot { region, offset, .. }) = self.find(from) {
            region.salvage(offset, buffer);
        }
    }

    /// Whether [`Media::lend`] can lend this page.
    pub fn can_lend(&self, page: Page) -> bool {
        self.find(page.address())
            .is_some_and(|spot| spot.region.lendable(spot.offset, PAGE_SIZE).is_some())
    }

    /// Lends bytes of the pool. If they turn bad, loading them raises SIGBUS.
    ///
    /// # Safety
    /// Nothing may store to them while the slice lives.
    pub unsafe fn lend(&self, address: Address, len: usize) -> &[u8] {
        let Spot { region, offset, .. } = self.spot(address);
        // SAFETY: `lendable` checks the range, and the caller keeps it unchanged.
        unsafe { slice::from_raw_parts(region.lendable(offset, len).expect(CHECKED), len) }
    }
}
