use std::io::{self, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueHint};
use pmfs::Pmfs;
use pmfs_core::PAGE_SIZE;

use crate::output::shown;
use crate::target::{Access, Unmounted};

/// Print files of an unmounted pool
#[derive(Args)]
pub struct Cat {
    #[command(flatten)]
    pool: Unmounted,
    /// Files in the pool
    #[arg(value_name = "PATH", required = true, value_hint = ValueHint::Other)]
    paths: Vec<PathBuf>,
}

impl Cat {
    pub fn run(self) -> Result<()> {
        let fs = Pmfs::from_core(self.pool.open(Access::Read)?);
        let mut out = io::stdout().lock();
        let mut buffer = vec![0; 32 * PAGE_SIZE];
        for path in &self.paths {
            let is_file = fs.metadata(path).with_context(|| shown(path))?.is_file();
            ensure!(is_file, "{} is not a regular file; \"pmfs ls\" shows what it is", shown(path));
            let mut file = fs.open_file(path).with_context(|| shown(path))?;
            while let read @ 1.. = file.read(&mut buffer).with_context(|| shown(path))? {
                out.write_all(&buffer[..read])?;
            }
        }
        Ok(out.flush()?)
    }
}
