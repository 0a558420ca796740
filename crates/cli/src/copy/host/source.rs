//! Reads a tree from a directory of the host.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use pmfs_core::{Kind, MAX_XATTR_VALUE, Time};
use rustix::buffer::{SpareCapacity, spare_capacity};
use rustix::fs::{Mode, OFlags, SeekFrom, lgetxattr, llistxattr, seek};
use rustix::io::Errno;

use crate::copy::entry::{Attributes, Body, Layout};
use crate::copy::walk::{Identity, Member, Tree};
use crate::copy::xattr::Xattr;

pub struct HostTree {
    top: PathBuf,
    pool_files: Vec<Identity>,
}

impl HostTree {
    /// `pool_members` are left out: a pool cannot hold itself.
    pub fn new(top: &Path, pool_members: impl Iterator<Item = PathBuf>) -> io::Result<Self> {
        let identity = |path| fs::metadata(path).map(|member| (member.dev(), member.ino()));
        let pool_files = pool_members.filter(|path| path.is_file()).map(identity);
        Ok(Self { top: top.canonicalize()?, pool_files: pool_files.collect::<Result<_, _>>()? })
    }
}

impl Tree for HostTree {
    type Handle = PathBuf;

    fn top(&self) -> PathBuf {
        self.top.clone()
    }

    fn children(&mut self, directory: &PathBuf) -> io::Result<Vec<(Vec<u8>, PathBuf)>> {
        let named = |child: fs::DirEntry| (child.file_name().into_vec(), child.path());
        fs::read_dir(directory)?.map(|child| child.map(named)).collect()
    }

    fn inspect(&self, path: &PathBuf) -> io::Result<Member> {
        let stat = fs::symlink_metadata(path)?;
        let body = match Kind::from_mode(stat.mode()).ok_or(io::ErrorKind::Unsupported)? {
            Kind::Directory => Body::Directory,
            Kind::File => Body::File(layout(&open(path)?, stat.len())?),
            Kind::Symlink => Body::Symlink(fs::read_link(path)?.into_os_string().into_vec()),
            kind => Body::Special { kind, rdev: stat.rdev() },
        };
        let attributes = Attributes {
            permissions: stat.mode() & 0o7777,
            uid: stat.uid(),
            gid: stat.gid(),
            accessed: Time { seconds: stat.atime(), nanos: stat.atime_nsec() as u32 },
            modified: Time { seconds: stat.mtime(), nanos: stat.mtime_nsec() as u32 },
            xattrs: xattrs(path)?,
        };
        Ok(Member { identity: (stat.dev(), stat.ino()), links: stat.nlink(), attributes, body })
    }

    fn open(&self, path: &PathBuf, layout: &Layout) -> io::Result<Box<dyn Read>> {
        let file = open(path)?;
        Ok(Box::new(layout.gather(move |offset, buffer| file.read_at(buffer, offset))))
    }

    fn excludes(&self, identity: Identity) -> Option<&'static str> {
        self.pool_files.contains(&identity).then_some("left out: it is the pool itself")
    }
}

/// The flags guard against the file having become a link or a FIFO since it was listed.
fn open(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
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
