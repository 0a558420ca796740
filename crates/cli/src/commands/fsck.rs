use anyhow::Result;
use clap::Args;
use pmfs_fsck::{Options, Status};

use crate::output::{self, Format, shown};
use crate::progress;
use crate::target::Unmounted;

/// fsck(8)'s statuses for a check that did not run.
pub const FAILED: u8 = 8;
pub const MISUSED: u8 = 16;

/// Check an unmounted pool, and repair it on request
///
/// A crash needs no fsck: opening the pool recovers it. This is for damage. Without -y, nothing
/// is written. With it, files that have lost their names go to lost+found, and what cannot be
/// saved is named.
///
/// The exit status is 0 if the pool is clean, 1 if it was repaired, 4 if damage remains, 8 if the
/// check could not run and 16 for a bad command line.
#[derive(Args)]
#[command(args_override_self = true)]
pub struct Fsck {
    #[command(flatten)]
    pool: Unmounted,
    /// Write nothing (the default)
    #[arg(short = 'n', long, conflicts_with = "repair")]
    no_repair: bool,
    /// Repair what is found
    #[arg(short = 'y', long)]
    repair: bool,
    /// Check a mirrored pool that lacks a member; with -y, that member is then stale
    #[arg(long)]
    degraded: bool,
    /// Ignored: fsck(8) asks for safe repairs, which opening the pool makes anyway
    #[arg(short = 'p', short_alias = 'a')]
    preen: bool,
    /// Ignored: the check is always complete
    #[arg(short)]
    force: bool,
    #[command(flatten)]
    format: Format,
}

impl Fsck {
    pub fn run(self) -> Result<u8> {
        let devices = self.pool.devices()?;
        let options =
            Options { repair: self.repair, degraded: self.degraded, ..Options::default() };
        let check = || pmfs_fsck::check(&devices, &options, &mut progress::bounded("checking"));
        let report = self.pool.patience.retry(check)?;

        self.format.print(&report, [&report])?;
        if report.status == Status::Damaged && !self.repair {
            let source = shown(&self.pool.source);
            output::warn(format_args!("nothing was changed; \"pmfs fsck -y {source}\" repairs"));
        }
        Ok(report.status.exit_code())
    }
}
