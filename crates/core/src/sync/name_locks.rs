//! Locks on single names, which let a transaction leave the rest of a directory to others.
//!
//! A transaction shares each name that it looks up, present or not, and takes alone each that it
//! changes. Any other operation holds the whole directory, and only checks that no name lock is in
//! its way. Readers never look here.

use super::this_thread;
use crossbeam_utils::CachePadded;
use parking_lot::{Condvar, Mutex};
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicUsize, Ordering::*};
use std::time::Duration;

const SHARDS: usize = 16;

/// Two names with one hash only wait for each other needlessly.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct NameKey {
    dir: u64,
    hash: u64,
}

impl NameKey {
    pub fn new(dir: u64, name: &[u8]) -> NameKey {
        NameKey { dir, hash: twox_hash::XxHash3_64::oneshot(name) }
    }
}

/// One thread's lock on one name.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct NameLock {
    key: NameKey,
    thread: usize,
}

impl NameLock {
    pub fn is_this_threads(&self) -> bool {
        self.thread == this_thread()
    }

    fn between(first: NameKey, last: NameKey) -> RangeInclusive<NameLock> {
        NameLock { key: first, thread: 0 }..=NameLock { key: last, thread: usize::MAX }
    }
}

#[derive(Default)]
struct Shard {
    len: AtomicUsize,
    /// Whether each is exclusive.
    locks: Mutex<BTreeMap<NameLock, bool>>,
    released: Condvar,
}

#[derive(Default)]
pub struct NameLocks([CachePadded<Shard>; SHARDS]);

impl NameLocks {
    #[inline]
    fn shard(&self, dir: u64) -> &Shard {
        &self.0[crate::format::mix(dir) as usize % SHARDS]
    }

    /// Tells whether the lock is new, or gives one that is in the way. Look at the directory only
    /// afterwards: whoever checked before has it locked until its change is there.
    pub fn try_lock(&self, key: NameKey, exclusive: bool) -> Result<bool, NameLock> {
        let (shard, mine) = (self.shard(key.dir), NameLock { key, thread: this_thread() });
        let mut locks = shard.locks.lock();
        let mut others =
            locks.range(NameLock::between(key, key)).filter(|(lock, _)| **lock != mine);
        if let Some((&other, _)) = others.find(|(_, is_exclusive)| exclusive || **is_exclusive) {
            return Err(other);
        }
        let before = locks.len();
        *locks.entry(mine).or_default() |= exclusive;
        shard.len.store(locks.len(), Release);
        Ok(locks.len() > before)
    }

    pub fn unlock(&self, key: NameKey) {
        let shard = self.shard(key.dir);
        let mut locks = shard.locks.lock();
        locks.remove(&NameLock { key, thread: this_thread() });
        shard.len.store(locks.len(), Release);
        drop(locks);
        shard.released.notify_all();
    }

    /// A lock on `name`, or without one on any name, in a directory that the caller has locked.
    #[inline]
    pub fn find(
        &self,
        dir: u64,
        name: Option<&[u8]>,
        counts: impl Fn(&NameLock) -> bool,
    ) -> Option<NameLock> {
        let shard = self.shard(dir);
        if shard.len.load(Acquire) == 0 {
            return None;
        }
        let [first, last] = [0, u64::MAX]
            .map(|hash| name.map_or(NameKey { dir, hash }, |name| NameKey::new(dir, name)));
        shard.locks.lock().range(NameLock::between(first, last)).map(|(lock, _)| *lock).find(counts)
    }

    /// Tells whether `lock` was released in time.
    pub fn wait_for(&self, lock: NameLock, longest: Duration) -> bool {
        let shard = self.shard(lock.key.dir);
        let mut locks = shard.locks.lock();
        let is_held = |locks: &mut BTreeMap<NameLock, bool>| locks.contains_key(&lock);
        !super::sleep_in(|| shard.released.wait_while_for(&mut locks, is_held, longest)).timed_out()
    }
}
