//! Stores through a shared `mmap`, which wait in the kernel's cache.
//!
//! The kernel tells of neither maps nor stores. But a map keeps its file open, and `RELEASE` follows
//! the last write-back. So only a file that is open for reading and writing can have such stores,
//! and whatever depends on them has them written back first.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use fuser::{INodeNo, Version};
use parking_lot::{Condvar, Mutex};
use pmfs_core::{Errno, Files, Node, PAGE_SIZE, Pool, Result, Stat, Time, WriteFlags};

use super::{Kernel, by_handle, node};
use crate::view::KernelView;

pub const WHOLE_FILE: Range<u64> = 0..i64::MAX as u64;
/// The longest wait for requests that the kernel may or may not be about to send.
const PATIENCE: Duration = Duration::from_secs(5);
/// A file's write-back has ended when none has come for this long.
const QUIET: Duration = Duration::from_millis(10);
/// From this protocol on (Linux 6.16), the kernel tracks write-back to FUSE as it does any other.
/// Before, only `fsync` waits for pages that are already on their way.
const WAITS_FOR_WRITE_BACK: Version = Version(7, 44);

pub struct MappedStores {
    pool: Pool,
    view: Arc<KernelView>,
    kernel: Arc<OnceLock<Kernel>>,
    state: Mutex<State>,
    all_released: Condvar,
}

#[derive(Default)]
struct State {
    files: HashMap<u64, Mappable>,
    losses: Losses,
    kernel_waits: bool,
}

/// How often write-back has failed, and why it last did.
#[derive(Clone, Copy, Default)]
struct Losses {
    count: u64,
    latest: Option<Errno>,
}

struct Mappable {
    node: Node,
    opens: usize,
    /// The modification time as the mount last left it.
    modified: Time,
    writing_back: usize,
    written_back_at: Option<Instant>,
    has_lost_stores: bool,
}

impl MappedStores {
    pub fn new(pool: Pool, view: Arc<KernelView>, kernel: Arc<OnceLock<Kernel>>) -> Self {
        Self { pool, view, kernel, state: Mutex::default(), all_released: Condvar::new() }
    }

    pub(super) fn meet_kernel(&self, protocol: Version) {
        self.state.lock().kernel_waits = protocol >= WAITS_FOR_WRITE_BACK;
    }

    pub(super) fn open(&self, stat: &Stat) {
        let first = Mappable {
            node: stat.node,
            opens: 0,
            modified: stat.modified,
            writing_back: 0,
            written_back_at: None,
            has_lost_stores: false,
        };
        self.state.lock().files.entry(stat.node.ino).or_insert(first).opens += 1;
    }

    pub(super) fn release(&self, ino: INodeNo) {
        let mut state = self.state.lock();
        if let Entry::Occupied(mut file) = state.files.entry(ino.0) {
            file.get_mut().opens -= 1;
            if file.get().opens == 0 {
                file.remove();
            }
        }
        if state.files.is_empty() {
            self.all_released.notify_all();
        }
    }

    /// The kernel releases nothing when it is cut off.
    pub(super) fn release_all(&self) {
        self.state.lock().files.clear();
        self.all_released.notify_all();
    }

    /// Whether any file may have stores waiting.
    pub fn may_exist(&self) -> bool {
        !self.state.lock().files.is_empty()
    }

    pub(super) fn may_have(&self, ino: INodeNo) -> bool {
        self.state.lock().files.contains_key(&ino.0)
    }

    /// Whether only the kernel can sync the file, and report what became of its stores.
    pub(super) fn needs_kernel_to_sync(&self, ino: INodeNo) -> bool {
        let has_lost = self.with_file(ino, |file| file.has_lost_stores);
        has_lost.is_some_and(|has_lost| has_lost || self.view.has_bytes(ino.0, &WHOLE_FILE))
    }

    /// Programs take a file without blocks for one hole, and do not read it.
    pub(super) fn may_hide_all_data(&self, stat: &Stat) -> bool {
        stat.blocks == 0 && stat.size > 0 && self.may_have(INodeNo(stat.node.ino))
    }

    /// For when the kernel has no file open for writing, but may still be writing some back.
    pub fn wait_for_releases(&self) {
        let is_pending = |state: &mut State| !state.files.is_empty();
        self.all_released.wait_while_for(&mut self.state.lock(), is_pending, PATIENCE);
    }

    /// Has the kernel write every file back, and fails if a store could not be kept.
    ///
    /// This waits for requests, so a thread that serves them must not call it.
    pub fn write_back_all(&self) -> Result<()> {
        let losses = self.state.lock().losses;
        let files: Vec<_> = self.state.lock().files.values().map(|file| file.node).collect();
        let sync = |node, file: File| {
            // Before Linux 6.5 the amount is not known.
            let unwritten = by_handle::unwritten_bytes(&file, &WHOLE_FILE).unwrap_or(0);
            self.require_no_error_due(node, unwritten)?;
            file.sync_data()
        };
        let synced = self.kernel.wait().mount.with_files(&files, sync);
        for file in files.iter().filter(|file| !synced.contains(&file.ino)) {
            self.expect_write_back(INodeNo(file.ino));
            self.drop_pages(INodeNo(file.ino), WHOLE_FILE);
        }
        let now = self.state.lock().losses;
        now.latest.filter(|_| now.count != losses.count).map_or(Ok(()), Err)
    }

    /// The same for some bytes, on behalf of a request that may hold the inode's lock. That must
    /// not be a truncation: until its reply the kernel writes nothing back.
    pub(super) fn write_back(&self, ino: INodeNo, bytes: Range<u64>) {
        let Some(node) = self.with_file(ino, |file| file.node) else { return };
        let sync = |node, file: File| match by_handle::unwritten_bytes(&file, &bytes)? {
            0 => Ok(()),
            unwritten => {
                self.require_no_error_due(node, unwritten)?;
                by_handle::sync_range(&file, &bytes)
            }
        };
        let is_synced =
            self.kernel_waits() && !self.kernel.wait().mount.with_files(&[node], sync).is_empty();
        if !is_synced {
            self.drop_pages(ino, bytes);
        }
    }

    /// Syncing a file would take the error that its owner's next `close` should report.
    fn require_no_error_due(&self, node: Node, unwritten_bytes: u64) -> io::Result<()> {
        let has_lost = self.with_file(INodeNo(node.ino), |file| file.has_lost_stores) == Some(true);
        if has_lost || unwritten_bytes > self.pool.space().available_bytes {
            return Err(io::ErrorKind::StorageFull.into());
        }
        Ok(())
    }

    /// The kernel writes each dirty page back before it drops it.
    fn drop_pages(&self, ino: INodeNo, bytes: Range<u64>) {
        self.kernel.wait().notifier.drop_pages(ino.0, &bytes);
        self.wait_for_write_back(ino);
    }

    /// Call after dropping pages. Older kernels do not wait for those that were on their way.
    pub fn wait_for_write_back(&self, ino: INodeNo) {
        if !self.kernel_waits() {
            self.wait_for_quiet(ino);
        }
    }

    fn kernel_waits(&self) -> bool {
        self.state.lock().kernel_waits
    }

    /// A request arrives after the write-back that began before it. Any other caller has to allow
    /// for some that is still in the kernel's queue.
    fn expect_write_back(&self, ino: INodeNo) {
        self.with_file(ino, |file| file.written_back_at = Some(Instant::now()));
    }

    /// For write-back that was already under way.
    fn wait_for_quiet(&self, ino: INodeNo) {
        let start = Instant::now();
        let is_busy = |file: &mut Mappable| {
            file.writing_back > 0 || file.written_back_at.is_some_and(|at| at.elapsed() < QUIET)
        };
        while self.with_file(ino, is_busy) == Some(true) && start.elapsed() < PATIENCE {
            thread::sleep(QUIET);
        }
    }

    /// Writes pages that the kernel has sent from its cache.
    pub(super) fn accept(&self, ino: INodeNo, offset: u64, data: &[u8]) -> Result<()> {
        self.with_file(ino, |file| file.writing_back += 1);
        let how = WriteFlags { keep_times: self.has_time_from_library(ino), ..Default::default() };
        let outcome = self.write_what_fits(ino, offset, data, how);
        if !how.keep_times {
            self.note_modified(ino);
        }
        if let Err(error) = outcome {
            self.note_loss(ino, error);
        }
        self.with_file(ino, |file| {
            file.writing_back = file.writing_back.saturating_sub(1);
            file.written_back_at = Some(Instant::now());
        });
        outcome
    }

    /// The kernel never sends a page twice, so one that fails must not take its neighbours along.
    fn write_what_fits(
        &self,
        ino: INodeNo,
        start: u64,
        data: &[u8],
        how: WriteFlags,
    ) -> Result<()> {
        // The kernel's page lacks what another route has just written to it.
        let newer = || self.view.newer_bytes(ino.0);
        let write = |offset, bytes| self.pool.write_back(node(ino), offset, bytes, how, &newer);
        if self.pool.unless_unmapped(|| write(start, data)).is_ok() {
            return Ok(());
        }
        let mut outcome = Ok(());
        for (offset, page) in (start..).step_by(PAGE_SIZE).zip(data.chunks(PAGE_SIZE)) {
            outcome = outcome.and(write(offset, page));
        }
        outcome
    }

    /// The kernel does not say whether a descriptor is left to take the error, so each loss counts.
    fn note_loss(&self, ino: INodeNo, error: Errno) {
        let mut state = self.state.lock();
        state.losses = Losses { count: state.losses.count + 1, latest: Some(error) };
        drop(state);
        let was_noted =
            self.with_file(ino, |file| std::mem::replace(&mut file.has_lost_stores, true));
        if was_noted != Some(true) {
            self.pool.note_lost_stores(node(ino));
        }
    }

    /// Call when a request has changed the file's modification time.
    pub(super) fn note_modified(&self, ino: INodeNo) {
        if self.may_have(ino)
            && let Ok(stat) = self.pool.stat(node(ino))
        {
            self.with_file(ino, |file| file.modified = stat.modified);
        }
    }

    /// Whether the library has set a time, which stores from before then must not replace.
    /// A write leaves the two times equal.
    fn has_time_from_library(&self, ino: INodeNo) -> bool {
        self.pool.stat(node(ino)).is_ok_and(|stat| {
            let is_new = self.with_file(ino, |file| file.modified != stat.modified);
            stat.modified != stat.changed && is_new == Some(true)
        })
    }

    /// Call when the library has changed a file, so that later stores count as changes again.
    pub fn follow_library(&self, ino: INodeNo) {
        if !self.may_have(ino) {
            return;
        }
        let Ok(before) = self.pool.stat(node(ino)) else { return };
        if self.has_time_from_library(ino) {
            self.expect_write_back(ino);
            self.write_back(ino, WHOLE_FILE);
        }
        self.with_file(ino, |file| file.modified = before.modified);
    }

    fn with_file<R>(&self, ino: INodeNo, action: impl FnOnce(&mut Mappable) -> R) -> Option<R> {
        self.state.lock().files.get_mut(&ino.0).map(action)
    }
}
