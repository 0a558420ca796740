//! A file system for persistent memory that runs inside your program.
//!
//! It reads like [`std::fs`], but reads and writes without entering the kernel, and every
//! operation is atomic and durable when it returns.
//!
//! ```
//! # fn main() -> std::io::Result<()> {
//! use pmfs::Pmfs;
//! use std::os::unix::fs::FileExt;
//!
//! fn main() -> std::io::Result<()> {
//!     let fs = Pmfs::create("/dev/shm/demo.pmfs", 1 << 30)?;
//!     fs.create_dir("/notes")?;
//!     fs.write("/notes/a", b"hello")?;
//!     let file = fs.create_file("/notes/b")?; // open to read and write
//!     file.write_all_at(b"x", 4096)?;
//!     fs.rename("/notes/b", "/notes/c")?;
//!     drop((file, fs));
//!
//!     let fs = Pmfs::open("/dev/shm/demo.pmfs")?; // Clone + Send + Sync
//!     assert_eq!(fs.read("/notes/a")?, b"hello");
//!     assert_eq!(fs.metadata("/notes/c")?.len(), 4097);
//!     let mut byte = [0];
//!     fs.open_file("/notes/c")?.read_exact_at(&mut byte, 4096)?;
//!     fs.remove_file("/notes/c")
//! }
//! # if std::fs::exists("/dev/shm/demo.pmfs")? {
//! #     eprintln!("NOT RUN: /dev/shm/demo.pmfs exists, and is not this test's to remove");
//! #     return Ok(());
//! # }
//! # let outcome = main();
//! # outcome.and(std::fs::remove_file("/dev/shm/demo.pmfs"))
//! # }
//! ```
//!
//! | To | See |
//! |---|---|
//! | make or open a pool | [`Pmfs::create`], [`Pmfs::open`], [`FormatOptions`], [`PoolOptions`] |
//! | share a mounted pool among processes | [`Pmfs::connect`], [`File::lock`] |
//! | work with files | [`Pmfs`], [`File`], [`OpenOptions`] |
//! | change many files at once | [`Pmfs::transaction`] |
//! | load and store directly | [`File::borrow_at`], [`File::map`], [`File::map_mut`] |
//! | look after a pool | [`Pmfs::create_snapshot`], [`Pmfs::scrub`], [`Pmfs::defrag`], [`Pmfs::info`], [`GrowOptions`] |
//! | share a pool, and back it up | [`Pmfs::set_quota`], [`Pmfs::send`], [`Pmfs::receive`], [`Pmfs::diff`], [`Pmfs::restore`] |
//! | test your recovery against power cuts | [`sim`] |
//! | keep SQLite databases in a pool | the `sqlite` module, behind the feature of that name |
//!
//! # Paths
//!
//! Paths name files in the pool, never on the host. Absolute symbolic links start at the pool's
//! root, and so do relative paths, except those of a handle from [`Pmfs::open_dir`]. Owners and
//! modes are enforced only on a connection: a program that can open the pool can reach all of it.
//!
//! # Errors
//!
//! A file operation fails with the [`raw_os_error`](std::io::Error::raw_os_error) that Linux gives.
//! A failure to format, open or grow a pool has a message that names the cause and the way out.

mod attributes;
mod calls;
mod connection;
mod contents;
mod context;
mod file;
#[doc(hidden)]
pub mod locks;
mod metadata;
mod names;
mod path;
mod pool;
mod read_dir;
mod route;
#[doc(hidden)]
pub mod server;
pub mod sim;
#[cfg(feature = "sqlite")]
pub mod sqlite;
mod target;
mod transaction;
mod xattr;

pub use attributes::FileTimes;
pub use file::{Borrowed, File, FileHandle, Map, MapMut, OpenOptions};
pub use metadata::{FileType, Metadata};
pub use pool::{
    Change, ChangeKind, Counters, DamagedFile, DefragReport, DeviceInfo, Durability, Emulation,
    FormatOptions, GrowOptions, Info, Pmfs, PoolOptions, Protection, Quota, ReceiveReport,
    RemirrorReport, ReplaceOptions, ReplaceReport, ScrubReport, SendOptions, SendReport, Snapshot,
    Space, Usage,
};
pub use read_dir::{DirEntry, ReadDir};
pub use std::fs::Permissions;
pub use target::{NoFollow, Target};
pub use transaction::Transaction;
pub use xattr::XattrMode;
