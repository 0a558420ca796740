//! A copy of the bytes that a lane last wrote, one after the other, to one page of one file.
//!
//! Small appends end in their page being folded. Reading them back from the log for that, and
//! checking each, would add a fifth to their cost.

use crate::format::PAGE;
use crate::log::Log;

#[derive(Default)]
pub struct AppendCache {
    /// That of the file's log after the last of them. Any later change makes the copy useless.
    revision: u128,
    /// Where they start in the file.
    offset: u64,
    bytes: Vec<u8>,
}

impl AppendCache {
    /// Notes the write that brought its file's log to the revision `after`; from `before`, if
    /// nothing else came between. It lies within one page.
    #[inline]
    pub fn note(&mut self, before: Option<u128>, after: u128, offset: u64, bytes: &[u8]) {
        let follows = before == Some(self.revision)
            && !offset.is_multiple_of(PAGE)
            && offset == self.offset + self.bytes.len() as u64;
        if !follows {
            self.offset = offset;
            self.bytes.clear();
        }
        self.revision = after;
        self.bytes.extend_from_slice(bytes);
    }

    /// Where in the page at `index` of the file with this log its bytes start, if they lie there.
    #[inline]
    pub fn on_page(&self, log: &Log, index: u64) -> Option<(usize, &[u8])> {
        let is_there = self.offset / PAGE == index && self.revision == log.revision();
        is_there.then_some(((self.offset % PAGE) as usize, &self.bytes))
    }
}
