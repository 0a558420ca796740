//! What travels over the control channel.
//!
//! A request is one JSON value, padded with spaces to a frame. Its answer is JSON of any length:
//! [`CALL`] returns the first frame of it and [`MORE`] each further one. The ioctl's return value
//! is the number of bytes of the frame that count, and a frame that is not full is the last.
//!
//! A job's stream travels as it is: [`PULL`] returns its next bytes, and [`PUSH`] takes a length
//! and so many bytes. None mean its end. Both give `EAGAIN` if the job is not ready soon.

use std::ffi::OsString;
use std::io;

use nix::mount::MsFlags;
use pmfs_core::{PoolError, PoolErrorKind, SendOptions};
use serde::{Deserialize, Serialize};

use super::devices::{Grow, Replace};

/// Fits the ioctl size field of every architecture.
pub const FRAME: usize = 8000;
pub const CALL: u32 = nix::request_code_readwrite!(b'P', 0xf5, FRAME) as u32;
pub const MORE: u32 = nix::request_code_read!(b'P', 0xf6, FRAME) as u32;
pub const PULL: u32 = nix::request_code_read!(b'P', 0xf8, FRAME) as u32;
pub const PUSH: u32 = nix::request_code_write!(b'P', 0xf9, FRAME) as u32;

#[derive(Serialize, Deserialize)]
pub enum Request {
    Info,
    Space,
    Usage,
    Snapshots,
    CreateSnapshot(Vec<u8>),
    DeleteSnapshot(Vec<u8>),
    /// A bit for each snapshot, oldest first.
    BytesFreedWith(Vec<u64>),
    SnapshotGroups,
    AllowSnapshots {
        group: u32,
        is_allowed: bool,
    },
    StartQuota {
        ino: u64,
        bytes: u64,
        files: Option<u64>,
    },
    RemoveQuota(u64),
    ResumeToken,
    StartScrub,
    /// The number of an inode, if only its tree is meant.
    StartDefrag(Option<u64>),
    /// The outcome of the jobs from here on is a report, or a [`Refusal`].
    StartDiff {
        old: Vec<u8>,
        new: Option<Vec<u8>>,
    },
    StartRestore {
        snapshot: Vec<u8>,
        path: OsString,
    },
    StartSend(SendOptions),
    StartReceive,
    StartAbortingReceive,
    StartGrow(Grow),
    StartReplace(Replace),
    StartRemirror,
    /// Both are for any job. A daemon may be older than its command, so the names stay.
    #[serde(rename = "PollScrub")]
    PollJob,
    #[serde(rename = "CancelScrub")]
    CancelJob,
    /// Unlike polling, it leaves a job that has finished, whose stream may not be drained yet.
    JobProgress,
    Remount(Remount),
    Server,
    Restart,
}

/// The process that serves a mount.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ServerStatus {
    /// As that process knows it.
    pub pid: u32,
    /// How many have served the mount before it.
    pub restarts: u64,
    /// Whether it has been asked to hand the mount over.
    pub is_restarting: bool,
    /// Why the last restart that was asked for did not happen.
    pub failure: Option<String>,
}

/// The flags of a mount that its daemon has to follow.
#[derive(Serialize, Deserialize)]
pub struct Remount {
    pub read_only: bool,
    relatime: bool,
    #[serde(default)]
    strictatime: bool,
    #[serde(default)]
    nodiratime: bool,
    #[serde(default)]
    sync: bool,
}

impl Remount {
    pub fn new(flags: MsFlags) -> Self {
        Self {
            read_only: flags.contains(MsFlags::MS_RDONLY),
            relatime: !flags.contains(MsFlags::MS_NOATIME),
            strictatime: flags.contains(MsFlags::MS_STRICTATIME),
            nodiratime: flags.contains(MsFlags::MS_NODIRATIME),
            sync: flags.contains(MsFlags::MS_SYNCHRONOUS),
        }
    }

    pub fn flags(&self) -> MsFlags {
        let mut flags = MsFlags::empty();
        flags.set(MsFlags::MS_RDONLY, self.read_only);
        flags.set(MsFlags::MS_NOATIME, !self.relatime);
        flags.set(MsFlags::MS_STRICTATIME, self.strictatime);
        flags.set(MsFlags::MS_NODIRATIME, self.nodiratime);
        flags.set(MsFlags::MS_SYNCHRONOUS, self.sync);
        flags
    }
}

impl Request {
    /// Whether any user may ask: it changes nothing, costs little and names no file.
    pub fn is_public(&self) -> bool {
        matches!(
            self,
            Self::Info | Self::Space | Self::Snapshots | Self::SnapshotGroups | Self::Server
        )
    }

    /// Whether a group that may take snapshots may ask.
    pub fn is_delegable(&self) -> bool {
        matches!(self, Self::CreateSnapshot(_) | Self::DeleteSnapshot(_) | Self::BytesFreedWith(_))
    }
}

/// Why a job failed, in words.
#[derive(Serialize, Deserialize)]
pub struct Refusal {
    pub message: String,
    pub is_busy: bool,
}

impl From<PoolError> for Refusal {
    fn from(error: PoolError) -> Self {
        let is_busy = matches!(error.kind, PoolErrorKind::Busy | PoolErrorKind::Io(libc::EBUSY));
        Self { message: error.to_string(), is_busy }
    }
}

impl From<Refusal> for io::Error {
    fn from(Refusal { message, is_busy }: Refusal) -> Self {
        Self::new(if is_busy { io::ErrorKind::ResourceBusy } else { io::ErrorKind::Other }, message)
    }
}

#[derive(Serialize, Deserialize)]
pub enum JobStatus<R> {
    Running { done: u64, total: u64 },
    Finished(R),
}

pub fn json(value: impl Serialize) -> pmfs_core::Result<Vec<u8>> {
    serde_json::to_vec(&value).map_err(|_| pmfs_core::Errno(libc::EIO))
}
