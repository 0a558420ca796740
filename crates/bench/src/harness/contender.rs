//! A peer's side of a comparison: one worker, or a team of them on threads.

use super::cores::{self, Pinned};
use super::interrupt;
use super::worker::{Budget, Pass, Tally, Worker, drive};
use crate::results::{Series, Unit};
use anyhow::{Context, Result};
use crossbeam_utils::CachePadded;
use pmfs_sim::Emulator;
use std::sync::{Arc, Barrier, OnceLock};
use std::time::Instant;

pub struct Contender<'a> {
    /// Filled in round by round.
    pub(super) series: Series,
    pub(super) operations: &'static [&'static str],
    pub(super) operations_per_step: f64,
    pub(super) emulator: Option<Arc<Emulator>>,
    run: Box<dyn FnMut(Pass, Budget) -> Result<Tally> + 'a>,
}

impl<'a> Contender<'a> {
    /// Runs on the calling thread.
    pub fn solo<W: Worker + 'a>(peer: &str, mut worker: W) -> Self {
        Self::new::<W>(peer, move |pass, budget| {
            let budget = budget.at_most(worker.prepare()?);
            let tally = drive(&mut worker, pass, budget, Instant::now())?;
            worker.check()?;
            Ok(tally)
        })
    }

    pub fn team<W: Worker + Send + 'a>(peer: &str, mut workers: Vec<W>) -> Self {
        if workers.len() == 1 {
            return Self::solo(peer, workers.remove(0));
        }
        let mut workers: Vec<_> = workers.into_iter().map(CachePadded::new).collect();
        Self::new::<W>(peer, move |pass, budget| run_team(&mut workers, pass, budget))
    }

    fn new<W: Worker>(peer: &str, run: impl FnMut(Pass, Budget) -> Result<Tally> + 'a) -> Self {
        Contender { operations: W::OPERATIONS, ..Self::of(peer, run) }
    }

    /// `run` makes a pass in its own way.
    pub fn of(peer: &str, run: impl FnMut(Pass, Budget) -> Result<Tally> + 'a) -> Self {
        Contender {
            series: Series::new(peer, Unit::PerSecond, Vec::new()),
            operations: &[],
            operations_per_step: 1.0,
            emulator: None,
            run: Box::new(run),
        }
    }

    pub fn named(mut self, name: &str) -> Self {
        self.series.peer = name.to_owned();
        self
    }

    /// Places it on a sweep's axis.
    pub fn at(mut self, x: u64) -> Self {
        self.series.x = Some(x);
        self
    }

    /// Each operation moves this many bytes.
    pub fn moving(mut self, bytes: usize) -> Self {
        self.series.bytes_per_operation = Some(bytes as u64);
        self
    }

    /// Each step counts as this many operations.
    pub fn counting(mut self, operations: usize) -> Self {
        self.operations_per_step = operations as f64;
        self
    }

    /// So many steps count as one operation.
    pub fn per(mut self, steps: u64) -> Self {
        self.operations_per_step = 1.0 / steps as f64;
        self.series.bytes_per_operation =
            self.series.bytes_per_operation.map(|bytes| bytes * steps);
        self
    }

    /// Also reports the bytes that reach this emulated medium.
    pub fn watching(mut self, emulator: Option<Arc<Emulator>>) -> Self {
        self.emulator = emulator;
        self
    }

    pub(super) fn run(&mut self, pass: Pass, budget: Budget) -> Result<Tally> {
        interrupt::check()?;
        (self.run)(pass, budget).with_context(|| format!("on {}", self.series.peer))
    }
}

fn run_team<W: Worker + Send>(
    workers: &mut [CachePadded<W>],
    pass: Pass,
    budget: Budget,
) -> Result<Tally> {
    let mut budget = budget.at_most(budget.steps.div_ceil(workers.len() as u64));
    for worker in workers.iter_mut() {
        budget = budget.at_most(worker.prepare()?);
    }
    // A round is too short to wait for the scheduler to spread new threads over the cores.
    let cores = cores::allowed()?;
    let has_own_core = workers.len() <= cores.len();
    let (ready, start) = (&Barrier::new(workers.len()), &OnceLock::new());
    let tallies: Vec<Result<Tally>> = std::thread::scope(|scope| {
        let threads: Vec<_> = (workers.iter_mut().zip(cores.iter().cycle()))
            .map(|(worker, &core)| {
                scope.spawn(move || {
                    let pinned = has_own_core.then(|| Pinned::to(core)).transpose();
                    ready.wait();
                    let _pinned = pinned?;
                    drive(&mut **worker, pass, budget, *start.get_or_init(Instant::now))
                })
            })
            .collect();
        let results = threads.into_iter().map(|thread| thread.join());
        results
            .map(|result| result.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    });

    let mut total = Tally::default();
    for (tally, worker) in tallies.into_iter().zip(workers) {
        total = total.beside(tally?);
        worker.check()?;
    }
    Ok(total)
}
