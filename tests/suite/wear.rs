//! A medium wears where it is written, so a hot block must not stay in one place.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use pmfs_core::{OpenOptions, Pool, Protection, Tap};

use crate::harness::driver::Driver;
use crate::harness::op::{Data, Op};
use crate::harness::rig::{MIB, unrecorded_devices};

const PAGE: usize = 4096;
const LINE: usize = 64;

/// How often each line was stored to past the cache.
#[derive(Debug, Default)]
struct Wear(Mutex<HashMap<u64, usize>>);

impl Tap for Wear {
    fn store(&self, _device: usize, offset: u64, bytes: &[u8], cached: bool) {
        if !cached {
            let mut lines = self.0.lock().unwrap();
            for line in (offset..offset + bytes.len() as u64).step_by(LINE) {
                *lines.entry(line).or_default() += 1;
            }
        }
    }
}

#[test]
fn no_line_takes_a_hundredth_of_the_writes_to_a_hot_block() {
    const WRITES: usize = 50_000;
    let wear = Arc::new(Wear::default());
    let options = OpenOptions { no_threads: true, tap: Some(wear.clone()), ..Default::default() };
    let devices = unrecorded_devices(16 * MIB, Protection::Checksums);
    let mut driver = Driver::new(Pool::open(&devices, &options).unwrap());
    driver.apply(&Op::CreateWith("hot", Data(PAGE, 0))).unwrap();
    for _ in 0..WRITES {
        driver.apply(&Op::Write("hot", 0, Data(PAGE, 1))).unwrap();
    }
    let lines = wear.0.lock().unwrap();
    let (line, &stores) = lines.iter().max_by_key(|(_, stores)| **stores).unwrap();
    assert!(stores < WRITES / 100, "the line at {line:#x} took {stores} of {WRITES} writes");
}
