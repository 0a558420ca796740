//! What travels over the control channel.
//!
//! A request is one JSON value, padded with spaces to a frame. Its answer is JSON of any length:
//! [`CALL`] returns the first frame of it and [`MORE`] each further one. The ioctl's return value
//! is the number of bytes of the frame that count, and a frame that is not full is the last.

use nix::mount::MsFlags;
use serde::{Deserialize, Serialize};

use super::devices::{Grow, Replace};

/// Fits the ioctl size field of every architecture.
pub const FRAME: usize = 8000;
pub const CALL: u32 = nix::request_code_readwrite!(b'P', 0xf5, FRAME) as u32;
pub const MORE: u32 = nix::request_code_read!(b'P', 0xf6, FRAME) as u32;

#[derive(Serialize, Deserialize)]
pub enum Request {
    Info,
    Space,
    Usage,
    Snapshots,
    CreateSnapshot(Vec<u8>),
    DeleteSnapshot(Vec<u8>),
    StartScrub,
    /// The number of an inode, if only its tree is meant.
    StartDefrag(Option<u64>),
    /// The outcome of these three is a report, or a message.
    StartGrow(Grow),
    StartReplace(Replace),
    StartRemirror,
    /// Both are for any job. A daemon may be older than its command, so the names stay.
    #[serde(rename = "PollScrub")]
    PollJob,
    #[serde(rename = "CancelScrub")]
    CancelJob,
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
        matches!(self, Self::Info | Self::Space | Self::Snapshots | Self::Server)
    }
}

#[derive(Serialize, Deserialize)]
pub enum JobStatus<R> {
    Running { done: u64, total: u64 },
    Finished(R),
}
