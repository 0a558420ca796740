use std::ops::Range;

use anyhow::{Context, Result, bail};
use clap::Args;
use pmfs_core::{DamagedFile, Escaped, ScrubReport};
use serde::Serialize;

use super::{SUCCESS, UNHEALTHY};
use crate::output::{Format, count, shown, size};
use crate::progress;
use crate::target::{Access, Target};

/// Verify everything in a pool, and repair it from mirrors and parity
///
/// The pool may be in use. Files that cannot be repaired are listed, and the exit status is then 3:
/// restore or delete them, and scrub again. A complete scrub also clears the alerts of
/// "pmfs info --check" for a dirty shutdown and for lost stores; one that finds nothing, that for
/// repairs.
#[derive(Args)]
pub struct Scrub {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
pub struct Report {
    inodes: u64,
    bytes: u64,
    repaired: u64,
    damaged: Vec<Damage>,
}

#[derive(Serialize)]
struct Damage {
    path: String,
    /// Empty if the whole file is lost.
    ranges: Vec<Range<u64>>,
}

impl Scrub {
    pub fn run(self) -> Result<u8> {
        let target = shown(&self.target.target);
        let pool = self.target.connect(Access::Write)?;
        let found = match pool.scrub(progress::bounded("scrubbing")) {
            Err(error) if error.raw_os_error() == Some(libc::EBUSY) => {
                bail!("{target} is being scrubbed, defragmented or moved to another device already")
            }
            found => found.with_context(|| format!("cannot scrub {target}"))?,
        };
        pool.close()?;

        let report = Report::from(found);
        self.format.print(&report, report.losses().chain([report.summary()]))?;
        Ok(report.status())
    }
}

impl From<ScrubReport> for Report {
    fn from(found: ScrubReport) -> Self {
        let damaged = found.damaged.into_iter().map(Damage::from).collect();
        Self { inodes: found.inodes, bytes: found.bytes, repaired: found.repaired, damaged }
    }
}

impl Report {
    /// A line for each damaged file.
    pub fn losses(&self) -> impl Iterator<Item = String> {
        self.damaged.iter().map(Damage::line)
    }

    pub fn status(&self) -> u8 {
        if self.damaged.is_empty() { SUCCESS } else { UNHEALTHY }
    }

    pub fn summary(&self) -> String {
        format!(
            "verified {} in {}: {}, {}",
            size(self.bytes),
            count(self.inodes, "inode"),
            count(self.repaired, "repair"),
            count(self.damaged.len() as u64, "damaged file"),
        )
    }
}

impl From<DamagedFile> for Damage {
    fn from(file: DamagedFile) -> Self {
        Self { path: Escaped(&file.path).to_string(), ranges: file.ranges }
    }
}

impl Damage {
    fn line(&self) -> String {
        let ranges: Vec<_> = self.ranges.iter().map(|range| format!("{range:?}")).collect();
        if ranges.is_empty() {
            format!("{}: its log is lost; unmount and run \"pmfs fsck -y\"", self.path)
        } else {
            format!("{}: bytes {} are lost", self.path, ranges.join(", "))
        }
    }
}
