//! What a run found. These types are also the JSON format.

use crate::harness::latency::Latency;
use crate::machine::Machine;
use crate::targets::Verdict;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub command: String,
    pub machine: Machine,
    pub working_set: u64,
    pub files: usize,
    pub seconds: f64,
    pub measurements: Vec<Outcome>,
    pub targets: Vec<Verdict>,
}

#[derive(Serialize, Deserialize)]
pub struct Outcome {
    pub name: String,
    pub about: String,
    /// What a sweep varies.
    pub axis: Option<Axis>,
    #[serde(flatten)]
    pub status: Status,
    pub seconds: f64,
    pub series: Vec<Series>,
}

#[derive(Serialize, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case", tag = "status", content = "reason")]
pub enum Status {
    Done,
    /// This machine lacks something that the measurement needs.
    Skipped(String),
    Failed(String),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Axis {
    IoSize,
    Threads,
    WriteLatency,
    BufferPercent,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    PerSecond,
    Seconds,
    Bytes,
    Ratio,
    /// A ratio that reads best in percent.
    Share,
}

/// One peer's figure in each round.
#[derive(Clone, Serialize, Deserialize)]
pub struct Series {
    pub peer: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub x: Option<u64>,
    pub unit: Unit,
    pub rounds: Vec<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes_per_operation: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub medium_bytes_per_operation: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency: Option<Latency>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub latency_by_operation: BTreeMap<String, Latency>,
}

impl Report {
    pub fn groups(&self) -> impl Iterator<Item = &[Outcome]> {
        self.measurements.chunk_by(|this, next| this.group() == next.group())
    }
}

impl Outcome {
    pub fn group(&self) -> &str {
        self.name.split('/').next().unwrap_or_default()
    }

    /// A sweep's points, in rising order.
    pub fn points(&self) -> BTreeSet<u64> {
        self.series.iter().filter_map(|series| series.x).collect()
    }

    pub fn swept_peers(&self) -> Vec<&str> {
        let swept = self.series.iter().filter(|series| series.x.is_some());
        distinct(swept.map(|series| series.peer.as_str()))
    }

    pub fn at(&self, peer: &str, x: u64) -> Option<&Series> {
        self.series.iter().find(|series| series.peer == peer && series.x == Some(x))
    }
}

impl Series {
    pub fn new(peer: &str, unit: Unit, rounds: Vec<f64>) -> Series {
        Series {
            peer: peer.to_owned(),
            x: None,
            unit,
            rounds,
            bytes_per_operation: None,
            medium_bytes_per_operation: None,
            latency: None,
            latency_by_operation: BTreeMap::new(),
        }
    }

    pub fn single(peer: &str, unit: Unit, value: f64) -> Series {
        Series::new(peer, unit, vec![value])
    }

    pub fn at(self, x: u64) -> Series {
        Series { x: Some(x), ..self }
    }

    /// Divides round by round, so that a slow spell of the machine cancels out.
    pub fn over(&self, other: &Series, name: &str) -> Series {
        let ratios = self.rounds.iter().zip(&other.rounds).map(|(this, other)| this / other);
        Series::new(name, Unit::Ratio, ratios.collect())
    }

    pub fn median(&self) -> f64 {
        let mut sorted = self.rounds.clone();
        sorted.sort_by(f64::total_cmp);
        match sorted.len() {
            0 => f64::NAN,
            n => (sorted[(n - 1) / 2] + sorted[n / 2]) / 2.0,
        }
    }

    /// The distance from the lowest round to the highest, as a share of the median.
    pub fn spread(&self) -> Option<f64> {
        let lowest = self.rounds.iter().copied().reduce(f64::min)?;
        let highest = self.rounds.iter().copied().reduce(f64::max)?;
        (self.rounds.len() > 1 && self.median() > 0.0).then(|| (highest - lowest) / self.median())
    }
}

pub fn find<'a>(series: &'a [Series], peer: &str) -> Option<&'a Series> {
    series.iter().find(|series| series.peer == peer)
}

/// In the order of their first appearance.
pub fn distinct<T: Ord + Copy>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut seen = BTreeSet::new();
    items.filter(|item| seen.insert(*item)).collect()
}
