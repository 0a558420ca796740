//! Pools as a whole: making, opening, describing and looking after them.

mod backup;
mod defrag;
mod emulation;
mod format;
mod info;
mod members;
mod options;
mod quota;
mod scrub;
mod snapshot;

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use pmfs_core::{Device, Pool};

use crate::calls::{Call, SyncAll};
use crate::connection::Connection;
use crate::context::{Context, User};
use crate::locks::Locks;
use crate::route::{Route, Shards, Way};
use crate::{File, OpenOptions};
pub use backup::{Change, ChangeKind, ReceiveReport, SendOptions, SendReport};
pub use defrag::DefragReport;
pub use emulation::Emulation;
pub use format::{FormatOptions, Protection};
pub use info::{Counters, DeviceInfo, Durability, Info, Space, Usage};
pub use members::{GrowOptions, RemirrorReport, ReplaceOptions, ReplaceReport};
pub use options::PoolOptions;
pub use quota::Quota;
pub use scrub::{DamagedFile, ScrubReport};
pub use snapshot::Snapshot;

/// An open pool, with the functions of [`std::fs`] as methods.
///
/// Clones are cheap and share the pool among threads. It closes when the last clone, open file and
/// map is dropped. Only one process has a pool open at a time, and in a forked child every call
/// fails. Any number of others can [`connect`](Self::connect) to its mount.
#[derive(Clone)]
pub struct Pmfs(Arc<Shared>);

struct Shared {
    route: Route,
    shards: Shards,
    /// Keeps the directory of [`Pmfs::open_dir`].
    _start: Option<File>,
}

/// # Pools
impl Pmfs {
    /// Makes a pool of `size` bytes in a new file, and opens it.
    ///
    /// It never overwrites: a file that holds a pool or any other data is refused.
    /// [`FormatOptions`] can, and also formats dax devices.
    pub fn create(path: impl AsRef<Path>, size: u64) -> io::Result<Pmfs> {
        FormatOptions::new().size(size).format([&path])?;
        PoolOptions::new().open_devices([&path])
    }

    /// Opens a pool, recovering it if it was not closed.
    ///
    /// `source` is a path, several paths joined by commas, `UUID=…` or `LABEL=…`. One dax device
    /// finds the other members of its pool. [`PoolOptions`] has the other ways to open one.
    pub fn open(source: impl AsRef<Path>) -> io::Result<Pmfs> {
        PoolOptions::new().open(source)
    }

    /// Opens the pool in the file at `path`, and first makes one of `size` bytes if there is no file.
    ///
    /// The new file appears whole or not at all. A file that is not a pool is refused.
    pub fn open_or_create(path: impl AsRef<Path>, size: u64) -> io::Result<Pmfs> {
        PoolOptions::new().open_or_create(path, FormatOptions::new().size(size))
    }

    /// Reaches a mounted pool through shared memory, with the directory `path` on it as the root.
    ///
    /// Calls go to whoever serves the mount, and do not enter the kernel. They are as atomic and
    /// durable as on a pool that this process has open, and are checked as on the mount, against
    /// the credentials that the calling thread has now. A forked child has the connection too.
    ///
    /// Once the mount has gone, calls fail with ENOTCONN. One that was under way then has happened
    /// in full or not at all.
    ///
    /// ```no_run
    /// let fs = pmfs::Pmfs::connect("/mnt/shop")?;
    /// fs.write("/stock", "3")?; // the mount's /mnt/shop/stock
    /// # std::io::Result::Ok(())
    /// ```
    pub fn connect(path: impl AsRef<Path>) -> io::Result<Pmfs> {
        Connection::to_mount(path.as_ref()).map(Pmfs::connected)
    }

    /// A handle to the same pool whose relative paths start at the directory `path`, as those of
    /// `openat` do. It follows the directory through renames.
    ///
    /// It confines nothing: `..`, absolute paths and calls on the pool as a whole work as before.
    ///
    /// ```
    /// # let dir = tempfile::tempdir_in("/dev/shm")?;
    /// # let fs = pmfs::Pmfs::create(dir.path().join("pool"), 64 << 20)?;
    /// fs.create_dir("/inbox")?;
    /// let inbox = fs.open_dir("/inbox")?;
    /// fs.rename("/inbox", "/archive")?;
    /// inbox.write("letter", "hello")?;
    /// assert_eq!(fs.read("/archive/letter")?, b"hello");
    /// # std::io::Result::Ok(())
    /// ```
    pub fn open_dir(&self, path: impl AsRef<Path>) -> io::Result<Pmfs> {
        let dir = OpenOptions::new().read(true).custom_flags(libc::O_DIRECTORY).open(self, path)?;
        let route = Route { start: Some(dir.opened()), ..self.route().clone() };
        Ok(Pmfs(Arc::new(Shared { route, shards: Shards::new(), _start: Some(dir) })))
    }

    /// The default [`PoolOptions`].
    pub fn options() -> PoolOptions {
        PoolOptions::new()
    }

    /// Makes all buffered writes durable. Without a write buffer they already are.
    pub fn sync_all(&self) -> io::Result<()> {
        self.call(SyncAll {})
    }

    /// Closes the pool now, and reports the errors that dropping it could not.
    ///
    /// Clones and open files that remain fail from then on. While bytes are borrowed or mapped it
    /// fails with EBUSY, and the pool stays open. Of a connection, it closes only that.
    pub fn close(self) -> io::Result<()> {
        match &self.route().way {
            Way::Embedded(context) => context.pool.close()?,
            Way::Connected(connection) => connection.close(),
        }
        Ok(())
    }

    #[doc(hidden)]
    pub fn from_core(pool: Pool) -> Pmfs {
        Pmfs::new(Way::Embedded(Context::new(pool, User::of_process(), None)))
    }

    /// Panics for a connection.
    #[doc(hidden)]
    #[inline]
    pub fn core(&self) -> &Pool {
        &self.context("that").expect("a connection has no pool of its own").pool
    }

    /// Fails for a connection.
    #[doc(hidden)]
    pub fn locks(&self) -> io::Result<&Arc<Locks>> {
        Ok(&self.context("mounting")?.locks)
    }

    pub(crate) fn connected(connection: Connection) -> Pmfs {
        Pmfs::new(Way::Connected(Arc::new(connection)))
    }

    fn new(way: Way) -> Pmfs {
        Pmfs(Arc::new(Shared {
            route: Route { way, start: None },
            shards: Shards::new(),
            _start: None,
        }))
    }

    /// For `work` that a connection cannot do.
    pub(crate) fn context(&self, work: &str) -> io::Result<&Context> {
        let Way::Embedded(context) = &self.route().way else {
            let message = format!(
                "{work} is for the process that has the pool open, and this is a connection; \
                 the pmfs command can look after a mounted pool"
            );
            return Err(io::Error::new(io::ErrorKind::Unsupported, message));
        };
        Ok(context)
    }

    #[inline]
    pub(crate) fn route(&self) -> &Route {
        &self.0.route
    }

    pub(crate) fn share_route(&self) -> Arc<Route> {
        self.0.shards.share(self.route())
    }

    #[inline(always)]
    pub(crate) fn call<C: Call>(&self, call: C) -> io::Result<C::Answer> {
        Ok(self.route().call(call)?)
    }
}

impl fmt::Debug for Pmfs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pmfs").finish_non_exhaustive()
    }
}

fn resolve(source: impl AsRef<Path>) -> io::Result<Vec<Device>> {
    Ok(pmfs_core::resolve_source(source.as_ref().as_os_str())?)
}

fn devices(paths: impl IntoIterator<Item: AsRef<Path>>) -> Vec<Device> {
    paths.into_iter().map(|path| Device::Path(path.as_ref().to_owned())).collect()
}

/// A caller's `progress`, as the core takes it.
fn goes_on(mut progress: impl FnMut(u64, u64) -> ControlFlow<()>) -> impl FnMut(u64, u64) -> bool {
    move |done, total| progress(done, total).is_continue()
}
