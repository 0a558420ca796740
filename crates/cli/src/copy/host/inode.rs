//! Makes one member of a tree in a host directory, and gives it its attributes.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::FileExt;

use pmfs_core::Time;
use rustix::fs::{self as sys, AtFlags, CWD, FileType, Gid, Mode, OFlags, Uid, XattrFlags};
use rustix::io::Errno;

use super::cursor::{Cursor, handle, path_of};
use crate::copy::entry::{Attributes, Body, Layout, SET_ID_BITS};

/// What is being built stays private until it has its own owner and mode.
pub const PRIVATE: Mode = Mode::RWXU;

/// Takes a name that is free, and leaves it so on failure. `finder` finds what a hard link names.
///
/// Returns the inode if it wants its attributes now: a hard link has them, and a directory waits.
pub fn make(
    (parent, name): (BorrowedFd, &[u8]),
    body: &Body,
    data: &mut dyn Read,
    finder: &mut Cursor,
) -> io::Result<Option<File>> {
    match body {
        Body::Directory => {
            sys::mkdirat(parent, name, PRIVATE)?;
            Ok(None)
        }
        Body::HardLink(first) => {
            let linked = finder.locate(first).and_then(|(first_parent, first_name)| {
                Ok(sys::linkat(first_parent, first_name, parent, name, AtFlags::empty())?)
            });
            let explain = |error: io::Error| {
                io::Error::new(error.kind(), format!("cannot link to {first}: {error}"))
            };
            linked.map(|()| None).map_err(explain)
        }
        Body::File(layout) => make_file(parent, name, layout, data).map(Some),
        Body::Symlink(target) => {
            sys::symlinkat(&target[..], parent, name)?;
            handle(parent, name).map(Some)
        }
        Body::Special { kind, rdev } => {
            let file_type = FileType::from_raw_mode(kind.mode_bits());
            sys::mknodat(parent, name, file_type, PRIVATE, *rdev)?;
            handle(parent, name).map(Some)
        }
    }
}

fn make_file(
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
pub fn set_attributes(inode: &File, attributes: &Attributes, is_symlink: bool) -> io::Result<()> {
    let path = path_of(inode);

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
