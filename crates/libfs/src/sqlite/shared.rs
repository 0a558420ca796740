//! What the kernel would keep for all the connections to one database.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use pmfs_core::Node;
use rusqlite::ffi;

use super::backend::Outcome;
use super::lock::DatabaseLock;
use super::wal_index::WalIndex;
use crate::claims::Claim;
use crate::{File, Pmfs};

#[derive(Default)]
pub(super) struct Shared {
    pub lock: DatabaseLock,
    pub wal_index: WalIndex,
    path: PathBuf,
    /// Kept from the first lock to the last close, so that transactions make no system call.
    claim: OnceLock<Arc<Claim>>,
    claiming: Mutex<()>,
}

impl Shared {
    /// Found by pool and inode, so that it holds across links and across registrations.
    pub fn of(file: &File, path: &Path) -> Arc<Shared> {
        static OPEN: Mutex<BTreeMap<(u64, Node), Weak<Shared>>> = Mutex::new(BTreeMap::new());
        let mut open = OPEN.lock();
        open.retain(|_, shared| shared.strong_count() > 0);
        let known = open.entry((file.context().id, file.node())).or_default();
        known.upgrade().unwrap_or_else(|| {
            let shared = Arc::new(Shared { path: path.to_owned(), ..Shared::default() });
            *known = Arc::downgrade(&shared);
            shared
        })
    }

    /// Takes the database from the pool's mounts, unless neither side can change it.
    pub fn claim(&self, fs: &Pmfs, file: &File) -> Outcome {
        if self.claim.get().is_some() || file.node().in_snapshot() || file.pool().is_read_only() {
            return Ok(());
        }
        let _turn = self.claiming.lock();
        if self.claim.get().is_none() {
            let claim = fs.claims().claim(file.node().ino, &self.path).ok_or(ffi::SQLITE_BUSY)?;
            self.claim.get_or_init(|| claim);
        }
        Ok(())
    }
}
