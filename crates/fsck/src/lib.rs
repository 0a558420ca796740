//! Checks and repairs a closed pmfs pool.
//!
//! The check is a second opinion. It shares with the file system only the layout of the bytes and
//! the access to the devices: it reads the logs, judges commits and replays entries by itself.
//!
//! A check works out every remedy in memory, whether or not it may write. So a dry run reports
//! exactly what a repair does, and a repair only stores the result.
#![forbid(unsafe_code)]

mod audit;
mod catalog;
mod chain;
mod checkpoint;
mod data;
mod entry;
mod findings;
mod inode;
mod lanes;
mod log;
mod namespace;
mod ownership;
mod range_set;
mod repair;
mod replay;
mod report;
mod space;
mod superblock;
mod survey;
mod tree;
mod verifier;
mod view;

pub use report::{Problem, ProblemKind, Report, Status};

use pmfs_core::raw::Volume;
use pmfs_core::{Device, OpenOptions, PoolError, PoolErrorKind, Tap};
use std::{sync::Arc, time::Duration};
use survey::Survey;

/// A remedy can uncover a problem that the first one hid, but not without end.
const MAX_ROUNDS: usize = 3;

/// How to check. The default writes nothing.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Apply each problem's remedy.
    pub repair: bool,
    /// Check a mirror that lacks a member. A repair marks that member as stale.
    pub degraded: bool,
    /// How long to wait for another process to close the pool.
    pub wait: Duration,
    /// Sees every store that a repair makes.
    pub tap: Option<Arc<dyn Tap>>,
}

/// Checks the pool on `devices`.
///
/// `progress` gets the bytes done and their total, which grows as the logs and snapshots are read.
/// A repair is followed by another check, and only what that no longer finds counts as repaired.
/// An interrupted repair loses nothing: run it again.
///
/// # Errors
/// The pool cannot be opened at all, is in use, or cannot be written.
pub fn check(
    devices: &[Device],
    options: &Options,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<Report, PoolError> {
    let Options { repair, degraded, wait, tap } = options.clone();
    let access = OpenOptions { read_only: !repair, degraded, wait, tap, ..OpenOptions::default() };
    let mut volume = Volume::open(devices, &access)?;
    let mut survey = Survey::of(&volume, progress);
    let mut report = survey.report(&volume);
    for _ in 0..MAX_ROUNDS {
        if !repair || !survey.findings.has_remedies() {
            break;
        }
        repair::apply(&mut volume, survey).map_err(|errno| {
            let message = format!("cannot write to {}: {errno}", volume.name());
            PoolError::new(PoolErrorKind::Io(errno.0), message)
        })?;
        survey = Survey::of(&volume, progress);
        report = report.followed_by(survey.report(&volume));
    }
    Ok(report)
}
