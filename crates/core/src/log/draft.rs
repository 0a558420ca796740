//! Entries that are encoded but in no log yet.

use super::Entry;
use super::Place;
use crate::format::{Epoch, Header, LINE_SIZE};
use zerocopy::IntoBytes;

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
    pub entries: Vec<Drafted>,
}

impl Draft {
    /// Appending fills in the rest of the header.
    #[inline(always)]
    pub fn push(&mut self, target: u32, epoch: Epoch, entry: Entry<'_>) {
        let (kind, pieces) = entry.encode();
        let len = (pieces[0].len() + pieces[1].len() + pieces[2].len()) as u16;
        let header = Header {
            check: 0.into(),
            stamp: 0.into(),
            epoch: epoch.0.into(),
            kind,
            flags: 0,
            len: len.into(),
        };
        let (start, lines) = (self.bytes.len(), header.lines());
        self.bytes.reserve(lines * LINE_SIZE + LINE_SIZE);
        self.bytes.extend_from_slice(header.as_bytes());
        for piece in pieces {
            self.bytes.extend_from_slice(piece);
        }
        // A fixed length compiles to a store or two, where the exact padding would be a call.
        self.bytes.extend_from_slice(&[0; LINE_SIZE]);
        self.bytes.truncate(start + lines * LINE_SIZE);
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

    /// Keeps the first `entries`.
    #[inline]
    pub fn truncate(&mut self, entries: usize) {
        if let Some(first_dropped) = self.entries.get(entries) {
            self.bytes.truncate(first_dropped.start);
            self.entries.truncate(entries);
        }
    }

    /// How much memory it keeps for reuse.
    pub fn capacity(&self) -> usize {
        self.bytes.capacity()
    }
}
