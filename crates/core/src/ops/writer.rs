//! Turns new contents for a file into pages and entries.
//!
//! Data is never overwritten: a whole page goes to a free page, and part of a page either goes into
//! the log or is merged with the old page into a free one. Only an unwritten page is written in
//! place, since it reads as zeros until its entry counts. Each page may be given to a writer once.

use super::Contents;
use crate::commit::{Held, Op};
use crate::error::Result;
use crate::format::*;
use crate::index::State;
use crate::log::Entry;
use crate::media::{Aligned, PageBytes};
use crate::space::LARGE_WRITE_PAGES;
use smallvec::SmallVec;
use std::ops::Range;

/// The references to so few pages take a line or two, which is not worth a second prefetch.
const FEW_PAGES: usize = 8;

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

pub struct Writer<'a, 'e> {
    pub op: &'a mut Op<'e>,
    held: Held,
    time: i64,
    min_size: u64,
    /// The pages from `first_index` on that have no entry yet.
    first_index: u64,
    records: SmallVec<[PageRecord; MAX_ENTRY_PAGES]>,
    patches: usize,
}

impl<'a, 'e> Writer<'a, 'e> {
    /// Its entries for pages will make the file at least `min_size` long.
    #[inline]
    pub fn new(op: &'a mut Op<'e>, held: Held, time: i64, min_size: u64) -> Self {
        Writer { op, held, time, min_size, first_index: 0, records: SmallVec::new(), patches: 0 }
    }

    #[inline]
    pub fn contents(&self) -> Result<Contents<'_>> {
        let inode = self.op.inode(self.held);
        self.op.engine.contents(self.op.node(self.held), inode, inode.kind())
    }

    #[inline]
    pub fn bytes(&mut self, offset: u64, data: &[u8]) -> Result<()> {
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

    #[inline]
    pub fn pages(&mut self, mut index: u64, mut pages: &[PageBytes]) -> Result<()> {
        let engine = self.op.engine;
        let is_throttled = pages.len() >= LARGE_WRITE_PAGES && !engine.throttles.is_empty();
        let is_deferred = self.op.defers(self.held, pages.len());
        while !pages.is_empty() {
            let run = self.place(index, pages.len())?;
            let member = is_throttled
                .then(|| engine.volume.layout.zone(run.first))
                .flatten()
                .map(|zone| zone.member);
            let _permit = member.map(|member| engine.throttles[member].enter());
            self.op.stored = true;
            for (page, bytes) in run.pages().zip(pages) {
                let crc = if is_deferred {
                    self.op.defer_page(page, bytes);
                    0
                } else {
                    engine.volume.write_in_run(run, page, bytes)
                };
                self.record(index, State::Written.record(page, crc));
                index += 1;
            }
            pages = &pages[run.count as usize..];
        }
        Ok(())
    }

    /// Where up to `wanted` pages from `index` on should be written.
    #[inline]
    fn place(&mut self, index: u64, wanted: usize) -> Result<Run> {
        let (volume, pages) = (&self.op.engine.volume, &self.op.inode(self.held).file()?.pages);
        if !pages.has_unwritten() {
            pages.prefetch(index);
            return self.take(index, wanted);
        }
        let is_usable = |page: &crate::index::PageRef| {
            page.state() == State::Unwritten && !volume.is_page_lost(page.page)
        };
        let mut unwritten = pages
            .range(index..index + wanted.min(MAX_ENTRY_PAGES) as u64)
            .filter(|(_, page)| is_usable(page));
        match unwritten.next() {
            Some((next, page)) if next == index => {
                let follows = |(offset, found): &(u32, (u64, crate::index::PageRef))| {
                    (found.0, found.1.page) == (index + u64::from(*offset), page.page + *offset)
                };
                let count = 1 + (1..).zip(unwritten).take_while(follows).count() as u32;
                let run = Run { first: page.page, count };
                self.op.scratch.refilled.push(run);
                Ok(run)
            }
            next => {
                drop(unwritten);
                self.take(
                    index,
                    next.map_or(wanted.min(MAX_ENTRY_PAGES), |(next, _)| (next - index) as usize),
                )
            }
        }
    }

    /// Takes up to `wanted` free pages for `index`.
    #[inline]
    pub fn take(&mut self, index: u64, wanted: usize) -> Result<Run> {
        let last = self.records.last().filter(|_| self.end_index() == index);
        let staged = last.map(PageRecord::page);
        self.op.take_file_pages(self.held, index, wanted, staged)
    }

    /// Writes `pieces`, in order, over one page.
    #[inline]
    pub fn pieces(&mut self, index: u64, pieces: &[Piece<'_>]) -> Result<()> {
        if !self.suits_the_log(index, pieces)? {
            return self.merge(index, pieces);
        }
        for piece in pieces {
            let inline = Inline {
                time: self.time.into(),
                offset: (index * PAGE + piece.start as u64).into(),
            };
            self.op.stage(self.held, Entry::Inline(&inline, piece.bytes));
        }
        self.patches += pieces.len();
        Ok(())
    }

    #[inline]
    fn suits_the_log(&self, index: u64, pieces: &[Piece<'_>]) -> Result<bool> {
        let inode = self.op.inode(self.held);
        let file = inode.file()?;
        // A transaction cannot read back what is in no log yet, and a full pool has no page to spare.
        Ok(self.op.transaction.is_none()
            && inode.takes_inline(file, index, pieces, self.patches)
            && (self.op.is_pressed || !inode.is_due_to_fold(file, index, pieces)))
    }

    /// Writes a whole page that has `pieces` over the old contents.
    pub fn merge(&mut self, index: u64, pieces: &[Piece<'_>]) -> Result<()> {
        self.op.lane()?;
        let (contents, mut page) = (self.contents()?, Aligned([0; PAGE_SIZE]));
        // What a transaction has changed does not show in the log's revision.
        let lane = self.op.lane.as_ref().filter(|_| self.op.transaction.is_none());
        let tail = lane.and_then(|lane| lane.tail.on_page(&contents.inode.log, index));
        let pieces = tail.iter().chain(pieces);
        // Not reading what is all replaced also lets a write replace a damaged page.
        let old_len = contents.inode.size().saturating_sub(index * PAGE).min(PAGE) as usize;
        let covered = pieces
            .clone()
            .fold(0, |end, piece| if piece.start <= end { end.max(piece.end()) } else { end });
        if covered < old_len {
            contents.read_durable_page(index, &mut page.0, false)?;
        }
        let media = &self.op.engine.volume.media;
        pieces.for_each(|piece| media.copy(piece.bytes, &mut page.0[piece.start..piece.end()]));
        self.pages(index, std::slice::from_ref(&page.0))
    }

    /// Zeroes part of a page, if it holds anything.
    pub fn zero(&mut self, index: u64, bytes: Range<usize>) -> Result<()> {
        if bytes.is_empty() || !self.contents()?.holds_data(index) {
            return Ok(());
        }
        self.merge(index, &[Piece { start: bytes.start, bytes: &[0; PAGE_SIZE][bytes] }])
    }

    /// If the file has nearly as many inline writes as it may, folds the oldest page that this
    /// writer will not get.
    #[inline]
    pub fn make_room_for_patches(&mut self, is_spared: impl Fn(u64) -> bool) -> Result<()> {
        let file = self.op.inode(self.held).file()?;
        if file.is_crowded()
            && !self.op.is_pressed
            && let Some(oldest) =
                file.patches.iter().map(|patch| patch.index()).find(|&index| !is_spared(index))
        {
            // A damaged page elsewhere is no reason to fail this write.
            _ = self.merge(oldest, &[]);
            self.flush();
        }
        Ok(())
    }

    #[inline]
    pub fn record(&mut self, index: u64, record: PageRecord) {
        if self.end_index() != index || self.records.len() == MAX_ENTRY_PAGES {
            self.flush();
            self.first_index = index;
        }
        self.records.push(record);
    }

    /// The same for pages from `first_index` on.
    pub fn record_all(&mut self, first_index: u64, records: &[PageRecord]) {
        let indexes = (first_index..).step_by(MAX_ENTRY_PAGES);
        for (index, records) in indexes.zip(records.chunks(MAX_ENTRY_PAGES)) {
            self.flush();
            self.first_index = index;
            self.records.extend_from_slice(records);
        }
    }

    #[inline]
    fn end_index(&self) -> u64 {
        self.first_index + self.records.len() as u64
    }

    /// Drops whole pages, and makes the file `size` long.
    pub fn punch(&mut self, pages: Range<u64>, size: u64) {
        self.flush();
        let (first_index, end_index) = (pages.start.into(), pages.end.max(pages.start).into());
        self.op.stage(
            self.held,
            Entry::Punch(&Punch {
                time: self.time.into(),
                size: size.into(),
                first_index,
                end_index,
            }),
        );
    }

    #[inline]
    fn flush(&mut self) {
        if !self.records.is_empty() {
            let pages = Pages {
                time: self.time.into(),
                min_size: self.min_size.into(),
                first_index: self.first_index.into(),
            };
            self.op.stage(self.held, Entry::Pages(&pages, &self.records));
            // The commit replaces these references, and would wait for each line of them.
            if self.records.len() > FEW_PAGES
                && let Ok(file) = self.op.inode(self.held).file()
            {
                file.pages.prefetch_run(self.first_index, self.records.len());
            }
            self.records.clear();
        }
    }

    #[inline]
    pub fn finish(&mut self) {
        self.flush();
    }

    /// Finishes, and sets the size and the time even if no page was written. `size` is the greater
    /// of the file's and `min_size`.
    pub fn finish_at(&mut self, size: u64) {
        if self.records.is_empty() { self.punch(0..0, size) } else { self.flush() }
    }
}
