//! Gathers the pages of a commit, to write them as one operation.

use std::ops::Range;

use pmfs_core::Result;
use smallvec::SmallVec;

use crate::File;

/// The memory kept from one commit to the next, so that small ones allocate nothing.
const KEPT_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Batch {
    open: bool,
    bytes: Vec<u8>,
    /// Offsets in the file, and ranges of `bytes`.
    writes: Vec<(u64, Range<usize>)>,
}

impl Batch {
    pub fn begin(&mut self) {
        self.open = true;
    }

    pub fn is_open(&self) -> bool {
        self.open
    }

    pub fn add(&mut self, offset: u64, data: &[u8]) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(data);
        self.writes.push((offset, start..self.bytes.len()));
    }

    pub fn commit(&mut self, file: &File) -> Result<()> {
        let writes: SmallVec<[_; 32]> = self
            .writes
            .iter()
            .map(|(offset, range)| (*offset, &self.bytes[range.clone()]))
            .collect();
        let outcome = file.pool().write_batch(file.writable()?, &writes, None);
        drop(writes);
        self.end();
        outcome
    }

    pub fn end(&mut self) {
        self.open = false;
        self.writes.clear();
        self.bytes.clear();
        self.bytes.shrink_to(KEPT_BYTES);
    }
}
