//! Extended attributes, and which of them Linux lets a file have.

use std::io;

use pmfs_core::Escaped;

use super::entry::Body;

pub const ACCESS_ACL: &[u8] = b"system.posix_acl_access";
pub const DEFAULT_ACL: &[u8] = b"system.posix_acl_default";
const CAPABILITIES: &[u8] = b"security.capability";
const SELINUX_LABEL: &[u8] = b"security.selinux";

pub struct Xattr {
    pub name: Vec<u8>,
    pub value: Vec<u8>,
}

impl Xattr {
    pub fn is_acl(&self) -> bool {
        self.name == ACCESS_ACL || self.name == DEFAULT_ACL
    }

    fn needs_root(&self) -> bool {
        self.is_in("trusted.") || self.is_in("security.") && self.name != SELINUX_LABEL
    }

    /// Why the kernel would neither set it on such a file nor let it be read, if that is so.
    pub fn linux_objection(&self, body: &Body) -> Option<&'static str> {
        let fits_the_kind = match &self.name[..] {
            ACCESS_ACL => !matches!(body, Body::Symlink(_)),
            DEFAULT_ACL => matches!(body, Body::Directory),
            CAPABILITIES if !self.holds_capabilities() => return Some("its value is malformed"),
            _ if self.is_in("user.") => matches!(body, Body::File(_) | Body::Directory),
            _ if self.is_in("trusted.") || self.is_in("security.") => true,
            _ => return Some("Linux has no such attribute"),
        };
        (!fits_the_kind).then_some("Linux does not allow it on this kind of file")
    }

    /// The same, or why this user may not give it to a file in a pool.
    pub fn import_objection(&self, body: &Body) -> Option<&'static str> {
        let is_forbidden = self.needs_root() && !rustix::process::geteuid().is_root();
        self.linux_objection(body).or(is_forbidden.then_some("only root may set it"))
    }

    /// The error's kind is dropped: ENOSPC here may be one file's limit, which stops no copy.
    pub fn explain(&self, error: impl Into<io::Error>) -> io::Error {
        io::Error::other(format!("cannot set {}: {}", Escaped(&self.name), error.into()))
    }

    fn is_in(&self, namespace: &str) -> bool {
        self.name.strip_prefix(namespace.as_bytes()).is_some_and(|rest| !rest.is_empty())
    }

    /// The first word holds the "effective" flag and a revision, which fixes the length.
    fn holds_capabilities(&self) -> bool {
        matches!(
            (&self.value[..], self.value.len()),
            ([0 | 1, 0, 0, 2, ..], 20) | ([0 | 1, 0, 0, 3, ..], 24)
        )
    }
}
