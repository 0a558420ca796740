//! What the kernel may have cached, so that a change by another route undoes just that.
//!
//! A request records what it is about to tell the kernel *before* it reads the pool. A change is
//! noted while its inode is locked. So either the request reads the change, or the change finds the
//! record. What the kernel was never told costs a change nothing.
//!
//! Each lookup that the kernel counts is one pin, which is given up here.

mod inherited;
mod invalidator;
mod notifier;
mod pages;
mod stale;

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

use parking_lot::{Condvar, Mutex};
use pmfs::server::ledger::Ledger;
use pmfs_core::{Node, Pool};

pub use invalidator::Invalidator;
pub use notifier::{Notifier, resend_requests};
use pages::PageSet;
use stale::Stale;

const SHARDS: usize = 64;
/// Nothing tells when the kernel forgets an absent name, so it may remember only so many of a
/// directory's.
const MAX_ABSENT: usize = 4096;

pub struct KernelView {
    pool: Pool,
    shards: Box<[Shard; SHARDS]>,
    hasher: RandomState,
    ledger: Option<&'static Ledger>,
}

#[derive(Default)]
#[repr(align(128))]
struct Shard {
    held: Mutex<HashMap<u64, Held>>,
    delivered: Condvar,
}

/// An inode that the kernel holds.
#[derive(Default)]
struct Held {
    lookups: u64,
    opens: u32,
    /// Rises whenever the kernel is told anything. A record goes only if it has not risen meanwhile.
    stamp: u32,
    has_attributes: bool,
    /// Another route has changed its size.
    was_resized: bool,
    /// It did so while the file was not open, so the kernel's idea of the size may be too small.
    size_is_behind: bool,
    /// It may have any page, or any name, from the server's predecessor.
    has_unknown_pages: bool,
    has_unknown_names: bool,
    listing: Listing,
    pages: PageSet,
    more: Option<Box<More>>,
}

/// What only directories, and inodes that another route changes, need.
#[derive(Default)]
struct More {
    /// By their hashes, and with the stamp at which each was told.
    names: HashMap<u64, (Name, u32)>,
    absent: usize,
    stale: Stale,
    /// While a delivery is under way: the bytes that it is for.
    delivering: Option<Vec<Range<u64>>>,
    /// While the kernel appends past its cache: where it takes the end to be.
    appending_at: Option<u64>,
    /// How often another route has cut the open file short, and how many of those the kernel knows.
    cuts: u64,
    cuts_told: u64,
    /// The stamp at the last delivery.
    delivered_at: Option<u32>,
}

/// What the kernel knows of a name.
#[derive(Clone, Copy, PartialEq)]
enum Name {
    Anything,
    Absent,
    /// It can have cached that only while it holds the inode.
    Leads(u64),
}

/// The kernel caches a listing once it has been read to its end.
#[derive(Default)]
struct Listing {
    was_read: bool,
    may_be_cached: bool,
    /// The one that is being read must not be kept.
    is_spoiled: bool,
    /// A reader that paused at that name would take any newer cached listing to end there.
    has_lost_a_name: bool,
}

impl Held {
    fn more(&mut self) -> &mut More {
        self.more.get_or_insert_default()
    }

    fn has_bytes(&self, bytes: &Range<u64>) -> bool {
        self.pages.overlaps(bytes) || self.has_unknown_pages && !bytes.is_empty()
    }
}

impl More {
    fn set_name(&mut self, hash: u64, told: Option<(Name, u32)>) {
        let old = match told {
            Some(told) => self.names.insert(hash, told),
            None => self.names.remove(&hash),
        };
        let count =
            |told: Option<(Name, u32)>| usize::from(matches!(told, Some((Name::Absent, _))));
        self.absent = self.absent + count(told) - count(old);
    }
}

impl KernelView {
    pub fn new(pool: Pool, ledger: Option<&'static Ledger>) -> Self {
        let shards = Box::new(std::array::from_fn(|_| Shard::default()));
        Self { pool, shards, hasher: RandomState::new(), ledger }
    }

    /// The kernel never looks the root up.
    pub fn hold_root(&self) -> pmfs_core::Result<()> {
        self.pool.pin(Node::ROOT).map(|root| self.hold(root.node.ino))
    }

    fn idle_pins(&self, ino: u64) -> u64 {
        self.with(ino, |held| if held.opens == 0 { held.lookups } else { 0 }).unwrap_or(0)
    }

    fn shard(&self, ino: u64) -> &Shard {
        &self.shards[ino as usize % SHARDS]
    }

    fn with<R>(&self, ino: u64, act: impl FnOnce(&mut Held) -> R) -> Option<R> {
        self.within(&mut self.shard(ino).held.lock(), ino, act)
    }

    /// For a caller that has locked the shard.
    #[inline]
    fn within<R>(
        &self,
        all: &mut HashMap<u64, Held>,
        ino: u64,
        act: impl FnOnce(&mut Held) -> R,
    ) -> Option<R> {
        let held = match all.get_mut(&ino) {
            Some(held) => held,
            None => {
                let inherited = self.recall(ino)?;
                all.entry(ino).or_insert(inherited)
            }
        };
        let outcome = act(held);
        self.write_down(ino, held);
        Some(outcome)
    }

    /// What lies in a snapshot never changes.
    fn tell(&self, ino: u64, record: impl FnOnce(&mut Held)) {
        if !Node::any(ino).in_snapshot() {
            self.with(ino, |held| {
                held.stamp = held.stamp.wrapping_add(1);
                record(held);
            });
        }
    }

    /// Takes over one pin. The kernel is about to get the inode, with its attributes.
    pub fn hold(&self, ino: u64) {
        let mut all = self.shard(ino).held.lock();
        let held = all.entry(ino).or_insert_with(|| self.recall(ino).unwrap_or_default());
        if held.lookups == 0 {
            self.pool.watch(ino, true);
        }
        held.lookups += 1;
        held.stamp = held.stamp.wrapping_add(1);
        held.has_attributes = true;
        self.write_down(ino, held);
    }

    pub fn forget(&self, ino: u64, count: u64) {
        if ino != Node::ROOT.ino {
            self.give_up(ino, count);
        }
    }

    fn give_up(&self, ino: u64, count: u64) {
        let mut all = self.shard(ino).held.lock();
        let lower = |held: &mut Held| {
            let count = count.min(held.lookups);
            held.lookups -= count;
            (count, held.lookups)
        };
        let Some((count, left)) = self.within(&mut all, ino, lower) else { return };
        if left == 0 {
            all.remove(&ino);
            self.pool.watch(ino, false);
            self.shard(ino).delivered.notify_all();
            if all.len() < all.capacity() / 8 {
                all.shrink_to_fit();
            }
        }
        drop(all);
        self.pool.unpin(Node::any(ino), count);
    }

    /// The kernel does not return its references at unmount.
    pub fn forget_all(&self) {
        for ino in self.find(|_| true).into_iter().chain(self.all_written_down()) {
            self.give_up(ino, u64::MAX);
        }
    }

    fn find(&self, wanted: impl Fn(&Held) -> bool) -> Vec<u64> {
        let mut found = Vec::new();
        for shard in self.shards.iter() {
            found.extend(
                shard.held.lock().iter().filter(|(_, held)| wanted(held)).map(|(ino, _)| ino),
            );
        }
        found
    }

    pub fn tell_attributes(&self, ino: u64) {
        self.tell(ino, |held| held.has_attributes = true);
    }

    pub fn tell_bytes(&self, ino: u64, bytes: Range<u64>) {
        self.tell(ino, |held| held.pages.insert(&bytes));
    }

    pub fn has_bytes(&self, ino: u64, bytes: &Range<u64>) -> bool {
        self.with(ino, |held| held.has_bytes(bytes)) == Some(true)
    }

    /// Comes before a request finds, makes or moves a name.
    pub fn tell_name(&self, dir: u64, name: &[u8]) {
        self.set_name(dir, name, Some(Name::Anything));
    }

    pub fn tell_child(&self, dir: u64, name: &[u8], child: u64) {
        self.set_name(dir, name, Some(Name::Leads(child)));
    }

    /// Tells whether the kernel may remember that.
    pub fn tell_absent(&self, dir: u64, name: &[u8]) -> bool {
        let has_room = self.with(dir, |held| held.more().absent < MAX_ABSENT) == Some(true);
        self.set_name(dir, name, has_room.then_some(Name::Absent));
        has_room
    }

    /// For a name that the kernel has removed, or was told nothing of.
    pub fn drop_name(&self, dir: u64, name: &[u8]) {
        self.set_name(dir, name, None);
    }

    fn set_name(&self, dir: u64, name: &[u8], what: Option<Name>) {
        let hash = self.hasher.hash_one(name);
        self.tell(dir, |held| {
            let told = what.map(|what| (what, held.stamp));
            held.more().set_name(hash, told);
        });
    }

    /// Comes before a request removes a name.
    pub fn expect_removal(&self, dir: u64) {
        self.with(dir, |held| held.listing.has_lost_a_name |= held.listing.was_read);
    }

    /// Comes before a request lists some names.
    pub fn tell_listing(&self, dir: u64, may_keep: bool) {
        self.tell(dir, |held| {
            held.listing.was_read = true;
            held.listing.may_be_cached = true;
            held.listing.is_spoiled |= !may_keep;
        });
    }

    /// Comes before the kernel is told that a listing has ended. Tells whether it may keep it.
    pub fn end_listing(&self, dir: u64) -> bool {
        let is_sound = |held: &mut Held| {
            !std::mem::take(&mut held.listing.is_spoiled) && !held.listing.has_lost_a_name
        };
        dir != Node::SNAPSHOTS.ino && self.with(dir, is_sound) == Some(true)
    }

    pub fn open(&self, ino: u64) -> Freshness {
        let open = |held: &mut Held| {
            held.opens += 1;
            let has_stale_pages = held.more.as_ref().is_some_and(|more| more.stale.has_pages());
            Freshness { size_is_behind: held.size_is_behind, has_stale_pages }
        };
        self.with(ino, open).unwrap_or_default()
    }

    pub fn release(&self, ino: u64) {
        self.with(ino, |held| held.opens = held.opens.saturating_sub(1));
    }

    pub fn was_resized(&self, ino: u64) -> bool {
        self.with(ino, |held| held.was_resized) == Some(true)
    }
}

/// What the kernel has of a file that is being opened.
#[derive(Default)]
pub struct Freshness {
    pub size_is_behind: bool,
    pub has_stale_pages: bool,
}
