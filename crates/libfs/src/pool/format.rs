//! Making a pool.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::{fmt, io};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags};
use pmfs_core::{Escaped, Pool};

use super::devices;

/// How file data is protected. Metadata is always checksummed and mirrored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Protection {
    /// Damage is detected, and gives EIO.
    #[default]
    Checksums,
    /// One lost 512-byte sector in a page is repaired, for an eighth more space.
    Parity,
    /// Any lost page or 2 MiB region is repaired, for twice the space.
    Mirror,
}

impl Protection {
    fn to_core(self) -> pmfs_core::Protection {
        match self {
            Self::Checksums => pmfs_core::Protection::Checksums,
            Self::Parity => pmfs_core::Protection::Parity,
            Self::Mirror => pmfs_core::Protection::Mirror,
        }
    }

    pub(super) fn from_core(protection: pmfs_core::Protection) -> Self {
        match protection {
            pmfs_core::Protection::Checksums => Self::Checksums,
            pmfs_core::Protection::Parity => Self::Parity,
            pmfs_core::Protection::Mirror => Self::Mirror,
        }
    }
}

impl fmt::Display for Protection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_core().fmt(f)
    }
}

/// How to make a pool, as `pmfs mkfs` does.
///
/// ```no_run
/// use pmfs::{FormatOptions, Pmfs, Protection};
///
/// FormatOptions::new()
///     .label("orders")
///     .protection(Protection::Mirror)
///     .format(["/dev/dax0.0", "/dev/dax1.0"])?;
/// let fs = Pmfs::open("LABEL=orders")?;
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct FormatOptions(pmfs_core::FormatOptions);

impl FormatOptions {
    /// The defaults: all of each device, checksums, no label, and nothing overwritten.
    pub fn new() -> Self {
        Self::default()
    }

    /// The size of each member that is a file. Files that do not exist are created.
    pub fn size(&mut self, bytes: u64) -> &mut Self {
        self.0.size = Some(bytes);
        self
    }

    /// Overwrites devices that hold a pool or other data.
    pub fn force(&mut self, force: bool) -> &mut Self {
        self.0.force = force;
        self
    }

    /// The name by which `LABEL=` finds the pool.
    pub fn label(&mut self, label: impl Into<String>) -> &mut Self {
        self.0.label = label.into();
        self
    }

    /// How file data is protected.
    pub fn protection(&mut self, protection: Protection) -> &mut Self {
        self.0.protection = protection.to_core();
        self
    }

    /// Makes one empty pool over all these devices, and leaves it closed.
    pub fn format(&self, paths: impl IntoIterator<Item: AsRef<Path>>) -> io::Result<()> {
        Ok(Pool::format(&devices(paths), &self.0)?)
    }

    /// Formats a file that has no name, and then calls it `path` unless that has been taken.
    pub(super) fn publish(&self, path: &Path) -> io::Result<()> {
        let name = Escaped(path.as_os_str().as_bytes()).to_string();
        let cannot_create = |error: io::Error| {
            io::Error::new(error.kind(), format!("cannot create {name}: {error}"))
        };
        let dir = path.parent().filter(|dir| *dir != Path::new("")).unwrap_or(Path::new("."));
        let unnamed =
            File::options().write(true).mode(0o600).custom_flags(libc::O_TMPFILE).open(dir);
        let file = unnamed.map_err(cannot_create)?;
        let alias = format!("/proc/thread-self/fd/{}", file.as_raw_fd());
        let renamed = |error: io::Error| {
            io::Error::new(error.kind(), error.to_string().replace(&alias, &name))
        };
        self.format([&alias]).map_err(renamed)?;
        match nix::unistd::linkat(AT_FDCWD, &*alias, AT_FDCWD, path, AtFlags::AT_SYMLINK_FOLLOW) {
            Ok(()) | Err(Errno::EEXIST) => File::open(dir)?.sync_all().and(file.sync_all()),
            Err(errno) => Err(errno.into()),
        }
        .map_err(cannot_create)
    }
}
