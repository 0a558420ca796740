//! The daemon's end of the control channel. A caller is one open handle on the root directory.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use pmfs_core::{Errno, Escaped, Info, Node, Pool, Result};
use serde::Serialize;

use super::job::Job;
use super::protocol::{CALL, FRAME, JobStatus, MORE, Remount, Request};
use crate::adapter::{AccessTimes, MappedStores};

pub struct Server {
    pool: Pool,
    mapped: Arc<MappedStores>,
    atime: Arc<AccessTimes>,
    owner: u32,
    /// What each caller has yet to fetch of its last answer.
    unread: Mutex<HashMap<u64, VecDeque<u8>>>,
    /// The one job, and the caller that it belongs to.
    job: Mutex<Option<(u64, Job)>>,
}

impl Server {
    pub fn new(pool: Pool, mapped: Arc<MappedStores>, atime: Arc<AccessTimes>) -> Self {
        let owner = nix::unistd::geteuid().as_raw();
        Self { pool, mapped, atime, owner, unread: Mutex::default(), job: Mutex::default() }
    }

    /// Whether the answer has to wait until the kernel has written mapped stores back.
    pub fn waits_for_requests(command: u32, input: &[u8]) -> bool {
        let request = || serde_json::from_slice(input);
        command == CALL && matches!(request(), Ok(Request::CreateSnapshot(_) | Request::Remount(_)))
    }

    /// Returns the next frame of the answer.
    pub fn ioctl(
        &self,
        caller: u64,
        uid: Option<u32>,
        command: u32,
        input: &[u8],
    ) -> Result<Vec<u8>> {
        let mut answer = match command {
            CALL => {
                let request: Request =
                    serde_json::from_slice(input).map_err(|_| Errno(libc::EINVAL))?;
                if !request.is_public() && uid != Some(0) && uid != Some(self.owner) {
                    return Err(Errno(libc::EPERM));
                }
                self.answer(caller, request)?.into()
            }
            MORE => self.unread.lock().remove(&caller).unwrap_or_default(),
            _ => return Err(Errno(libc::ENOTTY)),
        };
        let frame = answer.drain(..FRAME.min(answer.len())).collect();
        if !answer.is_empty() {
            self.unread.lock().insert(caller, answer);
        }
        Ok(frame)
    }

    pub fn hang_up(&self, caller: u64) {
        self.unread.lock().remove(&caller);
        self.cancel_job(caller);
    }

    fn answer(&self, caller: u64, request: Request) -> Result<Vec<u8>> {
        match request {
            Request::Info => json(self.info()),
            Request::Space => json(self.pool.space()),
            Request::Usage => json(self.pool.usage()?),
            Request::Snapshots => json(self.pool.snapshots()),
            Request::CreateSnapshot(name) => {
                self.pool.create_snapshot(&name)?;
                log::info!("took snapshot {}", Escaped(&name));
                json(())
            }
            Request::DeleteSnapshot(name) => {
                self.pool.delete_snapshot(&name)?;
                log::info!("deleted snapshot {}", Escaped(&name));
                json(())
            }
            Request::StartScrub => self.start_job(caller, |pool| {
                Job::start("pmfs-scrub", move |progress| pool.scrub(progress))
            }),
            Request::StartDefrag(top) => self.start_job(caller, |pool| {
                Job::start("pmfs-defrag", move |progress| pool.defrag(top.map(Node::any), progress))
            }),
            Request::PollJob => json(self.poll_job(caller)?),
            Request::CancelJob => {
                self.cancel_job(caller);
                json(())
            }
            Request::Remount(remount) => json(self.remount(&remount)?),
        }
    }

    fn remount(&self, remount: &Remount) -> Result<()> {
        if remount.read_only {
            self.mapped.wait_for_releases();
        }
        self.pool.set_read_only(remount.read_only)?;
        self.atime.remount(remount.flags());
        Ok(())
    }

    /// JSON holds only UTF-8, and these paths are only for people to read.
    fn info(&self) -> Info {
        let mut info = self.pool.info();
        for path in info.members.iter_mut().filter_map(|member| member.path.as_mut()) {
            *path = path.to_string_lossy().into_owned().into();
        }
        info
    }

    fn start_job(&self, caller: u64, start: impl FnOnce(Pool) -> Result<Job>) -> Result<Vec<u8>> {
        let mut running = self.job.lock();
        if running.is_some() {
            return Err(Errno(libc::EBUSY));
        }
        *running = Some((caller, start(self.pool.clone())?));
        json(())
    }

    fn poll_job(&self, caller: u64) -> Result<JobStatus<serde_json::Value>> {
        let mut running = self.job.lock();
        let status = match &mut *running {
            Some((owner, job)) if *owner == caller => job.poll(),
            _ => return Err(Errno(libc::ESRCH)),
        };
        if !matches!(status, Ok(JobStatus::Running { .. })) {
            *running = None;
        }
        status
    }

    fn cancel_job(&self, caller: u64) {
        let cancelled = self.job.lock().take_if(|(owner, _)| *owner == caller);
        drop(cancelled);
    }
}

fn json(value: impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(&value).map_err(|_| Errno(libc::EIO))
}
