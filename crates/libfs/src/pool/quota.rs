//! Limits on directory trees.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use super::Pmfs;

/// A limit on a directory and all below it, and how much of it is used.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Quota {
    /// The directory, from the root of the pool.
    pub path: PathBuf,
    /// Rounded up to a multiple of 4 KiB.
    pub limit_bytes: u64,
    /// On inodes of all kinds, the directory itself included.
    pub limit_files: Option<u64>,
    /// As `du` counts them.
    pub used_bytes: u64,
    /// Files without a name count for as long as they are open.
    pub used_files: u64,
}

/// # Quotas
impl Pmfs {
    /// Limits a directory tree, or changes its limits. What would pass them fails with EDQUOT, and a
    /// link or a rename across its border with EXDEV.
    ///
    /// ```
    /// # let dir = tempfile::tempdir_in("/dev/shm")?;
    /// # let fs = pmfs::Pmfs::create(dir.path().join("pool"), 64 << 20)?;
    /// fs.create_dir("/shop")?;
    /// fs.set_quota("/shop", 1 << 20, None)?;
    /// let refusal = fs.write("/shop/large", vec![1; 2 << 20]).unwrap_err();
    /// assert_eq!(refusal.kind(), std::io::ErrorKind::QuotaExceeded);
    /// # std::io::Result::Ok(())
    /// ```
    pub fn set_quota(
        &self,
        dir: impl AsRef<Path>,
        bytes: u64,
        files: Option<u64>,
    ) -> io::Result<()> {
        self.set_quota_with(dir, bytes, files, |_, _| {})
    }

    /// The same, telling `progress` how many of the tree's files it has counted, and their total.
    pub fn set_quota_with(
        &self,
        dir: impl AsRef<Path>,
        bytes: u64,
        files: Option<u64>,
        mut progress: impl FnMut(u64, u64),
    ) -> io::Result<()> {
        let pool = &self.context("setting a quota")?.pool;
        Ok(pool.set_quota(self.metadata(dir)?.0.node, bytes, files, &mut progress)?)
    }

    /// Lifts a directory's limit. ENODATA if it has none of its own.
    pub fn remove_quota(&self, dir: impl AsRef<Path>) -> io::Result<()> {
        Ok(self.context("removing a quota")?.pool.remove_quota(self.metadata(dir)?.0.node)?)
    }

    /// The quotas, in the order of their paths.
    pub fn quotas(&self) -> io::Result<Vec<Quota>> {
        let describe = |quota: pmfs_core::QuotaInfo| Quota {
            path: OsString::from_vec(quota.path).into(),
            limit_bytes: quota.limit_bytes,
            limit_files: quota.limit_files,
            used_bytes: quota.used_bytes,
            used_files: quota.used_files,
        };
        Ok(self.context("listing quotas")?.pool.quotas().into_iter().map(describe).collect())
    }
}
