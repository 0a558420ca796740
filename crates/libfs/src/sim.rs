//! Tests your program's recovery against simulated power cuts.
//!
//! A [`Simulation`] runs a workload on a pool in ordinary memory and records every store, flush and
//! fence. It then opens the images that a power cut at any moment could have left, and gives each to
//! your check.
//!
//! ```
//! use pmfs::sim::Simulation;
//!
//! let report = Simulation::new().setup(|fs| Ok(fs.write("/config", "old")?)).run(
//!     |fs, progress| {
//!         fs.write("/config.new", "new")?;
//!         fs.rename("/config.new", "/config")?;
//!         progress.acknowledge();
//!         Ok(())
//!     },
//!     |fs, acknowledged| {
//!         let config = fs.read("/config")?;
//!         assert!(config == b"new" || (config == b"old" && acknowledged == 0));
//!         Ok(())
//!     },
//! )?;
//! assert!(report.images() > 10);
//! # Ok::<(), pmfs::sim::Failure>(())
//! ```

use std::error::Error;
use std::fmt;

use pmfs_core::{OpenOptions, Pool};
use pmfs_sim::{Machine, Recording, Search, catch_panic};

use crate::Pmfs;

/// What a setup, a workload or a check returns. A panic counts as an error.
pub type Outcome = Result<(), Box<dyn Error>>;

/// The pool's clock ticks once for each operation, so that a seed replays exactly. It starts here,
/// in nanoseconds after 1970, and a day later at each open.
const CLOCK_START: i64 = 1_700_000_000_000_000_000;
const DAY: i64 = 86_400_000_000_000;

type Setup<'a> = Box<dyn Fn(&Pmfs) -> Outcome + 'a>;

/// The settings of a power-cut test.
#[must_use]
pub struct Simulation<'a> {
    pool_size: u64,
    seed: u64,
    samples: usize,
    buffer: Option<u64>,
    setup: Setup<'a>,
}

impl<'a> Simulation<'a> {
    /// An empty 16 MiB pool, seed 0 and 8 samples.
    pub fn new() -> Self {
        Self { pool_size: 16 << 20, seed: 0, samples: 8, buffer: None, setup: Box::new(|_| Ok(())) }
    }

    /// The size of the pool in bytes. The simulation takes twice as much memory.
    pub fn pool_size(self, pool_size: u64) -> Self {
        Self { pool_size, ..self }
    }

    /// Decides every random choice. With the same seed, a single-threaded workload that does the same
    /// things gets the same images.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// How many random images to try at each cut, besides the systematic ones.
    pub fn samples(self, samples: usize) -> Self {
        Self { samples, ..self }
    }

    /// Runs the workload with a write buffer of this many bytes, so that a cut can lose what was not
    /// synced.
    pub fn buffer(self, bytes: u64) -> Self {
        Self { buffer: Some(bytes), ..self }
    }

    /// Fills the pool before the workload starts. The power stays on meanwhile.
    pub fn setup(self, setup: impl Fn(&Pmfs) -> Outcome + 'a) -> Self {
        Self { setup: Box::new(setup), ..self }
    }

    /// Runs `workload` once, then `check` on every crash image.
    ///
    /// `check` is told how often the workload had called [`Progress::acknowledge`] before the cut. It
    /// may change the pool; the next image does not see that. A pool stops working when the closure
    /// that got it returns, and no map or borrowed read may outlive that closure.
    pub fn run(
        &self,
        workload: impl FnOnce(&Pmfs, &Progress<'_>) -> Outcome,
        check: impl FnMut(&Pmfs, usize) -> Outcome,
    ) -> Result<Report, Failure> {
        self.attempt(workload, check).map_err(|fault| self.failure(fault, Vec::new()))
    }

    /// Like [`run`](Self::run) for a workload that is a list of steps. A failure names the fewest
    /// steps that were found to fail too.
    ///
    /// `check` gets the steps that had returned before the cut, and the one in flight.
    pub fn run_steps<S: Clone + fmt::Debug>(
        &self,
        steps: &[S],
        mut apply: impl FnMut(&Pmfs, &S) -> Outcome,
        mut check: impl FnMut(&Pmfs, &[S], Option<&S>) -> Outcome,
    ) -> Result<Report, Failure> {
        let mut attempt = |steps: &[S]| {
            self.attempt(
                |fs, progress| {
                    steps
                        .iter()
                        .try_for_each(|step| apply(fs, step).map(|()| progress.acknowledge()))
                },
                |fs, done| check(fs, &steps[..done], steps.get(done)),
            )
        };
        attempt(steps).map_err(|mut fault| {
            let mut steps = steps.to_vec();
            if matches!(fault, Fault::Image(_)) {
                shrink(&mut steps, |fewer| match attempt(fewer) {
                    Err(smaller @ Fault::Image(_)) => {
                        fault = smaller;
                        true
                    }
                    _ => false,
                });
            }
            self.failure(fault, steps.iter().map(|step| format!("{step:?}")).collect())
        })
    }

    fn attempt(
        &self,
        workload: impl FnOnce(&Pmfs, &Progress<'_>) -> Outcome,
        mut check: impl FnMut(&Pmfs, usize) -> Outcome,
    ) -> Result<Report, Fault> {
        let mut machine = self.prepare().map_err(Fault::Setup)?;
        let (trace, outcome) =
            machine.record(|run| with_pool(run, 1, self.buffer, |fs| workload(fs, &Progress(run))));
        outcome.map_err(Fault::Workload)?;

        let search = Search::Everywhere { samples: self.samples };
        let recover = |image: &mut Machine, marks: &[u64]| {
            image.record(|run| with_pool(run, 2, None, |fs| check(fs, marks.len()))).1
        };
        machine.cut_power(&trace, search, recover).map_err(Fault::Image)?;
        Ok(Report { images: machine.images() })
    }

    fn prepare(&self) -> Result<Machine, String> {
        const SIZES: std::ops::RangeInclusive<u64> = 4 << 20..=4 << 30;
        let size = usize::try_from(self.pool_size).ok().filter(|_| SIZES.contains(&self.pool_size));
        let size = size.ok_or("a simulated pool's size must be between 4 MiB and 4 GiB")?;
        let mut machine = Machine::new(&[size], self.seed);
        machine.run(|run| {
            Pool::format(run.devices(), &run.format_options(self.seed))
                .map_err(|e| e.to_string())?;
            with_pool(run, 0, None, |fs| {
                (self.setup)(fs)?;
                Ok(fs.core().close()?)
            })
        })?;
        Ok(machine)
    }

    fn failure(&self, fault: Fault, steps: Vec<String>) -> Failure {
        Failure { seed: self.seed, steps, fault }
    }
}

impl Default for Simulation<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Simulation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Simulation")
            .field("pool_size", &self.pool_size)
            .field("seed", &self.seed)
            .field("samples", &self.samples)
            .field("buffer", &self.buffer)
            .finish_non_exhaustive()
    }
}

/// Opens the pool for `body`, then stops it as a power cut would, whatever clones `body` has kept.
fn with_pool(
    run: &Recording,
    day: i64,
    buffer: Option<u64>,
    body: impl FnOnce(&Pmfs) -> Outcome,
) -> Result<(), String> {
    let clock = pmfs_sim::Metronome::starting_at(CLOCK_START + day * DAY);
    // The workload may be in another language, and beside the recording a copy costs nothing.
    let options =
        OpenOptions { buffer, script: Some(clock), racy_buffers: true, ..run.open_options() };
    let fs = Pmfs::from_core(Pool::open(run.devices(), &options).map_err(|e| e.to_string())?);
    let outcome = catch_panic(|| body(&fs).map_err(|error| error.to_string()));
    fs.core().abandon();
    outcome
}

/// Removes ever shorter runs of steps for as long as the rest still fails.
fn shrink<S: Clone>(steps: &mut Vec<S>, mut fails: impl FnMut(&[S]) -> bool) {
    let mut run = steps.len().next_power_of_two();
    while run > 1 {
        run /= 2;
        for start in (0..steps.len()).step_by(run).rev() {
            let fewer = [&steps[..start], &steps[steps.len().min(start + run)..]].concat();
            if fails(&fewer) {
                *steps = fewer;
            }
        }
    }
}

/// Lets a workload say what it has promised so far.
#[derive(Debug)]
pub struct Progress<'a>(&'a Recording);

impl Progress<'_> {
    /// Call it where your program would tell its user that one more thing is safely stored.
    pub fn acknowledge(&self) {
        self.0.mark(0);
    }
}

/// A simulation in which every image passed.
#[derive(Clone, Debug)]
pub struct Report {
    images: u64,
}

impl Report {
    /// The number of crash images checked.
    pub fn images(&self) -> u64 {
        self.images
    }
}

enum Fault {
    Setup(String),
    Workload(String),
    Image(pmfs_sim::Failure),
}

/// A failed simulation. It prints the seed, the steps, the cut, the lost stores and the complaint.
pub struct Failure {
    seed: u64,
    steps: Vec<String>,
    fault: Fault,
}

impl Failure {
    /// Give it to [`Simulation::seed`] to get the same failure again.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// The shrunk steps of [`Simulation::run_steps`], as `Debug` prints them.
    pub fn steps(&self) -> &[String] {
        &self.steps
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "the simulation with seed {} failed", self.seed)?;
        for (number, step) in (1..).zip(&self.steps) {
            writeln!(f, "  step {number}: {step}")?;
        }
        match &self.fault {
            Fault::Setup(complaint) => write!(f, "in the setup: {complaint}"),
            Fault::Workload(complaint) => write!(f, "in the workload, before any cut: {complaint}"),
            Fault::Image(failure) => failure.fmt(f),
        }
    }
}

/// The same as `Display`, so that `unwrap` and `?` in a test print something readable.
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Error for Failure {}
