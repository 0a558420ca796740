//! The planner: turns new contents for a file into pages and entries.
//!
//! Data is never overwritten: a whole page goes to a free page, and part of a page either goes into
//! the log or is merged with the old page into a free one. Only an unwritten page is written in
//! place, since it reads as zeros until its entry counts. Each page may be given to a writer once.

use super::{Contents, Op, Shortage, placement};
use crate::commit::{Change, Context, Held};
use crate::error::{Attempt, Result, rarely};
use crate::format::*;
use crate::log::Entry;
use crate::media::{Aligned, PageBytes};
use crate::space::Reserve;
use smallvec::SmallVec;
use std::ops::Range;

/// The references to so few pages take a line or two, which is not worth a second prefetch.
const FEW_PAGES: usize = 4;

/// Bytes for part of one page.
#[derive(Clone, Copy)]
pub struct Piece<'a> {
    pub start: usize,
    pub bytes: &'a [u8],
}

impl Piece<'_> {
    #[inline]
    pub fn end(&self) -> usize {
        self.start + self.bytes.len()
    }
}

/// When part of a page goes into the log.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Inlining {
    Never,
    WhereItPays,
    /// The pool is full: where that takes less space than a page would, once the log is cleaned.
    WhereItSaves,
}

impl From<Shortage> for Inlining {
    #[inline(always)]
    fn from(shortage: Shortage) -> Inlining {
        if shortage == Shortage::None { Inlining::WhereItPays } else { Inlining::WhereItSaves }
    }
}

pub struct Writer<'w, 'a> {
    context: &'w mut Context<'a>,
    change: &'w mut Change<'a>,
    held: Held,
    inlining: Inlining,
    time: i64,
    min_size: u64,
    /// Where the file is being cut.
    pub max_size: u64,
    /// The pages from `first_index` on that have no entry yet.
    first_index: u64,
    records: SmallVec<[PageRecord; MAX_ENTRY_PAGES]>,
    patches: usize,
}

impl<'w, 'a> Writer<'w, 'a> {
    /// Its entries for pages will make the file at least `min_size` long.
    #[inline(always)]
    pub fn new(
        context: &'w mut Context<'a>,
        change: &'w mut Change<'a>,
        held: Held,
        inlining: Inlining,
        time: i64,
        min_size: u64,
    ) -> Self {
        Writer {
            context,
            change,
            held,
            inlining,
            time,
            min_size,
            max_size: u64::MAX,
            first_index: 0,
            records: SmallVec::new(),
            patches: 0,
        }
    }

    #[inline(always)]
    pub fn of(op: &'w mut Op<'a>, held: Held, time: i64, min_size: u64) -> Self {
        let inlining = op.tries.shortage.into();
        Writer::new(&mut op.context, &mut op.change, held, inlining, time, min_size)
    }

    pub fn context(&self) -> &Context<'a> {
        self.context
    }

    pub fn change(&mut self) -> &mut Change<'a> {
        self.change
    }

    #[inline]
    pub fn contents(&self) -> Result<Contents<'_>> {
        Contents::held(self.context, self.held)
    }

    #[inline(always)]
    pub fn bytes(&mut self, offset: u64, data: &[u8]) -> Attempt<()> {
        let (mut index, start) = (offset / PAGE, (offset % PAGE) as usize);
        let (head, rest) =
            data.split_at(if start == 0 { 0 } else { data.len().min(PAGE_SIZE - start) });
        let (pages, tail) = rest.as_chunks();
        if !head.is_empty() {
            self.pieces(index, &[Piece { start, bytes: head }])?;
            index += 1;
        }
        self.pages(index, pages)?;
        if !tail.is_empty() {
            self.pieces(index + pages.len() as u64, &[Piece { start: 0, bytes: tail }])?;
        }
        Ok(())
    }

    #[inline(always)]
    pub fn pages(&mut self, mut index: u64, mut pages: &[PageBytes]) -> Attempt<()> {
        let (store, total) = (self.context.store(), pages.len());
        while !pages.is_empty() {
            let run = self.place(index, pages.len())?;
            let _turn = store.space().throttle(&store.volume().layout, run.first, total);
            for (page, bytes) in run.pages().zip(pages) {
                let record = self.change.store(run, page, bytes);
                self.record(index, record);
                index += 1;
            }
            pages = &pages[run.count as usize..];
        }
        Ok(())
    }

    /// Where up to `wanted` pages from `index` on should be written.
    #[inline(always)]
    fn place(&mut self, index: u64, wanted: usize) -> Attempt<Run> {
        let (store, staged) = (self.context.store(), self.page_before(index));
        let (inode, lane) = self.context.inode_and_lane(self.held)?;
        let (run, taken) =
            placement::place(store, lane, inode, index, wanted, staged, self.change.reserve)?;
        Ok(if taken { self.change.own(run) } else { run })
    }

    #[inline(always)]
    fn page_before(&self, index: u64) -> Option<Page> {
        self.records.last().filter(|_| self.end_index() == index).map(PageRecord::page)
    }

    /// Takes up to `wanted` free pages for `index`.
    pub fn take(&mut self, index: u64, wanted: usize) -> Attempt<Run> {
        let (store, staged) = (self.context.store(), self.page_before(index));
        let (inode, lane) = self.context.inode_and_lane(self.held)?;
        let run = placement::take_for_file(
            store,
            lane,
            inode,
            index,
            wanted,
            staged,
            self.change.reserve,
        )?;
        Ok(self.change.own(run))
    }

    /// Writes `pieces`, in order, over one page.
    #[inline(always)]
    pub fn pieces(&mut self, index: u64, pieces: &[Piece<'_>]) -> Attempt<()> {
        let inode = self.context.inode(self.held);
        let file = inode.file()?;
        let suits_the_log = match self.inlining {
            Inlining::Never => false,
            Inlining::WhereItPays => !placement::is_due_to_fold(inode, file, index, pieces),
            Inlining::WhereItSaves => self.change.reserve == Reserve::Closed,
        };
        if !suits_the_log || !placement::takes_inline(inode, file, index, pieces, self.patches) {
            return self.merge(index, pieces);
        }
        self.inline(index, pieces);
        Ok(())
    }

    #[inline(always)]
    fn inline(&mut self, index: u64, pieces: &[Piece<'_>]) {
        // The lane remembers an inline write only if that comes last.
        self.finish();
        for piece in pieces {
            let inline = Inline {
                time: self.time.into(),
                offset: (index * PAGE + piece.start as u64).into(),
            };
            self.change.stage(self.held, Entry::Inline(&inline, piece.bytes));
        }
        self.patches += pieces.len();
    }

    /// Writes a whole page that has `pieces` over the old contents.
    #[inline(never)]
    pub fn merge(&mut self, index: u64, pieces: &[Piece<'_>]) -> Attempt<()> {
        let (volume, ino) = (self.context.store().volume(), self.context.ino(self.held));
        let is_previewed = self.context.is_transaction();
        let (inode, lane) = self.context.inode_and_lane(self.held)?;
        let contents = Contents::new(volume, ino, inode)?;
        // What a transaction has changed does not show in the log's revision.
        let cached = lane.append_cache().on_page(&inode.log, index).filter(|_| !is_previewed);
        let cached = cached.map(|(start, bytes)| Piece { start, bytes });
        let pieces = cached.iter().chain(pieces);

        // Not reading what is all replaced also lets a write replace a damaged page.
        let old_len = inode.size().saturating_sub(index * PAGE).min(PAGE) as usize;
        let covered = pieces
            .clone()
            .fold(0, |end, piece| if piece.start <= end { end.max(piece.end()) } else { end });
        if covered < old_len {
            contents.start_reading(index..index + 1);
        }
        let mut page = Aligned([0; PAGE_SIZE]);
        if covered < old_len {
            contents.read_durable_page(index, &mut page.0, false)?;
        }
        pieces.for_each(|piece| {
            volume.media.copy(piece.bytes, &mut page.0[piece.start..piece.end()])
        });
        let is_only_patched =
            || contents.file.pages.get(index).is_none() && contents.file.is_patched(index);
        if rarely(self.inlining == Inlining::WhereItSaves) && is_only_patched() {
            return self.replace_patches(index, &page.0);
        }
        self.pages(index, std::slice::from_ref(&page.0))
    }

    /// Keeps a page that lies wholly in the log there, if the ranges that it has there can hold it.
    #[cold]
    fn replace_patches(&mut self, index: u64, page: &PageBytes) -> Attempt<()> {
        let inode = self.context.inode(self.held);
        let len = (self.max_size - index * PAGE).min(PAGE) as usize;
        let (mut pieces, mut rest) = (Vec::new(), *page);
        for Range { start, end } in inode.file()?.patches_on(index).map(|patch| patch.bytes()) {
            pieces
                .extend((start < len).then(|| Piece { start, bytes: &page[start..end.min(len)] }));
            rest[start..end].fill(0);
        }
        if rest != [0; PAGE_SIZE] {
            return self.pages(index, std::slice::from_ref(page));
        }
        self.punch(index..index + 1, inode.size().max(self.min_size));
        self.inline(index, &pieces);
        Ok(())
    }

    /// From now on, whatever it writes gets a page, however full the pool is.
    pub fn stop_inlining(&mut self) {
        self.inlining = Inlining::Never;
    }

    /// Zeroes part of a page, if it holds anything.
    pub fn zero(&mut self, index: u64, bytes: Range<usize>) -> Attempt<()> {
        if bytes.is_empty() || !self.contents()?.holds_data(index) {
            return Ok(());
        }
        self.merge(index, &[Piece { start: bytes.start, bytes: &[0; PAGE_SIZE][bytes] }])
    }

    /// If the file has many inline writes, folds the oldest page that this writer will not get.
    #[inline]
    pub fn make_room_for_patches(&mut self, is_spared: impl Fn(u64) -> bool) -> Result<()> {
        let file = self.context.inode(self.held).file()?;
        if file.is_crowded()
            && self.inlining == Inlining::WhereItPays
            && let Some(oldest) =
                file.patches.iter().map(|patch| patch.index()).find(|&index| !is_spared(index))
        {
            // A damaged page elsewhere is no reason to fail this write.
            _ = self.merge(oldest, &[]);
            self.finish();
        }
        Ok(())
    }

    #[inline(always)]
    pub fn record(&mut self, index: u64, record: PageRecord) {
        if self.records.is_empty() {
            self.first_index = index;
        } else if self.end_index() != index || self.records.len() == MAX_ENTRY_PAGES {
            self.start_entry(index);
        }
        self.records.push(record);
    }

    #[inline(never)]
    fn start_entry(&mut self, index: u64) {
        self.finish();
        self.first_index = index;
    }

    #[inline(always)]
    fn end_index(&self) -> u64 {
        self.first_index + self.records.len() as u64
    }

    /// Drops whole pages, and makes the file `size` long.
    pub fn punch(&mut self, pages: Range<u64>, size: u64) {
        self.finish();
        let punch = Punch {
            time: self.time.into(),
            size: size.into(),
            first_index: pages.start.into(),
            end_index: pages.end.max(pages.start).into(),
        };
        self.change.stage(self.held, Entry::Punch(&punch));
    }

    /// Stages the pages that have no entry yet.
    #[inline(always)]
    pub fn finish(&mut self) {
        if self.records.is_empty() {
            return;
        }
        let pages = Pages {
            time: self.time.into(),
            min_size: self.min_size.into(),
            first_index: self.first_index.into(),
        };
        self.change.stage(self.held, Entry::Pages(&pages, &self.records));
        // The commit replaces these references, and would wait for each line of them.
        if self.records.len() > FEW_PAGES
            && let Ok(file) = self.context.inode(self.held).file()
        {
            file.pages.prefetch_run(self.first_index, self.records.len());
        }
        self.records.truncate(0);
    }

    /// Finishes, and sets the size and the time even if no page was written. `size` is the greater
    /// of the file's and `min_size`.
    pub fn finish_at(&mut self, size: u64) {
        if self.records.is_empty() { self.punch(0..0, size) } else { self.finish() }
    }
}
