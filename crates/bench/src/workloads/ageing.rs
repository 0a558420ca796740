//! Breaks up a pool's free space as long use would.

use super::content::{Buffer, KIB, MIB};
use crate::harness::interrupt;
use anyhow::{Context, Result};
use pmfs::Pmfs;
use std::io::Write;

/// Ageing writes this many times the pool's size.
const TURNOVER: u64 = 3;
/// With this share of large files, they hold a little over half of the bytes.
const LARGE_SHARE: f64 = 0.03;

pub struct Ageing<'a> {
    fs: &'a Pmfs,
    /// Space that stays free.
    spare: u64,
    /// A small pool gets smaller large files.
    largest: u64,
    files: Vec<String>,
    created: u64,
    rng: fastrand::Rng,
}

impl<'a> Ageing<'a> {
    /// Creates files of 1 KiB to 16 MiB, and deletes random ones to stay `full`.
    pub fn run(fs: &'a Pmfs, full: f64) -> Result<Ageing<'a>> {
        let capacity = fs.core().space().available_bytes;
        let spare = (capacity as f64 * (1.0 - full)) as u64;
        let rng = fastrand::Rng::with_seed(0);
        let mut ageing =
            Ageing { fs, spare, largest: spare / 4, files: Vec::new(), created: 0, rng };
        fs.create_dir("/aged")?;
        let data = Buffer::random(MIB, 0);
        let mut written = 0;
        while written < TURNOVER * capacity {
            written += ageing.add_file(&data)?;
        }
        Ok(ageing)
    }

    fn add_file(&mut self, data: &[u8]) -> Result<u64> {
        interrupt::check()?;
        let (low, high) =
            if self.rng.f64() < LARGE_SHARE { (2 * MIB, 16 * MIB) } else { (KIB, MIB) };
        let log_uniform = low as f64 * (high as f64 / low as f64).powf(self.rng.f64());
        let size = (log_uniform as u64).min(self.largest);
        self.make_room(size)?;

        self.created += 1;
        let path = format!("/aged/{}", self.created);
        let mut file = self.fs.create_file(&path)?;
        for offset in (0..size).step_by(data.len()) {
            file.write_all(&data[..data.len().min((size - offset) as usize)])?;
        }
        self.files.push(path);
        Ok(size)
    }

    /// Deletes files until `bytes` more leave the pool no fuller than it is meant to be.
    pub fn make_room(&mut self, bytes: u64) -> Result<()> {
        while self.fs.core().space().available_bytes < self.spare + bytes {
            let victim = self.rng.choice(0..self.files.len()).context("the pool is too small")?;
            self.fs.remove_file(self.files.swap_remove(victim))?;
        }
        Ok(())
    }
}
