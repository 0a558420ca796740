//! Making, moving and removing names.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use pmfs_core::{Errno, Files, Kind, NewInode, Rename};

use crate::path::bytes;
use crate::{File, Pmfs};

/// # Names
impl Pmfs {
    /// Creates an empty directory.
    pub fn create_dir(&self, path: impl AsRef<Path>) -> io::Result<()> {
        self.create_dir_with_mode(path, 0o777)
    }

    /// Creates an empty directory with the permissions `mode`, less the umask.
    pub fn create_dir_with_mode(&self, path: impl AsRef<Path>, mode: u32) -> io::Result<()> {
        Ok(self.paths().create_dir(bytes(&path), mode)?)
    }

    /// Creates a directory and any missing parents, one operation each.
    pub fn create_dir_all(&self, path: impl AsRef<Path>) -> io::Result<()> {
        Ok(self.paths().create_dir_all(bytes(&path))?)
    }

    /// Creates a FIFO, socket, device node or empty file, by the type in `mode`, as mknod(2) does.
    pub fn mknod(&self, path: impl AsRef<Path>, mode: u32, device: u64) -> io::Result<()> {
        let (kind, rdev) = match Kind::from_mode(mode) {
            _ if mode & libc::S_IFMT == 0 => (Kind::File, 0),
            None | Some(Kind::Symlink) => return Err(Errno(libc::EINVAL).into()),
            Some(Kind::Directory) => return Err(Errno(libc::EPERM).into()),
            Some(kind @ (Kind::CharDevice | Kind::BlockDevice)) => (kind, device),
            Some(kind) => (kind, 0),
        };
        let new = NewInode { rdev, ..self.context().user.new_inode(kind, mode) };
        Ok(self.paths().create(bytes(&path), &new)?)
    }

    /// Creates a symbolic link at `link` that points to `original`.
    pub fn symlink(&self, original: impl AsRef<Path>, link: impl AsRef<Path>) -> io::Result<()> {
        Ok(self.paths().symlink(bytes(&original), bytes(&link))?)
    }

    /// Reads where a symbolic link points.
    pub fn read_link(&self, path: impl AsRef<Path>) -> io::Result<PathBuf> {
        let target =
            self.paths().with_node(bytes(&path), false, |link| self.core().read_link(link))?;
        Ok(OsString::from_vec(target).into())
    }

    /// The absolute form of a path, with all links, `.` and `..` resolved.
    pub fn canonicalize(&self, path: impl AsRef<Path>) -> io::Result<PathBuf> {
        Ok(OsString::from_vec(self.paths().canonicalize(bytes(&path))?).into())
    }

    /// Gives `original` the further name `link`. A symbolic link is linked, not followed.
    pub fn hard_link(&self, original: impl AsRef<Path>, link: impl AsRef<Path>) -> io::Result<()> {
        let paths = self.paths();
        Ok(paths.with_node(bytes(&original), false, |node| paths.link(node, bytes(&link)))?)
    }

    /// Gives an open file a name, such as one from [`create_unnamed`](Self::create_unnamed).
    pub fn link_file(&self, file: &File, link: impl AsRef<Path>) -> io::Result<()> {
        let paths = self.paths();
        let node = paths.own(file)?.linkable()?;
        Ok(paths.link(node, bytes(&link))?)
    }

    /// Renames a file or directory, replacing `to` if it exists.
    pub fn rename(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> io::Result<()> {
        Ok(self.paths().rename(bytes(&from), bytes(&to), Rename::Replace)?)
    }

    /// Renames, but fails with EEXIST if `to` exists (`RENAME_NOREPLACE`).
    pub fn rename_no_replace(
        &self,
        from: impl AsRef<Path>,
        to: impl AsRef<Path>,
    ) -> io::Result<()> {
        Ok(self.paths().rename(bytes(&from), bytes(&to), Rename::NoReplace)?)
    }

    /// Renames, and leaves an overlayfs whiteout at `from` (`RENAME_WHITEOUT`).
    pub fn rename_whiteout(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> io::Result<()> {
        let user = self.context().user;
        let how = Rename::Whiteout { replace: true, uid: user.uid, gid: user.gid };
        Ok(self.paths().rename(bytes(&from), bytes(&to), how)?)
    }

    /// Swaps two names, which must both exist (`RENAME_EXCHANGE`).
    pub fn exchange(&self, a: impl AsRef<Path>, b: impl AsRef<Path>) -> io::Result<()> {
        Ok(self.paths().rename(bytes(&a), bytes(&b), Rename::Exchange)?)
    }

    /// Removes a name. A file that is open lives on until it is closed.
    pub fn remove_file(&self, path: impl AsRef<Path>) -> io::Result<()> {
        Ok(self.paths().remove_file(bytes(&path))?)
    }

    /// Removes an empty directory.
    pub fn remove_dir(&self, path: impl AsRef<Path>) -> io::Result<()> {
        Ok(self.paths().remove_dir(bytes(&path))?)
    }

    /// Removes a directory and all that is in it, one operation each, without following links.
    ///
    /// A path that could never be removed, such as the root, is refused before anything in it is.
    pub fn remove_dir_all(&self, path: impl AsRef<Path>) -> io::Result<()> {
        Ok(self.paths().remove_dir_all(bytes(&path))?)
    }
}
