use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueHint};
use pmfs::Pmfs;

use crate::copy::host::HostTree;
use crate::copy::pool::PoolSink;
use crate::copy::{self, Copier};
use crate::output::{Format, shown};
use crate::target::{self, Access, Unmounted};

/// Copy a directory or a tar archive into an unmounted pool
///
/// Keeps hard and symbolic links, holes, devices, numeric owners, modes, times, extended attributes
/// and ACLs. Directories are merged, and other names are replaced. No member is written through a
/// symbolic link or "..". A member that fails is named and the rest are copied; the exit status is
/// then 1. An ordinary user's copies belong to that user.
#[derive(Args)]
pub struct Import {
    #[command(flatten)]
    pool: Unmounted,
    /// A directory, a tar file (plain, gzip, bzip2, xz or zstd), or - for an archive on standard input
    #[arg(id = "input", value_name = "SOURCE", value_hint = ValueHint::AnyPath)]
    source: PathBuf,
    /// The directory of the pool to copy into; it is made if need be
    #[arg(long, value_name = "PATH", default_value = "/", value_hint = ValueHint::Other)]
    into: PathBuf,
    #[command(flatten)]
    format: Format,
}

impl Import {
    pub fn run(self) -> Result<()> {
        let archive = self.open_archive().with_context(|| shown(&self.source))?;
        let pool = self.pool.open(Access::Write)?;
        let fs = Pmfs::from_core(pool.clone());
        fs.create_dir_all(&self.into)
            .with_context(|| format!("cannot make {}", shown(&self.into)))?;

        let members = pool.info().members.into_iter().filter_map(|member| member.path);
        let sink = PoolSink::new(pool, target::directory(&fs, &self.into)?)?;
        let mut copier = Copier::new(sink);
        let copied = match archive {
            Some(archive) => copy::tar::unpack(archive, &mut copier),
            None => copy::walk(HostTree::new(&self.source, members)?, &mut copier),
        };
        // Even a copy that stopped gives its directories their attributes.
        let summary = copier.finish();
        copied.with_context(|| format!("cannot import {}", shown(&self.source)))?;
        summary?.report(Some(self.format))
    }

    /// `None` for a directory.
    fn open_archive(&self) -> Result<Option<Box<dyn Read>>> {
        if self.source.as_os_str() == "-" {
            ensure!(!io::stdin().is_terminal(), "standard input is a terminal, not an archive");
            return Ok(Some(Box::new(io::stdin())));
        }
        Ok(if self.source.is_dir() { None } else { Some(Box::new(File::open(&self.source)?)) })
    }
}
