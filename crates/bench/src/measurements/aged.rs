//! A pool that has been in use for long, and is nearly full.

use super::Measurement;
use crate::harness::interrupt;
use crate::harness::rounds::{Pace, compare};
use crate::harness::worker::Worker;
use crate::peers::floor::HUGE_PAGE;
use crate::peers::stage::{PMFS, Peer, Stage};
use crate::results::{Series, Unit};
use crate::workloads::ageing::Ageing;
use crate::workloads::blocks::Access::{self, Write};
use crate::workloads::blocks::Order::Random;
use crate::workloads::blocks::{BlockFiles, name_of};
use crate::workloads::content::{Buffer, MIB, PAGE};
use anyhow::Result;
use pmfs_core::Extent;
use std::os::unix::fs::FileExt;

const OVERWRITE: Access = Write(Random);
/// `logs` overwrites the file this many times, and looks at the logs twice in each.
const REWRITES: u64 = 16;

pub fn group() -> Vec<Measurement> {
    vec![
        Measurement::new(
            "aged/overwrite",
            "Sustained 4 KiB random overwrite at 90% full",
            overwrite,
        ),
        Measurement::new("aged/logs", "Space taken by logs as that goes on", logs).on_request(),
        Measurement::new(
            "aged/huge-extents",
            "A new large file's share in huge extents, at 75% full",
            huge,
        )
        .on_request(),
    ]
}

/// Ages the pool, and then grows the working set into the holes left by deleting old files.
fn nearly_full<'a>(stage: &Stage, pool: &'a Peer) -> Result<BlockFiles<'a>> {
    let mut ageing = Ageing::run(pool.fs()?, 0.90)?;
    let (file, piece) = (pool.fs()?.create_file(name_of(0))?, Buffer::random(MIB, 0));
    for offset in (0..stage.scale.working_set).step_by(MIB) {
        ageing.make_room(MIB as u64)?;
        file.write_all_at(&piece, offset)?;
    }
    Ok(BlockFiles::existing(pool, stage.scale.working_set))
}

fn overwrite(stage: &Stage) -> Result<Vec<Series>> {
    let aged = stage.library("90% full", stage.setup())?;
    let fresh = stage.library("fresh", stage.setup())?;
    let contenders = vec![
        nearly_full(stage, &aged)?.contender(OVERWRITE, PAGE, 1)?,
        BlockFiles::on(&fresh, OVERWRITE, 1, stage.scale.working_set)?
            .contender(OVERWRITE, PAGE, 1)?,
    ];
    let samples = Some(2 * stage.scale.working_set / PAGE as u64);
    let mut series = compare(Pace { samples, ..stage.pace.times(5.0) }, contenders)?;
    let tail = series[0].latency.as_ref().and_then(|latency| latency.p99_9.zip(latency.p50));
    series.extend(tail.map(|(p99_9, p50)| {
        Series::single("p99.9 over p50", Unit::Ratio, f64::from(p99_9) / f64::from(p50))
    }));
    Ok(series)
}

/// Logs that were never cleaned would peak twice as high in the second half of the run.
fn logs(stage: &Stage) -> Result<Vec<Series>> {
    let pool = stage.library(PMFS, stage.setup())?;
    let mut writer = nearly_full(stage, &pool)?.worker(OVERWRITE, PAGE, 0)?;
    let mut peak_of_half = |name| -> Result<Series> {
        let mut peak = 0;
        for _ in 0..REWRITES {
            interrupt::check()?;
            writer.prepare()?;
            (0..stage.scale.working_set / PAGE as u64 / 2).try_for_each(|_| writer.step())?;
            peak = peak.max(pool.fs()?.core().usage()?.logs);
            writer.check()?;
        }
        Ok(Series::single(name, Unit::Bytes, peak as f64))
    };
    let (earlier, later) = (peak_of_half("earlier peak")?, peak_of_half("later peak")?);
    let growth = later.over(&earlier, "later peak over earlier");
    Ok(vec![earlier, later, growth])
}

/// The file is a tenth of the pool, made by `fallocate` or by writes of the mount's largest size.
fn huge(stage: &Stage) -> Result<Vec<Series>> {
    let pool = stage.library(PMFS, stage.setup())?;
    let (fs, piece) = (pool.fs()?, Buffer::random(MIB, 0));
    let len = (fs.core().space().available_bytes / 10).next_multiple_of(HUGE_PAGE as u64);
    Ageing::run(fs, 0.75)?;
    let mut series = Vec::new();
    for name in ["allocated", "written"] {
        let file = fs.create_file(name)?;
        if name == "allocated" {
            file.allocate(0, len)?;
        } else {
            (0..len).step_by(MIB).try_for_each(|offset| file.write_all_at(&piece, offset))?;
        }
        let huge: u64 = fs.core().extents(file.node())?.iter().map(bytes_on_huge_pages).sum();
        series.push(Series::single(name, Unit::Share, huge as f64 / len as f64));
        fs.remove_file(name)?;
    }
    Ok(series)
}

/// A huge page can map 2 MiB that is aligned both in the file and on the device.
fn bytes_on_huge_pages(extent: &Extent) -> u64 {
    let huge = HUGE_PAGE as u64;
    if extent.file_offset % huge != extent.member_offset % huge {
        return 0;
    }
    let end = (extent.file_offset + extent.len) / huge * huge;
    end.saturating_sub(extent.file_offset.next_multiple_of(huge))
}
