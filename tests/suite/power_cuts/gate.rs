//! A tap that holds one thread at a fence while another runs.

use std::panic::resume_unwind;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};
use std::time::Duration;

use pmfs_core::{Barrier, OpenOptions, Pool, Tap};
use pmfs_sim::Recording;

use crate::harness::rig::Context;

/// Where a thread is held, and for how long.
#[derive(Clone, Copy, Debug)]
pub struct Hold {
    /// The fences that it passes first.
    pub after: usize,
    /// How long it waits for the other thread, which may be waiting for it.
    pub patience: Duration,
    /// Breaks a rule of the hardware: the thread goes on, and others see it unlock, while its fence
    /// takes effect only once the other thread has finished.
    pub is_overtaken: bool,
}

/// What the other thread came to.
pub struct Visit<T> {
    pub outcome: T,
    /// It finished while the first thread was held.
    pub was_in_time: bool,
}

#[derive(Debug)]
pub struct Gate {
    recorder: Arc<dyn Tap>,
    armed: Mutex<Option<Armed>>,
    passage: Mutex<Option<Passage>>,
}

#[derive(Debug)]
struct Armed {
    thread: ThreadId,
    hold: Hold,
    start: Sender<()>,
    finished: Receiver<()>,
}

/// How the held thread left the gate.
#[derive(Debug)]
struct Passage {
    why: Barrier,
    was_in_time: bool,
}

impl Gate {
    /// Opens the pool behind a gate. With the real clock, a thread keeps to one lane.
    pub fn open(run: &Recording) -> Result<(Arc<Gate>, Pool), String> {
        let gate = Arc::new(Gate { recorder: run.tap(), armed: None.into(), passage: None.into() });
        let options = OpenOptions { tap: Some(gate.clone()), ..run.open_options() };
        let pool = Pool::open(run.devices(), &options).context("open")?;
        Ok((gate, pool))
    }

    /// Does `work`, and starts `visit` on another thread just before one of its fences takes effect.
    /// Gives `None` if `work` has too few fences.
    pub fn overlap<T: Send>(
        &self,
        hold: Hold,
        work: impl FnOnce() -> Result<(), String>,
        visit: impl FnOnce() -> Result<T, String> + Send,
    ) -> Result<Option<Visit<T>>, String> {
        let (start, started) = mpsc::channel();
        let (finish, finished) = mpsc::channel();
        let thread = thread::current().id();
        *self.armed.lock().unwrap() = Some(Armed { thread, hold, start, finished });
        let visited = thread::scope(|scope| {
            let visitor = scope.spawn(move || {
                started.recv().ok()?;
                let outcome = visit();
                _ = finish.send(());
                Some(outcome)
            });
            let worked = pmfs_sim::catch_panic(work);
            // This ends a visitor that was never started.
            *self.armed.lock().unwrap() = None;
            let visited = visitor.join().unwrap_or_else(|panic| resume_unwind(panic));
            worked.and(visited.transpose())
        })?;
        let passage = self.passage.lock().unwrap().take();
        let Some((outcome, passage)) = visited.zip(passage) else { return Ok(None) };
        if hold.is_overtaken {
            self.recorder.fence(passage.why);
        }
        Ok(Some(Visit { outcome, was_in_time: passage.was_in_time }))
    }

    /// Counts a fence of this thread, and disarms the gate if it is the one to hold it at.
    fn trip(&self) -> Option<Armed> {
        let mut armed = self.armed.lock().unwrap();
        let mine = armed.as_mut().filter(|armed| armed.thread == thread::current().id())?;
        if mine.hold.after > 0 {
            mine.hold.after -= 1;
            return None;
        }
        armed.take()
    }
}

impl Tap for Gate {
    fn store(&self, device: usize, offset: u64, bytes: &[u8], cached: bool) {
        self.recorder.store(device, offset, bytes, cached);
    }

    fn flush(&self, device: usize, offset: u64, len: usize, why: Barrier) {
        self.recorder.flush(device, offset, len, why);
    }

    fn fence(&self, why: Barrier) {
        let Some(armed) = self.trip() else { return self.recorder.fence(why) };
        armed.start.send(()).unwrap();
        let was_in_time = armed.finished.recv_timeout(armed.hold.patience).is_ok();
        *self.passage.lock().unwrap() = Some(Passage { why, was_in_time });
        if !armed.hold.is_overtaken {
            self.recorder.fence(why);
        }
    }
}
