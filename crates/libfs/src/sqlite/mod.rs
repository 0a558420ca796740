//! SQLite databases in a pool, with no system call on their I/O path.
//!
//! ```
//! # let dir = tempfile::tempdir_in("/dev/shm")?;
//! # let fs = pmfs::Pmfs::create(dir.path().join("pool"), 64 << 20)?;
//! let vfs = pmfs::sqlite::Vfs::register(&fs)?;
//! let db = vfs.open("/shop.db")?; // a rusqlite::Connection
//! db.execute_batch("CREATE TABLE stock (item TEXT, count INTEGER)")?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A commit is one atomic write and needs no rollback journal, provided that SQLite was built for
//! it. Only the application can arrange that, in its own `.cargo/config.toml`:
//!
//! ```toml
//! [env]
//! LIBSQLITE3_FLAGS = "-DSQLITE_ENABLE_BATCH_ATOMIC_WRITE"
//! ```
//!
//! Locks and the WAL index are kept in this process. A database is therefore used either through
//! one process's VFS or through a mount of the same pool: whoever comes second gets `SQLITE_BUSY`.

mod backend;
mod batch;
mod first_page;
mod io_methods;
mod lock;
mod open_file;
mod pragma;
mod registration;
mod shared;
mod side_files;
mod wal_index;

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub use rusqlite;
use rusqlite::{Connection, OpenFlags};

use crate::Pmfs;
use backend::Backend;

/// A pool, registered with SQLite as a virtual file system.
///
/// It stays registered, and the pool open, until it and all its connections have been dropped.
#[derive(Clone)]
pub struct Vfs(Arc<Backend>);

/// What the connections of a [`Vfs`] have done since it was registered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Commits that were one atomic write.
    pub batch_commits: u64,
    /// Writes to rollback journals.
    pub journal_writes: u64,
}

impl Vfs {
    /// Registers `fs` under a new [name](Self::name). SQLite's default VFS stays as it is.
    pub fn register(fs: &Pmfs) -> rusqlite::Result<Vfs> {
        registration::register(fs).map(Vfs)
    }

    /// Opens the database at `path` in the pool, creating it if need be.
    pub fn open(&self, path: impl AsRef<Path>) -> rusqlite::Result<Connection> {
        self.open_with_flags(path, OpenFlags::default())
    }

    /// Opens a database with SQLite's open flags.
    pub fn open_with_flags(
        &self,
        path: impl AsRef<Path>,
        flags: OpenFlags,
    ) -> rusqlite::Result<Connection> {
        Connection::open_with_flags_and_vfs(path, flags, self.name())
    }

    /// The name to give to `sqlite3_open_v2`, or as `vfs=` in a URI.
    pub fn name(&self) -> &str {
        self.0.registration.name()
    }

    /// Whether this build of SQLite can commit without a rollback journal.
    ///
    /// It still uses one for the first commit to an empty database, for a transaction that outgrows
    /// the page cache, and for one that changes several attached databases.
    pub fn is_batching(&self) -> bool {
        self.0.batching
    }

    /// How commits have been made so far.
    pub fn counters(&self) -> Counters {
        Counters {
            batch_commits: self.0.batch_commits.load(Relaxed),
            journal_writes: self.0.journal_writes.load(Relaxed),
        }
    }
}

impl fmt::Debug for Vfs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Vfs")
            .field("name", &self.name())
            .field("batching", &self.is_batching())
            .finish()
    }
}
