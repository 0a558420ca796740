//! The engine of pmfs. Programs use the `pmfs` crate: this one promises no stable interface.
//!
//! It speaks in inode numbers, and leaves paths to the library and the kernel's protocol to the
//! mount. Its modules are layers, declared here from the bottom up, and each imports only from those
//! before it. `docs/architecture.md` says what each is for.

mod error;

mod limits;

mod text;

mod os;

mod current;

mod time;

pub mod format;

mod node;

mod keeper;

mod media;

mod options;

mod volume;

mod sync;

mod log;

mod space;

mod inode;

mod recovery;

mod cache;

mod commit;

mod fs;

mod service;

mod pool;

/// The bytes of a closed pool, for fsck and for tests that damage them.
pub mod raw {
    pub use crate::current::Current;
    pub use crate::volume::{Layout, Volume, Zone};
}

/// The rule by which operations gather locks, for the test that checks it under every schedule.
pub mod locks {
    pub use crate::sync::lock_set::{Lock, LockSet};
}

pub use commit::{Notice, Watcher};
pub use error::{Errno, PoolError, PoolErrorKind, Result};
pub use format::PAGE_SIZE;
pub use fs::allocate::Allocate;
pub use fs::attributes::{SetAttributes, SetTime};
pub use fs::create::NewInode;
pub use fs::map::Sharing;
pub use fs::permission::Identity;
pub use fs::rename::Rename;
pub use fs::write::WriteFlags;
pub use fs::xattr::SetXattr;
pub use keeper::{Keeper, Legacy, RECORD_FORMAT, Receipt};
pub use limits::{MAX_FILE_SIZE, MAX_NAME, MAX_SYMLINK, MAX_XATTR_VALUE, SNAPSHOTS_DIR};
pub use media::{Backing, Barrier, Device, Durability, Memory, Placed, Plan, Routine, Tap, flush};
pub use node::{DirEntry, Kind, Node, Stat};
pub use options::{Atime, OpenOptions, Script};
pub use pool::{
    Borrowed, Borrower, Counters, Extent, Files, FormatOptions, Growth, Info, Mapping, MappingMut,
    MemberInfo, MemberName, Pool, RemirrorReport, ReplaceReport, Replacement, SnapshotHook, Space,
    Transaction, Usage, WritableMap,
};
pub use pool::{Change, ChangeKind, QuotaInfo, ReceiveReport, SendOptions, SendReport};
pub use service::defrag::DefragReport;
pub use service::scrub::{DamagedFile, ScrubReport};
pub use service::snapshot::SnapshotInfo;
pub use text::{Escaped, parse_size};
pub use time::Time;
pub use volume::{Protection, resolve_source};
