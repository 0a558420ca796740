//! Serves a pmfs pool as a mounted file system.
//!
//! The `pmfs-fuse` program mounts a pool for everyone. This library does the same for a pool that
//! a program has open, so that `ls`, `grep` and backups work on its live data:
//!
//! ```no_run
//! # fn main() -> std::io::Result<()> {
//! let fs = pmfs::Pmfs::open("/dev/shm/demo.pmfs")?;
//! let mount = pmfs_fuse::mount(&fs, "/mnt")?;
//!
//! fs.write("/greeting", b"hello")?;
//! assert_eq!(std::fs::read("/mnt/greeting")?, b"hello");
//!
//! std::fs::write("/mnt/answer", b"hi")?;
//! assert_eq!(fs.read("/answer")?, b"hi");
//! mount.unmount()
//! # }
//! ```

mod adapter;
pub mod control;
mod daemon;
mod embedded;
mod mount;
mod view;

#[doc(hidden)]
pub use daemon::{command, helper_command, main};
pub use embedded::{Mount, MountOptions, mount};
