//! Which of a machine's devices a pool lies on.

use std::sync::{Arc, Mutex};

use pmfs_core::{Barrier, Device, OpenOptions, Pool, PoolError, Tap};
use pmfs_sim::Recording;

use super::rig::Context;

/// For each member, the machine's number for its device; `None` if it is missing.
#[derive(Clone, Debug, PartialEq)]
pub struct Members(pub Vec<Option<usize>>);

impl Members {
    pub fn first(count: usize) -> Members {
        Members((0..count).map(Some).collect())
    }

    pub fn among(&self, all: &[Device]) -> Vec<Device> {
        self.0.iter().flatten().map(|&number| all[number].clone()).collect()
    }

    fn is_degraded(&self) -> bool {
        self.0.contains(&None)
    }

    pub fn options(
        &self,
        run: &Recording,
        options: OpenOptions,
    ) -> (OpenOptions, Arc<Renumbering>) {
        let numbers = Mutex::new(self.0.iter().flatten().copied().collect());
        let tap = Arc::new(Renumbering { numbers, recorder: run.tap() });
        (OpenOptions { tap: Some(tap.clone()), degraded: self.is_degraded(), ..options }, tap)
    }

    pub fn open(&self, run: &Recording, options: OpenOptions) -> Result<Pool, PoolError> {
        Pool::open(&self.among(run.devices()), &self.options(run, options).0)
    }

    /// Passes if fsck, which writes nothing here, has no complaint.
    pub fn fsck(&self, all: &[Device]) -> Result<(), String> {
        let options = pmfs_fsck::Options { degraded: self.is_degraded(), ..Default::default() };
        let report =
            pmfs_fsck::check(&self.among(all), &options, &mut |_, _| ()).context("fsck")?;
        if report.is_clean() { Ok(()) } else { Err(format!("fsck: {report}")) }
    }
}

/// Turns a pool's numbers for its devices into the machine's.
#[derive(Debug)]
pub struct Renumbering {
    numbers: Mutex<Vec<usize>>,
    recorder: Arc<dyn Tap>,
}

impl Renumbering {
    /// The next device that the pool is given.
    pub fn expect(&self, device: usize) {
        self.numbers.lock().unwrap().push(device);
    }

    fn of(&self, device: usize) -> usize {
        self.numbers.lock().unwrap()[device]
    }
}

impl Tap for Renumbering {
    fn store(&self, device: usize, offset: u64, bytes: &[u8], cached: bool) {
        self.recorder.store(self.of(device), offset, bytes, cached);
    }

    fn flush(&self, device: usize, offset: u64, len: usize, why: Barrier) {
        self.recorder.flush(self.of(device), offset, len, why);
    }

    fn fence(&self, why: Barrier) {
        self.recorder.fence(why);
    }
}
