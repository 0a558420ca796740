//! Making free space, or files, contiguous again.

use std::io;
use std::ops::ControlFlow;
use std::path::Path;

pub use pmfs_core::DefragReport;

use super::{Pmfs, goes_on};

/// # Defragmenting
impl Pmfs {
    /// Packs data together, so that the free space lies in whole 2 MiB regions again.
    ///
    /// The pool stays in use. Copies and snapshots go on sharing the pages that move. While it
    /// runs, a second call and [`Pmfs::close`] fail with EBUSY.
    pub fn defrag(&self) -> io::Result<DefragReport> {
        self.defrag_with(None, |_, _| ControlFlow::Continue(()))
    }

    /// Makes each 2 MiB of a file contiguous, or of every file below a directory, so that they can
    /// be mapped with huge pages. ENOSPC if no whole region can be freed for that.
    pub fn defrag_path(&self, path: impl AsRef<Path>) -> io::Result<DefragReport> {
        self.defrag_with(Some(path.as_ref()), |_, _| ControlFlow::Continue(()))
    }

    /// Either of the two, telling `progress` the bytes moved and expected. If it breaks, the work
    /// ends with ECANCELED, and what has moved stays so.
    pub fn defrag_with(
        &self,
        path: Option<&Path>,
        progress: impl FnMut(u64, u64) -> ControlFlow<()>,
    ) -> io::Result<DefragReport> {
        let pool = &self.context("defragmenting")?.pool;
        let top = path.map(|path| self.metadata(path)).transpose()?.map(|top| top.0.node);
        Ok(pool.defrag(top, &mut goes_on(progress))?)
    }
}
