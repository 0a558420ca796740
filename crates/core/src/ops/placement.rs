//! Where a file's new bytes go: into its log, or into which pages.

use super::Piece;
use crate::commit::Lane;
use crate::engine::Engine;
use crate::error::Result;
use crate::format::{MAX_ENTRY_BYTES, PAGE, PAGE_SIZE, Page, Run};
use crate::index::{File, Inode, MAX_PATCHES};
use crate::log::inline_lines;
use crate::space::{Claim, LARGE_WRITE_PAGES};

/// A page is folded rather than overwritten inline more often than this.
const PATCHES_PER_PAGE: usize = 6;

impl Inode {
    /// Whether pieces of one page can be inline writes, on top of `staged` others, and should be.
    #[inline]
    pub fn takes_inline(
        &self,
        file: &File,
        index: u64,
        pieces: &[Piece<'_>],
        staged: usize,
    ) -> bool {
        let lines: usize = pieces.iter().map(|piece| inline_lines(piece.bytes.len())).sum();
        lines <= inline_lines(MAX_ENTRY_BYTES)
            && pieces.iter().all(|piece| piece.bytes.len() <= MAX_ENTRY_BYTES)
            && file.patches.len() + staged + pieces.len() <= MAX_PATCHES
            && !(file.pages.has_unwritten() && file.pages.get(index).is_some_and(|page| page.is_unwritten()))
            // Spilling out of the slot costs two pages, and the data only one.
            && (!self.log.segments().is_empty() || lines + usize::from(!self.is_born()) <= self.log.room().into())
    }

    /// Whether a page's inline writes should be merged into it, now that `pieces` come.
    #[inline]
    pub fn is_due_to_fold(&self, file: &File, index: u64, pieces: &[Piece<'_>]) -> bool {
        match pieces {
            [only] if index * PAGE + only.start as u64 >= self.size() => {
                only.end() == PAGE_SIZE && file.is_patched(index)
            }
            _ => file.patches_on(index).count() >= PATCHES_PER_PAGE,
        }
    }
}

impl Lane {
    /// Takes up to `wanted` free pages for a file, from `index` on. A large file's pages lie as far
    /// into their chunks as they do into the file, so that it can be mapped with huge pages.
    ///
    /// `staged` is the page before `index`, if the same operation is about to set it.
    #[inline(always)]
    pub fn take_for_file(
        &mut self,
        engine: &Engine,
        inode: &Inode,
        index: u64,
        wanted: usize,
        staged: Option<Page>,
        claim: Claim,
    ) -> Result<Run> {
        let (pages, chunk) = (&inode.file()?.pages, engine.volume.layout.chunk_pages);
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
            let is_worth_a_chunk =
                || index > 0 || wanted == chunk || engine.space.lock().is_mostly_whole();
            if (goal.is_some() || within == 0 && is_worth_a_chunk())
                && let Some(run) = self.batch.take_stream(&engine.space, goal, wanted, claim)
            {
                return Ok(run);
            }
        }
        let run = self.batch.take(&engine.space, wanted, claim)?;
        // Together their TLB misses overlap. One by one, each takes half as long as a copy.
        self.batch.foretell(|page| engine.volume.media.translate_ahead(page));
        Ok(run)
    }
}
