use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueHint};
use pmfs::Pmfs;

use crate::copy::host::{HostTree, Mount, MountSink};
use crate::copy::pool::PoolSink;
use crate::copy::{self, Copier, Sink};
use crate::output::{Format, shown};
use crate::target::{self, Access, Target, suggest_mount_point};

/// Copy a directory or a tar archive into a pool
///
/// Keeps hard and symbolic links, holes, devices, numeric owners, modes, times, extended attributes
/// and ACLs. Directories are merged, and other names are replaced. No member is written through a
/// symbolic link or "..". A member that fails is named and the rest are copied; the exit status is
/// then 1. An ordinary user's copies belong to that user.
///
/// On a mount this has the caller's own permissions, and TARGET is the directory where a relative
/// PATH starts.
#[derive(Args)]
pub struct Import {
    #[command(flatten)]
    pool: Target,
    /// A directory, a tar file (plain, gzip, bzip2, xz or zstd), or - for an archive on standard input
    #[arg(id = "input", value_name = "SOURCE", value_hint = ValueHint::AnyPath)]
    source: PathBuf,
    /// The directory of the pool to copy into; it is made if need be
    #[arg(long, value_name = "PATH", default_value = ".", value_hint = ValueHint::Other)]
    into: PathBuf,
    #[command(flatten)]
    format: Format,
}

enum Source {
    Directory(HostTree),
    Archive(Box<dyn Read>),
}

impl Import {
    pub fn run(self) -> Result<()> {
        let mut source = self.open_source().with_context(|| shown(&self.source))?;
        let cannot_make = || format!("cannot make {}", shown(&self.into));

        if let Some(pool) = self.pool.unmounted() {
            let pool = pool.open(Access::Write).map_err(suggest_mount_point)?;
            let fs = Pmfs::from_core(pool.clone());
            fs.create_dir_all(&self.into).with_context(cannot_make)?;
            if let Source::Directory(tree) = &mut source {
                tree.leave_out_pool(&pool.info());
            }
            return self.copy(source, PoolSink::new(pool, target::directory(&fs, &self.into)?)?);
        }

        let mount = Mount::holding(&self.pool.target)?;
        let top = mount.make_directory(&self.into).with_context(cannot_make)?;
        if let Source::Directory(tree) = &mut source {
            tree.leave_out_pool(&mount.info()?);
            tree.leave_out_copy(&top.metadata()?);
        }
        self.copy(source, MountSink::new(top)?)
    }

    fn copy(&self, source: Source, sink: impl Sink) -> Result<()> {
        let mut copier = Copier::new(sink);
        let copied = match source {
            Source::Archive(archive) => copy::tar::unpack(archive, &mut copier),
            Source::Directory(tree) => copy::walk(tree, &mut copier),
        };
        // Even a copy that stopped gives its directories their attributes.
        let summary = copier.finish();
        copied.with_context(|| format!("cannot import {}", shown(&self.source)))?;
        summary?.report(Some(self.format))
    }

    fn open_source(&self) -> Result<Source> {
        if self.source.as_os_str() == "-" {
            ensure!(!io::stdin().is_terminal(), "standard input is a terminal, not an archive");
            Ok(Source::Archive(Box::new(io::stdin())))
        } else if self.source.is_dir() {
            Ok(Source::Directory(HostTree::new(&self.source)?))
        } else {
            Ok(Source::Archive(Box::new(File::open(&self.source)?)))
        }
    }
}
