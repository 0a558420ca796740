//! The subcommands. Each one's comments are its help and its manual page.

mod cat;
mod defrag;
mod documentation;
mod export;
pub mod fsck;
mod grow;
mod import;
mod info;
mod ls;
mod mkfs;
mod quota;
mod receive;
mod remirror;
mod replace;
mod restart;
mod run;
mod scrub;
mod send;
mod snapshot;

use anyhow::Result;
use clap::Parser;

const SUCCESS: u8 = 0;
/// The command did its work, and found that the pool needs attention.
const UNHEALTHY: u8 = 3;

/// Format, inspect, check and copy pmfs pools
///
/// pmfs is a file system for persistent memory. A pool lives on one or more dax devices or files,
/// and is mounted with pmfs-fuse(1) or "mount -t pmfs".
///
/// The exit status is 0 for success, 1 for failure and 2 for a bad command line. "info --check",
/// "scrub", "replace" and "remirror" exit with 3 if the pool needs attention, and "fsck" follows
/// fsck(8).
#[derive(Parser)]
#[command(name = "pmfs", version, propagate_version = true)]
pub enum Pmfs {
    Mkfs(mkfs::Mkfs),
    Run(run::Run),
    Info(info::Info),
    Fsck(fsck::Fsck),
    Scrub(scrub::Scrub),
    Defrag(defrag::Defrag),
    #[command(subcommand)]
    Snapshot(snapshot::Snapshot),
    Send(send::Send),
    Receive(receive::Receive),
    #[command(subcommand)]
    Quota(quota::Quota),
    Grow(grow::Grow),
    Replace(replace::Replace),
    Remirror(remirror::Remirror),
    Restart(restart::Restart),
    Ls(ls::Ls),
    Cat(cat::Cat),
    Import(import::Import),
    Export(export::Export),
    Completions(documentation::Completions),
    Manual(documentation::Manual),
}

impl Pmfs {
    /// Returns the exit status.
    pub fn run(self) -> Result<u8> {
        let done = match self {
            Self::Info(command) => return command.run(),
            Self::Fsck(command) => return command.run(),
            Self::Scrub(command) => return command.run(),
            Self::Replace(command) => return command.run(),
            Self::Remirror(command) => return command.run(),
            Self::Run(command) => return command.run(),
            Self::Mkfs(command) => command.run(),
            Self::Defrag(command) => command.run(),
            Self::Snapshot(command) => command.run(),
            Self::Send(command) => command.run(),
            Self::Receive(command) => command.run(),
            Self::Quota(command) => command.run(),
            Self::Grow(command) => command.run(),
            Self::Restart(command) => command.run(),
            Self::Ls(command) => command.run(),
            Self::Cat(command) => command.run(),
            Self::Import(command) => command.run(),
            Self::Export(command) => command.run(),
            Self::Completions(command) => command.run(),
            Self::Manual(command) => command.run(),
        };
        done.map(|()| SUCCESS)
    }
}
