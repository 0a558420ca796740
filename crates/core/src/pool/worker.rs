//! The pool's background threads.

use crate::engine::Engine;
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
        if engine.flush_marks(&mut marks) {
            last_change = Instant::now();
            crate::os::register_for_barrier();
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
