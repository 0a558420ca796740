//! What a transaction keeps between its steps, so that it reads its own changes.
//!
//! - **Entries** for an inode that it has locked are *previewed*: applied to DRAM, where the lock
//!   hides them, when a step returns to it. They are taken back before the end, so that a
//!   transaction commits and aborts exactly as any other operation does.
//! - **Names** are locked one by one, and their changes wait here until the directory is locked,
//!   which is usually at the commit.
//! - **Small writes** wait here as they came. Many then share a page, a few go into the log, and
//!   all share one wait for the medium with the entries.

use super::{Op, Shortage, Tries, names, reserve, write};
use crate::commit::{Change, Context, Held, Savepoint};
use crate::error::{Attempt, Errno, Result};
use crate::format::{Epoch, LINE_SIZE};
use crate::inode::{Child, Detail, Inode, Undo};
use crate::media::Line;
use crate::space::Reserve;
use crate::sync::NameKey;
use crate::{Kind, Node, Time};
use smallvec::SmallVec;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use zerocopy::{FromZeros, IntoBytes};

/// In a longer write the second copy costs more than it saves.
const LONGEST_QUEUED: usize = 16 << 10;
const MAX_QUEUED_BYTES: usize = 256 << 10;
const MAX_QUEUED_WRITES: usize = 512;

#[derive(Default)]
pub struct Steps {
    /// What belongs to steps that have succeeded.
    published: Savepoint,
    /// The least that any of them may use.
    reserve: Option<Reserve>,
    /// One for each entry that is being previewed, in order.
    undo: Vec<Undo>,
    name_locks: Vec<NameKey>,
    /// By the number of their directory, which is not locked.
    edits: BTreeMap<u64, Edits>,
    writes: SmallVec<[Queued; 4]>,
    /// Their bytes take the first `used` of these lines, which are borrowed from a lane.
    lines: Vec<Line>,
    used: usize,
}

struct Edits {
    dir: Node,
    /// Each name, what it then leads to, and the time.
    log: Vec<(Box<[u8]>, Option<Child>, i64)>,
    latest: HashMap<Box<[u8]>, Option<Child>>,
}

struct Queued {
    held: Held,
    offset: u64,
    bytes: Range<usize>,
    time: i64,
    /// That of the file afterwards.
    size: u64,
}

impl Steps {
    pub(super) fn publish(&mut self, change: &Change<'_>) {
        self.published = change.savepoint();
    }

    /// Notes the reserve that a step had.
    pub(super) fn limit(&mut self, reserve: Reserve) {
        self.reserve = Some(self.reserve.map_or(reserve, |least| least.min(reserve)));
    }

    pub(super) fn preview(&mut self, context: &mut Context<'_>, change: &Change<'_>) {
        let key = context.store().volume().key;
        for index in self.undo.len()..self.published.entries() {
            let (held, entry) = change.entry(index);
            self.undo.push(context.inode_mut(held).preview(entry, key));
        }
    }

    pub(super) fn take_back(&mut self, context: &mut Context<'_>, change: &Change<'_>) {
        while let Some(undo) = self.undo.pop() {
            context.inode_mut(change.entry(self.undo.len()).0).undo(undo);
        }
    }

    pub(super) fn unlock_names(&mut self, context: &Context<'_>) {
        self.name_locks.drain(..).for_each(|key| context.unlock_name(key));
    }

    pub(super) fn lock_name(
        &mut self,
        context: &mut Context<'_>,
        dir: Node,
        name: &[u8],
        exclusive: bool,
    ) -> Attempt<()> {
        let key = NameKey::new(dir.ino, name);
        if context.lock_name(key, exclusive)? {
            self.name_locks.push(key);
        }
        Ok(())
    }

    /// What a name in a directory that is not locked leads to, if the transaction has changed that.
    pub(super) fn edited(&self, dir: Node, name: &[u8]) -> Option<Option<Child>> {
        self.edits.get(&dir.ino)?.latest.get(name).copied()
    }

    pub(super) fn edit(&mut self, dir: Node, name: &[u8], child: Option<Child>, time: i64) {
        let blank = || Edits { dir, log: Vec::new(), latest: HashMap::new() };
        let edits = self.edits.entry(dir.ino).or_insert_with(blank);
        edits.log.push((name.into(), child, time));
        edits.latest.insert(name.into(), child);
    }

    /// The size of a file with its queued writes, if it has any.
    pub(super) fn queued_size(&self, held: Held) -> Option<u64> {
        self.writes.iter().rfind(|write| write.held == held).map(|write| write.size)
    }
}

fn steps<'s, 'a>(op: &'s mut Op<'a>) -> (&'s mut Steps, &'s mut Context<'a>, &'s mut Change<'a>) {
    (op.steps.as_mut().expect("only a transaction comes here"), &mut op.context, &mut op.change)
}

/// Locks an inode, and makes it show what earlier steps did; all but its queued writes, unless
/// `with_writes`.
#[inline(never)]
pub(super) fn lock(op: &mut Op<'_>, node: Node, with_writes: bool) -> Attempt<Held> {
    let shortage = op.tries.shortage;
    let (steps, context, change) = steps(op);
    let Some(held) = context.find(node.ino) else {
        let held = context.lock(node)?;
        if stage_edits(steps, context, change, held) {
            steps.preview(context, change);
        }
        return Ok(held);
    };
    steps.preview(context, change);
    if with_writes && steps.queued_size(held).is_some() {
        stage_writes(steps, context, change, held, shortage)?;
        steps.writes.retain(|write| write.held != held);
        steps.publish(change);
        steps.preview(context, change);
    }
    context.require_alive(held, node)?;
    Ok(held)
}

/// Stages the changed names of a directory that has just been locked, and tells whether it had any.
fn stage_edits(
    steps: &mut Steps,
    context: &Context<'_>,
    change: &mut Change<'_>,
    held: Held,
) -> bool {
    let Some(edits) = steps.edits.remove(&context.ino(held)) else { return false };
    // Others may have changed it meanwhile, and its times must not go back.
    let changed = Time::from(context.inode(held).attributes.changed);
    let floor =
        if Time::from_nanos(edits.log[0].2) < changed { context.store().now() } else { i64::MIN };
    for (name, child, time) in edits.log {
        names::stage_name(change, held, &name, child, time.max(floor));
    }
    steps.publish(change);
    true
}

fn stage_writes<'a>(
    steps: &mut Steps,
    context: &mut Context<'a>,
    change: &mut Change<'a>,
    held: Held,
    shortage: Shortage,
) -> Attempt<()> {
    let queued = steps.writes.iter().filter(|write| write.held == held);
    let time = queued.clone().next_back().map_or(0, |last| last.time);
    let writes: SmallVec<[_; 4]> =
        queued.map(|write| (write.offset, &steps.lines.as_bytes()[write.bytes.clone()])).collect();
    change.reserve = Reserve::Closed;
    write::stage_batch(context, change, held, &writes, None, time, shortage)?;
    drop(writes);
    steps.limit(change.reserve);
    Ok(())
}

/// Stages and publishes every queued write; or fails, and leaves them all queued.
fn stage_all_writes(op: &mut Op<'_>) -> Attempt<()> {
    let shortage = op.tries.shortage;
    let (steps, context, change) = steps(op);
    if !steps.writes.is_empty() {
        steps.preview(context, change);
    }
    for index in 0..steps.writes.len() {
        let held = steps.writes[index].held;
        if steps.writes[..index].iter().rfind(|earlier| earlier.held == held).is_none() {
            stage_writes(steps, context, change, held, shortage)?;
        }
    }
    steps.writes.clear();
    steps.used = 0;
    steps.publish(change);
    Ok(())
}

/// Whether a write of so many bytes should go to [`queue_write`].
#[inline(always)]
pub(super) fn queues(op: &Op<'_>, len: usize) -> bool {
    op.steps.is_some() && len <= LONGEST_QUEUED
}

/// Keeps a write that has been checked, for later.
#[inline(never)]
pub(super) fn queue_write(
    op: &mut Op<'_>,
    held: Held,
    offset: u64,
    data: &[u8],
    time: i64,
) -> Attempt<()> {
    let (queued, ..) = steps(op);
    if queued.used + data.len() > MAX_QUEUED_BYTES || queued.writes.len() == MAX_QUEUED_WRITES {
        stage_all_writes(op)?;
        let (steps, context, change) = steps(op);
        steps.preview(context, change);
    }
    let (steps, context, _) = steps(op);
    if steps.lines.is_empty() {
        steps.lines = std::mem::take(context.lane()?.scratch());
    }
    let size = steps
        .queued_size(held)
        .unwrap_or(context.inode(held).size())
        .max(offset + data.len() as u64);
    let (start, bytes) = (steps.used, steps.used..steps.used + data.len());
    steps.used = bytes.end;
    if steps.lines.len() * LINE_SIZE < bytes.end {
        steps.lines.resize(bytes.end.div_ceil(LINE_SIZE), Line::new_zeroed());
    }
    context.store().volume().media.copy(data, &mut steps.lines.as_mut_bytes()[bytes.clone()]);
    match steps.writes.last_mut() {
        Some(last)
            if (last.held, last.offset + last.bytes.len() as u64, last.bytes.end)
                == (held, offset, start) =>
        {
            *last = Queued { bytes: last.bytes.start..bytes.end, time, size, ..*last };
        }
        _ => steps.writes.push(Queued { held, offset, bytes, time, size }),
    }
    Ok(())
}

impl<'a> Op<'a> {
    /// Runs one attempt at a step of a transaction. If it fails, it has changed nothing.
    #[inline]
    pub fn step<R>(
        &mut self,
        tries: Tries,
        work: impl FnOnce(&mut Op<'a>) -> Attempt<R>,
    ) -> Attempt<R> {
        self.tries = tries;
        self.change.reserve = Reserve::Closed;
        let outcome = work(self);
        let (steps, context, change) = steps(self);
        if outcome.is_err() {
            change.roll_back(steps.published);
        }
        // The caller's code runs next, for who knows how long.
        context.pause_transaction();
        outcome
    }

    /// The last step of a transaction. It can be tried again.
    pub fn commit_steps(&mut self) -> Attempt<()> {
        self.commit_steps_by(|context, change| change.commit(context))
    }

    /// The same, with a `commit` that may add entries of its own.
    #[inline]
    pub fn commit_steps_by(
        &mut self,
        commit: impl FnOnce(&mut Context<'a>, &mut Change<'a>) -> Attempt<()>,
    ) -> Attempt<()> {
        while let Some(dir) = steps(self).0.edits.first_key_value().map(|(_, edits)| edits.dir) {
            let (steps, context, change) = steps(self);
            let held = context.lock(dir)?;
            stage_edits(steps, context, change, held);
        }
        stage_all_writes(self)?;
        let removal = reserve::for_removal(self.tries.shortage);
        let (steps, context, change) = steps(self);
        steps.take_back(context, change);
        change.reserve = match steps.reserve {
            Some(Reserve::Removal) => removal,
            least => least.unwrap_or(Reserve::Half).max(Reserve::Half),
        };
        commit(context, change)?;
        steps.publish(change);
        if !steps.lines.is_empty() {
            *context.lane()?.scratch() = std::mem::take(&mut steps.lines);
        }
        Ok(())
    }

    /// Shows `look` an inode as the transaction sees it, and does not keep it locked for that.
    pub fn glance<R>(&mut self, node: Node, look: impl FnOnce(&Inode) -> Result<R>) -> Attempt<R> {
        let cache = self.fs.store.cache();
        if self.context.find(node.seen_in(Epoch(0)).ino).is_some() {
            if node.in_snapshot() {
                return Ok(cache.inspect_held_view(node, Detail::Everything, look)?);
            }
            let held = self.lock_any(node)?;
            return Ok(look(self.inode(held))?);
        }
        self.context.pause_transaction();
        Ok(cache.inspect(node, Detail::Everything, look)?)
    }

    /// Finds a name for a transaction, which then keeps it as it is.
    pub fn lookup(&mut self, dir: Node, name: &[u8]) -> Attempt<(Node, Kind)> {
        let (steps, context, _) = steps(self);
        if context.find(dir.ino).is_none() && !dir.in_snapshot() {
            steps.lock_name(context, dir, name, false)?;
            if let Some(child) = steps.edited(dir, name) {
                return Ok(child.map(|child| (child.node(), child.kind())).ok_or(Errno::ENOENT)?);
            }
        }
        self.glance(dir, |inode| names::lookup(dir, inode, name))
    }
}
