//! Reads a tree from a directory of the host.
//!
//! Every name is resolved from a descriptor of its parent, so no path is too long.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use pmfs_core::{Info, Kind, MAX_XATTR_VALUE, Time};
use rustix::buffer::{SpareCapacity, spare_capacity};
use rustix::fs::{Dir, Mode, OFlags, SeekFrom, lgetxattr, llistxattr, openat, readlinkat, seek};
use rustix::io::Errno;

use super::cursor::{Cursor, DESCRIPTORS, handle, path_of};
use crate::copy::entry::{Attributes, Body, Layout};
use crate::copy::path::TreePath;
use crate::copy::walk::{Identity, Member, Tree};
use crate::copy::xattr::Xattr;

pub struct HostTree {
    top: PathBuf,
    cursor: Cursor,
    has_proc: bool,
    left_out: Vec<(Identity, &'static str)>,
    /// The only file system to copy, if others are left out.
    device: Option<u64>,
}

impl HostTree {
    pub fn new(top: &Path) -> io::Result<Self> {
        Ok(Self {
            top: top.canonicalize()?,
            cursor: Cursor::new(File::open(top)?),
            has_proc: Path::new(DESCRIPTORS).is_dir(),
            left_out: Vec::new(),
            device: None,
        })
    }

    /// A directory of a mounted pool, without what is mounted below it.
    pub fn of_mount(top: &File) -> io::Result<Self> {
        Ok(Self { device: Some(top.metadata()?.dev()), ..Self::new(&path_of(top))? })
    }

    /// A pool cannot hold itself.
    pub fn leave_out_pool(&mut self, pool: &Info) {
        let members = pool.members.iter().filter_map(|member| member.path.as_ref());
        for file in members.flat_map(|path| path.metadata()).filter(Metadata::is_file) {
            self.left_out.push(((file.dev(), file.ino()), "left out: it is the pool itself"));
        }
    }

    /// Nor can a copy, which would never end.
    pub fn leave_out_copy(&mut self, copy: &Metadata) {
        self.left_out.push(((copy.dev(), copy.ino()), "left out: it is the copy itself"));
    }

    /// For the calls on extended attributes, which take no directory. Only /proc keeps it short.
    fn host_path(&mut self, path: &TreePath) -> io::Result<PathBuf> {
        if !self.has_proc {
            return Ok(self.top.join(OsStr::from_bytes(&path.to_bytes())));
        }
        let (parent, name) = self.cursor.locate(path)?;
        Ok(path_of(parent).join(OsStr::from_bytes(name)))
    }
}

impl Tree for HostTree {
    type Handle = TreePath;

    fn top(&self) -> TreePath {
        TreePath::default()
    }

    fn children(&mut self, directory: &TreePath) -> io::Result<Vec<(Vec<u8>, TreePath)>> {
        let (parent, name) = self.cursor.locate(directory)?;
        let mut children = Vec::new();
        for child in Dir::new(open(parent, name)?)? {
            let name = child?.file_name().to_bytes().to_vec();
            if name != b"." && name != b".." {
                let path = directory.join(&name)?;
                children.push((name, path));
            }
        }
        Ok(children)
    }

    fn inspect(&mut self, path: &TreePath) -> io::Result<Member> {
        let (parent, name) = self.cursor.locate(path)?;
        let stat = handle(parent, name)?.metadata()?;
        let body = match Kind::from_mode(stat.mode()).ok_or(io::ErrorKind::Unsupported)? {
            Kind::Directory => Body::Directory,
            Kind::File => Body::File(layout(&open(parent, name)?, stat.len())?),
            Kind::Symlink => Body::Symlink(readlinkat(parent, name, Vec::new())?.into_bytes()),
            kind => Body::Special { kind, rdev: stat.rdev() },
        };
        let attributes = Attributes {
            permissions: stat.mode() & 0o7777,
            uid: stat.uid(),
            gid: stat.gid(),
            accessed: Time { seconds: stat.atime(), nanos: stat.atime_nsec() as u32 },
            modified: Time { seconds: stat.mtime(), nanos: stat.mtime_nsec() as u32 },
            xattrs: xattrs(&self.host_path(path)?)?,
        };
        Ok(Member { identity: (stat.dev(), stat.ino()), links: stat.nlink(), attributes, body })
    }

    fn open(&mut self, path: &TreePath, layout: &Layout) -> io::Result<Box<dyn Read>> {
        let (parent, name) = self.cursor.locate(path)?;
        let file = open(parent, name)?;
        Ok(Box::new(layout.gather(move |offset, buffer| file.read_at(buffer, offset))))
    }

    fn excludes(&self, identity: Identity) -> Option<&'static str> {
        if self.device.is_some_and(|device| device != identity.0) {
            return Some("left out: another file system is mounted there");
        }
        self.left_out.iter().find(|(left_out, _)| *left_out == identity).map(|&(_, reason)| reason)
    }
}

/// The flags guard against the file having become a link or a FIFO since it was listed.
fn open(parent: BorrowedFd, name: &[u8]) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(openat(parent, name, flags, Mode::empty())?.into())
}

fn layout(file: &File, size: u64) -> io::Result<Layout> {
    Layout::probe(size, |offset| match seek(file, SeekFrom::Data(offset)) {
        Ok(start) => Ok(Some(start..seek(file, SeekFrom::Hole(start))?)),
        Err(Errno::NXIO) => Ok(None),
        Err(Errno::INVAL) => Ok(Some(offset..size)), // this file system does not report holes
        Err(error) => Err(error.into()),
    })
}

fn xattrs(path: &Path) -> io::Result<Vec<Xattr>> {
    let names = match fetched(|buffer| llistxattr(path, buffer)) {
        Err(Errno::NOTSUP) => Vec::new(),
        names => names?,
    };
    let fetch = |name: &[u8]| {
        Ok(Xattr { name: name.to_vec(), value: fetched(|buffer| lgetxattr(path, name, buffer))? })
    };
    names.split(|&byte| byte == 0).filter(|name| !name.is_empty()).map(fetch).collect()
}

fn fetched(call: impl Fn(SpareCapacity<u8>) -> Result<usize, Errno>) -> Result<Vec<u8>, Errno> {
    // Linux has the same limit for a list of names as for a value.
    let mut buffer = Vec::with_capacity(MAX_XATTR_VALUE);
    call(spare_capacity(&mut buffer))?;
    buffer.shrink_to_fit();
    Ok(buffer)
}
