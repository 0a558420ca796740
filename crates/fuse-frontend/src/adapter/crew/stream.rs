//! Lets `read` itself do the spinning while requests come without a pause.
//!
//! fuser retries a read that finds nothing, so on a non-blocking descriptor it spins. That picks a
//! request up about a microsecond sooner than polling and then reading. But this spin neither
//! yields nor ends. So it needs a core to itself, and another thread that watches and ends it.

use std::cell::Cell;

use nix::sys::resource::{UsageWho, getrusage};

use super::queue::Queue;

/// The spin outlasts a stream by up to two of the watcher's intervals, so a short burst gets none.
pub const STEADY_INTERVALS: u32 = 4;
/// Asking how often the thread was switched out is a system call, so it is done once in this many.
const REQUESTS_PER_CHECK: u32 = 64;
/// Timers and kernel workers take any core now and then.
const TOLERATED_SWITCHES: u64 = 8;

#[derive(Default)]
pub struct Stream {
    busy_intervals: u32,
}

impl Stream {
    pub fn is_steady(&self) -> bool {
        self.busy_intervals >= STEADY_INTERVALS
    }

    /// Counts one more busy interval.
    pub fn extend(&mut self, queue: &Queue) {
        self.busy_intervals = self.busy_intervals.saturating_add(1);
        if self.busy_intervals == STEADY_INTERVALS {
            queue.set_blocking(false);
        }
    }

    pub fn end(&mut self, queue: &Queue) {
        if self.is_steady() {
            queue.set_blocking(true);
        }
        self.busy_intervals = 0;
    }
}

/// Call after each request. Now and then it tells that this thread keeps handing its core over,
/// most likely to the caller, who would have to wait out a spin that does not yield.
pub fn finds_core_shared() -> bool {
    thread_local! {
        static REQUESTS: Cell<u32> = const { Cell::new(0) };
        static SWITCHES: Cell<u64> = const { Cell::new(0) };
    }
    REQUESTS.set((REQUESTS.get() + 1) % REQUESTS_PER_CHECK);
    REQUESTS.get() == 0
        && getrusage(UsageWho::RUSAGE_THREAD).map_or(true, |usage| {
            let switches = usage.involuntary_context_switches() as u64;
            switches.wrapping_sub(SWITCHES.replace(switches)) > TOLERATED_SWITCHES
        })
}
