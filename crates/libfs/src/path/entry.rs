//! The last component of a path.

use pmfs_core::{Errno, Kind, Node, Result};

/// A name in a directory. It need not exist.
#[derive(Clone, Copy)]
pub(crate) struct Entry<'p> {
    pub dir: Node,
    /// "." where the path is only slashes.
    pub name: &'p [u8],
    /// The path ended in a slash, so it can name only a directory.
    pub slash: bool,
    pub as_of: super::AsOf,
}

impl Entry<'_> {
    /// "." and ".." can be looked up, but not made, removed or renamed.
    pub fn is_dots(self) -> bool {
        matches!(self.name, b"." | b"..")
    }

    /// Whether an inode of this kind, found here, is a link to follow rather than the path's end.
    pub fn leads_on(self, kind: Kind, follow: bool) -> Result<bool> {
        match kind {
            Kind::Directory => Ok(false),
            Kind::Symlink => Ok(follow || self.slash),
            _ if self.slash => Err(Errno(libc::ENOTDIR)),
            _ => Ok(false),
        }
    }
}

/// Splits off the last component: `a/b//c/` gives `a/b` and `c`. Both are empty for the root.
pub(super) fn split_last(path: &[u8]) -> (&[u8], &[u8]) {
    let path = trim_slashes(path);
    match path.iter().rposition(|&b| b == b'/') {
        Some(at) => (trim_slashes(&path[..at]), &path[at + 1..]),
        None => (&[], path),
    }
}

fn trim_slashes(mut path: &[u8]) -> &[u8] {
    while let [rest @ .., b'/'] = path {
        path = rest;
    }
    path
}

pub(super) fn components(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    path.split(|&b| b == b'/').filter(|name| !name.is_empty())
}

/// Refuses what the kernel would not take as a path.
pub(super) fn check(path: &[u8]) -> Result<()> {
    if path.is_empty() {
        Err(Errno(libc::ENOENT))
    } else if path.len() >= libc::PATH_MAX as usize {
        Err(Errno(libc::ENAMETOOLONG))
    } else if path.contains(&0) {
        Err(Errno(libc::EINVAL))
    } else {
        Ok(())
    }
}
