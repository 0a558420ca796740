//! Takes a write into the buffer.

use crate::commit::Held;
use crate::error::Result;
use crate::format::{LINE_SIZE, PAGE, PAGE_SIZE};
use crate::fs::write::pages_of;
use crate::fs::{Contents, Op};
use crate::inode::{Dirty, DirtyPage, lines_of};
use crate::media::PageBytes;
use smallvec::SmallVec;
use std::ops::Range;
use std::time::Instant;

/// A line that a write covers only in part, with what the medium holds there.
struct Edge {
    offset: u64,
    bytes: [u8; LINE_SIZE],
}

/// Tells whether the buffer took it. If not, the caller writes it to the medium.
#[inline(never)]
pub fn accept(
    op: &mut Op<'_>,
    held: Held,
    offset: u64,
    data: &[u8],
    time: i64,
    appends: bool,
) -> Result<bool> {
    let Some(buffer) = op.fs.buffer().filter(|_| op.steps.is_none()) else { return Ok(false) };
    let (store, node, end) = (op.fs.store(), op.node(held), offset + data.len() as u64);
    let may_pay = buffer.policy.note_write(op.context.cell(held), op.context.inode_mut(held));
    if !may_pay || data.len() / PAGE_SIZE > buffer.capacity / 2 {
        return Ok(false);
    }
    let edges = fetch_edges(Contents::held(&op.context, held)?, offset..end)?;
    let (inode, pages) = (op.context.inode_mut(held), pages_of(offset, data.len() as u64)?);
    let absent: SmallVec<[u64; 32]> = pages
        .filter(|&index| inode.dirty().is_none_or(|dirty| dirty.page(index).is_none()))
        .collect();
    let file = inode.file()?;
    let is_hole = |index: &&u64| file.pages.get(**index).is_none() && !file.is_patched(**index);
    let added_pages = absent.iter().filter(is_hole).count() as u64;
    // Only a commit can tell whether a quota has room.
    if added_pages > 0 && store.space().quotas().innermost(inode.quota_tag()) != 0 {
        return Ok(false);
    }

    // Each page may need one of the pool and a line of both logs; each file, a spill of its log.
    let had = inode.dirty().map_or(0, |dirty| dirty.pages.len()) as u64;
    let need = |pages: u64| if pages == 0 { 0 } else { pages + pages / 16 + 4 };
    let promise = need(had + absent.len() as u64) - need(had);
    if promise > 0 && !store.space().promise(promise) {
        return Ok(false);
    }
    let since = inode.dirty().map_or_else(Instant::now, |dirty| dirty.since);
    let Some((ticket, frames)) = buffer.admit(
        store.volume(),
        node,
        inode.dirty().map(|dirty| dirty.ticket),
        since,
        absent.len(),
    ) else {
        store.space().end_promise(promise);
        return Ok(false);
    };

    if let Some(keeper) = store.volume().keeper() {
        keeper.buffering(node, appends.then_some(offset..end));
    }
    let (size, visible_size) = (inode.size(), inode.visible_size());
    let dirty = inode.extras_mut().buffered.dirty.get_or_insert_with(|| Dirty {
        pages: Default::default(),
        size,
        time,
        ticket,
        since,
        promised: 0,
        written: 0,
        added_pages: 0,
    });
    (dirty.size, dirty.time, dirty.ticket) = (dirty.size.max(end), time, ticket);
    dirty.promised += promise;
    dirty.written += data.len() as u64;
    dirty.added_pages += added_pages;
    let blank = frames.into_iter().map(|bytes| DirtyPage { bytes, lines: 0 });
    let added = absent.into_iter().zip(blank);
    if dirty.pages.is_empty() {
        // Built in one pass, with full nodes.
        dirty.pages = added.collect();
    } else {
        dirty.pages.extend(added);
    }
    edges.iter().for_each(|edge| dirty.copy_in(edge.offset, &edge.bytes));
    dirty.write(&store.volume().media, offset, data);
    op.context.notify(held, offset..end, visible_size);
    Ok(true)
}

fn fetch_edges(contents: Contents<'_>, bytes: Range<u64>) -> Result<SmallVec<[Edge; 2]>> {
    let mut edges = SmallVec::new();
    for at in [bytes.start, bytes.end].into_iter().filter(|at| !at.is_multiple_of(LINE_SIZE as u64))
    {
        let (index, start) = (at / PAGE, (at % PAGE) as usize / LINE_SIZE * LINE_SIZE);
        let page = contents.inode.dirty().and_then(|dirty| dirty.page(index));
        if page.is_some_and(|page| page.lines & lines_of(&(start..start + 1)) != 0) {
            continue;
        }
        let mut edge = Edge { offset: index * PAGE + start as u64, bytes: [0; LINE_SIZE] };
        let is_replaced = bytes.start <= edge.offset && bytes.end >= contents.inode.size();
        if edge.offset < contents.inode.size() && !is_replaced {
            let mut durable: PageBytes = [0; PAGE_SIZE];
            contents.read_durable_page(index, &mut durable, false)?;
            edge.bytes.copy_from_slice(&durable[start..][..LINE_SIZE]);
        }
        edges.push(edge);
    }
    Ok(edges)
}
