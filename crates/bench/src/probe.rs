//! Opens a pool in a new process, which has no warm heap or page tables to flatter it.

use crate::machine::bytes_in;
use crate::run::run_tool;
use anyhow::{Context, Result, ensure};
use pmfs::Pmfs;
use serde::{Deserialize, Serialize};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

/// Run under this name, the benchmark is the probe.
pub const NAME: &str = "pmfs-bench-probe";

#[derive(Serialize, Deserialize)]
pub struct Probe {
    /// Opening is not over until this path has been looked up.
    pub first_path: String,
    /// Whether the pool's last user crashed.
    pub after_crash: bool,
    /// Stat every file, which brings all inodes into DRAM, and expect this many.
    pub count_files: Option<usize>,
    pub take_snapshot: bool,
    pub then_crash: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Findings {
    pub open_seconds: f64,
    /// The process's own memory, without the pool's mapping.
    pub resident_bytes: u64,
    pub snapshot_seconds: Option<f64>,
}

impl Probe {
    pub fn run(&self, pool: &Path) -> Result<Findings> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg0(NAME).arg(pool).arg(serde_json::to_string(self)?);
        Ok(serde_json::from_slice(&run_tool(&mut command)?)?)
    }
}

pub fn main() -> Result<()> {
    let argument = |index| std::env::args_os().nth(index).context("only pmfs-bench runs the probe");
    let probe: Probe = serde_json::from_slice(argument(2)?.as_encoded_bytes())?;
    let pool = argument(1)?;

    let start = Instant::now();
    let fs = Pmfs::open(Path::new(&pool))?;
    fs.metadata(&probe.first_path)?;
    let open_seconds = start.elapsed().as_secs_f64();

    let recovered = fs.core().info().recovered;
    ensure!(recovered == probe.after_crash, "the open's recovery was {recovered}, unexpectedly");
    if let Some(expected) = probe.count_files {
        let found = count_files(&fs, Path::new("/"))?;
        ensure!(found == expected, "found {found} of {expected} files");
    }
    let resident_bytes = bytes_in("/proc/self/status", "RssAnon")?;
    let snapshot_seconds = probe.take_snapshot.then(|| time_snapshot(&fs, &probe)).transpose()?;
    println!(
        "{}",
        serde_json::to_string(&Findings { open_seconds, resident_bytes, snapshot_seconds })?
    );

    if probe.then_crash {
        // A pool that nothing has changed would still count as closed cleanly.
        fs.create_dir("/changed")?;
        fs.remove_dir("/changed")?;
        std::process::exit(0);
    }
    Ok(())
}

fn count_files(fs: &Pmfs, directory: &Path) -> Result<usize> {
    let mut files = 0;
    for entry in fs.read_dir(directory)? {
        let path = entry?.path();
        files += if fs.metadata(&path)?.is_dir() { count_files(fs, &path)? } else { 1 };
    }
    Ok(files)
}

fn time_snapshot(fs: &Pmfs, probe: &Probe) -> Result<f64> {
    fs.core().wait_for_prefault();
    let start = Instant::now();
    fs.core().create_snapshot(b"probe")?;
    let seconds = start.elapsed().as_secs_f64();
    fs.metadata(format!("/.snapshots/probe/{}", probe.first_path))?;
    fs.core().delete_snapshot(b"probe")?;
    Ok(seconds)
}
