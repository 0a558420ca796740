mod report;
mod text;

use anyhow::Result;
use clap::Args;
use pmfs_core::{Device, OpenOptions, Pool, PoolError, PoolErrorKind};

use super::{SUCCESS, UNHEALTHY};
use crate::output::{self, Format};
use crate::target::{Access, Connection, Target};
use report::{Alert, Report};

/// Describe a pool: devices, durability, space by use, counters and health
///
/// No byte of the pool changes. Counters start at zero when a pool is opened, so they tell most
/// about a mount.
#[derive(Args)]
pub struct Info {
    #[command(flatten)]
    target: Target,
    /// Print only the health, and exit with 3 if the pool needs attention
    ///
    /// It does if damage is known, a member is missing, or an NVDIMM counts more dirty shutdowns
    /// than at the last scrub. This is quick and reads no file: "pmfs scrub" searches for damage.
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    format: Format,
}

impl Info {
    pub fn run(self) -> Result<u8> {
        if self.check {
            return self.check();
        }
        let pool = self.target.connect(Access::Read)?;
        let mut report = Report::gather(&pool)?;
        match pool.usage() {
            Ok(usage) => report.usage = Some(usage.into()),
            Err(error) => output::warn(format_args!("cannot show the space by use: {error}")),
        }
        self.format.print(&report, text::full(&report))?;
        Ok(SUCCESS)
    }

    fn check(self) -> Result<u8> {
        let alerts = match self.target.connect(Access::Read) {
            Ok(pool) => Report::gather(&pool)?.alerts,
            Err(error) => vec![alert_for(error)?],
        };
        self.format.print(&serde_json::json!({ "alerts": alerts }), text::health(&alerts))?;
        Ok(if alerts.is_empty() { SUCCESS } else { UNHEALTHY })
    }
}

/// A pool too ill to open is an alert; any other failure is the command's own.
fn alert_for(error: anyhow::Error) -> Result<Alert> {
    let kind = match error.downcast_ref::<PoolError>().map(|error| error.kind) {
        Some(PoolErrorKind::Members) => Alert::MISSING_MEMBER,
        Some(PoolErrorKind::Damaged | PoolErrorKind::Truncated) => Alert::DAMAGE,
        _ => return Err(error),
    };
    Ok(Alert { kind, message: error.to_string() })
}

/// Describes in short a pool that was just made or enlarged.
pub fn outline(devices: &[Device], format: Format) -> Result<()> {
    let options = OpenOptions { read_only: true, ..OpenOptions::default() };
    let report = Report::gather(&Connection::Direct(Pool::open(devices, &options)?))?;
    Ok(format.print(&report, text::outline(&report))?)
}
