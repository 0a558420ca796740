//! Contenders take turns, so that whatever else the machine does falls on all of them alike.

use super::contender::Contender;
use super::latency::Latency;
use super::worker::{Budget, Pass};
use crate::results::Series;
use anyhow::Result;
use std::time::Duration;

#[derive(Clone, Copy)]
pub struct Pace {
    pub rounds: usize,
    pub round: Duration,
    pub warm_up: Duration,
    /// Untimed work before every round, for a contender that gains from resting between rounds.
    pub lead_in: Duration,
    /// Whether to add a pass that times every step.
    pub latency: bool,
    /// The steps in that pass, if it is not to last a round.
    pub samples: Option<u64>,
    /// All contenders take as many steps as the last one takes in the time. For work that
    /// changes its own file set, which a faster contender would otherwise change further.
    pub lockstep: bool,
}

impl Pace {
    pub fn new(rounds: usize, round: Duration) -> Pace {
        let lead_in = Duration::ZERO;
        Pace {
            rounds,
            round,
            warm_up: round,
            lead_in,
            latency: true,
            samples: None,
            lockstep: false,
        }
    }

    pub fn times(self, factor: f64) -> Pace {
        Pace { round: self.round.mul_f64(factor), warm_up: self.warm_up.mul_f64(factor), ..self }
    }

    /// Fewer rounds, for a measurement with many points or with long rounds.
    pub fn brief(self) -> Pace {
        Pace { rounds: self.rounds.div_ceil(2), ..self }
    }

    pub fn without_latency(self) -> Pace {
        Pace { latency: false, ..self }
    }
}

/// Gives one series for each contender, in their order.
pub fn compare(pace: Pace, mut contenders: Vec<Contender>) -> Result<Vec<Series>> {
    untimed(&mut contenders, Pass::Checked, pace.round / 4, pace.lockstep)?;
    let rate = untimed(&mut contenders, Pass::Throughput, pace.warm_up, pace.lockstep)?;
    let budget = |time: Duration| match pace.lockstep {
        true => Budget::steps((rate * time.as_secs_f64()) as u64),
        false => Budget::time(time),
    };

    let count = contenders.len();
    let mut traffic = vec![(0, 0); count];
    for round in 0..pace.rounds {
        for turn in 0..count {
            let index = (round + turn) % count;
            let contender = &mut contenders[index];
            if !pace.lead_in.is_zero() {
                contender.run(Pass::Throughput, budget(pace.lead_in))?;
            }
            let before = medium_bytes(contender);
            let tally = contender.run(Pass::Throughput, budget(pace.round))?;
            let (bytes, steps) = &mut traffic[index];
            *bytes += medium_bytes(contender) - before;
            *steps += tally.steps;
            contender.series.rounds.push(tally.per_second() * contender.operations_per_step);
        }
    }

    for (contender, (bytes, steps)) in contenders.iter_mut().zip(traffic) {
        contender.series.medium_bytes_per_operation =
            contender.emulator.is_some().then(|| bytes as f64 / steps as f64);
        if pace.latency {
            time_each_step(contender, pace.samples.map_or(budget(pace.round), Budget::steps))?;
        }
    }
    Ok(contenders.into_iter().map(|contender| contender.series).collect())
}

/// Returns the last contender's steps per second.
fn untimed(
    contenders: &mut [Contender],
    pass: Pass,
    time: Duration,
    lockstep: bool,
) -> Result<f64> {
    let Some((last, others)) = contenders.split_last_mut() else { return Ok(0.0) };
    let tally = last.run(pass, Budget::time(time))?;
    for other in others {
        other.run(pass, if lockstep { Budget::steps(tally.steps) } else { Budget::time(time) })?;
    }
    Ok(tally.per_second())
}

fn medium_bytes(contender: &Contender) -> u64 {
    contender.emulator.as_ref().map_or(0, |emulator| emulator.bytes_written())
}

fn time_each_step(contender: &mut Contender, budget: Budget) -> Result<()> {
    let samples = contender.run(Pass::Latency, budget)?.samples;
    contender.series.latency = Some(Latency::of(&samples));
    for (operation, name) in (0..).zip(contender.operations) {
        let latency = Latency::of(samples.iter().filter(|sample| sample.operation == operation));
        if latency.samples > 0 {
            contender.series.latency_by_operation.insert(name.to_string(), latency);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::harness::worker::Worker;
    use std::sync::Mutex;

    /// Notes each of its passes as (name, steps).
    struct Diarist<'a> {
        name: char,
        room: u64,
        passes: &'a Mutex<Vec<(char, u64)>>,
    }

    impl Worker for Diarist<'_> {
        fn prepare(&mut self) -> Result<u64> {
            self.passes.lock().unwrap().push((self.name, 0));
            Ok(self.room)
        }

        fn step(&mut self) -> Result<()> {
            self.passes.lock().unwrap().last_mut().unwrap().1 += 1;
            Ok(())
        }

        fn check(&mut self) -> Result<()> {
            Ok(())
        }
    }

    fn passes(pace: Pace, room: u64) -> Vec<(char, u64)> {
        let passes = Mutex::default();
        let diarist = |name| Contender::solo("peer", Diarist { name, room, passes: &passes });
        let series = compare(pace, vec![diarist('a'), diarist('b')]).unwrap();
        assert!(series.iter().all(|series| series.rounds.len() == pace.rounds));
        passes.into_inner().unwrap()
    }

    #[test]
    fn contenders_take_turns_going_first_and_stay_within_their_room() {
        let passes = passes(Pace::new(3, Duration::from_secs(3600)).without_latency(), 5);
        let order: String = passes.iter().map(|(name, _)| name).collect();
        assert_eq!(order, ["ba", "ba", "ab", "ba", "ab"].concat());
        assert!(passes.iter().all(|&(_, steps)| steps == 5));
    }

    #[test]
    fn contenders_in_lockstep_take_the_same_steps() {
        let pace = Pace { lockstep: true, ..Pace::new(3, Duration::from_millis(1)) };
        for pair in passes(pace, u64::MAX).chunks(2) {
            assert_eq!(pair[0].1, pair[1].1);
        }
    }
}
