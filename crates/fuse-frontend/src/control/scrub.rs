//! A scrub on a thread of its own, so that no request has to wait for it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};

use pmfs_core::{Errno, Pool, Result, ScrubReport};

use super::protocol::ScrubStatus;

/// Dropping it cancels the scrub and waits for it to stop.
pub struct Scrub {
    progress: Arc<Progress>,
    thread: Option<JoinHandle<Result<ScrubReport>>>,
}

#[derive(Default)]
struct Progress {
    done: AtomicU64,
    total: AtomicU64,
    cancelled: AtomicBool,
}

impl Scrub {
    pub fn start(pool: Pool) -> Result<Self> {
        let progress = Arc::new(Progress::default());
        let shared = Arc::clone(&progress);
        let run = move || {
            pool.scrub(&mut |done, total| {
                shared.total.store(total, Relaxed);
                shared.done.store(done, Relaxed);
                !shared.cancelled.load(Relaxed)
            })
        };
        let thread = thread::Builder::new().name("pmfs-scrub".into()).spawn(run);
        Ok(Self { progress, thread: Some(thread.map_err(|_| Errno(libc::EAGAIN))?) })
    }

    /// Gives the outcome once.
    pub fn poll(&mut self) -> Result<ScrubStatus> {
        match self.thread.take_if(|thread| thread.is_finished()) {
            Some(thread) => {
                thread.join().unwrap_or(Err(Errno(libc::EIO))).map(ScrubStatus::Finished)
            }
            None => Ok(ScrubStatus::Running {
                done: self.progress.done.load(Relaxed),
                total: self.progress.total.load(Relaxed),
            }),
        }
    }
}

impl Drop for Scrub {
    fn drop(&mut self) {
        self.progress.cancelled.store(true, Relaxed);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
