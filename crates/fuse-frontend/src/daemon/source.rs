//! From the source on the command line to an open pool.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use pmfs_core::{Device, FormatOptions, OpenOptions, Pool, PoolError, PoolErrorKind};

use super::options::Options;

/// Hides a source from systemd and mount(8), which take `/dev/...`, `UUID=` and `LABEL=` for
/// devices that udev will announce.
const FSTAB_PREFIX: &[u8] = b"pmfs:";

pub fn open(source: &OsStr, options: &Options) -> Result<Pool, PoolError> {
    let source = source.as_bytes();
    let source = OsStr::from_bytes(source.strip_prefix(FSTAB_PREFIX).unwrap_or(source));

    let devices = match (options.create, missing_files(source)) {
        (Some(size), Some(devices)) => {
            Pool::format(&devices, &FormatOptions { size: Some(size), ..Default::default() })?;
            devices
        }
        _ => Device::resolve(source)?,
    };

    // umount returns before its daemon has closed the pool, so a short wait is not worth a word.
    let brief = options.open.wait.min(Duration::from_secs(1));
    let attempt = |wait| Pool::open(&devices, &OpenOptions { wait, ..options.open.clone() });
    match attempt(brief) {
        Err(error) if error.kind == PoolErrorKind::Busy && options.open.wait > brief => {
            log::warn!("waiting for another process to close the pool");
            attempt(options.open.wait - brief)
        }
        opened => opened,
    }
}

/// The files that `source` names, if none of them exists: creating then destroys nothing.
fn missing_files(source: &OsStr) -> Option<Vec<Device>> {
    let bytes = source.as_bytes();
    let is_tag = bytes.starts_with(b"UUID=") || bytes.starts_with(b"LABEL=");
    let paths = bytes.split(|byte| b",:".contains(byte)).map(|p| Path::new(OsStr::from_bytes(p)));
    let exists = |path: &Path| path.symlink_metadata().is_ok();
    if is_tag || exists(Path::new(source)) || paths.clone().any(exists) {
        return None;
    }
    Some(paths.map(|path| Device::Path(path.to_owned())).collect())
}
