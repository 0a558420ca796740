use anyhow::{Context, Result};
use clap::Args;
use nix::unistd::Group;
use pmfs_core::Pool;
use pmfs_fuse::control::Control;
use serde_json::json;

use crate::output::{Format, shown};
use crate::target::{Access, Target};

/// Let a group take snapshots on a mount, and delete those that it took
///
/// The pool keeps the permission. Snapshots count against no quota, so the group can fill the pool
/// with them. The command prints the groups that are allowed.
#[derive(Args)]
pub struct Allow {
    #[command(flatten)]
    target: Target,
    /// Its name or number; without one, nothing changes
    group: Option<String>,
    /// Take the permission away
    #[arg(long, requires = "group")]
    revoke: bool,
    #[command(flatten)]
    format: Format,
}

impl Allow {
    pub fn run(self) -> Result<()> {
        let (gid, is_allowed) = (self.group.as_deref().map(gid_of).transpose()?, !self.revoke);
        let pool = self.target.connect(if gid.is_some() { Access::Write } else { Access::Read })?;
        if let Some(gid) = gid {
            pool.either(
                |it| it.allow_snapshots(gid, is_allowed),
                |it| it.allow_snapshots(gid, is_allowed),
            )?;
        }
        let gids = pool.either(Control::snapshot_groups, Pool::snapshot_groups)?;
        pool.close()?;
        let name =
            |gid: u32| Group::from_gid(gid.into()).ok().flatten().map(|group| shown(group.name));
        let report: Vec<_> =
            gids.iter().map(|&gid| json!({ "gid": gid, "name": name(gid) })).collect();
        Ok(self
            .format
            .print(&report, gids.iter().map(|&gid| name(gid).unwrap_or(gid.to_string())))?)
    }
}

fn gid_of(group: &str) -> Result<u32> {
    let named = Group::from_name(group)?.map(|group| group.gid.as_raw());
    named.or(group.parse().ok()).with_context(|| format!("there is no group \"{}\"", shown(group)))
}
