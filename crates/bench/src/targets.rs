//! What pmfs is meant to achieve, and whether a run did.

use crate::results::{Outcome, Series, Unit, find};
use serde::{Deserialize, Serialize};

use Bound::{AtLeast, AtMost};
use Figure::{Rate, Share, Time, Value};

/// "Flat" means that at ten times the size an operation may cost half as much again,
/// which leaves room for the CPU's caches and none for a linear search.
const FLAT: Bound = AtMost(1.5);
/// In seconds: the longest that one operation may wait for the pool's housekeeping.
const NO_STALL: Bound = AtMost(0.050);

#[rustfmt::skip]
const TARGETS: &[Target] = &[
    target("data/write-4k", Time("pmfs", "libpmem"), AtMost(1.5)),
    target("data/write-4k", Rate("pmfs", "tmpfs"), AtLeast(5.0)),
    target("data/write-4k-hindered", Time("fallocated", "not fallocated"), AtMost(1.1)),
    target("data/write-4k-hindered", Time("bad block", "no bad block"), AtMost(1.1)),
    target("data/write-64", Rate("pmfs", "tmpfs"), AtLeast(1.5)),
    target("data/write-256", Rate("pmfs", "tmpfs"), AtLeast(1.5)),
    target("data/write-1k", Rate("pmfs", "tmpfs"), AtLeast(1.5)),
    target("data/write-16k", Time("pmfs", "libpmem"), AtMost(1.4)),
    target("data/write-16k-scattered", Time("16 KiB", "four of 4 KiB"), AtMost(1.0)),
    target("data/write-64k", Time("pmfs", "libpmem"), AtMost(1.4)),
    target("data/append-4k", Time("pmfs", "libpmem"), AtMost(1.5)),
    target("data/append-4k", Rate("pmfs", "tmpfs"), AtLeast(5.0)),
    target("data/read-4k", Time("pmfs", "memcpy"), AtMost(1.5)),
    target("data/append-100", Rate("pmfs", "tmpfs"), AtLeast(5.0)),
    target("data/write-1m", Rate("pmfs", "libpmem"), AtLeast(0.85)).or_unfused(AtLeast(0.70)),
    target("data/read-1m", Rate("pmfs", "memcpy"), AtLeast(0.85)).or_unfused(AtLeast(0.60)),
    target("threads/scaling", Value("pmfs's gain over libpmem's"), AtLeast(0.90)),
    target("threads/one-file", Rate("two threads", "one thread"), AtLeast(1.2)),
    target("threads/transactions", Rate("two threads", "one thread"), AtLeast(1.4)),

    target("names/create", Rate("pmfs", "tmpfs"), AtLeast(5.0)),
    target("names/stat", Rate("pmfs", "tmpfs"), AtLeast(5.0)),
    target("names/rename", Rate("pmfs", "tmpfs"), AtLeast(5.0)),
    target("names/unlink", Rate("pmfs", "tmpfs"), AtLeast(5.0)),

    target("filebench/fileserver", Rate("pmfs", "tmpfs"), AtLeast(4.0)),
    target("filebench/varmail", Rate("pmfs", "tmpfs"), AtLeast(4.0)),
    target("filebench/webserver", Rate("pmfs", "tmpfs"), AtLeast(2.0)),
    target("filebench/webproxy", Rate("pmfs", "tmpfs"), AtLeast(4.0)),

    target("mounted/write-4k", Rate("pmfs", "bindfs"), AtLeast(3.0)),
    target("mounted/write-4k-pinned", Rate("pmfs", "bindfs"), AtLeast(2.0)),
    target("mounted/fio", Rate("pmfs", "bindfs"), AtLeast(3.0)),
    target("mounted/fio-pinned", Rate("pmfs", "bindfs"), AtLeast(2.0)),
    target("mounted/create", Rate("pmfs", "bindfs"), AtLeast(1.5)),
    target("mounted/unlink", Rate("pmfs", "bindfs"), AtLeast(1.5)),
    target("mounted/fileserver", Rate("pmfs", "bindfs"), AtLeast(1.5)),
    target("mounted/varmail", Rate("pmfs", "bindfs"), AtLeast(1.5)),
    target("mounted/webserver", Rate("pmfs", "bindfs"), AtLeast(1.5)),
    target("mounted/webproxy", Rate("pmfs", "bindfs"), AtLeast(1.5)),
    target("mounted/tree", Share("warm find on pmfs", "warm find on ext4"), AtMost(1.3)),
    target("mounted/idle", Value("pmfs"), AtMost(0.01)),

    target("shared/write-4k", Rate("pmfs run", "tmpfs"), AtLeast(1.3)),
    target("shared/fio-write", Rate("pmfs run", "tmpfs"), AtLeast(1.3)),
    target("shared/read-4k-direct", Rate("pmfs run", "tmpfs"), AtLeast(0.9)),
    target("shared/fio-read", Rate("pmfs run", "tmpfs"), AtLeast(0.9)),
    target("shared/append-100", Rate("pmfs run", "mount"), AtLeast(4.0)),
    target("shared/write-1m", Rate("pmfs run", "tmpfs"), AtLeast(1.0)),
    target("shared/read-4k-cached", Rate("pmfs run", "mount"), AtLeast(1.0)),
    target("shared/eight-clients", Rate("pmfs run", "mount"), AtLeast(1.0)),
    target("shared/connected-write-4k", Rate("connected", "tmpfs"), AtLeast(1.5)),
    target("shared/connected-create", Rate("connected", "tmpfs"), AtLeast(2.0)),
    target("shared/connected-rename", Rate("connected", "tmpfs"), AtLeast(2.0)),
    target("shared/connected-unlink", Rate("connected", "tmpfs"), AtLeast(2.0)),
    target("shared/start", Value("more for a child"), AtMost(0.001)),
    target("shared/start", Value("more for the command"), AtMost(0.001)),
    target("shared/idle", Value("pmfs"), AtMost(0.01)),

    target("languages/c-write-4k", Time("C", "Rust"), AtMost(1.05)),

    target("open/tree", Share("open after a crash", "du on tmpfs"), AtMost(0.25)),
    target("open/tree", Share("open after a clean close", "du on tmpfs"), AtMost(0.01)),
    target("open/tree", Share("snapshot", "du on tmpfs"), AtMost(0.001)),
    target("open/tree", Value("pool space per file"), AtMost(crate::peers::stage::ROOM_PER_FILE as f64)),
    target("open/memory", Value("per small file"), AtMost(256.0)),
    target("open/memory", Value("per 4 KiB of data"), AtMost(16.0)),

    target("restart/pause", Share("planned restart", "du on tmpfs"), AtMost(0.05)),

    target("growth/files", Time("ten times the files", "base"), FLAT),
    target("growth/directory", Time("ten times the entries", "base"), FLAT),
    target("growth/file-write", Time("ten times the length", "base"), FLAT),
    target("growth/file-read", Time("ten times the length", "base"), FLAT),
    target("growth/recovery", Value("time per file, larger over smaller"), FLAT),
    target("growth/small-read", Time("64 B", "4 KiB"), FLAT),
    target("growth/seek-hole", Time("ten times the length", "base"), FLAT),
    target("growth/snapshots-file", Rate("base", "base, no snapshots"), AtLeast(0.80)),
    target("growth/snapshots-file", Rate("tenfold", "tenfold, no snapshots"), AtLeast(0.80)),
    target("growth/snapshots-file", Value("longest operation, base"), NO_STALL),
    target("growth/snapshots-file", Value("longest operation, tenfold"), NO_STALL),
    target("growth/snapshots-directory", Rate("base", "base, no snapshots"), AtLeast(0.80)),
    target("growth/snapshots-directory", Rate("tenfold", "tenfold, no snapshots"), AtLeast(0.80)),
    target("growth/snapshots-directory", Value("longest operation, base"), NO_STALL),
    target("growth/snapshots-directory", Value("longest operation, tenfold"), NO_STALL),
    target("growth/full-pool", Time("ten times the logs", "base"), FLAT),
    target("growth/snapshot-delete", Value("time, larger over smaller"), FLAT),
    target("growth/rollbacks", Value("time, larger over smaller"), FLAT),
    target("growth/fsck-reflinks", Value("bytes read, larger over smaller"), FLAT),
    target("growth/fsck-snapshots", Value("time, larger over smaller"), FLAT),
    target("growth/export", Value("time per level, larger over smaller"), FLAT),
    target("growth/import", Value("time per level, larger over smaller"), FLAT),

    target("aged/overwrite", Rate("90% full", "fresh"), AtLeast(0.80)),
    target("aged/overwrite", Value("p99.9 over p50"), AtMost(10.0)),
    target("aged/logs", Value("later peak over earlier"), AtMost(1.25)),
    target("aged/huge-extents", Value("allocated"), AtLeast(0.90)),
    target("aged/huge-extents", Value("written"), AtLeast(0.90)),

    target("protection/snapshots", Rate("a snapshot each second", "none"), AtLeast(0.90)),
    target("protection/quota", Time("under a quota", "none"), AtMost(1.05)),
    target("protection/parity-space", Value("parity's share"), AtMost(0.125)),
    target("protection/parity-fileserver", Rate("parity", "checksum"), AtLeast(0.85)),
    target("protection/parity-varmail", Rate("parity", "checksum"), AtLeast(0.85)),
    target("protection/scrub", Rate("scrub", "memory"), AtLeast(0.65)).or_unfused(AtLeast(0.40)),

    target("database/sqlite", Rate("pmfs", "journal on tmpfs"), AtLeast(15.0)),
    target("database/sqlite", Rate("pmfs", "WAL on tmpfs"), AtLeast(3.5)),
    target("database/transaction", Time("two-file transaction", "one write"), AtMost(3.0)),

    target("map/load", Time("pmfs", "raw mapping"), AtMost(1.1)),
    target("map/store", Time("pmfs", "raw mapping"), AtMost(1.1)),

    target("emulator/writers", Value("16 limited writers over the peak"), AtLeast(0.90)),
    target("buffer/fileserver-80-20", Rate("buffered", "direct"), AtLeast(3.0)),
    target("buffer/fileserver", Rate("buffered", "direct"), AtLeast(1.3)),
    target("buffer/varmail", Rate("buffered", "direct"), AtLeast(0.95)),
    target("buffer/webserver", Rate("buffered", "direct"), AtLeast(0.95)),
    target("buffer/webproxy", Rate("buffered", "direct"), AtLeast(0.95)),
];

struct Target {
    measurement: &'static str,
    figure: Figure,
    bound: Bound,
    /// The bound on a CPU without VPCLMULQDQ.
    unfused: Bound,
}

/// Made from a measurement's series, by their names.
#[derive(Clone, Copy)]
enum Figure {
    /// How many times faster the first is.
    Rate(&'static str, &'static str),
    /// How many times longer an operation of the first takes.
    Time(&'static str, &'static str),
    /// The first duration as a share of the second.
    Share(&'static str, &'static str),
    Value(&'static str),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

#[derive(Serialize, Deserialize)]
pub struct Verdict {
    pub measurement: String,
    pub figure: String,
    pub bound: Bound,
    pub unit: Unit,
    /// Absent if the measurement or one of its peers did not run.
    pub measured: Option<f64>,
    /// The same figure with the floor in pmfs's place: about the best that this machine allows.
    pub floor: Option<f64>,
    /// Absent without a figure, and in a quick run.
    pub met: Option<bool>,
}

const fn target(measurement: &'static str, figure: Figure, bound: Bound) -> Target {
    Target { measurement, figure, bound, unfused: bound }
}

impl Target {
    const fn or_unfused(self, unfused: Bound) -> Target {
        Target { unfused, ..self }
    }
}

impl Figure {
    fn describe(self) -> String {
        match self {
            Rate(this, other) => format!("rate, {this} / {other}"),
            Time(this, other) | Share(this, other) => format!("time, {this} / {other}"),
            Value(name) => name.to_owned(),
        }
    }

    fn for_floor(self) -> Option<Figure> {
        matches!(self, Rate("pmfs", "tmpfs")).then_some(Rate("libpmem", "tmpfs"))
    }

    fn of(self, series: &[Series]) -> Option<Series> {
        let ratio = |above, below| Some(find(series, above)?.over(find(series, below)?, ""));
        match self {
            Rate(this, other) => ratio(this, other),
            Time(this, other) => ratio(other, this),
            Share(this, other) => Some(Series { unit: Unit::Share, ..ratio(this, other)? }),
            Value(name) => find(series, name).cloned(),
        }
    }
}

impl Bound {
    fn admits(self, value: f64) -> bool {
        match self {
            AtLeast(bound) => value >= bound,
            AtMost(bound) => value <= bound,
        }
    }
}

/// A verdict for each target of a measurement that was tried.
pub fn judge(outcomes: &[Outcome], fused_checksum: bool, times_count: bool) -> Vec<Verdict> {
    let verdict = |target: &Target| {
        let outcome = outcomes.iter().find(|outcome| outcome.name == target.measurement)?;
        let bound = if fused_checksum { target.bound } else { target.unfused };
        let figure = target.figure.of(&outcome.series);
        let measured = figure.as_ref().map(Series::median).filter(|value| value.is_finite());
        Some(Verdict {
            measurement: target.measurement.to_owned(),
            figure: target.figure.describe(),
            bound,
            unit: figure.map_or(Unit::Ratio, |figure| figure.unit),
            measured,
            floor: target
                .figure
                .for_floor()
                .and_then(|f| f.of(&outcome.series))
                .map(|f| f.median()),
            met: measured.filter(|_| times_count).map(|value| bound.admits(value)),
        })
    };
    TARGETS.iter().filter_map(verdict).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::Status;

    fn verdicts(
        name: &str,
        rates: &[(&str, [f64; 3])],
        fused: bool,
    ) -> Vec<(Option<f64>, Option<bool>)> {
        let series =
            rates.iter().map(|(peer, rounds)| Series::new(peer, Unit::PerSecond, rounds.into()));
        let outcome = Outcome {
            name: name.into(),
            about: String::new(),
            axis: None,
            status: Status::Done,
            seconds: 0.0,
            series: series.collect(),
        };
        judge(&[outcome], fused, true)
            .iter()
            .map(|verdict| (verdict.measured, verdict.met))
            .collect()
    }

    #[test]
    fn a_target_is_judged_by_the_median_of_the_ratios_within_rounds() {
        let rates =
            [("pmfs", [10., 50., 20.]), ("libpmem", [20., 100., 10.]), ("tmpfs", [2., 5., 20.])];
        let expected = [(Some(2.0), Some(false)), (Some(5.0), Some(true))];
        assert_eq!(verdicts("data/write-4k", &rates, true), expected);
    }

    #[test]
    fn a_target_whose_peer_did_not_run_is_neither_met_nor_missed() {
        assert_eq!(verdicts("names/stat", &[("pmfs", [1.; 3])], true), [(None, None)]);
    }

    #[test]
    fn the_lower_bound_applies_only_without_the_fused_checksum() {
        let rates = [("pmfs", [3.; 3]), ("libpmem", [4.; 3])];
        assert_eq!(verdicts("data/write-1m", &rates, true), [(Some(0.75), Some(false))]);
        assert_eq!(verdicts("data/write-1m", &rates, false), [(Some(0.75), Some(true))]);
    }

    #[test]
    fn every_target_names_a_measurement() {
        let all = crate::measurements::all();
        for target in TARGETS {
            assert!(all.iter().any(|m| m.name == target.measurement), "{}", target.measurement);
        }
    }
}
