//! The daemon's end of the control channel. A caller is a thread, which finishes one call before the next.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use pmfs::server::ledger::ticket;
use pmfs_core::{Errno, Escaped, Info, Node, Pool, PoolError, Result};
use serde::Serialize;

use super::job::Job;
use super::protocol::{CALL, FRAME, JobStatus, MORE, Remount, Request, ServerStatus};
use crate::adapter::{AccessTimes, Caller, MappedStores};
use crate::mount::Succession;
use crate::view::Invalidator;

/// Callers that die in the middle of an answer leave no more than so many behind.
const MAX_UNREAD: usize = 256;

pub struct Server {
    pool: Pool,
    mapped: Arc<MappedStores>,
    atime: Arc<AccessTimes>,
    invalidator: Arc<Invalidator>,
    succession: Option<Succession>,
    owner: u32,
    /// What each caller has yet to fetch of its last answer.
    unread: Mutex<HashMap<Caller, VecDeque<u8>>>,
    job: Mutex<Option<Job>>,
}

impl Server {
    pub fn new(
        pool: Pool,
        mapped: Arc<MappedStores>,
        atime: Arc<AccessTimes>,
        invalidator: Arc<Invalidator>,
        succession: Option<Succession>,
    ) -> Self {
        let owner = nix::unistd::geteuid().as_raw();
        Self {
            pool,
            mapped,
            atime,
            invalidator,
            succession,
            owner,
            unread: Mutex::default(),
            job: Mutex::default(),
        }
    }

    /// Whether the answer has to wait until the kernel has written mapped stores back.
    pub fn waits_for_requests(command: u32, input: &[u8]) -> bool {
        let request = || serde_json::from_slice(input);
        command == CALL && matches!(request(), Ok(Request::CreateSnapshot(_) | Request::Remount(_)))
    }

    /// Returns the next frame of the answer.
    pub fn ioctl(&self, caller: Caller, command: u32, input: &[u8]) -> Result<Vec<u8>> {
        let uid = caller.uid;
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
            let mut unread = self.unread.lock();
            if unread.len() == MAX_UNREAD {
                unread.clear();
            }
            unread.insert(caller, answer);
        }
        Ok(frame)
    }

    fn answer(&self, caller: Caller, request: Request) -> Result<Vec<u8>> {
        match request {
            Request::Info => json(self.info()),
            Request::Space => json(self.pool.space()),
            Request::Usage => json(self.pool.usage()?),
            Request::Snapshots => json(self.pool.snapshots()),
            Request::CreateSnapshot(_) | Request::DeleteSnapshot(_)
                if ticket::outcome().is_some() =>
            {
                json(())
            }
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
            Request::StartScrub => self.start_job(|pool| {
                Job::start("pmfs-scrub", caller, move |progress| pool.scrub(progress))
            }),
            Request::StartDefrag(top) => self.start_job(|pool| {
                Job::start("pmfs-defrag", caller, move |progress| {
                    pool.defrag(top.map(Node::any), progress)
                })
            }),
            Request::StartGrow(_) | Request::StartReplace(_) if !caller.sees_the_same_files() => {
                Err(Errno(libc::EXDEV))
            }
            Request::StartGrow(grow) => {
                self.change_devices(caller, "grown", move |pool, _| pool.grow(&grow.into()))
            }
            Request::StartReplace(replace) => {
                self.change_devices(caller, "replaced a member", move |pool, progress| {
                    pool.replace_member(&replace.into(), progress)
                })
            }
            Request::StartRemirror => {
                self.change_devices(caller, "been remirrored", Pool::remirror)
            }
            Request::PollJob => json(self.poll_job(caller)?),
            Request::CancelJob => {
                self.cancel_job(caller);
                json(())
            }
            Request::Remount(remount) => json(self.remount(&remount)?),
            Request::Server => json(self.status()),
            Request::Restart => json(self.restart()?),
        }
    }

    fn status(&self) -> ServerStatus {
        let succession = self.succession.as_ref();
        succession.map_or_else(ServerStatus::of_this_process, |it| it.restarts.status())
    }

    fn restart(&self) -> Result<()> {
        let succession = self.succession.as_ref().ok_or(Errno(libc::EOPNOTSUPP))?;
        let mut running = self.job.lock();
        if running.take_if(|job| job.is_abandoned()).is_none() && running.is_some() {
            return Err(Errno(libc::EBUSY));
        }
        succession.restarts.request();
        Ok(())
    }

    fn remount(&self, remount: &Remount) -> Result<()> {
        if remount.read_only {
            self.mapped.wait_for_releases();
        }
        self.pool.set_read_only(remount.read_only)?;
        if let Some(succession) = &self.succession {
            succession.keep_flags(remount.flags())?;
        }
        self.atime.remount(remount.flags());
        self.invalidator.drop_listings();
        Ok(())
    }

    fn info(&self) -> Info {
        let mut info = self.pool.info();
        info.make_portable();
        info
    }

    fn start_job(&self, start: impl FnOnce(Pool) -> Result<Job>) -> Result<Vec<u8>> {
        let mut running = self.job.lock();
        drop(running.take_if(|job| job.is_abandoned()));
        if running.is_some() || self.status().is_restarting {
            return Err(Errno(libc::EBUSY));
        }
        *running = Some(start(self.pool.clone())?);
        json(())
    }

    fn change_devices<R: Serialize>(
        &self,
        caller: Caller,
        deed: &'static str,
        work: impl FnOnce(&Pool, &mut dyn FnMut(u64, u64) -> bool) -> Result<R, PoolError>
        + Send
        + 'static,
    ) -> Result<Vec<u8>> {
        self.start_job(|pool| {
            Job::start("pmfs-devices", caller, move |progress| {
                let outcome = work(&pool, progress).inspect(|_| log::info!("the pool has {deed}"));
                Ok(outcome.map_err(|error| error.to_string()))
            })
        })
    }

    fn poll_job(&self, caller: Caller) -> Result<JobStatus<serde_json::Value>> {
        let mut running = self.job.lock();
        let status = match &mut *running {
            Some(job) if job.belongs_to(caller) => job.poll(),
            _ => return Err(Errno(libc::ESRCH)),
        };
        if !matches!(status, Ok(JobStatus::Running { .. })) {
            *running = None;
        }
        status
    }

    fn cancel_job(&self, caller: Caller) {
        let cancelled = self.job.lock().take_if(|job| job.belongs_to(caller));
        drop(cancelled);
    }
}

fn json(value: impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(&value).map_err(|_| Errno(libc::EIO))
}
