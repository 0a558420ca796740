//! A busy file or directory in a pool that keeps many snapshots, and replaces one each second.
//!
//! What snapshots cost shows when the log is cleaned, so a run ends only once it has been. Two
//! pools of the larger size would not fit, so one pool runs first without snapshots and then with.

use super::BASE;
use crate::harness::interrupt;
use crate::harness::worker::Worker;
use crate::measurements::Measurement;
use crate::peers::stage::{Peer, ROOM_PER_FILE, Stage};
use crate::results::{Series, Unit};
use crate::workloads::blocks::Access::Write;
use crate::workloads::blocks::Order::Random;
use crate::workloads::blocks::{BlockFiles, name_of};
use crate::workloads::content::PAGE;
use crate::workloads::renames::Renamer;
use anyhow::{Result, ensure};
use pmfs::Pmfs;
use std::ffi::OsString;
use std::ops::Range;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

/// The pages or names that change. Each snapshot may retain them all.
const HOT: usize = 64;
const HOT_BYTES: u64 = (HOT * PAGE) as u64;
/// A run lasts at least this many rotations.
const ROTATIONS: u32 = 3;
/// A run fails if the log has not been cleaned by then.
const PATIENCE: Duration = Duration::from_secs(60);

pub fn measurements() -> Vec<Measurement> {
    vec![
        Measurement::new(
            "growth/snapshots-file",
            "4 KiB overwrite, by file length and rotating snapshots",
            |stage| at_both_sizes(stage, file),
        ),
        Measurement::new(
            "growth/snapshots-directory",
            "rename, by directory size and rotating snapshots",
            |stage| at_both_sizes(stage, directory),
        ),
    ]
}

#[derive(Clone, Copy)]
struct Size {
    name: &'static str,
    factor: u64,
    snapshots: u64,
}

fn at_both_sizes(
    stage: &Stage,
    measure: fn(&Stage, Size) -> Result<Vec<Series>>,
) -> Result<Vec<Series>> {
    let base = (stage.scale.files as u64 / 10_000).max(2);
    let size = |name, factor| Size { name, factor, snapshots: factor * base };
    Ok([measure(stage, size(BASE, 1))?, measure(stage, size("tenfold", 10))?].concat())
}

fn file(stage: &Stage, size: Size) -> Result<Vec<Series>> {
    let len = size.factor * stage.scale.working_set;
    let log_and_reserve = len / 7;
    let room = len + log_and_reserve + size.snapshots * HOT_BYTES;
    let peer = stage.library(size.name, stage.setup_for_only(room))?;
    peer.fs()?.create_file(name_of(0))?.allocate(0, len)?;
    let writer = BlockFiles::existing(&peer, HOT_BYTES).worker(Write(Random), PAGE, 0)?;
    without_and_with_snapshots(stage, &peer, writer, size.snapshots)
}

fn directory(stage: &Stage, size: Size) -> Result<Vec<Series>> {
    let files = size.factor as usize * (stage.scale.files / 10);
    let peer = stage.library(size.name, stage.setup_for_only(files as u64 * ROOM_PER_FILE))?;
    let renamer = Renamer::new(&peer.volume, files, HOT)?;
    without_and_with_snapshots(stage, &peer, renamer, size.snapshots)
}

fn without_and_with_snapshots(
    stage: &Stage,
    peer: &Peer,
    mut worker: impl Worker,
    snapshots: u64,
) -> Result<Vec<Series>> {
    let (fs, second) = (peer.fs()?, stage.scale.second);
    let without = run_until_cleaned(fs, &mut worker, second)?;

    let mut kept = Snapshots { fs, numbers: 0..0 };
    for _ in 0..snapshots {
        interrupt::check()?;
        worker.prepare()?;
        (0..HOT).try_for_each(|_| worker.step())?;
        worker.check()?;
        kept.take()?;
    }
    let with = kept.rotate_during(second, || run_until_cleaned(fs, &mut worker, second))?;
    kept.check()?;

    Ok([with.series(&peer.name), without.series(&format!("{}, no snapshots", peer.name))].concat())
}

/// The snapshots that a pool keeps, which are named by number.
struct Snapshots<'a> {
    fs: &'a Pmfs,
    numbers: Range<u64>,
}

impl Snapshots<'_> {
    fn take(&mut self) -> Result<()> {
        self.fs.create_snapshot(self.numbers.end.to_string())?;
        self.numbers.end += 1;
        Ok(())
    }

    fn delete_oldest(&mut self) -> Result<()> {
        self.fs.delete_snapshot(self.numbers.start.to_string())?;
        self.numbers.start += 1;
        Ok(())
    }

    fn rotate_during<T>(&mut self, every: Duration, work: impl FnOnce() -> Result<T>) -> Result<T> {
        std::thread::scope(|scope| {
            let (working, ended) = mpsc::channel::<()>();
            let rotator = scope.spawn(move || {
                loop {
                    self.take()?;
                    self.delete_oldest()?;
                    if ended.recv_timeout(every) != Err(RecvTimeoutError::Timeout) {
                        return anyhow::Ok(());
                    }
                }
            });
            let outcome = work();
            drop(working);
            rotator.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            outcome
        })
    }

    fn check(&self) -> Result<()> {
        let listed = self.fs.snapshots().into_iter().map(|snapshot| snapshot.name);
        let expected = self.numbers.clone().map(|number| OsString::from(number.to_string()));
        ensure!(listed.eq(expected), "the pool does not hold the snapshots {:?}", self.numbers);
        Ok(())
    }
}

/// Ends just after a cleaning, so that the rate covers whole cycles of the log's growth.
fn run_until_cleaned(fs: &Pmfs, worker: &mut impl Worker, second: Duration) -> Result<Run> {
    let logs_cleaned = || fs.core().info().counters.logs_cleaned;
    let mut run = Run::default();
    let mut before = logs_cleaned();
    loop {
        interrupt::check()?;
        run.extend(worker, second / 10)?;
        let after = logs_cleaned();
        if after > before && run.elapsed >= ROTATIONS * second {
            return Ok(run);
        }
        before = after;
        ensure!(run.elapsed < PATIENCE, "the log is not being cleaned, after {} steps", run.steps);
    }
}

#[derive(Default)]
struct Run {
    steps: u64,
    elapsed: Duration,
    longest_step: Duration,
}

impl Run {
    /// Times every step, since a sample could miss the one that stalls.
    fn extend(&mut self, worker: &mut impl Worker, time: Duration) -> Result<()> {
        worker.prepare()?;
        let goal = self.elapsed + time;
        let mut start = Instant::now();
        while self.elapsed < goal {
            worker.step()?;
            let end = Instant::now();
            let step = end - start;
            self.steps += 1;
            self.elapsed += step;
            self.longest_step = self.longest_step.max(step);
            start = end;
        }
        worker.check()
    }

    fn series(&self, name: &str) -> [Series; 2] {
        let rate = self.steps as f64 / self.elapsed.as_secs_f64();
        let longest = self.longest_step.as_secs_f64();
        [
            Series::single(name, Unit::PerSecond, rate),
            Series::single(&format!("longest operation, {name}"), Unit::Seconds, longest),
        ]
    }
}
