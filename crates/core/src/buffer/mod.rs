//! The optional write buffer, for media that write slowly.
//!
//! A file's dirty set is written back whole, as one operation, so after a crash the file is as it
//! was after some prefix of its writes. Any other change to the file writes it back first.

mod accept;
mod dirty;
mod policy;

pub use dirty::Buffered;

use crate::commit::{Held, Op};
use crate::engine::Engine;
use crate::error::{Errno, Result};
use crate::format::PAGE_SIZE;
use crate::index::Inode;
use crate::media::Frame;
use crate::space::Claim;
use crate::{Node, Pool, Time};
use parking_lot::Mutex;
use policy::Policy;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// The background starts at the first share of free pages, and stops at the second.
const LOW_PERCENT: usize = 5;
const HIGH_PERCENT: usize = 20;
/// Leaves the background time to finish within the thirty seconds that are promised.
const MAX_AGE: Duration = Duration::from_secs(25);
/// The buffer takes its memory in steps of this many pages.
const SLAB_PAGES: usize = 8192;

pub struct Buffer {
    capacity: usize,
    used: AtomicUsize,
    policy: Policy,
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
struct Ledger {
    /// The dirty files, least recently written first, and since when each is dirty.
    files: BTreeMap<u64, (Node, Instant)>,
    tickets: u64,
    spare: Vec<Frame>,
    /// While anyone needs the buffer to stay empty.
    bypasses: usize,
}

/// Keeps writes out of the buffer until it is dropped.
pub struct Bypass<'a>(Option<&'a Buffer>);

impl Drop for Bypass<'_> {
    fn drop(&mut self) {
        self.0.inspect(|buffer| buffer.ledger.lock().bypasses -= 1);
    }
}

impl Buffer {
    pub fn new(bytes: u64) -> Buffer {
        let capacity = usize::try_from(bytes).unwrap_or(usize::MAX) / PAGE_SIZE;
        Buffer { capacity, used: 0.into(), policy: Policy::new(), ledger: Mutex::default() }
    }

    pub fn capacity_bytes(&self) -> u64 {
        (self.capacity * PAGE_SIZE) as u64
    }

    pub fn used_bytes(&self) -> u64 {
        (self.used.load(Relaxed) * PAGE_SIZE) as u64
    }

    fn free(&self) -> usize {
        self.capacity - self.used.load(Relaxed)
    }

    fn is_below(&self, percent: usize) -> bool {
        self.free() * 100 < self.capacity * percent
    }

    /// Moves a file to the back of the queue, and gives it a ticket and frames if all fit.
    fn admit(
        &self,
        engine: &Engine,
        node: Node,
        old: Option<u64>,
        since: Instant,
        pages: usize,
    ) -> Option<(u64, Vec<Frame>)> {
        let mut ledger = self.ledger.lock();
        (ledger.bypasses == 0 && pages <= self.free() && engine.accepts_changes()).then_some(())?;
        while ledger.spare.len() < pages {
            let unmapped = self.free() - ledger.spare.len();
            ledger.spare.extend(Frame::slab(unmapped.min(SLAB_PAGES)).ok()?);
        }
        let was_low = self.is_below(LOW_PERCENT);
        self.used.fetch_add(pages, Relaxed);
        if !was_low && self.is_below(LOW_PERCENT) {
            engine.chores.wake();
        }
        old.and_then(|old| ledger.files.remove(&old));
        ledger.tickets += 1;
        let (ticket, kept) = (ledger.tickets, ledger.spare.len() - pages);
        ledger.files.insert(ticket, (node, since));
        Some((ticket, ledger.spare.split_off(kept)))
    }

    fn least_recent(&self, skip: usize) -> Option<Node> {
        self.ledger.lock().files.values().nth(skip).map(|file| file.0)
    }
}

impl Op<'_> {
    /// Writes back what is buffered for a locked inode, as an operation of its own.
    #[inline]
    pub fn drain(&mut self, held: Held) -> Result<()> {
        if self.inode(held).dirty().is_none() { Ok(()) } else { self.aside(held, Op::write_back) }
    }

    #[cold]
    fn write_back(&mut self, held: Held) -> Result<()> {
        let engine = self.engine;
        let Some(dirty) = self.guard(held).inode_mut().extras_mut().buffered.dirty.take() else {
            return Ok(());
        };
        let mut writes = Vec::with_capacity(dirty.pages.len());
        for (index, page) in &dirty.pages {
            let (base, bytes) = (index * PAGE_SIZE as u64, &page.bytes);
            let len = (dirty.size - base).min(PAGE_SIZE as u64) as usize;
            writes.extend(
                page.runs()
                    .map(|run| (base + run.start as u64, &bytes[run.start..run.end.min(len)])),
            );
        }
        self.claim = Claim::Promised;
        let changed = self.inode(held).attributes.changed;
        let outcome =
            self.stage_batch(held, &writes, None, dirty.time).and_then(|()| self.commit());
        let inode = self.guard(held).inode_mut();
        // It lost its last name after these writes. No log need say so, since none outlives it.
        if inode.links() == 0 && Time::from(changed) > Time::from_nanos(dirty.time) {
            inode.attributes.changed = changed;
        }
        inode.extras_mut().buffered.dirty = Some(dirty);
        outcome?;
        engine.discard_buffered(inode);
        engine.events.write_backs.fetch_add(1, Relaxed);
        Ok(())
    }
}

impl Engine {
    #[inline]
    pub fn discard_buffered(&self, inode: &mut Inode) {
        if let (Some(buffer), Some(_)) = (&self.buffer, inode.dirty())
            && let Some(dirty) = inode.extras_mut().buffered.dirty.take()
        {
            self.space.end_promise(dirty.promised);
            let mut ledger = buffer.ledger.lock();
            ledger.files.remove(&dirty.ticket);
            buffer.used.fetch_sub(dirty.pages.len(), Relaxed);
            ledger.spare.extend(dirty.pages.into_values().map(|page| page.bytes));
        }
    }

    fn write_back(&self, node: Node) -> Result<()> {
        self.maintain(|op| op.lock(node).map(drop))
            .or_else(|errno| if errno == Errno::ESTALE { Ok(()) } else { Err(errno) })
    }

    /// Writes back the least recently written files for as long as `is_needed`.
    fn write_back_while(&self, buffer: &Buffer, is_needed: impl Fn() -> bool) {
        let mut failures = 0;
        while let Some(node) = is_needed().then(|| buffer.least_recent(failures)).flatten() {
            failures += usize::from(self.write_back(node).is_err());
        }
    }

    /// For a writer that has got ahead of the background.
    pub fn make_buffer_room(&self, len: usize) {
        let pages = len / PAGE_SIZE + 2;
        if let Some(buffer) = self.buffer.as_ref().filter(|buffer| pages <= buffer.capacity / 2) {
            self.write_back_while(buffer, || buffer.free() < pages);
        }
    }

    /// The background's share: keeps pages free and, if asked, looks for files that are old.
    pub fn tend_buffer(&self, check_ages: bool) {
        let Some(buffer) = &self.buffer else { return };
        if buffer.is_below(LOW_PERCENT) {
            self.write_back_while(buffer, || {
                buffer.is_below(HIGH_PERCENT) && self.accepts_changes()
            });
        }
        if check_ages && let Some(limit) = Instant::now().checked_sub(MAX_AGE) {
            _ = self.write_back_each(buffer, |since| since <= limit);
        }
    }

    fn write_back_each(&self, buffer: &Buffer, is_due: impl Fn(Instant) -> bool) -> Result<()> {
        let due: Vec<_> = buffer
            .ledger
            .lock()
            .files
            .values()
            .filter(|file| is_due(file.1))
            .map(|file| file.0)
            .collect();
        due.into_iter().map(|node| self.write_back(node)).fold(Ok(()), Result::and)
    }

    /// Empties the buffer, and keeps it empty.
    pub fn bypass_buffer(&self) -> Result<Bypass<'_>> {
        let bypass =
            Bypass(self.buffer.as_ref().inspect(|buffer| buffer.ledger.lock().bypasses += 1));
        bypass.0.map_or(Ok(()), |buffer| self.write_back_each(buffer, |_| true)).map(|()| bypass)
    }
}

impl Pool {
    /// `fsync`: writes back what is buffered for a file. Without a buffer there is nothing to do.
    #[inline]
    pub fn sync(&self, node: Node) -> Result<()> {
        let engine = self.engine();
        engine.require_open()?;
        let Some(buffer) = engine.buffer.as_ref().filter(|_| !node.in_snapshot()) else {
            return Ok(());
        };
        engine.maintain(|op| {
            let held = op.lock_buffered(node)?;
            let guard = op.guard(held);
            buffer.policy.note_sync(guard.cell, guard.inode_mut());
            op.drain(held)
        })
    }

    /// Writes back every file, and has a pool that was opened without `msync` reach its disk.
    pub fn sync_all(&self) -> Result<()> {
        self.engine().require_open()?;
        self.engine().bypass_buffer()?;
        self.engine().volume.media.msync()
    }
}
