//! Listing a directory, a batch at a time, so that no lock is held while the caller runs.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use pmfs_core::{Files, Kind};
use smallvec::SmallVec;

use crate::{File, FileType, Metadata, OpenOptions, Pmfs};

const BATCH: usize = 128;

/// The entries of a directory, in no particular order and without `.` and `..`.
///
/// An entry that exists throughout is returned exactly once, whatever else comes and goes.
#[derive(Debug)]
pub struct ReadDir {
    directory: Arc<Directory>,
    batch: VecDeque<Listed>,
    /// Where the next batch starts; `None` at the end.
    cookie: Option<u64>,
}

/// One entry of a directory.
pub struct DirEntry {
    directory: Arc<Directory>,
    listed: Listed,
}

#[derive(Debug)]
struct Directory {
    file: File,
    path: PathBuf,
}

#[derive(Debug)]
struct Listed {
    name: SmallVec<[u8; 32]>,
    ino: u64,
    kind: Kind,
}

impl Pmfs {
    /// Lists a directory.
    pub fn read_dir(&self, path: impl AsRef<Path>) -> io::Result<ReadDir> {
        let file =
            OpenOptions::new().read(true).custom_flags(libc::O_DIRECTORY).open(self, &path)?;
        let directory = Arc::new(Directory { file, path: path.as_ref().to_owned() });
        Ok(ReadDir { directory, batch: VecDeque::new(), cookie: Some(0) })
    }
}

impl ReadDir {
    fn refill(&mut self, cookie: u64) -> pmfs_core::Result<()> {
        let dir = &self.directory.file;
        dir.pool().read_dir(dir.node(), cookie, &mut |entry| {
            let name = SmallVec::from_slice(entry.name);
            self.batch.push_back(Listed { name, ino: entry.node.ino, kind: entry.kind });
            self.cookie = (self.batch.len() == BATCH).then_some(entry.cookie);
            self.cookie.is_none()
        })
    }
}

impl Iterator for ReadDir {
    type Item = io::Result<DirEntry>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.batch.is_empty() {
            let cookie = self.cookie.take()?;
            if let Err(error) = self.refill(cookie) {
                // As for readdir(3), a directory that was removed is merely empty.
                return (error.0 != libc::ENOENT).then(|| Err(error.into()));
            }
        }
        let listed = self.batch.pop_front()?;
        Some(Ok(DirEntry { directory: self.directory.clone(), listed }))
    }
}

impl DirEntry {
    /// The entry's name.
    pub fn file_name(&self) -> OsString {
        self.name().to_owned()
    }

    /// The entry's name, without allocating.
    pub fn name(&self) -> &OsStr {
        OsStr::from_bytes(&self.listed.name)
    }

    /// The path given to [`Pmfs::read_dir`], joined with the entry's name.
    pub fn path(&self) -> PathBuf {
        self.directory.path.join(self.name())
    }

    /// The type of the file, which the directory records. Never fails.
    pub fn file_type(&self) -> io::Result<FileType> {
        Ok(FileType(self.listed.kind))
    }

    /// Describes the file, without following a symbolic link.
    pub fn metadata(&self) -> io::Result<Metadata> {
        let dir = &self.directory.file;
        Ok(Metadata(dir.pool().lookup_stat(dir.node(), &self.listed.name, false)?))
    }
}

impl DirEntryExt for DirEntry {
    fn ino(&self) -> u64 {
        self.listed.ino
    }
}

impl fmt::Debug for DirEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("DirEntry").field(&self.path()).finish()
    }
}
