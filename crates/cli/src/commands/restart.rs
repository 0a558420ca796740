use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};
use clap::{Args, ValueHint};

use crate::output::{Format, shown};
use crate::target::{explain_refusal, mount_at};

/// Hand a mount to the installed pmfs-fuse, which may be a newer one
///
/// Programs see a pause and no error: their descriptors, maps, locks and connections all go on. If
/// the new server cannot start, the mount is served as before, and this command says why.
///
/// The installed program is whatever now has the path that the mount was started by.
#[derive(Args)]
pub struct Restart {
    /// Where the pool is mounted
    #[arg(value_name = "MOUNTPOINT", value_hint = ValueHint::DirPath)]
    mount_point: PathBuf,
    #[command(flatten)]
    format: Format,
}

impl Restart {
    pub fn run(self) -> Result<()> {
        let point = shown(&self.mount_point);
        let Some(control) = mount_at(&self.mount_point)? else {
            bail!("{point} is not a directory; this command needs a mount point")
        };
        let server = control.restart().map_err(|error| {
            let reason = match error.raw_os_error() {
                Some(libc::EBUSY) => "a job such as a scrub is running on it; wait for that".into(),
                Some(libc::EOPNOTSUPP) => "it is served by the program that embeds its pool".into(),
                Some(libc::EINVAL) => {
                    "its server is too old for that; unmount, and mount again".into()
                }
                _ => explain_refusal(error).to_string(),
            };
            anyhow!("cannot restart {point}: {reason}")
        })?;
        let report = serde_json::json!({ "server_pid": server.pid, "restarts": server.restarts });
        Ok(self.format.print(&report, [format!("{point} is now served by pid {}", server.pid)])?)
    }
}
