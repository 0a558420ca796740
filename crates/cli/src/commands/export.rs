use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueHint};
use pmfs::Pmfs;

use crate::copy::host::HostSink;
use crate::copy::pool::PoolTree;
use crate::copy::tar::TarSink;
use crate::copy::{self, Copier, Sink, Summary};
use crate::output::{Format, shown};
use crate::target::{self, Access, Unmounted};

const COMPRESSED: [&str; 5] = [".tgz", ".tar.gz", ".tar.xz", ".tar.zst", ".tar.bz2"];

/// Copy an unmounted pool to a directory or a tar archive
///
/// Keeps hard and symbolic links, holes, devices, numeric owners, modes, times, extended attributes
/// and ACLs. No byte of the pool changes, nothing is overwritten, and nothing is written outside
/// TARGET. A damaged file is named and left out, and the rest are copied; the exit status is then 1.
#[derive(Args)]
pub struct Export {
    #[command(flatten)]
    pool: Unmounted,
    /// A new or empty directory, a new file named *.tar, or - for an archive on standard output
    #[arg(value_hint = ValueHint::AnyPath)]
    target: PathBuf,
    /// The directory of the pool to copy, such as /.snapshots/NAME
    #[arg(long, value_name = "PATH", default_value = "/", value_hint = ValueHint::Other)]
    from: PathBuf,
    #[command(flatten)]
    format: Format,
}

impl Export {
    pub fn run(self) -> Result<()> {
        let pool = self.pool.open(Access::Read)?;
        let fs = Pmfs::from_core(pool.clone());
        let tree = PoolTree::new(pool, target::directory(&fs, &self.from)?);

        let target = self.target.as_os_str().as_bytes();
        let unusable = || format!("cannot export to {}", shown(&self.target));
        if target == b"-" {
            ensure!(!self.format.json, "standard output cannot take both the archive and --json");
            ensure!(!io::stdout().is_terminal(), "standard output is a terminal; redirect it");
            let output = io::stdout().as_fd().try_clone_to_owned()?;
            export(tree, TarSink::new(output.into()))?.report(None)
        } else if target.ends_with(b".tar") {
            let output = File::create_new(&self.target).with_context(unusable)?;
            let summary = export(tree, TarSink::new(output));
            // Half an archive would pass for a backup.
            summary.inspect_err(|_| drop(fs::remove_file(&self.target)))?.report(Some(self.format))
        } else if COMPRESSED.iter().any(|suffix| target.ends_with(suffix.as_bytes())) {
            bail!("{}: compress in a pipe, as in \"pmfs export POOL - | zstd >FILE\"", unusable())
        } else {
            let sink = HostSink::create(&self.target).with_context(unusable)?;
            export(tree, sink)?.report(Some(self.format))
        }
    }
}

fn export(tree: PoolTree, sink: impl Sink) -> Result<Summary> {
    let mut copier = Copier::new(sink);
    copy::walk(tree, &mut copier)?;
    copier.finish()
}
