//! How another process reaches the server of a mounted pool without going through the kernel.
//!
//! Programs use `pmfs::Pmfs::connect` or `pmfs run`: this crate promises no stable interface.
//!
//! 1. An ioctl on an open file or directory gives an [`Invitation`]. The kernel has checked the
//!    access by then, and tells the server who is asking.
//! 2. The client shows that on a Unix socket, and says what it wants: a [`Purpose`].
//! 3. Calls then go through a [`Channel`] in shared memory, which one thread of the server serves.
//!
//! The preloaded library is this crate alone. It may be called from a signal handler or from within
//! `malloc`, so nothing here allocates, takes a lock or uses `std`.

#![cfg_attr(not(test), no_std)]

pub mod channel;
pub mod fast;
pub mod handshake;
pub mod map;
#[cfg(can_preload)]
pub mod preload;
pub mod stats;
mod sys;

pub use channel::Channel;
pub use handshake::{Invitation, Key, Purpose, Socket};
pub use sys::{Errno, Plain, Result};

/// The library that `pmfs run` preloads. Empty where there is none for the platform.
#[cfg(feature = "library")]
pub static LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libpmfs-preload.so"));
