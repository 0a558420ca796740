//! A clock and a scheduler that do the same in every run.

use pmfs_core::Script;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::Relaxed};

/// Each reading of its clock is a microsecond later, so that any two operations can be told apart.
/// Operations take the lanes in turn, as if each came from another thread.
#[derive(Debug)]
pub struct Metronome {
    nanos: AtomicI64,
    turn: AtomicUsize,
}

impl Metronome {
    /// Starts at so many nanoseconds since 1970.
    pub fn starting_at(nanos: i64) -> Arc<Metronome> {
        Arc::new(Metronome { nanos: nanos.into(), turn: 0.into() })
    }
}

impl Script for Metronome {
    fn now(&self) -> i64 {
        self.nanos.fetch_add(1000, Relaxed) + 1000
    }

    fn lane(&self) -> usize {
        self.turn.fetch_add(1, Relaxed)
    }
}
