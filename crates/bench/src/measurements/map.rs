//! Loads and stores through `File::map`, beside the same loops on a bare mapping.

use super::Measurement;
use crate::harness::contender::Contender;
use crate::harness::rounds::{Pace, compare};
use crate::harness::worker::Worker;
use crate::peers::floor::Libpmem;
use crate::peers::stage::{PMFS, Peer, Stage};
use crate::results::Series;
use crate::run::Unavailable;
use crate::workloads::blocks::Access::Read;
use crate::workloads::blocks::Order::Random;
use crate::workloads::blocks::{BlockFiles, name_of};
use crate::workloads::content::{PAGE, fill_from, is_filled_from, word_at};
use anyhow::{Result, ensure};
use pmfs::{File, MapMut, OpenOptions};
use std::hint::black_box;

const RAW: &str = "raw mapping";
const LINE: usize = 64;

pub fn group() -> Vec<Measurement> {
    vec![
        Measurement::new("map/load", "Random 64 B load", load),
        Measurement::new("map/store", "Random 64 B store and persist", store),
    ]
}

fn filled_file(stage: &Stage, pool: &Peer) -> Result<File> {
    BlockFiles::on(pool, Read(Random), 1, stage.scale.working_set)?;
    Ok(OpenOptions::new().read(true).write(true).open(pool.fs()?, name_of(0))?)
}

/// The clock takes longer than a load.
fn pace(stage: &Stage) -> Pace {
    stage.pace.without_latency()
}

fn load(stage: &Stage) -> Result<Vec<Series>> {
    let (pool, mut floor) = (stage.library(PMFS, stage.setup())?, stage.floor()?);
    let map = filled_file(stage, &pool)?.map(0, stage.scale.working_set)?;
    let raw = floor.mapping.bytes();
    fill_from(0, raw);
    let contenders = [(PMFS, &*map), (RAW, &*raw)].map(|(name, bytes)| {
        // No page fault is left for the rounds.
        bytes.iter().step_by(PAGE).for_each(|byte| _ = black_box(*byte));
        let loader = Loader { bytes, line: [0; LINE], offset: 0, rng: fastrand::Rng::with_seed(0) };
        Contender::solo(name, loader).moving(LINE)
    });
    compare(pace(stage), contenders.into())
}

struct Loader<'a> {
    bytes: &'a [u8],
    line: [u8; LINE],
    offset: usize,
    rng: fastrand::Rng,
}

impl Worker for Loader<'_> {
    #[inline]
    fn step(&mut self) -> Result<()> {
        self.offset = self.rng.usize(..self.bytes.len() / LINE) * LINE;
        self.line.copy_from_slice(&self.bytes[self.offset..][..LINE]);
        let starts_right = black_box(&self.line).starts_with(&word_at(self.offset as u64));
        ensure!(starts_right, "loaded wrong data at {}", self.offset);
        Ok(())
    }

    fn check(&mut self) -> Result<()> {
        ensure!(
            is_filled_from(self.offset as u64, &self.line),
            "loaded wrong data at {}",
            self.offset
        );
        Ok(())
    }
}

fn store(stage: &Stage) -> Result<Vec<Series>> {
    let libpmem = stage.libpmem.as_ref().ok_or_else(|| Unavailable("it needs libpmem".into()))?;
    let (pool, mut floor) = (stage.library(PMFS, stage.setup())?, stage.floor()?);
    let map = filled_file(stage, &pool)?.map_mut(0, stage.scale.working_set)?;
    let mappings =
        [(PMFS, Writable::Pool(map)), (RAW, Writable::Raw(floor.mapping.bytes(), libpmem))];
    let contenders = mappings.map(|(name, mut mapping)| {
        mapping.bytes().iter_mut().step_by(PAGE).for_each(|byte| *byte = 0);
        let storer =
            Storer { mapping, line: [0; LINE], offset: 0, rng: fastrand::Rng::with_seed(0) };
        Contender::solo(name, storer).moving(LINE)
    });
    compare(pace(stage), contenders.into())
}

#[expect(clippy::large_enum_variant, reason = "a box would add a load to what is measured")]
enum Writable<'a> {
    Pool(MapMut),
    Raw(&'a mut [u8], &'a Libpmem),
}

impl Writable<'_> {
    #[inline]
    fn bytes(&mut self) -> &mut [u8] {
        match self {
            Writable::Pool(map) => map,
            Writable::Raw(bytes, _) => bytes,
        }
    }
}

struct Storer<'a> {
    mapping: Writable<'a>,
    line: [u8; LINE],
    offset: usize,
    rng: fastrand::Rng,
}

impl Worker for Storer<'_> {
    fn prepare(&mut self) -> Result<u64> {
        self.rng.fill(&mut self.line);
        Ok(u64::MAX)
    }

    #[inline]
    fn step(&mut self) -> Result<()> {
        let bytes = self.mapping.bytes();
        self.offset = self.rng.usize(..bytes.len() / LINE) * LINE;
        let range = self.offset..self.offset + LINE;
        bytes[range.clone()].copy_from_slice(&self.line);
        match &self.mapping {
            Writable::Pool(map) => map.persist(range)?,
            Writable::Raw(bytes, libpmem) => libpmem.persist(&bytes[range]),
        }
        Ok(())
    }

    fn check(&mut self) -> Result<()> {
        let found = &self.mapping.bytes()[self.offset..][..LINE];
        ensure!(found == self.line, "the store at {} does not read back", self.offset);
        Ok(())
    }
}
