//! Pools as a whole: making, opening, describing and looking after them.

mod defrag;
mod emulation;
mod format;
mod info;
mod options;
mod scrub;
mod snapshot;

use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use pmfs_core::{Device, Pool};
use pmfs_sim::Emulator;

use crate::claims::Claims;
use crate::context::{Context, Shards, User};
use crate::path::Paths;
use crate::{File, OpenOptions};
pub use defrag::DefragReport;
pub use emulation::Emulation;
pub use format::{FormatOptions, GrowOptions, Protection};
pub use info::{Counters, DeviceInfo, Durability, Info, Space, Usage};
pub use options::PoolOptions;
pub use scrub::{DamagedFile, ScrubReport};
pub use snapshot::Snapshot;

/// An open pool, with the functions of [`std::fs`] as methods.
///
/// Clones are cheap and share the pool among threads. It closes when the last clone, open file and
/// map is dropped. Only one process has a pool open at a time; in a forked child every call fails.
#[derive(Clone)]
pub struct Pmfs(Arc<Shared>);

struct Shared {
    context: Context,
    shards: Shards,
    claims: Arc<Claims>,
    emulator: Option<Arc<Emulator>>,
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
        Ok(Pmfs(Arc::new(Shared {
            context: Context { start: dir.node(), ..self.context().clone() },
            shards: Shards::new(),
            claims: self.0.claims.clone(),
            emulator: self.0.emulator.clone(),
            _start: Some(dir),
        })))
    }

    /// The default [`PoolOptions`].
    pub fn options() -> PoolOptions {
        PoolOptions::new()
    }

    /// Makes all buffered writes durable. Without a write buffer they already are.
    pub fn sync_all(&self) -> io::Result<()> {
        Ok(self.core().sync_all()?)
    }

    /// Closes the pool now, and reports the errors that dropping it could not.
    ///
    /// Clones and open files that remain fail from then on. While bytes are borrowed or mapped it
    /// fails with EBUSY, and the pool stays open.
    pub fn close(self) -> io::Result<()> {
        Ok(self.core().close()?)
    }

    #[doc(hidden)]
    pub fn from_core(pool: Pool) -> Pmfs {
        Pmfs::new(pool, User::of_process(), None)
    }

    #[doc(hidden)]
    #[inline]
    pub fn core(&self) -> &Pool {
        &self.0.context.pool
    }

    #[doc(hidden)]
    pub fn claims(&self) -> &Claims {
        &self.0.claims
    }

    fn new(pool: Pool, user: User, emulator: Option<Arc<Emulator>>) -> Pmfs {
        Pmfs(Arc::new(Shared {
            context: Context::new(pool, user),
            shards: Shards::new(),
            claims: Arc::default(),
            emulator,
            _start: None,
        }))
    }

    #[inline]
    pub(crate) fn context(&self) -> &Context {
        &self.0.context
    }

    pub(crate) fn share_context(&self) -> Arc<Context> {
        self.0.shards.share(&self.0.context)
    }

    #[inline]
    pub(crate) fn paths(&self) -> Paths<'_, Pool> {
        self.0.context.paths()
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
