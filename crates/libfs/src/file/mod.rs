//! Open files.

mod handle;
mod map;
mod open;
mod ranges;
mod stream;

use std::fs::Permissions;
use std::sync::Arc;
use std::time::SystemTime;
use std::{fmt, io};

use parking_lot::Mutex;
use pmfs_core::{Errno, Files, Node, Pool, Result, SetAttributes, WriteFlags};

use crate::context::Context;
use crate::{FileTimes, Metadata};
pub use handle::FileHandle;
pub use map::{Borrowed, Map, MapMut};
use open::Flags;
pub use open::OpenOptions;
use stream::Position;

/// An open file: [`Read`](io::Read), [`Write`](io::Write), [`Seek`](io::Seek) and
/// [`FileExt`](std::os::unix::fs::FileExt), from any number of threads.
///
/// A write of any size is atomic, is never short, and is durable when it returns (unless the pool
/// has a [write buffer](crate::PoolOptions::write_buffer)). The file keeps its pool open, and
/// outlives its own last name.
pub struct File {
    context: Arc<Context>,
    /// Pinned until the file is dropped.
    node: Node,
    flags: Flags,
    position: Mutex<Position>,
}

impl File {
    /// A blank set of [`OpenOptions`].
    pub fn options() -> OpenOptions {
        OpenOptions::new()
    }

    /// Another handle to the same open file. The two share one position, as after `dup`.
    pub fn try_clone(&self) -> io::Result<File> {
        let position = self.position.lock().share().into();
        self.pool().pin(self.node)?;
        Ok(File { context: self.context.clone(), node: self.node, flags: self.flags, position })
    }

    /// Describes the file.
    pub fn metadata(&self) -> io::Result<Metadata> {
        Ok(Metadata(self.pool().stat(self.node)?))
    }

    /// Truncates the file, or extends it with a hole.
    pub fn set_len(&self, size: u64) -> io::Result<()> {
        self.writable().map_err(|_| Errno(libc::EINVAL))?;
        Ok(resize(self.pool(), &self.context, self.node, size)?)
    }

    /// Changes the file's mode.
    pub fn set_permissions(&self, permissions: Permissions) -> io::Result<()> {
        Ok(self.context.paths().set_permissions(&self, &permissions)?)
    }

    /// Changes the file's times.
    pub fn set_times(&self, times: FileTimes) -> io::Result<()> {
        Ok(self.context.paths().set_times(&self, times)?)
    }

    /// Changes the time of the last modification.
    pub fn set_modified(&self, time: SystemTime) -> io::Result<()> {
        self.set_times(FileTimes::new().set_modified(time))
    }

    /// Makes the file's buffered writes durable. Without a write buffer they already are.
    pub fn sync_all(&self) -> io::Result<()> {
        Ok(self.pool().sync(self.node)?)
    }

    /// The same as [`sync_all`](Self::sync_all): data and metadata are committed together.
    pub fn sync_data(&self) -> io::Result<()> {
        self.sync_all()
    }

    #[doc(hidden)]
    #[inline]
    pub fn node(&self) -> Node {
        self.node
    }

    #[inline]
    pub(crate) fn context(&self) -> &Context {
        &self.context
    }

    #[inline]
    pub(crate) fn pool(&self) -> &Pool {
        &self.context.pool
    }

    #[inline]
    pub(crate) fn readable(&self) -> Result<Node> {
        if self.flags.reads() { Ok(self.node) } else { Err(Errno(libc::EBADF)) }
    }

    #[inline]
    pub(crate) fn writable(&self) -> Result<Node> {
        if self.flags.writes() { Ok(self.node) } else { Err(Errno(libc::EBADF)) }
    }

    pub(crate) fn linkable(&self) -> Result<Node> {
        if self.flags.has(libc::O_TMPFILE | libc::O_EXCL) {
            Err(Errno(libc::ENOENT))
        } else {
            Ok(self.node)
        }
    }

    #[inline]
    pub(crate) fn write_flags(&self) -> WriteFlags {
        WriteFlags {
            append: self.flags.has(libc::O_APPEND),
            sync: self.flags.has(libc::O_DSYNC) || self.flags.has(libc::O_DIRECT),
            drop_set_id: self.context.user.drops_set_id(),
            ..WriteFlags::default()
        }
    }
}

impl Drop for File {
    fn drop(&mut self) {
        self.pool().unpin(self.node, 1);
    }
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("File")
            .field("ino", &self.node.ino)
            .field("read", &self.flags.reads())
            .field("write", &self.flags.writes())
            .finish()
    }
}

pub(crate) fn resize(files: &impl Files, context: &Context, file: Node, size: u64) -> Result<()> {
    let (size, drop_set_id) = (Some(file_offset(size)?), context.user.drops_set_id());
    files
        .set_attributes(file, &SetAttributes { size, drop_set_id, ..SetAttributes::default() })
        .map(drop)
}

/// To Linux, an offset of 2^63 or more is negative.
#[inline]
pub(crate) fn file_offset(offset: u64) -> Result<u64> {
    if i64::try_from(offset).is_ok() { Ok(offset) } else { Err(Errno(libc::EINVAL)) }
}
