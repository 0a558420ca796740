//! Gets a range of a file ready to be mapped, and protects it again afterwards.

use super::write::{pages_of, without};
use super::{Contents, Op, Writer, placement};
use crate::Node;
use crate::commit::{Held, Notice};
use crate::error::{Attempt, Errno, Result, require};
use crate::format::{PAGE, PAGE_SIZE, Page, Run, SAME_TIME};
use crate::inode::{Inode, PageRef, State};
use crate::media::{Barrier, Way, Window};
use crate::space::Reserve;
use std::ops::Range;

/// Who else may map the pages of a writable map.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Sharing {
    /// Nobody.
    Exclusive,
    /// Any other map of this kind.
    Shared,
    /// The same, but only pages that such a map has already: its holder may not write.
    Joining,
}

/// The pages of a file that are stored to in place. It keeps the file pinned.
#[derive(Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Lease {
    pub node: Node,
    pub pages: Range<u64>,
    sharing: Sharing,
    pub holder: Option<String>,
}

impl Lease {
    pub fn bytes(&self) -> Range<u64> {
        self.pages.start * PAGE..self.pages.end * PAGE
    }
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
    let pages = pages_within(inode, offset, len)?;
    inode.require_unleased(pages.clone()).map(|()| pages)
}

fn pages_within(inode: &Inode, offset: u64, len: u64) -> Result<Range<u64>> {
    inode.regular_file()?;
    let is_within = offset.checked_add(len).is_some_and(|end| end <= inode.visible_size());
    require(len > 0 && is_within, Errno::EINVAL)?;
    require(isize::try_from(len).is_ok(), Errno::ENOMEM)?;
    pages_of(offset, len)
}

/// Moves the pages of a range that lie badly for a read-only map, where that takes no more space.
pub fn arrange(op: &mut Op<'_>, node: Node, offset: u64, len: u64) -> Attempt<()> {
    let held = op.lock(node)?;
    lay_out(op, held, mappable_pages(op.inode(held), offset, len)?, None)
}

/// What a writable map is asked for.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub node: Node,
    pub offset: u64,
    pub len: u64,
    pub sharing: Sharing,
    pub holder: Option<&'a str>,
}

/// Fails with `EBUSY` unless `admit` accepts every page.
pub fn lease(
    op: &mut Op<'_>,
    Request { node, offset, len, sharing, holder }: Request<'_>,
    admit: &mut dyn FnMut(Page) -> bool,
) -> Attempt<(Window, Lease)> {
    let held = op.lock(node)?;
    let pages = match sharing {
        Sharing::Exclusive => mappable_pages(op.inode(held), offset, len)?,
        _ => shareable_pages(op, held, offset, len)?,
    };
    let new = without(pages.clone(), leased(op.inode(held)).to_vec());
    require(new.is_empty() || sharing != Sharing::Joining, Errno::EOPNOTSUPP)?;
    let holes = holes(op, held, pages.clone())?;
    let window = open_window(op, held, pages.clone(), &new, sharing, admit).inspect_err(|_| {
        // If even that fails, the file still reads the same.
        _ = restore_holes(op, held, &holes);
    })?;

    let lease = Lease { node: op.node(held), pages, sharing, holder: holder.map(String::from) };
    begin(op, held, &lease).map(|()| (window, lease))
}

/// Takes up a predecessor's lease, and returns its pages.
pub fn resume(op: &mut Op<'_>, lease: &Lease) -> Attempt<Vec<Page>> {
    let held = op.lock(lease.node)?;
    begin(op, held, lease)?;
    Ok(op.inode(held).file()?.pages.range(lease.pages.clone()).map(|(_, it)| it.page).collect())
}

fn begin(op: &mut Op<'_>, held: Held, lease: &Lease) -> Attempt<()> {
    // Whoever stops changes, or takes a snapshot, waits for the lanes and then looks for leases.
    op.context.lane()?;
    op.fs.leases().push(lease.clone());
    op.context.inode_mut(held).extras_mut().leases.push(lease.pages.clone());
    op.fs.store.cache().pins(lease.node.ino).pin();
    Ok(())
}

fn leased(inode: &Inode) -> &[Range<u64>] {
    inode.extras().map_or(&[], |extras| &extras.leases)
}

/// Pages cannot move while they are mapped. So where a device is mapped in whole chunks, the first
/// map lays out all of each chunk for those that may follow.
fn shareable_pages(op: &Op<'_>, held: Held, offset: u64, len: u64) -> Result<Range<u64>> {
    let (volume, inode) = (op.fs.store.volume(), op.inode(held));
    let mut pages = pages_within(inode, offset, len)?;
    if volume.media.window_granule() != Some(PAGE_SIZE) {
        let chunk = u64::from(volume.layout.chunk_pages);
        let end = pages.end.next_multiple_of(chunk).min(inode.size().div_ceil(PAGE));
        pages = pages.start / chunk * chunk..end;
    }
    let is_in_the_way = |lease: &Lease| {
        (lease.node, lease.sharing) == (op.node(held), Sharing::Exclusive)
            && lease.pages.start < pages.end
            && pages.start < lease.pages.end
    };
    require(!op.fs.leases().iter().any(is_in_the_way), Errno::EBUSY)?;
    Ok(pages)
}

/// Ends a lease, but not its pin, and protects the pages that no other lease has.
pub fn protect_and_end(op: &mut Op<'_>, lease: &Lease) -> Attempt<()> {
    let held = op.lock(lease.node)?;
    let mut others = leased(op.inode(held)).to_vec();
    remove_one(&mut others, &lease.pages);
    for pages in without(lease.pages.clone(), others) {
        protect(op, lease.node, pages, op.now())?;
    }
    forget(op.fs, op.context.inode_mut(held), lease);
    Ok(())
}

/// The same for pages that cannot be protected now.
pub fn end_lease(fs: &super::Fs, lease: &Lease) -> Attempt<()> {
    let (_, mut guard) = fs.store.cache().with_cell(lease.node.ino, |cell| cell.lock())?;
    match &mut *guard {
        Some(inode) => forget(fs, inode, lease),
        None => remove_one(&mut fs.leases(), lease),
    }
    Ok(())
}

fn forget(fs: &super::Fs, inode: &mut Inode, lease: &Lease) {
    remove_one(&mut inode.extras_mut().leases, &lease.pages);
    remove_one(&mut fs.leases(), lease);
    let notice = match lease.holder {
        None => Notice::Bytes { range: lease.bytes(), resizes: false },
        Some(_) => Notice::Unmapped(lease.bytes()),
    };
    fs.store.notify(lease.node.ino, notice);
}

fn remove_one<T: PartialEq>(all: &mut Vec<T>, one: &T) {
    if let Some(position) = all.iter().position(|other| other == one) {
        all.swap_remove(position);
    }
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

/// Lays out the pages that are `new` to maps, and logs them as unprotected.
fn open_window(
    op: &mut Op<'_>,
    held: Held,
    pages: Range<u64>,
    new: &[Range<u64>],
    sharing: Sharing,
    admit: &mut dyn FnMut(Page) -> bool,
) -> Attempt<Window> {
    new.iter().try_for_each(|pages| lay_out(op, held, pages.clone(), Some(sharing)))?;
    let refs: Vec<_> = op.inode(held).file()?.pages.range(pages).collect();
    require(refs.iter().all(|(_, page)| admit(page.page)), Errno::EBUSY)?;
    let runs: Vec<_> = refs.iter().map(|(_, page)| Run::single(page.page)).collect();
    let window = op.fs.store.volume().media.window(&runs, Way::Write)?;
    let mut writer = Writer::of(op, held, SAME_TIME, 0);
    for (index, page) in refs.into_iter().filter(|(_, page)| page.state() != State::Unprotected) {
        writer.record(index, State::Unprotected.record(page.page, 0));
    }
    writer.finish();
    drop(writer);
    op.change.reserve = Reserve::Half;
    op.publish().map(|()| window)
}

/// Makes `pages` written, whole, and placed so that they can be mapped; for a `lease`, also seen by
/// no other file or snapshot. Each chunk's worth that has to move does so in one commit. Without a
/// lease, it leaves alone what would then take more space: holes, and shared pages.
fn lay_out(op: &mut Op<'_>, held: Held, pages: Range<u64>, lease: Option<Sharing>) -> Attempt<()> {
    let (volume, exclusive) = (op.fs.store.volume(), lease.is_some());
    let chunk = u64::from(volume.layout.chunk_pages);
    let is_coarse = volume.media.window_granule() != Some(PAGE_SIZE);
    if is_coarse && pages.end - pages.start <= chunk && lease != Some(Sharing::Shared) {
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
        // A read-only map verifies what it shows, later.
        let is_right = || match exclusive {
            true => contents.sound_page(index).is_some() && is_private(&page),
            false => contents.whole_page(index).is_some(),
        };
        (page.is_unwritten() || is_right()).then_some(page)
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
        if volume.is_missing(page) {
            writer.record(index, State::Written.record(page, !crc));
        } else if !volume.is_lost(page.address(), PAGE_SIZE) {
            writer.change().store_redundancy(page, &bytes);
            writer.record(index, State::Written.record(page, crc));
        }
    }
    writer.finish();
    drop(writer);
    op.publish()
}

/// Makes the stores to a file's unprotected pages durable, whichever process has made them.
pub fn adopt_stores(op: &mut Op<'_>, node: Node) -> Attempt<Held> {
    let (volume, held) = (op.fs.store.volume(), op.lock(node)?);
    let unprotected = op.inode(held).page_refs().filter(|page| page.state() == State::Unprotected);
    unprotected.for_each(|page| volume.adopt(page.page.address(), PAGE_SIZE));
    Ok(volume.fence(Barrier::Adopt).map(|()| held)?)
}

/// Protects what was mapped for writing when the pool crashed, and is no longer.
pub fn protect_after_crash(op: &mut Op<'_>, node: Node) -> Attempt<()> {
    let held = adopt_stores(op, node)?;
    let unleased = without(0..u64::MAX, leased(op.inode(held)).to_vec());
    unleased.into_iter().try_for_each(|pages| protect(op, node, pages, SAME_TIME))
}
