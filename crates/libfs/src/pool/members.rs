//! Growing a pool, and moving it to other devices, while it is in use.

use std::io;
use std::ops::ControlFlow;
use std::path::Path;
use std::time::Duration;

use pmfs_core::{Device, MemberName, Pool, Replacement};

use super::{Pmfs, ScrubReport, goes_on, resolve};

/// How to enlarge a pool, as `pmfs grow` does. A power cut leaves the old pool or the new one.
///
/// ```
/// # let dir = tempfile::tempdir_in("/dev/shm")?;
/// # let path = dir.path().join("pool");
/// let fs = pmfs::Pmfs::create(&path, 64 << 20)?;
/// fs.grow(pmfs::GrowOptions::new().size(128 << 20))?;
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct GrowOptions(pmfs_core::Growth);

impl GrowOptions {
    /// No growth yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// The new size of the pool's last file, and in a mirrored pool of every smaller one; or the
    /// size of the added files that do not exist yet.
    pub fn size(&mut self, bytes: u64) -> &mut Self {
        self.0.size = Some(bytes);
        self
    }

    /// Adds a device to the pool.
    pub fn add_device(&mut self, path: impl AsRef<Path>) -> &mut Self {
        self.0.add.push(device(path));
        self
    }

    /// Overwrites added devices that hold a pool or other data.
    pub fn force(&mut self, force: bool) -> &mut Self {
        self.0.force = force;
        self
    }

    /// Grows the closed pool that `source` names, as for [`Pmfs::open`].
    pub fn grow(&self, source: impl AsRef<Path>) -> io::Result<()> {
        Ok(Pool::grow_closed(&resolve(source)?, &self.0, Duration::ZERO)?)
    }
}

/// Which device takes the place of which member, as for `pmfs replace`.
///
/// ```
/// # let dir = tempfile::tempdir_in("/dev/shm")?;
/// # let (old, new) = (dir.path().join("old"), dir.path().join("new"));
/// let fs = pmfs::Pmfs::create(&old, 64 << 20)?;
/// let report = fs.replace(&pmfs::ReplaceOptions::device(&old, &new))?;
/// assert!(report.scrub.damaged.is_empty());
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Debug)]
pub struct ReplaceOptions(Replacement);

impl ReplaceOptions {
    /// Replaces the member on the device `old`. A file `new` is created if need be.
    pub fn device(old: impl AsRef<Path>, new: impl AsRef<Path>) -> Self {
        Self(Replacement { old: MemberName::Device(device(old)), new: device(new), force: false })
    }

    /// Replaces a member by its place in [`Info::devices`](crate::Info::devices), from 1.
    pub fn member(number: usize, new: impl AsRef<Path>) -> Self {
        Self(Replacement { old: MemberName::Number(number), new: device(new), force: false })
    }

    /// Overwrites a new device that holds other data, or writes of its own to this pool.
    pub fn force(&mut self, force: bool) -> &mut Self {
        self.0.force = force;
        self
    }
}

/// What a replacement did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReplaceReport {
    /// The bytes that were written to the new device.
    pub copied_bytes: u64,
    /// The bytes that it had already.
    pub kept_bytes: u64,
    /// What verifying the pool afterwards found, including what could not be read.
    pub scrub: ScrubReport,
}

/// What [`Pmfs::remirror`] did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RemirrorReport {
    /// The bytes of second copies that have moved to another device.
    pub moved_bytes: u64,
    /// The bytes that still have both copies on one device, since no other has room.
    pub unmirrored_bytes: u64,
    /// What verifying the pool beforehand found.
    pub scrub: ScrubReport,
}

/// # Devices
///
/// The pool stays in use, and a power cut at any point loses nothing. One change runs at a time,
/// and [`Pmfs::close`] fails with EBUSY meanwhile.
impl Pmfs {
    /// Lengthens the pool's files, or adds devices.
    pub fn grow(&self, options: &GrowOptions) -> io::Result<()> {
        Ok(self.context("growing")?.pool.grow(&options.0)?)
    }

    /// Moves a member to another device: by copying it, or from the mirror if it is missing.
    /// It is refused while pages of the member are mapped or borrowed.
    pub fn replace(&self, options: &ReplaceOptions) -> io::Result<ReplaceReport> {
        self.replace_with(options, |_, _| ControlFlow::Continue(()))
    }

    /// The same, telling `progress` the bytes done and the total. If it breaks, the work ends, and
    /// the next call with the same device writes only what that still lacks.
    pub fn replace_with(
        &self,
        options: &ReplaceOptions,
        progress: impl FnMut(u64, u64) -> ControlFlow<()>,
    ) -> io::Result<ReplaceReport> {
        let pool = &self.context("replacing a device")?.pool;
        let report = pool.replace_member(&options.0, &mut goes_on(progress))?;
        Ok(ReplaceReport {
            copied_bytes: report.copied_bytes,
            kept_bytes: report.kept_bytes,
            scrub: ScrubReport::from_core(report.scrub),
        })
    }

    /// In a mirror that has both copies of something on one device, moves one of them to another.
    pub fn remirror(&self) -> io::Result<RemirrorReport> {
        self.remirror_with(|_, _| ControlFlow::Continue(()))
    }

    /// The same, with `progress` as for [`Pmfs::replace_with`].
    pub fn remirror_with(
        &self,
        progress: impl FnMut(u64, u64) -> ControlFlow<()>,
    ) -> io::Result<RemirrorReport> {
        let pool = &self.context("moving a mirror's copies")?.pool;
        let report = pool.remirror(&mut goes_on(progress))?;
        Ok(RemirrorReport {
            moved_bytes: report.moved_bytes,
            unmirrored_bytes: report.unmirrored_bytes,
            scrub: ScrubReport::from_core(report.scrub),
        })
    }
}

fn device(path: impl AsRef<Path>) -> Device {
    Device::Path(path.as_ref().to_owned())
}
