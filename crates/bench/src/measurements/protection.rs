//! The price of snapshots, quotas, parity and scrubbing.

use super::{Measurement, filebench};
use crate::harness::contender::Contender;
use crate::harness::interrupt;
use crate::harness::rounds::{Pace, compare};
use crate::harness::worker::Worker;
use crate::peers::stage::{PMFS, Peer, PoolSetup, Stage};
use crate::results::{Series, Unit};
use crate::workloads::blocks::Access::{Read, Write};
use crate::workloads::blocks::Order::Random;
use crate::workloads::blocks::{BlockFiles, BlockWorker};
use crate::workloads::content::{Buffer, MIB, PAGE};
use crate::workloads::fileset::{Choice, Fileset};
use crate::workloads::personality::{FILESERVER, Personality, VARMAIL};
use anyhow::{Result, ensure};
use pmfs_core::{Pool, Protection};
use std::io::{ErrorKind, Write as _};

const SNAPSHOT: &[u8] = b"bench";

pub fn group() -> Vec<Measurement> {
    let parity = |personality: &'static Personality| {
        let name = format!("protection/parity-{}", personality.name);
        let about = format!("{}, with and without parity", personality.name);
        Measurement::new(&name, &about, move |stage| parity_speed(stage, personality))
    };
    let group = [
        Measurement::new("protection/snapshots", "4 KiB random write, under snapshots", snapshots),
        Measurement::new("protection/quota", "4 KiB random write, under a quota", quota),
        Measurement::new("protection/parity-space", "File data that fills a pool", parity_space),
        parity(&FILESERVER),
        parity(&VARMAIL),
        Measurement::new("protection/scrub", "Scrubbing large files, beside reading memory", scrub),
    ];
    group.into_iter().map(Measurement::on_request).collect()
}

fn snapshots(stage: &Stage) -> Result<Vec<Series>> {
    let peer = stage.library(PMFS, stage.setup_for(3 * stage.scale.working_set))?;
    let file = BlockFiles::on(&peer, Write(Random), 1, stage.scale.working_set)?;
    let writer = |name, takes_snapshots| -> Result<Contender> {
        let (pool, writer) = (peer.fs()?.core(), file.worker(Write(Random), PAGE, 0)?);
        let worker = UnderSnapshots { pool, writer, takes_snapshots, snapshot_due: false };
        Ok(Contender::solo(name, worker).moving(PAGE))
    };
    let pace = Pace { round: stage.scale.second, ..stage.pace.brief().without_latency() };
    compare(pace, vec![writer("a snapshot each second", true)?, writer("none", false)?])
}

fn quota(stage: &Stage) -> Result<Vec<Series>> {
    let (setup, bytes) = (stage.setup(), stage.scale.working_set);
    let (limited, free) = (stage.library("under a quota", setup)?, stage.library("none", setup)?);
    limited.fs()?.set_quota("/", 2 * bytes, None)?;
    let files = [
        BlockFiles::on(&limited, Write(Random), 1, bytes)?,
        BlockFiles::on(&free, Write(Random), 1, bytes)?,
    ];
    ensure!(limited.fs()?.quotas()?[0].used_bytes == bytes, "the quota does not cover the file");
    let writer = |(peer, file): (&Peer, _)| -> Result<Contender> {
        let writer = BlockFiles::worker(file, Write(Random), PAGE, 0)?;
        Ok(Contender::solo(&peer.name, writer).moving(PAGE))
    };
    let writers = [&limited, &free].into_iter().zip(&files).map(writer);
    compare(stage.pace.without_latency(), writers.collect::<Result<_>>()?)
}

/// Takes a snapshot, timed, at the start of a pass, having deleted the one before, untimed.
struct UnderSnapshots<'a> {
    pool: &'a Pool,
    writer: BlockWorker<'a>,
    takes_snapshots: bool,
    snapshot_due: bool,
}

impl Worker for UnderSnapshots<'_> {
    fn prepare(&mut self) -> Result<u64> {
        if !self.pool.snapshots().is_empty() {
            self.pool.delete_snapshot(SNAPSHOT)?;
        }
        self.snapshot_due = self.takes_snapshots;
        self.writer.prepare()
    }

    #[inline]
    fn step(&mut self) -> Result<()> {
        if std::mem::take(&mut self.snapshot_due) {
            self.pool.create_snapshot(SNAPSHOT)?;
        }
        self.writer.step()
    }

    fn check(&mut self) -> Result<()> {
        self.writer.check()
    }
}

fn with_and_without_parity<'a>(stage: &'a Stage, setup: PoolSetup) -> Result<[Peer<'a>; 2]> {
    let pool = |name, protection| stage.library(name, PoolSetup { protection, ..setup });
    Ok([pool("parity", Protection::Parity)?, pool("checksum", Protection::Checksums)?])
}

fn parity_space(stage: &Stage) -> Result<Vec<Series>> {
    let piece = Buffer::random(MIB, 0);
    let mut series = Vec::new();
    for pool in with_and_without_parity(stage, stage.setup())? {
        let mut file = pool.fs()?.create_file("/fill")?;
        let full = loop {
            interrupt::check()?;
            if let Err(error) = file.write_all(&piece) {
                break error;
            }
        };
        ensure!(full.kind() == ErrorKind::StorageFull, full);
        series.push(Series::single(&pool.name, Unit::Bytes, file.metadata()?.len() as f64));
    }
    let share = 1.0 - series[0].median() / series[1].median();
    series.push(Series::single("parity's share", Unit::Share, share));
    Ok(series)
}

fn parity_speed(stage: &Stage, personality: &'static Personality) -> Result<Vec<Series>> {
    let fileset = Fileset::new(stage, personality, Choice::Uniform);
    let pools = with_and_without_parity(stage, stage.setup_for(2 * fileset.bytes()))?;
    filebench::run(&pools, stage.pace, fileset)
}

fn scrub(stage: &Stage) -> Result<Vec<Series>> {
    let bytes = stage.scale.working_set;
    let peer = stage.library(PMFS, stage.setup())?;
    BlockFiles::on(&peer, Read(Random), 4, bytes)?;
    let mut floor = stage.floor()?;
    let memory = floor.mapping.bytes();
    memory.fill(1);
    let contenders = [
        Contender::solo("scrub", Scrubber { pool: peer.fs()?.core(), bytes, verified: 0 }),
        Contender::solo("memory", MemoryReader { memory, sum: 0 }),
    ];
    let in_pages = |contender| Contender::counting(contender, bytes as usize / PAGE).moving(PAGE);
    compare(stage.pace.without_latency(), contenders.map(in_pages).into())
}

struct Scrubber<'a> {
    pool: &'a Pool,
    bytes: u64,
    verified: u64,
}

impl Worker for Scrubber<'_> {
    fn step(&mut self) -> Result<()> {
        let report = self.pool.scrub(&mut |_, _| true)?;
        ensure!(report.repaired == 0 && report.damaged.is_empty(), "scrub found damage");
        self.verified = report.bytes;
        Ok(())
    }

    fn check(&mut self) -> Result<()> {
        ensure!(
            self.verified >= self.bytes,
            "scrub read {} of {} bytes",
            self.verified,
            self.bytes
        );
        Ok(())
    }
}

/// Loads one byte from each cache line, which is the fastest that a core can pull memory in.
struct MemoryReader<'a> {
    memory: &'a [u8],
    sum: usize,
}

impl Worker for MemoryReader<'_> {
    fn step(&mut self) -> Result<()> {
        let lines = std::hint::black_box(self.memory).as_chunks::<64>().0;
        self.sum = lines.iter().map(|line| usize::from(line[0])).sum();
        Ok(())
    }

    fn check(&mut self) -> Result<()> {
        ensure!(self.sum == self.memory.len() / 64, "read wrong data");
        Ok(())
    }
}
