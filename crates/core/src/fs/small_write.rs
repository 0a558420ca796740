//! A write that comes to one entry: a whole page, or a few bytes that go into the log.
//!
//! It refuses nothing itself. Whatever is unusual, it leaves to the general write.

use super::attributes::without_set_id;
use super::write::{WriteFlags, is_worth_copying_first, pages_of};
use super::{Fs, Piece, placement};
use crate::Node;
use crate::cache::{Cell, Hint};
use crate::commit::{Locked, Role, Solo};
use crate::error::{Result, Stop, rarely};
use crate::format::{Inline, MAX_ENTRY_BYTES, PAGE, Pages};
use crate::inode::{File, Inode};
use crate::log::Entry;
use crate::media::PageBytes;
use crate::space::Reserve;
use std::ops::Range;

/// The offset after the bytes. `None` if nothing has happened, and the write must go the general way.
type Outcome = Option<Result<u64>>;

#[inline(always)]
fn only_if(condition: bool) -> Option<()> {
    if rarely(!condition) { None } else { Some(()) }
}

/// `review` sees a file whose log grew.
#[inline(always)]
pub fn write(
    fs: &Fs,
    role: Role,
    node: Node,
    offset: u64,
    data: &[u8],
    flags: WriteFlags,
    review: impl FnOnce(&Cell, &Inode),
) -> Outcome {
    only_if(fs.buffer.is_none() && !flags.keep_times && !node.in_snapshot())?;
    match data.try_into() {
        Ok(bytes) => page(fs, role, node, offset, bytes, flags, review),
        Err(_) if (1..=MAX_ENTRY_BYTES).contains(&data.len()) => {
            inline(fs, role, node, offset, data, flags, review)
        }
        Err(_) => None,
    }
}

/// The file and the offset, if the write changes nothing but those bytes of one page.
#[inline(always)]
fn target(inode: &Inode, offset: u64, len: usize, flags: WriteFlags) -> Option<(&File, u64)> {
    let (offset, mode) =
        (if flags.append { inode.size() } else { offset }, inode.attributes.mode.get());
    let pages = pages_of(offset, len as u64).ok()?;
    only_if(pages.end == pages.start + 1)?;
    only_if(without_set_id(mode, flags.drop_set_id, flags.drop_set_gid) == mode)?;
    inode.require_unleased(pages).ok()?;
    Some((inode.regular_file().ok()?, offset))
}

#[inline(never)]
fn page(
    fs: &Fs,
    role: Role,
    node: Node,
    offset: u64,
    bytes: &PageBytes,
    flags: WriteFlags,
    review: impl FnOnce(&Cell, &Inode),
) -> Outcome {
    let (store, cell) = (&fs.store, fs.store.cache().peek(node.ino)?);
    let (mut solo, mut copied) = (Solo::begin(store, role).ok()?, None);
    if rarely(is_worth_copying_first(cell)) {
        let page = placement::take_anywhere(store, solo.lane(), 1, Reserve::Closed).ok()?.first;
        copied = Some(solo.store(page, true, bytes));
    }
    let mut locked = solo.lock(node, cell, copied.is_some())?;
    let inode = locked.inode();
    let (file, offset) = target(inode, offset, bytes.len(), flags)?;
    let (index, end) = (offset / PAGE, offset + PAGE);
    let is_overwrite = end <= inode.size() && !file.pages.may_be_unwritten(index..index + 1);
    cell.set(Hint::Overwritten, is_overwrite);
    let record = match copied {
        Some(record) => {
            file.pages.prefetch(index);
            record
        }
        None => {
            let (run, taken) =
                placement::place(store, solo.lane(), inode, index, 1, None, Reserve::Closed)
                    .ok()?;
            solo.store(run.first, taken, bytes)
        }
    };
    // What the copy did not need is done while its stores drain.
    let pages = Pages { time: store.now().into(), min_size: end.into(), first_index: index.into() };
    commit(&mut solo, &mut locked, Entry::Pages(&pages, &[record]), offset..end, review)
}

#[inline(never)]
fn inline(
    fs: &Fs,
    role: Role,
    node: Node,
    offset: u64,
    bytes: &[u8],
    flags: WriteFlags,
    review: impl FnOnce(&Cell, &Inode),
) -> Outcome {
    let (store, cell) = (&fs.store, fs.store.cache().peek(node.ino)?);
    let mut solo = Solo::begin(store, role).ok()?;
    let mut locked = solo.lock(node, cell, false)?;
    let inode = locked.inode();
    let (file, offset) = target(inode, offset, bytes.len(), flags)?;
    let (index, pieces) = (offset / PAGE, [Piece { start: (offset % PAGE) as usize, bytes }]);
    only_if(placement::takes_inline(inode, file, index, &pieces, 0))?;
    only_if(!placement::is_due_to_fold(inode, file, index, &pieces))?;
    only_if(
        !file.is_crowded()
            || offset == inode.size()
                && solo.lane().append_cache().on_page(&inode.log, index).is_some(),
    )?;
    let inline = Inline { time: store.now().into(), offset: offset.into() };
    let written = offset..offset + bytes.len() as u64;
    commit(&mut solo, &mut locked, Entry::Inline(&inline, bytes), written, review)
}

#[inline(always)]
fn commit<'a>(
    solo: &mut Solo<'a>,
    locked: &mut Locked<'a>,
    entry: Entry<'_>,
    written: Range<u64>,
    review: impl FnOnce(&Cell, &Inode),
) -> Outcome {
    let end = written.end;
    match solo.commit(locked, entry, written) {
        Ok(()) if rarely(locked.grew()) => review(locked.cell(), locked.inode()),
        Ok(()) => {}
        Err(Stop::Failed(errno)) => return Some(Err(errno)),
        Err(_) => return None,
    }
    Some(Ok(end))
}
