//! Processors for which pmfs has no flush instruction: only `msync` makes a pool durable there.
#![allow(unsafe_code)]

use super::routine::{Code, Routine};
use std::sync::atomic::{self, Ordering};

pub const CAN_FLUSH: bool = false;

pub fn code(_: Routine) -> Option<Code> {
    None
}

pub unsafe fn flush(_: *const u8, _: usize) {}

pub fn evict<T: ?Sized>(_: &T) {}

pub fn fence() {
    atomic::fence(Ordering::SeqCst);
}

pub fn prefetch<T>(_: *const T) {}

pub fn prefetch_to_second_cache(_: *const u8) {}
