//! Many changes that take effect together.

use std::ffi::{OsStr, OsString};
use std::fs::Permissions;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use pmfs_core::{Rename, Result};

use crate::calls::{self, Bulk, Call, CreateDir, CreateDirAll, Move};
use crate::connection::RemoteTransaction;
use crate::contents::into_string;
use crate::context::Context;
use crate::path::{Paths, bytes, from_bytes};
use crate::read_dir::Listed;
use crate::route::{Route, Way};
use crate::target::Location;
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
    /// Through a [connection](Self::connect), one that is silent for a second while anything waits
    /// is undone, and its next step fails with ETIMEDOUT.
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

    /// For a binding whose language has no closure to give. Dropping it undoes it.
    #[doc(hidden)]
    pub fn begin_transaction(&self) -> io::Result<Transaction<'_>> {
        Transaction::begin(self.route(), true)
    }

    fn in_turn<T, E: From<io::Error>>(
        &self,
        changes: impl FnOnce(&Transaction<'_>) -> Result<T, E>,
    ) -> Result<T, E> {
        let transaction = Transaction::begin(self.route(), true)?;
        let outcome = changes(&transaction);
        if transaction.is_inherited() {
            return Err(transaction.disown().into());
        }
        let value = outcome?;
        transaction.commit(true)?;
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
        let transaction = Transaction::begin(self.route(), false)?;
        let outcome = changes(&transaction);
        if transaction.is_inherited() {
            return Err(transaction.disown().into());
        }
        let is_final = match outcome {
            Ok(_) => transaction.commit(false)?,
            Err(_) => transaction.abort(),
        };
        if is_final { outcome } else { self.in_turn(changes) }
    }
}

/// The pool as a running [`Pmfs::transaction`] sees it, with its own changes.
///
/// A step that fails changes nothing, and the transaction may go on. A [`Target`] is a path or an
/// open file, which is faster.
pub struct Transaction<'a> {
    steps: Steps<'a>,
    route: &'a Route,
}

enum Steps<'a> {
    Here(pmfs_core::Transaction<'a>, &'a Context),
    There(RemoteTransaction<'a>),
}

impl<'a> Transaction<'a> {
    #[inline]
    fn begin(route: &'a Route, may_wait: bool) -> io::Result<Self> {
        let steps = match &route.way {
            Way::Embedded(context) => Steps::Here(context.begin(may_wait)?, context),
            Way::Connected(connection) => Steps::There(connection.begin(may_wait)?),
        };
        Ok(Transaction { steps, route })
    }

    /// Whether this process was forked from the one that began it on its own pool.
    #[inline]
    fn is_inherited(&self) -> bool {
        matches!(self.steps, Steps::Here(_, context) if context.pool.is_inherited())
    }

    /// Undoing it would touch the pool's memory, which a forked child lacks.
    #[cold]
    fn disown(self) -> io::Error {
        std::mem::forget(self);
        io::Error::from_raw_os_error(libc::EBADF)
    }

    /// Tells whether it did. One that may not wait can have had to yield instead.
    #[inline]
    fn commit(self, may_wait: bool) -> io::Result<bool> {
        Ok(match self.steps {
            Steps::Here(core, _) => commit(core, may_wait),
            Steps::There(remote) => remote.commit(),
        }?)
    }

    /// Commits one from [`Pmfs::begin_transaction`].
    #[doc(hidden)]
    pub fn finish(self) -> io::Result<()> {
        self.commit(true).map(drop)
    }

    /// Tells whether it ended for a reason of its own, and not because it had to yield.
    fn abort(self) -> bool {
        match self.steps {
            Steps::Here(core, _) => !core.has_yielded(),
            Steps::There(remote) => remote.abort(),
        }
    }

    #[inline(always)]
    fn call<C: Call>(&self, call: C) -> io::Result<C::Answer> {
        self.transfer(call, &mut Bulk::default())
    }

    #[inline(always)]
    fn transfer<C: Call>(&self, call: C, bulk: &mut Bulk<'_>) -> io::Result<C::Answer> {
        let start = self.route.start;
        Ok(match &self.steps {
            Steps::Here(scope, context) => {
                let start = start.map_or(context.root, |dir| dir.node);
                call.run(&Paths { scope, context, start }, bulk)
            }
            Steps::There(remote) => remote.call(start, call, bulk),
        }?)
    }

    /// Reads a whole file.
    pub fn read(&self, file: impl Target) -> io::Result<Vec<u8>> {
        let mut contents = Vec::new();
        let read = calls::ReadWhole { file: file.locate(self.route)? };
        self.transfer(read, &mut Bulk::onto(&mut contents))?;
        Ok(contents)
    }

    /// Reads a whole file, which must be UTF-8.
    pub fn read_to_string(&self, file: impl Target) -> io::Result<String> {
        into_string(self.read(file)?)
    }

    /// Reads at `offset`. The count is short only at the end of the file.
    pub fn read_at(&self, file: impl Target, buf: &mut [u8], offset: u64) -> io::Result<usize> {
        self.transfer(calls::Read { file: file.locate(self.route)?, offset }, &mut Bulk::into(buf))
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
        self.transfer(calls::Replace { path: bytes(&path) }, &mut Bulk::from(contents.as_ref()))
    }

    /// Writes at `offset` in a file that exists, or at its end if it was opened to append.
    pub fn write_all_at(&self, file: impl Target, buf: &[u8], offset: u64) -> io::Result<()> {
        let write = calls::Write { file: file.locate(self.route)?, offset, appends: false };
        self.transfer(write, &mut Bulk::from(buf)).map(drop)
    }

    /// Writes at the end of a file that exists.
    pub fn append(&self, file: impl Target, buf: &[u8]) -> io::Result<()> {
        let write = calls::Write { file: file.locate(self.route)?, offset: 0, appends: true };
        self.transfer(write, &mut Bulk::from(buf)).map(drop)
    }

    /// Truncates a file, or extends it with a hole.
    pub fn set_len(&self, file: impl Target, size: u64) -> io::Result<()> {
        self.call(calls::Resize { file: file.locate(self.route)?, size })
    }

    /// Describes a file.
    pub fn metadata(&self, target: impl Target) -> io::Result<Metadata> {
        self.call(calls::Describe { target: target.locate(self.route)? }).map(Metadata)
    }

    /// See [`Pmfs::exists`].
    pub fn exists(&self, path: impl AsRef<Path>) -> io::Result<bool> {
        self.call(calls::Exists { path: bytes(&path) })
    }

    /// The names and types of all that a directory holds.
    pub fn list_dir(&self, dir: impl Target) -> io::Result<Vec<(OsString, FileType)>> {
        let (dir, mut entries, mut next) = (dir.locate(self.route)?, Vec::new(), Some(0));
        while let Some(cookie) = next {
            let batch = self.call(calls::List { dir, cookie })?;
            next = Listed::resumes(&batch);
            let named =
                |entry: &Listed| (OsStr::from_bytes(&entry.name).into(), FileType(entry.kind));
            entries.extend(batch.iter().map(named));
        }
        Ok(entries)
    }

    /// See [`Pmfs::read_link`].
    pub fn read_link(&self, path: impl AsRef<Path>) -> io::Result<PathBuf> {
        self.call(calls::ReadLink { path: bytes(&path) }).map(from_bytes)
    }

    /// Creates an empty file, and fails with EEXIST if the name is taken.
    pub fn create_new_file(&self, path: impl AsRef<Path>) -> io::Result<()> {
        self.call(calls::Mknod::empty_file(bytes(&path)))
    }

    /// See [`Pmfs::create_dir`].
    pub fn create_dir(&self, path: impl AsRef<Path>) -> io::Result<()> {
        self.call(CreateDir { path: bytes(&path), mode: 0o777 })
    }

    /// Creates a directory and any missing parents, one step each.
    pub fn create_dir_all(&self, path: impl AsRef<Path>) -> io::Result<()> {
        self.call(CreateDirAll { path: bytes(&path) })
    }

    /// See [`Pmfs::symlink`].
    pub fn symlink(&self, original: impl AsRef<Path>, link: impl AsRef<Path>) -> io::Result<()> {
        self.call(calls::Symlink { target: bytes(&original), path: bytes(&link) })
    }

    /// See [`Pmfs::hard_link`].
    pub fn hard_link(&self, original: impl AsRef<Path>, link: impl AsRef<Path>) -> io::Result<()> {
        self.call(calls::Link { original: Location::of(&original, false), path: bytes(&link) })
    }

    /// See [`Pmfs::link_file`].
    pub fn link_file(&self, file: &File, link: impl AsRef<Path>) -> io::Result<()> {
        let original = Location::Open(self.route.own(file)?);
        self.call(calls::Link { original, path: bytes(&link) })
    }

    /// See [`Pmfs::rename`].
    pub fn rename(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> io::Result<()> {
        self.call(Move { from: bytes(&from), to: bytes(&to), how: Rename::Replace })
    }

    /// See [`Pmfs::rename_no_replace`].
    pub fn rename_no_replace(
        &self,
        from: impl AsRef<Path>,
        to: impl AsRef<Path>,
    ) -> io::Result<()> {
        self.call(Move { from: bytes(&from), to: bytes(&to), how: Rename::NoReplace })
    }

    /// See [`Pmfs::exchange`].
    pub fn exchange(&self, a: impl AsRef<Path>, b: impl AsRef<Path>) -> io::Result<()> {
        self.call(Move { from: bytes(&a), to: bytes(&b), how: Rename::Exchange })
    }

    /// See [`Pmfs::remove_file`].
    pub fn remove_file(&self, path: impl AsRef<Path>) -> io::Result<()> {
        self.call(calls::RemoveFile { path: bytes(&path) })
    }

    /// See [`Pmfs::remove_dir`].
    pub fn remove_dir(&self, path: impl AsRef<Path>) -> io::Result<()> {
        self.call(calls::RemoveDir { path: bytes(&path) })
    }

    /// Removes a directory and all that is in it, one step each.
    pub fn remove_dir_all(&self, path: impl AsRef<Path>) -> io::Result<()> {
        self.call(calls::RemoveDirAll { path: bytes(&path) })
    }

    /// See [`Pmfs::set_permissions`].
    pub fn set_permissions(&self, target: impl Target, permissions: Permissions) -> io::Result<()> {
        self.call(calls::Chmod { target: target.locate(self.route)?, mode: permissions.mode() })
    }

    /// See [`Pmfs::chown`].
    pub fn chown(&self, target: impl Target, uid: Option<u32>, gid: Option<u32>) -> io::Result<()> {
        self.call(calls::Chown { target: target.locate(self.route)?, uid, gid })
    }

    /// See [`Pmfs::set_times`].
    pub fn set_times(&self, target: impl Target, times: FileTimes) -> io::Result<()> {
        self.call(times.set_on(target.locate(self.route)?))
    }
}

impl Context {
    #[inline]
    pub fn begin(&self, may_wait: bool) -> Result<pmfs_core::Transaction<'_>> {
        self.paths().require_writable()?;
        if may_wait { self.pool.begin() } else { self.pool.begin_yielding() }
    }
}

/// Tells whether it did.
#[inline]
pub(crate) fn commit(core: pmfs_core::Transaction<'_>, may_wait: bool) -> Result<bool> {
    if may_wait { core.commit().map(|()| true) } else { core.commit_or_yield() }
}

impl fmt::Debug for Transaction<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").finish_non_exhaustive()
    }
}
