//! The mount, tested through the kernel. A test that needs something which the machine lacks,
//! such as `/dev/fuse` or root, says so on standard error.

#![allow(clippy::unwrap_used)]

#[macro_use]
mod rig;

mod connected;
mod control;
mod crashes;
mod daemon;
mod databases;
mod direct_io;
mod directories;
mod embedded;
mod files;
mod fstab;
mod helper;
mod like_ext4;
mod mapped_stores;
mod mapper;
mod permissions;
mod restarts;
mod space;
mod takeovers;
mod xattrs;
