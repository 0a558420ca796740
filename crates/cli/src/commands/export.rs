use std::fs::{self, File, Metadata};
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueHint};
use pmfs::Pmfs;

use crate::copy::host::{HostSink, HostTree, Mount};
use crate::copy::pool::PoolTree;
use crate::copy::tar::{Codec, TarSink};
use crate::copy::{self, Copier, Sink, Summary, Tree};
use crate::output::{Format, shown};
use crate::target::{self, Access, Target, suggest_mount_point};

/// An archive holds everybody's files, so it must be no easier to read than the pool.
const ARCHIVE_MODE: u32 = 0o600;

/// Copy a pool to a directory or a tar archive
///
/// Keeps hard and symbolic links, holes, devices, numeric owners, modes, times, extended attributes
/// and ACLs. No byte of an unmounted pool changes, nothing is overwritten, and nothing is written
/// outside DESTINATION. A damaged file is named and left out, and the rest are copied; the exit
/// status is then 1.
///
/// On a mount this has the caller's own permissions, and TARGET is the directory where a relative
/// PATH starts. Copy a snapshot if the files may change meanwhile.
#[derive(Args)]
pub struct Export {
    #[command(flatten)]
    pool: Target,
    /// A new or empty directory, a new file named *.tar, *.tar.gz, *.tar.bz2, *.tar.xz or
    /// *.tar.zst, or - for an archive on standard output
    #[arg(value_hint = ValueHint::AnyPath)]
    destination: PathBuf,
    /// The directory of the pool to copy, such as /.snapshots/NAME
    #[arg(long, value_name = "PATH", default_value = ".", value_hint = ValueHint::Other)]
    from: PathBuf,
    #[command(flatten)]
    format: Format,
}

impl Export {
    pub fn run(self) -> Result<()> {
        if let Some(pool) = self.pool.unmounted() {
            let pool = pool.open(Access::Read).map_err(suggest_mount_point)?;
            let top = target::directory(&Pmfs::from_core(pool.clone()), &self.from)?;
            return self.write(|_| PoolTree::new(pool, top));
        }
        let mount = Mount::holding(&self.pool.target)?;
        let top = mount.open_directory(&self.from).with_context(|| shown(&self.from))?;
        let mut tree = HostTree::of_mount(&top)?;
        self.write(|copy| {
            tree.leave_out_copy(copy);
            tree
        })
    }

    /// `tree` is told where the copy goes, which may be inside it.
    fn write<T: Tree>(&self, tree: impl FnOnce(&Metadata) -> T) -> Result<()> {
        let path = &self.destination;
        let unusable = || format!("cannot export to {}", shown(path));
        if path.as_os_str() == "-" {
            ensure!(!self.format.json, "standard output cannot take both the archive and --json");
            ensure!(!io::stdout().is_terminal(), "standard output is a terminal; redirect it");
            let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
            export(tree(&output.metadata()?), TarSink::new(output, None)?)?.report(None)
        } else if let Some(codec) = Codec::of_name(path.as_os_str().as_bytes()) {
            let output = File::options()
                .write(true)
                .create_new(true)
                .mode(ARCHIVE_MODE)
                .open(path)
                .with_context(unusable)?;
            let tree = tree(&output.metadata()?);
            let sink = TarSink::new(output, codec).with_context(unusable);
            let summary = sink.and_then(|sink| export(tree, sink));
            // Half an archive would pass for a backup.
            summary.inspect_err(|_| drop(fs::remove_file(path)))?.report(Some(self.format))
        } else {
            let sink = HostSink::create(path).with_context(unusable)?;
            export(tree(&path.metadata()?), sink)?.report(Some(self.format))
        }
    }
}

fn export(tree: impl Tree, sink: impl Sink) -> Result<Summary> {
    let mut copier = Copier::new(sink);
    copy::walk(tree, &mut copier)?;
    copier.finish()
}
