//! Making DRAM as slow as persistent memory.

use std::io;
use std::str::FromStr;
use std::time::Duration;

/// The speed of an emulated medium, for [`PoolOptions::emulate`](crate::PoolOptions::emulate).
///
/// The default adds 200 ns to a write and shares 1 GB/s among all writers. It also parses from
/// `default`, `optane`, or nanoseconds and bytes per second such as `400:2G`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[must_use]
pub struct Emulation(pmfs_sim::Emulation);

impl Emulation {
    /// Like Optane: slower reads, writes in 256-byte lines, and less bandwidth past four writers.
    pub fn optane() -> Self {
        Self(pmfs_sim::Emulation::optane())
    }

    /// Sets the time added to each write.
    pub fn write_latency(mut self, latency: Duration) -> Self {
        self.0.write_latency = latency;
        self
    }

    /// Sets the write bandwidth that all threads share.
    pub fn write_bandwidth(mut self, bytes_per_second: u64) -> Self {
        self.0.write_bandwidth = bytes_per_second;
        self
    }

    pub(super) fn checked(self) -> io::Result<pmfs_sim::Emulation> {
        if self.0.write_bandwidth == 0 {
            let message =
                "an emulated write bandwidth of 0 would never write; give bytes per second";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        Ok(self.0)
    }
}

impl FromStr for Emulation {
    type Err = io::Error;

    fn from_str(text: &str) -> io::Result<Self> {
        text.parse()
            .map(Self)
            .map_err(|message| io::Error::new(io::ErrorKind::InvalidInput, message))
    }
}
