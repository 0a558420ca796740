use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{ArgGroup, Args, ValueHint};
use pmfs_core::{Growth, Pool, parse_size};

use super::info;
use crate::output::Format;
use crate::target::{Access, Target, new_members, suggest_mount_point};

/// Enlarge a pool, or add devices to it
///
/// The pool may be in use. After a power cut it is as it was before or after. A pool cannot shrink.
#[derive(Args)]
#[command(group = ArgGroup::new("growth").args(["size", "add"]).required(true).multiple(true))]
pub struct Grow {
    #[command(flatten)]
    target: Target,
    /// The new size of the pool's last file, or of every smaller file of a mirror; +SIZE adds to
    /// theirs. With --add, the size of each file to create
    #[arg(short, long, value_parser = parse_new_size)]
    size: Option<NewSize>,
    /// A dax device or file to add; may be repeated
    #[arg(short, long, value_name = "DEVICE", value_hint = ValueHint::FilePath)]
    add: Vec<PathBuf>,
    /// Destroy what the added devices hold
    #[arg(short, long)]
    force: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Clone, Copy)]
struct NewSize {
    bytes: u64,
    is_relative: bool,
}

fn parse_new_size(text: &str) -> Result<NewSize, String> {
    let gain = text.trim_start().strip_prefix('+');
    Ok(NewSize { bytes: parse_size(gain.unwrap_or(text))?, is_relative: gain.is_some() })
}

impl Grow {
    pub fn run(self) -> Result<()> {
        let growth = Growth {
            size: self.size.map(|size| size.bytes),
            is_relative: self.size.is_some_and(|size| size.is_relative),
            add: new_members(&self.add),
            force: self.force,
        };
        let Some(pool) = self.target.unmounted() else {
            let mount = self.target.connect(Access::Write)?;
            mount.grow(&growth)?;
            return info::outline_of(&mount, self.format);
        };
        let mut devices = pool.devices()?;
        let grown = pool.patience.retry(|| Pool::grow_closed(&devices, &growth, Duration::ZERO));
        grown.map_err(|error| suggest_mount_point(error.into()))?;
        devices.extend(growth.add);
        info::outline(&devices, self.format)
    }
}
