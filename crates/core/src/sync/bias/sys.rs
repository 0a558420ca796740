//! What the lock is built from. `model/sys` has a stand-in for each of these names.

pub use crate::os::{barrier_on_all_threads, coarse_time, has_barrier};
pub use crossbeam_utils::Backoff;
pub use parking_lot::RawRwLock as Ordinary;
pub use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU16, AtomicUsize, compiler_fence, fence};
pub(super) use std::thread_local;

/// The turns in a row that earn the bias.
pub const STREAK: u16 = 1024;
