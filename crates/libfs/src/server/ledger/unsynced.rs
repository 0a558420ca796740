//! The files with writes in the buffer, which a crash loses. The next sync of each must say so.

use std::collections::HashMap;

use parking_lot::{Mutex, RwLock};
use pmfs_core::{Errno, Files, Node, Pool, Result};

use super::{Row, Table, Words};

/// By their inode numbers.
pub struct Unsynced {
    table: Table,
    buffered: Mutex<HashMap<u64, Row>>,
    /// What an earlier server had buffered when it died.
    lost: RwLock<HashMap<u64, Row>>,
}

fn node_in(row: &Row) -> Node {
    let [ino, generation] = row.values();
    Node { ino, generation }
}

impl Unsynced {
    pub(super) fn new(words: Words) -> Unsynced {
        let (buffered, lost) = Default::default();
        Unsynced { table: Table::new(words, 2), buffered, lost }
    }

    /// Comes before a write enters the buffer.
    pub fn add(&'static self, node: Node) {
        let new = || self.table.add(&[node.ino, node.generation]);
        self.buffered.lock().entry(node.ino).or_insert_with(new);
    }

    /// The buffer has nothing of the file any more.
    pub fn remove(&self, ino: u64) {
        self.buffered.lock().remove(&ino);
    }

    /// Takes what the predecessor had for lost. Returns how many files that is.
    pub fn inherit(&'static self, pool: &Pool) -> usize {
        let exists = |row: &Row| pool.stat(node_in(row)) != Err(Errno(libc::ESTALE));
        let rows = self.table.inherit().into_iter().filter(exists);
        let mut lost = self.lost.write();
        lost.extend(rows.map(|row| (row.get(0), row)));
        lost.len()
    }

    /// Whether the file, or an earlier one with its number, has a loss to report.
    #[inline]
    pub fn has_loss(&self, ino: u64) -> bool {
        let lost = self.lost.read();
        !lost.is_empty() && lost.contains_key(&ino)
    }

    /// Fails with `EIO`, once, if the file has lost writes.
    pub fn report_loss(&self, pool: &Pool, ino: u64) -> Result<()> {
        let row = self.has_loss(ino).then(|| self.lost.write().remove(&ino)).flatten();
        match row {
            Some(row) if pool.stat(node_in(&row)).is_ok() => Err(Errno(libc::EIO)),
            _ => Ok(()),
        }
    }
}
