//! The DRAM write buffer beside direct mode, on an emulated slow medium.

use super::Measurement;
use super::emulator::LATENCIES_NS;
use crate::harness::rounds::{Pace, compare};
use crate::peers::stage::{PoolSetup, Stage};
use crate::results::{Axis, Series};
use crate::workloads::fileset::{Choice, Fileset};
use crate::workloads::personality::{FILESERVER, Flow, PERSONALITIES, Personality};
use anyhow::Result;
use pmfs_sim::Emulation;
use std::time::Duration;

const BUFFER_PERCENT: u64 = 40;
/// Each point of a sweep works on this fraction of the files, to save time.
const SWEEP_SHRINK: usize = 8;

#[derive(Clone, Copy)]
struct Trial {
    fileset: Fileset,
    emulation: Emulation,
    /// The buffer's size, as a part of the file set's.
    buffer_percent: u64,
}

pub fn group() -> Vec<Measurement> {
    let whole = |personality: &'static Personality, choice: Choice| {
        let name = format!("buffer/{}{}", personality.name, choice.suffix());
        let about = format!("{}, {}", personality.name, choice.describe());
        let run = move |stage: &Stage| {
            Trial::new(stage, personality, choice).run(stage, stage.pace.times(3.0))
        };
        Measurement::new(&name, &about, run).on_request()
    };
    let mut group = vec![whole(&FILESERVER, Choice::EightyTwenty)];
    group.extend(PERSONALITIES.map(|personality| whole(personality, Choice::Uniform)));
    group.extend([
        sweep("latency", "write latency", Axis::WriteLatency, LATENCIES_NS, |trial, nanos| {
            trial.emulation.write_latency = Duration::from_nanos(nanos);
        }),
        sweep("size", "buffer size", Axis::BufferPercent, [5, 10, 20, 40, 80], |trial, percent| {
            trial.buffer_percent = percent;
        }),
        sweep(
            "io-size",
            "I/O size",
            Axis::IoSize,
            [64, 512, 4 << 10, 64 << 10, 1 << 20],
            |trial, size| {
                trial.fileset.io_size = size as usize;
            },
        ),
    ]);
    group
}

fn sweep(
    name: &str,
    by: &str,
    axis: Axis,
    points: [u64; 5],
    set: fn(&mut Trial, u64),
) -> Measurement {
    let run = move |stage: &Stage| {
        let mut series = Vec::new();
        for x in points {
            let mut trial = Trial::new(stage, &FILESERVER, Choice::EightyTwenty);
            trial.fileset.files = trial.fileset.files.div_ceil(SWEEP_SHRINK);
            set(&mut trial, x);
            series.extend(trial.run(stage, stage.pace)?.into_iter().map(|series| series.at(x)));
        }
        Ok(series)
    };
    Measurement::new(&format!("buffer/{name}"), &format!("fileserver 80/20, by {by}"), run)
        .sweeping(axis)
}

impl Trial {
    fn new(stage: &Stage, personality: &'static Personality, choice: Choice) -> Trial {
        Trial {
            fileset: Fileset::new(stage, personality, choice),
            emulation: stage.setup().emulation.unwrap_or_default(),
            buffer_percent: BUFFER_PERCENT,
        }
    }

    fn run(self, stage: &Stage, pace: Pace) -> Result<Vec<Series>> {
        let bytes = self.fileset.bytes();
        let setup = PoolSetup { emulation: Some(self.emulation), ..stage.setup_for(2 * bytes) };
        let buffer = Some(bytes * self.buffer_percent / 100);
        let buffered = stage.library("buffered", PoolSetup { buffer, ..setup })?;
        let direct = stage.library("direct", PoolSetup { buffer: None, ..setup })?;

        // Making the files fills the buffer, and the warm-up replaces what is in it. While the
        // other pool runs, write-back frees up to a fifth of it, which the lead-in fills again.
        let time_to_write =
            |bytes| Duration::from_secs_f64(bytes as f64 / self.emulation.write_bandwidth as f64);
        let pace = Pace {
            warm_up: time_to_write(2 * bytes),
            lead_in: time_to_write(bytes / 8),
            // Lockstep would cut the buffered rounds short, and this file set keeps its shape.
            lockstep: !self.fileset.personality.flow.contains(&Flow::Create),
            ..pace.brief().without_latency()
        };
        compare(pace, vec![self.fileset.contender(&buffered)?, self.fileset.contender(&direct)?])
    }
}
