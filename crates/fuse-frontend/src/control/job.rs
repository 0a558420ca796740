//! Long work on a thread of its own, so that no request has to wait for it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};

use pmfs_core::{Errno, Result};
use serde::Serialize;
use serde_json::Value;

use super::protocol::JobStatus;

/// Dropping it cancels the work and waits for it to stop.
pub struct Job {
    progress: Arc<Progress>,
    thread: Option<JoinHandle<Result<Value>>>,
}

#[derive(Default)]
struct Progress {
    done: AtomicU64,
    total: AtomicU64,
    cancelled: AtomicBool,
}

impl Job {
    /// `work` gets a function that takes its progress, and tells whether to go on.
    pub fn start<R: Serialize>(
        name: &str,
        work: impl FnOnce(&mut dyn FnMut(u64, u64) -> bool) -> Result<R> + Send + 'static,
    ) -> Result<Self> {
        let progress = Arc::new(Progress::default());
        let shared = Arc::clone(&progress);
        let run = move || {
            let report = work(&mut |done, total| {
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
