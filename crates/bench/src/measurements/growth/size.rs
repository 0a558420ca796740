//! Everyday operations in a larger pool, directory or file.

use super::BASE;
use crate::harness::contender::Contender;
use crate::harness::rounds::compare;
use crate::harness::worker::Worker;
use crate::measurements::Measurement;
use crate::measurements::open::{crashed_with_tree, recovery_of_tree};
use crate::peers::stage::{PMFS, Stage};
use crate::results::{Series, Unit};
use crate::workloads::blocks::Access::{self, Read, Write};
use crate::workloads::blocks::Order::Random;
use crate::workloads::blocks::{BlockFiles, name_of};
use crate::workloads::content::{MIB, PAGE};
use crate::workloads::names::{Directories, NameOperation, contender};
use crate::workloads::paths::Paths;
use anyhow::{Result, ensure};

pub fn measurements() -> Vec<Measurement> {
    let length = |access| move |stage: &Stage| file_length(stage, access);
    vec![
        Measurement::new("growth/files", "create, stat and unlink, by files in the pool", files),
        Measurement::new(
            "growth/directory",
            "create, stat and unlink, by directory size",
            directory,
        ),
        Measurement::new(
            "growth/file-write",
            "4 KiB random write, by file length",
            length(Write(Random)),
        ),
        Measurement::new(
            "growth/file-read",
            "4 KiB random read, by file length",
            length(Read(Random)),
        ),
        Measurement::new(
            "growth/recovery",
            "Opening after a crash, by files in the pool",
            recovery,
        ),
        Measurement::new("growth/small-read", "A small read from a huge extent", small_read),
        Measurement::new("growth/seek-hole", "SEEK_HOLE in a dense file, by its length", seek_hole),
    ]
}

fn files(stage: &Stage) -> Result<Vec<Series>> {
    let files = stage.scale.files;
    cycle_in_two_pools(stage, [(BASE, files / 10, 1000), ("ten times the files", files, 1000)])
}

fn directory(stage: &Stage) -> Result<Vec<Series>> {
    let files = stage.scale.files;
    cycle_in_two_pools(stage, [(BASE, 0, files / 10), ("ten times the entries", 0, files)])
}

/// Each pool is given as its name, the files elsewhere in it, and those in the busy directory.
fn cycle_in_two_pools(stage: &Stage, pools: [(&str, usize, usize); 2]) -> Result<Vec<Series>> {
    let setup = stage.setup_for_files(stage.scale.files);
    let peers = [stage.library(pools[0].0, setup)?, stage.library(pools[1].0, setup)?];
    let contenders = peers.iter().zip(pools).map(|(peer, (_, elsewhere, entries))| {
        Paths::tree(elsewhere).create(&peer.volume, &[])?;
        contender(peer, NameOperation::Cycle, entries, 1, Directories::Private)
    });
    compare(stage.pace, contenders.collect::<Result<_>>()?)
}

/// The working set is one file or ten, so that both sides get as much from the CPU's caches.
fn file_length(stage: &Stage, access: Access) -> Result<Vec<Series>> {
    let short = stage.library(BASE, stage.setup())?;
    let long = stage.library("ten times the length", stage.setup())?;
    let contenders = [(&short, 10), (&long, 1)].into_iter().map(|(peer, count)| {
        BlockFiles::on(peer, access, count, stage.scale.working_set)?.over_all_files(access, PAGE)
    });
    compare(stage.pace, contenders.collect::<Result<_>>()?)
}

fn recovery(stage: &Stage) -> Result<Vec<Series>> {
    let counts = [stage.scale.files / 10, stage.scale.files];
    let pools = [crashed_with_tree(stage, counts[0])?, crashed_with_tree(stage, counts[1])?];
    let mut series =
        counts.map(|files| Series::new(&format!("{files} files"), Unit::Seconds, vec![]));
    for _ in 0..stage.pace.brief().rounds {
        for ((series, pool), files) in series.iter_mut().zip(&pools).zip(counts) {
            series.rounds.push(recovery_of_tree(files).run(pool.path())?.open_seconds);
        }
    }
    let mut per_file = series[1].over(&series[0], "time per file, larger over smaller");
    per_file.rounds.iter_mut().for_each(|ratio| *ratio *= counts[0] as f64 / counts[1] as f64);
    Ok(series.into_iter().chain([per_file]).collect())
}

fn small_read(stage: &Stage) -> Result<Vec<Series>> {
    let pool = stage.library(PMFS, stage.setup())?;
    let file = BlockFiles::on(&pool, Read(Random), 1, stage.scale.working_set)?;
    let reader = |name, size| anyhow::Ok(file.contender(Read(Random), size, 1)?.named(name));
    compare(stage.pace, vec![reader("64 B", 64)?, reader("4 KiB", PAGE)?])
}

fn seek_hole(stage: &Stage) -> Result<Vec<Series>> {
    let short = stage.library(BASE, stage.setup())?;
    let long = stage.library("ten times the length", stage.setup())?;
    let contenders = [(&short, 1), (&long, 10)].into_iter().map(|(peer, tenths)| {
        let len = tenths * (stage.scale.working_set / 10).next_multiple_of(MIB as u64);
        BlockFiles::on(peer, Read(Random), 1, len)?;
        let file = peer.fs()?.open_file(name_of(0))?;
        Ok(Contender::solo(&peer.name, HoleSeeker { file, len, found: 0 }))
    });
    compare(stage.pace, contenders.collect::<Result<_>>()?)
}

/// Seeks from the start of a file whose only hole is its end.
struct HoleSeeker {
    file: pmfs::File,
    len: u64,
    found: u64,
}

impl Worker for HoleSeeker {
    #[inline]
    fn step(&mut self) -> Result<()> {
        self.found = self.file.next_hole(0)?;
        Ok(())
    }

    fn check(&mut self) -> Result<()> {
        ensure!(self.found == self.len, "found a hole at {} of {} bytes", self.found, self.len);
        Ok(())
    }
}
