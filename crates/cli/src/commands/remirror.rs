use anyhow::Result;
use clap::Args;
use serde::Serialize;

use super::{UNHEALTHY, scrub};
use crate::output::{Format, size};
use crate::progress;
use crate::target::{Access, Target};

/// Put the two copies of everything in a mirror on different devices
///
/// A mirror that began on one device has both copies there, also after "pmfs grow --add". This moves
/// the second copies, in place and while the pool is in use. After an interruption, run it again.
///
/// The exit status is 3 if the other devices have too little room, or a file is damaged.
#[derive(Args)]
pub struct Remirror {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Report {
    moved_bytes: u64,
    unmirrored_bytes: u64,
    #[serde(flatten)]
    scrub: scrub::Report,
}

impl Remirror {
    pub fn run(self) -> Result<u8> {
        let pool = self.target.connect(Access::Write)?;
        let done = pool.remirror(progress::bounded("remirroring"))?;
        pool.close()?;

        let (moved_bytes, unmirrored_bytes) = (done.moved_bytes, done.unmirrored_bytes);
        let report = Report { moved_bytes, unmirrored_bytes, scrub: done.scrub.into() };
        let outcome = match unmirrored_bytes {
            0 => "no device has both copies of anything".into(),
            left => format!(
                "{} still has both copies on one device; add that much with \"pmfs grow --add\", \
                 and run this again",
                size(left)
            ),
        };
        let summary = format!("moved {}: {outcome}", size(moved_bytes));
        self.format.print(&report, report.scrub.losses().chain([summary]))?;
        Ok(if unmirrored_bytes == 0 { report.scrub.status() } else { UNHEALTHY })
    }
}
