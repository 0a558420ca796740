//! The files beside a database: its rollback journal, its log, and the log's `-shm` file.

use std::ffi::OsStr;
use std::fs::Permissions;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::{File, OpenOptions, Pmfs};

/// Opens a journal or a log to write. It holds its database's rows, so it gets the same mode and
/// owner, whatever the umask.
pub(super) fn open(fs: &Pmfs, path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    let database = match fs.metadata(database_of(path)) {
        Ok(database) => database,
        // The database was removed while it was open.
        Err(_) => return options.mode(0o600).open(fs, path),
    };
    let mode = database.mode() & 0o777;
    let file = options.mode(mode).open(fs, path)?;
    let opened = file.metadata()?;
    if (opened.uid(), opened.gid()) != (database.uid(), database.gid()) {
        if_allowed(fs.chown(&file, Some(database.uid()), Some(database.gid())))?;
    }
    if opened.mode() & 0o777 != mode {
        if_allowed(file.set_permissions(Permissions::from_mode(mode)))?;
    }
    Ok(file)
}

/// A client can give no file away, and change only its own.
fn if_allowed(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(
        |error| if error.raw_os_error() == Some(libc::EPERM) { Ok(()) } else { Err(error) },
    )
}

/// Puts an empty `-shm` file beside the log `wal`.
///
/// The VFS keeps the index on the heap. But SQLite's own VFS reads a log that it cannot write, as
/// in a snapshot, only if that file exists.
pub(super) fn create_shm(fs: &Pmfs, wal: &Path) {
    let mut options = OpenOptions::new();
    options.write(true).create_new(true);
    // Neither an existing file nor a full pool is a reason to keep the database closed.
    let _ = shm_of(wal).map(|shm| open(fs, &shm, &mut options));
}

/// Removes the `-shm` file that goes with `deleted`, if that was a log.
pub(super) fn remove_shm(fs: &Pmfs, deleted: &Path) {
    // One that stays does no harm: SQLite rebuilds it.
    let _ = shm_of(deleted).map(|shm| fs.remove_file(shm));
}

fn shm_of(wal: &Path) -> Option<PathBuf> {
    let database = wal.as_os_str().as_bytes().strip_suffix(b"-wal")?;
    Some(OsStr::from_bytes(&[database, b"-shm"].concat()).into())
}

fn database_of(side_file: &Path) -> &Path {
    let name = side_file.as_os_str().as_bytes();
    let end = name.iter().rposition(|&byte| byte == b'-').unwrap_or(name.len());
    Path::new(OsStr::from_bytes(&name[..end]))
}
