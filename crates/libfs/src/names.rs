//! Making, moving and removing names.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use pmfs_core::Rename;

use crate::calls::{Canonicalize, CreateDir, CreateDirAll, Link, Mknod, Move, ReadLink};
use crate::calls::{RemoveDir, RemoveDirAll, RemoveFile, Symlink};
use crate::path::bytes;
use crate::target::Location;
use crate::{File, Pmfs};

/// # Names
impl Pmfs {
    /// Creates an empty directory.
    pub fn create_dir(&self, path: impl AsRef<Path>) -> io::Result<()> {
        self.create_dir_with_mode(path, 0o777)
    }

    /// Creates an empty directory with the permissions `mode`, less the umask.
    pub fn create_dir_with_mode(&self, path: impl AsRef<Path>, mode: u32) -> io::Result<()> {
        self.call(CreateDir { path: bytes(&path), mode })
    }

    /// Creates a directory and any missing parents, one operation each.
    pub fn create_dir_all(&self, path: impl AsRef<Path>) -> io::Result<()> {
        self.call(CreateDirAll { path: bytes(&path) })
    }

    /// Creates a FIFO, socket, device node or empty file, by the type in `mode`, as mknod(2) does.
    pub fn mknod(&self, path: impl AsRef<Path>, mode: u32, device: u64) -> io::Result<()> {
        self.call(Mknod { path: bytes(&path), mode, device })
    }

    /// Creates a symbolic link at `link` that points to `original`.
    pub fn symlink(&self, original: impl AsRef<Path>, link: impl AsRef<Path>) -> io::Result<()> {
        self.call(Symlink { target: bytes(&original), path: bytes(&link) })
    }

    /// Reads where a symbolic link points.
    pub fn read_link(&self, path: impl AsRef<Path>) -> io::Result<PathBuf> {
        Ok(OsString::from_vec(self.call(ReadLink { path: bytes(&path) })?).into())
    }

    /// The absolute form of a path, with all links, `.` and `..` resolved.
    pub fn canonicalize(&self, path: impl AsRef<Path>) -> io::Result<PathBuf> {
        Ok(OsString::from_vec(self.call(Canonicalize { path: bytes(&path) })?).into())
    }

    /// Gives `original` the further name `link`. A symbolic link is linked, not followed.
    pub fn hard_link(&self, original: impl AsRef<Path>, link: impl AsRef<Path>) -> io::Result<()> {
        self.call(Link { original: Location::of(&original, false), path: bytes(&link) })
    }

    /// Gives an open file a name, such as one from [`create_unnamed`](Self::create_unnamed).
    pub fn link_file(&self, file: &File, link: impl AsRef<Path>) -> io::Result<()> {
        self.call(Link { original: Location::Open(self.route().own(file)?), path: bytes(&link) })
    }

    /// Renames a file or directory, replacing `to` if it exists.
    pub fn rename(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> io::Result<()> {
        self.call(Move { from: bytes(&from), to: bytes(&to), how: Rename::Replace })
    }

    /// Renames, but fails with EEXIST if `to` exists (`RENAME_NOREPLACE`).
    pub fn rename_no_replace(
        &self,
        from: impl AsRef<Path>,
        to: impl AsRef<Path>,
    ) -> io::Result<()> {
        self.call(Move { from: bytes(&from), to: bytes(&to), how: Rename::NoReplace })
    }

    /// Renames, and leaves an overlayfs whiteout at `from` (`RENAME_WHITEOUT`).
    pub fn rename_whiteout(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> io::Result<()> {
        // The call gives it the caller's user and group.
        let how = Rename::Whiteout { replace: true, uid: 0, gid: 0 };
        self.call(Move { from: bytes(&from), to: bytes(&to), how })
    }

    /// Swaps two names, which must both exist (`RENAME_EXCHANGE`).
    pub fn exchange(&self, a: impl AsRef<Path>, b: impl AsRef<Path>) -> io::Result<()> {
        self.call(Move { from: bytes(&a), to: bytes(&b), how: Rename::Exchange })
    }

    /// Removes a name. A file that is open lives on until it is closed.
    pub fn remove_file(&self, path: impl AsRef<Path>) -> io::Result<()> {
        self.call(RemoveFile { path: bytes(&path) })
    }

    /// Removes an empty directory.
    pub fn remove_dir(&self, path: impl AsRef<Path>) -> io::Result<()> {
        self.call(RemoveDir { path: bytes(&path) })
    }

    /// Removes a directory and all that is in it, one operation each, without following links.
    ///
    /// A path that could never be removed, such as the root, is refused before anything in it is.
    pub fn remove_dir_all(&self, path: impl AsRef<Path>) -> io::Result<()> {
        self.call(RemoveDirAll { path: bytes(&path) })
    }
}
