//! Percentiles of the times of single operations.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Sample {
    pub nanos: u32,
    /// An index into the worker's `OPERATIONS`.
    pub operation: u8,
}

/// In nanoseconds. A percentile is absent when there are too few samples to have one above it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Latency {
    pub samples: usize,
    pub p50: Option<u32>,
    pub p99: Option<u32>,
    pub p99_9: Option<u32>,
    pub p99_99: Option<u32>,
}

impl Latency {
    pub fn of<'a>(samples: impl IntoIterator<Item = &'a Sample>) -> Latency {
        let mut nanos: Vec<u32> = samples.into_iter().map(|sample| sample.nanos).collect();
        nanos.sort_unstable();
        let samples = nanos.len();
        let exceeded_by_one_in =
            |n: usize| (samples >= n).then(|| nanos[samples - 1 - samples / n]);
        Latency {
            samples,
            p50: exceeded_by_one_in(2),
            p99: exceeded_by_one_in(100),
            p99_9: exceeded_by_one_in(1_000),
            p99_99: exceeded_by_one_in(10_000),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn one_to(n: u32) -> Latency {
        Latency::of(&(1..=n).rev().map(|nanos| Sample { nanos, operation: 0 }).collect::<Vec<_>>())
    }

    #[test]
    fn percentiles_are_by_nearest_rank() {
        let Latency { p50, p99, p99_9, p99_99, .. } = one_to(10_000);
        assert_eq!([p50, p99, p99_9, p99_99], [5_000, 9_900, 9_990, 9_999].map(Some));
    }

    #[test]
    fn a_tail_is_not_invented_from_too_few_samples() {
        assert_eq!((one_to(999).p99, one_to(999).p99_9), (Some(990), None));
        assert_eq!(one_to(0).p50, None);
    }
}
