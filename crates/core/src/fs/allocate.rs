//! `fallocate`.

use super::write::pages_of;
use super::{Op, Writer, reserve};
use crate::Node;
use crate::error::{Attempt, Errno, require};
use crate::format::{PAGE, SAME_TIME};
use crate::inode::State;
use std::ops::Range;

/// What to do with a range of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Allocate {
    /// Gives its holes pages, so that writing there needs no more.
    Reserve {
        /// Does not make the file longer.
        keep_size: bool,
    },
    /// The same, and makes it read as zeros.
    Zero {
        /// Does not make the file longer.
        keep_size: bool,
    },
    /// Makes it a hole.
    Punch,
}

pub fn allocate(op: &mut Op<'_>, node: Node, offset: u64, len: u64, how: Allocate) -> Attempt<()> {
    require(len > 0, Errno::EINVAL)?;
    let pages = pages_of(offset, len)?;
    let bytes = offset..offset + len;
    let held = op.lock(node)?;
    let inode = op.inode(held);
    let occupied = inode.regular_file()?.pages.len();
    let keeps_bytes = matches!(how, Allocate::Reserve { .. });
    if !keeps_bytes {
        inode.require_unleased(pages.clone())?;
    }
    let size = match how {
        Allocate::Reserve { keep_size: false } | Allocate::Zero { keep_size: false } => {
            inode.size().max(bytes.end)
        }
        _ => inode.size(),
    };
    match how {
        Allocate::Punch => {
            op.change.reserve =
                reserve::to_drop(&mut op.context, held, bytes.clone(), op.tries.shortage)?;
        }
        _ => require(
            pages.end - pages.start <= occupied + op.fs.store.space().total(),
            Errno::ENOSPC,
        )?,
    }

    let mut writer = Writer::of(op, held, SAME_TIME, 0);
    if how != Allocate::Punch {
        writer.stop_inlining();
    }
    let whole = bytes.start.div_ceil(PAGE)..bytes.end / PAGE;
    let mut edges = vec![pages.start, pages.end - 1];
    edges.dedup();
    edges.retain(|edge| !whole.contains(edge) && !keeps_bytes);
    for &index in &edges {
        let within = |offset: u64| offset.saturating_sub(index * PAGE).min(PAGE) as usize;
        writer.zero(index, within(bytes.start)..within(bytes.end))?;
    }
    if how != Allocate::Punch {
        fill_holes(&mut writer, pages, if keeps_bytes { 0..0 } else { whole.clone() }, &edges)?;
    }
    writer.finish();
    drop(writer);
    Writer::of(op, held, op.now(), 0)
        .punch(if how == Allocate::Punch { whole } else { 0..0 }, size);
    if !keeps_bytes {
        op.change.note_bytes(&op.context, held, bytes.start..bytes.end.min(size));
    }
    op.change.note_size(&op.context, held, size);
    op.publish()
}

/// Gives a page to each index in `pages` that lacks one, and an unwritten page to each in `zeroed`.
fn fill_holes(
    writer: &mut Writer<'_, '_>,
    pages: Range<u64>,
    zeroed: Range<u64>,
    merged: &[u64],
) -> Attempt<()> {
    let mut index = pages.start;
    while index < pages.end {
        let file = writer.contents()?.file;
        let needs_blank = |index: &u64| match file.pages.get(*index) {
            Some(page) => zeroed.contains(index) && !page.is_unwritten(),
            None => zeroed.contains(index) || !file.is_patched(*index),
        };
        let blanks = (index..pages.end).take(512).take_while(needs_blank).count();
        if blanks > 0 {
            for page in writer.take(index, blanks)?.pages() {
                writer.record(index, State::Unwritten.record(page, 0));
                index += 1;
            }
            continue;
        } else if file.pages.get(index).is_none() && !merged.contains(&index) {
            writer.merge(index, &[])?;
        }
        index += 1;
    }
    Ok(())
}
