//! The engine of pmfs. Programs use the `pmfs` crate: this one promises no stable interface.
//!
//! It speaks in inode numbers, and leaves paths to the library and the kernel's protocol to the
//! mount. From the top, its layers are:
//!
//! | Layer | Modules |
//! |---|---|
//! | Operations | `pool`, `files`, `ops`, `transaction`, `snapshot`, `map`, `buffer`, `scrub` |
//! | Commit | `commit`, `locks`, `bias`, `catalog`, `clean`, `recovery` |
//! | Indexes | `index`, `table`, `load`, `space` |
//! | Logs | `log` |
//! | Format | `format`, `volume` |
//! | Media | `media` |

mod bias;
mod buffer;
mod catalog;
mod clean;
mod commit;
mod engine;
mod error;
mod faults;
mod files;
pub mod format;
mod index;
mod limits;
mod load;
pub mod locks;
mod log;
mod map;
mod media;
mod node;
mod ops;
mod os;
mod pool;
mod recovery;
mod scrub;
mod snapshot;
mod space;
mod table;
mod text;
mod time;
mod transaction;
mod volume;

/// The bytes of a closed pool, for fsck and for tests that damage them.
pub mod raw {
    pub use crate::volume::{Layout, Volume, Zone};
}

pub use commit::{Change, ignore_changes_from_this_thread};
pub use error::{Errno, PoolError, PoolErrorKind, Result};
pub use files::Files;
pub use format::PAGE_SIZE;
pub use limits::{MAX_FILE_SIZE, MAX_NAME, MAX_SYMLINK, MAX_XATTR_VALUE, SNAPSHOTS_DIR};
pub use map::{Borrowed, Extent, Mapping, MappingMut};
pub use media::{Backing, Barrier, Device, Durability, Emulation, Emulator, Memory, Routine, Tap};
pub use node::{DirEntry, Kind, Node, Stat};
pub use ops::{Allocate, NewInode, Rename, SetAttributes, SetTime, SetXattr, WriteFlags};
pub use pool::{
    Atime, Counters, FormatOptions, Growth, Info, MemberInfo, OpenOptions, Pool, SnapshotHook,
    Space, Usage,
};
pub use scrub::{DamagedFile, ScrubReport};
pub use snapshot::SnapshotInfo;
pub use text::{Escaped, parse_size};
pub use time::Time;
pub use transaction::Transaction;
pub use volume::Protection;
