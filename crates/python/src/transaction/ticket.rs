//! What any thread may know about a transaction.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;

use super::running;
use crate::error::Names;
use crate::session::Session;

const NEW: u8 = 0;
const RUNNING: u8 = 1;
/// It will never commit, but only its own thread can roll it back.
const ABANDONED: u8 = 2;
const ENDED: u8 = 3;

pub struct Ticket {
    state: AtomicU8,
    process: u32,
    session: Arc<Session>,
}

impl Ticket {
    pub fn new(session: &Arc<Session>) -> Arc<Ticket> {
        Arc::new(Ticket {
            state: NEW.into(),
            process: std::process::id(),
            session: session.clone(),
        })
    }

    /// Tells whether this is its first use.
    pub fn start(&self) -> bool {
        self.state.compare_exchange(NEW, RUNNING, Relaxed, Relaxed).is_ok()
    }

    pub fn end(&self) {
        if self.state.swap(ENDED, Relaxed) == ABANDONED {
            self.session.abandoned.fetch_sub(1, Relaxed);
        }
    }

    /// Rolls it back: now if it is this thread's, and otherwise as soon as its thread can.
    pub fn abandon(&self, py: Python<'_>) {
        if running::is(self) {
            return py.detach(running::roll_back);
        }
        // In a forked child, no thread would ever come for it.
        if self.process != std::process::id() {
            return;
        }
        // Counted first, since its thread may end it at any moment.
        self.session.abandoned.fetch_add(1, Relaxed);
        if self.state.compare_exchange(RUNNING, ABANDONED, Relaxed, Relaxed).is_err() {
            self.session.abandoned.fetch_sub(1, Relaxed);
        }
    }

    pub fn step<T: Send>(
        &self,
        py: Python<'_>,
        names: Names<'_>,
        call: impl FnOnce(&pmfs::Transaction<'_>) -> io::Result<T> + Send,
    ) -> PyResult<T> {
        self.require_running_here(py)?;
        py.detach(|| running::step(call)).map_err(|error| self.session.explain(py, &error, names))
    }

    pub fn require_running_here(&self, py: Python<'_>) -> PyResult<()> {
        roll_back_abandoned(py);
        match self.state.load(Relaxed) {
            RUNNING if running::is(self) => Ok(()),
            RUNNING => Err(PyRuntimeError::new_err(
                "a transaction can be used and ended only by the thread that began it",
            )),
            NEW => Err(PyValueError::new_err(
                "the transaction has not begun; write \"with fs.transaction() as tx:\"",
            )),
            _ => Err(PyValueError::new_err("the transaction has ended")),
        }
    }
}

/// Rolls back this thread's transaction, if another thread has abandoned it.
pub fn roll_back_abandoned(py: Python<'_>) {
    if running::ticket().is_some_and(|ticket| ticket.state.load(Relaxed) == ABANDONED) {
        py.detach(running::roll_back);
    }
}

/// Rolls back this thread's transaction, if it is one of `session`.
pub fn roll_back_on(py: Python<'_>, session: &Arc<Session>) {
    if running::ticket().is_some_and(|ticket| Arc::ptr_eq(&ticket.session, session)) {
        py.detach(running::roll_back);
    }
}
