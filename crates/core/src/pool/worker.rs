//! The pool's background threads.

use crate::engine::Engine;
use crate::format::finished_mark_address;
use crate::media::Barrier;
use std::io;
use std::sync::Arc;
use std::thread::{Builder, JoinHandle};
use std::time::{Duration, Instant};

/// How long a finished mark may stay in the cache.
const TICK: Duration = Duration::from_millis(10);
/// After this long without an operation, the ticks slow down by the given factor.
const IDLE_AFTER: Duration = Duration::from_secs(1);
const IDLE_SLOWDOWN: u32 = 5;

#[derive(Default)]
pub struct Threads {
    worker: Option<JoinHandle<()>>,
    pub prefault: Option<JoinHandle<()>>,
}

pub fn start(engine: &Arc<Engine>) -> io::Result<Threads> {
    let spawn = |name: &str, job: fn(&Engine)| {
        let engine = engine.clone();
        Builder::new().name(name.into()).spawn(move || job(&engine))
    };
    Ok(Threads {
        prefault: spawn("pmfs-prefault", prefault).ok(),
        worker: Some(spawn("pmfs-worker", work)?),
    })
}

impl Threads {
    pub fn stop(&mut self, engine: &Engine) {
        engine.chores.with(|lists| lists.stop = true);
        engine.chores.wake();
        [self.worker.take(), self.prefault.take()]
            .into_iter()
            .flatten()
            .for_each(|thread| _ = thread.join());
    }
}

fn prefault(engine: &Engine) {
    for region in engine.volume.media.regions() {
        region.prefault(|| !engine.chores.with(|lists| lists.stop));
    }
}

fn work(engine: &Engine) {
    let mut marks = vec![[0; 8]; engine.lanes.len()];
    let (mut last_change, mut last_survey) = (Instant::now(), Instant::now());
    while let Ok(due) = engine.chores.next_due(if last_change.elapsed() < IDLE_AFTER {
        TICK
    } else {
        TICK * IDLE_SLOWDOWN
    }) {
        if flush_marks(engine, &mut marks) {
            last_change = Instant::now();
        }
        if let Some(ino) = due {
            engine.clean_or_log(ino);
        }
        let surveys = last_survey.elapsed() >= Duration::from_secs(1);
        if surveys {
            last_survey = Instant::now();
            engine.absorb_losses();
        }
        engine.tend_buffer(surveys);
    }
}

/// Flushes the finished marks that differ from `known`, and tells whether any did.
fn flush_marks(engine: &Engine, known: &mut [[u8; 8]]) -> bool {
    let (media, mut any) = (&engine.volume.media, false);
    for (lane, known) in (0..).zip(known) {
        let (address, before) =
            (finished_mark_address(engine.volume.layout.homes[0], lane), *known);
        media.read(address, known);
        if *known != before {
            media.flush(address, known.len(), Barrier::FinishedMark);
            any = true;
        }
    }
    any && media.fence(Barrier::FinishedMark).is_ok()
}
