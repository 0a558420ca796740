//! The power-cut simulator, with Python functions for its closures. `sim.py` is its public face.

mod progress;

use std::fmt;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pmfs::Pmfs;
use pmfs::sim::{Failure, Outcome, Report, Simulation};
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;

use crate::arguments::Size;
use crate::pool::Pool;
use crate::session::Session;
use crate::transaction;
pub use progress::Progress;

/// The fields of `sim.Simulation`.
#[derive(FromPyObject)]
pub struct Settings {
    pool_size: Size,
    seed: u64,
    samples: usize,
    write_buffer: Option<Size>,
}

/// The number of images that passed; or the complaint, and the fewest steps that fail.
#[derive(IntoPyObject)]
pub enum Verdict {
    Passed(u64),
    Failed(String, Vec<String>),
}

/// Calls Python for a simulation.
#[derive(Default)]
struct Caller {
    has_leaked_map: AtomicBool,
}

impl Caller {
    /// Gives `function` a pool that works until it returns.
    fn call(
        &self,
        fs: &Pmfs,
        function: impl FnOnce(Bound<'_, Pool>) -> PyResult<Py<PyAny>>,
    ) -> Outcome {
        Python::attach(|py| {
            let session = Session::opened();
            let pool = Pool::wrap(py, fs.clone(), session.clone())?;
            let outcome = function(pool.clone());
            transaction::roll_back_on(py, &session);
            pool.get().retire();
            if session.maps.load(Relaxed) > 0 {
                py.import("gc")?.call_method0("collect")?;
            }
            if session.maps.load(Relaxed) > 0 {
                self.has_leaked_map.store(true, Relaxed);
                return Err("a map outlived its pool".into());
            }
            outcome.map(drop).map_err(|exception| exception.to_string().into())
        })
    }
}

fn run(
    py: Python<'_>,
    settings: &Settings,
    setup: &Py<PyAny>,
    test: impl FnOnce(Simulation<'_>, &Caller) -> Result<Report, Failure> + Send,
) -> PyResult<Verdict> {
    let caller = Caller::default();
    let simulate = || {
        let mut simulation = Simulation::new()
            .pool_size(settings.pool_size.0)
            .seed(settings.seed)
            .samples(settings.samples)
            .setup(|fs| caller.call(fs, |pool| setup.call1(pool.py(), (pool,))));
        if let Some(Size(bytes)) = settings.write_buffer {
            simulation = simulation.buffer(bytes);
        }
        test(simulation, &caller)
    };
    // The simulator panics rather than rewrite memory that is still mapped.
    let outcome = py.detach(|| panic::catch_unwind(AssertUnwindSafe(simulate)));
    if caller.has_leaked_map.load(Relaxed) {
        return Err(PyBufferError::new_err(
            "a map of a simulated pool, or an array made from it, outlived the function that made it",
        ));
    }
    Ok(match outcome.unwrap_or_else(|payload| panic::resume_unwind(payload)) {
        Ok(report) => Verdict::Passed(report.images()),
        Err(failure) => Verdict::Failed(failure.to_string(), failure.steps().to_vec()),
    })
}

/// Runs `workload(pool, progress)` once, and `check(pool, acknowledged)` on every crash image.
#[pyfunction]
pub fn simulate(
    py: Python<'_>,
    settings: Settings,
    setup: Py<PyAny>,
    workload: Py<PyAny>,
    check: Py<PyAny>,
) -> PyResult<Verdict> {
    run(py, &settings, &setup, |simulation, caller| {
        simulation.run(
            |fs, progress| {
                Progress::lend(progress, |progress| {
                    caller.call(fs, |pool| workload.call1(pool.py(), (pool, progress)))
                })
            },
            |fs, acknowledged| caller.call(fs, |pool| check.call1(pool.py(), (pool, acknowledged))),
        )
    })
}

#[derive(Clone)]
struct Step<'a> {
    value: &'a Py<PyAny>,
    repr: String,
}

impl fmt::Debug for Step<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.repr)
    }
}

/// Runs `apply(pool, step)` for each step, and `check(pool, done, in_flight)` on every crash image.
#[pyfunction]
pub fn simulate_steps(
    py: Python<'_>,
    settings: Settings,
    setup: Py<PyAny>,
    steps: Vec<Py<PyAny>>,
    apply: Py<PyAny>,
    check: Py<PyAny>,
) -> PyResult<Verdict> {
    let steps =
        steps.iter().map(|value| Ok(Step { value, repr: value.bind(py).repr()?.to_string() }));
    let steps = steps.collect::<PyResult<Vec<_>>>()?;
    run(py, &settings, &setup, |simulation, caller| {
        simulation.run_steps(
            &steps,
            |fs, step| caller.call(fs, |pool| apply.call1(pool.py(), (pool, step.value))),
            |fs, done, in_flight| {
                let done: Vec<_> = done.iter().map(|step| step.value).collect();
                let in_flight = in_flight.map(|step| step.value);
                caller.call(fs, |pool| check.call1(pool.py(), (pool, done, in_flight)))
            },
        )
    })
}
