//! Reading and changing permissions, owners and times.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::SystemTime;

use pmfs_core::{Errno, Kind, Result, SetAttributes, SetTime};

use crate::path::{Paths, Scope, bytes};
use crate::{Metadata, Pmfs, Target};

/// The times to set on a file. Those not given stay as they are.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct FileTimes {
    accessed: Option<SystemTime>,
    modified: Option<SystemTime>,
}

impl FileTimes {
    /// Changes no time.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the time of the last access.
    pub fn set_accessed(self, time: SystemTime) -> Self {
        Self { accessed: Some(time), ..self }
    }

    /// Sets the time of the last modification.
    pub fn set_modified(self, time: SystemTime) -> Self {
        Self { modified: Some(time), ..self }
    }
}

/// # Attributes
impl Pmfs {
    /// Describes a file, following symbolic links.
    pub fn metadata(&self, path: impl AsRef<Path>) -> io::Result<Metadata> {
        Ok(Metadata(self.paths().stat(bytes(&path), true)?))
    }

    /// Describes a file, or a symbolic link itself.
    pub fn symlink_metadata(&self, path: impl AsRef<Path>) -> io::Result<Metadata> {
        Ok(Metadata(self.paths().stat(bytes(&path), false)?))
    }

    /// Whether `path` leads to a file of any type.
    pub fn exists(&self, path: impl AsRef<Path>) -> io::Result<bool> {
        Ok(self.paths().exists(bytes(&path))?)
    }

    /// Changes a file's mode, and its access ACL to match.
    pub fn set_permissions(&self, target: impl Target, permissions: Permissions) -> io::Result<()> {
        Ok(self.paths().set_permissions(&target, &permissions)?)
    }

    /// Changes a file's owner, group or both. As on Linux, that clears its set-id bits.
    pub fn chown(&self, target: impl Target, uid: Option<u32>, gid: Option<u32>) -> io::Result<()> {
        Ok(self.paths().chown(&target, uid, gid)?)
    }

    /// Changes a file's times, to the nanosecond.
    pub fn set_times(&self, target: impl Target, times: FileTimes) -> io::Result<()> {
        Ok(self.paths().set_times(&target, times)?)
    }
}

impl<S: Scope> Paths<'_, S> {
    pub fn exists(&self, path: &[u8]) -> Result<bool> {
        match self.with_node(path, true, |_| Ok(true)) {
            Err(Errno(libc::ENOENT)) => Ok(false),
            found => found,
        }
    }

    pub fn set_permissions(&self, target: &impl Target, permissions: &Permissions) -> Result<()> {
        let changes = SetAttributes {
            permissions: Some(permissions.mode() & 0o7777),
            ..SetAttributes::default()
        };
        self.with_target(target, |node| match self.scope.stat(node)?.kind {
            Kind::Symlink => Err(Errno(libc::EOPNOTSUPP)),
            _ => self.scope.set_attributes(node, &changes).map(drop),
        })
    }

    pub fn chown(&self, target: &impl Target, uid: Option<u32>, gid: Option<u32>) -> Result<()> {
        // To chown(2), -1 means "unchanged".
        let [uid, gid] = [uid, gid].map(|id| id.filter(|&id| id != u32::MAX));
        self.with_target(target, |node| {
            let drop_set_id = self.scope.stat(node)?.kind != Kind::Directory;
            let changes = SetAttributes { uid, gid, drop_set_id, ..SetAttributes::default() };
            self.scope.set_attributes(node, &changes).map(drop)
        })
    }

    pub fn set_times(&self, target: &impl Target, times: FileTimes) -> Result<()> {
        let [accessed, modified] =
            [times.accessed, times.modified].map(|time| time.map(|time| SetTime::To(time.into())));
        let changes = SetAttributes { accessed, modified, ..SetAttributes::default() };
        self.with_target(target, |node| match (accessed, modified) {
            (None, None) => Ok(()),
            _ => self.scope.set_attributes(node, &changes).map(drop),
        })
    }
}
