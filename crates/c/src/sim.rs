//! The power-cut simulator.

use std::ffi::{c_int, c_void};

use libc::ssize_t;
use pmfs::Pmfs;
use pmfs::sim::{self, Outcome};

use crate::arguments::required;
use crate::boundary::answer;
use crate::failure::{call_back, refusal};
use crate::pool::Pool;

/// Lets a workload say what it has promised so far.
pub struct Progress<'a>(&'a sim::Progress<'a>);

/// A power-cut test. Zero and NULL mean the default.
///
/// Each callback returns 0 if all is well. Its arguments last until it returns, and it must unmap
/// what it maps.
#[repr(C)]
pub struct Simulation {
    /// Fills the pool first, with the power on. It may be NULL.
    setup: Option<unsafe extern "C-unwind" fn(pool: &Pool, context: *mut c_void) -> c_int>,
    /// Runs once, while every store, flush and fence is recorded.
    workload: Option<
        unsafe extern "C-unwind" fn(
            pool: &Pool,
            progress: &Progress<'_>,
            context: *mut c_void,
        ) -> c_int,
    >,
    /// Judges one image after recovery. It is told how often the workload had called
    /// pmfs_acknowledge() before the cut.
    check: Option<
        unsafe extern "C-unwind" fn(
            pool: &Pool,
            acknowledged: usize,
            context: *mut c_void,
        ) -> c_int,
    >,
    /// The same seed gives the same images.
    seed: u64,
    /// In bytes; by default 16 MiB.
    pool_size: u64,
    /// The bytes of the workload's write buffer; by default it has none.
    write_buffer: u64,
    /// The random images to try at each cut, besides the systematic ones; by default 8.
    samples: usize,
}

/// Runs the workload, and checks the images that a power cut at any moment of it could leave.
///
/// It returns their number. It fails with ENOTRECOVERABLE if an image does, and with ECANCELED if
/// it did not get so far. pmfs_errmsg() then has the seed, the cut, the lost stores and the complaint.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_simulate(simulation: Option<&Simulation>, context: *mut c_void) -> ssize_t {
    answer(|| {
        let simulation = required(simulation, "simulation")?;
        let workload = required(simulation.workload, "workload")?;
        let check = required(simulation.check, "check")?;
        let mut has_images = false;
        let outcome = simulation.settings(context).run(
            |fs, progress| {
                // SAFETY: C passed the function together with its context.
                lend(fs, |pool| unsafe { workload(pool, &Progress(progress), context) })?;
                has_images = true;
                Ok(())
            },
            // SAFETY: as for the workload.
            |fs, acknowledged| lend(fs, |pool| unsafe { check(pool, acknowledged, context) }),
        );
        let errno = if has_images { libc::ENOTRECOVERABLE } else { libc::ECANCELED };
        Ok(outcome.map_err(|failure| refusal(errno, failure))?.images() as usize)
    })
}

/// Call it where your program would tell its user that one more thing is safely stored.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_acknowledge(progress: Option<&Progress<'_>>) -> c_int {
    answer(|| required(progress, "progress").map(|progress| progress.0.acknowledge()))
}

impl Simulation {
    fn settings(&self, context: *mut c_void) -> sim::Simulation<'static> {
        let mut settings = sim::Simulation::new().seed(self.seed);
        if let Some(setup) = self.setup {
            // SAFETY: C passed the function together with its context.
            settings = settings.setup(move |fs| lend(fs, |pool| unsafe { setup(pool, context) }));
        }
        if self.pool_size != 0 {
            settings = settings.pool_size(self.pool_size);
        }
        if self.write_buffer != 0 {
            settings = settings.buffer(self.write_buffer);
        }
        if self.samples != 0 {
            settings = settings.samples(self.samples);
        }
        settings
    }
}

fn lend(fs: &Pmfs, callback: impl FnOnce(&Pool) -> c_int) -> Outcome {
    let pool = Pool { fs: fs.clone(), is_simulated: true };
    Ok(call_back(|| callback(&pool))?)
}
