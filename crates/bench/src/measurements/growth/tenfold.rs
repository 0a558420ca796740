//! Times, at two sizes, an operation that needs untimed work before or after each run.

use crate::harness::interrupt;
use crate::harness::rounds::Pace;
use crate::results::{Series, Unit};
use anyhow::Result;
use std::time::{Duration, Instant};

const FACTOR: u64 = 10;

/// Two subjects, such as pools, with their sizes. The second is ten times the first.
pub struct Tenfold<S> {
    /// What the sizes count.
    unit: &'static str,
    sides: [(S, u64); 2],
}

impl<S> Tenfold<S> {
    pub fn new(base: u64, unit: &'static str, make: impl Fn(u64) -> Result<S>) -> Result<Self> {
        let side = |size| anyhow::Ok((make(size)?, size));
        Ok(Tenfold { unit, sides: [side(base)?, side(FACTOR * base)?] })
    }

    pub fn each<T>(&self, look: impl Fn(&S, u64) -> Result<T>) -> Result<[T; 2]> {
        let [(smaller, base), (larger, tenfold)] = &self.sides;
        Ok([look(smaller, *base)?, look(larger, *tenfold)?])
    }

    /// Both times and their ratio. `run` does the operation once, and says how long that took.
    pub fn times(
        &self,
        pace: Pace,
        run: impl Fn(&S, u64) -> Result<Duration>,
    ) -> Result<Vec<Series>> {
        let [smaller, larger] = self.take_turns(pace, run)?;
        let ratio = larger.over(&smaller, "time, larger over smaller");
        Ok(vec![smaller, larger, ratio])
    }

    /// The same for work that must grow with the size, so the ratio is of the time per `item`.
    pub fn times_per(
        &self,
        item: &str,
        pace: Pace,
        run: impl Fn(&S, u64) -> Result<Duration>,
    ) -> Result<Vec<Series>> {
        let [smaller, larger] = self.take_turns(pace, run)?;
        let mut ratio = larger.over(&smaller, &format!("time per {item}, larger over smaller"));
        ratio.rounds.iter_mut().for_each(|ratio| *ratio /= FACTOR as f64);
        Ok(vec![smaller, larger, ratio])
    }

    fn take_turns(
        &self,
        pace: Pace,
        run: impl Fn(&S, u64) -> Result<Duration>,
    ) -> Result<[Series; 2]> {
        let round = |length| self.each(|subject, size| mean_seconds(length, || run(subject, size)));
        let name = |size| format!("{size} {}", self.unit);
        let mut series =
            self.each(|_, size| Ok(Series::new(&name(size), Unit::Seconds, vec![])))?;
        round(pace.warm_up)?;
        for _ in 0..pace.rounds {
            for (series, seconds) in series.iter_mut().zip(round(pace.round)?) {
                series.rounds.push(seconds);
            }
        }
        Ok(series)
    }
}

/// Repeats `run` for a round, and at least once.
fn mean_seconds(round: Duration, run: impl Fn() -> Result<Duration>) -> Result<f64> {
    let start = Instant::now();
    let mut total = Duration::ZERO;
    let mut runs = 0;
    while runs == 0 || start.elapsed() < round {
        interrupt::check()?;
        total += run()?;
        runs += 1;
    }
    Ok(total.as_secs_f64() / f64::from(runs))
}
