//! Stores. They are non-temporal and of whole lines, so that a fence alone makes them durable.

use super::{Barrier, CHECKED, Durability, Map, Media, PageBytes, Region, Spot, cpu, fault};
use crate::error::{Errno, Result, rarely, require};
use crate::format::{Address, LINE_SIZE, Page};
use std::ptr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, compiler_fence};

/// Inlined, a panic's arguments would be spilled to the stack ahead of every store.
#[cold]
#[inline(never)]
fn stray_store() -> ! {
    panic!("{CHECKED}")
}

/// Makes the ordinary stores to `bytes` durable, if they lie in persistent memory.
pub fn flush(bytes: &[u8]) {
    if !bytes.is_empty() {
        // SAFETY: a slice is mapped.
        unsafe { cpu::flush(bytes.as_ptr(), bytes.len()) };
    }
    cpu::fence();
}

/// A fence that cannot fail. What another thread does to the pool from now on counts as later.
#[derive(Clone, Copy)]
pub struct InfallibleFence<'a>(&'a Media);

impl InfallibleFence<'_> {
    #[inline(always)]
    pub fn fence(self, why: Barrier) {
        cpu::fence();
        if let Some(tap) = &self.0.tap {
            tap.fence(why);
        }
    }
}

impl Media {
    /// Has `store` put `bytes` at an address, which is a multiple of `align`.
    #[inline(always)]
    fn store<R>(&self, to: Address, bytes: &[u8], align: usize, store: impl Fn(*mut u8) -> R) -> R {
        let is_aligned = |pointer: &*mut u8| (pointer.addr() | bytes.len()).is_multiple_of(align);
        loop {
            let map = &*self.map;
            let Some(pointer) = map.reach(to, bytes.len()).filter(is_aligned) else {
                stray_store()
            };
            let outcome = store(pointer);
            // The other half of this barrier is in `rearrange`.
            compiler_fence(SeqCst);
            if !rarely(map.is_watched.load(Relaxed))
                || self.follow_up(map, to, bytes, align < LINE_SIZE)
            {
                return outcome;
            }
        }
    }

    /// Shows a store to the tap and to the shadow. False if its map is no longer the pool's.
    #[inline(never)]
    fn follow_up(&self, map: &Map, to: Address, bytes: &[u8], is_cached: bool) -> bool {
        if let Some((tap, Spot { region, offset })) = self.tap.as_ref().zip(map.find(to)) {
            tap.store(region.number, offset, bytes, is_cached);
        }
        self.repeat_in_shadow(map, to, bytes.len());
        compiler_fence(SeqCst);
        ptr::eq(map, &*self.map)
    }

    /// Stores whole lines. They are durable after this thread's next fence.
    #[inline(always)]
    pub fn stream(&self, to: Address, lines: &[u8]) {
        // SAFETY: `store` checks the range, and that it is whole lines.
        self.store(to, lines, LINE_SIZE, |to| unsafe {
            (self.code.stream)(to, lines.as_ptr(), lines.len())
        })
    }

    pub fn stream_to_device(&self, region: &Region, offset: u64, lines: &[u8]) {
        assert!((offset as usize | lines.len()).is_multiple_of(LINE_SIZE));
        let to = region.at(offset, lines.len());
        // SAFETY: `at` checked the range, and it is whole lines.
        unsafe { (self.code.stream)(to, lines.as_ptr(), lines.len()) };
        if let Some(tap) = &self.tap {
            tap.store(region.number, offset, lines, false);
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
        self.store(to, &word.to_le_bytes(), 8, |to| {
            // SAFETY: `store` checks the word, and that it is aligned.
            unsafe { AtomicU64::from_ptr(to.cast()) }.store(word.to_le(), Relaxed)
        })
    }

    pub fn flush(&self, address: Address, len: usize, why: Barrier) {
        let Spot { region, offset } = self.spot(address);
        self.flush_device(region, offset, len, why);
    }

    pub fn flush_device(&self, region: &Region, offset: u64, len: usize, why: Barrier) {
        if region.method != Durability::Fence {
            // SAFETY: `at` checks the range.
            unsafe { cpu::flush(region.at(offset, len), len) };
        }
        if let Some(tap) = &self.tap {
            tap.flush(region.number, offset, len, why);
        }
    }

    /// Makes this thread's stores and flushes durable. After a failure, every fence fails.
    #[inline(always)]
    pub fn fence(&self, why: Barrier) -> Result<()> {
        InfallibleFence(self).fence(why);
        if self.needs_msync() {
            self.msync()?;
        }
        require(!self.has_failed(), Errno::EIO)
    }

    /// For a caller that has stored its entries. `None` if their fence may fail.
    #[inline(always)]
    pub fn infallible_fence(&self) -> Option<InfallibleFence<'_>> {
        let is_sure = !self.needs_msync() && !self.has_failed() && self.casualty().is_none();
        is_sure.then_some(InfallibleFence(self))
    }

    #[inline]
    pub fn needs_msync(&self) -> bool {
        self.map.needs_msync
    }

    /// Writes disk files back, whatever the durability in force.
    pub fn msync(&self) -> Result<()> {
        let map = &*self.map;
        let shadow = map.arrangement.shadows.first().and_then(|shadow| shadow.region.as_ref());
        for region in map.regions.iter().chain(shadow) {
            let Err(error) = region.msync() else { continue };
            let reason = format!("cannot write {}: {error}", region.device);
            if !map.can_do_without(region) {
                return Err(self.fail(&reason));
            }
            region.break_down(reason);
        }
        Ok(())
    }

    /// Gives up on durability, which makes the pool read-only.
    #[cold]
    pub fn fail(&self, reason: &str) -> Errno {
        if self.failure.set(reason.into()).is_ok() {
            ::log::error!("{reason}; the pool is now read-only");
        }
        Errno::EIO
    }

    /// A forked child must not ask: it lacks the mappings.
    #[inline]
    pub fn has_failed(&self) -> bool {
        let is_ours = self.map.has_token();
        self.failure.get().is_some()
            || (!is_ours || fault::has_happened()) && self.failure().is_some()
    }

    /// Why nothing may be written any more.
    #[cold]
    pub fn failure(&self) -> Option<&str> {
        let map = &*self.map;
        let failure = |region: &Region| {
            region.ouster().or_else(|| region.refusal().filter(|_| !map.can_do_without(region)))
        };
        if let Some(reason) = map.regions.iter().find_map(|region| failure(region)) {
            self.fail(&reason);
        }
        self.failure.get().map(String::as_str)
    }
}
