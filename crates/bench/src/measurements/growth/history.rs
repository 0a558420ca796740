//! Operations that should not pay for what else the pool holds, or has been through.

use super::BASE;
use super::tenfold::Tenfold;
use crate::harness::interrupt;
use crate::harness::rounds::compare;
use crate::measurements::Measurement;
use crate::peers::media::Medium;
use crate::peers::stage::{PMFS, Peer, Stage};
use crate::results::Series;
use crate::workloads::blocks::Access::Write;
use crate::workloads::blocks::Order::Random;
use crate::workloads::blocks::{BlockFiles, name_of};
use crate::workloads::content::{Buffer, KIB, MIB, PAGE, fill_from, is_filled_from};
use anyhow::{Result, ensure};
use pmfs::Pmfs;
use pmfs_core::format::LINE_SIZE;
use pmfs_core::{OpenOptions, Pool};
use std::io::{ErrorKind, Write as _};
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

/// Extended attributes lie in the log, so these make one that no cleaning can shorten.
const ATTRIBUTES: usize = 32;
const ATTRIBUTE: [u8; 512] = [1; 512];
/// For both copies of such a log.
const ROOM_PER_LOG: u64 = 64 * KIB as u64;
const LONG_LOG: &str = "long-log";

pub fn measurements() -> Vec<Measurement> {
    vec![
        Measurement::new(
            "growth/full-pool",
            "4 KiB overwrite in a full pool, by other files with long logs",
            full_pool,
        ),
        Measurement::new(
            "growth/snapshot-delete",
            "Deleting an empty snapshot, by what another holds",
            snapshot_delete,
        ),
        Measurement::new("growth/rollbacks", "Loading a long log, by past rollbacks", rollbacks),
    ]
}

fn full_pool(stage: &Stage) -> Result<Vec<Series>> {
    let logs = stage.scale.files as u64 / 1000;
    let len = stage.scale.working_set / 16;
    // The same size for both, since the reserve that overwrites live on is a share of it.
    let setup = stage.setup_for_only(len + 10 * logs * ROOM_PER_LOG);
    let few = stage.library(BASE, setup)?;
    let many = stage.library("ten times the logs", setup)?;
    let contenders = [(&few, logs), (&many, 10 * logs)].into_iter().map(|(peer, logs)| {
        let file = BlockFiles::on(peer, Write(Random), 1, len)?;
        add_long_logs(peer.fs()?, logs)?;
        fill(peer.fs()?)?;
        let in_logs = peer.fs()?.core().usage()?.logs;
        let least = logs * (ATTRIBUTES * ATTRIBUTE.len()) as u64;
        ensure!(in_logs >= least, "{logs} long logs take only {in_logs} bytes");
        file.contender(Write(Random), PAGE, 1)
    });
    // Long enough for the overwritten file's own log to run out of room in every round.
    compare(stage.pace.times(3.0), contenders.collect::<Result<_>>()?)
}

fn add_long_logs(fs: &Pmfs, count: u64) -> Result<()> {
    for index in 0..count {
        interrupt::check()?;
        let file = fs.create_file(format!("log-{index}"))?;
        for attribute in 0..ATTRIBUTES {
            fs.set_xattr(&file, format!("user.{attribute}"), ATTRIBUTE)?;
        }
    }
    Ok(())
}

/// Appends to a new file until not one more page fits.
fn fill(fs: &Pmfs) -> Result<()> {
    let mut file = fs.create_file("filler")?;
    for piece in [Buffer::random(MIB, 0), Buffer::random(PAGE, 0)] {
        let refusal = loop {
            interrupt::check()?;
            if let Err(error) = file.write_all(&piece) {
                break error;
            }
        };
        ensure!(refusal.kind() == ErrorKind::StorageFull, refusal);
    }
    Ok(())
}

fn snapshot_delete(stage: &Stage) -> Result<Vec<Series>> {
    let base = stage.scale.working_set / 10 / MIB as u64;
    let pools = Tenfold::new(base, "MiB held", |mib| with_snapshot_holding(stage, mib))?;
    let series = pools.times(stage.pace, |pool, _| {
        let fs = pool.fs()?;
        fs.create_snapshot("empty")?;
        let start = Instant::now();
        fs.delete_snapshot("empty")?;
        Ok(start.elapsed())
    })?;
    pools.each(|pool, mib| {
        let snapshots = pool.fs()?.core().snapshots();
        let held: Vec<_> = snapshots.iter().map(|snapshot| snapshot.exclusive_bytes).collect();
        ensure!(held == [mib * MIB as u64], "snapshots hold {held:?} bytes, not {mib} MiB in one");
        Ok(())
    })?;
    Ok(series)
}

fn with_snapshot_holding<'a>(stage: &'a Stage, mib: u64) -> Result<Peer<'a>> {
    let pool = stage.library(PMFS, stage.setup())?;
    BlockFiles::on(&pool, Write(Random), 1, mib * MIB as u64)?;
    pool.fs()?.create_snapshot("holder")?;
    pool.fs()?.remove_file(name_of(0))?;
    Ok(pool)
}

fn rollbacks(stage: &Stage) -> Result<Vec<Series>> {
    let len = stage.scale.working_set / 16;
    let base = (stage.scale.files as u64 / 10_000).max(2);
    let pools = Tenfold::new(base, "rollbacks", |count| {
        let medium = stage.medium(stage.setup_for_only(len))?;
        roll_back(&medium, count)?;
        let fs = Pmfs::from_core(medium.open(&OpenOptions::default())?);
        fs.core().wait_for_prefault();
        write_long_log(&fs, len)?;
        Ok((fs, medium))
    })?;
    pools.times(stage.pace, |(fs, _), _| load_long_log(fs))
}

/// Each time to a new snapshot: rollbacks to the same one would merge into one.
fn roll_back(medium: &Medium, times: u64) -> Result<()> {
    let options = OpenOptions { no_threads: true, ..Default::default() };
    let mut fs = Pmfs::from_core(medium.open(&options)?);
    for _ in 0..times {
        interrupt::check()?;
        fs.create_snapshot("before")?;
        fs.create_file("undone")?;
        fs.close()?;
        Pool::rollback(&medium.devices(), b"before", &options)?;
        fs = Pmfs::from_core(medium.open(&options)?);
        ensure!(!fs.exists("undone")?, "a rollback left a newer file in place");
        fs.delete_snapshot("before")?;
    }
    Ok(fs.close()?)
}

/// An entry for each page is a long log, but not so long that the cleaner takes it.
fn write_long_log(fs: &Pmfs, len: u64) -> Result<()> {
    let file = fs.create_file(LONG_LOG)?;
    let mut page = Buffer::new(PAGE);
    for offset in (0..len).step_by(PAGE) {
        fill_from(offset, &mut page);
        file.write_all_at(&page, offset)?;
    }
    let in_logs = fs.core().usage()?.logs;
    let least = len / PAGE as u64 * LINE_SIZE as u64;
    ensure!(in_logs >= least, "the long log takes only {in_logs} bytes");
    Ok(())
}

fn load_long_log(fs: &Pmfs) -> Result<Duration> {
    let cached_bytes = || fs.core().info().counters.cache_bytes;
    let mut page = Buffer::new(PAGE);
    fs.core().empty_cache()?;
    let before = cached_bytes();
    let start = Instant::now();
    fs.open_file(LONG_LOG)?.read_exact_at(&mut page, 0)?;
    let elapsed = start.elapsed();
    ensure!(cached_bytes() > before, "the file had stayed in the cache");
    ensure!(is_filled_from(0, &page), "read wrong data at 0");
    Ok(elapsed)
}
