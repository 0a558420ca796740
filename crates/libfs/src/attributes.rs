//! Reading and changing permissions, owners and times.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::SystemTime;

use pmfs_core::{Errno, Kind, Result, SetAttributes, SetTime, Time};

use crate::calls::{Chmod, Chown, Describe, Exists, SetTimes};
use crate::path::{Paths, Scope, bytes};
use crate::target::Location;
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

    pub(crate) fn set_on(self, target: Location<'_>) -> SetTimes<'_> {
        let (accessed, modified) = (self.accessed.map(Time::from), self.modified.map(Time::from));
        SetTimes { target, accessed, modified }
    }
}

/// # Attributes
impl Pmfs {
    /// Describes a file, following symbolic links.
    pub fn metadata(&self, path: impl AsRef<Path>) -> io::Result<Metadata> {
        self.call(Describe { target: Location::of(&path, true) }).map(Metadata)
    }

    /// Describes a file, or a symbolic link itself.
    pub fn symlink_metadata(&self, path: impl AsRef<Path>) -> io::Result<Metadata> {
        self.call(Describe { target: Location::of(&path, false) }).map(Metadata)
    }

    /// Whether `path` leads to a file of any type.
    pub fn exists(&self, path: impl AsRef<Path>) -> io::Result<bool> {
        self.call(Exists { path: bytes(&path) })
    }

    /// Changes a file's mode, and its access ACL to match.
    pub fn set_permissions(&self, target: impl Target, permissions: Permissions) -> io::Result<()> {
        self.call(Chmod { target: target.locate(self.route())?, mode: permissions.mode() })
    }

    /// Changes a file's owner, group or both. As on Linux, that clears its set-id bits.
    pub fn chown(&self, target: impl Target, uid: Option<u32>, gid: Option<u32>) -> io::Result<()> {
        self.call(Chown { target: target.locate(self.route())?, uid, gid })
    }

    /// Changes a file's times, to the nanosecond.
    pub fn set_times(&self, target: impl Target, times: FileTimes) -> io::Result<()> {
        self.call(times.set_on(target.locate(self.route())?))
    }
}

impl<S: Scope> Paths<'_, S> {
    pub fn exists(&self, path: &[u8]) -> Result<bool> {
        match self.with_node(path, true, |_| Ok(true)) {
            Err(Errno(libc::ENOENT)) => Ok(false),
            found => found,
        }
    }

    pub fn chmod(&self, target: Location<'_>, mode: u32) -> Result<()> {
        self.with_target(target, |node| {
            let file = self.stat_as_owner(node)?;
            if file.kind == Kind::Symlink {
                return Err(Errno(libc::EOPNOTSUPP));
            }
            let forfeit = if self.may_set_gid(file.gid) { 0 } else { libc::S_ISGID };
            let permissions = Some(mode & 0o7777 & !forfeit);
            let changes = SetAttributes { permissions, ..SetAttributes::default() };
            self.scope.set_attributes(node, &changes).map(drop)
        })
    }

    pub fn chown(&self, target: Location<'_>, uid: Option<u32>, gid: Option<u32>) -> Result<()> {
        // To chown(2), -1 means "unchanged".
        let [uid, gid] = [uid, gid].map(|id| id.filter(|&id| id != u32::MAX));
        self.with_target(target, |node| {
            let file = self.stat_to_chown(node, uid, gid)?;
            let drop_set_id = file.kind != Kind::Directory;
            let drop_set_gid = drop_set_id && !self.may_set_gid(file.gid);
            if drop_set_id {
                self.drop_capabilities(node)?;
            }
            let changes =
                SetAttributes { uid, gid, drop_set_id, drop_set_gid, ..SetAttributes::default() };
            self.scope.set_attributes(node, &changes).map(drop)
        })
    }

    pub fn set_times(
        &self,
        target: Location<'_>,
        accessed: Option<Time>,
        modified: Option<Time>,
    ) -> Result<()> {
        let (accessed, modified) = (accessed.map(SetTime::To), modified.map(SetTime::To));
        let changes = SetAttributes { accessed, modified, ..SetAttributes::default() };
        self.with_target(target, |node| {
            if accessed.or(modified).is_some() {
                self.stat_as_owner(node)?;
                self.scope.set_attributes(node, &changes)?;
            }
            Ok(())
        })
    }
}
