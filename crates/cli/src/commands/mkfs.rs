use std::path::PathBuf;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueHint};
use pmfs_core::{FormatOptions, Pool, Protection, parse_size};

use super::info;
use crate::output::Format;
use crate::target::{Patience, new_members};

/// Make a new pool
///
/// Several devices make one pool. A device that holds a pool or other data is refused without -f.
#[derive(Args)]
pub struct Mkfs {
    /// Dax devices or files
    #[arg(value_name = "DEVICE", required = true, value_hint = ValueHint::FilePath)]
    devices: Vec<PathBuf>,
    /// Destroy what the devices hold
    #[arg(short, long)]
    force: bool,
    /// Create each file with this size, such as 4G, 512MiB or 1.5T
    #[arg(short, long, value_parser = parse_size)]
    size: Option<u64>,
    /// A name by which LABEL=... finds the pool
    #[arg(short = 'L', long)]
    label: Option<String>,
    /// How file data is protected
    ///
    /// "checksum" detects damage. "parity" also repairs one 512-byte sector in each page, for an
    /// eighth more space. "mirror" keeps everything twice. Metadata is always mirrored.
    #[arg(long, value_name = "PROTECTION", default_value = "checksum", ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(["checksum", "parity", "mirror"])
        .try_map(|word| word.to_lowercase().parse::<Protection>()))]
    data: Protection,
    /// Do not describe the new pool
    #[arg(short, long, conflicts_with = "json")]
    quiet: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    patience: Patience,
}

impl Mkfs {
    pub fn run(self) -> Result<()> {
        let devices = new_members(&self.devices);
        let options = FormatOptions {
            size: self.size,
            force: self.force,
            label: self.label.unwrap_or_default(),
            protection: self.data,
            ..FormatOptions::default()
        };
        self.patience.retry(|| Pool::format(&devices, &options))?;
        if self.quiet {
            return Ok(());
        }
        info::outline(&devices, self.format)
    }
}
