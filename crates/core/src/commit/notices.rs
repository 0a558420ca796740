//! Tells a watcher, such as a mount of the same pool, what has changed.
//!
//! That takes two steps. The watcher *notes* a change while the inode is still locked, so it knows
//! before anyone can see the change. It *delivers* what it has noted once the thread holds no lock,
//! and before the call returns.

use super::{Role, Store};
use crate::error::rarely;
use crate::log::Entry;
use crate::sync::Tenure;
use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

/// How an inode has changed. Any change may also set its times.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice<'a> {
    /// Only in its times, or in the space that it takes.
    Touched,
    /// In its mode, owner, links or extended attributes, or by being given a time.
    Attributes,
    /// In exactly these bytes. A file that was cut short changed up to `u64::MAX`.
    Bytes {
        /// Where.
        range: Range<u64>,
        /// Whether they reach past what was the end.
        resizes: bool,
    },
    /// Another process had these bytes mapped. Any thread may find that out, whatever it holds, so
    /// the watcher must deliver this by itself.
    Unmapped(Range<u64>),
    /// A name in this directory came, or leads elsewhere.
    Named(&'a [u8]),
    /// A name in this directory went.
    Unnamed(&'a [u8]),
}

/// Something that caches inodes of a pool.
pub trait Watcher: Send + Sync {
    /// Tells whether there is something to deliver. It must not call the pool, or wait.
    fn note(&self, ino: u64, notice: Notice<'_>) -> bool;

    /// Returns when nothing that was noted about the inode can be seen in a cache.
    fn deliver(&self, ino: u64);

    /// How many of an inode's pins it has only because it caches that. None, if the file is open.
    fn idle_pins(&self, ino: u64) -> u64;
}

type Deliveries = Vec<(Arc<dyn Watcher>, u64)>;

thread_local! {
    static OWES: Cell<bool> = const { Cell::new(false) };
    /// Empty between calls, so it needs no destructor, and outlives every other thread-local.
    static OWED: RefCell<ManuallyDrop<Deliveries>> = const {
        RefCell::new(ManuallyDrop::new(Vec::new()))
    };
}

impl<'a> Notice<'a> {
    /// Entries do not tell which bytes changed: a page is also written for one byte, or for none.
    pub(super) fn of(entry: Entry<'a>) -> Notice<'a> {
        match entry {
            Entry::AddName(_, name) => Notice::Named(name),
            Entry::RemoveName(_, name) => Notice::Unnamed(name),
            Entry::Pages(..) | Entry::Inline(..) | Entry::Punch(_) | Entry::Accessed(_) => {
                Notice::Touched
            }
            _ => Notice::Attributes,
        }
    }

    /// For bytes of a file that was `size` long.
    pub(crate) fn bytes(range: Range<u64>, size: u64) -> Notice<'a> {
        Notice::Bytes { resizes: range.end > size, range }
    }
}

impl Store {
    /// Tells whether it did: there is room for one watcher.
    pub fn set_watcher(&self, watcher: Option<Arc<dyn Watcher>>) -> bool {
        let mut place = self.watcher.write();
        let is_free = place.is_none() || watcher.is_none();
        if is_free {
            self.is_watched.store(watcher.is_some(), SeqCst);
            *place = watcher;
        }
        is_free
    }

    /// The watcher knows of its own changes, and the pool's own alter nothing that it caches.
    #[inline(always)]
    pub(super) fn leaves_notices(&self, role: Role) -> bool {
        self.is_watched.load(Relaxed) && role != Role::Mount && !role.is_the_pools_own()
    }

    /// Whether an inode that the caller has locked is open or mapped.
    pub fn is_in_use(&self, ino: u64) -> bool {
        let idle = self.watcher.read().as_ref().map_or(0, |watcher| watcher.idle_pins(ino));
        self.cache.pins(ino).count() > idle
    }

    /// For a caller that has locked the inode.
    #[inline(never)]
    pub fn notify(&self, ino: u64, notice: Notice<'_>) {
        if self.cache.pins(ino).is_watched()
            && let Some(watcher) = &*self.watcher.read()
            && watcher.note(ino, notice)
        {
            OWES.set(true);
            OWED.with_borrow_mut(|owed| {
                if owed.last().is_none_or(|last| last.1 != ino || !Arc::ptr_eq(&last.0, watcher)) {
                    owed.push((watcher.clone(), ino));
                }
            });
        }
    }
}

/// Delivers what this thread's changes have noted. A delivery may wait for a request that needs
/// the locks of the thread's transaction, so within one it is put off until the end.
#[inline(always)]
pub fn deliver() {
    if rarely(OWES.get()) && !Tenure::is_running() {
        deliver_owed();
    }
}

#[inline(never)]
fn deliver_owed() {
    OWES.set(false);
    let owed = OWED.with_borrow_mut(|owed| std::mem::take(&mut **owed));
    owed.into_iter().for_each(|(watcher, ino)| watcher.deliver(ino));
}
