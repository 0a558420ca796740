//! Open files.

mod handle;
mod lock;
mod map;
mod open;
mod ranges;
mod stream;

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::SystemTime;
use std::{fmt, io};

use parking_lot::Mutex;
use pmfs_core::{Errno, Node, Result};

use crate::calls::{Call, Chmod, Close, Describe, Duplicate, Resize, SyncFile};
use crate::route::Route;
use crate::target::Location;
use crate::{FileTimes, Metadata};
pub use handle::FileHandle;
pub use map::{Borrowed, Map, MapMut};
pub use open::OpenOptions;
pub(crate) use open::{Flags, Opened};
use stream::Position;

/// An open file: [`Read`](io::Read), [`Write`](io::Write), [`Seek`](io::Seek) and
/// [`FileExt`](std::os::unix::fs::FileExt), from any number of threads.
///
/// A write of any size is atomic, is never short, and is durable when it returns (unless the pool
/// has a [write buffer](crate::PoolOptions::write_buffer)). The file keeps its pool open, and
/// outlives its own last name.
pub struct File {
    route: Arc<Route>,
    opened: Opened,
    position: Mutex<Position>,
}

impl File {
    /// A blank set of [`OpenOptions`].
    pub fn options() -> OpenOptions {
        OpenOptions::new()
    }

    /// Another handle to the same open file. The two share one position and one lock, as after `dup`.
    pub fn try_clone(&self) -> io::Result<File> {
        let position = Position::Shared(self.position.lock().share()).into();
        let opened = self.call(Duplicate { file: self.opened })?;
        Ok(File { route: self.route.clone(), opened, position })
    }

    /// Describes the file.
    pub fn metadata(&self) -> io::Result<Metadata> {
        self.call(Describe { target: self.location() }).map(Metadata)
    }

    /// Truncates the file, or extends it with a hole.
    pub fn set_len(&self, size: u64) -> io::Result<()> {
        if !self.opened.flags.writes() {
            return Err(Errno(libc::EINVAL).into());
        }
        self.call(Resize { file: self.location(), size })
    }

    /// Changes the file's mode.
    pub fn set_permissions(&self, permissions: Permissions) -> io::Result<()> {
        self.call(Chmod { target: self.location(), mode: permissions.mode() })
    }

    /// Changes the file's times.
    pub fn set_times(&self, times: FileTimes) -> io::Result<()> {
        self.call(times.set_on(self.location()))
    }

    /// Changes the time of the last modification.
    pub fn set_modified(&self, time: SystemTime) -> io::Result<()> {
        self.set_times(FileTimes::new().set_modified(time))
    }

    /// Makes the file's buffered writes durable. Without a write buffer they already are.
    pub fn sync_all(&self) -> io::Result<()> {
        if self.route.has_nothing_to_sync() {
            Ok(())
        } else {
            self.call(SyncFile { file: self.opened })
        }
    }

    /// The same as [`sync_all`](Self::sync_all): data and metadata are committed together.
    pub fn sync_data(&self) -> io::Result<()> {
        self.sync_all()
    }

    #[doc(hidden)]
    #[inline]
    pub fn node(&self) -> Node {
        self.opened.node
    }

    #[inline]
    pub(crate) fn route(&self) -> &Arc<Route> {
        &self.route
    }

    #[inline]
    pub(crate) fn opened(&self) -> Opened {
        self.opened
    }

    #[inline]
    pub(crate) fn location(&self) -> Location<'static> {
        Location::Open(self.opened)
    }

    #[inline(always)]
    pub(crate) fn call<C: Call>(&self, call: C) -> io::Result<C::Answer> {
        Ok(self.route.call(call)?)
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // Its lock goes first, while the inode's number is still its own.
        *self.position.get_mut() = Position::Own(0);
        _ = self.route.call(Close { file: self.opened });
    }
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("File")
            .field("ino", &self.node().ino)
            .field("read", &self.opened.flags.reads())
            .field("write", &self.opened.flags.writes())
            .finish()
    }
}

/// To Linux, an offset of 2^63 or more is negative.
#[inline]
pub(crate) fn file_offset(offset: u64) -> Result<u64> {
    if i64::try_from(offset).is_ok() { Ok(offset) } else { Err(Errno(libc::EINVAL)) }
}
