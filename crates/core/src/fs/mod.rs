//! The rules of the file operations. Each locks, checks, stages entries and publishes them.

mod acl;
pub mod allocate;
pub mod attributes;
pub mod buffer;
pub mod create;
pub mod graft;
pub mod map;
pub mod names;
mod op;
pub mod permission;
mod placement;
pub mod quota;
mod read;
pub mod reflink;
pub mod rename;
pub mod reserve;
pub mod small_write;
mod transaction;
pub mod write;
mod writer;
pub mod xattr;

pub use op::{Op, Shortage, Tries};
pub use read::Contents;
pub use transaction::Steps;
pub use writer::{Piece, Writer};

use crate::commit::Store;
use buffer::Buffer;
use map::Lease;
use parking_lot::{Mutex, MutexGuard};

/// A store, and what files have beyond their logs.
pub struct Fs {
    store: Store,
    buffer: Option<Buffer>,
    /// Writable maps, whose stores no snapshot could freeze. One is added only under a lane.
    leases: Mutex<Vec<Lease>>,
}

impl Fs {
    pub fn new(store: Store, buffer: Option<u64>) -> Fs {
        Fs { store, buffer: buffer.map(Buffer::new), leases: Mutex::default() }
    }

    #[inline(always)]
    pub fn store(&self) -> &Store {
        &self.store
    }

    #[inline(always)]
    pub fn buffer(&self) -> Option<&Buffer> {
        self.buffer.as_ref()
    }

    pub fn leases(&self) -> MutexGuard<'_, Vec<Lease>> {
        self.leases.lock()
    }
}
