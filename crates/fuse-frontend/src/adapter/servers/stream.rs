//! Lets `read` itself do the spinning while requests come without a pause.
//!
//! fuser retries a read that finds nothing, so on a non-blocking descriptor it spins. That picks a
//! request up about a microsecond sooner than polling and then reading. But this spin neither
//! yields nor ends. So it needs a core to itself, and another thread that watches and ends it.

use std::cell::Cell;
use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};

use super::queue::Queue;

/// The spin outlasts a stream by up to two of the watcher's intervals, so a short burst gets none.
pub const STEADY_INTERVALS: u32 = 4;
/// In each interval. Even a caller that never rests loses a little time to the kernel's chores.
pub const TOLERATED_PAUSE: Duration = Duration::from_micros(400);
/// Asking how often the thread was switched out is a system call, so it is done once in this many.
const REQUESTS_PER_CHECK: u64 = 64;
/// Timers and kernel workers take any core now and then.
const TOLERATED_SWITCHES: u64 = 8;

#[derive(Default)]
pub struct Stream {
    intervals: u32,
    last_reply: Option<Instant>,
    /// How long an ordinary spin would have let the thread sleep in this interval.
    paused: Duration,
}

impl Stream {
    pub fn is_steady(&self) -> bool {
        self.intervals >= STEADY_INTERVALS
    }

    /// Call after each reply.
    pub fn has_paused(&mut self, now: Instant, spin: Duration) -> bool {
        let gap = now - self.last_reply.replace(now).unwrap_or(now);
        self.paused += gap.saturating_sub(spin);
        self.paused > TOLERATED_PAUSE
    }

    /// Counts one more interval with requests in it.
    pub fn extend(&mut self, queue: &Queue) {
        self.paused = Duration::ZERO;
        self.intervals = self.intervals.saturating_add(1);
        if self.intervals == STEADY_INTERVALS {
            queue.set_blocking(false);
        }
    }

    pub fn end(&mut self, queue: &Queue) {
        if self.is_steady() {
            queue.set_blocking(true);
        }
        self.intervals = 0;
    }
}

/// Call with the count of `requests` after each. Now and then it tells that this thread keeps handing
/// its core over, most likely to the caller, who would have to wait out a spin that does not yield.
pub fn finds_core_shared(requests: u64) -> bool {
    thread_local!(static SWITCHES: Cell<u64> = const { Cell::new(0) });
    requests.is_multiple_of(REQUESTS_PER_CHECK)
        && getrusage(UsageWho::RUSAGE_THREAD).map_or(true, |usage| {
            let switches = usage.involuntary_context_switches() as u64;
            switches.wrapping_sub(SWITCHES.replace(switches)) > TOLERATED_SWITCHES
        })
}
