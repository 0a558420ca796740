//! Each thread remembers which directory a path prefix led to.
//!
//! A hit replaces one lookup per component by one probe, and takes no lock, so threads that work in
//! their own directories write no cache line in common, not even the root's.
//!
//! Only directories that exist are remembered. Anything that could change where a prefix leads
//! raises the pool's tree version, which empties the cache.

use std::cell::RefCell;

use pmfs_core::Node;
use twox_hash::XxHash3_64;

use super::walk::Place;

const MIN_SLOTS: usize = 16;
/// At most half are used. With [`MAX_TEXT`], a thread holds 8 MiB at worst.
const MAX_SLOTS: usize = 1 << 17;
const MAX_TEXT: usize = 2 << 20;
/// Prefixes that crowd one part of the table go uncached, rather than slow down the rest.
const MAX_PROBES: usize = 32;

/// The tree that the cached prefixes belong to.
#[derive(Clone, Copy, PartialEq, Eq, Default)]
pub(super) struct Stamp {
    pub pool: u64,
    pub tree_version: u64,
}

thread_local!(static CACHE: RefCell<Cache> = RefCell::default());

// A thread's last destructors may run after its cache is gone; they then walk.

#[inline]
pub(super) fn get(stamp: Stamp, prefix: &[u8]) -> Option<Place> {
    CACHE.try_with(|cache| cache.borrow().get(stamp, prefix)).ok()?
}

pub(super) fn insert(stamp: Stamp, prefix: &[u8], place: Place) {
    let _ = CACHE.try_with(|cache| cache.borrow_mut().insert(stamp, prefix, place));
}

/// An open-addressed table. Unlike a `HashMap`, it empties in constant time and allocates nothing
/// for a key, which matters to a program that removes directories all the time.
#[derive(Default)]
struct Cache {
    stamp: Stamp,
    slots: Vec<Slot>,
    used: usize,
    /// The prefixes, end to end.
    text: Vec<u8>,
}

#[derive(Clone, Copy)]
#[repr(align(32))]
struct Slot {
    dir: Node,
    hash: u64,
    start: u32,
    /// Zero in a free slot.
    len: u16,
    links: u8,
}

const FREE: Slot = Slot { dir: Node::ROOT, hash: 0, start: 0, len: 0, links: 0 };

impl Cache {
    #[inline]
    fn get(&self, stamp: Stamp, prefix: &[u8]) -> Option<Place> {
        if stamp != self.stamp {
            return None;
        }
        let hash = XxHash3_64::oneshot(prefix);
        self.probes(hash)
            .map(|index| &self.slots[index])
            .take_while(|slot| slot.len != 0)
            .find(|slot| {
                slot.hash == hash && &self.text[slot.start as usize..][..slot.len.into()] == prefix
            })
            .map(|slot| Place { dir: slot.dir, links: slot.links })
    }

    fn insert(&mut self, stamp: Stamp, prefix: &[u8], Place { dir, links }: Place) {
        if stamp != self.stamp {
            self.reset(stamp, MIN_SLOTS);
        } else if self.used == MAX_SLOTS / 2 || self.text.len() + prefix.len() > MAX_TEXT {
            self.reset(stamp, self.slots.len());
        } else if self.used == self.slots.len() / 2 {
            self.grow();
        }
        let (start, len) = (self.text.len() as u32, prefix.len() as u16);
        self.text.extend_from_slice(prefix);
        self.place(Slot { dir, hash: XxHash3_64::oneshot(prefix), start, len, links });
    }

    fn reset(&mut self, stamp: Stamp, slots: usize) {
        (self.stamp, self.used) = (stamp, 0);
        self.text.clear();
        self.slots.clear();
        self.slots.resize(slots, FREE);
    }

    fn grow(&mut self) {
        let larger = vec![FREE; self.slots.len() * 2];
        self.used = 0;
        for slot in std::mem::replace(&mut self.slots, larger) {
            if slot.len != 0 {
                self.place(slot);
            }
        }
    }

    fn place(&mut self, slot: Slot) {
        if let Some(index) = self.probes(slot.hash).find(|&index| self.slots[index].len == 0) {
            self.slots[index] = slot;
            self.used += 1;
        }
    }

    fn probes(&self, hash: u64) -> impl Iterator<Item = usize> + use<> {
        let mask = self.slots.len() - 1;
        (0..MAX_PROBES).map(move |step| (hash as usize).wrapping_add(step) & mask)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STAMP: Stamp = Stamp { pool: 1, tree_version: 0 };

    fn prefix(n: u64) -> Vec<u8> {
        format!("/set/{}/{}/{}", n / 400, n / 20 % 20, n % 20).into_bytes()
    }

    fn filled(count: u64) -> Cache {
        let mut cache = Cache::default();
        for n in 0..count {
            cache.insert(STAMP, &prefix(n), Place { dir: Node::any(n), links: 0 });
        }
        cache
    }

    #[test]
    fn a_tree_of_25_000_directories_stays_cached() {
        let cache = filled(25_000);
        let hit = |&n: &u64| cache.get(STAMP, &prefix(n)).is_some_and(|place| place.dir.ino == n);
        assert!((0..25_000).filter(hit).count() > 24_990);
    }

    #[test]
    fn a_larger_tree_takes_bounded_memory_and_gives_no_wrong_answer() {
        let cache = filled(150_000);
        assert!(cache.slots.len() <= MAX_SLOTS && cache.text.len() <= MAX_TEXT);
        for n in 0..150_000 {
            assert!(cache.get(STAMP, &prefix(n)).is_none_or(|place| place.dir.ino == n));
        }
    }

    #[test]
    fn another_pool_or_version_misses() {
        let cache = filled(1);
        assert!(cache.get(STAMP, &prefix(0)).is_some());
        assert!(cache.get(Stamp { pool: 2, ..STAMP }, &prefix(0)).is_none());
        assert!(cache.get(Stamp { tree_version: 1, ..STAMP }, &prefix(0)).is_none());
    }
}
