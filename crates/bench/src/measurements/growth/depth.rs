//! The `pmfs` command copying a very deep tree out of a pool, and into one.

use super::tenfold::Tenfold;
use crate::measurements::Measurement;
use crate::peers::media::Medium;
use crate::peers::stage::{Peer, ROOM_PER_FILE, Stage};
use crate::peers::volume::Volume;
use crate::results::Series;
use crate::run::{pmfs_program, run_tool};
use crate::workloads::nest;
use anyhow::{Result, ensure};
use pmfs::Pmfs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

pub fn measurements() -> Vec<Measurement> {
    vec![
        Measurement::new("growth/export", "pmfs export to a directory, by depth", export),
        Measurement::new("growth/import", "pmfs import from a directory, by depth", import),
    ]
}

fn export(stage: &Stage) -> Result<Vec<Series>> {
    let program = pmfs_program()?;
    let sites = Tenfold::new(base_depth(stage), "levels", |depth| {
        let site = Site::new(stage)?;
        nest::build(&site.open_pool()?, depth)?;
        Ok(site)
    })?;
    sites.times_per("level", stage.pace, |site, depth| {
        let elapsed = site.time(&program, "export")?;
        remove_copy(&site.host.volume, depth)?;
        Ok(elapsed)
    })
}

fn import(stage: &Stage) -> Result<Vec<Series>> {
    let program = pmfs_program()?;
    let sites = Tenfold::new(base_depth(stage), "levels", |depth| {
        let site = Site::new(stage)?;
        nest::build(&site.host.volume, depth)?;
        Ok(site)
    })?;
    sites.times_per("level", stage.pace, |site, depth| {
        let elapsed = site.time(&program, "import")?;
        remove_copy(&site.open_pool()?, depth)?;
        Ok(elapsed)
    })
}

fn base_depth(stage: &Stage) -> u64 {
    stage.scale.files as u64 / 1000
}

fn remove_copy(volume: &Volume, depth: u64) -> Result<()> {
    let copied = nest::remove(volume)?;
    ensure!(copied == depth, "{copied} of {depth} levels were copied");
    Ok(())
}

/// A closed pool and a directory on tmpfs, to copy between.
struct Site<'a> {
    pool: Medium<'a>,
    host: Peer<'a>,
}

impl<'a> Site<'a> {
    fn new(stage: &'a Stage) -> Result<Self> {
        let setup = stage.setup_for_only(10 * base_depth(stage) * ROOM_PER_FILE);
        Ok(Site { pool: stage.medium(setup)?, host: stage.tmpfs()? })
    }

    fn open_pool(&self) -> Result<Volume> {
        Ok(Volume::Library(Pmfs::from_core(self.pool.open(&Default::default())?)))
    }

    fn time(&self, program: &Path, subcommand: &str) -> Result<Duration> {
        let start = Instant::now();
        run_tool(
            Command::new(program).arg(subcommand).arg(self.pool.path()).arg(self.host.path()?),
        )?;
        Ok(start.elapsed())
    }
}

impl Drop for Site<'_> {
    /// The scratch directory's own removal would need a descriptor for each level.
    fn drop(&mut self) {
        if let Err(error) = nest::remove(&self.host.volume) {
            eprintln!("pmfs-bench: cannot remove a deep tree: {error}");
        }
    }
}
