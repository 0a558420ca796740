//! The command line.

use crate::harness::rounds::Pace;
use crate::peers::stage::BUILT_IN_PEERS;
use clap::{Parser, value_parser};
use pmfs_core::{Protection, Routine, parse_size};
use pmfs_sim::Emulation;
use std::path::PathBuf;
use std::time::Duration;

pub const FULL_SCALE: Scale =
    Scale { working_set: 1 << 30, files: 1_000_000, second: Duration::from_secs(1) };
const QUICK_SCALE: Scale =
    Scale { working_set: 16 << 20, files: 2_000, second: Duration::from_millis(20) };

/// Measures pmfs beside raw memory and other file systems, and compares it with its targets.
#[derive(Parser)]
#[command(
    name = "pmfs-bench",
    version,
    after_help = "\
Examples:
  pmfs-bench                                  the main measurements, in under three minutes
  pmfs-bench data/write-4k names              one measurement and one group
  pmfs-bench filebench --dir ext4=/mnt/ext4   with another file system as a peer
  pmfs-bench all --json run.json --plots svg  everything, in about twelve minutes"
)]
pub struct Options {
    /// Measurements or groups to run, or "all"; see --list
    #[arg(value_name = "NAME")]
    pub names: Vec<String>,
    /// List the measurements and stop
    #[arg(long)]
    pub list: bool,
    /// Run at a tiny scale, to check results and not times
    #[arg(long)]
    pub quick: bool,
    /// Fail if a measurement is skipped or a target is missed
    #[arg(long)]
    pub strict: bool,

    /// Write the results as JSON
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    pub json: Option<PathBuf>,
    /// Write SVG plots into this directory
    #[arg(long, value_name = "DIR", help_heading = "Output")]
    pub plots: Option<PathBuf>,
    /// Rewrite the marked sections of this Markdown page, and the plots beside it; needs "all"
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    pub page: Option<PathBuf>,
    /// Run nothing, and take the results from an earlier run's JSON
    #[arg(long, value_name = "FILE", help_heading = "Output", conflicts_with = "names")]
    pub from: Option<PathBuf>,

    /// Add a peer, which works in a new subdirectory of PATH; may be repeated
    #[arg(long, value_name = "NAME=PATH", value_parser = directory, help_heading = "Peers")]
    pub dir: Vec<Directory>,
    /// Of pmfs, tmpfs, bindfs, libpmem, memcpy and each --dir, run only these
    #[arg(long, value_name = "A,B", value_delimiter = ',', help_heading = "Peers")]
    pub peers: Vec<String>,

    /// Keep pools, and the floor's mapping, in new files under this directory
    #[arg(long, value_name = "DIR", default_value = "/dev/shm", help_heading = "Pools")]
    pub pool_dir: PathBuf,
    /// Keep them on this device, destroying its contents; give two to run everything
    #[arg(long, value_name = "PATH", conflicts_with = "pool_dir", help_heading = "Pools")]
    pub device: Vec<PathBuf>,
    /// Allow --device to overwrite the device
    #[arg(short, long, help_heading = "Pools")]
    pub force: bool,
    /// Protect file data by checksum, parity or mirror
    #[arg(long, value_name = "HOW", default_value = "checksum", help_heading = "Pools")]
    pub data: Protection,
    /// Slow the medium down: default, optane, or LATENCY_NS[:BYTES_PER_SECOND]
    #[arg(long, value_name = "SPEC", value_parser = emulation, help_heading = "Pools")]
    pub emulate: Option<EmulationSpec>,
    /// Give pools a DRAM write buffer
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = "Pools")]
    pub buffer: Option<u64>,
    /// Copy and checksum with this routine, not the best one
    #[arg(long, value_name = "NAME", help_heading = "Pools")]
    pub routine: Option<Routine>,

    /// Bytes of file data that a measurement works on [default: 1G]
    #[arg(long, value_name = "SIZE", value_parser = working_set, help_heading = "Scale")]
    working_set: Option<u64>,
    /// Files in a large tree; name operations use a tenth of it [default: 1000000]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1_000..=100_000_000), help_heading = "Scale")]
    files: Option<u32>,
    /// Share of each personality's full file count, 1 being all [default: the working set]
    #[arg(long, value_name = "SHARE", value_parser = share, help_heading = "Scale")]
    pub filebench_scale: Option<f64>,
    /// Threads that run a personality
    #[arg(long, value_name = "N", default_value = "1", value_parser = value_parser!(u8).range(1..), help_heading = "Scale")]
    pub filebench_threads: u8,
    /// Timed rounds for each peer [default: 5]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..), help_heading = "Scale")]
    rounds: Option<u16>,
    /// Length of an ordinary round; slow work gets a multiple of it [default: 80]
    #[arg(long, value_name = "MS", value_parser = value_parser!(u16).range(1..), help_heading = "Scale")]
    round_ms: Option<u16>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Scale {
    pub working_set: u64,
    pub files: usize,
    /// Stands in for a second, where a measurement is defined by the clock.
    pub second: Duration,
}

#[derive(Clone)]
pub struct Directory {
    pub name: String,
    pub path: PathBuf,
}

#[derive(Clone)]
pub struct EmulationSpec {
    /// As typed, to hand to the daemon.
    pub text: String,
    pub emulation: Emulation,
}

impl Options {
    pub fn scale(&self) -> Scale {
        let usual = if self.quick { QUICK_SCALE } else { FULL_SCALE };
        Scale {
            working_set: self.working_set.unwrap_or(usual.working_set),
            files: self.files.map_or(usual.files, |files| files as usize),
            ..usual
        }
    }

    pub fn pace(&self) -> Pace {
        let (rounds, millis) = if self.quick { (2, 1) } else { (5, 80) };
        let round = Duration::from_millis(self.round_ms.unwrap_or(millis).into());
        Pace::new(self.rounds.unwrap_or(rounds).into(), round)
    }
}

fn directory(text: &str) -> Result<Directory, String> {
    let Some((name, path)) = text.split_once('=').filter(|(name, _)| !name.is_empty()) else {
        return Err("give it a name, as in ext4=/mnt/ext4".into());
    };
    if BUILT_IN_PEERS.contains(&name) {
        return Err(format!("{name} is a built-in peer; choose another name"));
    }
    let path = PathBuf::from(path);
    if !path.is_dir() {
        return Err(format!("{path:?} is not a directory"));
    }
    Ok(Directory { name: name.to_owned(), path })
}

fn emulation(text: &str) -> Result<EmulationSpec, String> {
    Ok(EmulationSpec { text: text.to_owned(), emulation: text.parse()? })
}

fn working_set(text: &str) -> Result<u64, String> {
    let step = QUICK_SCALE.working_set;
    let bytes = parse_size(text)?;
    let fits = bytes % step == 0 && (step..=1 << 50).contains(&bytes);
    fits.then_some(bytes).ok_or("use a multiple of 16M, up to 1024T".into())
}

fn share(text: &str) -> Result<f64, String> {
    let share = text.parse().ok().filter(|share| (1e-6..=10.0).contains(share));
    share.ok_or("use a number above 0 and up to 10, such as 0.01".into())
}
