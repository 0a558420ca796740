//! From a source as users write it to devices.

use super::members::{peek, without_superseded};
use crate::error::refuse;
use crate::format::Superblock;
use crate::media::Device;
use crate::{Escaped, PoolError, os};
use std::ffi::OsStr;
use std::fs::{self, DirEntry};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// The dax devices that hold a pool.
pub fn dax_pools() -> Vec<(Device, Superblock)> {
    pools_in("/dev", |entry| entry.file_name().as_bytes().starts_with(b"dax"))
}

/// Anyone can put a pool with any label into `/dev/shm`, so only the caller's and root's count.
fn shm_pools() -> Vec<(Device, Superblock)> {
    let owners = [0, os::owner().0];
    pools_in("/dev/shm", |entry| entry.metadata().is_ok_and(|file| owners.contains(&file.uid())))
}

fn pools_in(
    directory: &str,
    is_candidate: impl Fn(&DirEntry) -> bool,
) -> Vec<(Device, Superblock)> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let candidates = entries.filter(|entry| {
        entry.file_type().is_ok_and(|kind| !kind.is_symlink()) && is_candidate(entry)
    });
    let probe = |device: Device| peek(&device).map(|superblock| (device, superblock));
    candidates.map(|entry| Device::Path(entry.path())).filter_map(probe).collect()
}

/// Reads a source as users write it: a path, several joined by `,` or `:`, or `UUID=…` or
/// `LABEL=…`, which search the dax devices and `/dev/shm`. In an fstab, `pmfs:` may come first.
pub fn resolve_source(source: &OsStr) -> Result<Vec<Device>, PoolError> {
    let whole = source.as_bytes();
    let text = whole.strip_prefix(b"pmfs:").unwrap_or(whole);
    let path = |bytes: &[u8]| Device::Path(OsStr::from_bytes(bytes).into());
    let exists = |bytes: &&[u8]| Path::new(OsStr::from_bytes(bytes)).exists();
    if let Some(file) = [whole, text].into_iter().find(exists) {
        return Ok(vec![path(file)]);
    }
    let (uuid, label) = (text.strip_prefix(b"UUID="), text.strip_prefix(b"LABEL="));
    if uuid.is_none() && label.is_none() {
        let separator = if text.contains(&b',') { b',' } else { b':' };
        let parts = text.split(|&byte| byte == separator);
        return Ok(parts.filter(|part| !part.is_empty()).map(path).collect());
    }

    let mut found = [dax_pools(), shm_pools()].concat();
    found.retain(|(_, pool)| {
        uuid.is_some_and(|uuid| uuid.eq_ignore_ascii_case(pool.uuid().as_bytes()))
            || label.is_some_and(|label| !label.is_empty() && label == pool.label().as_bytes())
    });
    let source = Escaped(text);
    let Some((device, first)) = found.first() else {
        refuse!(
            NotFound,
            "no dax device, and no file of yours or root's in /dev/shm, has {source}; name the \
                 pool by its path"
        );
    };
    if let Some((other, _)) = found.iter().find(|(_, pool)| pool.pool_id != first.pool_id) {
        refuse!(Members, "two pools have {source}, on {device} and {other}; use UUID= or a path");
    }
    Ok(without_superseded(found))
}
