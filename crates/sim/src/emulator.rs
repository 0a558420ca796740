//! Makes DRAM as slow as persistent memory.
//!
//! The medium is one queue, shared by all threads, that drains at the write bandwidth. A thread
//! joins it with what it has stored, at each fence and whenever it is a write-pending queue ahead.
//! Time that it spent storing counts towards its wait, so the emulator's own cost is not added.

use pmfs_core::{Barrier, Tap};
use std::cell::Cell;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// How far a thread's stores may run ahead of the medium.
const PENDING_BYTES: u64 = 32 << 10;

/// The medium that an [`Emulator`] imitates.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Emulation {
    /// From a store until the fence after it can return.
    pub write_latency: Duration,
    /// Bytes per second, for all threads together.
    pub write_bandwidth: u64,
    /// Added to each read of a page or less.
    pub read_latency: Duration,
    /// A store costs every whole unit of this size that it touches.
    pub write_granule: u64,
    /// With more writers than this, the bandwidth falls.
    pub best_writers: Option<usize>,
}

impl Default for Emulation {
    fn default() -> Self {
        Emulation {
            write_latency: Duration::from_nanos(200),
            write_bandwidth: 1_000_000_000,
            read_latency: Duration::ZERO,
            write_granule: 64,
            best_writers: None,
        }
    }
}

impl Emulation {
    /// One Optane DIMM, after the measurements of Yang et al. (FAST 2020).
    pub fn optane() -> Self {
        Emulation {
            write_latency: Duration::from_nanos(90),
            write_bandwidth: 2_300_000_000,
            read_latency: Duration::from_nanos(220),
            write_granule: 256,
            best_writers: Some(4),
        }
    }
}

impl FromStr for Emulation {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let default = Emulation::default();
        let (latency, write_bandwidth) = match text.split_once(':') {
            Some((latency, bandwidth)) => (latency, pmfs_core::parse_size(bandwidth)?),
            None if text.eq_ignore_ascii_case("default") => return Ok(default),
            None if text.eq_ignore_ascii_case("optane") => return Ok(Emulation::optane()),
            None => (text, default.write_bandwidth),
        };
        match latency.trim_end_matches("ns").parse() {
            Ok(nanos @ 50..=800) if write_bandwidth >= 1 << 20 => Ok(Emulation {
                write_latency: Duration::from_nanos(nanos),
                write_bandwidth,
                ..default
            }),
            _ => Err(format!(
                "cannot emulate {text:?}; give \"default\", \"optane\", or a latency of 50 to 800 ns \
                 and a bandwidth of 1M or more, such as \"400:2G\""
            )),
        }
    }
}

/// A [`Tap`] that delays its callers as an [`Emulation`] says.
#[derive(Debug)]
pub struct Emulator {
    medium: Emulation,
    origin: Instant,
    /// When the queue will be empty, in nanoseconds from `origin`.
    drained_at: AtomicU64,
    writers: AtomicUsize,
    bytes_written: AtomicU64,
}

/// A thread's stores that have not joined the queue yet.
#[derive(Clone, Copy, Default)]
struct Unbilled {
    bytes: u64,
    since: u64,
}

thread_local!(static UNBILLED: Cell<Unbilled> = const { Cell::new(Unbilled { bytes: 0, since: 0 }) });

impl Emulator {
    /// Starts with an idle medium.
    pub fn new(medium: Emulation) -> Arc<Emulator> {
        let (drained_at, writers, bytes_written) = Default::default();
        Arc::new(Emulator { medium, origin: Instant::now(), drained_at, writers, bytes_written })
    }

    /// What has reached the medium so far, in whole granules.
    pub fn bytes_written(&self) -> u64 {
        self.bytes_written.load(Relaxed)
    }

    fn now(&self) -> u64 {
        self.origin.elapsed().as_nanos() as u64
    }

    fn wait_until(&self, deadline: u64) {
        while let Some(left) = deadline.checked_sub(self.now()) {
            // A stalled writer would have a core of its own: let the others run.
            if left > 20_000 { std::thread::yield_now() } else { std::hint::spin_loop() }
        }
    }

    fn owe(&self, offset: u64, len: usize) {
        let granule = self.medium.write_granule.max(1);
        let mut unbilled = UNBILLED.get();
        if unbilled.bytes == 0 {
            unbilled.since = self.now();
        }
        unbilled.bytes +=
            (offset + len as u64).next_multiple_of(granule) - offset / granule * granule;
        UNBILLED.set(unbilled);
        if unbilled.bytes >= PENDING_BYTES {
            self.pay(Duration::ZERO);
        }
    }

    fn pay(&self, latency: Duration) {
        let Unbilled { bytes, since } = UNBILLED.take();
        if bytes == 0 {
            return self.wait_until(self.now() + latency.as_nanos() as u64);
        }
        self.bytes_written.fetch_add(bytes, Relaxed);
        let writers = self.writers.fetch_add(1, Relaxed) + 1;
        // Each writer too many costs a twelfth more, so sixteen get half the bandwidth of four.
        let excess = self.medium.best_writers.map_or(0, |best| writers.saturating_sub(best)) as u64;
        let cost = bytes * 1_000_000_000 / self.medium.write_bandwidth.max(1) * (12 + excess) / 12;
        let finish = |drained_at: u64| drained_at.max(since) + cost;
        let ahead = self.drained_at.fetch_update(Relaxed, Relaxed, |at| Some(finish(at)));
        self.wait_until(finish(ahead.unwrap_or_else(|at| at)) + latency.as_nanos() as u64);
        self.writers.fetch_sub(1, Relaxed);
    }
}

impl Tap for Emulator {
    fn store(&self, _: usize, offset: u64, bytes: &[u8], cached: bool) {
        if !cached {
            self.owe(offset, bytes.len());
        }
    }

    fn flush(&self, _: usize, offset: u64, len: usize, _: Barrier) {
        self.owe(offset, len);
    }

    fn fence(&self, _: Barrier) {
        self.pay(self.medium.write_latency);
    }

    fn load(&self, _: usize, _: u64, _: usize) {
        if !self.medium.read_latency.is_zero() {
            self.wait_until(self.now() + self.medium.read_latency.as_nanos() as u64);
        }
    }
}
