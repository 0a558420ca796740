//! The calls that a pool and a transaction have in common.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use pmfs::{FileTimes, Pmfs};
use pyo3::exceptions::{PyOverflowError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString};

use crate::arguments::{Name, Target, with_target};
use crate::buffer::{to_bytes, with_bytes};
use crate::handle::{Handle, Shared};
use crate::session::{Session, closed_pool};
use crate::transaction::Ticket;

/// The base class of `Pool` and `Transaction`.
#[pyclass(frozen, subclass, module = "pmfs._native")]
pub struct Scope {
    pub fs: Arc<Handle<Pmfs>>,
    pub session: Arc<Session>,
    /// Calls are steps of this transaction.
    pub ticket: Option<Arc<Ticket>>,
}

impl Scope {
    pub fn pool(&self) -> PyResult<Shared<Pmfs>> {
        self.fs.share().ok_or_else(closed_pool)
    }
}

/// Runs `$call` with `$fs` as the pool or as the transaction: two types with the same methods.
macro_rules! run {
    ($scope:expr, $py:expr, $names:expr, |$fs:ident| $call:expr) => {
        match &$scope.ticket {
            Some(ticket) => ticket.step($py, &$names, |$fs| $call),
            None => $scope.pool().and_then(|$fs| $scope.session.run($py, &$names, || $call)),
        }
    };
}

#[pymethods]
impl Scope {
    /// Reads a whole file, as it was at one instant.
    fn read_bytes<'py>(&self, py: Python<'py>, path: Name) -> PyResult<Bound<'py, PyBytes>> {
        to_bytes(py, &run!(self, py, [&path.spelling], |fs| fs.read(&path))?)
    }

    /// Reads a whole file, and decodes it. Line endings stay as they are.
    #[pyo3(signature = (path, encoding = "utf-8"))]
    fn read_text<'py>(
        &self,
        py: Python<'py>,
        path: Name,
        encoding: &str,
    ) -> PyResult<Bound<'py, PyAny>> {
        self.read_bytes(py, path)?.call_method1("decode", (encoding,))
    }

    /// Creates a file or replaces its contents, in one atomic operation.
    fn write_bytes(&self, path: Name, data: &Bound<'_, PyAny>) -> PyResult<()> {
        with_bytes(data, |bytes| {
            run!(self, data.py(), [&path.spelling], |fs| fs.write(&path, bytes))
        })
    }

    /// Encodes `text`, and writes it as `write_bytes` does.
    #[pyo3(signature = (path, text, encoding = "utf-8"))]
    fn write_text(&self, path: Name, text: &Bound<'_, PyString>, encoding: &str) -> PyResult<()> {
        self.write_bytes(path, &text.call_method1("encode", (encoding,))?)
    }

    /// Whether `path` leads to a file of any type.
    fn exists(&self, py: Python<'_>, path: Name) -> PyResult<bool> {
        run!(self, py, [&path.spelling], |fs| match fs.exists(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotADirectory => Ok(false),
            found => found,
        })
    }

    /// Creates a directory and any missing parents.
    #[pyo3(signature = (path, *, exist_ok = false))]
    fn makedirs(&self, py: Python<'_>, path: Name, exist_ok: bool) -> PyResult<()> {
        run!(self, py, [&path.spelling], |fs| match path.as_ref().parent() {
            _ if exist_ok => fs.create_dir_all(&path),
            Some(parent) if parent != Path::new("") => {
                fs.create_dir_all(parent).and_then(|()| fs.create_dir(&path))
            }
            _ => fs.create_dir(&path),
        })
    }

    /// Creates a symbolic link at `dst` that points to `src`.
    fn symlink(&self, py: Python<'_>, src: Name, dst: Name) -> PyResult<()> {
        run!(self, py, [&src.spelling, &dst.spelling], |fs| fs.symlink(&src, &dst))
    }

    /// Reads where a symbolic link points.
    fn readlink<'py>(&self, py: Python<'py>, path: Name) -> PyResult<Bound<'py, PyAny>> {
        let target = run!(self, py, [&path.spelling], |fs| fs.read_link(&path))?;
        path.spell(py, target.as_os_str())
    }

    /// Gives a file the further name `dst`. `src` may be an open file, even one with no name.
    fn link(&self, py: Python<'_>, src: Target, dst: Name) -> PyResult<()> {
        run!(self, py, [src.spelling(), &dst.spelling], |fs| match &src {
            Target::Path(path) => fs.hard_link(path, &dst),
            Target::Open(open) => fs.link_file(&open.file, &dst),
        })
    }

    /// Renames a file or directory. Without `replace`, FileExistsError if `dst` exists.
    #[pyo3(signature = (src, dst, *, replace = true))]
    fn rename(&self, py: Python<'_>, src: Name, dst: Name, replace: bool) -> PyResult<()> {
        run!(self, py, [&src.spelling, &dst.spelling], |fs| match replace {
            true => fs.rename(&src, &dst),
            false => fs.rename_no_replace(&src, &dst),
        })
    }

    /// Swaps two names, which must both exist.
    fn exchange(&self, py: Python<'_>, a: Name, b: Name) -> PyResult<()> {
        run!(self, py, [&a.spelling, &b.spelling], |fs| fs.exchange(&a, &b))
    }

    /// Removes a name. A file that is open or mapped lives on until it is closed.
    fn remove(&self, py: Python<'_>, path: Name) -> PyResult<()> {
        run!(self, py, [&path.spelling], |fs| fs.remove_file(&path))
    }

    /// Removes an empty directory.
    fn rmdir(&self, py: Python<'_>, path: Name) -> PyResult<()> {
        run!(self, py, [&path.spelling], |fs| fs.remove_dir(&path))
    }

    /// Removes a directory and all that is in it, without following links.
    fn rmtree(&self, py: Python<'_>, path: Name) -> PyResult<()> {
        run!(self, py, [&path.spelling], |fs| fs.remove_dir_all(&path))
    }

    /// Changes a file's mode.
    fn chmod(&self, py: Python<'_>, path: Target, mode: u32) -> PyResult<()> {
        let mode = Permissions::from_mode(mode);
        run!(self, py, [path.spelling()], |fs| with_target!(path, |it| fs
            .set_permissions(it, mode)))
    }

    /// Changes a file's owner and group. -1 leaves one as it is.
    #[pyo3(signature = (path, uid, gid, *, follow_symlinks = true))]
    fn chown(
        &self,
        py: Python<'_>,
        path: Target,
        uid: i64,
        gid: i64,
        follow_symlinks: bool,
    ) -> PyResult<()> {
        let id = |id| (id != -1).then(|| u32::try_from(id)).transpose();
        let (uid, gid) = (id(uid)?, id(gid)?);
        run!(self, py, [path.spelling()], |fs| {
            with_target!(path, follow_symlinks, |it| fs.chown(it, uid, gid))
        })
    }

    /// Sets a file's access and modification times: in seconds, in nanoseconds, or to now.
    #[pyo3(signature = (path, times = None, *, ns = None, follow_symlinks = true))]
    fn utime(
        &self,
        py: Python<'_>,
        path: Target,
        times: Option<(f64, f64)>,
        ns: Option<(i128, i128)>,
        follow_symlinks: bool,
    ) -> PyResult<()> {
        let (accessed, modified) = match (times, ns) {
            (None, None) => (SystemTime::now(), SystemTime::now()),
            (Some((accessed, modified)), None) => (at_second(accessed)?, at_second(modified)?),
            (None, Some((accessed, modified))) => (at_nanos(accessed)?, at_nanos(modified)?),
            _ => return Err(PyValueError::new_err("give either times or ns, not both")),
        };
        let times = FileTimes::new().set_accessed(accessed).set_modified(modified);
        run!(self, py, [path.spelling()], |fs| {
            with_target!(path, follow_symlinks, |it| fs.set_times(it, times))
        })
    }
}

fn at_second(seconds: f64) -> PyResult<SystemTime> {
    from_epoch(Duration::try_from_secs_f64(seconds.abs()).ok(), seconds < 0.0)
}

fn at_nanos(nanos: i128) -> PyResult<SystemTime> {
    from_epoch(u64::try_from(nanos.unsigned_abs()).ok().map(Duration::from_nanos), nanos < 0)
}

fn from_epoch(distance: Option<Duration>, is_before: bool) -> PyResult<SystemTime> {
    let shift = if is_before { SystemTime::checked_sub } else { SystemTime::checked_add };
    let time = distance.and_then(|distance| shift(&UNIX_EPOCH, distance));
    time.ok_or_else(|| PyOverflowError::new_err("timestamp out of range"))
}
