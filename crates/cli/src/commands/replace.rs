use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, ValueHint};
use pmfs_core::{Device, MemberName, Replacement};
use serde::Serialize;

use super::scrub;
use crate::output::{Format, shown, size};
use crate::progress;
use crate::target::{Access, Target};

/// Move a member of a pool to another device
///
/// The pool may be in use. The member is copied if it is there, and rebuilt from the mirror if it is
/// not. Then the pool is scrubbed: files that could not be read are listed, and the exit status is
/// then 3. After an interruption, run the same command again; it writes only what is still lacking.
///
/// To bring a stale member up to date, give its device as both OLD and NEW. Afterwards, name NEW in
/// place of OLD wherever the pool is opened by its paths, as in fstab.
#[derive(Args)]
pub struct Replace {
    #[command(flatten)]
    target: Target,
    /// The member: its path, or its number in "pmfs info"
    #[arg(value_hint = ValueHint::FilePath)]
    old: PathBuf,
    /// A dax device or a file, at least as large; a file is created or lengthened
    #[arg(value_hint = ValueHint::FilePath)]
    new: PathBuf,
    /// Destroy what NEW holds, even a half of this mirror that was written on its own
    #[arg(short, long)]
    force: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Report {
    member: usize,
    device: String,
    copied_bytes: u64,
    kept_bytes: u64,
    #[serde(flatten)]
    scrub: scrub::Report,
}

impl Replace {
    pub fn run(self) -> Result<u8> {
        let old = match self.old.to_str().and_then(|text| text.parse().ok()) {
            Some(number) => MemberName::Number(number),
            None => MemberName::Device(Device::Path(self.old.clone())),
        };
        let pool = self.target.connect(self.access_for(&old)?)?;
        let replacement =
            Replacement { old, new: Device::Path(self.new.clone()), force: self.force };
        let done = pool.replace(&replacement, progress::bounded("replacing"))?;
        pool.close()?;

        let report = Report {
            member: done.member,
            device: shown(&self.new),
            copied_bytes: done.copied_bytes,
            kept_bytes: done.kept_bytes,
            scrub: done.scrub.into(),
        };
        let Report { member, device, scrub, .. } = &report;
        let moved =
            format!("member {member} is now {device}: copied {}", size(report.copied_bytes));
        self.format.print(&report, scrub.losses().chain([moved, scrub.summary()]))?;
        Ok(scrub.status())
    }

    /// Opening a pool without a member makes that stale, so it must be the one that is meant.
    fn access_for(&self, old: &MemberName) -> Result<Access> {
        if self.target.unmounted().is_none() {
            return Ok(Access::Write);
        }
        let members = self.target.connect(Access::Read)?.info()?.0.members;
        let Some(missing) = members.iter().position(|member| member.path.is_none()) else {
            return Ok(Access::Write);
        };
        let present = || members.iter().filter_map(|member| member.path.clone().map(Device::Path));
        let is_meant = match old {
            MemberName::Number(number) => *number == missing + 1,
            MemberName::Device(device) => !present().any(|member| member.is(device)),
        };
        ensure!(
            is_meant,
            "{} lacks member {}; name every device, or replace that member first",
            shown(&self.target.target),
            missing + 1
        );
        Ok(Access::WriteDegraded)
    }
}
