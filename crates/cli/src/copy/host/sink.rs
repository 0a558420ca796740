//! Writes a tree into an empty directory of the host.
//!
//! Every name is resolved from a descriptor of its parent, without following links, and nothing is
//! overwritten. So nothing lands outside the target, even if another process meddles with it.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;

use pmfs_core::Time;
use rustix::fs::{self as sys, AtFlags, CWD, FileType, Gid, Mode, OFlags, Uid, XattrFlags};
use rustix::io::Errno;

use super::cursor::{Cursor, handle};
use crate::copy::Sink;
use crate::copy::entry::{Attributes, Body, Entry, Layout, SET_ID_BITS};
use crate::copy::path::TreePath;
use crate::copy::xattr::{ACCESS_ACL, DEFAULT_ACL, Xattr};

/// What is being built stays private until it has its own owner and mode.
const PRIVATE: Mode = Mode::RWXU;

pub struct HostSink {
    cursor: Cursor,
    /// Finds the files that hard links name, which may lie far from the links.
    link_cursor: Cursor,
}

impl HostSink {
    pub fn create(target: &Path) -> io::Result<Self> {
        fs::create_dir_all(target)?;
        if fs::read_dir(target)?.next().is_some() {
            let message = "it is not empty; name a new or empty directory";
            return Err(io::Error::new(ErrorKind::DirectoryNotEmpty, message));
        }
        let top = File::open(target)?;
        // The target's own ACLs would pass to everything in it. Mostly there are none to remove.
        for acl in [ACCESS_ACL, DEFAULT_ACL] {
            let _ = sys::fremovexattr(&top, acl);
        }
        Ok(Self { link_cursor: Cursor::new(top.try_clone()?), cursor: Cursor::new(top) })
    }
}

impl Sink for HostSink {
    const ENFORCES_MODES: bool = true;

    fn objection(&self, xattr: &Xattr, body: &Body) -> Option<&'static str> {
        xattr.linux_objection(body)
    }

    fn add(&mut self, entry: &Entry, data: &mut dyn Read) -> io::Result<()> {
        if matches!(entry.body, Body::Directory) && entry.path.is_top() {
            return Ok(());
        }
        let (parent, name) = self.cursor.locate(&entry.path)?;

        let added = match &entry.body {
            Body::Directory => return Ok(sys::mkdirat(parent, name, PRIVATE)?),
            Body::HardLink(first) => {
                let (first_parent, first_name) = self.link_cursor.locate(first)?;
                return Ok(sys::linkat(first_parent, first_name, parent, name, AtFlags::empty())?);
            }
            Body::File(layout) => add_file(parent, name, layout, data)?,
            Body::Symlink(target) => {
                sys::symlinkat(&target[..], parent, name)?;
                handle(parent, name)?
            }
            Body::Special { kind, rdev } => {
                let file_type = FileType::from_raw_mode(kind.mode_bits());
                sys::mknodat(parent, name, file_type, PRIVATE, *rdev)?;
                handle(parent, name)?
            }
        };
        set_attributes(&added, &entry.attributes, matches!(entry.body, Body::Symlink(_)))
    }

    fn seal(&mut self, directory: &TreePath, attributes: &Attributes) -> io::Result<()> {
        let (parent, name) = self.cursor.locate(directory)?;
        set_attributes(&handle(parent, name)?, attributes, false)
    }

    fn finish(self) -> io::Result<()> {
        Ok(sys::syncfs(self.cursor.top())?)
    }
}

fn add_file(
    parent: BorrowedFd,
    name: &[u8],
    layout: &Layout,
    data: &mut dyn Read,
) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let file = File::from(sys::openat(parent, name, flags, PRIVATE)?);
    let filled = file
        .set_len(layout.size)
        .and_then(|()| layout.scatter(data, |offset, piece| file.write_all_at(piece, offset)));
    if filled.is_err() {
        sys::unlinkat(parent, name, AtFlags::empty())?;
    }
    filled.map(|()| file)
}

/// The order matters: a new owner clears set-id bits and capabilities, and a mode or an ACL may
/// take away the right to set other attributes.
fn set_attributes(inode: &File, attributes: &Attributes, is_symlink: bool) -> io::Result<()> {
    // Most calls refuse an O_PATH descriptor, but accept its name in /proc.
    let path = format!("/proc/self/fd/{}", inode.as_raw_fd());

    let (uid, gid) =
        (Uid::from_raw_unchecked(attributes.uid), Gid::from_raw_unchecked(attributes.gid));
    let permissions = match sys::chownat(inode, "", Some(uid), Some(gid), AtFlags::EMPTY_PATH) {
        Ok(()) => attributes.permissions,
        // As with tar, an ordinary user's copies are that user's, and must not run as them.
        Err(Errno::PERM) if !rustix::process::geteuid().is_root() => {
            attributes.permissions & !SET_ID_BITS
        }
        Err(error) => return Err(error.into()),
    };

    let (acls, others): (Vec<_>, Vec<_>) = attributes.xattrs.iter().partition(|x| x.is_acl());
    let mut outcome = Ok(());
    for xattr in others.into_iter().chain(acls) {
        let set = sys::setxattr(&path, &xattr.name[..], &xattr.value, XattrFlags::empty());
        outcome = outcome.and(set.map_err(|error| xattr.explain(error)));
    }

    if !is_symlink {
        sys::chmod(&path, Mode::from_raw_mode(permissions))?;
    }
    let timespec = |time: Time| sys::Timespec { tv_sec: time.seconds, tv_nsec: time.nanos.into() };
    let times = sys::Timestamps {
        last_access: timespec(attributes.accessed),
        last_modification: timespec(attributes.modified),
    };
    sys::utimensat(CWD, &path, &times, AtFlags::empty())?;
    outcome
}
