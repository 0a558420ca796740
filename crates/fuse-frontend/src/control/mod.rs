//! Manages a mounted pool: the channel between the `pmfs` command and the daemon.
//!
//! The channel is an ioctl on the mount's root directory, so it needs no socket, works in every
//! mount namespace that sees the mount, and tells the daemon who is calling. The reports are
//! `pmfs-core`'s own types and change with that crate's version.

mod backups;
mod client;
mod devices;
mod job;
mod protocol;
mod restarts;
mod server;

pub use client::Control;
pub use protocol::ServerStatus;
pub(crate) use restarts::Restarts;
pub(crate) use server::Server;
