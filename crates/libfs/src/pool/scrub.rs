//! Verifying and repairing a whole pool.

use std::ffi::OsString;
use std::io;
use std::ops::{ControlFlow, Range};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use super::{Pmfs, goes_on};

/// What a scrub found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ScrubReport {
    /// The files and directories that were verified.
    pub inodes: u64,
    /// The bytes that were verified.
    pub bytes: u64,
    /// The faults that were repaired.
    pub repaired: u64,
    /// What could not be repaired.
    pub damaged: Vec<DamagedFile>,
}

/// A file that gives EIO until the damage is overwritten or the file is removed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DamagedFile {
    /// Its path in the pool.
    pub path: PathBuf,
    /// The bytes that are lost. Empty if the file's metadata is.
    pub ranges: Vec<Range<u64>>,
}

/// # Scrubbing
impl Pmfs {
    /// Verifies all metadata and data and repairs what it can, while the pool stays in use.
    pub fn scrub(&self) -> io::Result<ScrubReport> {
        self.scrub_with(|_, _| ControlFlow::Continue(()))
    }

    /// Scrubs, telling `progress` the bytes done and the total. If it breaks, the scrub ends with
    /// ECANCELED.
    pub fn scrub_with(
        &self,
        progress: impl FnMut(u64, u64) -> ControlFlow<()>,
    ) -> io::Result<ScrubReport> {
        let pool = &self.context("scrubbing")?.pool;
        let report = pool.scrub(&mut goes_on(progress))?;
        Ok(ScrubReport::from_core(report))
    }
}

impl ScrubReport {
    pub(super) fn from_core(report: pmfs_core::ScrubReport) -> ScrubReport {
        let describe = |file: pmfs_core::DamagedFile| DamagedFile {
            path: OsString::from_vec(file.path).into(),
            ranges: file.ranges,
        };
        ScrubReport {
            inodes: report.inodes,
            bytes: report.bytes,
            repaired: report.repaired,
            damaged: report.damaged.into_iter().map(describe).collect(),
        }
    }
}
