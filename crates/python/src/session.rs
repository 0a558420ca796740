//! One opened pool or connection, as all of its handles, files and maps know it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;

use crate::error::{Names, os_error};
use crate::transaction;

#[derive(Default)]
pub struct Session {
    /// The process that opened the pool. `None` for a connection, which a forked child has too.
    opener: Option<u32>,
    pub is_closed: AtomicBool,
    /// The maps that this process has open.
    pub maps: AtomicUsize,
    /// The transactions that nobody can end, and that their threads have yet to roll back.
    pub abandoned: AtomicUsize,
}

impl Session {
    pub fn opened() -> Arc<Session> {
        Arc::new(Session { opener: Some(std::process::id()), ..Session::default() })
    }

    pub fn connected() -> Arc<Session> {
        Arc::default()
    }

    pub fn is_connected(&self) -> bool {
        self.opener.is_none()
    }

    pub fn is_inherited(&self) -> bool {
        self.opener.is_some_and(|opener| opener != std::process::id())
    }

    /// Calls the library with the GIL released.
    #[inline]
    pub fn run<T: Send>(
        &self,
        py: Python<'_>,
        names: Names<'_>,
        call: impl FnOnce() -> io::Result<T> + Send,
    ) -> PyResult<T> {
        if self.is_closed.load(Relaxed) {
            return Err(closed_pool());
        }
        if self.abandoned.load(Relaxed) > 0 {
            self.clear_abandoned(py)?;
        }
        py.detach(call).map_err(|error| self.explain(py, &error, names))
    }

    #[cold]
    pub fn explain(&self, py: Python<'_>, error: &io::Error, names: Names<'_>) -> PyErr {
        if self.is_inherited() {
            let message = "a forked child cannot use a pool that its parent opened; \
                           mount the pool, and use Pool.connect";
            return os_error(py, &io::Error::other(message), names);
        }
        os_error(py, error, names)
    }

    /// Waiting for what an abandoned transaction holds could take for ever.
    #[cold]
    fn clear_abandoned(&self, py: Python<'_>) -> PyResult<()> {
        transaction::roll_back_abandoned(py);
        if self.abandoned.load(Relaxed) == 0 {
            return Ok(());
        }
        Err(PyRuntimeError::new_err(
            "another thread's transaction was abandoned, and is in the way until that thread \
             uses the pool again or ends",
        ))
    }
}

#[cold]
pub fn closed_pool() -> PyErr {
    PyValueError::new_err("I/O operation on closed pool")
}
