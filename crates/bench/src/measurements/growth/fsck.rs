//! Checking a pool in which many files, or many snapshots, share the same contents.

use super::tenfold::Tenfold;
use crate::measurements::Measurement;
use crate::peers::media::Medium;
use crate::peers::stage::{PoolSetup, ROOM_PER_FILE, Stage};
use crate::peers::volume::Volume;
use crate::results::{Series, Unit};
use crate::workloads::content::{Buffer, MIB};
use crate::workloads::paths::Paths;
use anyhow::{Result, ensure};
use pmfs::Pmfs;
use pmfs_core::Tap;
use pmfs_fsck::{Options, Report};
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

/// Each has a log that must be read. With many more, those would outweigh the data.
const BASE_REFLINKS: u64 = 4;

pub fn measurements() -> Vec<Measurement> {
    vec![
        Measurement::new("growth/fsck-reflinks", "fsck, by reflinks of one large file", reflinks),
        Measurement::new("growth/fsck-snapshots", "fsck, by snapshots of one tree", snapshots),
    ]
}

/// The bytes read show whether a shared page is verified once. The time per reference would be
/// flat even if it were verified for each.
fn reflinks(stage: &Stage) -> Result<Vec<Series>> {
    let len = stage.scale.working_set / 4;
    let pools = Tenfold::new(BASE_REFLINKS, "reflinks", |count| {
        closed_pool(stage, stage.setup_for_only(2 * len), |fs| add_reflinks(fs, len, count))
    })?;
    let mut series = pools.times_per("reflink", stage.pace.brief(), |pool, count| {
        let start = Instant::now();
        let Report { inodes, directories, used_bytes, .. } = check(pool, None)?;
        let elapsed = start.elapsed();
        ensure!(inodes - directories == 1 + count, "fsck found {} files", inodes - directories);
        ensure!(used_bytes < 2 * len, "the copies do not share their pages");
        Ok(elapsed)
    })?;
    let [smaller, larger] = pools.each(|pool, count| {
        let meter = Arc::new(ReadMeter::default());
        check(pool, Some(meter.clone()))?;
        let bytes = meter.bytes.load(Relaxed);
        ensure!(bytes >= len, "fsck read {bytes} bytes, but the file has {len}");
        Ok(Series::single(&format!("bytes read, {count} reflinks"), Unit::Bytes, bytes as f64))
    })?;
    let ratio = larger.over(&smaller, "bytes read, larger over smaller");
    series.extend([smaller, larger, ratio]);
    Ok(series)
}

fn add_reflinks(fs: &Pmfs, len: u64, count: u64) -> Result<()> {
    let mut original = fs.create_file("original")?;
    let piece = Buffer::random(MIB, 0);
    (0..len).step_by(MIB).try_for_each(|_| original.write_all(&piece))?;
    for index in 0..count {
        let copied = fs.copy("original", format!("copy-{index}"))?;
        ensure!(copied == len, "copied {copied} of {len} bytes");
    }
    Ok(())
}

fn snapshots(stage: &Stage) -> Result<Vec<Series>> {
    let files = stage.scale.files / 10;
    let base = (files as u64 / 1000).max(2);
    let pools = Tenfold::new(base, "snapshots", |count| {
        closed_pool(stage, stage.setup_for_only(files as u64 * ROOM_PER_FILE), |fs| {
            Paths::tree(files).create(&Volume::Library(fs.clone()), &[])?;
            Ok((0..count).try_for_each(|number| fs.create_snapshot(number.to_string()))?)
        })
    })?;
    pools.times(stage.pace, |pool, count| {
        let start = Instant::now();
        let Report { inodes, directories, snapshots, .. } = check(pool, None)?;
        let elapsed = start.elapsed();
        ensure!(inodes - directories == files as u64, "fsck found {} files", inodes - directories);
        ensure!(snapshots == count, "fsck found {snapshots} of {count} snapshots");
        Ok(elapsed)
    })
}

fn closed_pool<'a>(
    stage: &'a Stage,
    setup: PoolSetup,
    fill: impl FnOnce(&Pmfs) -> Result<()>,
) -> Result<Medium<'a>> {
    let medium = stage.medium(setup)?;
    let fs = Pmfs::from_core(medium.open(&Default::default())?);
    fill(&fs)?;
    fs.close()?;
    Ok(medium)
}

/// Fails unless the pool is clean.
fn check(pool: &Medium, tap: Option<Arc<dyn Tap>>) -> Result<Report> {
    let options = Options { tap, ..Default::default() };
    let report = pmfs_fsck::check(&pool.devices(), &options, &mut |_, _| {})?;
    ensure!(report.is_clean(), "fsck found problems: {report}");
    Ok(report)
}

#[derive(Debug, Default)]
struct ReadMeter {
    bytes: AtomicU64,
}

impl Tap for ReadMeter {
    fn load(&self, _device: usize, _offset: u64, len: usize) {
        self.bytes.fetch_add(len as u64, Relaxed);
    }
}
