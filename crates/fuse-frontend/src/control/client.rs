//! The caller's end of the control channel.

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::mount::MsFlags;
use pmfs_core::{DefragReport, Escaped, Info, Node, ScrubReport, SnapshotInfo, Space, Usage};
use pmfs_core::{Device, Growth, RemirrorReport, ReplaceReport, Replacement};
use serde::de::DeserializeOwned;

use super::protocol::{CALL, FRAME, JobStatus, MORE, Refusal, Remount, Request, ServerStatus};
use crate::mount::table;

/// Polls come ever more slowly, up to this.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// Each of the server's threads can stop only after a request, so a restart waits for these.
const RESTART_POLL_INTERVAL: Duration = Duration::from_micros(200);

/// A connection to whoever serves a mount.
///
/// Any user may ask for [`info`](Self::info), [`space`](Self::space), [`server`](Self::server) and
/// [`snapshots`](Self::snapshots), and [some groups](Self::allow_snapshots) may take snapshots. The
/// rest fails with `EPERM` unless the caller is root or the user who mounted the pool. Errors carry
/// the errno that the pool gave, or a message.
#[derive(Debug)]
pub struct Control {
    root: File,
    point: PathBuf,
    /// An answer may take several ioctls, which must not mix with another thread's.
    turn: parking_lot::Mutex<()>,
}

impl Control {
    /// Connects to the mount that `path` is on. `InvalidInput` if that is no pool's, or if the
    /// pool's root is out of reach, as in a container that was given one directory.
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        let path = path.as_ref();
        let device = path.metadata()?.dev();
        let refusal = |reason: &str| {
            let message = format!("{} {reason}", Escaped(path.as_os_str().as_bytes()));
            io::Error::new(io::ErrorKind::InvalidInput, message)
        };
        let mut mounts = table::read()?;
        mounts.retain(|mount| mount.device == device && mount.is_pmfs());
        if mounts.is_empty() {
            return Err(refusal(
                "is not where a pmfs pool is mounted; \"findmnt -t fuse.pmfs\" lists the mounts",
            ));
        }

        let is_root = |found: Metadata| (found.dev(), found.ino()) == (device, Node::ROOT.ino);
        let mut points = [path].into_iter().chain(mounts.iter().map(|mount| mount.path.as_path()));
        let point = points.find(|point| point.metadata().is_ok_and(is_root)).ok_or_else(|| {
            refusal("is in a pool whose root is not mounted here; run this where it is")
        })?;
        let root = File::open(point).map_err(|error| {
            let point = Escaped(point.as_os_str().as_bytes());
            io::Error::new(error.kind(), format!("cannot read {point}, the pool's root: {error}"))
        })?;
        Ok(Self { root, point: point.canonicalize()?, turn: Default::default() })
    }

    /// Where the pool's root is mounted.
    pub fn mount_point(&self) -> &Path {
        &self.point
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

    /// The file data that deleting all of these snapshots would free.
    pub fn bytes_freed_with(&self, names: &[&[u8]]) -> io::Result<u64> {
        let all = self.snapshots()?;
        let number = |name: &&[u8]| all.iter().position(|snapshot| snapshot.name == *name);
        let numbers = names.iter().map(number).collect::<Option<Vec<_>>>();
        let mut chosen = vec![0_u64; all.len().div_ceil(64)];
        for number in numbers.ok_or(io::Error::from_raw_os_error(libc::ENOENT))? {
            chosen[number / 64] |= 1 << (number % 64);
        }
        self.call(&Request::BytesFreedWith(chosen))
    }

    /// Lets a group take snapshots and delete those that it took, or ends that.
    pub fn allow_snapshots(&self, group: u32, is_allowed: bool) -> io::Result<()> {
        self.call(&Request::AllowSnapshots { group, is_allowed })
    }

    /// The groups that may.
    pub fn snapshot_groups(&self) -> io::Result<Vec<u32>> {
        self.call(&Request::SnapshotGroups)
    }

    /// Limits a tree, or changes its limits. `progress` gets the files counted and their total.
    pub fn set_quota(
        &self,
        dir: Node,
        bytes: u64,
        files: Option<u64>,
        progress: &mut dyn FnMut(u64, u64) -> bool,
    ) -> io::Result<()> {
        self.run_job(&Request::StartQuota { ino: dir.ino, bytes, files }, progress)
    }

    /// Lifts a directory's limit. `ENODATA` if it has none of its own.
    pub fn remove_quota(&self, dir: Node) -> io::Result<()> {
        self.call(&Request::RemoveQuota(dir.ino))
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

    /// Lengthens members, or adds some. Like the next two, it excludes a scrub and a defrag.
    pub fn grow(&self, growth: &Growth) -> io::Result<()> {
        growth.add.iter().try_for_each(|device| self.require_outside(device))?;
        self.run_explained(&Request::StartGrow(growth.try_into()?), &mut |_, _| true)
    }

    /// Moves a member to another device. It is cancelled like a scrub.
    pub fn replace(
        &self,
        replacement: &Replacement,
        progress: &mut dyn FnMut(u64, u64) -> bool,
    ) -> io::Result<ReplaceReport> {
        self.require_outside(&replacement.new)?;
        self.run_explained(&Request::StartReplace(replacement.try_into()?), progress)
    }

    /// Moves second copies off the devices that have the first.
    pub fn remirror(
        &self,
        progress: &mut dyn FnMut(u64, u64) -> bool,
    ) -> io::Result<RemirrorReport> {
        self.run_explained(&Request::StartRemirror, progress)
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

    /// For a job that says in words why it failed.
    pub(super) fn run_explained<R: DeserializeOwned>(
        &self,
        start: &Request,
        progress: &mut dyn FnMut(u64, u64) -> bool,
    ) -> io::Result<R> {
        self.start_job(start)?;
        Ok(self.await_job::<Result<R, Refusal>>(progress)??)
    }

    pub(super) fn start_job(&self, start: &Request) -> io::Result<()> {
        self.call(start).map_err(|error| {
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
        })
    }

    fn run_job<R: DeserializeOwned>(
        &self,
        start: &Request,
        progress: &mut dyn FnMut(u64, u64) -> bool,
    ) -> io::Result<R> {
        self.call::<()>(start)?;
        self.await_job(progress)
    }

    pub(super) fn await_job<R: DeserializeOwned>(
        &self,
        progress: &mut dyn FnMut(u64, u64) -> bool,
    ) -> io::Result<R> {
        let mut interval = RESTART_POLL_INTERVAL;
        loop {
            match self.call(&Request::PollJob)? {
                JobStatus::Finished(report) => return Ok(report),
                JobStatus::Running { done, total } if progress(done, total) => {
                    std::thread::sleep(interval);
                    interval = POLL_INTERVAL.min(2 * interval);
                }
                JobStatus::Running { .. } => {
                    return Err(self.give_up(io::Error::from_raw_os_error(libc::ECANCELED)));
                }
            }
        }
    }

    /// Cancels this thread's job because of `error`.
    pub(super) fn give_up(&self, error: io::Error) -> io::Error {
        self.call::<()>(&Request::CancelJob).err().unwrap_or(error)
    }

    pub(crate) fn remount(&self, flags: MsFlags) -> io::Result<()> {
        self.call(&Request::Remount(Remount::new(flags)))
    }

    pub(super) fn call<T: DeserializeOwned>(&self, request: &Request) -> io::Result<T> {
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
    pub(super) fn exchange<'a>(
        &self,
        command: u32,
        frame: &'a mut [u8; FRAME],
    ) -> io::Result<&'a [u8]> {
        // SAFETY: on FUSE the kernel touches just the bytes that `command` encodes: one frame.
        let len = unsafe { libc::ioctl(self.root.as_raw_fd(), command as _, frame.as_mut_ptr()) };
        let len = usize::try_from(len).map_err(|_| match io::Error::last_os_error() {
            error if error.raw_os_error() == Some(libc::ESRCH) => {
                io::Error::other("the mount's server has died meanwhile")
            }
            error => error,
        })?;
        frame.get(..len).ok_or_else(|| io::Error::from_raw_os_error(libc::EPROTO))
    }
}
