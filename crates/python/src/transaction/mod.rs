//! Transactions, as `with` blocks and as functions.

mod running;
mod ticket;

use std::sync::Arc;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyTuple};

use crate::arguments::{Count, Name, Target, with_target};
use crate::buffer::{new_bytes, with_bytes};
use crate::reports;
use crate::scope::Scope;
pub use running::forget_inherited;
pub use ticket::{Ticket, roll_back_abandoned, roll_back_on};

/// Many changes that take effect together. It reads its own changes, and belongs to one thread.
#[pyclass(frozen, extends = Scope, module = "pmfs")]
pub struct Transaction {
    ticket: Arc<Ticket>,
    /// It is `Pool.transact` that ends it.
    is_lent: bool,
}

impl Transaction {
    pub fn for_block<'py>(py: Python<'py>, pool: &Scope) -> PyResult<Bound<'py, Self>> {
        Self::new(py, pool, Ticket::new(&pool.session), false)
    }

    fn new<'py>(
        py: Python<'py>,
        pool: &Scope,
        ticket: Arc<Ticket>,
        is_lent: bool,
    ) -> PyResult<Bound<'py, Self>> {
        let (fs, session) = (pool.fs.clone(), pool.session.clone());
        let scope = Scope { fs, session, ticket: Some(ticket.clone()) };
        Bound::new(py, PyClassInitializer::from(scope).add_subclass(Self { ticket, is_lent }))
    }
}

/// Why a transaction of [`transact`] did not commit.
enum Stop {
    Raised(PyErr),
    Failed(std::io::Error),
}

impl From<std::io::Error> for Stop {
    fn from(error: std::io::Error) -> Stop {
        Stop::Failed(error)
    }
}

pub fn transact(py: Python<'_>, pool: &Scope, changes: &Py<PyAny>) -> PyResult<Py<PyAny>> {
    let fs = pool.pool()?;
    let attempt = |transaction: &pmfs::Transaction<'_>| {
        let ticket = Ticket::new(&pool.session);
        ticket.start();
        let call = |py: Python<'_>| {
            changes.call1(py, (Transaction::new(py, pool, ticket.clone(), true)?,))
        };
        running::lend(transaction, &ticket, || Python::attach(call)).map_err(Stop::Raised)
    };
    let outcome = pool.session.run(py, &[], || {
        running::require_none()?;
        match fs.transact(attempt) {
            Ok(value) => Ok(Ok(value)),
            Err(Stop::Raised(exception)) => Ok(Err(exception)),
            Err(Stop::Failed(error)) => Err(error),
        }
    });
    outcome?
}

impl Drop for Transaction {
    fn drop(&mut self) {
        if !self.is_lent {
            Python::try_attach(|py| self.ticket.abandon(py));
        }
    }
}

#[pymethods]
impl Transaction {
    fn __enter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        let (py, ticket, pool) = (this.py(), &this.get().ticket, this.as_super().get());
        let fs = pool.pool()?;
        running::roll_back_at_thread_end(py)?;
        roll_back_abandoned(py);
        if !ticket.start() {
            return Err(PyValueError::new_err("a transaction can be entered only once"));
        }
        pool.session.run(py, &[], || running::begin(&fs, ticket)).inspect_err(|_| ticket.end())?;
        Ok(this)
    }

    #[pyo3(signature = (kind, *_rest))]
    #[pyo3(text_signature = "($self, kind, /, *rest)")]
    fn __exit__(
        this: &Bound<'_, Self>,
        kind: &Bound<'_, PyAny>,
        _rest: &Bound<'_, PyTuple>,
    ) -> PyResult<()> {
        let (py, ticket, pool) = (this.py(), &this.get().ticket, this.as_super().get());
        if this.get().is_lent {
            return Err(PyValueError::new_err("this transaction ends when its function returns"));
        }
        if !kind.is_none() {
            ticket.abandon(py);
            return Ok(());
        }
        ticket.require_running_here(py).inspect_err(|_| ticket.abandon(py))?;
        py.detach(running::commit).map_err(|error| pool.session.explain(py, &error, &[]))
    }

    /// Creates an empty directory.
    fn mkdir(&self, py: Python<'_>, path: Name) -> PyResult<()> {
        self.ticket.step(py, &[&path.spelling], |tx| tx.create_dir(&path))
    }

    /// Creates an empty file. FileExistsError if the name is taken.
    fn create(&self, py: Python<'_>, path: Name) -> PyResult<()> {
        self.ticket.step(py, &[&path.spelling], |tx| tx.create_new_file(&path))
    }

    /// The names in a directory, in no particular order.
    fn listdir<'py>(&self, py: Python<'py>, path: Name) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let entries = self.ticket.step(py, &[&path.spelling], |tx| tx.list_dir(&path))?;
        entries.iter().map(|(name, _)| path.spell(py, name)).collect()
    }

    /// Describes a file.
    #[pyo3(signature = (path, *, follow_symlinks = true))]
    fn stat<'py>(
        &self,
        py: Python<'py>,
        path: Target,
        follow_symlinks: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        let metadata = self.ticket.step(py, &[path.spelling()], |tx| {
            with_target!(path, follow_symlinks, |it| tx.metadata(it))
        })?;
        reports::stat(py, &metadata)
    }

    /// Reads up to `size` bytes at `offset`.
    fn pread<'py>(
        &self,
        py: Python<'py>,
        path: Target,
        size: Count,
        offset: Count,
    ) -> PyResult<Bound<'py, PyBytes>> {
        new_bytes(py, size.0, |memory| {
            self.ticket.step(py, &[path.spelling()], |tx| {
                with_target!(path, |it| tx.read_at(it, memory, offset.0))
            })
        })
    }

    /// Writes all of `data` at `offset` in a file that exists.
    fn pwrite(&self, path: Target, data: &Bound<'_, PyAny>, offset: Count) -> PyResult<()> {
        with_bytes(data, |bytes| {
            self.ticket.step(data.py(), &[path.spelling()], |tx| {
                with_target!(path, |it| tx.write_all_at(it, bytes, offset.0))
            })
        })
    }

    /// Writes `data` at the end of a file that exists.
    fn append(&self, path: Target, data: &Bound<'_, PyAny>) -> PyResult<()> {
        with_bytes(data, |bytes| {
            self.ticket.step(data.py(), &[path.spelling()], |tx| {
                with_target!(path, |it| tx.append(it, bytes))
            })
        })
    }

    /// Cuts a file short, or extends it with a hole.
    fn truncate(&self, py: Python<'_>, path: Target, size: Count) -> PyResult<()> {
        self.ticket
            .step(py, &[path.spelling()], |tx| with_target!(path, |it| tx.set_len(it, size.0)))
    }
}
