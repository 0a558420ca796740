//! A file's writes that have not reached the medium, tracked by cache line.

use crate::format::{LINE_SIZE, PAGE, PAGE_SIZE};
use crate::media::{Frame, Media, PageBytes};
use crate::{Stat, Time};
use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Instant;

/// A write of fewer whole pages is likely to be read or written again, and stays in the cache.
const STREAMED_PAGES: usize = 4;

pub struct DirtyPage {
    /// Only the dirty lines mean anything.
    pub bytes: Frame,
    pub lines: u64,
}

impl DirtyPage {
    pub fn is_whole(&self) -> bool {
        self.lines == u64::MAX
    }

    /// The bytes of each run of dirty lines.
    pub fn runs(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let mut lines = self.lines;
        std::iter::from_fn(move || {
            let first = Some(lines.trailing_zeros()).filter(|_| lines != 0)?;
            let bytes = first as usize * LINE_SIZE
                ..(first + (lines >> first).trailing_ones()) as usize * LINE_SIZE;
            lines &= !lines_of(&bytes);
            Some(bytes)
        })
    }

    pub fn overlay(&self, page: &mut PageBytes) {
        self.runs().for_each(|run| page[run.clone()].copy_from_slice(&self.bytes[run]));
    }
}

/// A bit for each line that some bytes of a page touch.
pub fn lines_of(bytes: &Range<usize>) -> u64 {
    let (first, end) = (bytes.start / LINE_SIZE, bytes.end.div_ceil(LINE_SIZE));
    u64::MAX >> (64 - (end - first)) << first
}

pub struct Dirty {
    pub pages: BTreeMap<u64, DirtyPage>,
    /// The file's size and modification time, with these writes.
    pub size: u64,
    pub time: i64,
    /// Its place in the order of write-back.
    pub ticket: u64,
    pub since: Instant,
    /// Pages of the pool that are set aside for it.
    pub promised: u64,
    /// Bytes written, those that were overwritten included.
    pub written: u64,
    /// How many of its pages fill holes.
    pub added_pages: u64,
}

impl Dirty {
    #[inline]
    pub fn page(&self, index: u64) -> Option<&DirtyPage> {
        self.pages.get(&index)
    }

    /// Stores `data` in pages that are present. Lines that it covers in part must be valid.
    pub fn write(&mut self, media: &Media, offset: u64, data: &[u8]) {
        let first = offset.div_ceil(PAGE);
        let (head, rest) = data.split_at(data.len().min((first * PAGE - offset) as usize));
        let (whole, tail) = rest.as_chunks();
        if whole.len() < STREAMED_PAGES {
            return self.copy_in(offset, data);
        }
        let end = first + whole.len() as u64;
        self.copy_in(offset, head);
        self.copy_in(end * PAGE, tail);
        let frames = self.pages.range_mut(first..end).map(|(_, page)| {
            page.lines = u64::MAX;
            &mut page.bytes
        });
        media.fill_frames(frames.zip(whole));
    }

    /// The same, through the cache.
    pub fn copy_in(&mut self, offset: u64, mut data: &[u8]) {
        let (mut pages, mut start) =
            (self.pages.range_mut(offset / PAGE..), (offset % PAGE) as usize);
        while !data.is_empty()
            && let Some((_, page)) = pages.next()
        {
            let part;
            (part, data) = data.split_at(data.len().min(PAGE_SIZE - start));
            let within = start..start + part.len();
            page.lines |= lines_of(&within);
            page.bytes[within].copy_from_slice(part);
            start = 0;
        }
    }

    pub fn next_page(&self, index: u64) -> Option<u64> {
        self.pages.range(index..).next().map(|(&index, _)| index)
    }

    pub fn bytes(&self) -> u64 {
        self.pages.values().map(|page| u64::from(page.lines.count_ones()) * LINE_SIZE as u64).sum()
    }

    /// Makes `stat` say what it will after write-back.
    pub fn amend(&self, stat: &mut Stat) {
        stat.blocks += self.added_pages * (PAGE_SIZE as u64 / 512);
        (stat.size, stat.modified) = (self.size, Time::from_nanos(self.time));
        // Losing its last name is the one change that leaves a file's writes in the buffer.
        stat.changed =
            if stat.links == 0 { stat.changed.max(stat.modified) } else { stat.modified };
    }
}

/// What a file's own syncs have shown about buffering its writes.
#[derive(Clone, Copy, Default)]
pub enum SyncHistory {
    /// The habit of other files stands in.
    #[default]
    None,
    Pays,
    /// Buffering did not pay, as of then.
    Eager(Instant),
}

/// What the buffer knows about a file.
#[derive(Default)]
pub struct Buffered {
    pub dirty: Option<Dirty>,
    pub history: SyncHistory,
}

/// A copy of an inode is of what is durable, so it has nothing in the buffer.
impl Clone for Buffered {
    fn clone(&self) -> Self {
        Buffered::default()
    }
}
