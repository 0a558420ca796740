//! The daemon's end of the control channel. A caller is one open handle on the root directory.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use pmfs_core::{Errno, Escaped, Info, Pool, Result};
use serde::Serialize;

use super::protocol::{CALL, FRAME, MORE, Remount, Request, ScrubStatus};
use super::scrub::Scrub;
use crate::adapter::{AccessTimes, MappedStores};

pub struct Server {
    pool: Pool,
    mapped: Arc<MappedStores>,
    atime: Arc<AccessTimes>,
    owner: u32,
    /// What each caller has yet to fetch of its last answer.
    unread: Mutex<HashMap<u64, VecDeque<u8>>>,
    /// The one scrub, and the caller that it belongs to.
    scrub: Mutex<Option<(u64, Scrub)>>,
}

impl Server {
    pub fn new(pool: Pool, mapped: Arc<MappedStores>, atime: Arc<AccessTimes>) -> Self {
        let owner = nix::unistd::geteuid().as_raw();
        Self { pool, mapped, atime, owner, unread: Mutex::default(), scrub: Mutex::default() }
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
        self.cancel_scrub(caller);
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
            Request::StartScrub => json(self.start_scrub(caller)?),
            Request::PollScrub => json(self.poll_scrub(caller)?),
            Request::CancelScrub => {
                self.cancel_scrub(caller);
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

    fn start_scrub(&self, caller: u64) -> Result<()> {
        let mut running = self.scrub.lock();
        if running.is_some() {
            return Err(Errno(libc::EBUSY));
        }
        *running = Some((caller, Scrub::start(self.pool.clone())?));
        Ok(())
    }

    fn poll_scrub(&self, caller: u64) -> Result<ScrubStatus> {
        let mut running = self.scrub.lock();
        let status = match &mut *running {
            Some((owner, scrub)) if *owner == caller => scrub.poll(),
            _ => return Err(Errno(libc::ESRCH)),
        };
        if !matches!(status, Ok(ScrubStatus::Running { .. })) {
            *running = None;
        }
        status
    }

    fn cancel_scrub(&self, caller: u64) {
        let cancelled = self.scrub.lock().take_if(|(owner, _)| *owner == caller);
        drop(cancelled);
    }
}

fn json(value: impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(&value).map_err(|_| Errno(libc::EIO))
}
