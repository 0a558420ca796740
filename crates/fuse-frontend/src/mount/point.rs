//! The directory that a pool is mounted on.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fmt, io};

use nix::errno::Errno;
use nix::mount::{MntFlags, umount2};
use pmfs_core::Escaped;

use super::{explain, table};

/// A canonical path.
#[derive(Clone, Debug)]
pub struct MountPoint(PathBuf);

impl MountPoint {
    pub fn find(path: &Path) -> io::Result<Self> {
        // A trailing slash would make the search enter the directory, which a dead mount refuses.
        let path = Self(path.components().collect());
        path.0.canonicalize().map(Self).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => {
                explain(error, format_args!("create the mount point {path} with mkdir first"))
            }
            _ => explain(error, format_args!("cannot reach the mount point {path}")),
        })
    }

    /// One that has been found before. Looking again would ask a mount that nobody serves yet.
    pub fn known(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Makes way for a new mount: detaches one whose daemon has died, and refuses a live one.
    pub fn clear(&self) -> io::Result<()> {
        while self.pmfs_device()?.is_some() {
            // Unlike stat, statfs is never answered from a cache.
            match nix::sys::statfs::statfs(&self.0) {
                Err(Errno::ENOTCONN | Errno::ECONNABORTED) => {
                    log::info!("detaching the dead mount on {self}");
                    self.detach(MntFlags::empty())?;
                }
                _ => {
                    let message = format!("a pool is already mounted on {self}; unmount it first");
                    return Err(io::Error::new(io::ErrorKind::ResourceBusy, message));
                }
            }
        }
        if !self.0.metadata().map_err(|error| explain(error, self))?.is_dir() {
            let message = format!("the mount point {self} must be a directory");
            return Err(io::Error::new(io::ErrorKind::NotADirectory, message));
        }
        Ok(())
    }

    /// The device number of the pool that is mounted on top here.
    pub fn pmfs_device(&self) -> io::Result<Option<u64>> {
        Ok(table::at(&self.0)?.filter(table::Entry::is_pmfs).map(|entry| entry.device))
    }

    /// Takes the mount out of the tree even if it is in use. `flags` count only for root.
    pub fn detach(&self, flags: MntFlags) -> io::Result<()> {
        let detach = MntFlags::MNT_DETACH | MntFlags::UMOUNT_NOFOLLOW;
        // In a user namespace, root may unmount but not force.
        let detached = umount2(&self.0, detach | flags).or_else(|_| umount2(&self.0, detach));
        match detached {
            Err(Errno::EPERM) => self.detach_as_user(),
            other => other.map_err(io::Error::from),
        }
        .map_err(|error| explain(error, format_args!("cannot unmount {self}")))
    }

    fn detach_as_user(&self) -> io::Result<()> {
        let output = Command::new("fusermount3").args(["-u", "-z", "--"]).arg(&self.0).output()?;
        if output.status.success() {
            return Ok(());
        }
        Err(io::Error::other(Escaped(output.stderr.trim_ascii()).to_string()))
    }
}

impl fmt::Display for MountPoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Escaped(self.0.as_os_str().as_bytes()).fmt(f)
    }
}
