mod alerts;
mod prometheus;
mod report;
mod text;

use anyhow::Result;
use clap::Args;
use pmfs_core::{Device, OpenOptions, Pool, PoolError, PoolErrorKind};

use super::{SUCCESS, UNHEALTHY};
use crate::output::{self, Format};
use crate::target::{Access, Connection, Target};
use alerts::{Alert, Kind};
use report::Report;

/// Describe a pool: devices, durability, space by use, counters and health
///
/// No byte of the pool changes. Each device's errors and repairs are kept in the pool. The other
/// counters start at zero when it is opened, so they tell most about a mount.
#[derive(Args)]
pub struct Info {
    #[command(flatten)]
    target: Target,
    /// Print only the health, and exit with 3 if the pool needs attention
    ///
    /// It does if it is full, damage is known or was repaired since the last clean scrub, a member
    /// is missing or holds both copies of a mirror, stores through mmap were lost, or an NVDIMM had
    /// a dirty shutdown since the last scrub. This is quick and reads no file: "pmfs scrub" searches for damage.
    #[arg(long)]
    check: bool,
    /// Print metrics in Prometheus's text format
    ///
    /// Like --check, this is quick and reads no file. Alerts are metrics, and do not change the exit
    /// status.
    #[arg(long, conflicts_with_all = ["check", "json"])]
    prometheus: bool,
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
        if self.prometheus {
            self.format.print(&(), prometheus::metrics(&report))?;
            return Ok(SUCCESS);
        }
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
        Some(PoolErrorKind::Members) => Kind::MissingMember,
        Some(PoolErrorKind::Damaged | PoolErrorKind::Truncated) => Kind::Damage,
        _ => return Err(error),
    };
    Ok(Alert { kind, message: error.to_string() })
}

/// Describes in short a pool that was just made or enlarged.
pub fn outline(devices: &[Device], format: Format) -> Result<()> {
    let options = OpenOptions { read_only: true, ..OpenOptions::default() };
    outline_of(&Connection::Direct(Pool::open(devices, &options)?), format)
}

pub fn outline_of(pool: &Connection, format: Format) -> Result<()> {
    let report = Report::gather(pool)?;
    Ok(format.print(&report, text::outline(&report))?)
}
