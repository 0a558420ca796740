//! One thread reading and writing one large file.

use super::Measurement;
use crate::harness::rounds::compare;
use crate::harness::worker::Worker;
use crate::peers::stage::{PMFS, PoolSetup, Stage};
use crate::results::{Axis, Series};
use crate::workloads::blocks::Access::{self, Append, Read, UnsyncedWrite, Write};
use crate::workloads::blocks::Order::{Random, Sequential};
use crate::workloads::blocks::{BlockFiles, beside_the_floor, name_of};
use crate::workloads::content::{KIB, MIB, PAGE};
use anyhow::Result;

const SIZES: [usize; 8] = [64, 256, KIB, 4 * KIB, 16 * KIB, 64 * KIB, 256 * KIB, MIB];

pub fn group() -> Vec<Measurement> {
    let one = |name, about, access, size| {
        Measurement::new(name, about, move |stage| one_size(stage, access, size))
    };
    let sweep = |name, about, access| {
        Measurement::new(name, about, move |stage| every_size(stage, access)).sweeping(Axis::IoSize)
    };
    vec![
        one("data/write-4k", "4 KiB random write and fsync", Write(Random), PAGE),
        one(
            "data/write-4k-sequential",
            "4 KiB sequential write and fsync",
            Write(Sequential),
            PAGE,
        )
        .on_request(),
        one("data/write-4k-unsynced", "4 KiB random write, no fsync", UnsyncedWrite, PAGE)
            .on_request(),
        Measurement::new(
            "data/write-4k-hindered",
            "The same with fallocated pages, or a bad block",
            hindered,
        ),
        one("data/write-64", "64 B random write and fsync", Write(Random), 64),
        one("data/write-256", "256 B random write and fsync", Write(Random), 256),
        one("data/write-1k", "1 KiB random write and fsync", Write(Random), KIB),
        one("data/write-16k", "16 KiB random write and fsync", Write(Random), 16 * KIB),
        Measurement::new(
            "data/write-16k-scattered",
            "The same in a file that 4 KiB writes scatter",
            scattered,
        ),
        one("data/write-64k", "64 KiB random write and fsync", Write(Random), 64 * KIB),
        one("data/append-4k", "4 KiB append and fsync", Append, PAGE),
        one("data/append-100", "100 B append and fsync", Append, 100),
        one("data/read-4k", "4 KiB random read", Read(Random), PAGE),
        one("data/read-4k-sequential", "4 KiB sequential read", Read(Sequential), PAGE)
            .on_request(),
        one("data/write-1m", "1 MiB random write and fsync", Write(Random), MIB),
        one("data/read-1m", "1 MiB random read", Read(Random), MIB),
        sweep("data/write-sizes", "Random write and fsync, by size", Write(Random)),
        sweep("data/read-sizes", "Random read, by size", Read(Random)),
    ]
}

fn one_size(stage: &Stage, access: Access, size: usize) -> Result<Vec<Series>> {
    beside_the_floor(stage, access, 1, |peers| {
        let contenders = peers.iter().map(|files| files.contender(access, size, 1));
        compare(stage.pace, contenders.collect::<Result<_>>()?)
    })
}

fn scattered(stage: &Stage) -> Result<Vec<Series>> {
    let pool = stage.library(PMFS, stage.setup())?;
    let files = BlockFiles::on(&pool, Write(Random), 1, stage.scale.working_set)?;
    let mut scatterer = files.worker(Write(Random), PAGE, 1)?;
    (0..2 * stage.scale.working_set / PAGE as u64).try_for_each(|_| scatterer.step())?;
    let small = files.contender(Write(Random), PAGE, 1)?.named("four of 4 KiB").per(4);
    compare(stage.pace, vec![files.contender(Write(Random), 4 * PAGE, 1)?.named("16 KiB"), small])
}

fn hindered(stage: &Stage) -> Result<Vec<Series>> {
    let (setup, len) = (stage.setup(), stage.scale.working_set);
    let plain = stage.library("plain", setup)?;
    let plain = BlockFiles::on(&plain, Write(Random), 1, len)?;
    let beside_plain = |[name, other]: [&str; 2], has_bad_block| {
        let pool = stage.library(name, PoolSetup { has_bad_block, ..setup })?;
        let files = BlockFiles::on(&pool, Write(Random), 1, len)?;
        if !has_bad_block {
            pmfs::OpenOptions::new()
                .write(true)
                .open(pool.fs()?, name_of(0))?
                .allocate(len, len / 16)?;
        }
        let other = plain.contender(Write(Random), PAGE, 1)?.named(other);
        compare(stage.pace, vec![files.contender(Write(Random), PAGE, 1)?, other])
    };
    Ok([
        beside_plain(["fallocated", "not fallocated"], false)?,
        beside_plain(["bad block", "no bad block"], true)?,
    ]
    .concat())
}

fn every_size(stage: &Stage, access: Access) -> Result<Vec<Series>> {
    beside_the_floor(stage, access, 1, |peers| {
        let mut series = Vec::new();
        // Large writes go first, so that none of them pays for folding the small ones before it.
        for size in SIZES.into_iter().rev() {
            let contenders = peers.iter().map(|files| files.contender(access, size, 1));
            let point = compare(stage.pace.brief().times(0.5), contenders.collect::<Result<_>>()?)?;
            series.extend(point.into_iter().map(|series| series.at(size as u64)));
        }
        Ok(series)
    })
}
