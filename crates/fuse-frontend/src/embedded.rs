//! Mounts a pool that the program goes on using through the library.

use std::path::Path;
use std::{fmt, io};

use nix::mount::MsFlags;
use pmfs::Pmfs;
use pmfs_core::{Errno, Transaction};

use crate::mount::{MountPoint, Mounted, Settings};

/// Serves `fs` at the directory `mount_point` until the [`Mount`] is dropped.
///
/// The same as `MountOptions::new().mount(fs, mount_point)`.
pub fn mount(fs: &Pmfs, mount_point: impl AsRef<Path>) -> io::Result<Mount> {
    MountOptions::new().mount(fs, mount_point)
}

/// How to mount a pool that the program has open.
#[derive(Clone, Debug, Default)]
pub struct MountOptions {
    settings: Settings,
}

impl MountOptions {
    /// A writable mount, open to all users if the process is root's and otherwise to its user.
    pub fn new() -> Self {
        Self::default()
    }

    /// Refuses changes through the mount. The library can still make them.
    pub fn read_only(&mut self, read_only: bool) -> &mut Self {
        self.settings.flags.set(MsFlags::MS_RDONLY, read_only);
        self
    }

    /// Lets other users in, as far as the files' permissions allow. A user other than root needs
    /// `user_allow_other` in `/etc/fuse.conf` for this.
    pub fn allow_other(&mut self, allow_other: bool) -> &mut Self {
        self.settings.allow_other = allow_other;
        self
    }

    /// Serves `fs` at the directory `mount_point`, and returns once the mount is ready.
    ///
    /// A mount left there by a process that died is detached first. A pool has one mount at a
    /// time; `mount --bind` shows it in more places.
    pub fn mount(&self, fs: &Pmfs, mount_point: impl AsRef<Path>) -> io::Result<Mount> {
        let point = MountPoint::find(mount_point.as_ref())?;
        point.clear()?;

        let mut settings = Settings { is_embedded: true, ..self.settings.clone() };
        if let Some(path) = fs.info().devices.into_iter().find_map(|device| device.path) {
            settings.source = path.into();
        }
        let mounted = Mounted::start(fs, point, settings)?;
        Ok(Mount { mounted, stopped: false, process: std::process::id() })
    }
}

/// A mount of a pool that the program has open. Dropping it unmounts.
///
/// A change that has returned, through the library or through the mount, shows in both. Other
/// processes can also [`connect`](Pmfs::connect) to it, and use it under `pmfs run`.
///
/// A request waits while a transaction holds the file that it needs, so a thread must not use the
/// mount, or wait for a process that does, from inside a transaction.
///
/// A SQLite database is used either through the library's VFS or through the mount. Whichever
/// comes second finds it locked.
#[must_use = "dropping a Mount unmounts it"]
pub struct Mount {
    mounted: Mounted,
    stopped: bool,
    process: u32,
}

impl Mount {
    /// The canonical path of the mount point.
    pub fn path(&self) -> &Path {
        self.mounted.point().path()
    }

    /// Returns once the mount shows every store that was made through a writable map before the
    /// call. Without it, that takes up to a tenth of a second.
    ///
    /// Inside a transaction it fails with `EDEADLK`.
    pub fn barrier(&self) -> io::Result<()> {
        // The kernel may have to ask for a file that the transaction holds.
        if Transaction::is_running() {
            return Err(Errno(libc::EDEADLK).into());
        }
        self.mounted.follow_maps();
        Ok(())
    }

    /// Unmounts, and leaves the pool open.
    ///
    /// Root cuts off the processes that still use the mount. Another user cannot, and gets
    /// `ResourceBusy`: the mount is gone from its path, but serves them until they let go.
    pub fn unmount(mut self) -> io::Result<()> {
        self.stop()
    }

    fn stop(&mut self) -> io::Result<()> {
        // A forked child has none of the threads, and the mount is its parent's.
        if std::mem::replace(&mut self.stopped, true) || self.process != std::process::id() {
            return Ok(());
        }
        self.mounted.stop()
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        if let Err(error) = self.stop() {
            log::warn!("{error}");
        }
    }
}

impl fmt::Debug for Mount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mount").field("path", &self.path()).finish_non_exhaustive()
    }
}
