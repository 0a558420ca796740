//! Gets a range of a file ready to be mapped, and protects it again afterwards.

use super::write::pages_of;
use super::{Contents, Op, Writer, placement};
use crate::Node;
use crate::commit::Held;
use crate::error::{Attempt, Errno, Result, require};
use crate::format::{PAGE_SIZE, Run, SAME_TIME};
use crate::inode::{Inode, PageRef, State};
use crate::media::{Barrier, Window};
use crate::space::Reserve;
use std::ops::Range;

/// The pages of a file that a writable map has to itself. It keeps the file pinned.
#[derive(Clone, PartialEq, Eq)]
pub struct Lease {
    pub node: Node,
    pub pages: Range<u64>,
}

/// How a part of a map must lie in the pool.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Shape {
    Any,
    Contiguous,
    /// Contiguous, and as far into its chunk as it is into the file.
    Aligned,
    AlignedIfPossible,
}

/// The pages of a range that lies within a file, if no writable map has any of them.
pub fn mappable_pages(inode: &Inode, offset: u64, len: u64) -> Result<Range<u64>> {
    inode.regular_file()?;
    let is_within = offset.checked_add(len).is_some_and(|end| end <= inode.visible_size());
    require(len > 0 && is_within, Errno::EINVAL)?;
    require(isize::try_from(len).is_ok(), Errno::ENOMEM)?;
    let pages = pages_of(offset, len)?;
    inode.require_unleased(pages.clone()).map(|()| pages)
}

/// Moves the pages of a range that lie badly for a read-only map, where that takes no more space.
pub fn arrange(op: &mut Op<'_>, node: Node, offset: u64, len: u64) -> Attempt<()> {
    let held = op.lock(node)?;
    lay_out(op, held, mappable_pages(op.inode(held), offset, len)?, false)
}

pub fn lease(op: &mut Op<'_>, node: Node, offset: u64, len: u64) -> Attempt<(Window, Lease)> {
    let held = op.lock(node)?;
    let pages = mappable_pages(op.inode(held), offset, len)?;
    let holes = holes(op, held, pages.clone())?;
    let window = open_window(op, held, pages.clone()).inspect_err(|_| {
        // If even that fails, the file still reads the same.
        _ = restore_holes(op, held, &holes);
    })?;

    let lease = Lease { node: op.node(held), pages: pages.clone() };
    op.fs.leases().push(lease.clone());
    op.context.inode_mut(held).extras_mut().leases.push(pages);
    op.fs.store.cache().pins(node.ino).pin();
    Ok((window, lease))
}

/// Ends a lease, but not its pin. Its pages stay unprotected until [`protect`].
pub fn end_lease(fs: &super::Fs, lease: &Lease) -> Attempt<()> {
    let (_, mut guard) = fs.store.cache().with_cell(lease.node.ino, |cell| cell.lock())?;
    if let Some(inode) = &mut *guard {
        inode.extras_mut().leases.retain(|pages| *pages != lease.pages);
    }
    fs.leases().retain(|other| other != lease);
    Ok(())
}

/// The holes among `pages`. Fails if growth could not fill them.
fn holes(op: &Op<'_>, held: Held, pages: Range<u64>) -> Result<Vec<Range<u64>>> {
    let (file, mut holes) = (op.inode(held).file()?, Vec::<Range<u64>>::new());
    let missing = pages.end - pages.start - file.pages.range(pages.clone()).count() as u64;
    require(missing <= op.fs.store.space().total(), Errno::ENOSPC)?;
    for index in pages.filter(|&index| file.pages.get(index).is_none() && !file.is_patched(index)) {
        match holes.last_mut() {
            Some(last) if last.end == index => last.end += 1,
            _ => holes.push(index..index + 1),
        }
    }
    Ok(holes)
}

/// Makes holes again of what a map that then failed has filled with zeros.
fn restore_holes(op: &mut Op<'_>, held: Held, holes: &[Range<u64>]) -> Attempt<()> {
    op.change.discard();
    op.change.reserve = Reserve::Removal;
    let (size, file) = (op.inode(held).size(), op.inode(held).file()?);
    let is_filled = |hole: &&Range<u64>| file.pages.range((*hole).clone()).next().is_some();
    let filled: Vec<_> = holes.iter().filter(is_filled).cloned().collect();
    filled.into_iter().for_each(|hole| Writer::of(op, held, SAME_TIME, 0).punch(hole, size));
    op.publish()
}

/// Lays pages out, and logs them as unprotected.
fn open_window(op: &mut Op<'_>, held: Held, pages: Range<u64>) -> Attempt<Window> {
    lay_out(op, held, pages.clone(), true)?;
    let refs: Vec<_> = op.inode(held).file()?.pages.range(pages).collect();
    let runs: Vec<_> = refs.iter().map(|(_, page)| Run::single(page.page)).collect();
    let window = op.fs.store.volume().media.window(&runs, true)?;
    let mut writer = Writer::of(op, held, SAME_TIME, 0);
    for (index, page) in refs {
        writer.record(index, State::Unprotected.record(page.page, 0));
    }
    writer.finish();
    drop(writer);
    op.change.reserve = Reserve::Half;
    op.publish().map(|()| window)
}

/// Makes `pages` written, whole, and placed so that they can be mapped; if `exclusive`, also seen by
/// nothing else. Each chunk's worth that has to move does so in one commit. Unless `exclusive`, it
/// leaves alone what would then take more space: holes, and shared pages.
fn lay_out(op: &mut Op<'_>, held: Held, pages: Range<u64>, exclusive: bool) -> Attempt<()> {
    let volume = op.fs.store.volume();
    let chunk = u64::from(volume.layout.chunk_pages);
    let is_coarse = volume.media.window_granule() != Some(PAGE_SIZE);
    if is_coarse && pages.end - pages.start <= chunk {
        return lay_out_part(op, held, pages, exclusive, Shape::Contiguous);
    }
    let mut start = pages.start;
    while start < pages.end {
        if !exclusive {
            let data = Contents::held(&op.context, held)?.next_data(start);
            let Some(data) = data.filter(|&data| data < pages.end) else { break };
            start = start.max(data / chunk * chunk);
        }
        let end = pages.end.min((start / chunk + 1) * chunk);
        let shape = match is_coarse {
            true => Shape::Aligned,
            false if end - start == chunk => Shape::AlignedIfPossible,
            false => Shape::Any,
        };
        lay_out_part(op, held, start..end, exclusive, shape)?;
        start = end;
    }
    Ok(())
}

fn lay_out_part(
    op: &mut Op<'_>,
    held: Held,
    pages: Range<u64>,
    exclusive: bool,
    shape: Shape,
) -> Attempt<()> {
    let (volume, space) = (op.fs.store.volume(), op.fs.store.space());
    let timeline = op.context.lane()?.timeline().clone();
    let contents = Contents::held(&op.context, held)?;
    let (chunk, count) = (volume.layout.chunk_pages, (pages.end - pages.start) as u32);
    let within = pages.start as u32 % chunk;
    let is_private = |page: &PageRef| placement::is_private(op.fs.store(), &timeline, page);
    let is_its_own = |index: u64| {
        contents.file.pages.get(index).is_some_and(|page| !page.is_unwritten() && is_private(&page))
    };
    if !exclusive && !pages.clone().all(is_its_own) {
        return Ok(());
    }

    // An unwritten page is no one else's, and can be zeroed where it is.
    let usable = |index: u64| {
        let page = contents.file.pages.get(index).filter(|page| !volume.is_page_lost(page.page))?;
        (page.is_unwritten() || contents.is_sound(index) && is_private(&page)).then_some(page)
    };
    let found: Option<Vec<PageRef>> = pages.clone().map(usable).collect();
    let is_placed = found.as_ref().is_some_and(|found| {
        let first = found[0].page;
        let is_contiguous = found.iter().zip(0..).all(|(page, offset)| page.page == first + offset)
            && first.0 % chunk + count <= chunk;
        shape == Shape::Any
            || is_contiguous && (shape == Shape::Contiguous || first.0 % chunk == within)
    });
    let mut target = None;
    if !is_placed {
        let (alignment, offset) =
            if matches!(shape, Shape::Any | Shape::Contiguous) { (1, 0) } else { (chunk, within) };
        match space.take_exactly(count, alignment, offset) {
            Ok(run) => target = Some(op.change.own(run)),
            Err(stop) if matches!(shape, Shape::Contiguous | Shape::Aligned) => return Err(stop),
            Err(_) => {}
        }
    }

    let (mut writer, mut bytes) = (Writer::of(op, held, SAME_TIME, 0), [0; PAGE_SIZE]);
    for (position, index) in pages.enumerate() {
        let run = match (&mut target, found.as_ref().map(|found| found[position])) {
            (Some(run), _) => run.split_front(1),
            (None, Some(old)) if old.is_unwritten() => Run::single(old.page),
            (None, Some(_)) => continue,
            (None, None) => writer.take(index, 1)?,
        };
        writer.contents()?.read_durable_page(index, &mut bytes, true)?;
        let record = writer.change().store(run, run.first, &bytes);
        writer.record(index, record);
    }
    writer.finish();
    drop(writer);
    op.publish()
}

/// Checksums the unprotected pages in a range, which must be durable by the next fence.
pub fn protect(op: &mut Op<'_>, node: Node, pages: Range<u64>, time: i64) -> Attempt<()> {
    let (volume, held) = (op.fs.store.volume(), op.lock(node)?);
    let refs = op.inode(held).file()?.pages.range(pages);
    let refs: Vec<_> = refs.filter(|(_, page)| page.state() == State::Unprotected).collect();
    op.context.lane()?;
    let (mut writer, mut bytes) = (Writer::of(op, held, time, 0), [0; PAGE_SIZE]);
    for (index, PageRef { page, .. }) in refs {
        let crc = volume.media.read_page(page, &mut bytes, Some(page + 1));
        // What is lost must go on failing, rather than read as the zeros that stand in for it.
        if !volume.is_lost(page.address(), PAGE_SIZE) {
            writer.change().store_redundancy(page, &bytes);
            writer.record(index, State::Written.record(page, crc));
        }
    }
    writer.finish();
    drop(writer);
    op.publish()
}

/// Protects what was mapped for writing when the pool crashed.
pub fn protect_after_crash(op: &mut Op<'_>, node: Node) -> Attempt<()> {
    let (volume, held) = (op.fs.store.volume(), op.lock(node)?);
    let unprotected = op.inode(held).page_refs().filter(|page| page.state() == State::Unprotected);
    unprotected.for_each(|page| volume.adopt(page.page.address(), PAGE_SIZE));
    volume.fence(Barrier::Adopt)?;
    protect(op, node, 0..u64::MAX, SAME_TIME)
}
