//! The ways to open a pool.

use std::io;
use std::path::Path;
use std::time::Duration;

use pmfs_core::{Atime, Device, Pool};
use pmfs_sim::Emulator;

use super::{Emulation, FormatOptions, Pmfs, devices, resolve};
use crate::context::{Context, User};
use crate::route::Way;

/// How to open a pool. Nothing chosen here is stored in it.
///
/// ```
/// # let dir = tempfile::tempdir_in("/dev/shm")?;
/// # let path = dir.path().join("pool");
/// # pmfs::Pmfs::create(&path, 64 << 20)?;
/// let fs = pmfs::PoolOptions::new().read_only(true).open(&path)?;
/// assert!(fs.write("/a", "no").is_err());
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct PoolOptions {
    core: pmfs_core::OpenOptions,
    emulation: Option<Emulation>,
    owner: Option<(u32, u32)>,
    umask: Option<u32>,
}

impl PoolOptions {
    /// The defaults: writable, and durable on return.
    pub fn new() -> Self {
        Self::default()
    }

    /// Changes no byte of the pool, even if it needs recovery. Changes get EROFS.
    pub fn read_only(&mut self, read_only: bool) -> &mut Self {
        self.core.read_only = read_only;
        self
    }

    /// Lets a mirrored pool be opened with one device missing or stale. Unless it is
    /// [read-only](Self::read_only), that device is then stale until [`Pmfs::replace`] fills it.
    pub fn degraded(&mut self, degraded: bool) -> &mut Self {
        self.core.degraded = degraded;
        self
    }

    /// Refuses a pool that would not survive a power cut, such as one in `/dev/shm`.
    pub fn require_durable(&mut self, require: bool) -> &mut Self {
        self.core.require_durable = require;
        self
    }

    /// Whether a pool in an ordinary disk file is synced at each operation, as it is by default.
    /// If not, it survives a crash of the process, but a crash of the machine can destroy it.
    pub fn msync(&mut self, msync: bool) -> &mut Self {
        self.core.no_msync = !msync;
        self
    }

    /// Updates access times as Linux's `relatime` does. By default reads never change them.
    pub fn relatime(&mut self, relatime: bool) -> &mut Self {
        self.core.atime = if relatime { Atime::Relative } else { Atime::Never };
        self
    }

    /// Keeps writes that nobody syncs in up to `bytes` of DRAM, for media that write slowly.
    ///
    /// Such a write is durable after [`File::sync_all`](crate::File::sync_all), or within 30
    /// seconds. After a crash each file is as it was after some prefix of its writes, no earlier
    /// than its last sync.
    pub fn write_buffer(&mut self, bytes: u64) -> &mut Self {
        self.core.buffer = Some(bytes);
        self
    }

    /// Limits the DRAM for the indexes of files, directories and snapshots. Beyond it, those that
    /// nobody is using are dropped, and read again from the pool when they are needed.
    ///
    /// The default is an eighth of the machine's memory, or of the process's control group's.
    pub fn cache(&mut self, bytes: u64) -> &mut Self {
        self.core.cache = Some(bytes);
        self
    }

    /// Limits the large writes in progress on each device; 0 lifts the limit. The default is 4 on
    /// real persistent memory, and no limit elsewhere.
    pub fn writers_per_device(&mut self, writers: usize) -> &mut Self {
        self.core.writers_per_device = Some(writers);
        self
    }

    /// For callers in languages where another thread can change a buffer while it is being written.
    /// The file then gets a mixture of old and new bytes, but always one that its checksums match.
    pub fn racy_buffers(&mut self, racy: bool) -> &mut Self {
        self.core.racy_buffers = racy;
        self
    }

    /// Slows the medium down to the speed of persistent memory, for measurements.
    pub fn emulate(&mut self, emulation: Emulation) -> &mut Self {
        self.emulation = Some(emulation);
        self
    }

    /// How long to wait for another process to close the pool. The default is not to wait.
    pub fn wait(&mut self, timeout: Duration) -> &mut Self {
        self.core.wait = timeout;
        self
    }

    /// The owner of new files. The default is the process's user and group when the pool is opened.
    pub fn owner(&mut self, uid: u32, gid: u32) -> &mut Self {
        self.owner = Some((uid, gid));
        self
    }

    /// The umask for new files. The default is the process's when the pool is opened.
    pub fn umask(&mut self, umask: u32) -> &mut Self {
        self.umask = Some(umask & 0o777);
        self
    }

    /// Opens the pool that `source` names, as for [`Pmfs::open`].
    pub fn open(&self, source: impl AsRef<Path>) -> io::Result<Pmfs> {
        self.open_members(&resolve(source)?)
    }

    /// Opens the pool on these devices, given in any order. Each path is taken as it is spelt.
    pub fn open_devices(&self, paths: impl IntoIterator<Item: AsRef<Path>>) -> io::Result<Pmfs> {
        self.open_members(&devices(paths))
    }

    /// Opens the pool in the file at `path`, as for [`Pmfs::open_or_create`]. With
    /// [`read_only`](Self::read_only) it makes none.
    ///
    /// Of several processes that do this at once, all get the same pool, if they [`wait`](Self::wait).
    pub fn open_or_create(&self, path: impl AsRef<Path>, new: &FormatOptions) -> io::Result<Pmfs> {
        if !self.core.read_only && matches!(path.as_ref().try_exists(), Ok(false)) {
            new.publish(path.as_ref())?;
        }
        self.open_devices([path])
    }

    fn open_members(&self, members: &[Device]) -> io::Result<Pmfs> {
        let emulator = self.emulation.map(Emulation::checked).transpose()?.map(Emulator::new);
        let tap = emulator.clone().map(|emulator| emulator as _);
        let pool = Pool::open(members, &pmfs_core::OpenOptions { tap, ..self.core.clone() })?;
        let process = User::of_process();
        let (uid, gid) = self.owner.unwrap_or((process.uid, process.gid));
        let user = User::new(uid, gid, self.umask.unwrap_or(process.umask));
        Ok(Pmfs::new(Way::Embedded(Context::new(pool, user, emulator))))
    }
}
