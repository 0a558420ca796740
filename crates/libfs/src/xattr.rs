//! Extended attributes, and with them POSIX ACLs.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use pmfs_core::{Errno, Files, Kind, Result, SetXattr};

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
        Ok(self
            .paths()
            .with_target(&target, |node| self.core().get_xattr(node, checked(name.as_ref())?))?)
    }

    /// The names of a file's attributes.
    pub fn list_xattrs(&self, target: impl Target) -> io::Result<Vec<OsString>> {
        let names = self.paths().with_target(&target, |node| self.core().list_xattrs(node))?;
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
        Ok(self.paths().with_target(&target, |node| {
            let name = checked(name.as_ref())?;
            if name.starts_with(b"user.")
                && !matches!(self.core().stat(node)?.kind, Kind::File | Kind::Directory)
            {
                return Err(Errno(libc::EPERM));
            }
            self.core().set_xattr(node, name, value.as_ref(), how, false)
        })?)
    }

    /// Removes an attribute; ENODATA if the file has none of that name.
    pub fn remove_xattr(&self, target: impl Target, name: impl AsRef<OsStr>) -> io::Result<()> {
        Ok(self
            .paths()
            .with_target(&target, |node| self.core().remove_xattr(node, checked(name.as_ref())?))?)
    }
}

/// Refuses the names that the kernel would, so that a mount can reach whatever the library stores.
fn checked(name: &OsStr) -> Result<&[u8]> {
    match name.as_bytes() {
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
