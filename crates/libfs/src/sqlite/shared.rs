//! What the kernel would keep for all the connections to one database.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use pmfs_core::Node;
use rusqlite::ffi;

use super::backend::Outcome;
use super::lock::DatabaseLock;
use super::wal_index::WalIndex;
use crate::File;
use crate::calls::ClaimDatabase;
use crate::connection::forks;
use crate::locks::Hold;

#[derive(Default)]
pub(super) struct Shared {
    pub lock: DatabaseLock,
    pub wal_index: WalIndex,
    /// Which process it belongs to: a forked child has a copy, but not the claim.
    forks: u64,
    /// Kept from the first lock to the last close, so that transactions make no system call.
    claim: OnceLock<Hold>,
    claiming: Mutex<()>,
}

impl Shared {
    /// Found by pool and inode, so that it holds across links and across registrations.
    pub fn of(file: &File) -> Arc<Shared> {
        static OPEN: Mutex<BTreeMap<(u64, Node), Weak<Shared>>> = Mutex::new(BTreeMap::new());
        let mut open = OPEN.lock();
        open.retain(|_, shared| shared.strong_count() > 0);
        let known = open.entry((file.route().id(), file.node())).or_default();
        known.upgrade().filter(|shared| shared.forks == forks()).unwrap_or_else(|| {
            let shared = Arc::new(Shared { forks: forks(), ..Shared::default() });
            *known = Arc::downgrade(&shared);
            shared
        })
    }

    /// Takes the database from other processes and from mounts, unless nobody can change it.
    pub fn claim(&self, file: &File) -> Outcome {
        if self.claim.get().is_some() {
            return if self.forks == forks() { Ok(()) } else { Err(ffi::SQLITE_BUSY) };
        }
        let _turn = self.claiming.lock();
        if self.claim.get().is_none() {
            match file.route().call(ClaimDatabase { file: file.opened() }) {
                Ok(number) => _ = number.map(|number| self.claim.set(Hold::new(file, number))),
                Err(pmfs_core::Errno(libc::EAGAIN)) => return Err(ffi::SQLITE_BUSY),
                Err(_) => return Err(ffi::SQLITE_IOERR_LOCK),
            }
        }
        Ok(())
    }
}
