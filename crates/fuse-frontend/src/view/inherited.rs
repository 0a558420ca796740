//! What a successor learns of the kernel's caches.
//!
//! The ledger has one word for each inode that the kernel holds: the count of its lookups, and a few
//! bits on what may be cached. A successor makes a record from that when it first needs one, so that a
//! million inodes do not keep callers waiting.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use pmfs::server::ledger::Row;
use pmfs_core::Node;

use super::{Held, KernelView, Listing};

const LOOKUPS: u64 = (1 << 56) - 1;
const HAS_PAGES: u64 = 1 << 56;
const HAS_NAMES: u64 = 1 << 57;
const WAS_LISTED: u64 = 1 << 58;
const HAS_LOST_A_NAME: u64 = 1 << 59;
const WAS_RESIZED: u64 = 1 << 60;
const SIZE_IS_BEHIND: u64 = 1 << 61;
/// What a change sets that its server has not lived to note.
const DOUBTS: u64 = HAS_LOST_A_NAME | WAS_RESIZED | SIZE_IS_BEHIND;

impl Held {
    #[inline]
    fn to_word(&self) -> u64 {
        let when = |holds: bool, bit: u64| if holds { bit } else { 0 };
        let has_names = self.more.as_ref().is_some_and(|more| !more.names.is_empty());
        let traits = when(self.has_unknown_pages || !self.pages.is_empty(), HAS_PAGES)
            | when(self.has_unknown_names || has_names, HAS_NAMES)
            | when(self.listing.was_read, WAS_LISTED)
            | when(self.listing.has_lost_a_name, HAS_LOST_A_NAME)
            | when(self.was_resized, WAS_RESIZED)
            | when(self.size_is_behind, SIZE_IS_BEHIND);
        when(self.lookups > 0, self.lookups.min(LOOKUPS) | traits)
    }

    fn from_word(word: u64) -> Held {
        let has = |bit: u64| word & bit != 0;
        Held {
            lookups: word & LOOKUPS,
            has_attributes: true,
            was_resized: has(WAS_RESIZED),
            size_is_behind: has(SIZE_IS_BEHIND),
            has_unknown_pages: has(HAS_PAGES),
            has_unknown_names: has(HAS_NAMES),
            listing: Listing {
                was_read: has(WAS_LISTED),
                may_be_cached: has(WAS_LISTED),
                is_spoiled: has(WAS_LISTED),
                has_lost_a_name: has(WAS_LISTED) && has(HAS_LOST_A_NAME),
            },
            ..Held::default()
        }
    }
}

impl KernelView {
    /// What lies in a snapshot has no pins, and never changes.
    #[inline]
    fn word(&self, ino: u64) -> Option<&'static AtomicU64> {
        self.ledger.filter(|_| !Node::any(ino).in_snapshot()).map(|ledger| ledger.inodes.get(ino))
    }

    /// Call with the shard locked, after any change to a record.
    #[inline]
    pub(super) fn write_down(&self, ino: u64, held: &Held) {
        let now = held.to_word();
        // Its neighbours may be other threads' files.
        if let Some(word) = self.word(ino).filter(|word| word.load(Relaxed) != now) {
            word.store(now, Release);
        }
    }

    /// The record of an inode that has none yet, if the kernel holds it.
    pub(super) fn recall(&self, ino: u64) -> Option<Held> {
        Some(self.word(ino)?.load(Relaxed)).filter(|&word| word != 0).map(Held::from_word)
    }

    fn words(&self) -> impl Iterator<Item = (u64, &'static AtomicU64)> {
        let runs = self.ledger.into_iter().flat_map(|ledger| ledger.inodes.used());
        runs.flat_map(|(first, words)| (first..).zip(words)).filter(|it| it.1.load(Relaxed) != 0)
    }

    /// Pins and watches all that the kernel holds. Nothing must have used the view yet.
    pub fn inherit(&self, is_disturbed: bool) {
        for (ino, word) in self.words() {
            self.pool.inherit_watched_pins(ino, word.load(Relaxed) & LOOKUPS);
            if is_disturbed {
                word.store(word.load(Relaxed) | DOUBTS, Relaxed);
            }
        }
    }

    pub(super) fn all_written_down(&self) -> impl Iterator<Item = u64> {
        self.words().map(|(ino, _)| ino)
    }

    pub(super) fn all_ever_listed(&self) -> impl Iterator<Item = u64> {
        self.words().filter(|(_, word)| word.load(Relaxed) & WAS_LISTED != 0).map(|(ino, _)| ino)
    }

    /// Writes down a name that the kernel must drop, for as long as the row lasts. A successor could
    /// not find it otherwise.
    pub(super) fn write_down_name(&self, dir: u64, name: &[u8]) -> Option<Row> {
        let ledger = self.ledger?;
        let mut values = vec![dir, name.len() as u64];
        values
            .extend(name.chunks(8).map(|bytes| {
                bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
            }));
        Some(ledger.stale_names.add(&values))
    }

    /// Calls `drop_name` for each name that the predecessor had written down.
    pub(super) fn drop_inherited_names(&self, drop_name: impl Fn(u64, &[u8])) {
        for row in self.ledger.into_iter().flat_map(|ledger| ledger.stale_names.inherit()) {
            let [dir, len] = row.values();
            let bytes = (2..).flat_map(|column| row.get(column).to_le_bytes());
            drop_name(dir, &bytes.take(len as usize).collect::<Vec<_>>());
        }
    }
}
