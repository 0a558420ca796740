//! A mounted pool, reached through the kernel and so with the caller's own permissions.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use pmfs_core::Info;
use pmfs_fuse::control::Control;
use rustix::fs::{Mode, OFlags, ResolveFlags, mkdirat, openat2};
use rustix::io::Errno;

use crate::output::shown;

pub struct Mount {
    root: File,
    /// Where relative paths start, from the root.
    start: PathBuf,
    control: Control,
}

impl Mount {
    /// The mount that `directory` is on.
    pub fn holding(directory: &Path) -> Result<Self> {
        let control = Control::open(directory)
            .context("TARGET must be a directory on a mount, or a pool that is not mounted")?;
        let unusable = || format!("cannot use {}", shown(directory));
        let start = directory.canonicalize().with_context(unusable)?;
        let device = start.metadata().with_context(unusable)?.dev();
        // Not the control's mount point: a bind mount may show less, and with other flags.
        let is_on_mount = |path: &&Path| path.metadata().is_ok_and(|it| it.dev() == device);
        let root = start.ancestors().take_while(is_on_mount).last().unwrap_or(&start);
        Ok(Self {
            root: File::open(root).with_context(unusable)?,
            start: start.strip_prefix(root)?.into(),
            control,
        })
    }

    pub fn info(&self) -> io::Result<Info> {
        self.control.info()
    }

    /// As in an unmounted pool, `/`, `..` and symbolic links stay inside.
    pub fn open(&self, path: &Path, flags: OFlags) -> io::Result<File> {
        let path = Path::new(".").join(&self.start).join(path);
        let inside = ResolveFlags::IN_ROOT | ResolveFlags::NO_XDEV;
        loop {
            match openat2(&self.root, &path, flags | OFlags::CLOEXEC, Mode::empty(), inside) {
                // Something was renamed while the kernel was following a "..".
                Err(Errno::AGAIN) => {}
                Err(Errno::XDEV) => return Err(io::Error::other("it is not in the pool")),
                opened => return Ok(opened?.into()),
            }
        }
    }

    pub fn open_directory(&self, path: &Path) -> io::Result<File> {
        self.open(path, OFlags::RDONLY | OFlags::DIRECTORY)
    }

    /// Opens a directory, and makes what is missing of it.
    pub fn make_directory(&self, path: &Path) -> io::Result<File> {
        match (self.open_directory(path), path.parent(), path.file_name()) {
            (Err(error), Some(parent), Some(name)) if error.kind() == io::ErrorKind::NotFound => {
                mkdirat(self.make_directory(parent)?, name, Mode::from_raw_mode(0o777))?;
                self.open_directory(path)
            }
            (opened, ..) => opened,
        }
    }
}
