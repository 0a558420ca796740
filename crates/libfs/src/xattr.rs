//! Extended attributes, and with them POSIX ACLs.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use pmfs_core::{Errno, Kind, Node, Result, SetXattr};

use crate::calls::{Bulk, GetXattr, ListXattrs, PutXattr, RemoveXattr};
use crate::path::rights::{CAPABILITY_XATTR, READ, WRITE};
use crate::path::{Paths, Scope};
use crate::server::Capability;
use crate::target::Location;
use crate::{Pmfs, Target};

/// Whether an extended attribute may exist already when it is set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum XattrMode {
    /// Either way.
    Any,
    /// It must not (EEXIST).
    Create,
    /// It must (ENODATA).
    Replace,
}

/// # Extended attributes
///
/// Names start with `user.`, `trusted.` or `security.`. POSIX ACLs are the attributes
/// `system.posix_acl_access` and `system.posix_acl_default`, in the kernel's format.
impl Pmfs {
    /// Reads an attribute; ENODATA if the file has none of that name.
    pub fn get_xattr(&self, target: impl Target, name: impl AsRef<OsStr>) -> io::Result<Vec<u8>> {
        self.call(GetXattr { target: target.locate(self.route())?, name: sendable(name.as_ref()) })
    }

    /// The names of a file's attributes.
    pub fn list_xattrs(&self, target: impl Target) -> io::Result<Vec<OsString>> {
        let names = self.call(ListXattrs { target: target.locate(self.route())? })?;
        Ok(names.into_iter().map(OsString::from_vec).collect())
    }

    /// Creates or replaces an attribute of up to 64 KiB.
    pub fn set_xattr(
        &self,
        target: impl Target,
        name: impl AsRef<OsStr>,
        value: impl AsRef<[u8]>,
    ) -> io::Result<()> {
        self.set_xattr_with(target, name, value, XattrMode::Any)
    }

    /// Sets an attribute only if it is new, or only if it is not.
    pub fn set_xattr_with(
        &self,
        target: impl Target,
        name: impl AsRef<OsStr>,
        value: impl AsRef<[u8]>,
        mode: XattrMode,
    ) -> io::Result<()> {
        let how = match mode {
            XattrMode::Any => SetXattr::Any,
            XattrMode::Create => SetXattr::Create,
            XattrMode::Replace => SetXattr::Replace,
        };
        let put =
            PutXattr { target: target.locate(self.route())?, name: sendable(name.as_ref()), how };
        Ok(self.route().transfer(put, &mut Bulk::from(value.as_ref()))?)
    }

    /// Removes an attribute; ENODATA if the file has none of that name.
    pub fn remove_xattr(&self, target: impl Target, name: impl AsRef<OsStr>) -> io::Result<()> {
        self.call(RemoveXattr {
            target: target.locate(self.route())?,
            name: sendable(name.as_ref()),
        })
    }
}

/// A name that is too long stays so.
fn sendable(name: &OsStr) -> &[u8] {
    &name.as_bytes()[..name.len().min(256)]
}

impl<S: Scope> Paths<'_, S> {
    pub fn get_xattr(&self, target: Location<'_>, name: &[u8]) -> Result<Vec<u8>> {
        self.with_target(target, |node| {
            if checked(name)?.starts_with(b"user.") {
                self.require(node, READ)?;
            }
            if self.is_hidden(name) {
                Err(Errno(libc::ENODATA))
            } else {
                self.scope.get_xattr(node, name)
            }
        })
    }

    pub fn list_xattrs(&self, target: Location<'_>) -> Result<Vec<Vec<u8>>> {
        let mut names = self.with_target(target, |node| self.scope.list_xattrs(node))?;
        names.retain(|name| !self.is_hidden(name));
        Ok(names)
    }

    fn is_hidden(&self, name: &[u8]) -> bool {
        name.starts_with(b"trusted.") && self.require_capability(Capability::SystemAdmin).is_err()
    }

    pub fn set_xattr(
        &self,
        target: Location<'_>,
        name: &[u8],
        value: &[u8],
        how: SetXattr,
    ) -> Result<()> {
        self.with_target(target, |node| {
            let file = self.scope.stat(node)?;
            if checked(name)?.starts_with(b"user.")
                && !matches!(file.kind, Kind::File | Kind::Directory)
            {
                return Err(Errno(libc::EPERM));
            }
            self.require_changeable(node, name)?;
            self.scope.set_xattr(node, name, value, how, !self.may_set_gid(file.gid))
        })
    }

    pub fn remove_xattr(&self, target: Location<'_>, name: &[u8]) -> Result<()> {
        self.with_target(target, |node| {
            self.require_changeable(node, checked(name)?)?;
            self.scope.remove_xattr(node, name)
        })
    }

    fn require_changeable(&self, node: Node, name: &[u8]) -> Result<()> {
        self.require_writable()?;
        self.check(|_| match name {
            CAPABILITY_XATTR => self.require_capability(Capability::SetFileCapabilities),
            _ if name.starts_with(b"system.") => self.stat_as_owner(node).map(drop),
            _ if name.starts_with(b"user.") => {
                let file = self.scope.stat(node)?;
                if file.kind == Kind::Directory && file.permissions & libc::S_ISVTX != 0 {
                    self.require_owner(&file)?;
                }
                self.require(node, WRITE)
            }
            _ => self.require_capability(Capability::SystemAdmin),
        })
    }
}

/// Refuses the names that the kernel would, so that a mount can reach whatever the library stores.
fn checked(name: &[u8]) -> Result<&[u8]> {
    match name {
        name if name.is_empty() || name.len() > 255 => Err(Errno(libc::ERANGE)),
        name if name.contains(&0) => Err(Errno(libc::EINVAL)),
        b"user." | b"trusted." | b"security." => Err(Errno(libc::EINVAL)),
        name @ (b"system.posix_acl_access" | b"system.posix_acl_default") => Ok(name),
        name if [&b"user."[..], b"trusted.", b"security."]
            .iter()
            .any(|space| name.starts_with(space)) =>
        {
            Ok(name)
        }
        _ => Err(Errno(libc::EOPNOTSUPP)),
    }
}
