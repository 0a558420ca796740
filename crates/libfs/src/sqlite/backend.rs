//! The side of the VFS that deals in names.

use std::ffi::c_int;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;

use rusqlite::ffi;

use super::registration::Registration;
use super::side_files;
use crate::{File, OpenOptions, Pmfs};

/// The error is one of SQLite's result codes.
pub(super) type Outcome<T = ()> = Result<T, c_int>;

/// One registered pool.
pub(super) struct Backend {
    pub registration: Registration,
    pub fs: Pmfs,
    pub batching: bool,
    pub batch_commits: AtomicU64,
    pub journal_writes: AtomicU64,
}

impl Backend {
    /// Returns the file, and the flags with which it was in fact opened.
    pub fn open(&self, path: Option<&Path>, flags: c_int) -> io::Result<(File, c_int)> {
        let has = |flag| flags & flag != 0;
        let Some(path) = path.filter(|_| !has(ffi::SQLITE_OPEN_DELETEONCLOSE)) else {
            return Ok((self.create_temporary()?, flags));
        };
        // O_SYNC keeps writes out of the write buffer, and so in the order that SQLite made them.
        // A database's links have been resolved, and a journal must not be one.
        let mut options = OpenOptions::new();
        options
            .read(true)
            .write(has(ffi::SQLITE_OPEN_READWRITE))
            .create(has(ffi::SQLITE_OPEN_CREATE))
            .create_new(has(ffi::SQLITE_OPEN_EXCLUSIVE))
            .custom_flags(libc::O_SYNC | libc::O_NOFOLLOW);
        if has(ffi::SQLITE_OPEN_WAL) {
            side_files::create_shm(&self.fs, path);
        }
        let is_side_file = has(ffi::SQLITE_OPEN_MAIN_JOURNAL | ffi::SQLITE_OPEN_WAL);
        let opened = if is_side_file && has(ffi::SQLITE_OPEN_READWRITE) {
            side_files::open(&self.fs, path, &mut options)
        } else {
            options.mode(0o644).open(&self.fs, path)
        };
        match opened {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EROFS | libc::EACCES)) => {
                let write = ffi::SQLITE_OPEN_READWRITE | ffi::SQLITE_OPEN_CREATE;
                let file = self.fs.open_file(path).map_err(|_| error)?;
                Ok((file, flags & !write | ffi::SQLITE_OPEN_READONLY))
            }
            opened => Ok((opened?, flags)),
        }
    }

    /// A client that may not write to its root sorts on the host, as on a read-only pool.
    fn create_temporary(&self) -> io::Result<File> {
        self.fs.create_unnamed("/").map_err(|error| match error.kind() {
            ErrorKind::PermissionDenied => ErrorKind::ReadOnlyFilesystem.into(),
            _ => error,
        })
    }

    pub fn delete(&self, path: &Path) -> Outcome {
        self.fs.remove_file(path).map_err(|error| match error.kind() {
            ErrorKind::NotFound => ffi::SQLITE_IOERR_DELETE_NOENT,
            _ => result_code(error, ffi::SQLITE_IOERR_DELETE),
        })?;
        side_files::remove_shm(&self.fs, path);
        Ok(())
    }

    /// As in SQLite's own VFS, an empty file does not count.
    pub fn exists(&self, path: &Path) -> Outcome<bool> {
        match self.fs.metadata(path) {
            Ok(found) => Ok(found.len() > 0),
            Err(error) => match error.raw_os_error() {
                Some(libc::ENOENT | libc::ENOTDIR | libc::ENAMETOOLONG) => Ok(false),
                // To miss a journal that is there would be to corrupt its database.
                _ => Err(ffi::SQLITE_IOERR_ACCESS),
            },
        }
    }

    /// Whether `path` leads through a symbolic link, or to one.
    pub fn has_link(&self, path: &Path) -> bool {
        let is_link = |part| self.fs.symlink_metadata(part).is_ok_and(|found| found.is_symlink());
        path.ancestors().any(is_link)
    }

    /// Resolves links, so that every way of naming a database finds the same journal.
    pub fn full_path(&self, path: &Path) -> io::Result<PathBuf> {
        let path = Path::new("/").join(path);
        match (self.fs.canonicalize(&path), path.parent(), path.file_name()) {
            (Err(error), Some(dir), Some(name)) if error.kind() == ErrorKind::NotFound => {
                match self.fs.read_link(&path) {
                    // The chain is finite, or the error would have been ELOOP.
                    Ok(target) => self.full_path(&dir.join(target)),
                    Err(_) => Ok(self.fs.canonicalize(dir)?.join(name)),
                }
            }
            (resolved, ..) => resolved,
        }
    }
}

/// SQLite's code for `error`, or `otherwise` where it has none more exact.
pub(super) fn result_code(error: impl Into<io::Error>, otherwise: c_int) -> c_int {
    match error.into().kind() {
        ErrorKind::StorageFull => ffi::SQLITE_FULL,
        _ => otherwise,
    }
}
