//! Where a file's new bytes go: into its log, or into which pages.

use super::Piece;
use crate::commit::{Lane, Store};
use crate::error::{Attempt, rarely};
use crate::format::{MAX_ENTRY_BYTES, MAX_ENTRY_PAGES, PAGE, PAGE_SIZE, Page, Run};
use crate::inode::{File, Inode, MAX_PATCHES, PageRef, Timeline};
use crate::log::inline_lines;
use crate::space::{LARGE_WRITE_PAGES, Reserve};

/// A page is folded rather than overwritten inline more often than this.
const PATCHES_PER_PAGE: usize = 6;

/// Whether pieces of one page can be inline writes, on top of `staged` others, and should be.
#[inline(always)]
pub fn takes_inline(
    inode: &Inode,
    file: &File,
    index: u64,
    pieces: &[Piece<'_>],
    staged: usize,
) -> bool {
    let lines: usize = pieces.iter().map(|piece| inline_lines(piece.bytes.len())).sum();
    let is_allocated = || {
        file.pages.has_unwritten() && file.pages.get(index).is_some_and(|page| page.is_unwritten())
    };
    // Spilling out of the slot costs two pages, and the data only one.
    let fits = || {
        !inode.log.segments().is_empty()
            || lines + usize::from(inode.log.is_empty()) <= inode.log.room().into()
    };
    lines <= inline_lines(MAX_ENTRY_BYTES)
        && pieces.iter().all(|piece| piece.bytes.len() <= MAX_ENTRY_BYTES)
        && file.patches.len() + staged + pieces.len() <= MAX_PATCHES
        && fits()
        && !is_allocated()
}

/// Whether a page's inline writes should be merged into it, now that `pieces` come.
#[inline(always)]
pub fn is_due_to_fold(inode: &Inode, file: &File, index: u64, pieces: &[Piece<'_>]) -> bool {
    match pieces {
        [only] if index * PAGE + only.start as u64 >= inode.size() => {
            only.end() == PAGE_SIZE && file.is_patched(index)
        }
        _ => file.patches_on(index).count() >= PATCHES_PER_PAGE,
    }
}

/// Whether no other reference and no snapshot sees a file's page.
pub fn is_private(store: &Store, timeline: &Timeline, page: &PageRef) -> bool {
    store.space().shares().references(page.page) == 1
        && !timeline.sees(&(page.birth()..Inode::ALIVE))
}

/// Where up to `wanted` pages from `index` on should be written: to pages that it has taken, or else
/// to the file's own unwritten ones.
#[inline(always)]
pub fn place(
    store: &Store,
    lane: &mut Lane,
    inode: &Inode,
    index: u64,
    mut wanted: usize,
    staged: Option<Page>,
    reserve: Reserve,
) -> Attempt<(Run, bool)> {
    let pages = &inode.file()?.pages;
    // After the copy, this fetch would queue behind its stores.
    pages.prefetch(index);
    if rarely(pages.may_be_unwritten(index..index + wanted as u64)) {
        let is_usable =
            |page: &PageRef| page.is_unwritten() && !store.volume().is_page_lost(page.page);
        let unwritten = |offset: usize| {
            pages.get(index + offset as u64).filter(is_usable).map(|page| page.page)
        };
        wanted = wanted.min(MAX_ENTRY_PAGES);
        if let Some(first) = unwritten(0) {
            let follows = |offset: &usize| unwritten(*offset) == Some(first + *offset as u32);
            return Ok((
                Run { first, count: 1 + (1..wanted).take_while(follows).count() as u32 },
                false,
            ));
        }
        wanted = (1..wanted).find(|&offset| unwritten(offset).is_some()).unwrap_or(wanted);
    }
    Ok((take_for_file(store, lane, inode, index, wanted, staged, reserve)?, true))
}

/// Takes up to `wanted` free pages for a file, from `index` on. A large file's pages lie as far into
/// their chunks as they do into the file, so that it can be mapped with huge pages.
///
/// `staged` is the page before `index`, if the same operation is about to set it.
#[inline(always)]
pub fn take_for_file(
    store: &Store,
    lane: &mut Lane,
    inode: &Inode,
    index: u64,
    wanted: usize,
    staged: Option<Page>,
    reserve: Reserve,
) -> Attempt<Run> {
    let (pages, chunk) = (&inode.file()?.pages, store.volume().layout.chunk_pages);
    let within = index as u32 & (chunk - 1);
    let wanted = wanted.min((chunk - within) as usize) as u32;
    let grows = index * PAGE >= inode.size()
        || wanted as usize >= LARGE_WRITE_PAGES && pages.get(index).is_none();
    if wanted == chunk || grows && index + u64::from(wanted) >= u64::from(chunk / 2) {
        let previous = staged.or_else(|| Some(pages.get(index.checked_sub(1)?)?.page));
        let goal = previous
            .map(|previous| previous + 1)
            .filter(|goal| within > 0 && goal.0 & (chunk - 1) == within);
        // A file that may end within its first chunk is not worth a scarce whole one.
        let is_worth_a_chunk = || index > 0 || wanted == chunk || store.space().is_mostly_whole();
        if (goal.is_some() || within == 0 && is_worth_a_chunk())
            && let Some(run) = lane.batch().take_stream(store.space(), goal, wanted, reserve)
        {
            return Ok(run);
        }
    }
    take_anywhere(store, lane, wanted, reserve)
}

/// Up to `wanted` consecutive free pages.
#[inline(always)]
pub fn take_anywhere(
    store: &Store,
    lane: &mut Lane,
    wanted: u32,
    reserve: Reserve,
) -> Attempt<Run> {
    let run = lane.batch().take(store.space(), wanted, reserve)?;
    // Together their TLB misses overlap. One by one, each takes half as long as a copy.
    lane.batch().prefetch_runs(|page| store.volume().media.translate_ahead(page));
    Ok(run)
}
