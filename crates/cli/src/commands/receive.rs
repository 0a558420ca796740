use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};
use clap::Args;
use pmfs_core::{Escaped, Pool};
use pmfs_fuse::control::Control;
use serde_json::json;

use crate::output::{Format, count, size};
use crate::progress;
use crate::target::{Access, Target};

/// Read a stream from "pmfs send", and make its snapshot the pool's contents
///
/// The stream comes from standard input. A whole snapshot needs an empty pool, and a difference
/// needs the pool as its base left it. Nothing shows until all has arrived and has been verified;
/// then the files and the snapshot appear in one commit. That is refused while a file that would
/// change is open or mapped.
///
/// What arrived of an interrupted stream is kept, so that the sender can resume.
#[derive(Args)]
pub struct Receive {
    #[command(flatten)]
    target: Target,
    /// Only print the token for "pmfs send --resume", if a stream was interrupted
    #[arg(long, conflicts_with = "abort")]
    token: bool,
    /// Only free what has arrived of an interrupted stream
    #[arg(long)]
    abort: bool,
    #[command(flatten)]
    format: Format,
}

impl Receive {
    pub fn run(self) -> Result<()> {
        if self.token {
            let pool = self.target.connect(Access::Read)?;
            let token = pool.either(Control::resume_token, Pool::resume_token)?;
            return Ok(self.format.print(&json!({ "token": token }), &token)?);
        }
        ensure!(
            self.abort || !io::stdin().is_terminal(),
            "there is no stream; pipe \"pmfs send\" to this, or redirect a file"
        );
        let pool = self.target.connect(Access::Write)?;
        if self.abort {
            pool.either(Control::abort_receive, Pool::abort_receive)?;
            return Ok(pool.close()?);
        }
        let received = pool.job(
            progress::bounded("receiving"),
            |mount, report| mount.receive(&mut io::stdin().lock(), report),
            |pool, report| pool.receive(&mut io::stdin().lock(), report),
        )?;
        pool.close()?;

        let name = Escaped(&received.snapshot).to_string();
        let (files, bytes) = (received.new_inodes, received.data_bytes);
        let summary =
            format!("received {name}: {}, {} of data", count(files, "new file"), size(bytes));
        let report = json!({ "snapshot": name, "new_inodes": files, "data_bytes": bytes });
        Ok(self.format.print(&report, [summary])?)
    }
}
