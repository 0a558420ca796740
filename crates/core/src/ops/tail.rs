//! A copy of the bytes that a lane last wrote, one after the other, to one page of one file.
//!
//! Small appends end in their page being folded. Reading them back from the log for that, and
//! checking each, would add a fifth to their cost.

use super::Piece;
use crate::format::PAGE;
use crate::log::Log;
use crate::media::PageBytes;

#[derive(Default)]
pub struct Tail {
    /// That of the file's log after the last of them. Any later change makes the copy useless.
    revision: u128,
    /// Where they start in the file.
    offset: u64,
    bytes: Vec<u8>,
}

impl Tail {
    /// Notes a write that took its file's log from the revision `before` to `after`.
    #[inline]
    pub fn note(&mut self, [before, after]: [u128; 2], offset: u64, bytes: &[u8]) {
        let last_page = (offset + bytes.len() as u64) / PAGE * PAGE;
        let start = offset.max(last_page);
        let follows = before == self.revision
            && offset > last_page
            && offset == self.offset + self.bytes.len() as u64;
        if !follows {
            self.offset = start;
            self.bytes.clear();
        }
        self.revision = after;
        self.bytes.extend_from_slice(&bytes[(start - offset) as usize..]);
    }

    /// Whether it has all of a page up to `end`, in the file with this log.
    #[inline]
    pub fn fills_page(&self, log: &Log, end: u64) -> bool {
        self.on_page(log, end / PAGE)
            .is_some_and(|piece| piece.start == 0 && piece.end() as u64 == end % PAGE)
    }

    /// Lends the page that `last` completes. It does not keep `last`, as the write may yet fail.
    #[inline]
    pub fn with_last<R>(&mut self, last: &[u8], look: impl FnOnce(&PageBytes) -> R) -> R {
        let len = self.bytes.len();
        self.bytes.extend_from_slice(last);
        let outcome = look(self.bytes[..].try_into().expect("they add up to a page"));
        self.bytes.truncate(len);
        outcome
    }

    /// What it has of the page at `index` of the file with this log.
    pub fn on_page(&self, log: &Log, index: u64) -> Option<Piece<'_>> {
        let piece = Piece { start: (self.offset % PAGE) as usize, bytes: &self.bytes };
        (self.revision == log.revision() && self.offset / PAGE == index).then_some(piece)
    }
}
