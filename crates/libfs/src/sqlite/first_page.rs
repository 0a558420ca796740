//! A copy of the database's first page, as this connection last committed it.
//!
//! Each transaction reads that page's change counter, and each commit writes the page to raise it.
//! With a copy, the read need not fetch and verify a page, and the write is a few bytes that go
//! inline in the log. The copy counts only while the file is at the revision that the commit left,
//! so it is right whoever else writes.

use std::ops::Range;

use crate::File;
use crate::calls::Revision;

/// The counter and its duplicate both lie in the database header.
const HEADER: usize = 100;
/// The core folds a page that has this many inline writes, for which it must first read it.
/// Handing it the whole page instead is cheaper.
const HEADER_WRITES: u32 = 6;

#[derive(Default)]
pub(super) struct FirstPage {
    bytes: Vec<u8>,
    /// The file's revision at which it starts with `bytes`.
    revision: Option<u128>,
    /// `bytes` are in the open batch.
    is_pending: bool,
    header_writes: u32,
}

impl FirstPage {
    /// Fills `buf` from the copy, if it can.
    pub fn read(&self, file: &File, buf: &mut [u8], offset: u64) -> bool {
        let part = self.bytes.get(offset as usize..).and_then(|rest| rest.get(..buf.len()));
        part.filter(|_| self.is_current(file)).map(|part| buf.copy_from_slice(part)).is_some()
    }

    pub fn begin_batch(&mut self) {
        self.is_pending = false;
    }

    /// Notes that the open batch replaces the page, and returns the part that must be written.
    pub fn replace(&mut self, file: &File, page: &[u8]) -> Range<usize> {
        let header_suffices = self.header_writes < HEADER_WRITES
            && page.len() > HEADER
            && self.is_current(file)
            && self.bytes[HEADER.min(self.bytes.len())..] == page[HEADER..];
        (self.revision, self.is_pending) = (None, true);
        if header_suffices {
            let start =
                self.bytes.iter().zip(&page[..HEADER]).take_while(|(old, new)| old == new).count();
            self.bytes[..HEADER].copy_from_slice(&page[..HEADER]);
            self.header_writes += 1;
            start..HEADER
        } else {
            page.clone_into(&mut self.bytes);
            self.header_writes = 0;
            0..page.len()
        }
    }

    pub fn committed(&mut self, file: &File) {
        self.revision = self.is_pending.then(|| revision(file)).flatten();
    }

    fn is_current(&self, file: &File) -> bool {
        self.revision.is_some() && self.revision == revision(file)
    }
}

fn revision(file: &File) -> Option<u128> {
    file.route().call(Revision { file: file.opened() }).ok()?
}
