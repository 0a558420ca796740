//! The caller's end of the control channel.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use nix::mount::MsFlags;
use pmfs_core::{DefragReport, Escaped, Info, Node, ScrubReport, SnapshotInfo, Space, Usage};
use pmfs_core::{Device, Growth, RemirrorReport, ReplaceReport, Replacement};
use serde::de::DeserializeOwned;

use super::protocol::{CALL, FRAME, JobStatus, MORE, Remount, Request, ServerStatus};
use crate::mount::table;

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// Each of the server's threads can stop only after a request, so a restart waits for these.
const RESTART_POLL_INTERVAL: Duration = Duration::from_micros(200);

/// A connection to whoever serves a mount.
///
/// Any user may ask for [`info`](Self::info), [`space`](Self::space), [`server`](Self::server) and
/// [`snapshots`](Self::snapshots). The rest fails with `EPERM` unless the caller is root or the
/// user who mounted the pool. Errors carry the errno that the pool gave.
#[derive(Debug)]
pub struct Control {
    root: File,
    /// An answer may take several ioctls, which must not mix with another thread's.
    turn: parking_lot::Mutex<()>,
}

impl Control {
    /// Connects to the mount at `mount_point`; `InvalidInput` if no pool is mounted just there.
    pub fn open(mount_point: impl AsRef<Path>) -> io::Result<Self> {
        let path = mount_point.as_ref();
        let root = File::options().read(true).custom_flags(libc::O_DIRECTORY).open(path)?;
        let metadata = root.metadata()?;
        let is_pmfs = table::read()?.iter().any(|m| m.device == metadata.dev() && m.is_pmfs());
        if !is_pmfs || metadata.ino() != Node::ROOT.ino {
            let path = Escaped(path.as_os_str().as_bytes());
            let message = format!(
                "{path} is not where a pmfs pool is mounted; \"findmnt -t fuse.pmfs\" lists the mounts"
            );
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        Ok(Self { root, turn: Default::default() })
    }

    /// The pool's identity, members, durability and counters.
    pub fn info(&self) -> io::Result<Info> {
        self.call(&Request::Info)
    }

    /// The process that serves the mount; `EINVAL` if that is of the first release.
    pub fn server(&self) -> io::Result<ServerStatus> {
        self.call(&Request::Server)
    }

    /// Hands the mount to the installed `pmfs-fuse`, and returns once that serves it. After an error
    /// the mount is served as before.
    ///
    /// `EBUSY` while a job such as a scrub runs, and `EOPNOTSUPP` if a program serves its own pool.
    pub fn restart(&self) -> io::Result<ServerStatus> {
        self.call::<()>(&Request::Restart)?;
        loop {
            match self.server()? {
                ServerStatus { is_restarting: true, .. } => {
                    std::thread::sleep(RESTART_POLL_INTERVAL)
                }
                ServerStatus { failure: Some(reason), .. } => return Err(io::Error::other(reason)),
                status => return Ok(status),
            }
        }
    }

    /// Total and free space.
    pub fn space(&self) -> io::Result<Space> {
        self.call(&Request::Space)
    }

    /// Space by use. Walks every inode.
    pub fn usage(&self) -> io::Result<Usage> {
        self.call(&Request::Usage)
    }

    /// The snapshots, oldest first.
    pub fn snapshots(&self) -> io::Result<Vec<SnapshotInfo>> {
        self.call(&Request::Snapshots)
    }

    /// Takes a snapshot, which appears at once under `.snapshots`.
    pub fn create_snapshot(&self, name: &[u8]) -> io::Result<()> {
        self.call(&Request::CreateSnapshot(name.to_vec()))
    }

    /// Deletes a snapshot.
    pub fn delete_snapshot(&self, name: &[u8]) -> io::Result<()> {
        self.call(&Request::DeleteSnapshot(name.to_vec()))
    }

    /// Verifies and repairs the whole pool; `EBUSY` while it is scrubbed or defragmented.
    ///
    /// `progress(done_bytes, total_bytes)` returns false to cancel, which gives `ECANCELED`. The
    /// scrub is also cancelled if this process dies.
    pub fn scrub(&self, progress: &mut dyn FnMut(u64, u64) -> bool) -> io::Result<ScrubReport> {
        self.run_job(&Request::StartScrub, progress)
    }

    /// Makes the files at and below `top` contiguous; or, without one, the free space. It excludes
    /// a scrub, and is cancelled like one.
    pub fn defrag(
        &self,
        top: Option<Node>,
        progress: &mut dyn FnMut(u64, u64) -> bool,
    ) -> io::Result<DefragReport> {
        self.run_job(&Request::StartDefrag(top.map(|top| top.ino)), progress)
    }

    /// Lengthens members, or adds some. Like the next two, it excludes every other job.
    pub fn grow(&self, growth: &Growth) -> io::Result<()> {
        growth.add.iter().try_for_each(|device| self.require_outside(device))?;
        self.change_devices(&Request::StartGrow(growth.try_into()?), &mut |_, _| true)
    }

    /// Moves a member to another device. It is cancelled like a scrub.
    pub fn replace(
        &self,
        replacement: &Replacement,
        progress: &mut dyn FnMut(u64, u64) -> bool,
    ) -> io::Result<ReplaceReport> {
        self.require_outside(&replacement.new)?;
        self.change_devices(&Request::StartReplace(replacement.try_into()?), progress)
    }

    /// Moves second copies off the devices that have the first.
    pub fn remirror(
        &self,
        progress: &mut dyn FnMut(u64, u64) -> bool,
    ) -> io::Result<RemirrorReport> {
        self.change_devices(&Request::StartRemirror, progress)
    }

    fn require_outside(&self, device: &Device) -> io::Result<()> {
        let Device::Path(path) = device else { return Ok(()) };
        let nearest = std::path::absolute(path)?.ancestors().find_map(|it| it.metadata().ok());
        if nearest.map(|found| found.dev()) == Some(self.root.metadata()?.dev()) {
            let message = format!("{device} lies in the pool itself; choose a place outside it");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        Ok(())
    }

    fn change_devices<R: DeserializeOwned>(
        &self,
        start: &Request,
        progress: &mut dyn FnMut(u64, u64) -> bool,
    ) -> io::Result<R> {
        let explain = |error: io::Error| {
            let reason = match error.raw_os_error() {
                Some(libc::EBUSY) => "the mount is busy with another job, such as a scrub",
                Some(libc::EINVAL) => "the mount's server is too old for that; mount again",
                Some(libc::EXDEV) => {
                    "the mount's server may see other files under these paths; run this outside \
                     any container or chroot, where the pool was mounted"
                }
                _ => return error,
            };
            io::Error::new(error.kind(), reason)
        };
        self.run_job::<Result<R, String>>(start, progress)
            .map_err(explain)?
            .map_err(io::Error::other)
    }

    fn run_job<R: DeserializeOwned>(
        &self,
        start: &Request,
        progress: &mut dyn FnMut(u64, u64) -> bool,
    ) -> io::Result<R> {
        self.call::<()>(start)?;
        loop {
            let status = self.call(&Request::PollJob).map_err(|error| match error.raw_os_error() {
                Some(libc::ESRCH) => io::Error::other("the mount's server has died meanwhile"),
                _ => error,
            });
            match status? {
                JobStatus::Finished(report) => return Ok(report),
                JobStatus::Running { done, total } if progress(done, total) => {
                    std::thread::sleep(POLL_INTERVAL);
                }
                JobStatus::Running { .. } => {
                    self.call::<()>(&Request::CancelJob)?;
                    return Err(io::Error::from_raw_os_error(libc::ECANCELED));
                }
            }
        }
    }

    pub(crate) fn remount(&self, flags: MsFlags) -> io::Result<()> {
        self.call(&Request::Remount(Remount::new(flags)))
    }

    fn call<T: DeserializeOwned>(&self, request: &Request) -> io::Result<T> {
        let mut answer = serde_json::from_slice(&self.fetch(request)?);
        // A restart has cut a long answer short. Only a request that changes nothing has one.
        if answer.as_ref().is_err_and(serde_json::Error::is_eof) && request.is_public() {
            answer = serde_json::from_slice(&self.fetch(request)?);
        }
        answer.map_err(|error| {
            let message = format!("the daemon is another version of pmfs ({error}); mount again");
            io::Error::new(io::ErrorKind::InvalidData, message)
        })
    }

    fn fetch(&self, request: &Request) -> io::Result<Vec<u8>> {
        let mut frame = [b' '; FRAME];
        // Only a name can make a request outgrow its frame.
        serde_json::to_writer(&mut frame[..], request)
            .map_err(|_| io::Error::from_raw_os_error(libc::ENAMETOOLONG))?;

        let _turn = self.turn.lock();
        let mut answer = self.exchange(CALL, &mut frame)?.to_vec();
        let mut last = answer.len();
        while last == FRAME {
            let more = self.exchange(MORE, &mut frame)?;
            last = more.len();
            answer.extend_from_slice(more);
        }
        Ok(answer)
    }

    #[allow(unsafe_code)]
    fn exchange<'a>(&self, command: u32, frame: &'a mut [u8; FRAME]) -> io::Result<&'a [u8]> {
        // SAFETY: on FUSE the kernel touches just the bytes that `command` encodes: one frame.
        let len = unsafe { libc::ioctl(self.root.as_raw_fd(), command as _, frame.as_mut_ptr()) };
        let len = usize::try_from(len).map_err(|_| io::Error::last_os_error())?;
        frame.get(..len).ok_or_else(|| io::Error::from_raw_os_error(libc::EPROTO))
    }
}
