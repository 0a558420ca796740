//! Filling a second place with what some addresses hold, while they are being stored to.
//!
//! Whoever writes a shadow copies from the medium under a lock, after its own store has landed.
//! So the last copy of a line is also the freshest, whether a writer or the filler makes it.

use super::map::{Map, Spot};
use super::{Aligned, Media, cpu};
use crate::format::{Address, LINE_SIZE, PAGE_SIZE, Page};
use parking_lot::{Mutex, MutexGuard};

#[derive(Default)]
pub(super) struct PageLocks([Mutex<()>; 32]);

impl PageLocks {
    fn lock(&self, page: Page) -> MutexGuard<'_, ()> {
        self.0[page.0 as usize % self.0.len()].lock()
    }
}

/// What filling a page of a shadow came to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Filled {
    AlreadyThere,
    Copied,
    /// It does not read back as it was written.
    Refused,
}

impl Media {
    /// Brings a store that has just been made to its shadow, if it has one.
    pub(super) fn repeat_in_shadow(&self, map: &Map, start: Address, len: usize) {
        let (line, end) = (LINE_SIZE as u64, start.0 + len as u64);
        let mut next = Address(start.0 / line * line);
        while next.0 < end
            && let Some((from, to)) = map.find(next).zip(map.shadow_of(next))
        {
            let len = (end.next_multiple_of(line).min((next.page() + 1).address().0)) - next.0;
            let lines = &mut Aligned([0; PAGE_SIZE]).0[..len as usize];
            cpu::fence();
            let _lock = self.shadow_locks.lock(next.page());
            from.region.read(from.offset, lines);
            self.stream_to_device(to.region, to.offset, lines);
            cpu::fence();
            next = next + lines.len();
        }
    }

    /// Makes a page's shadow equal to it. What cannot be read becomes zeros, which fail any check.
    pub fn fill_shadow(&self, page: Page) -> Filled {
        let (map, address) = (&*self.map, page.address());
        let Some(Spot { region, offset }) = map.shadow_of(address) else { return Filled::Refused };
        let (mut wanted, mut found) = (Aligned([0; PAGE_SIZE]), Aligned([0; PAGE_SIZE]));
        let _lock = self.shadow_locks.lock(page);
        self.read(address, &mut wanted.0);
        if self.is_lost(address, PAGE_SIZE) {
            self.salvage(address, &mut wanted.0);
        }
        region.read(offset, &mut found.0);
        if found.0 == wanted.0 {
            // A killed process may have left it in the cache.
            self.flush_device(region, offset, PAGE_SIZE, super::Barrier::Adopt);
            return Filled::AlreadyThere;
        }
        self.stream_to_device(region, offset, &wanted.0);
        cpu::fence();
        region.read(offset, &mut found.0);
        if found.0 == wanted.0 { Filled::Copied } else { Filled::Refused }
    }
}
