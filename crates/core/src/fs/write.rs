//! Write and truncate.

use super::attributes::{stage_mode, without_set_id};
use super::writer::Inlining;
use super::{Op, Piece, Shortage, Writer, buffer, placement, reserve, transaction};
use crate::Node;
use crate::cache::{Cell, Hint};
use crate::commit::{Change, Context, Held};
use crate::error::{Attempt, Errno, Result, rarely, require};
use crate::format::{PAGE, PAGE_SIZE, PageRecord, SAME_TIME};
use crate::limits::MAX_FILE_SIZE;
use crate::log::END_INDEX;
use crate::space::Reserve;
use smallvec::SmallVec;
use std::ops::Range;

/// One in so many scattered small writes to a file that is crowded with inline ones folds the oldest.
const TURNOVER: u64 = 16;

/// How to write.
#[derive(Clone, Copy, Debug, Default)]
pub struct WriteFlags {
    /// At the end of the file, whatever the offset.
    pub append: bool,
    /// Past the write buffer.
    pub sync: bool,
    /// Clears set-uid, and set-gid if the group may execute.
    pub drop_set_id: bool,
    /// Clears set-gid even if the group may not execute.
    pub drop_set_gid: bool,
    /// Leaves the times alone: the bytes were stored earlier, through the kernel's map.
    pub keep_times: bool,
}

/// The pages that `len` bytes at `offset` touch, if a file can be that long.
#[inline(always)]
pub fn pages_of(offset: u64, len: u64) -> Result<Range<u64>> {
    let end = offset.checked_add(len).filter(|&end| end <= MAX_FILE_SIZE).ok_or(Errno::EFBIG)?;
    Ok(offset / PAGE..end.div_ceil(PAGE))
}

/// Returns the offset after the bytes.
#[inline(always)]
pub fn write(
    op: &mut Op<'_>,
    node: Node,
    offset: u64,
    data: &[u8],
    flags: WriteFlags,
) -> Attempt<u64> {
    require(!node.in_snapshot(), Errno::EROFS)?;
    let is_whole_pages = (offset | data.len() as u64).is_multiple_of(PAGE) && !flags.append;
    let mut copied = Records::new();
    let may_copy_first =
        is_whole_pages && !op.tries.is_retry && op.steps.is_none() && op.fs.buffer.is_none();
    if may_copy_first
        && rarely(op.fs.store.cache().peek(node.ino).is_some_and(is_worth_copying_first))
    {
        copy_pages(op, data, &mut copied)?;
    }

    // Stores make the next lock wait until they have landed, unless that is biased.
    let is_biased = || op.fs.store.cache().peek(node.ino).is_some_and(Cell::is_biased);
    let is_queued = transaction::queues(op, data.len()) && !(is_whole_pages && is_biased());
    let held = if rarely(op.steps.is_some()) {
        transaction::lock(op, node, !is_queued)?
    } else {
        op.lock_any(node)?
    };
    let inode = op.inode(held);
    let file = inode.regular_file()?;
    let size =
        op.steps.as_ref().and_then(|steps| steps.queued_size(held)).unwrap_or(inode.visible_size());
    let offset = if flags.append { size } else { offset };
    if rarely(data.is_empty()) {
        return Ok(offset);
    }
    let pages = pages_of(offset, data.len() as u64)?;
    inode.require_unleased(pages.clone())?;
    let end = offset + data.len() as u64;
    let is_overwrite = is_whole_pages && end <= size && !file.pages.may_be_unwritten(pages.clone());
    op.context.cell(held).set(Hint::Overwritten, is_overwrite);
    let mode = inode.attributes.mode.get();
    let new_mode = without_set_id(mode, flags.drop_set_id, flags.drop_set_gid);
    let time = if flags.keep_times { SAME_TIME } else { op.now() };

    let may_wait = new_mode == mode && !flags.keep_times;
    if rarely(op.fs.buffer.is_some()) {
        if may_wait && !flags.sync && buffer::accept(op, held, offset, data, time, flags.append)? {
            return Ok(end);
        }
        buffer::write_back(op, held)?;
    }
    if rarely(is_queued && may_wait) {
        return transaction::queue_write(op, held, offset, data, time).map(|()| end);
    } else if rarely(!may_wait) {
        // Earlier writes that are queued go first.
        op.lock_any(node)?;
        stage_mode(op, held, new_mode);
    }

    let mut inlining = Inlining::from(op.tries.shortage);
    if rarely(op.tries.shortage != Shortage::None) {
        op.change.reserve = reserve::to_overwrite(&mut op.context, held, offset..end)?;
    }
    let is_small = data.len() < PAGE_SIZE;
    if is_small && inlining == Inlining::WhereItPays && is_scattered(&mut op.context, held, offset)?
    {
        inlining = Inlining::Never;
    }
    let mut writer = Writer::new(&mut op.context, &mut op.change, held, inlining, time, end);
    if is_small {
        writer.make_room_for_patches(|index| pages.contains(&index))?;
    }
    if rarely(!copied.is_empty()) {
        pages.zip(&copied).for_each(|(index, record)| writer.record(index, *record));
    } else {
        writer.bytes(offset, data)?;
    }
    writer.finish();
    drop(writer);
    op.change.note_bytes(&op.context, held, offset..end);
    op.publish_inline().map(|()| end)
}

/// The same, but for the ranges that `spared` gives once the file is locked.
pub fn write_around(
    op: &mut Op<'_>,
    node: Node,
    offset: u64,
    data: &[u8],
    flags: WriteFlags,
    spared: &dyn Fn() -> Vec<Range<u64>>,
) -> Attempt<()> {
    op.lock_buffered(node)?;
    // The kernel has taken these stores, and a refusal would lose them.
    op.change.may_exceed_quotas = true;
    let whole = offset..offset + data.len() as u64;
    let parts = without(whole.clone(), spared());
    if parts.first() == Some(&whole) {
        return write(op, node, offset, data, flags).map(drop);
    }
    let bytes = |part: &Range<u64>| (part.start - offset) as usize..(part.end - offset) as usize;
    let writes: Vec<_> = parts.iter().map(|part| (part.start, &data[bytes(part)])).collect();
    let held = op.lock(node)?;
    let time = if flags.keep_times { SAME_TIME } else { op.now() };
    stage_batch(&mut op.context, &mut op.change, held, &writes, None, time, op.tries.shortage)?;
    op.publish()
}

/// What is left of `whole`, in order.
pub(super) fn without(mut whole: Range<u64>, mut taken: Vec<Range<u64>>) -> Vec<Range<u64>> {
    taken.sort_unstable_by_key(|range| range.start);
    let mut left = Vec::new();
    for range in taken {
        left.push(whole.start..range.start.min(whole.end));
        whole.start = whole.start.max(range.end);
    }
    left.push(whole);
    left.retain(|range| !range.is_empty());
    left
}

type Records = SmallVec<[PageRecord; 16]>;

/// Where threads take turns to overwrite a file, each copies its pages before it takes the lock.
/// A thread that has the file to itself would only wait for the medium twice.
#[inline(always)]
pub(super) fn is_worth_copying_first(cell: &Cell) -> bool {
    cell.has(Hint::Overwritten) && cell.is_shared()
}

#[inline(never)]
fn copy_pages(op: &mut Op<'_>, data: &[u8], records: &mut Records) -> Attempt<()> {
    let (store, mut pages) = (&op.fs.store, data.as_chunks().0);
    while !pages.is_empty() {
        let wanted = pages.len().try_into().unwrap_or(u32::MAX);
        let run = placement::take_anywhere(store, op.context.lane()?, wanted, op.change.reserve)?;
        op.change.own(run);
        let _turn =
            store.space().throttle(&store.volume().layout, run.first, data.len() / PAGE_SIZE);
        records
            .extend(run.pages().zip(pages).map(|(page, bytes)| op.change.store(run, page, bytes)));
        pages = &pages[run.count as usize..];
    }
    Ok(())
}

/// Whether a small write is likely to be the only one to its page, in a file that has many inline
/// writes already. Merging it at once is then cheaper than logging it and folding another.
#[inline(always)]
fn is_scattered(context: &mut Context<'_>, held: Held, offset: u64) -> Result<bool> {
    let (inode, lane) = context.inode_and_lane(held)?;
    let (file, index) = (inode.file()?, offset / PAGE);
    Ok(file.is_crowded()
        && offset < inode.size()
        && !lane.operations().is_multiple_of(TURNOVER)
        && lane.append_cache().on_page(&inode.log, index).is_none()
        && !file.is_patched(index))
}

/// Several writes to one file, in order, and then a new size.
pub fn write_batch(
    op: &mut Op<'_>,
    node: Node,
    writes: &[(u64, &[u8])],
    size: Option<u64>,
) -> Attempt<()> {
    let held = op.lock(node)?;
    let time = op.now();
    stage_batch(&mut op.context, &mut op.change, held, writes, size, time, op.tries.shortage)?;
    op.publish()
}

/// Replaces a file's contents.
pub fn replace(op: &mut Op<'_>, node: Node, data: &[u8], flags: WriteFlags) -> Attempt<()> {
    let held = op.lock(node)?;
    let mode = op.inode(held).attributes.mode.get();
    stage_mode(op, held, without_set_id(mode, flags.drop_set_id, flags.drop_set_gid));
    let (time, size) = (op.now(), Some(data.len() as u64));
    stage_batch(
        &mut op.context,
        &mut op.change,
        held,
        &[(0, data)],
        size,
        time,
        op.tries.shortage,
    )?;
    op.publish()
}

/// Stages `writes`, which may overlap, and then a change of size.
pub(super) fn stage_batch<'a>(
    context: &mut Context<'a>,
    change: &mut Change<'a>,
    held: Held,
    writes: &[(u64, &[u8])],
    size: Option<u64>,
    time: i64,
    shortage: Shortage,
) -> Attempt<()> {
    context.inode(held).regular_file()?;
    let (old_size, limit) = (context.inode(held).size(), size.unwrap_or(MAX_FILE_SIZE));
    let kept_pages = pages_of(0, limit)?.end;
    let may_dig = shortage != Shortage::None && change.reserve == Reserve::Closed;
    let mut depth = if may_dig { Reserve::Exchange } else { Reserve::Closed };
    let (mut pieces, mut end) = (SmallVec::<[(u64, Piece<'_>); 16]>::new(), 0);
    for &(offset, data) in writes.iter().filter(|(_, data)| !data.is_empty()) {
        let pages = pages_of(offset, data.len() as u64)?;
        context.inode(held).require_unleased(pages)?;
        if depth != Reserve::Closed {
            let bytes = offset..offset + data.len() as u64;
            depth = depth.min(reserve::to_overwrite(context, held, bytes)?);
        }
        let mut at = offset;
        let mut rest = &data[..limit.saturating_sub(offset).min(data.len() as u64) as usize];
        while !rest.is_empty() {
            let start = (at % PAGE) as usize;
            let bytes;
            (bytes, rest) = rest.split_at(rest.len().min(PAGE_SIZE - start));
            pieces.push((at / PAGE, Piece { start, bytes }));
            at += bytes.len() as u64;
            end = end.max(at);
        }
    }
    pieces.sort_by_key(|(index, _)| *index);
    change.reserve = change.reserve.max(depth);
    if limit < old_size {
        context.inode(held).require_unleased(limit / PAGE..END_INDEX)?;
    }
    if limit <= old_size && writes.is_empty() {
        change.reserve = reserve::to_drop(context, held, limit..u64::MAX, shortage)?;
    }

    // What is cut off within the last page must read as zeros if the file grows again.
    let cut = (limit < old_size)
        .then_some((limit / PAGE, (limit % PAGE) as usize))
        .filter(|cut| cut.1 > 0);
    // As on ext4, what was allocated beyond the end outlives only a truncate that grows the file.
    let drops_the_rest = limit <= old_size
        || !writes.is_empty()
            && size.is_some()
            && context.inode(held).file()?.pages.range(kept_pages..END_INDEX).next().is_some();

    let mut writer = Writer::new(context, change, held, shortage.into(), time, end);
    writer.max_size = limit;
    if pieces.iter().any(|(_, piece)| piece.bytes.len() < PAGE_SIZE) {
        writer.make_room_for_patches(|index| {
            index >= limit / PAGE || pieces.binary_search_by_key(&index, |piece| piece.0).is_ok()
        })?;
    }
    for group in pieces.chunk_by(|a, b| a.0 == b.0) {
        let index = group[0].0;
        let mut on_page: SmallVec<[Piece<'_>; 8]> = group.iter().map(|(_, piece)| *piece).collect();
        if let Some((_, start)) = cut.filter(|cut| cut.0 == index) {
            on_page.push(Piece { start, bytes: &[0; PAGE_SIZE][start..] });
            writer.merge(index, &on_page)?;
        } else if let (whole @ [_], _) = on_page[on_page.len() - 1].bytes.as_chunks() {
            writer.pages(index, whole)?;
        } else {
            writer.pieces(index, &on_page)?;
        }
    }
    if let Some((index, start)) = cut.filter(|cut| pieces.last().is_none_or(|last| last.0 != cut.0))
    {
        writer.zero(index, start..PAGE_SIZE)?;
    }
    match size {
        Some(size) if drops_the_rest => writer.punch(kept_pages..END_INDEX, size),
        Some(size) if size != end => writer.punch(0..0, size),
        _ => writer.finish(),
    }
    drop(writer);
    for &(offset, data) in writes {
        change.note_bytes(context, held, offset..offset.saturating_add(data.len() as u64));
    }
    if let Some(size) = size {
        change.note_size(context, held, size);
    }
    Ok(())
}
