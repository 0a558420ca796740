//! What outlives the process that has a pool open, so that another can take its place.

use crate::error::Result;
use crate::node::Node;
use std::fmt::Debug;
use std::fs::File;
use std::ops::Range;
use std::path::PathBuf;

/// The version of the records that [`Keeper::keep`] gets. A successor must have the same.
pub const RECORD_FORMAT: u32 = 1;

/// Holds the pool's locks and a few records in another process.
pub trait Keeper: Send + Sync + Debug {
    /// The commit that makes a caller's operation happen is about to start, on this thread.
    /// Housekeeping, and writes that only enter the buffer, give no receipt.
    fn committing(&self, receipt: Receipt);

    /// A write is about to enter the buffer, on this thread. If it is an append, it will lie there.
    fn buffering(&self, _file: Node, _appended: Option<Range<u64>>) {}

    /// The buffer has nothing of a file any more.
    fn drained(&self, _ino: u64) {}

    /// Keeps or forgets a record. That has happened when it returns.
    fn keep(&self, key: u64, record: Option<&[u8]>) -> Result<()>;

    /// Replaces the paths that a successor opens, and the descriptors that it inherits.
    fn hold(&self, paths: &[PathBuf], files: &[&File]) -> Result<()>;

    /// What a predecessor has left, if there was one. None of its threads may still run.
    fn legacy(&self) -> Option<Legacy>;

    /// Whether somebody still uses an inode, which must then stay although it has no name.
    fn is_pinned(&self, ino: u64) -> bool;

    /// Offers a successor, once and before it writes, the fate of its predecessor's receipts.
    fn settle(&self, took_effect: &dyn Fn(Receipt) -> bool);
}

/// What a [`Keeper`] was last given.
#[derive(Debug)]
pub struct Legacy {
    /// The descriptors.
    pub locks: Vec<File>,
    /// The records, with their keys.
    pub records: Vec<(u64, Vec<u8>)>,
}

/// Names a commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    /// Never zero.
    pub stamp: u64,
    /// The number of the inode that it creates; or else the size that the first inode that it
    /// changes had before, which is where an append starts.
    pub outcome: u64,
}
