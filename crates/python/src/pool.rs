//! The calls that only a pool has, and not a transaction.

use std::io;
use std::ops::ControlFlow;
use std::os::unix::fs::DirEntryExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use pmfs::{FileHandle, Metadata, OpenOptions, Pmfs, XattrMode};
use pyo3::exceptions::{PyBufferError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::arguments::{Count, Name, Target, with_target};
use crate::buffer::with_bytes;
use crate::error::Names;
use crate::file::File;
use crate::handle::Handle;
use crate::reports;
use crate::scope::Scope;
use crate::session::Session;
use crate::transaction::{self, Transaction};

type Object<'py> = Bound<'py, PyAny>;

/// The base class of `pmfs.Pool`.
#[pyclass(frozen, subclass, extends = Scope, module = "pmfs._native")]
pub struct Pool {
    scope: Scope,
    /// It comes from `open_dir`, and so closing it leaves the pool open.
    is_directory: bool,
}

impl Pool {
    pub fn wrap(py: Python<'_>, fs: Pmfs, session: Arc<Session>) -> PyResult<Bound<'_, Pool>> {
        Bound::new(py, Pool::sharing(&Arc::new(Handle::new(fs)), &session, false))
    }

    fn sharing(
        fs: &Arc<Handle<Pmfs>>,
        session: &Arc<Session>,
        is_directory: bool,
    ) -> PyClassInitializer<Pool> {
        let scope = || Scope { fs: fs.clone(), session: session.clone(), ticket: None };
        PyClassInitializer::from(scope()).add_subclass(Pool { scope: scope(), is_directory })
    }

    /// Refuses further calls, and lets go of the library's pool.
    pub fn retire(&self) {
        self.scope.session.is_closed.store(true, Relaxed);
        self.scope.fs.close();
    }

    fn run<T: Send>(
        &self,
        py: Python<'_>,
        names: Names<'_>,
        call: impl FnOnce(&Pmfs) -> io::Result<T> + Send,
    ) -> PyResult<T> {
        let fs = self.scope.pool()?;
        self.scope.session.run(py, names, || call(&fs))
    }

    fn metadata(&self, py: Python<'_>, path: &Target, follow_symlinks: bool) -> PyResult<Metadata> {
        self.run(py, &[path.spelling()], |fs| match path {
            Target::Path(path) if follow_symlinks => fs.metadata(path),
            Target::Path(path) => fs.symlink_metadata(path),
            Target::Open(open) => open.file.metadata(),
        })
    }

    /// Runs a long job. An exception from `progress` or from a signal handler cancels it.
    fn run_job<T: Send>(
        &self,
        py: Python<'_>,
        names: Names<'_>,
        progress: Option<Py<PyAny>>,
        job: impl FnOnce(&Pmfs, &mut dyn FnMut(u64, u64) -> ControlFlow<()>) -> io::Result<T> + Send,
    ) -> PyResult<T> {
        let mut raised = None;
        let mut report = |done, total| {
            let outcome = Python::attach(|py| {
                py.check_signals()?;
                progress.iter().try_for_each(|progress| progress.call1(py, (done, total)).map(drop))
            });
            let Err(exception) = outcome else { return ControlFlow::Continue(()) };
            raised = Some(exception);
            ControlFlow::Break(())
        };
        let outcome = self.run(py, names, |fs| job(fs, &mut report));
        raised.map_or(outcome, Err)
    }
}

fn open_options(flags: i32, mode: u32) -> OpenOptions {
    let access = flags & libc::O_ACCMODE;
    let mut options = OpenOptions::new();
    options.read(access != libc::O_WRONLY).write(access != libc::O_RDONLY);
    options.custom_flags(flags).mode(mode);
    options
}

#[pymethods]
impl Pool {
    /// Lets a subclass take over a pool that this module has opened.
    #[new]
    fn new(pool: &Pool) -> PyClassInitializer<Pool> {
        Pool::sharing(&pool.scope.fs, &pool.scope.session, pool.is_directory)
    }

    /// Closes the pool. BufferError while one of its maps is open.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        let session = &self.scope.session;
        if self.is_directory || self.closed() {
            self.scope.fs.close();
            return Ok(());
        }
        if session.maps.load(Relaxed) > 0 && !session.is_inherited() {
            return Err(PyBufferError::new_err(
                "cannot close a pool while a map of it, or an array made from one, is alive",
            ));
        }
        let outcome = self.run(py, &[], |fs| match fs.clone().close() {
            // After these two it is still open.
            Err(error) if matches!(error.raw_os_error(), Some(libc::EBUSY | libc::EDEADLK)) => {
                Err(error)
            }
            closed => Ok(closed),
        })?;
        self.retire();
        outcome.map_err(|error| session.explain(py, &error, &[]))
    }

    #[getter]
    fn closed(&self) -> bool {
        self.scope.session.is_closed.load(Relaxed) || self.scope.fs.is_closed()
    }

    fn _open(&self, py: Python<'_>, path: Name, flags: i32, mode: u32) -> PyResult<File> {
        let file =
            self.run(py, &[&path.spelling], |fs| open_options(flags, mode).open(fs, &path))?;
        Ok(File::new(file, &self.scope.session, path.spelling))
    }

    fn _open_handle(&self, handle: Bound<'_, PyBytes>, flags: i32) -> PyResult<File> {
        let malformed = |_| PyValueError::new_err("a file handle has 16 bytes");
        let parsed = FileHandle::from_bytes(handle.as_bytes().try_into().map_err(malformed)?);
        let options = open_options(flags, 0);
        let file = self.run(handle.py(), &[], |fs| options.open_handle(fs, parsed))?;
        Ok(File::new(file, &self.scope.session, handle.into_any().unbind()))
    }

    fn _open_dir<'py>(&self, py: Python<'py>, path: Name) -> PyResult<Bound<'py, Pool>> {
        let dir = self.run(py, &[&path.spelling], |fs| fs.open_dir(&path))?;
        Bound::new(py, Pool::sharing(&Arc::new(Handle::new(dir)), &self.scope.session, true))
    }

    /// The name, inode number and type bits of each entry.
    fn _entries<'py>(&self, py: Python<'py>, path: Name) -> PyResult<Vec<(Object<'py>, u64, u32)>> {
        let describe = |entry: pmfs::DirEntry| {
            Ok((entry.file_name(), entry.ino(), reports::type_bits(entry.file_type()?)))
        };
        let entries: Vec<_> = self.run(py, &[&path.spelling], |fs| {
            fs.read_dir(&path)?.map(|entry| entry.and_then(describe)).collect()
        })?;
        entries.iter().map(|(name, ino, kind)| Ok((path.spell(py, name)?, *ino, *kind))).collect()
    }

    /// A `with` block whose changes commit together, or roll back if it raises.
    fn transaction<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, Transaction>> {
        Transaction::for_block(py, &self.scope)
    }

    /// Calls `changes(tx)` as a transaction that runs beside others, and returns its result.
    ///
    /// If it meets something that stays locked, it is undone and called a second time.
    fn transact(&self, py: Python<'_>, changes: Py<PyAny>) -> PyResult<Py<PyAny>> {
        transaction::transact(py, &self.scope, &changes)
    }

    /// Describes a file.
    #[pyo3(signature = (path, *, follow_symlinks = true))]
    fn stat<'py>(
        &self,
        py: Python<'py>,
        path: Target,
        follow_symlinks: bool,
    ) -> PyResult<Object<'py>> {
        reports::stat(py, &self.metadata(py, &path, follow_symlinks)?)
    }

    /// When a file was created.
    fn created(&self, py: Python<'_>, path: Target) -> PyResult<std::time::SystemTime> {
        Ok(self.metadata(py, &path, true)?.created()?)
    }

    /// A name for `open_handle`, which outlasts renames and closing the pool.
    fn handle(&self, py: Python<'_>, path: Target) -> PyResult<[u8; 16]> {
        Ok(self.metadata(py, &path, true)?.handle().to_bytes())
    }

    /// The absolute form of a path that exists, with all links resolved.
    fn realpath<'py>(&self, py: Python<'py>, path: Name) -> PyResult<Object<'py>> {
        let resolved = self.run(py, &[&path.spelling], |fs| fs.canonicalize(&path))?;
        path.spell(py, resolved.as_os_str())
    }

    /// Creates an empty directory.
    #[pyo3(signature = (path, mode = 0o777))]
    fn mkdir(&self, py: Python<'_>, path: Name, mode: u32) -> PyResult<()> {
        self.run(py, &[&path.spelling], |fs| fs.create_dir_with_mode(&path, mode))
    }

    /// Creates a FIFO, socket, device node or empty file, by the type in `mode`.
    #[pyo3(signature = (path, mode = 0o600, device = 0))]
    fn mknod(&self, py: Python<'_>, path: Name, mode: u32, device: u64) -> PyResult<()> {
        self.run(py, &[&path.spelling], |fs| fs.mknod(&path, mode, device))
    }

    /// Renames, and leaves an overlayfs whiteout at `src`.
    fn rename_whiteout(&self, py: Python<'_>, src: Name, dst: Name) -> PyResult<()> {
        self.run(py, &[&src.spelling, &dst.spelling], |fs| fs.rename_whiteout(&src, &dst))
    }

    /// Cuts a file short, or extends it with a hole.
    fn truncate(&self, py: Python<'_>, path: Name, size: Count) -> PyResult<()> {
        self.run(py, &[&path.spelling], |fs| {
            OpenOptions::new().write(true).open(fs, &path)?.set_len(size.0)
        })
    }

    /// Copies a file by sharing its pages, and returns its length.
    fn copy(&self, py: Python<'_>, src: Name, dst: Name) -> PyResult<u64> {
        self.run(py, &[&src.spelling, &dst.spelling], |fs| fs.copy(&src, &dst))
    }

    /// Reads an extended attribute.
    #[pyo3(signature = (path, attribute, *, follow_symlinks = true))]
    fn getxattr(
        &self,
        py: Python<'_>,
        path: Target,
        attribute: Name,
        follow_symlinks: bool,
    ) -> PyResult<Vec<u8>> {
        self.run(py, &[path.spelling()], |fs| {
            with_target!(path, follow_symlinks, |it| fs.get_xattr(it, attribute.as_os_str()))
        })
    }

    /// Sets an extended attribute. `flags` may be `os.XATTR_CREATE` or `os.XATTR_REPLACE`.
    #[pyo3(signature = (path, attribute, value, flags = 0, *, follow_symlinks = true))]
    fn setxattr(
        &self,
        path: Target,
        attribute: Name,
        value: &Bound<'_, PyAny>,
        flags: i32,
        follow_symlinks: bool,
    ) -> PyResult<()> {
        let mode = match flags {
            0 => XattrMode::Any,
            libc::XATTR_CREATE => XattrMode::Create,
            libc::XATTR_REPLACE => XattrMode::Replace,
            _ => return Err(PyValueError::new_err("flags must be XATTR_CREATE or XATTR_REPLACE")),
        };
        // A copy, since only file data is safe from a buffer that changes.
        let bytes = with_bytes(value, |bytes| Ok(bytes.to_vec()))?;
        let name = attribute.as_os_str();
        self.run(value.py(), &[path.spelling()], |fs| {
            with_target!(path, follow_symlinks, |it| fs.set_xattr_with(it, name, bytes, mode))
        })
    }

    /// The names of a file's extended attributes.
    #[pyo3(signature = (path, *, follow_symlinks = true))]
    fn listxattr(
        &self,
        py: Python<'_>,
        path: Target,
        follow_symlinks: bool,
    ) -> PyResult<Vec<std::ffi::OsString>> {
        self.run(py, &[path.spelling()], |fs| {
            with_target!(path, follow_symlinks, |it| fs.list_xattrs(it))
        })
    }

    /// Removes an extended attribute.
    #[pyo3(signature = (path, attribute, *, follow_symlinks = true))]
    fn removexattr(
        &self,
        py: Python<'_>,
        path: Target,
        attribute: Name,
        follow_symlinks: bool,
    ) -> PyResult<()> {
        self.run(py, &[path.spelling()], |fs| {
            with_target!(path, follow_symlinks, |it| fs.remove_xattr(it, attribute.as_os_str()))
        })
    }

    /// Keeps the whole pool as it is now, read-only, under `/.snapshots/NAME`.
    fn create_snapshot(&self, py: Python<'_>, name: Name) -> PyResult<()> {
        self.run(py, &[&name.spelling], |fs| fs.create_snapshot(name.as_os_str()))
    }

    /// Deletes a snapshot.
    fn delete_snapshot(&self, py: Python<'_>, name: Name) -> PyResult<()> {
        self.run(py, &[&name.spelling], |fs| fs.delete_snapshot(name.as_os_str()))
    }

    /// The snapshots, oldest first.
    fn snapshots<'py>(&self, py: Python<'py>) -> PyResult<Vec<Object<'py>>> {
        let snapshots = self.run(py, &[], |fs| Ok(fs.snapshots()))?;
        snapshots.iter().map(|snapshot| reports::snapshot(py, snapshot)).collect()
    }

    /// Makes the writes in the pool's write buffer durable. Without one they already are.
    fn sync(&self, py: Python<'_>) -> PyResult<()> {
        self.run(py, &[], Pmfs::sync_all)
    }

    /// What the pool is, what it survives, and what has happened to it.
    fn info<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        reports::info(py, &self.run(py, &[], |fs| Ok(fs.info()))?)
    }

    /// How full the pool is.
    fn space<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        reports::space(py, &self.run(py, &[], |fs| Ok(fs.space()))?)
    }

    /// What the pool's bytes are used for. This visits every inode.
    fn usage<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        reports::usage(py, &self.run(py, &[], Pmfs::usage)?)
    }

    /// Verifies and repairs the pool, and tells `progress` the bytes done and the total.
    #[pyo3(signature = (*, progress = None))]
    fn scrub<'py>(&self, py: Python<'py>, progress: Option<Py<PyAny>>) -> PyResult<Object<'py>> {
        reports::scrub(py, &self.run_job(py, &[], progress, |fs, report| fs.scrub_with(report))?)
    }

    /// Makes the free space contiguous again, or the files at and below `path`.
    #[pyo3(signature = (path = None, *, progress = None))]
    fn defrag<'py>(
        &self,
        py: Python<'py>,
        path: Option<Name>,
        progress: Option<Py<PyAny>>,
    ) -> PyResult<Object<'py>> {
        let name = path.as_ref().map(|path| &path.spelling);
        let report = self.run_job(py, name.as_slice(), progress, |fs, report| {
            fs.defrag_with(path.as_ref().map(Name::as_ref), report)
        })?;
        reports::defrag(py, &report)
    }
}
