//! Long work on a thread of its own, so that no request has to wait for it.

use std::collections::HashMap;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pmfs_core::{Errno, Result};
use serde::Serialize;

use super::protocol::{JobStatus, json};
use crate::adapter::Caller;

/// How often the work looks whether its owner is still there.
const INTERVAL: Duration = Duration::from_millis(100);
/// An owner that `/proc` does not show is taken for dead when it has not asked for this long.
const SILENCE: Duration = Duration::from_secs(10);

/// A thread that serves requests waits no longer than this for a job's stream.
const STREAM_PATIENCE: Duration = Duration::from_millis(20);

/// Takes the work's progress, and tells whether to go on.
pub type Report<'a> = &'a mut dyn FnMut(u64, u64) -> bool;

/// The jobs that run, by the threads of their owners.
#[derive(Default)]
pub struct Jobs(HashMap<u32, Job>);

/// What may run beside a job.
#[derive(Clone, Copy, PartialEq)]
pub enum Company {
    /// It goes over the devices, as only one job at a time does.
    NoOtherUpkeep,
    Any,
}

impl Jobs {
    /// `work` gets the job's end of its stream. `EBUSY` if the owner has a job, or one is in the way.
    pub fn start<R: Serialize>(
        &mut self,
        owner: Caller,
        company: Company,
        work: impl FnOnce(UnixStream, Report<'_>) -> Result<R> + Send + 'static,
    ) -> Result<()> {
        let clashes = |job: &Job| [job.company, company] == [Company::NoOtherUpkeep; 2];
        if !self.is_idle() && (self.0.contains_key(&owner.thread) || self.0.values().any(clashes)) {
            return Err(Errno(libc::EBUSY));
        }
        self.0.insert(
            owner.thread,
            Job::start(owner, company, work).map_err(|_| Errno(libc::EAGAIN))?,
        );
        Ok(())
    }

    /// Ends the jobs whose owners have gone, and tells whether that were all.
    pub fn is_idle(&mut self) -> bool {
        self.0.retain(|_, job| !job.progress.is_abandoned());
        self.0.is_empty()
    }

    /// The JSON of a [`JobStatus`]. It gives the outcome once.
    pub fn poll(&mut self, owner: Caller) -> Result<Vec<u8>> {
        let job = self.of(owner)?;
        let Some(thread) = job.thread.take_if(|thread| thread.is_finished()) else {
            let (done, total) = self.progress(owner)?;
            return json(JobStatus::<()>::Running { done, total });
        };
        self.take(owner);
        thread.join().unwrap_or(Err(Errno(libc::EIO)))
    }

    pub fn progress(&mut self, owner: Caller) -> Result<(u64, u64)> {
        self.of(owner)
            .map(|job| (job.progress.done.load(Relaxed), job.progress.total.load(Relaxed)))
    }

    pub fn stream(&mut self, owner: Caller) -> Result<Arc<UnixStream>> {
        self.of(owner).map(|job| Arc::clone(&job.stream))
    }

    pub fn take(&mut self, owner: Caller) -> Option<Job> {
        self.0.remove(&owner.thread)
    }

    fn of(&mut self, caller: Caller) -> Result<&mut Job> {
        let job = self.0.get_mut(&caller.thread).ok_or(Errno(libc::ESRCH))?;
        *job.progress.asked_at.lock() = Instant::now();
        Ok(job)
    }
}

/// Dropping it cancels the work and waits for it to stop. The death of its owner cancels it too.
pub struct Job {
    progress: Arc<Progress>,
    company: Company,
    stream: Arc<UnixStream>,
    thread: Option<JoinHandle<Result<Vec<u8>>>>,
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
    fn start<R: Serialize>(
        owner: Caller,
        company: Company,
        work: impl FnOnce(UnixStream, Report<'_>) -> Result<R> + Send + 'static,
    ) -> std::io::Result<Self> {
        let (stream, far_end) = UnixStream::pair()?;
        stream.set_read_timeout(Some(STREAM_PATIENCE))?;
        stream.set_write_timeout(Some(STREAM_PATIENCE))?;
        let (done, total, cancelled) = Default::default();
        let progress =
            Arc::new(Progress { owner, asked_at: Instant::now().into(), done, total, cancelled });
        let shared = Arc::clone(&progress);
        let run = move || {
            let mut looked_at = Instant::now();
            let report = work(far_end, &mut |done, total| {
                if looked_at.elapsed() > INTERVAL {
                    looked_at = Instant::now();
                    shared.cancelled.fetch_or(shared.is_abandoned(), Relaxed);
                }
                shared.total.store(total, Relaxed);
                shared.done.store(done, Relaxed);
                !shared.cancelled.load(Relaxed)
            })?;
            json(JobStatus::Finished(report))
        };
        let thread = Some(thread::Builder::new().name("pmfs-job".into()).spawn(run)?);
        Ok(Self { progress, company, stream: stream.into(), thread })
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.progress.cancelled.store(true, Relaxed);
        let _ = self.stream.shutdown(Shutdown::Both);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
