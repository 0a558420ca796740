//! The background jobs. Each has a thread, and none waits for an inode, so none can hold up another.

use super::{Engine, clean, retire, write_back};
use crate::os;
use crate::sync::Bell;
use crate::volume::NO_MARKS;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{Builder, JoinHandle};
use std::time::{Duration, Instant};

/// How long a finished mark may stay in the cache.
const TICK: Duration = Duration::from_millis(10);
/// After a second without an operation, the ticks slow down by this factor.
const IDLE_SLOWDOWN: u32 = 5;
const SECOND: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Jobs {
    shift: Arc<Shift>,
    threads: Vec<JoinHandle<()>>,
    prefault: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Shift {
    is_over: AtomicBool,
    bell: Bell,
}

impl Shift {
    fn goes_on(&self) -> bool {
        !self.is_over.load(Relaxed)
    }
}

impl Jobs {
    pub fn start(&mut self, engine: &Arc<Engine>) -> io::Result<()> {
        let spawn = |name: &str, job: fn(&Engine, &Shift)| {
            let (engine, shift) = (engine.clone(), self.shift.clone());
            Builder::new().name(name.into()).spawn(move || job(&engine, &shift))
        };
        self.prefault = Some(spawn("pmfs-prefault", prefault)?);
        self.threads.push(spawn("pmfs-marks", flush_marks)?);
        self.threads.push(spawn("pmfs-cleaner", clean_logs)?);
        if engine.fs.buffer().is_some() {
            self.threads.push(spawn("pmfs-write-back", drain_buffer)?);
        }
        Ok(())
    }

    pub fn wait_for_prefault(&mut self) {
        _ = self.prefault.take().map(JoinHandle::join);
    }

    pub fn stop(&mut self, engine: &Engine) {
        self.shift.is_over.store(true, Relaxed);
        self.shift.bell.ring();
        engine.queue.bell().ring();
        engine.fs.buffer().inspect(|buffer| buffer.bell().ring());
        self.threads.drain(..).for_each(|thread| _ = thread.join());
        self.wait_for_prefault();
    }
}

fn prefault(engine: &Engine, shift: &Shift) {
    engine.volume().media.prefault(|| shift.goes_on());
}

fn flush_marks(engine: &Engine, shift: &Shift) {
    let (mut marks, mut last_change) = (NO_MARKS, Instant::now());
    while shift.goes_on() {
        if engine.volume().flush_marks(&mut marks) {
            last_change = Instant::now();
            os::register_for_barrier();
        }
        // Writers leave this to the tick, since it would cost them more than most logs waste.
        if engine.queue.has_work() {
            engine.queue.bell().ring();
        }
        shift.bell.wait(if last_change.elapsed() < SECOND { TICK } else { TICK * IDLE_SLOWDOWN });
    }
}

fn clean_logs(engine: &Engine, shift: &Shift) {
    while shift.goes_on() {
        engine.queue.bell().wait(SECOND);
        retire::retire_losses(engine);
        clean::clean_due(engine, || shift.goes_on());
    }
}

fn drain_buffer(engine: &Engine, shift: &Shift) {
    while let Some(buffer) = engine.fs.buffer().filter(|_| shift.goes_on()) {
        write_back::tend(engine, buffer);
        buffer.bell().wait(SECOND);
    }
}
