//! The lock under loom, which tries the schedules and the stale loads that the memory model allows.
//!
//! These are the lock's own source files, compiled a second time on top of another `sys`.
#![allow(clippy::duplicate_mod)]

#[path = "../raw.rs"]
mod raw;
#[path = "../seat.rs"]
mod seat;
mod sys;
mod tests;
