//! What a pool of many files costs to open, to snapshot and to hold in DRAM.

use super::Measurement;
use crate::peers::media::Medium;
use crate::peers::stage::{Stage, TMPFS};
use crate::peers::volume::Volume;
use crate::probe::Probe;
use crate::results::{Series, Unit};
use crate::run::run_tool;
use crate::workloads::content::{Buffer, MIB, PAGE};
use crate::workloads::paths::{Paths, path_in_tree};
use anyhow::Result;
use pmfs::Pmfs;
use std::io::Write;
use std::process::Command;
use std::time::Instant;

const SMALL_FILE: [u8; 100] = [1; 100];

pub fn group() -> Vec<Measurement> {
    vec![
        Measurement::new("open/tree", "Opening and snapshotting a tree of empty files", tree),
        Measurement::new("open/memory", "DRAM in use with every inode loaded", memory),
    ]
}

/// A pool whose last user did `fill` and then crashed.
fn crashed<'a>(
    stage: &'a Stage,
    files: usize,
    fill: impl FnOnce(&Pmfs) -> Result<()>,
) -> Result<Medium<'a>> {
    let medium = stage.medium(stage.setup_for_files(files))?;
    let fs = Pmfs::from_core(medium.open(&Default::default())?);
    fs.core().wait_for_prefault();
    fs.create_dir("/tree")?;
    fill(&fs)?;
    fs.core().abandon();
    Ok(medium)
}

fn add_tree(fs: &Pmfs, files: usize, contents: &[u8]) -> Result<()> {
    Paths::tree(files).create(&Volume::Library(fs.clone()), contents)
}

pub fn crashed_with_tree<'a>(stage: &'a Stage, files: usize) -> Result<Medium<'a>> {
    crashed(stage, files, |fs| add_tree(fs, files, &[]))
}

/// Recovers a crashed tree and leaves it crashed again.
pub fn recovery_of_tree(files: usize) -> Probe {
    Probe {
        first_path: path_in_tree(files - 1),
        after_crash: true,
        count_files: None,
        take_snapshot: false,
        then_crash: true,
    }
}

fn tree(stage: &Stage) -> Result<Vec<Series>> {
    let files = stage.scale.files;
    let mut used = 0;
    let pool = crashed(stage, files, |fs| {
        let before = fs.core().space().available_bytes;
        add_tree(fs, files, &[])?;
        used = before - fs.core().space().available_bytes;
        Ok(())
    })?;
    let tmpfs = stage.wants(TMPFS).then(|| stage.tmpfs()).transpose()?;
    if let Some(tmpfs) = &tmpfs {
        Paths::tree(files).create(&tmpfs.volume, &[])?;
    }

    let (mut du, mut crash, mut clean, mut snapshot) = (vec![], vec![], vec![], vec![]);
    let after_close = Probe { after_crash: false, ..recovery_of_tree(files) };
    for round in 0..stage.pace.brief().rounds {
        if let Some(tmpfs) = &tmpfs {
            let start = Instant::now();
            run_tool(Command::new("du").arg("-s").arg(tmpfs.path()?))?;
            du.push(start.elapsed().as_secs_f64());
        }
        let count_files = (round == 0).then_some(files);
        let probe = Probe {
            count_files,
            take_snapshot: true,
            then_crash: false,
            ..recovery_of_tree(files)
        };
        let recovered = probe.run(pool.path())?;
        crash.push(recovered.open_seconds);
        snapshot.extend(recovered.snapshot_seconds);
        clean.push(after_close.run(pool.path())?.open_seconds);
    }

    let mut series = vec![
        Series::new("open after a crash", Unit::Seconds, crash),
        Series::new("open after a clean close", Unit::Seconds, clean),
        Series::new("snapshot", Unit::Seconds, snapshot),
    ];
    series.extend(tmpfs.map(|_| Series::new("du on tmpfs", Unit::Seconds, du)));
    series.push(Series::single("pool space per file", Unit::Bytes, used as f64 / files as f64));
    Ok(series)
}

fn memory(stage: &Stage) -> Result<Vec<Series>> {
    let (files, data) = (stage.scale.files, stage.scale.working_set);
    let resident = |count, fill: &dyn Fn(&Pmfs) -> Result<()>| -> Result<f64> {
        let probe =
            Probe { first_path: "tree".into(), count_files: Some(count), ..recovery_of_tree(1) };
        Ok(probe.run(crashed(stage, files, fill)?.path())?.resident_bytes as f64)
    };
    let empty = resident(0, &|_| Ok(()))?;
    let with_files = resident(files, &|fs| add_tree(fs, files, &SMALL_FILE))?;
    let with_data = resident(1, &|fs| {
        let (mut file, piece) = (fs.create_file("/large")?, Buffer::random(MIB, 0));
        Ok((0..data / MIB as u64).try_for_each(|_| file.write_all(&piece))?)
    })?;
    let pages = (data / PAGE as u64) as f64;
    Ok(vec![
        Series::single("empty pool", Unit::Bytes, empty),
        Series::single("per small file", Unit::Bytes, (with_files - empty) / files as f64),
        Series::single("per 4 KiB of data", Unit::Bytes, (with_data - empty) / pages),
    ])
}
