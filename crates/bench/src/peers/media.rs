//! Where pools and the floor's mapping live: scratch files, or the devices that the user gave.
//!
//! Each measurement formats afresh, but a scratch file is kept for the next one, because
//! getting its huge pages from the kernel takes a second per gigabyte.

use crate::run::Unavailable;
use anyhow::{Context, Result, ensure};
use pmfs_core::{Device, FormatOptions, Pool, Protection};
use std::cell::Cell;
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};
use tempfile::TempDir;

/// No measurement uses more media at once.
const AT_ONCE: usize = 2;
/// A scratch file keeps at most this much beyond its pool, so one huge pool does not tax the rest.
const MAX_SURPLUS: u64 = 4 << 30;

pub struct Media {
    slots: Vec<Slot>,
    scratch: Option<TempDir>,
}

struct Slot {
    path: PathBuf,
    taken: Cell<bool>,
}

/// A formatted pool that is not open. Dropping it frees the medium for the next.
pub struct Medium<'a>(&'a Slot);

/// A new directory under `parent`, removed with its contents when dropped.
pub fn scratch_in(parent: &Path) -> Result<TempDir> {
    let scratch = tempfile::Builder::new().prefix("pmfs-bench.").tempdir_in(parent);
    scratch.with_context(|| format!("cannot make a scratch directory in {}", parent.display()))
}

impl Media {
    pub fn in_directory(parent: &Path) -> Result<Media> {
        let scratch = scratch_in(parent)?;
        let paths = (0..AT_ONCE).map(|index| scratch.path().join(format!("pool-{index}")));
        Ok(Media { slots: paths.map(Slot::new).collect(), scratch: Some(scratch) })
    }

    pub fn on_devices(devices: &[PathBuf], force: bool) -> Result<Media> {
        let mut slots: Vec<Slot> = Vec::new();
        for device in devices {
            let shown = device.display();
            let path = device.canonicalize().with_context(|| {
                format!("cannot use {shown}; for pools in new files, use --pool-dir")
            })?;
            ensure!(force, "the benchmark would destroy everything on {shown}; add -f to allow it");
            ensure!(slots.iter().all(|slot| slot.path != path), "{shown} is given twice");
            slots.push(Slot::new(path));
        }
        Ok(Media { slots, scratch: None })
    }

    pub fn has_free(&self) -> bool {
        self.slots.iter().any(|slot| !slot.taken.get())
    }

    /// A file gets `size` bytes; a device keeps its own size.
    pub fn format(&self, size: u64, protection: Protection) -> Result<Medium<'_>> {
        let free = self.slots.iter().find(|slot| !slot.taken.get());
        let slot = free.ok_or_else(|| Unavailable("it needs a second --device".into()))?;
        if self.scratch.is_some() {
            slot.shed_surplus(size)?;
        }
        let is_device = slot.path.metadata().is_ok_and(|metadata| !metadata.is_file());
        let size = (!is_device).then_some(size);
        let options = FormatOptions { size, force: true, protection, ..Default::default() };
        Pool::format(&[Device::Path(slot.path.clone())], &options)?;
        slot.taken.set(true);
        Ok(Medium(slot))
    }
}

impl Slot {
    fn new(path: PathBuf) -> Slot {
        Slot { path, taken: Cell::new(false) }
    }

    fn shed_surplus(&self, size: u64) -> io::Result<()> {
        if self.path.metadata().is_ok_and(|metadata| metadata.len() > size + MAX_SURPLUS) {
            std::fs::File::options().write(true).open(&self.path)?.set_len(size)?;
        }
        Ok(())
    }
}

impl Medium<'_> {
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// A hypervisor may take microseconds over the first use of a page that has lain idle. Setting
    /// up touches all of the floor's pages, but not those that are free in a pool.
    pub fn touch(&self) -> io::Result<()> {
        if self.path().is_file() {
            let file = std::fs::File::open(self.path())?;
            io::copy(&mut BufReader::with_capacity(1 << 17, file), &mut io::sink())?;
        }
        Ok(())
    }

    pub fn devices(&self) -> [Device; 1] {
        [Device::Path(self.0.path.clone())]
    }

    pub fn open(&self, options: &pmfs_core::OpenOptions) -> Result<Pool> {
        Ok(Pool::open(&self.devices(), options)?)
    }
}

impl Drop for Medium<'_> {
    fn drop(&mut self) {
        self.0.taken.set(false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: u64 = 64 << 20;

    fn length_after_format(media: &Media, before: u64) -> Result<u64> {
        std::fs::File::create(&media.slots[0].path)?.set_len(before)?;
        Ok(media.format(SIZE, Protection::Checksums)?.path().metadata()?.len())
    }

    #[test]
    fn only_a_scratch_file_that_is_far_too_long_is_shortened() -> Result<()> {
        let media = Media::in_directory(Path::new("/dev/shm"))?;
        assert_eq!(length_after_format(&media, 2 * SIZE)?, 2 * SIZE);
        assert_eq!(length_after_format(&media, 2 * MAX_SURPLUS)?, SIZE);

        let given = Media::on_devices(&[media.slots[0].path.clone()], true)?;
        assert_eq!(length_after_format(&given, 2 * MAX_SURPLUS)?, 2 * MAX_SURPLUS);
        Ok(())
    }
}
