//! One thread's work, and the three loops that drive it.

use super::latency::Sample;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::sync::atomic::{Ordering, fence};
use std::time::{Duration, Instant};

/// Samples that one thread keeps in a latency pass.
const MAX_SAMPLES: u64 = 1 << 20;
/// A throughput pass reads the clock about this often, however fast the steps are.
const CLOCK_INTERVAL: Duration = Duration::from_micros(200);

pub trait Worker {
    /// The kinds of step, if there are several.
    const OPERATIONS: &[&str] = &[];

    /// Gets ready for a pass, untimed, and says how many steps there is room for.
    fn prepare(&mut self) -> Result<u64> {
        Ok(u64::MAX)
    }

    /// One operation. It must not format or allocate, and may check only a word of what it read.
    fn step(&mut self) -> Result<()>;

    /// Verifies the latest step in full, untimed.
    fn check(&mut self) -> Result<()>;

    /// The kind of the latest step, as an index into `OPERATIONS`.
    fn operation(&self) -> u8 {
        0
    }
}

/// Several workers that share one thread.
pub struct InTurn<W> {
    workers: Vec<W>,
    latest: usize,
}

impl<W> InTurn<W> {
    pub fn new(workers: Vec<W>) -> Self {
        InTurn { workers, latest: 0 }
    }
}

impl<W: Worker> Worker for InTurn<W> {
    fn prepare(&mut self) -> Result<u64> {
        self.workers.iter_mut().try_fold(u64::MAX, |room, worker| Ok(room.min(worker.prepare()?)))
    }

    #[inline]
    fn step(&mut self) -> Result<()> {
        self.latest = if self.latest + 1 == self.workers.len() { 0 } else { self.latest + 1 };
        self.workers[self.latest].step()
    }

    fn check(&mut self) -> Result<()> {
        self.workers[self.latest].check()
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Pass {
    /// Every step is verified, and the time means nothing.
    Checked,
    Throughput,
    /// Every step is timed.
    Latency,
}

/// A pass ends when either runs out.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Budget {
    pub time: Duration,
    pub steps: u64,
}

impl Budget {
    pub fn time(time: Duration) -> Budget {
        Budget { time, steps: u64::MAX }
    }

    pub fn steps(steps: u64) -> Budget {
        Budget { time: Duration::MAX, steps: steps.max(1) }
    }

    pub fn at_most(self, steps: u64) -> Budget {
        Budget { steps: self.steps.min(steps), ..self }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Tally {
    pub steps: u64,
    pub elapsed: Duration,
    pub samples: Vec<Sample>,
}

impl Tally {
    /// Together with one that ran at the same time.
    pub fn beside(mut self, other: Tally) -> Tally {
        self.steps += other.steps;
        self.elapsed = self.elapsed.max(other.elapsed);
        self.samples.extend(other.samples);
        self
    }

    pub fn per_second(&self) -> f64 {
        self.steps as f64 / self.elapsed.as_secs_f64()
    }
}

/// Takes at least one step.
pub fn drive(
    worker: &mut impl Worker,
    pass: Pass,
    budget: Budget,
    start: Instant,
) -> Result<Tally> {
    let mut tally = Tally::default();
    let budget = if pass == Pass::Latency { budget.at_most(MAX_SAMPLES) } else { budget };
    let mut batch = 1;
    loop {
        let steps = batch.min(budget.steps - tally.steps);
        match pass {
            Pass::Checked => worker.step().and_then(|()| worker.check())?,
            Pass::Throughput => (0..steps).try_for_each(|_| worker.step())?,
            Pass::Latency => tally.samples.push(timed_step(worker)?),
        }
        tally.steps += steps;
        let before = std::mem::replace(&mut tally.elapsed, start.elapsed());
        if tally.elapsed >= budget.time || tally.steps == budget.steps {
            return Ok(tally);
        }
        if pass == Pass::Throughput && tally.elapsed - before < CLOCK_INTERVAL {
            batch *= 2;
        }
    }
}

fn timed_step(worker: &mut impl Worker) -> Result<Sample> {
    let start = Instant::now();
    worker.step()?;
    // The clock would not wait for non-temporal stores that are still on their way to the medium.
    fence(Ordering::SeqCst);
    let nanos = u32::try_from(start.elapsed().as_nanos()).unwrap_or(u32::MAX);
    Ok(Sample { nanos, operation: worker.operation() })
}
