//! What a server writes down for its successor, so that it can be killed at any instruction.
//!
//! What changes with each call lies in [`Table`]s of shared memory, and one store makes each change.
//! Descriptors, and whatever seldom changes, go to the [`Vault`]. Both outlive the process, and
//! neither outlives the machine: nothing here is flushed.

mod table;
pub mod ticket;
mod unsynced;
mod words;

use std::collections::HashSet;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicU64;

pub use table::{Row, Table};
use ticket::Tickets;
pub use unsynced::Unsynced;
pub use words::Words;

/// The kinds of thing in a [`Vault`]. Their numbers are part of what a successor must understand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shelf {
    /// The memory of the tables.
    Tables = 0,
    /// The socket that clients connect to.
    Listener = 1,
    /// Each connection, with its socket.
    Sessions = 2,
    /// The memory of each channel.
    Channels = 3,
    /// Files of the mount with a client's flock, by the number of its hold.
    Flocks = 4,
    /// Files of the mount with SQLite's lock, by their inodes.
    Databases = 5,
    /// The mount's connection to the kernel, and its state.
    Mount = 6,
    /// The pool's devices, with their locks.
    Devices = 7,
    /// The pool's own records.
    Pool = 8,
}

/// One thing on a [`Shelf`].
#[derive(Debug)]
pub struct Deposit {
    /// Tells it from the others there.
    pub key: u64,
    /// As they were put.
    pub bytes: Vec<u8>,
    /// Duplicates of those that were put.
    pub files: Vec<OwnedFd>,
}

/// Another process, which holds things for the server's successor.
pub trait Vault: Send + Sync {
    /// Replaces whatever has the key. It has arrived when this returns.
    fn put(&self, shelf: Shelf, key: u64, bytes: &[u8], files: &[BorrowedFd<'_>])
    -> io::Result<()>;

    /// Its files have been closed when this returns.
    fn remove(&self, shelf: Shelf, key: u64);

    /// Gives, once, what the shelf had when this server began. The vault still has it all.
    fn inherit(&self, shelf: Shelf) -> Vec<Deposit>;
}

/// Something in a vault, which is removed on drop.
pub struct Kept {
    vault: &'static dyn Vault,
    shelf: Shelf,
    key: u64,
}

impl Drop for Kept {
    fn drop(&mut self) {
        self.vault.remove(self.shelf, self.key);
    }
}

/// A process has one, for good.
pub struct Ledger {
    /// Where the rest goes.
    pub vault: &'static dyn Vault,
    /// The calls that are under way.
    pub tickets: Tickets,
    /// The files with writes in the buffer.
    pub unsynced: Unsynced,
    /// A word for each inode, by its number: what the kernel holds of it.
    pub inodes: Words,
    /// The files that are open on the mount.
    pub opens: Table,
    /// The names that the kernel has yet to drop.
    pub stale_names: Table,
    pub(crate) client_files: Table,
    pub(crate) client_locks: Table,
    /// See `Precedence`.
    pub(super) transaction: &'static AtomicU64,
    /// The sessions that were inherited and are not yet served.
    pub(super) sessions: parking_lot::Mutex<Vec<super::succession::SavedSession>>,
}

impl Ledger {
    /// Takes up the tables that the vault has, and makes the others.
    pub fn open(vault: &'static dyn Vault) -> io::Result<&'static Ledger> {
        let mut inherited = vault.inherit(Shelf::Tables);
        let mut words = |key: u64| {
            let found = inherited.iter_mut().find(|deposit| deposit.key == key);
            match found.and_then(|deposit| deposit.files.pop()) {
                Some(memory) => Words::over(memory.into()),
                None => {
                    let words = Words::new()?;
                    vault.put(Shelf::Tables, key, &[], &[words.memory()]).map(|()| words)
                }
            }
        };
        let ledger = Box::leak(Box::new(Ledger {
            vault,
            tickets: Tickets::new(words(0)?),
            unsynced: Unsynced::new(words(1)?),
            inodes: words(2)?,
            opens: Table::new(words(3)?, 2),
            stale_names: Table::new(words(4)?, 64),
            client_files: Table::new(words(5)?, 8),
            client_locks: Table::new(words(6)?, 8),
            transaction: words(7)?.get(0),
            sessions: super::succession::saved_sessions(vault)?.into(),
        }));
        ledger.tickets.inherit();
        Ok(ledger)
    }

    /// Puts something in the vault until the result is dropped.
    pub fn keep(
        &self,
        shelf: Shelf,
        key: u64,
        bytes: &[u8],
        files: &[BorrowedFd<'_>],
    ) -> io::Result<Kept> {
        self.vault.put(shelf, key, bytes, files).map(|()| self.adopt(shelf, key))
    }

    /// The same for something that is there already.
    pub fn adopt(&self, shelf: Shelf, key: u64) -> Kept {
        Kept { vault: self.vault, shelf, key }
    }

    /// The inodes that the predecessor's clients have pinned.
    pub fn pinned_by_clients(&self) -> HashSet<u64> {
        super::succession::pinned_inodes(self)
    }
}
