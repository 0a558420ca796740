use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Args, ValueHint};
use pmfs::Pmfs;
use pmfs_core::PAGE_SIZE;
use rustix::fs::OFlags;

use crate::copy::host::{Mount, path_of};
use crate::output::shown;
use crate::target::{Access, Target, suggest_mount_point};

/// Print files of a pool
///
/// On a mount this has the caller's own permissions, and TARGET is the directory where a relative
/// PATH starts.
#[derive(Args)]
pub struct Cat {
    #[command(flatten)]
    pool: Target,
    /// Files in the pool
    #[arg(value_name = "PATH", required = true, value_hint = ValueHint::Other)]
    paths: Vec<PathBuf>,
}

impl Cat {
    pub fn run(self) -> Result<()> {
        if let Some(pool) = self.pool.unmounted() {
            let fs = Pmfs::from_core(pool.open(Access::Read).map_err(suggest_mount_point)?);
            return self.print(|path| {
                fs.metadata(path)?.is_file().then(|| fs.open_file(path)).transpose()
            });
        }
        let mount = Mount::holding(&self.pool.target)?;
        self.print(|path| {
            let handle = mount.open(path, OFlags::PATH)?;
            handle.metadata()?.is_file().then(|| File::open(path_of(&handle))).transpose()
        })
    }

    /// `open` gives `None` for anything but a regular file.
    fn print<F: Read>(&self, open: impl Fn(&Path) -> io::Result<Option<F>>) -> Result<()> {
        let mut out = io::stdout().lock();
        let mut buffer = vec![0; 32 * PAGE_SIZE];
        for path in &self.paths {
            let mut file = open(path).with_context(|| shown(path))?.with_context(|| {
                format!("{} is not a regular file; \"pmfs ls\" shows what it is", shown(path))
            })?;
            while let read @ 1.. = file.read(&mut buffer).with_context(|| shown(path))? {
                out.write_all(&buffer[..read])?;
            }
        }
        Ok(out.flush()?)
    }
}
