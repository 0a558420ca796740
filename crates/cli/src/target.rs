//! From what the user typed to a pool: opened here, or served by a mount.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueHint};
use pmfs::Pmfs;
use pmfs_core::{DefragReport, ScrubReport, SnapshotInfo, Space, Usage};
use pmfs_core::{Device, Info, Node, OpenOptions, Pool, PoolError, PoolErrorKind};
use pmfs_core::{Growth, RemirrorReport, ReplaceReport, Replacement};
use pmfs_fuse::control::{Control, ServerStatus};

use crate::output::{self, shown};
use crate::progress::to_the_end;

const RETRY_INTERVAL: Duration = Duration::from_millis(50);
/// A wait shorter than this is not worth a message.
const QUIET_WAIT: Duration = Duration::from_secs(1);

#[derive(Args, Clone, Copy)]
pub struct Patience {
    /// How long to wait for another process to close the pool
    #[arg(long, value_name = "SECONDS", default_value_t = 10, display_order = 100)]
    wait: u64,
}

impl Patience {
    /// Repeats `attempt` while the pool is busy: umount returns before its daemon has closed it.
    pub fn retry<T>(
        self,
        mut attempt: impl FnMut() -> Result<T, PoolError>,
    ) -> Result<T, PoolError> {
        let (start, mut announced) = (Instant::now(), false);
        loop {
            match attempt() {
                Err(error) if error.kind == PoolErrorKind::Busy => {
                    if start.elapsed().as_secs() >= self.wait {
                        return Err(error);
                    }
                    if !announced && start.elapsed() > QUIET_WAIT {
                        output::warn("waiting for another process to close the pool");
                        announced = true;
                    }
                    std::thread::sleep(RETRY_INTERVAL);
                }
                outcome => return outcome,
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// Changes no byte, and makes do with a mirrored pool that lacks a member.
    Read,
    Write,
    /// Also without a member, which is then stale.
    WriteDegraded,
}

/// A pool that must not be mounted.
#[derive(Args)]
pub struct Unmounted {
    /// The pool: a dax device or a file, several joined by commas, UUID=... or LABEL=...
    #[arg(value_name = "DEVICE", value_hint = ValueHint::FilePath)]
    pub source: PathBuf,
    #[command(flatten)]
    pub patience: Patience,
}

impl Unmounted {
    pub fn devices(&self) -> Result<Vec<Device>> {
        let source = shown(&self.source);
        ensure!(
            !self.source.is_dir(),
            "{source} is a directory; this command needs the device of a pool that is not mounted"
        );
        Ok(pmfs_core::resolve_source(self.source.as_os_str())?)
    }

    pub fn open(&self, access: Access) -> Result<Pool> {
        let read_only = access == Access::Read;
        let degraded = access != Access::Write;
        let options = OpenOptions { read_only, degraded, ..OpenOptions::default() };
        let devices = self.devices()?;
        let pool = self.patience.retry(|| Pool::open(&devices, &options))?;
        if let (false, Some(reason)) = (read_only, pool.info().read_only_reason) {
            bail!("{} cannot be changed: {reason}", shown(&self.source));
        }
        Ok(pool)
    }
}

/// The directory at `path` in a pool.
pub fn directory(fs: &Pmfs, path: &Path) -> Result<Node> {
    let metadata = fs.metadata(path).with_context(|| shown(path))?;
    ensure!(metadata.is_dir(), "{} is not a directory", shown(path));
    Ok(Node::any(metadata.ino()))
}

/// Devices that are to become members. They need not exist yet, so nothing is looked up.
pub fn new_members(arguments: &[PathBuf]) -> Vec<Device> {
    let split = |argument: &PathBuf| {
        let is_list = !argument.exists();
        let paths = argument.as_os_str().as_bytes().split(|&byte| is_list && byte == b',');
        let paths = paths.filter(|path| !path.is_empty());
        paths.map(|path| Device::Path(OsStr::from_bytes(path).into())).collect::<Vec<_>>()
    };
    arguments.iter().flat_map(split).collect()
}

/// A pool that may be mounted.
#[derive(Args)]
pub struct Target {
    /// Any path on a mount, or an unmounted pool: its devices, UUID=... or LABEL=...
    #[arg(value_name = "TARGET", value_hint = ValueHint::AnyPath)]
    pub target: PathBuf,
    #[command(flatten)]
    patience: Patience,
}

impl Target {
    pub fn new(target: PathBuf, patience: Patience) -> Self {
        Self { target, patience }
    }

    /// `None` if it is a mount point.
    pub fn unmounted(&self) -> Option<Unmounted> {
        let is_device = matches!(mount_at(&self.target), Ok(None));
        is_device.then(|| self.as_unmounted())
    }

    fn as_unmounted(&self) -> Unmounted {
        Unmounted { source: self.target.clone(), patience: self.patience }
    }

    pub fn connect(&self, access: Access) -> Result<Connection> {
        if let Some(control) = mount_at(&self.target)? {
            return Ok(Connection::Mounted(control));
        }
        self.as_unmounted().open(access).map(Connection::Direct).or_else(|error| {
            // A file on a mount stands for that mount, unless it holds a pool itself.
            let kind = error.downcast_ref::<PoolError>().map(|error| error.kind);
            let is_plain = matches!(
                kind,
                Some(PoolErrorKind::Unformatted | PoolErrorKind::Io(libc::EACCES | libc::EROFS))
            );
            let mount = is_plain.then(|| Control::open(&self.target).ok()).flatten();
            mount.map(Connection::Mounted).ok_or_else(|| suggest_mount_point(error))
        })
    }
}

pub fn suggest_mount_point(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref() {
        Some(PoolError { kind: PoolErrorKind::Busy, .. }) => {
            anyhow::anyhow!("{error}; if it is mounted, give the mount point instead")
        }
        _ => error,
    }
}

/// `None` if `path` is not a directory, and so may be a device.
pub fn mount_at(path: &Path) -> Result<Option<Control>> {
    // Asking for the file system reaches the daemon, where stat may be answered from a cache.
    if rustix::fs::statfs(path).is_err_and(|error| error == rustix::io::Errno::NOTCONN) {
        bail!("the daemon that served {} is gone; mount the pool there again", shown(path));
    }
    Ok(path.is_dir().then(|| Control::open(path)).transpose()?)
}

pub enum Connection {
    Mounted(Control),
    Direct(Pool),
}

impl Connection {
    pub fn info(&self) -> io::Result<(Info, Space)> {
        match self {
            Self::Mounted(control) => Ok((control.info()?, control.space()?)),
            Self::Direct(pool) => Ok((pool.info(), pool.space())),
        }
    }

    /// `None` if the pool is not mounted, or its daemon is too old to say.
    pub fn server(&self) -> io::Result<Option<ServerStatus>> {
        let Self::Mounted(control) = self else { return Ok(None) };
        match control.server() {
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => Ok(None),
            status => status.map(Some),
        }
    }

    pub fn usage(&self) -> io::Result<Usage> {
        self.either(Control::usage, Pool::usage)
    }

    pub fn snapshots(&self) -> io::Result<Vec<SnapshotInfo>> {
        self.either(Control::snapshots, |pool| io::Result::Ok(pool.snapshots()))
    }

    pub fn create_snapshot(&self, name: &[u8]) -> io::Result<()> {
        self.either(|control| control.create_snapshot(name), |pool| pool.create_snapshot(name))
    }

    pub fn delete_snapshot(&self, name: &[u8]) -> io::Result<()> {
        self.either(|control| control.delete_snapshot(name), |pool| pool.delete_snapshot(name))
    }

    pub fn scrub(&self, progress: impl FnMut(u64, u64)) -> io::Result<ScrubReport> {
        self.job(progress, Control::scrub, Pool::scrub)
    }

    pub fn defrag(
        &self,
        top: Option<Node>,
        progress: impl FnMut(u64, u64),
    ) -> io::Result<DefragReport> {
        self.job(
            progress,
            |mount, report| mount.defrag(top, report),
            |pool, report| pool.defrag(top, report),
        )
    }

    pub fn grow(&self, growth: &Growth) -> io::Result<()> {
        self.either(|control| control.grow(growth), |pool| pool.grow(growth))
    }

    pub fn replace(
        &self,
        replacement: &Replacement,
        progress: impl FnMut(u64, u64),
    ) -> io::Result<ReplaceReport> {
        self.job(
            progress,
            |mount, report| mount.replace(replacement, report),
            |pool, report| pool.replace_member(replacement, report),
        )
    }

    pub fn remirror(&self, progress: impl FnMut(u64, u64)) -> io::Result<RemirrorReport> {
        self.job(progress, Control::remirror, Pool::remirror)
    }

    /// Like [`either`](Self::either), for work that reports its progress.
    pub fn job<T, E: Into<io::Error>>(
        &self,
        progress: impl FnMut(u64, u64),
        mounted: impl FnOnce(&Control, &mut dyn FnMut(u64, u64) -> bool) -> io::Result<T>,
        direct: impl FnOnce(&Pool, &mut dyn FnMut(u64, u64) -> bool) -> Result<T, E>,
    ) -> io::Result<T> {
        let report = &mut to_the_end(progress);
        match self {
            Self::Mounted(control) => mounted(control, report).map_err(explain_refusal),
            Self::Direct(pool) => direct(pool, report).map_err(Into::into),
        }
    }

    /// What `path` names: on the mount if it leads there, or else from the pool's root.
    pub fn find(&self, path: &Path) -> Result<Node> {
        let ino = match self {
            Self::Direct(pool) => Pmfs::from_core(pool.clone()).metadata(path).map(|it| it.ino()),
            Self::Mounted(control) => {
                let target = control.mount_point();
                let device = target.metadata()?.dev();
                let on_mount = |found: std::fs::Metadata| {
                    let is_ours = found.dev() == device;
                    is_ours.then(|| found.ino()).ok_or(io::Error::other("it is not in the pool"))
                };
                let from_root = target.join(path.strip_prefix("/").unwrap_or(path));
                path.metadata().and_then(on_mount).or_else(|_| on_mount(from_root.metadata()?))
            }
        };
        Ok(Node::any(ino.with_context(|| shown(path))?))
    }

    /// Dropping closes too, but cannot report a failure.
    pub fn close(self) -> io::Result<()> {
        self.either(|_| Ok(()), Pool::close)
    }

    pub fn either<T, E: Into<io::Error>>(
        &self,
        mounted: impl FnOnce(&Control) -> io::Result<T>,
        direct: impl FnOnce(&Pool) -> Result<T, E>,
    ) -> io::Result<T> {
        match self {
            Self::Mounted(control) => mounted(control).map_err(explain_refusal),
            Self::Direct(pool) => direct(pool).map_err(Into::into),
        }
    }
}

pub fn explain_refusal(error: io::Error) -> io::Error {
    match error.raw_os_error() {
        Some(libc::EPERM) => {
            io::Error::new(error.kind(), "only root and the user who mounted the pool may do that")
        }
        _ => error,
    }
}
