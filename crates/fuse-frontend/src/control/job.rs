//! Long work on a thread of its own, so that no request has to wait for it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pmfs_core::{Errno, Result};
use serde::Serialize;
use serde_json::Value;

use super::protocol::JobStatus;
use crate::adapter::Caller;

/// How often the work looks whether its owner is still there.
const INTERVAL: Duration = Duration::from_millis(100);
/// An owner that `/proc` does not show is taken for dead when it has not asked for this long.
const SILENCE: Duration = Duration::from_secs(10);

/// Dropping it cancels the work and waits for it to stop. The death of its owner cancels it too.
pub struct Job {
    progress: Arc<Progress>,
    thread: Option<JoinHandle<Result<Value>>>,
}

struct Progress {
    owner: Caller,
    asked_at: Mutex<Instant>,
    done: AtomicU64,
    total: AtomicU64,
    cancelled: AtomicBool,
}

impl Progress {
    fn is_abandoned(&self) -> bool {
        self.owner.has_exited()
            || self.owner.thread == 0 && self.asked_at.lock().elapsed() > SILENCE
    }
}

impl Job {
    pub fn belongs_to(&self, caller: Caller) -> bool {
        self.progress.owner.thread == caller.thread
    }

    pub fn is_abandoned(&self) -> bool {
        self.progress.is_abandoned()
    }

    /// `work` gets a function that takes its progress, and tells whether to go on.
    pub fn start<R: Serialize>(
        name: &str,
        owner: Caller,
        work: impl FnOnce(&mut dyn FnMut(u64, u64) -> bool) -> Result<R> + Send + 'static,
    ) -> Result<Self> {
        let (done, total, cancelled) = Default::default();
        let progress =
            Arc::new(Progress { owner, asked_at: Instant::now().into(), done, total, cancelled });
        let shared = Arc::clone(&progress);
        let run = move || {
            let mut looked_at = Instant::now();
            let report = work(&mut |done, total| {
                if looked_at.elapsed() > INTERVAL {
                    looked_at = Instant::now();
                    shared.cancelled.fetch_or(shared.is_abandoned(), Relaxed);
                }
                shared.total.store(total, Relaxed);
                shared.done.store(done, Relaxed);
                !shared.cancelled.load(Relaxed)
            })?;
            serde_json::to_value(report).map_err(|_| Errno(libc::EIO))
        };
        let thread = thread::Builder::new().name(name.into()).spawn(run);
        Ok(Self { progress, thread: Some(thread.map_err(|_| Errno(libc::EAGAIN))?) })
    }

    /// Gives the outcome once.
    pub fn poll(&mut self) -> Result<JobStatus<Value>> {
        *self.progress.asked_at.lock() = Instant::now();
        match self.thread.take_if(|thread| thread.is_finished()) {
            Some(thread) => thread.join().unwrap_or(Err(Errno(libc::EIO))).map(JobStatus::Finished),
            None => Ok(JobStatus::Running {
                done: self.progress.done.load(Relaxed),
                total: self.progress.total.load(Relaxed),
            }),
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.progress.cancelled.store(true, Relaxed);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
