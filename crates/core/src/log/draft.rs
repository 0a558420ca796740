//! Entries that are encoded but in no log yet.

use super::{Entry, InlineScratch, Place, entry};
use crate::format::{Epoch, LINE_SIZE, MAX_ENTRY_BYTES, SetXattr};
use crate::media::Aligned;
use smallvec::SmallVec;

/// One entry of a [`Draft`].
#[derive(Clone, Copy)]
pub struct Drafted {
    /// Which of the operation's logs it is for.
    pub target: u32,
    pub(super) first_line: u32,
    pub lines: u8,
    /// Where it went, once it has been appended.
    pub place: Place,
}

/// The entries of one operation, in order.
pub trait Entries {
    fn len(&self) -> usize;

    fn drafted(&self, index: usize) -> Drafted;

    fn entry(&self, index: usize) -> Entry<'_>;

    /// An entry's lines. If it has none of its own, they are made in `spare`.
    fn encoded<'l>(&'l mut self, index: usize, spare: &'l mut Lines) -> &'l mut [u8];

    fn set_place(&mut self, index: usize, place: Place);
}

/// Room for a [`Single`] entry.
pub type Lines = Aligned<InlineScratch>;

/// One page, or one inline write, for the operation's only log.
pub struct Single<'e> {
    entry: Entry<'e>,
    place: Place,
}

impl<'e> From<Entry<'e>> for Single<'e> {
    #[inline(always)]
    fn from(entry: Entry<'e>) -> Single<'e> {
        Single { entry, place: Place::default() }
    }
}

impl Entries for Single<'_> {
    #[inline(always)]
    fn len(&self) -> usize {
        1
    }

    #[inline(always)]
    fn drafted(&self, _: usize) -> Drafted {
        Drafted { target: 0, first_line: 0, lines: self.entry.lines() as u8, place: self.place }
    }

    #[inline(always)]
    fn entry(&self, _: usize) -> Entry<'_> {
        self.entry
    }

    #[inline(always)]
    fn encoded<'l>(&'l mut self, _: usize, spare: &'l mut Lines) -> &'l mut [u8] {
        let lines = &mut spare.0[..self.entry.lines() * LINE_SIZE];
        lines.rchunks_exact_mut(LINE_SIZE).take(1).for_each(|last| last.fill(0));
        self.entry.encode_into(lines, Epoch(0));
        lines
    }

    #[inline(always)]
    fn set_place(&mut self, _: usize, place: Place) {
        self.place = place;
    }
}

impl Entries for Draft {
    #[inline(always)]
    fn len(&self) -> usize {
        self.entries.len()
    }

    #[inline(always)]
    fn drafted(&self, index: usize) -> Drafted {
        self.entries[index]
    }

    #[inline(always)]
    fn entry(&self, index: usize) -> Entry<'_> {
        Entry::from_lines(self.lines[self.entries[index].first_line as usize..].as_flattened())
            .expect("an entry decodes as it was encoded")
    }

    #[inline(always)]
    fn encoded<'l>(&'l mut self, index: usize, _: &'l mut Lines) -> &'l mut [u8] {
        self.lines_mut(self.entries[index])
    }

    #[inline(always)]
    fn set_place(&mut self, index: usize, place: Place) {
        self.entries[index].place = place;
    }
}

/// Any number of entries. Those of a common operation need no allocation.
#[derive(Default)]
pub struct Draft {
    lines: SmallVec<[[u8; LINE_SIZE]; 8]>,
    pub entries: SmallVec<[Drafted; 8]>,
}

impl Draft {
    /// Appending fills in the rest of the header.
    #[inline(always)]
    pub fn push(&mut self, target: u32, epoch: Epoch, entry: Entry<'_>) {
        let (first, lines) = (self.lines.len(), entry.lines());
        for _ in 0..lines {
            self.lines.push([0; LINE_SIZE]);
        }
        entry.encode_into(self.lines[first..].as_flattened_mut(), epoch);
        let (first_line, lines) = (first as u32, lines as u8);
        self.entries.push(Drafted { target, first_line, lines, place: Place::default() });
    }

    /// The same for an entry that lies at `place` in the log that this draft is to replace.
    pub fn push_from(&mut self, place: Place, epoch: Epoch, entry: Entry<'_>) {
        self.push(0, epoch, entry);
        self.set_place(self.len() - 1, place);
    }

    /// For reading only: `entries` lie in `lines` as they are in a log.
    pub(super) fn of_listed(lines: &[u8], entries: SmallVec<[Drafted; 8]>) -> Draft {
        Draft { lines: SmallVec::from_slice(lines.as_chunks().0), entries }
    }

    /// Each entry from the one at `first` on, with its place and epoch.
    pub fn iter_from(&self, first: usize) -> impl Iterator<Item = (Place, Epoch, Entry<'_>)> {
        (first..self.len()).map(|index| {
            let line = &self.lines[self.entries[index].first_line as usize..];
            let (header, _) = entry::split(line.as_flattened()).expect("it has been encoded");
            (self.entries[index].place, Epoch(header.epoch.get()), self.entry(index))
        })
    }

    pub fn lines(&self) -> usize {
        self.lines.len()
    }

    /// As many entries as the value needs.
    pub fn push_xattr(&mut self, target: u32, epoch: Epoch, name: &[u8], value: &[u8], time: i64) {
        for offset in (0..value.len().max(1)).step_by(MAX_ENTRY_BYTES) {
            let name_len = name.len() as u8;
            let set = SetXattr { time: time.into(), offset: (offset as u32).into(), name_len };
            let part = &value[offset..value.len().min(offset + MAX_ENTRY_BYTES)];
            self.push(target, epoch, Entry::SetXattr(&set, name, part));
        }
    }

    #[inline(always)]
    pub fn lines_mut(&mut self, drafted: Drafted) -> &mut [u8] {
        self.lines[drafted.first_line as usize..][..drafted.lines.into()].as_flattened_mut()
    }

    /// Keeps the first `entries`.
    #[inline]
    pub fn truncate(&mut self, entries: usize) {
        if let Some(first_dropped) = self.entries.get(entries) {
            self.lines.truncate(first_dropped.first_line as usize);
            self.entries.truncate(entries);
        }
    }
}
