//! The daemon's end of the control channel. A caller is a thread, which finishes one call before the next.

use std::collections::{HashMap, VecDeque};
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use parking_lot::Mutex;
use pmfs::server::ledger::ticket;
use pmfs_core::{Errno, Escaped, Identity, Info, Node, Pool, PoolError, Result};
use serde::Serialize;

use super::job::{Company, Jobs, Report};
use super::protocol::{
    CALL, FRAME, MORE, PULL, PUSH, Refusal, Remount, Request, ServerStatus, json,
};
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
    jobs: Mutex<Jobs>,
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
            jobs: Mutex::default(),
        }
    }

    /// Whether the answer has to wait until the kernel has written mapped stores back.
    pub fn waits_for_requests(command: u32, input: &[u8]) -> bool {
        let request = || serde_json::from_slice(input);
        command == CALL && matches!(request(), Ok(Request::CreateSnapshot(_) | Request::Remount(_)))
    }

    /// Returns the next frame of the answer.
    pub fn ioctl(&self, caller: Caller, command: u32, input: &[u8]) -> Result<Vec<u8>> {
        let mut answer = match command {
            CALL => {
                let request: Request =
                    serde_json::from_slice(input).map_err(|_| Errno(libc::EINVAL))?;
                let member = self.admit(caller, &request)?;
                self.answer(caller, member, request)?.into()
            }
            PULL | PUSH if !self.is_operator(caller) => return Err(Errno(libc::EPERM)),
            PULL | PUSH => {
                let stream = self.jobs.lock().stream(caller)?;
                let moved = if command == PULL { pull(&stream) } else { push(&stream, input) };
                return moved.map_err(|error| Errno(error.raw_os_error().unwrap_or(libc::EINVAL)));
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

    fn is_operator(&self, caller: Caller) -> bool {
        caller.uid.is_some_and(|uid| uid == 0 || uid == self.owner)
    }

    /// Gives the caller's identity, if it has only a group's right to ask.
    fn admit(&self, caller: Caller, request: &Request) -> Result<Option<Identity>> {
        if request.is_public() || self.is_operator(caller) {
            return Ok(None);
        }
        let groups = if request.is_delegable() { self.pool.snapshot_groups()? } else { Vec::new() };
        let identity = caller.credentials().map(|credentials| credentials.identity);
        let member = identity.filter(|it| groups.iter().any(|&group| it.is_member(group)));
        member.map(Some).ok_or(Errno(libc::EPERM))
    }

    fn answer(
        &self,
        caller: Caller,
        member: Option<Identity>,
        request: Request,
    ) -> Result<Vec<u8>> {
        match request {
            Request::Info => json(self.info(caller)),
            Request::Space => json(self.pool.space()),
            Request::Usage => json(self.pool.usage()?),
            Request::Snapshots => json(self.pool.snapshots()),
            Request::CreateSnapshot(_) | Request::DeleteSnapshot(_)
                if ticket::outcome().is_some() =>
            {
                json(())
            }
            Request::CreateSnapshot(name) => {
                match member {
                    Some(member) => self.pool.create_snapshot_as(&name, &member)?,
                    None => self.pool.create_snapshot(&name)?,
                }
                log::info!("took snapshot {}", Escaped(&name));
                json(())
            }
            Request::DeleteSnapshot(name) => {
                match member {
                    Some(member) => self.pool.delete_snapshot_as(&name, &member)?,
                    None => self.pool.delete_snapshot(&name)?,
                }
                log::info!("deleted snapshot {}", Escaped(&name));
                json(())
            }
            Request::BytesFreedWith(chosen) => {
                let is_chosen =
                    |at: &usize| chosen.get(at / 64).is_some_and(|word| word >> (at % 64) & 1 == 1);
                let all = self.pool.snapshots();
                let names: Vec<_> =
                    (0..all.len()).filter(is_chosen).map(|at| &all[at].name[..]).collect();
                json(self.pool.bytes_freed_with(&names)?)
            }
            Request::SnapshotGroups => json(self.pool.snapshot_groups()?),
            Request::AllowSnapshots { group, is_allowed } => {
                json(self.pool.allow_snapshots(group, is_allowed)?)
            }
            Request::StartQuota { ino, bytes, files } => {
                self.start_job(caller, Company::Any, move |pool, _, report| {
                    pool.set_quota(Node::any(ino), bytes, files, &mut |done, all| {
                        _ = report(done, all)
                    })
                })
            }
            Request::RemoveQuota(ino) => json(self.pool.remove_quota(Node::any(ino))?),
            Request::ResumeToken => json(self.pool.resume_token()?),
            Request::StartDiff { old, new } => {
                self.back_up(caller, move |pool, _, report| pool.diff(&old, new.as_deref(), report))
            }
            Request::StartRestore { snapshot, path } => {
                self.back_up(caller, move |pool, _, report| {
                    pool.restore(&snapshot, path.as_bytes(), report)?;
                    log::info!("restored {} from {}", Escaped(path.as_bytes()), Escaped(&snapshot));
                    Ok(())
                })
            }
            Request::StartSend(options) => self.back_up(caller, move |pool, mut out, report| {
                pool.send(&options, &mut out, report)
            }),
            Request::StartReceive => self.back_up(caller, |pool, mut input, report| {
                let received = pool.receive(&mut input, report);
                received.inspect(|it| log::info!("received snapshot {}", Escaped(&it.snapshot)))
            }),
            Request::StartAbortingReceive => {
                self.back_up(caller, |pool, _, _| pool.abort_receive())
            }
            Request::StartScrub => {
                self.start_job(caller, Company::NoOtherUpkeep, |pool, _, report| pool.scrub(report))
            }
            Request::StartDefrag(top) => {
                self.start_job(caller, Company::NoOtherUpkeep, move |pool, _, report| {
                    pool.defrag(top.map(Node::any), report)
                })
            }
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
            Request::PollJob => self.jobs.lock().poll(caller),
            Request::JobProgress => json(self.jobs.lock().progress(caller)?),
            Request::CancelJob => {
                // Waiting for it to stop holds nobody else up.
                let cancelled = self.jobs.lock().take(caller);
                drop(cancelled);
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
        let mut jobs = self.jobs.lock();
        if !jobs.is_idle() {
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

    fn info(&self, caller: Caller) -> Info {
        let mut info = self.pool.info();
        let with_paths = self.is_operator(caller).then(|| info.quotas.clone());
        info.make_portable();
        Info { quotas: with_paths.unwrap_or(info.quotas), ..info }
    }

    fn start_job<R: Serialize>(
        &self,
        caller: Caller,
        company: Company,
        work: impl FnOnce(&Pool, UnixStream, Report<'_>) -> Result<R> + Send + 'static,
    ) -> Result<Vec<u8>> {
        let (mut jobs, pool) = (self.jobs.lock(), self.pool.clone());
        if self.status().is_restarting {
            return Err(Errno(libc::EBUSY));
        }
        json(jobs.start(caller, company, move |stream, report| work(&pool, stream, report))?)
    }

    fn back_up<R: Serialize>(
        &self,
        caller: Caller,
        work: impl FnOnce(&Pool, UnixStream, Report<'_>) -> Result<R, PoolError> + Send + 'static,
    ) -> Result<Vec<u8>> {
        self.start_job(caller, Company::Any, |pool, stream, report| {
            Ok(work(pool, stream, report).map_err(Refusal::from))
        })
    }

    fn change_devices<R: Serialize>(
        &self,
        caller: Caller,
        deed: &'static str,
        work: impl FnOnce(&Pool, Report<'_>) -> Result<R, PoolError> + Send + 'static,
    ) -> Result<Vec<u8>> {
        self.start_job(caller, Company::NoOtherUpkeep, move |pool, _, report| {
            let outcome = work(pool, report).inspect(|_| log::info!("the pool has {deed}"));
            Ok(outcome.map_err(Refusal::from))
        })
    }
}

fn pull(mut stream: &UnixStream) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; FRAME];
    let len = stream.read(&mut bytes)?;
    bytes.truncate(len);
    Ok(bytes)
}

/// A socket takes so few bytes all at once, or not at all.
fn push(mut stream: &UnixStream, frame: &[u8]) -> io::Result<Vec<u8>> {
    let counted = |(len, rest): (&[u8; 2], _)| <[u8]>::get(rest, ..u16::from_le_bytes(*len).into());
    match frame.split_first_chunk().and_then(counted).ok_or(io::ErrorKind::InvalidInput)? {
        [] => stream.shutdown(Shutdown::Write)?,
        bytes => stream.write_all(bytes)?,
    }
    Ok(Vec::new())
}
