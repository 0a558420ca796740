//! Access times, which the kernel leaves to a FUSE server whatever the mount's flags say.

use std::collections::HashSet;

use fuser::INodeNo;
use nix::mount::MsFlags;
use parking_lot::{Mutex, RwLock};
use pmfs_core::Atime;

pub struct AccessTimes {
    mount_flags: RwLock<MsFlags>,
    /// Files that were read into the page cache under `O_NOATIME`.
    cached_unnoticed: Mutex<HashSet<u64>>,
}

impl AccessTimes {
    pub fn new(mount_flags: MsFlags) -> Self {
        Self { mount_flags: mount_flags.into(), cached_unnoticed: Mutex::default() }
    }

    pub fn remount(&self, mount_flags: MsFlags) {
        *self.mount_flags.write() = mount_flags;
    }

    /// The rule for a file that was opened with these flags.
    pub fn for_file(&self, open_flags: i32) -> Atime {
        let flags = *self.mount_flags.read();
        if open_flags & libc::O_NOATIME != 0 || flags.contains(MsFlags::MS_RDONLY) {
            Atime::Never
        } else if flags.contains(MsFlags::MS_STRICTATIME) {
            Atime::Strict
        } else if flags.contains(MsFlags::MS_NOATIME) {
            Atime::Never
        } else {
            Atime::Relative
        }
    }

    /// Whether every write must be durable, as the `sync` option asks.
    pub fn is_synchronous(&self) -> bool {
        self.mount_flags.read().contains(MsFlags::MS_SYNCHRONOUS)
    }

    pub fn for_directory(&self) -> Atime {
        let is_spared = self.mount_flags.read().contains(MsFlags::MS_NODIRATIME);
        if is_spared { Atime::Never } else { self.for_file(0) }
    }

    /// Notes a read that may fill the page cache, and returns the rule for it.
    pub fn for_read(&self, ino: INodeNo, open_flags: i32) -> Atime {
        if open_flags & libc::O_NOATIME != 0 {
            self.cached_unnoticed.lock().insert(ino.0);
        }
        self.for_file(open_flags)
    }

    /// Whether a file that is being opened must start with an empty cache, so that its first read
    /// is seen here.
    pub fn needs_empty_cache(&self, ino: INodeNo, open_flags: i32) -> bool {
        open_flags & libc::O_ACCMODE != libc::O_WRONLY
            && match self.for_file(open_flags) {
                Atime::Never => false,
                Atime::Relative => self.cached_unnoticed.lock().remove(&ino.0),
                Atime::Strict => true,
            }
    }

    pub fn forget(&self, ino: INodeNo) {
        self.cached_unnoticed.lock().remove(&ino.0);
    }
}
