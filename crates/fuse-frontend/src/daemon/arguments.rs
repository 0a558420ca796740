//! The two command lines: the one that people type, and the one that mount(8) passes.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Command, CommandFactory, Parser};

use super::options::HELP;

#[derive(Args)]
pub struct Target {
    /// The pool: a dax device or a file, several joined by commas, UUID=... or LABEL=...
    ///
    /// In fstab, put "pmfs:" before a list, UUID=, LABEL= or a file in /dev/shm, or systemd waits
    /// for a device of that name. Then say what to wait for with x-systemd.requires=DEVICE.
    #[arg(value_name = "DEVICE", value_hint = clap::ValueHint::FilePath)]
    pub source: OsString,
    /// The directory to mount it on
    #[arg(value_name = "MOUNTPOINT", value_hint = clap::ValueHint::DirPath)]
    pub mount_point: PathBuf,
    /// Mount options, separated by commas
    #[arg(short = 'o', value_name = "OPTIONS")]
    pub options: Vec<String>,
}

/// Mount a pmfs pool
///
/// Returns once the mount is ready. The daemon logs to syslog, and closes the pool cleanly on
/// umount, SIGINT and SIGTERM. It is two processes: a keeper, and a server that is replaced if it
/// dies or on "pmfs restart".
#[derive(Parser)]
#[command(name = "pmfs-fuse", version, after_help = HELP)]
pub struct Direct {
    #[command(flatten)]
    pub target: Target,
    /// Stay in the foreground, and log to standard error too
    #[arg(short, long)]
    pub foreground: bool,
    /// Create a pool of this size (such as 4G) if the file DEVICE does not exist
    #[arg(long, value_name = "SIZE", value_parser = pmfs_core::parse_size)]
    pub create: Option<u64>,
}

/// Mount a pmfs pool for mount(8)
///
/// Run by "mount -t pmfs" and for fstab lines of type pmfs. Exits with 1 for a bad command line
/// and 32 if the mount fails.
#[derive(Parser)]
#[command(name = "mount.pmfs", version, after_help = HELP)]
pub struct Helper {
    #[command(flatten)]
    pub target: Target,
    /// Skip unknown options
    #[arg(short)]
    pub sloppy: bool,
    /// Check the options, and do not mount
    #[arg(short)]
    pub fake: bool,
    /// Say what was mounted
    #[arg(short)]
    pub verbose: bool,
    /// Mount in the mount namespace of this process, or in the one that this file names
    #[arg(short = 'N', value_name = "PID|FILE")]
    pub namespace: Option<PathBuf>,
    /// Ignored: there is no mtab to update
    #[arg(short)]
    no_mtab: bool,
    /// Ignored: the type is always fuse.pmfs
    #[arg(short, value_name = "TYPE")]
    r#type: Option<String>,
}

/// The command line of `pmfs-fuse`, for manual pages and completions.
pub fn command() -> Command {
    Direct::command()
}

/// The command line of `mount.pmfs`, for its manual page.
pub fn helper_command() -> Command {
    Helper::command()
}
