//! Makes the kernel drop what another route has changed, before that change returns.
//!
//! A notification waits for the requests in flight on its inode, and those wait for the pool's
//! locks. So it is sent by the thread that made the change, once that holds none. A thread that
//! serves requests must deliver nothing.

use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use fuser::INodeNo;
use parking_lot::Mutex;
use pmfs_core::{Atime, Files, Node, Notice, PAGE_SIZE, Pool, Watcher, WritableMap};

use super::KernelView;
use super::stale::Source;
use crate::adapter::{Kernel, MappedStores, WHOLE_FILE};

/// The longest wait for an inode that the kernel is just taking in, or letting go.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Invalidator {
    pool: Pool,
    view: Arc<KernelView>,
    mapped: Arc<MappedStores>,
    kernel: Arc<OnceLock<Kernel>>,
    /// What was mapped for writing at the last look. Held during a look, so that a second waits.
    maps: Mutex<Vec<WritableMap>>,
    /// Inodes that another process has stopped mapping.
    unmapped: Mutex<Vec<u64>>,
}

impl Watcher for Invalidator {
    fn note(&self, ino: u64, notice: Notice<'_>) -> bool {
        let is_for_later = matches!(notice, Notice::Unmapped(_));
        let is_stale = self.view.note(ino, notice);
        if is_stale && is_for_later {
            self.unmapped.lock().push(ino);
        }
        is_stale && !is_for_later
    }

    fn idle_pins(&self, ino: u64) -> u64 {
        self.view.idle_pins(ino)
    }

    fn deliver(&self, ino: u64) {
        self.drop_stale(ino);
        if let Some(cut) = self.view.untold_cut(ino) {
            self.lower_size(ino);
            self.view.note_cut_told(ino, cut);
        }
    }
}

impl Invalidator {
    pub fn new(
        pool: Pool,
        view: Arc<KernelView>,
        mapped: Arc<MappedStores>,
        kernel: Arc<OnceLock<Kernel>>,
    ) -> Self {
        Self { pool, view, mapped, kernel, maps: Mutex::default(), unmapped: Mutex::default() }
    }

    /// The part of a delivery that a request may wait for: it takes no lock on a directory above.
    pub fn drop_stale(&self, ino: u64) {
        // Before that, the kernel has been told nothing.
        let Some(Kernel { notifier, .. }) = self.kernel.get() else { return };
        let Some(delivery) = self.view.begin_delivery(ino) else { return };
        let stale = &delivery.stale;
        if stale.may_have_new_time {
            self.mapped.follow_library(INodeNo(ino));
        }
        if stale.listing {
            self.insist(ino, || notifier.drop_pages(ino, &WHOLE_FILE));
        } else if stale.has_pages() {
            for bytes in &stale.dropped {
                self.insist(ino, || notifier.drop_pages(ino, bytes));
            }
            self.mapped.wait_for_write_back(INodeNo(ino));
        } else if stale.attributes {
            self.insist(ino, || notifier.expire_attributes(ino));
        }
        if let Some(grown) = &stale.grown {
            self.tell_size(ino, grown);
        }
        let may_be_on_its_way = |name: &[u8]| {
            let source = delivery.source_of(name);
            source.is_some() && !notifier.drop_name(ino, name) && source == Some(Source::ThisServer)
        };
        if stale.names.iter().filter(|name| may_be_on_its_way(name)).count() > 0 {
            notifier.doubt_all_names();
        }
    }

    /// A read below the kernel's idea of the size asks for no attributes, and no notification lowers
    /// that idea. A lookup does, unless another change overtakes it.
    fn lower_size(&self, ino: u64) {
        let size = || self.pool.stat(Node::any(ino)).map_or(u64::MAX, |stat| stat.size);
        let mount = &self.kernel.wait().mount;
        self.insist(ino, || mount.refresh_size(ino).is_none_or(|assumed| assumed <= size()));
    }

    /// An inode that the kernel holds, and cannot find, is either about to get attributes that are
    /// out of date, or about to be forgotten.
    fn insist(&self, ino: u64, notify: impl Fn() -> bool) {
        let mut start = None;
        while !notify()
            && self.view.holds(ino)
            && start.get_or_insert_with(Instant::now).elapsed() < PATIENCE
        {
            thread::sleep(Duration::from_micros(20));
        }
    }

    /// Appends, maps and asynchronous reads trust the kernel's idea of a file's size. This raises
    /// it over the `new` bytes, to which no map has stored, and whose old pages have gone.
    pub fn tell_size(&self, ino: u64, new: &Range<u64>) {
        let (pool, node) = (self.pool.with_atime(Atime::Never), Node::any(ino));
        let notifier = &self.kernel.wait().notifier;
        let size = pool.stat(node).map_or(0, |stat| stat.size.min(new.end));
        let Some(last) = size.checked_sub(1) else { return };
        let mut byte = [0];
        if last >= new.start && pool.read(node, last, &mut byte) == Ok(1) {
            notifier.store(ino, last, &byte);
            // The byte may be out of date by now. That matters only in a page that counts as read.
            let bytes = last..last + 1;
            if last.is_multiple_of(PAGE_SIZE as u64) || self.view.has_bytes(ino, &bytes) {
                notifier.drop_pages(ino, &bytes);
            }
        }
    }

    /// Drops pages whose bytes may have changed unlogged. Dirty ones are written back first.
    pub fn drop_pages(&self, ino: u64, bytes: Range<u64>) {
        if self.view.has_bytes(ino, &bytes) {
            self.view.note(ino, Notice::Unmapped(bytes));
            self.drop_stale(ino);
        }
    }

    /// Stores through a writable map leave no trace, so all that is mapped counts as changed, and
    /// once more after the map has gone. Tells whether there is any.
    pub fn follow_maps(&self) -> bool {
        let mut maps = self.maps.lock();
        let earlier = std::mem::replace(&mut *maps, self.pool.writable_maps());
        for map in maps.iter().chain(&earlier) {
            self.drop_pages(map.ino, map.bytes.clone());
        }
        let unmapped = std::mem::take(&mut *self.unmapped.lock());
        unmapped.into_iter().for_each(|ino| self.deliver(ino));
        !maps.is_empty()
    }

    /// The inodes whose cached pages may go stale before the next look at the maps.
    pub fn mapped_inodes(&self) -> Vec<u64> {
        let maps = self.maps.lock();
        let now = self.pool.writable_maps();
        let mapped = maps.iter().chain(&now).map(|map| map.ino);
        mapped.chain(self.unmapped.lock().iter().copied()).collect()
    }

    /// Has the kernel drop all that a server which died may have left stale.
    pub fn expire_all(&self, may_be_resized: bool) {
        let notifier = &self.kernel.wait().notifier;
        self.view.drop_inherited_names(|dir, name| _ = notifier.drop_name(dir, name));
        for ino in self.view.all_written_down() {
            notifier.drop_pages(ino, &WHOLE_FILE);
        }
        if may_be_resized {
            // The lookup also raises a size.
            self.view.all_open().into_iter().for_each(|ino| self.lower_size(ino));
        }
    }

    /// Also delivers what threads have put off until their transactions end.
    pub fn deliver_all(&self) {
        self.view.all_stale().into_iter().for_each(|ino| self.deliver(ino));
    }

    /// For when reading a directory must be seen here again.
    pub fn drop_listings(&self) {
        let notifier = &self.kernel.wait().notifier;
        self.view
            .all_listed()
            .into_iter()
            .for_each(|dir| _ = notifier.drop_pages(dir, &WHOLE_FILE));
    }
}
