//! A workload's way to acknowledge, which Python may keep for longer than the workload runs.

#![allow(unsafe_code)]

use std::mem;
use std::sync::{Arc, Mutex, PoisonError};

use pmfs::sim;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// Lets a workload say what it has promised so far.
#[pyclass(frozen, module = "pmfs.sim")]
pub struct Progress(Arc<Mutex<Option<&'static sim::Progress<'static>>>>);

impl Progress {
    /// Gives `workload` one that works until it returns.
    pub fn lend<T>(progress: &sim::Progress<'_>, workload: impl FnOnce(Progress) -> T) -> T {
        struct TakeBack(Progress);

        impl Drop for TakeBack {
            fn drop(&mut self) {
                *self.0.0.lock().unwrap_or_else(PoisonError::into_inner) = None;
            }
        }

        // SAFETY: it is used only under the lock, and is taken back before its borrow ends.
        let progress =
            unsafe { mem::transmute::<&sim::Progress<'_>, &sim::Progress<'_>>(progress) };
        let lent = Arc::new(Mutex::new(Some(progress)));
        let _take_back = TakeBack(Progress(lent.clone()));
        workload(Progress(lent))
    }
}

#[pymethods]
impl Progress {
    /// Call it where your program would tell its user that one more thing is safely stored.
    fn acknowledge(&self) -> PyResult<()> {
        let lent = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        lent.ok_or_else(|| PyValueError::new_err("the workload has ended"))?.acknowledge();
        Ok(())
    }
}
