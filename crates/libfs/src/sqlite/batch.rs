//! Gathers the pages of a commit, to write them as one operation.

use pmfs_core::Result;

use crate::File;
use crate::calls::{Bulk, WriteBatch};

/// The memory kept from one commit to the next, so that small ones allocate nothing.
const KEPT_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Batch {
    open: bool,
    bytes: Vec<u8>,
    /// The offset and length of each.
    writes: Vec<[[u8; 8]; 2]>,
}

impl Batch {
    pub fn begin(&mut self) {
        self.open = true;
    }

    pub fn is_open(&self) -> bool {
        self.open
    }

    pub fn add(&mut self, offset: u64, data: &[u8]) {
        self.bytes.extend_from_slice(data);
        self.writes.push([offset, data.len() as u64].map(u64::to_ne_bytes));
    }

    pub fn commit(&mut self, file: &File) -> Result<()> {
        self.bytes.extend_from_slice(self.writes.as_flattened().as_flattened());
        let write = WriteBatch { file: file.opened(), count: self.writes.len() };
        let outcome = file.route().transfer(write, &mut Bulk::from(&self.bytes));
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
