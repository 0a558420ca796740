use std::collections::HashSet;
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;
use clap::Args;
use serde_json::json;

use super::explain;
use crate::output::{Format, count, shown, size, warn};
use crate::target::{Access, Target};

/// Delete snapshots
///
/// If one of the names is unknown, none is deleted.
#[derive(Args)]
pub struct Delete {
    #[command(flatten)]
    target: Target,
    /// The snapshots
    #[arg(required = true, value_name = "NAME")]
    names: Vec<OsString>,
    /// Only say how much file data that would free
    #[arg(short = 'n', long)]
    dry_run: bool,
    #[command(flatten)]
    format: Format,
}

impl Delete {
    pub fn run(mut self) -> Result<()> {
        let pool = self.target.connect(if self.dry_run { Access::Read } else { Access::Write })?;
        let known: HashSet<_> = pool.snapshots()?.into_iter().map(|it| it.name).collect();
        if let Some(name) = self.names.iter().find(|name| !known.contains(name.as_bytes())) {
            return Err(explain("delete", name, io::Error::from_raw_os_error(libc::ENOENT)));
        }
        let mut seen = HashSet::new();
        self.names.retain(|name| seen.insert(name.clone()));

        let names: Vec<_> = self.names.iter().map(|name| name.as_bytes()).collect();
        let weigh =
            || pool.either(|it| it.bytes_freed_with(&names), |it| it.bytes_freed_with(&names));
        let freed = (self.dry_run || self.format.json).then(weigh).transpose()?;
        for (done, name) in (0..).zip(&self.names).filter(|_| !self.dry_run) {
            let deleted = pool.delete_snapshot(name.as_bytes());
            deleted.map_err(|error| explain("delete", name, error)).inspect_err(|_| {
                if done > 0 {
                    warn(format_args!("deleted only the first {}", count(done, "snapshot")));
                }
            })?;
        }
        pool.close()?;

        let snapshots: Vec<_> = self.names.iter().map(shown).collect();
        let report =
            json!({ "snapshots": snapshots, "deleted": !self.dry_run, "data_bytes": freed });
        let what = count(names.len() as u64, "snapshot");
        Ok(self
            .format
            .print(&report, freed.map(|it| format!("deleting {what} would free {}", size(it))))?)
    }
}
