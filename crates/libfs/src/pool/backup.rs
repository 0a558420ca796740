//! Comparing snapshots, copying them to another pool, and restoring from them.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read, Write};
use std::ops::ControlFlow;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

pub use pmfs_core::SendReport;

use super::{Pmfs, goes_on};
use crate::FileType;

/// One thing that differs between two states of a pool.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    /// In the newer state; or, if it was removed, in the older.
    pub path: PathBuf,
    /// What happened to it.
    pub kind: ChangeKind,
    /// What it is.
    pub file_type: FileType,
}

/// What happened to a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ChangeKind {
    /// The name is new.
    Added,
    /// The name has gone.
    Removed,
    /// Its bytes, size, mode, owner, attributes or a file's modification time.
    Modified,
    /// It had this path. What lies in a renamed directory is not listed for that.
    Renamed(PathBuf),
}

/// What [`Pmfs::send`] sends.
#[derive(Clone, Debug)]
pub struct SendOptions(pmfs_core::SendOptions);

impl SendOptions {
    /// All of a snapshot.
    pub fn new(snapshot: impl AsRef<OsStr>) -> Self {
        Self(pmfs_core::SendOptions { snapshot: bytes(&snapshot).into(), ..Default::default() })
    }

    /// Only its difference from this one, which is the last that the receiver has got.
    pub fn base(&mut self, snapshot: impl AsRef<OsStr>) -> &mut Self {
        self.0.base = Some(bytes(&snapshot).into());
        self
    }

    /// Only what follows the receiver's [`resume_token`](Pmfs::resume_token).
    pub fn resume(&mut self, token: impl Into<String>) -> &mut Self {
        self.0.resume = Some(token.into());
        self
    }
}

/// What was received.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReceiveReport {
    /// The new snapshot's name.
    pub snapshot: OsString,
    /// The inodes that it has created.
    pub new_inodes: u64,
    /// The whole pages of data that the stream had.
    pub data_bytes: u64,
}

/// # Backups
///
/// A call that ends in `_with` tells `progress` what is done and the total, and ends if that breaks.
impl Pmfs {
    /// What has changed from the snapshot `old` to `new`, or to the present, in the order of the paths.
    pub fn diff(&self, old: impl AsRef<OsStr>, new: Option<&OsStr>) -> io::Result<Vec<Change>> {
        self.diff_with(old, new, |_, _| ControlFlow::Continue(()))
    }

    /// The same, with progress in inodes.
    pub fn diff_with(
        &self,
        old: impl AsRef<OsStr>,
        new: Option<&OsStr>,
        progress: impl FnMut(u64, u64) -> ControlFlow<()>,
    ) -> io::Result<Vec<Change>> {
        let path = |bytes| PathBuf::from(OsString::from_vec(bytes));
        let describe = |change: pmfs_core::Change| Change {
            path: path(change.path),
            kind: match change.kind {
                pmfs_core::ChangeKind::Added => ChangeKind::Added,
                pmfs_core::ChangeKind::Removed => ChangeKind::Removed,
                pmfs_core::ChangeKind::Modified => ChangeKind::Modified,
                pmfs_core::ChangeKind::Renamed(from) => ChangeKind::Renamed(path(from)),
            },
            file_type: FileType(change.file_kind),
        };
        let pool = &self.context("comparing snapshots")?.pool;
        let changes = pool.diff(bytes(&old), new.map(OsStr::as_bytes), &mut goes_on(progress))?;
        Ok(changes.into_iter().map(describe).collect())
    }

    /// Writes a snapshot as a stream for [`receive`](Self::receive).
    ///
    /// ```
    /// # use pmfs::{Pmfs, SendOptions};
    /// # let dir = tempfile::tempdir_in("/dev/shm")?;
    /// # let fs = Pmfs::create(dir.path().join("pool"), 64 << 20)?;
    /// # let spare = Pmfs::create(dir.path().join("spare"), 64 << 20)?;
    /// fs.write("/stock", "3")?;
    /// fs.create_snapshot("monday")?;
    /// let mut stream = Vec::new();
    /// fs.send(&SendOptions::new("monday"), &mut stream)?;
    /// spare.receive(&stream[..])?;
    /// assert_eq!(spare.read("/stock")?, b"3");
    /// # std::io::Result::Ok(())
    /// ```
    pub fn send(&self, options: &SendOptions, out: impl Write) -> io::Result<SendReport> {
        self.send_with(options, out, |_, _| ControlFlow::Continue(()))
    }

    /// The same, with progress in bytes of data.
    pub fn send_with(
        &self,
        options: &SendOptions,
        mut out: impl Write,
        progress: impl FnMut(u64, u64) -> ControlFlow<()>,
    ) -> io::Result<SendReport> {
        Ok(self.context("sending")?.pool.send(&options.0, &mut out, &mut goes_on(progress))?)
    }

    /// Makes a stream's snapshot both a snapshot of this pool and its contents, in one commit.
    ///
    /// The pool must be empty, or as the stream's base left it. It fails with `ResourceBusy` if a
    /// file that would change is open or mapped. After a failure the files are unchanged.
    pub fn receive(&self, input: impl Read) -> io::Result<ReceiveReport> {
        self.receive_with(input, |_, _| ControlFlow::Continue(()))
    }

    /// The same, with progress in bytes of data.
    pub fn receive_with(
        &self,
        mut input: impl Read,
        progress: impl FnMut(u64, u64) -> ControlFlow<()>,
    ) -> io::Result<ReceiveReport> {
        let pmfs_core::ReceiveReport { snapshot, new_inodes, data_bytes } =
            self.context("receiving")?.pool.receive(&mut input, &mut goes_on(progress))?;
        Ok(ReceiveReport { snapshot: OsString::from_vec(snapshot), new_inodes, data_bytes })
    }

    /// What [`SendOptions::resume`] takes to go on where the last stream ended, if that failed.
    pub fn resume_token(&self) -> io::Result<Option<String>> {
        Ok(self.context("receiving")?.pool.resume_token()?)
    }

    /// Frees what has arrived of such a stream.
    pub fn abort_receive(&self) -> io::Result<()> {
        Ok(self.context("receiving")?.pool.abort_receive()?)
    }

    /// Makes the directory `dir`, from the pool's root, what it was in a snapshot, in one commit.
    ///
    /// Every snapshot stays. It fails with `ResourceBusy` if a file that would change is open or mapped.
    pub fn restore(&self, snapshot: impl AsRef<OsStr>, dir: impl AsRef<Path>) -> io::Result<()> {
        self.restore_with(snapshot, dir, |_, _| ControlFlow::Continue(()))
    }

    /// The same, with progress in inodes.
    pub fn restore_with(
        &self,
        snapshot: impl AsRef<OsStr>,
        dir: impl AsRef<Path>,
        progress: impl FnMut(u64, u64) -> ControlFlow<()>,
    ) -> io::Result<()> {
        let (pool, dir) = (&self.context("restoring")?.pool, dir.as_ref().as_os_str().as_bytes());
        Ok(pool.restore(bytes(&snapshot), dir, &mut goes_on(progress))?)
    }
}

fn bytes(name: &impl AsRef<OsStr>) -> &[u8] {
    name.as_ref().as_bytes()
}
