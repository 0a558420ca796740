//! Listing a directory, a batch at a time, so that no lock is held while the caller runs.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use pmfs_core::{Kind, Result};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::calls::{DescribeEntry, List};
use crate::path::rights::READ;
use crate::path::{Paths, Scope};
use crate::target::Location;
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

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Listed {
    pub name: SmallVec<[u8; 32]>,
    ino: u64,
    pub kind: Kind,
    cookie: u64,
}

impl Listed {
    /// Where the batch after this one starts, unless it is the last.
    pub fn resumes(batch: &[Listed]) -> Option<u64> {
        batch.get(BATCH - 1).map(|last| last.cookie)
    }
}

impl<S: Scope> Paths<'_, S> {
    /// A batch of the entries after `cookie`.
    pub fn list(&self, dir: Location<'_>, cookie: u64) -> Result<Vec<Listed>> {
        self.with_target(dir, |node| {
            if let Location::Path { .. } = dir {
                self.require(node, READ)?;
            }
            let mut batch = Vec::with_capacity(BATCH / 8);
            self.scope.read_dir(node, cookie, &mut |entry| {
                let (name, ino) = (SmallVec::from_slice(entry.name), entry.node.ino);
                batch.push(Listed { name, ino, kind: entry.kind, cookie: entry.cookie });
                batch.len() < BATCH
            })?;
            Ok(batch)
        })
    }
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
    fn refill(&mut self, cookie: u64) -> Result<()> {
        let dir = &self.directory.file;
        let batch = dir.route().call(List { dir: dir.location(), cookie })?;
        self.cookie = Listed::resumes(&batch);
        self.batch = batch.into();
        Ok(())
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
        dir.call(DescribeEntry { dir: dir.opened(), name: &self.listed.name }).map(Metadata)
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
