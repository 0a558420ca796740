//! Entries that are encoded but in no log yet.

use super::Entry;
use super::Place;
use crate::format::{Epoch, Header, LINE_SIZE, Page, PageRecord, Pages};
use zerocopy::FromBytes;

/// One entry of a [`Draft`].
#[derive(Clone, Copy)]
pub struct Drafted {
    /// Which of the operation's logs it is for.
    pub target: u32,
    start: usize,
    pub lines: u8,
    /// Where it went, once it has been appended.
    pub place: Place,
}

#[derive(Default)]
pub struct Draft {
    bytes: Vec<u8>,
    used: usize,
    pub entries: Vec<Drafted>,
}

impl Draft {
    /// Appending fills in the rest of the header.
    #[inline(always)]
    pub fn push(&mut self, target: u32, epoch: Epoch, entry: Entry<'_>) {
        let (start, lines) = (self.used, entry.lines());
        self.used += lines * LINE_SIZE;
        if self.used > self.bytes.len() {
            self.bytes.resize(self.used.max(2 * self.bytes.len()), 0);
        }
        entry.encode_into(&mut self.bytes[start..self.used], epoch);
        self.entries.push(Drafted { target, start, lines: lines as u8, place: Place::default() });
    }

    #[inline]
    pub fn lines_mut(&mut self, drafted: Drafted) -> &mut [u8] {
        &mut self.bytes[drafted.start..][..usize::from(drafted.lines) * LINE_SIZE]
    }

    #[inline(always)]
    pub fn entry(&self, drafted: Drafted) -> Entry<'_> {
        Entry::from_lines(&self.bytes[drafted.start..]).expect("an entry decodes as it was encoded")
    }

    /// The first record for `page` after the first `skip` entries.
    pub fn record_of(&mut self, page: Page, skip: usize) -> Option<&mut PageRecord> {
        let start = self.entries[skip..].iter().find_map(|&drafted| {
            let Entry::Pages(_, records) = self.entry(drafted) else { return None };
            let position = records.iter().position(|record| record.page() == page)?;
            let fixed = size_of::<Header>() + size_of::<Pages>();
            Some(drafted.start + fixed + position * size_of::<PageRecord>())
        })?;
        Some(PageRecord::mut_from_prefix(&mut self.bytes[start..]).ok()?.0)
    }

    /// Keeps the first `entries`.
    #[inline]
    pub fn truncate(&mut self, entries: usize) {
        if let Some(first_dropped) = self.entries.get(entries) {
            self.used = first_dropped.start;
            self.entries.truncate(entries);
        }
    }

    /// How much memory it keeps for reuse.
    pub fn capacity(&self) -> usize {
        self.bytes.capacity()
    }
}
