use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueHint};
use pmfs::Pmfs;

use crate::copy::host::HostSink;
use crate::copy::pool::PoolTree;
use crate::copy::tar::{Codec, TarSink};
use crate::copy::{self, Copier, Sink, Summary};
use crate::output::{Format, shown};
use crate::target::{self, Access, Unmounted};

/// An archive holds everybody's files, so it must be no easier to read than the pool.
const ARCHIVE_MODE: u32 = 0o600;

/// Copy an unmounted pool to a directory or a tar archive
///
/// Keeps hard and symbolic links, holes, devices, numeric owners, modes, times, extended attributes
/// and ACLs. No byte of the pool changes, nothing is overwritten, and nothing is written outside
/// TARGET. A damaged file is named and left out, and the rest are copied; the exit status is then 1.
#[derive(Args)]
pub struct Export {
    #[command(flatten)]
    pool: Unmounted,
    /// A new or empty directory, a new file named *.tar, *.tar.gz, *.tar.bz2, *.tar.xz or
    /// *.tar.zst, or - for an archive on standard output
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
            export(tree, TarSink::new(output.into(), None)?)?.report(None)
        } else if let Some(codec) = Codec::of_name(target) {
            let output = File::options()
                .write(true)
                .create_new(true)
                .mode(ARCHIVE_MODE)
                .open(&self.target)
                .with_context(unusable)?;
            let sink = TarSink::new(output, codec).with_context(unusable);
            let summary = sink.and_then(|sink| export(tree, sink));
            // Half an archive would pass for a backup.
            summary.inspect_err(|_| drop(fs::remove_file(&self.target)))?.report(Some(self.format))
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
