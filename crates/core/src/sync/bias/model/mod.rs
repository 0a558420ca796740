//! The lock under loom, which tries the schedules and the stale loads that the memory model allows.
//!
//! These are the lock's own source files, compiled a second time on top of another `sys`.
#![allow(clippy::duplicate_mod)]

#[path = "../raw.rs"]
#[expect(dead_code, reason = "hints have no bearing on what the lock guarantees")]
mod raw;
mod sys;
mod tests;
#[path = "../thread_id.rs"]
mod thread_id;
