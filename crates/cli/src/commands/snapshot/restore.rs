use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Args, ValueHint};
use serde_json::json;

use crate::output::{Format, shown};
use crate::progress;
use crate::target::{Access, Connection, Target};

/// Make a directory, or the whole pool, what it was in a snapshot
///
/// That is one commit, the pool may be in use, and every snapshot stays. What was written there
/// since is lost, unless a newer snapshot has it. It is refused while a file that would change is
/// open or mapped.
#[derive(Args)]
pub struct Restore {
    #[command(flatten)]
    target: Target,
    /// The snapshot
    name: OsString,
    /// By its path on the mount, or from the pool's root; TARGET itself if there is none
    #[arg(value_hint = ValueHint::DirPath)]
    directory: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

impl Restore {
    pub fn run(self) -> Result<()> {
        let (pool, name) = (self.target.connect(Access::Write)?, self.name.as_bytes());
        let path = Path::new("/").join(match (&pool, self.directory) {
            (Connection::Direct(_), directory) => directory.unwrap_or_default(),
            (Connection::Mounted(mount), Some(directory)) => {
                below(mount.mount_point(), &directory).unwrap_or(directory)
            }
            (Connection::Mounted(mount), None) => below(mount.mount_point(), &self.target.target)
                .context(
                "TARGET is bound from elsewhere; name the directory from the pool's root",
            )?,
        });
        pool.job(
            progress::counted("restoring"),
            |mount, report| mount.restore(name, &path, report),
            |pool, report| pool.restore(name, path.as_os_str().as_bytes(), report),
        )?;
        pool.close()?;
        let (snapshot, path) = (shown(&self.name), shown(path));
        let report = json!({ "snapshot": snapshot, "path": path });
        Ok(self.format.print(&report, [format!("restored {path} from {snapshot}")])?)
    }
}

/// The way from `root` to `path`, which need not exist. No link in the pool is followed: it may have
/// taken the place of the directory that is meant.
fn below(root: &Path, path: &Path) -> Option<PathBuf> {
    let path = std::path::absolute(path).ok()?;
    let resolve = |start: &Path| {
        let rest = path.strip_prefix(start).ok()?;
        let inside = start.canonicalize().ok()?.strip_prefix(root).ok()?.join(rest);
        rest.iter().all(|name| name != "..").then(|| inside.iter().collect())
    };
    path.ancestors().filter_map(resolve).last()
}
