//! Whether the emulator slows the medium down by as much as it is asked to.

use super::Measurement;
use super::threads::THREADS;
use crate::harness::contender::Contender;
use crate::harness::rounds::compare;
use crate::harness::worker::Worker;
use crate::peers::stage::{PoolSetup, Stage};
use crate::results::{Axis, Series, Unit};
use crate::workloads::blocks::Access::{Append, Write};
use crate::workloads::blocks::BlockFiles;
use crate::workloads::blocks::Order::Sequential;
use crate::workloads::content::MIB;
use anyhow::{Result, ensure};
use pmfs_core::{Barrier, Tap};
use pmfs_sim::{Emulation, Emulator};
use std::sync::Arc;
use std::time::Duration;

pub const LATENCIES_NS: [u64; 5] = [50, 100, 200, 400, 800];
const MOST_THREADS: usize = THREADS[THREADS.len() - 1];
/// What a pool on real persistent memory gets unless told otherwise.
const WRITER_LIMIT: usize = 4;

pub fn group() -> Vec<Measurement> {
    vec![
        Measurement::new("emulator/latency", "The time of a small write with one fence", latency)
            .sweeping(Axis::WriteLatency),
        Measurement::new("emulator/bandwidth", "1 MiB writes under the default cap", bandwidth)
            .sweeping(Axis::Threads),
        Measurement::new("emulator/writers", "1 MiB writes under the Optane profile", writers)
            .sweeping(Axis::Threads),
    ]
}

fn emulating(stage: &Stage, emulation: Option<Emulation>) -> PoolSetup {
    PoolSetup { emulation, buffer: None, ..stage.setup() }
}

fn latency(stage: &Stage) -> Result<Vec<Series>> {
    let mut series = Vec::new();
    for nanos in LATENCIES_NS {
        let write_latency = Duration::from_nanos(nanos);
        // With the cap on, the time to move the bytes would be added too.
        let uncapped = Emulation { write_latency, write_bandwidth: 1 << 50, ..Default::default() };
        let slow = stage.library("append, emulated", emulating(stage, Some(uncapped)))?;
        let plain = stage.library("append, plain", emulating(stage, None))?;
        let appender = |pool| {
            BlockFiles::on(pool, Append, 1, stage.scale.working_set / 16)?.contender(Append, 8, 1)
        };
        let alone = Contender::solo("emulator alone", OneLine(Emulator::new(uncapped)));
        let pace = stage.pace.brief().times(0.5).without_latency();
        let rates = compare(pace, vec![alone, appender(&slow)?, appender(&plain)?])?;

        let asked = Series::single("asked for", Unit::Seconds, write_latency.as_secs_f64());
        let times = rates.iter().map(|rates| {
            Series::new(
                &rates.peer,
                Unit::Seconds,
                rates.rounds.iter().map(|r| r.recip()).collect(),
            )
        });
        series.extend([asked].into_iter().chain(times).map(|series| series.at(nanos)));
    }
    Ok(series)
}

/// Tells the emulator of a store and a fence, with no pool or memory behind them.
struct OneLine(Arc<Emulator>);

impl Worker for OneLine {
    fn step(&mut self) -> Result<()> {
        self.0.store(0, 0, &[0; 64], false);
        self.0.fence(Barrier::Commit);
        Ok(())
    }

    fn check(&mut self) -> Result<()> {
        ensure!(self.0.bytes_written() > 0, "the emulator saw no store");
        Ok(())
    }
}

fn bandwidth(stage: &Stage) -> Result<Vec<Series>> {
    let emulation = Emulation::default();
    let mut series = large_writers(stage, &[("measured", emulating(stage, Some(emulation)))])?;
    let cap =
        Series::single("asked for", Unit::PerSecond, emulation.write_bandwidth as f64 / MIB as f64);
    let cap = Series { bytes_per_operation: Some(MIB as u64), ..cap };
    series.extend(THREADS.map(|threads| cap.clone().at(threads as u64)));
    Ok(series)
}

fn writers(stage: &Stage) -> Result<Vec<Series>> {
    let optane = emulating(stage, Some(Emulation::optane()));
    let limited_to = |writers| PoolSetup { writers_per_device: Some(writers), ..optane };
    let pools = [("limited", limited_to(WRITER_LIMIT)), ("unlimited", limited_to(0))];
    let mut series = large_writers(stage, &pools)?;
    let peak = series.iter().max_by(|a, b| a.median().total_cmp(&b.median()));
    let crowded = &series[THREADS.len() - 1];
    series.extend(peak.map(|peak| crowded.over(peak, "16 limited writers over the peak")));
    Ok(series)
}

/// Every thread count on every pool, all in the same rounds.
fn large_writers(stage: &Stage, pools: &[(&str, PoolSetup)]) -> Result<Vec<Series>> {
    let pools = pools.iter().map(|(name, setup)| stage.library(name, *setup));
    let pools = pools.collect::<Result<Vec<_>>>()?;
    let total = (stage.scale.working_set / 8).max((MOST_THREADS * MIB) as u64);
    let mut contenders = Vec::new();
    for pool in &pools {
        let files = BlockFiles::on(pool, Write(Sequential), MOST_THREADS, total)?;
        for threads in THREADS {
            contenders.push(files.contender(Write(Sequential), MIB, threads)?.at(threads as u64));
        }
    }
    compare(stage.pace.brief().without_latency(), contenders)
}
