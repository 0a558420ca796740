//! Comparing two states of a pool, and making one out of the other: here, or in another pool.
//!
//! Inodes are known by number and generation, and are compared as they are, not by their history.

mod diff;
mod difference;
mod graft;
mod inbox;
mod receive;
mod restore;
mod send;
mod stream;

pub use diff::{Change, ChangeKind};
pub use receive::ReceiveReport;
pub use send::{SendOptions, SendReport};

use crate::error::{Errno, PoolError, refuse};
use crate::inode::Snapshot;
use crate::{Escaped, Pool};

/// Gets the bytes or the files that are done and expected, and returns false to cancel.
type Progress<'a> = &'a mut dyn FnMut(u64, u64) -> bool;

impl Pool {
    fn snapshot_named(&self, name: &[u8]) -> Result<Snapshot, PoolError> {
        let volume = self.engine().volume();
        volume.require_open().map_err(|errno| failed("use the pool", errno))?;
        match self.engine().cache().timeline().named(name) {
            Some(snapshot) => Ok(snapshot.clone()),
            None => refuse!(
                NotFound,
                "there is no snapshot \"{}\"; \"pmfs snapshot list\" shows them",
                Escaped(name)
            ),
        }
    }
}

fn failed(doing: &str, errno: Errno) -> PoolError {
    match errno {
        Errno::EBUSY => PoolError::io(
            format_args!("{doing} while a file that this would change is open or mapped"),
            errno,
        ),
        Errno::ESTALE => PoolError::io(
            format_args!("{doing}, since a snapshot that this needs has been deleted"),
            errno,
        ),
        Errno::EXDEV => PoolError::io(
            format_args!("{doing}, since a directory would move across a quota; lift that first"),
            errno,
        ),
        _ => PoolError::io(doing, errno),
    }
}
