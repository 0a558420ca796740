//! From the source on the command line to an open pool.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use pmfs_core::{Device, Escaped, FormatOptions, OpenOptions, Pool, PoolError, PoolErrorKind};

use super::options::Options;
use crate::mount::explain;

/// Hides a source from systemd and mount(8), which take `/dev/...`, `UUID=` and `LABEL=` for
/// devices that udev will announce.
const FSTAB_PREFIX: &[u8] = b"pmfs:";

/// The files of a pool that was made for this mount. Dropping them removes them.
#[derive(Default)]
pub struct NewFiles(Vec<PathBuf>);

impl NewFiles {
    pub fn keep(mut self) {
        self.0.clear();
    }
}

impl Drop for NewFiles {
    fn drop(&mut self) {
        for path in &self.0 {
            if let Err(error) = std::fs::remove_file(path) {
                log::warn!("cannot remove {}: {error}", Escaped(path.as_os_str().as_bytes()));
            }
        }
    }
}

pub fn open(source: &OsStr, options: &Options) -> io::Result<(Pool, NewFiles)> {
    let source = source.as_bytes();
    let source = path(source.strip_prefix(FSTAB_PREFIX).unwrap_or(source));

    if let Some(size) = options.create
        && let Some(files) = files_to_create(source)
    {
        return create(files, size, options);
    }
    match open_devices(&pmfs_core::resolve_source(source.as_os_str())?, options) {
        Ok(pool) => Ok((pool, NewFiles::default())),
        Err(error) if options.create.is_some() && error.kind == PoolErrorKind::NotFound => {
            let shown = Escaped(source.as_os_str().as_bytes());
            let why = format_args!("{shown} is not created, as it names something that exists");
            Err(explain(error.into(), format_args!("{why}, alone or in a list of devices")))
        }
        Err(error) => Err(error.into()),
    }
}

fn create(files: Vec<PathBuf>, size: u64, options: &Options) -> io::Result<(Pool, NewFiles)> {
    let devices: Vec<_> = files.iter().cloned().map(Device::Path).collect();
    Pool::format(&devices, &FormatOptions { size: Some(size), ..Default::default() })?;
    let new_files = NewFiles(files);
    match open_devices(&devices, options) {
        Ok(pool) => Ok((pool, new_files)),
        Err(error) => {
            // Another process has found the new pool, and may have written to it.
            if error.kind == PoolErrorKind::Busy {
                new_files.keep();
            }
            Err(error.into())
        }
    }
}

fn open_devices(devices: &[Device], options: &Options) -> Result<Pool, PoolError> {
    // umount returns before its daemon has closed the pool, so a short wait is not worth a word.
    let brief = options.open.wait.min(Duration::from_secs(1));
    let attempt = |wait| Pool::open(devices, &OpenOptions { wait, ..options.open.clone() });
    match attempt(brief) {
        Err(error) if error.kind == PoolErrorKind::Busy && options.open.wait > brief => {
            log::warn!("waiting for another process to close the pool");
            attempt(options.open.wait - brief)
        }
        opened => opened,
    }
}

/// The new files that `source` names. `None` if it may mean a pool that exists, even in part: an
/// empty pool must not take that one's place.
fn files_to_create(source: &Path) -> Option<Vec<PathBuf>> {
    let bytes = source.as_os_str().as_bytes();
    let is_tag = bytes.starts_with(b"UUID=") || bytes.starts_with(b"LABEL=");
    let separator = if bytes.contains(&b',') { b',' } else { b':' };
    let members: Vec<_> = bytes.split(|&byte| byte == separator).map(path).collect();
    let exists = |path: &Path| path.symlink_metadata().is_ok();
    if is_tag || exists(source) || members.iter().any(|member| exists(member) && !member.is_dir()) {
        return None;
    }
    // "/pmem/a,/pmem/b" cannot be one new file, unless there is a directory "/pmem/a,/pmem".
    let is_list = separator == b','
        && members.iter().all(|member| member.is_absolute())
        && !source.parent().is_some_and(exists);
    let files = if is_list { members } else { vec![source] };
    Some(files.into_iter().map(Path::to_owned).collect())
}

fn path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}
