//! How much of the reserve a change to a full pool may use.
//!
//! The deep end is only for changes that leave the pool no fuller once their logs have been cleaned.
//! So nothing can use it up for good.

use super::Shortage;
use crate::commit::{Context, Held, Store};
use crate::error::Result;
use crate::format::PAGE;
use crate::inode::{Inode, PageRef, Timeline};
use crate::space::Reserve;
use std::ops::Range;

/// So many pages make up for a new segment, and for a copy of each page at the edges of a hole.
const PAYING_PAGES: usize = 4;

/// For a removal that is certain to take nothing for good.
#[inline]
pub fn for_removal(shortage: Shortage) -> Reserve {
    if matches!(shortage, Shortage::Squeezed(_)) { Reserve::Last } else { Reserve::Removal }
}

/// For removing a name or an attribute of an inode. A snapshot that sees it keeps the entry too.
#[inline]
pub fn to_remove(context: &mut Context<'_>, held: Held, shortage: Shortage) -> Result<Reserve> {
    let (inode, lane) = context.inode_and_lane(held)?;
    Ok(if lane.timeline().sees(&inode.life) { Reserve::Half } else { for_removal(shortage) })
}

/// For dropping these bytes of a file.
pub fn to_drop(
    context: &mut Context<'_>,
    held: Held,
    bytes: Range<u64>,
    shortage: Shortage,
) -> Result<Reserve> {
    if shortage == Shortage::None {
        return Ok(Reserve::Half);
    }
    let store = context.store();
    let (inode, lane) = context.inode_and_lane(held)?;
    let (file, timeline) = (inode.file()?, lane.timeline());
    let is_private = |page: &PageRef| is_freed_with(store, timeline, page);
    let dropped = file.pages.range(bytes.start.div_ceil(PAGE)..bytes.end / PAGE);
    let pays = dropped.filter(|(_, page)| is_private(page)).nth(PAYING_PAGES - 1).is_some();
    let cut = file.pages.get(bytes.start / PAGE).filter(|_| !bytes.start.is_multiple_of(PAGE));
    let is_free = bytes.end >= inode.size()
        && !timeline.sees(&inode.life)
        && cut.is_none_or(|page| is_private(&page));
    Ok(if pays || is_free { for_removal(shortage) } else { Reserve::Half })
}

/// For a write to these bytes, which may dig if it will free a page for each that it takes.
#[cold]
pub fn to_overwrite(context: &mut Context<'_>, held: Held, bytes: Range<u64>) -> Result<Reserve> {
    let store = context.store();
    let (inode, lane) = context.inode_and_lane(held)?;
    let (file, timeline) = (inode.file()?, lane.timeline());
    let depth = |index: u64| match file.pages.get(index) {
        Some(page) if is_freed_with(store, timeline, &page) => Reserve::Exchange,
        // It takes no page, but the log keeps the old entry beside the new one.
        Some(page) if page.is_unwritten() => Reserve::Half,
        None if !timeline.sees(&inode.life) && file.patches_cover(index, &bytes) => {
            Reserve::Exchange
        }
        _ => Reserve::Closed,
    };
    let depths = (bytes.start / PAGE..bytes.end.div_ceil(PAGE)).map(depth);
    Ok(depths.min().unwrap_or(Reserve::Closed))
}

/// Whether ending this reference frees its page, at the latest when a move of it ends.
fn is_freed_with(store: &Store, timeline: &Timeline, page: &PageRef) -> bool {
    store.space().has_one_owner(page.page) && !timeline.sees(&(page.birth()..Inode::ALIVE))
}
