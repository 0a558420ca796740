//! Snapshots.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use pmfs_core::{Pool, SNAPSHOTS_DIR};

use super::{Pmfs, resolve};
use crate::calls::{CreateSnapshot, DeleteSnapshot, Snapshots};

/// One snapshot of a pool.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Snapshot {
    /// Its name.
    pub name: OsString,
    /// When it was taken.
    pub created: SystemTime,
    /// The space that only it holds, which deleting it gives back.
    pub exclusive_bytes: u64,
}

impl Snapshot {
    /// Where its files are in the pool: `/.snapshots/NAME`.
    pub fn path(&self) -> PathBuf {
        Path::new("/").join(OsStr::from_bytes(SNAPSHOTS_DIR)).join(&self.name)
    }
}

/// # Snapshots
impl Pmfs {
    /// Keeps the whole pool as it is at this instant, read-only, under `/.snapshots/NAME`.
    ///
    /// The cost does not depend on what the pool holds. It fails with EEXIST if the name is taken,
    /// and with EBUSY while a [writable map](crate::File::map_mut) lives.
    pub fn create_snapshot(&self, name: impl AsRef<OsStr>) -> io::Result<()> {
        self.call(CreateSnapshot { name: name.as_ref().as_bytes() })
    }

    /// Deletes a snapshot. That works in any order, and on a full pool.
    pub fn delete_snapshot(&self, name: impl AsRef<OsStr>) -> io::Result<()> {
        self.call(DeleteSnapshot { name: name.as_ref().as_bytes() })
    }

    /// The snapshots, oldest first.
    pub fn snapshots(&self) -> Vec<Snapshot> {
        let describe = |snapshot: pmfs_core::SnapshotInfo| Snapshot {
            name: OsString::from_vec(snapshot.name),
            created: snapshot.created.into(),
            exclusive_bytes: snapshot.exclusive_bytes,
        };
        self.call(Snapshots {}).unwrap_or_default().into_iter().map(describe).collect()
    }

    /// The file data that deleting all of these snapshots would free. That may be more than the sum
    /// of what each holds alone.
    pub fn bytes_freed_with(&self, snapshots: &[impl AsRef<OsStr>]) -> io::Result<u64> {
        let names: Vec<_> = snapshots.iter().map(|name| name.as_ref().as_bytes()).collect();
        Ok(self.context("weighing snapshots")?.pool.bytes_freed_with(&names)?)
    }

    /// Lets a group's members take snapshots on a mount and delete those that it took, or ends that.
    pub fn allow_snapshots(&self, gid: u32, is_allowed: bool) -> io::Result<()> {
        Ok(self.context("delegating snapshots")?.pool.allow_snapshots(gid, is_allowed)?)
    }

    /// The groups that may.
    pub fn snapshot_groups(&self) -> io::Result<Vec<u32>> {
        Ok(self.context("delegating snapshots")?.pool.snapshot_groups()?)
    }

    /// Takes a closed pool back to a snapshot, discarding every change since.
    ///
    /// The snapshot stays. Newer ones must be deleted first. `source` is as for [`Pmfs::open`].
    pub fn rollback(source: impl AsRef<Path>, snapshot: impl AsRef<OsStr>) -> io::Result<()> {
        let options = pmfs_core::OpenOptions::default();
        Ok(Pool::rollback(&resolve(source)?, snapshot.as_ref().as_bytes(), &options)?)
    }
}
