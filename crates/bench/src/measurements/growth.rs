//! The same work at one size and at ten times that size.

use super::Measurement;
use super::open::{crashed_with_tree, recovery_of_tree};
use crate::harness::rounds::compare;
use crate::peers::stage::{PMFS, Stage};
use crate::results::{Series, Unit};
use crate::workloads::blocks::Access::{self, Read, Write};
use crate::workloads::blocks::BlockFiles;
use crate::workloads::blocks::Order::Random;
use crate::workloads::content::PAGE;
use crate::workloads::names::{Directories, NameOperation, contender};
use crate::workloads::paths::Paths;
use anyhow::Result;

const BASE: &str = "base";

pub fn group() -> Vec<Measurement> {
    let length = |access| move |stage: &Stage| file_length(stage, access);
    let group = [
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
    ];
    group.into_iter().map(Measurement::on_request).collect()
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
