//! Many changes that take effect together.

use std::ffi::{OsStr, OsString};
use std::fs::Permissions;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::{fmt, io};

use pmfs_core::{Errno, Files, Kind, Node, Rename, Result, WriteFlags};

use crate::contents::into_string;
use crate::context::Context;
use crate::file::{file_offset, resize};
use crate::path::{Paths, bytes};
use crate::target::sealed::Location;
use crate::{File, FileTimes, FileType, Metadata, Pmfs, Target};

impl Pmfs {
    /// Runs `changes`, and commits all that it did as one atomic, durable operation.
    ///
    /// Other threads see all of it or none, and so does recovery. If it returns an error or
    /// panics, or the pool fills up, nothing is left behind. Its size is limited only by free space.
    ///
    /// Until it ends it holds the files that it uses, the directories that it lists or describes,
    /// and the names that it looks up. Other threads wait for those, and for nothing else. Inside
    /// the closure, go through `tx`: using such a file directly, or nesting a transaction, gives
    /// EDEADLK.
    ///
    /// The closure runs once, and so only one `transaction` runs at a time. See
    /// [`transact`](Self::transact) for those that run side by side.
    ///
    /// ```
    /// # let dir = tempfile::tempdir_in("/dev/shm")?;
    /// # let fs = pmfs::Pmfs::create(dir.path().join("pool"), 64 << 20)?;
    /// let index = fs.create_file("/index")?;
    /// fs.transaction(|tx| {
    ///     tx.create_dir("/orders")?;
    ///     tx.write("/orders/17", "3 pears")?;
    ///     tx.append(&index, b"17\n")
    /// })?;
    /// # assert_eq!(fs.read("/index")?, b"17\n");
    /// # std::io::Result::Ok(())
    /// ```
    pub fn transaction<T>(
        &self,
        changes: impl FnOnce(&Transaction<'_>) -> io::Result<T>,
    ) -> io::Result<T> {
        self.in_turn(changes)
    }

    fn in_turn<T, E: From<io::Error>>(
        &self,
        changes: impl FnOnce(&Transaction<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        let core = self.core().begin().map_err(io::Error::from)?;
        let transaction = Transaction { core, context: self.context() };
        let value = changes(&transaction)?;
        transaction.core.commit().map_err(io::Error::from)?;
        Ok(value)
    }

    /// A [`transaction`](Self::transaction) that runs beside any others, and fails with the
    /// caller's own kind of error.
    ///
    /// **`changes` may run twice.** If it needs something that another thread keeps, the step fails
    /// with EDEADLK. Whatever the closure then returns, all that it did to the pool is undone, and
    /// it runs once more as a `transaction` does. So it should change nothing outside the pool.
    ///
    /// ```
    /// # let dir = tempfile::tempdir_in("/dev/shm")?;
    /// # let fs = pmfs::Pmfs::create(dir.path().join("pool"), 64 << 20)?;
    /// # fs.write("/stock", "3")?;
    /// let left = fs.transact(|tx| -> Result<u32, Box<dyn std::error::Error>> {
    ///     let stock: u32 = tx.read_to_string("/stock")?.parse()?;
    ///     let left = stock.checked_sub(1).ok_or("sold out")?;
    ///     tx.write("/stock", left.to_string())?;
    ///     Ok(left)
    /// })?;
    /// # assert_eq!(left, 2);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn transact<T, E: From<io::Error>>(
        &self,
        mut changes: impl FnMut(&Transaction<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        let core = self.core().begin_yielding().map_err(io::Error::from)?;
        let transaction = Transaction { core, context: self.context() };
        let outcome = changes(&transaction);
        let is_final = match outcome {
            Ok(_) => transaction.core.commit_or_yield().map_err(io::Error::from)?,
            Err(_) => !{ transaction }.core.has_yielded(),
        };
        if is_final { outcome } else { self.in_turn(changes) }
    }
}

/// The pool as a running [`Pmfs::transaction`] sees it, with its own changes.
///
/// A step that fails changes nothing, and the transaction may go on. A [`Target`] is a path or an
/// open file, which is faster.
pub struct Transaction<'a> {
    core: pmfs_core::Transaction<'a>,
    context: &'a Context,
}

impl<'a> Transaction<'a> {
    /// Reads a whole file.
    pub fn read(&self, file: impl Target) -> io::Result<Vec<u8>> {
        Ok(self.with_file(&file, File::readable, |node| {
            let size = usize::try_from(self.core.stat(node)?.size).unwrap_or(usize::MAX);
            let mut contents = Vec::new();
            contents.try_reserve_exact(size).map_err(|_| Errno(libc::ENOMEM))?;
            contents.resize(size, 0);
            self.core.read(node, 0, &mut contents)?;
            Ok(contents)
        })?)
    }

    /// Reads a whole file, which must be UTF-8.
    pub fn read_to_string(&self, file: impl Target) -> io::Result<String> {
        into_string(self.read(file)?)
    }

    /// Reads at `offset`. The count is short only at the end of the file.
    pub fn read_at(&self, file: impl Target, buf: &mut [u8], offset: u64) -> io::Result<usize> {
        Ok(self.with_file(&file, File::readable, |node| {
            self.core.read(node, file_offset(offset)?, buf)
        })?)
    }

    /// Fills `buf` from `offset`, or fails with [`UnexpectedEof`](io::ErrorKind::UnexpectedEof).
    pub fn read_exact_at(&self, file: impl Target, buf: &mut [u8], offset: u64) -> io::Result<()> {
        if self.read_at(file, buf, offset)? < buf.len() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(())
    }

    /// Creates a file or replaces its contents.
    pub fn write(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> io::Result<()> {
        Ok(self.paths().write(bytes(&path), contents.as_ref())?)
    }

    /// Writes at `offset` in a file that exists, or at its end if it was opened to append.
    pub fn write_all_at(&self, file: impl Target, buf: &[u8], offset: u64) -> io::Result<()> {
        let append = matches!(file.locate(), Location::Open(file) if file.write_flags().append);
        Ok(self.put(&file, buf, file_offset(offset)?, append)?)
    }

    /// Writes at the end of a file that exists.
    pub fn append(&self, file: impl Target, buf: &[u8]) -> io::Result<()> {
        Ok(self.put(&file, buf, 0, true)?)
    }

    /// Truncates a file, or extends it with a hole.
    pub fn set_len(&self, file: impl Target, size: u64) -> io::Result<()> {
        Ok(self.with_file(&file, File::writable, |node| {
            resize(&self.core, self.context, node, size)
        })?)
    }

    /// Describes a file.
    pub fn metadata(&self, target: impl Target) -> io::Result<Metadata> {
        Ok(Metadata(self.paths().stat_target(&target)?))
    }

    /// See [`Pmfs::exists`].
    pub fn exists(&self, path: impl AsRef<Path>) -> io::Result<bool> {
        Ok(self.paths().exists(bytes(&path))?)
    }

    /// The names and types of all that a directory holds.
    pub fn list_dir(&self, dir: impl Target) -> io::Result<Vec<(OsString, FileType)>> {
        let mut entries = Vec::new();
        self.paths().with_target(&dir, |dir| {
            self.core.read_dir(dir, 0, &mut |entry| {
                entries.push((OsStr::from_bytes(entry.name).to_owned(), FileType(entry.kind)));
                true
            })
        })?;
        Ok(entries)
    }

    /// See [`Pmfs::read_link`].
    pub fn read_link(&self, path: impl AsRef<Path>) -> io::Result<PathBuf> {
        let target =
            self.paths().with_node(bytes(&path), false, |link| self.core.read_link(link))?;
        Ok(OsString::from_vec(target).into())
    }

    /// Creates an empty file, and fails with EEXIST if the name is taken.
    pub fn create_new_file(&self, path: impl AsRef<Path>) -> io::Result<()> {
        Ok(self.paths().create(bytes(&path), &self.context.user.new_inode(Kind::File, 0o666))?)
    }

    /// See [`Pmfs::create_dir`].
    pub fn create_dir(&self, path: impl AsRef<Path>) -> io::Result<()> {
        Ok(self.paths().create_dir(bytes(&path), 0o777)?)
    }

    /// Creates a directory and any missing parents, one step each.
    pub fn create_dir_all(&self, path: impl AsRef<Path>) -> io::Result<()> {
        Ok(self.paths().create_dir_all(bytes(&path))?)
    }

    /// See [`Pmfs::symlink`].
    pub fn symlink(&self, original: impl AsRef<Path>, link: impl AsRef<Path>) -> io::Result<()> {
        Ok(self.paths().symlink(bytes(&original), bytes(&link))?)
    }

    /// See [`Pmfs::hard_link`].
    pub fn hard_link(&self, original: impl AsRef<Path>, link: impl AsRef<Path>) -> io::Result<()> {
        let paths = self.paths();
        Ok(paths.with_node(bytes(&original), false, |node| paths.link(node, bytes(&link)))?)
    }

    /// See [`Pmfs::rename`].
    pub fn rename(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> io::Result<()> {
        Ok(self.paths().rename(bytes(&from), bytes(&to), Rename::Replace)?)
    }

    /// See [`Pmfs::rename_no_replace`].
    pub fn rename_no_replace(
        &self,
        from: impl AsRef<Path>,
        to: impl AsRef<Path>,
    ) -> io::Result<()> {
        Ok(self.paths().rename(bytes(&from), bytes(&to), Rename::NoReplace)?)
    }

    /// See [`Pmfs::exchange`].
    pub fn exchange(&self, a: impl AsRef<Path>, b: impl AsRef<Path>) -> io::Result<()> {
        Ok(self.paths().rename(bytes(&a), bytes(&b), Rename::Exchange)?)
    }

    /// See [`Pmfs::remove_file`].
    pub fn remove_file(&self, path: impl AsRef<Path>) -> io::Result<()> {
        Ok(self.paths().remove_file(bytes(&path))?)
    }

    /// See [`Pmfs::remove_dir`].
    pub fn remove_dir(&self, path: impl AsRef<Path>) -> io::Result<()> {
        Ok(self.paths().remove_dir(bytes(&path))?)
    }

    /// Removes a directory and all that is in it, one step each.
    pub fn remove_dir_all(&self, path: impl AsRef<Path>) -> io::Result<()> {
        Ok(self.paths().remove_dir_all(bytes(&path))?)
    }

    /// See [`Pmfs::set_permissions`].
    pub fn set_permissions(&self, target: impl Target, permissions: Permissions) -> io::Result<()> {
        Ok(self.paths().set_permissions(&target, &permissions)?)
    }

    /// See [`Pmfs::chown`].
    pub fn chown(&self, target: impl Target, uid: Option<u32>, gid: Option<u32>) -> io::Result<()> {
        Ok(self.paths().chown(&target, uid, gid)?)
    }

    /// See [`Pmfs::set_times`].
    pub fn set_times(&self, target: impl Target, times: FileTimes) -> io::Result<()> {
        Ok(self.paths().set_times(&target, times)?)
    }

    fn put(&self, file: &impl Target, buf: &[u8], offset: u64, append: bool) -> Result<()> {
        let flags = WriteFlags {
            append,
            sync: true,
            drop_set_id: self.context.user.drops_set_id(),
            ..WriteFlags::default()
        };
        self.with_file(file, File::writable, |node| {
            self.core.write(node, offset, buf, flags).map(drop)
        })
    }

    /// Runs `act` on a regular file. One that is open must have the `access`.
    fn with_file<T>(
        &self,
        file: &impl Target,
        access: fn(&File) -> Result<Node>,
        mut act: impl FnMut(Node) -> Result<T>,
    ) -> Result<T> {
        match file.locate() {
            Location::Path { path, follow } => {
                self.paths().with_file(path, follow, |file, _| act(file))
            }
            Location::Open(file) => act(access(self.paths().own(file)?)?),
        }
    }

    fn paths(&self) -> Paths<'_, pmfs_core::Transaction<'a>> {
        Paths { scope: &self.core, context: self.context }
    }
}

impl fmt::Debug for Transaction<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").finish_non_exhaustive()
    }
}
