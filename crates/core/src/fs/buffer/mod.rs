//! The optional write buffer, for media that write slowly.
//!
//! A file's dirty set is written back whole, as one operation, so after a crash the file is as it
//! was after some prefix of its writes. Any other change to the file writes it back first.

mod accept;
mod policy;

pub(super) use accept::accept;

use super::write::stage_batch;
use super::{Fs, Op};
use crate::commit::{Change, Held};
use crate::error::Attempt;
use crate::format::PAGE_SIZE;
use crate::inode::Inode;
use crate::media::Frame;
use crate::space::Reserve;
use crate::sync::Bell;
use crate::volume::Volume;
use crate::{Node, Time};
use parking_lot::Mutex;
use policy::Policy;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

/// The background starts at the first share of free pages, and stops at the second.
const LOW_PERCENT: usize = 5;
const HIGH_PERCENT: usize = 20;
/// The buffer takes its memory in steps of this many pages.
const SLAB_PAGES: usize = 8192;

pub struct Buffer {
    capacity: usize,
    used: AtomicUsize,
    policy: Policy,
    ledger: Mutex<Ledger>,
    write_backs: AtomicU64,
    /// Rung when it has become nearly full.
    bell: Bell,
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
pub struct Bypass<'a>(&'a Buffer);

impl Drop for Bypass<'_> {
    fn drop(&mut self) {
        self.0.ledger.lock().bypasses -= 1;
    }
}

impl Buffer {
    pub fn new(bytes: u64) -> Buffer {
        let capacity = usize::try_from(bytes).unwrap_or(usize::MAX) / PAGE_SIZE;
        let (used, ledger, write_backs, bell) = Default::default();
        Buffer { capacity, used, policy: Policy::new(), ledger, write_backs, bell }
    }

    pub fn capacity_bytes(&self) -> u64 {
        (self.capacity * PAGE_SIZE) as u64
    }

    pub fn used_bytes(&self) -> u64 {
        (self.used.load(Relaxed) * PAGE_SIZE) as u64
    }

    pub fn write_backs(&self) -> u64 {
        self.write_backs.load(Relaxed)
    }

    pub fn bell(&self) -> &Bell {
        &self.bell
    }

    pub fn is_nearly_full(&self) -> bool {
        self.is_below(LOW_PERCENT)
    }

    pub fn has_ample_room(&self) -> bool {
        !self.is_below(HIGH_PERCENT)
    }

    /// Whether a write of `len` bytes would fit once others had been written back, and not before.
    #[inline]
    pub fn lacks_room_for(&self, len: usize) -> bool {
        (self.free() + 1..=self.capacity / 2).contains(&(len / PAGE_SIZE + 2))
    }

    pub fn bypass(&self) -> Bypass<'_> {
        self.ledger.lock().bypasses += 1;
        Bypass(self)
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
        volume: &Volume,
        node: Node,
        old: Option<u64>,
        since: Instant,
        pages: usize,
    ) -> Option<(u64, Vec<Frame>)> {
        let mut ledger = self.ledger.lock();
        (ledger.bypasses == 0 && pages <= self.free() && volume.accepts_changes()).then_some(())?;
        while ledger.spare.len() < pages {
            let unmapped = self.free() - ledger.spare.len();
            ledger.spare.extend(Frame::slab(unmapped.min(SLAB_PAGES)).ok()?);
        }
        let was_low = self.is_below(LOW_PERCENT);
        self.used.fetch_add(pages, Relaxed);
        if !was_low && self.is_below(LOW_PERCENT) {
            self.bell.ring();
        }
        old.and_then(|old| ledger.files.remove(&old));
        ledger.tickets += 1;
        let (ticket, kept) = (ledger.tickets, ledger.spare.len() - pages);
        ledger.files.insert(ticket, (node, since));
        Some((ticket, ledger.spare.split_off(kept)))
    }

    /// The least recently written file but `skip`.
    pub fn least_recent(&self, skip: usize) -> Option<Node> {
        self.ledger.lock().files.values().nth(skip).map(|file| file.0)
    }

    /// The files that have been dirty since `when`, or longer.
    pub fn dirty_since(&self, when: Instant) -> Vec<Node> {
        let ledger = self.ledger.lock();
        ledger.files.values().filter(|file| file.1 <= when).map(|file| file.0).collect()
    }
}

/// `fsync`.
pub fn sync(op: &mut Op<'_>, node: Node) -> Attempt<()> {
    let held = op.lock_buffered(node)?;
    if let Some(buffer) = op.fs.buffer() {
        buffer.policy.note_sync(op.context.cell(held), op.context.inode_mut(held));
    }
    write_back(op, held)
}

/// Commits what is buffered for a locked inode, as a change of its own.
#[inline(always)]
pub(super) fn write_back(op: &mut Op<'_>, held: Held) -> Attempt<()> {
    if op.inode(held).dirty().is_none() { Ok(()) } else { commit_dirty(op, held) }
}

#[cold]
fn commit_dirty(op: &mut Op<'_>, held: Held) -> Attempt<()> {
    let context = &mut op.context;
    let Some(dirty) = context.inode_mut(held).extras_mut().buffered.dirty.take() else {
        return Ok(());
    };
    let mut writes = Vec::with_capacity(dirty.pages.len());
    for (index, page) in &dirty.pages {
        let base = index * PAGE_SIZE as u64;
        let len = (dirty.size - base).min(PAGE_SIZE as u64) as usize;
        writes.extend(
            page.runs()
                .map(|run| (base + run.start as u64, &page.bytes[run.start..run.end.min(len)])),
        );
    }
    let changed = context.inode(held).attributes.changed;
    let mut change = Change::new(context.store(), Reserve::Promised);
    let shortage = op.tries.shortage;
    let staged = stage_batch(context, &mut change, held, &writes, None, dirty.time, shortage);
    change.forget_notices();
    let outcome = staged.and_then(|()| change.commit(context));

    let inode = context.inode_mut(held);
    // It lost its last name after these writes. No log need say so, since none outlives it.
    if inode.links() == 0 && Time::from(changed) > Time::from_nanos(dirty.time) {
        inode.attributes.changed = changed;
    }
    inode.extras_mut().buffered.dirty = Some(dirty);
    outcome?;
    discard(op.fs, inode);
    op.fs.buffer().inspect(|buffer| _ = buffer.write_backs.fetch_add(1, Relaxed));
    Ok(())
}

/// Forgets what is buffered for an inode.
#[inline]
pub(super) fn discard(fs: &Fs, inode: &mut Inode) {
    if let (Some(buffer), Some(_)) = (fs.buffer(), inode.dirty())
        && let Some(dirty) = inode.extras_mut().buffered.dirty.take()
    {
        fs.store().space().end_promise(dirty.promised);
        let mut ledger = buffer.ledger.lock();
        let file = ledger.files.remove(&dirty.ticket);
        if let (Some(keeper), Some((node, _))) = (fs.store().volume().keeper(), file) {
            keeper.drained(node.ino);
        }
        buffer.used.fetch_sub(dirty.pages.len(), Relaxed);
        ledger.spare.extend(dirty.pages.into_values().map(|page| page.bytes));
    }
}
