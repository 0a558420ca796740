use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use clap::{ArgAction, Args, Subcommand, ValueHint};
use pmfs_core::{Escaped, Node, QuotaInfo, parse_size};
use serde::Serialize;

use crate::output::{Format, shown, size};
use crate::progress;
use crate::target::{Access, Connection, Patience, Target};

/// Limit the space and the files of directory trees
///
/// Past its limit a tree's writes fail with EDQUOT, and df in it shows the limit. Snapshots count
/// against no limit, and a reflinked copy counts in full. A hard link or a rename across a limit
/// fails with EXDEV, upon which mv copies. On a mount, only root and the user who mounted it may set
/// and remove limits.
#[derive(Subcommand)]
pub enum Quota {
    /// Limit a directory and all below it, or change its limits
    ///
    /// What the tree holds already is counted. If that is more, it stays, and the tree can only shrink.
    #[command(override_usage = "pmfs quota set [OPTIONS] [DEVICE] <DIRECTORY> <SIZE>")]
    Set {
        #[command(flatten)]
        tree: Tree,
        /// Such as 4G, 512MiB or 1.5T
        #[arg(value_parser = parse_size)]
        size: u64,
        /// Also limit the number of files, directories included
        #[arg(long, value_name = "N")]
        files: Option<u64>,
        #[command(flatten)]
        format: Format,
    },
    /// List the limits, and how much of each is used
    List {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        format: Format,
    },
    /// Lift a directory's limit
    #[command(override_usage = "pmfs quota remove [OPTIONS] [DEVICE] <DIRECTORY>")]
    Remove(Tree),
}

#[derive(Args)]
pub struct Tree {
    /// A directory on a mount; or the DEVICE of an unmounted pool, and then a directory from its root
    #[arg(required = true, num_args = 1..=2, action = ArgAction::Set)]
    #[arg(value_name = "DIRECTORY", value_hint = ValueHint::AnyPath)]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    patience: Patience,
}

impl Quota {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Set { tree, size, files, format } => {
                let (pool, dir) = tree.find()?;
                pool.job(
                    progress::counted("counting"),
                    |mount, report| mount.set_quota(dir, size, files, report),
                    |pool, report| {
                        pool.set_quota(dir, size, files, &mut |done, all| _ = report(done, all))
                    },
                )
                .map_err(|error| tree.explain("limit", error))?;
                let mut quotas = pool.info()?.0.quotas;
                quotas.retain(|quota| quota.ino == dir.ino);
                pool.close()?;
                list(&quotas, format)
            }
            Self::List { target, format } => {
                list(&target.connect(Access::Read)?.info()?.0.quotas, format)
            }
            Self::Remove(tree) => {
                let (pool, dir) = tree.find()?;
                pool.either(|mount| mount.remove_quota(dir), |pool| pool.remove_quota(dir))
                    .map_err(|error| tree.explain("lift the limit of", error))?;
                Ok(pool.close()?)
            }
        }
    }
}

impl Tree {
    fn directory(&self) -> &Path {
        &self.paths[self.paths.len() - 1]
    }

    fn find(&self) -> Result<(Connection, Node)> {
        let name = shown(self.directory());
        if self.paths.len() == 1 && !self.directory().metadata().context(name.clone())?.is_dir() {
            bail!("{name} is not a directory; if it is a pool, name a directory of it next");
        }
        let pool = Target::new(self.paths[0].clone(), self.patience).connect(Access::Write)?;
        pool.find(self.directory()).map(|dir| (pool, dir))
    }

    fn explain(&self, verb: &str, error: io::Error) -> anyhow::Error {
        let reason = match error.raw_os_error() {
            Some(libc::ENODATA) => {
                "it has none of its own; \"pmfs quota list\" shows those that do"
            }
            Some(libc::EINVAL) => "the mount's server is too old for that; mount again",
            _ => &error.to_string(),
        };
        anyhow!("cannot {verb} {}: {reason}", shown(self.directory()))
    }
}

#[derive(Serialize)]
struct Listed {
    /// Only root and the user who mounted the pool see it.
    path: Option<String>,
    inode: u64,
    used_bytes: u64,
    limit_bytes: u64,
    used_files: u64,
    limit_files: Option<u64>,
}

fn list(quotas: &[QuotaInfo], format: Format) -> Result<()> {
    let describe = |quota: &QuotaInfo| Listed {
        path: (!quota.path.is_empty()).then(|| Escaped(&quota.path).to_string()),
        inode: quota.ino,
        used_bytes: quota.used_bytes,
        limit_bytes: quota.limit_bytes,
        used_files: quota.used_files,
        limit_files: quota.limit_files,
    };
    let listed: Vec<_> = quotas.iter().map(describe).collect();
    let row = |[used, limit, files, most, path]: [String; 5]| {
        format!("{used:>11}  {limit:>11}  {files:>9}  {most:>9}  {path}")
    };
    let cells = listed.iter().map(|quota| {
        [
            size(quota.used_bytes),
            size(quota.limit_bytes),
            quota.used_files.to_string(),
            quota.limit_files.map_or("-".into(), |files| files.to_string()),
            quota.path.clone().unwrap_or(format!("(inode {})", quota.inode)),
        ]
    });
    let heads = ["USED", "LIMIT", "FILES", "LIMIT", "DIRECTORY"].map(String::from);
    Ok(format.print(&listed, [heads].into_iter().chain(cells).map(row))?)
}
