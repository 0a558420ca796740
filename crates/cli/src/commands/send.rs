use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;

use anyhow::{Result, ensure};
use clap::Args;
use pmfs_core::SendOptions;

use crate::progress;
use crate::target::{Access, Connection, Target, explain_refusal};

/// Write a snapshot, or its difference from another, as a stream for "pmfs receive"
///
/// The stream goes to standard output, and holds all that the pool has: holes, reflinks, hard links,
/// owners, times, attributes and ACLs. It is neither compressed nor encrypted. On a mount, only root
/// and the user who mounted it may send.
#[derive(Args)]
pub struct Send {
    #[command(flatten)]
    target: Target,
    /// The snapshot
    snapshot: OsString,
    /// Send only what differs from this snapshot, the last that the other pool has received
    #[arg(long, value_name = "OLD")]
    base: Option<OsString>,
    /// Go on with an interrupted transfer; "pmfs receive --token" prints the token
    #[arg(long, value_name = "TOKEN")]
    resume: Option<String>,
    /// Report in JSON, on standard error
    #[arg(long)]
    json: bool,
}

impl Send {
    pub fn run(self) -> Result<()> {
        ensure!(
            !io::stdout().is_terminal(),
            "the stream is binary; pipe it to \"pmfs receive\", or redirect it to a file"
        );
        let options = SendOptions {
            snapshot: self.snapshot.into_vec(),
            base: self.base.map(OsString::into_vec),
            // So that a script can pass on whatever the receiver prints.
            resume: self.resume.filter(|token| !token.trim().is_empty()),
        };
        // Standard output itself would look for line ends.
        let out = &mut File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let report = &mut progress::to_the_end(progress::bounded("sending"));
        let sent = match self.target.connect(Access::Read)? {
            Connection::Mounted(mount) => {
                mount.send(&options, out, report).map_err(explain_refusal)?
            }
            Connection::Direct(pool) => {
                pool.send(&options, out, report).map_err(io::Error::from)?
            }
        };
        if self.json {
            progress::suspend(|| eprintln!("{}", serde_json::json!(sent)));
        }
        Ok(())
    }
}
