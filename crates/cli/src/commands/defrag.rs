use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::Args;

use crate::output::{Format, shown, size};
use crate::progress;
use crate::target::{Access, Target};

/// Move data so that free space, or files, lie in whole 2 MiB regions
///
/// Without PATH it packs data together, so that new files can be mapped with huge pages again. With
/// PATH it makes each 2 MiB of that file contiguous, or of every file below that directory.
///
/// The pool may be in use. Copies and snapshots go on sharing the pages that move, and it is safe
/// to interrupt.
#[derive(Args)]
pub struct Defrag {
    #[command(flatten)]
    target: Target,
    /// A file or directory, from the pool's root or by its path on the mount
    path: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

impl Defrag {
    pub fn run(self) -> Result<()> {
        let target = shown(&self.target.target);
        let pool = self.target.connect(Access::Write)?;
        let top = self.path.as_deref().map(|path| pool.find(path));
        let report = match pool.defrag(top.transpose()?, progress::bounded("moving")) {
            Err(error) if error.raw_os_error() == Some(libc::EBUSY) => {
                bail!("{target} is being scrubbed, sent or defragmented already")
            }
            Err(error) if error.raw_os_error() == Some(libc::ENOSPC) => {
                bail!("{target} has too little free space for a whole region; delete or grow")
            }
            report => report.with_context(|| format!("cannot defragment {target}"))?,
        };
        pool.close()?;
        let summary = format!(
            "moved {}; {} of the free {} lie in whole regions, and {} did before",
            size(report.moved_bytes),
            size(report.whole_bytes),
            size(report.free_bytes),
            size(report.whole_bytes_before),
        );
        Ok(self.format.print(&report, [summary])?)
    }
}
