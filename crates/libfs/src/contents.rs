//! Opening files, and reading, writing and copying them whole.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use pmfs_core::Errno;

use crate::calls::{Bulk, CopyFile, ReadWhole, Replace};
use crate::path::bytes;
use crate::target::Location;
use crate::{File, OpenOptions, Pmfs};

/// # Files
impl Pmfs {
    /// Opens a file to read. [`OpenOptions`] has the other ways.
    pub fn open_file(&self, path: impl AsRef<Path>) -> io::Result<File> {
        OpenOptions::new().read(true).open(self, path)
    }

    /// Opens a file to read and write, creating it or emptying it.
    pub fn create_file(&self, path: impl AsRef<Path>) -> io::Result<File> {
        OpenOptions::new().read(true).write(true).create(true).truncate(true).open(self, path)
    }

    /// Creates a file to read and write, and fails with EEXIST if the name is taken.
    pub fn create_new_file(&self, path: impl AsRef<Path>) -> io::Result<File> {
        OpenOptions::new().read(true).write(true).create_new(true).open(self, path)
    }

    /// Creates a file with no name, as if in the directory `dir` (`O_TMPFILE`).
    ///
    /// It vanishes when closed, or in a crash, unless [`link_file`](Self::link_file) names it.
    pub fn create_unnamed(&self, dir: impl AsRef<Path>) -> io::Result<File> {
        OpenOptions::new().read(true).write(true).custom_flags(libc::O_TMPFILE).open(self, dir)
    }

    /// Reads a whole file, as it was at one instant.
    pub fn read(&self, path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
        let mut contents = Vec::new();
        let file = Location::of(&path, true);
        self.route().transfer(ReadWhole { file }, &mut Bulk::onto(&mut contents))?;
        Ok(contents)
    }

    /// Reads a whole file, which must be UTF-8.
    pub fn read_to_string(&self, path: impl AsRef<Path>) -> io::Result<String> {
        into_string(self.read(path)?)
    }

    /// Creates a file or replaces its contents.
    ///
    /// Unlike [`std::fs::write`] this is one atomic operation: no reader and no crash sees the
    /// file empty or half written.
    pub fn write(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> io::Result<()> {
        let replace = Replace { path: bytes(&path) };
        Ok(self.route().transfer(replace, &mut Bulk::from(contents.as_ref()))?)
    }

    /// Copies a file's contents and permissions, and returns its length.
    ///
    /// The copy shares the original's pages and keeps its holes, so it takes almost no time or
    /// space. If `to` exists, it is replaced in one operation, or not at all. Copying a file onto
    /// itself gives EINVAL.
    pub fn copy(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> io::Result<u64> {
        let from = self.open_file(from)?;
        let original = from.metadata()?;
        if !original.is_file() {
            return Err(Errno(libc::EISDIR).into());
        }
        let to =
            OpenOptions::new().write(true).create(true).mode(original.mode()).open(self, to)?;
        self.call(CopyFile { from: from.opened(), to: to.opened() })
    }
}

pub(crate) fn into_string(contents: Vec<u8>) -> io::Result<String> {
    String::from_utf8(contents)
        .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error.utf8_error()))
}
