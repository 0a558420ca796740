//! Marks that show whether another process can still map a device.
//!
//! A mark is a lock on one byte, far past the device's end, that belongs to an open file
//! description. A mapping keeps its description open, through `fork` and after `close`.

use super::device::Opened;
use super::{Device, Media};
use crate::error::{Errno, Result, require};
use crate::os;
use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::PathBuf;
use std::sync::Arc;

const MARKS: Range<u64> = 1 << 62..3 << 61;

/// One mark, on a descriptor of each device.
pub struct Mark {
    byte: u64,
    lookouts: Vec<Lookout>,
}

/// A descriptor from which the mark can be seen.
enum Lookout {
    Own(Arc<Opened>),
    /// Locks belong to an inode, and a container has its own node for a device.
    Reopened(File),
}

impl Mark {
    pub fn is_gone(&self) -> bool {
        self.lookouts.iter().all(|lookout| {
            let file = match lookout {
                Lookout::Own(opened) => &opened.file,
                Lookout::Reopened(file) => file,
            };
            os::is_locked(file, self.byte..self.byte + 1).is_ok_and(|is_locked| !is_locked)
        })
    }
}

/// Whether a process still maps pages that an earlier opener has lent it.
pub fn any_on(file: &File) -> bool {
    os::is_locked(file, MARKS).unwrap_or(false)
}

impl Media {
    /// `None` if any device is not a file.
    pub fn paths(&self) -> Option<Vec<PathBuf>> {
        let path = |device: &Device| match device {
            Device::Path(path) => Some(path.clone()),
            Device::Memory(_) => None,
        };
        self.regions.iter().map(|region| path(&region.device)).collect()
    }

    /// Marks another process's descriptors. `EACCES` unless they are of these devices, in order.
    pub fn mark(&self, theirs: &[File]) -> Result<Mark> {
        require(theirs.len() == self.regions.len(), Errno::EACCES)?;
        let byte = MARKS.start + (getrandom::u64().map_err(|_| Errno::EIO)? >> 3);
        let mark = |(ours, theirs): (Option<&Arc<Opened>>, &File)| {
            let ours = ours.ok_or(Errno::EACCES)?;
            let (known, found) = (ours.file.metadata()?, theirs.metadata()?);
            let is_same_inode = (known.dev(), known.ino()) == (found.dev(), found.ino());
            let is_same_device = ours.dax.is_some()
                && found.file_type().is_char_device()
                && found.rdev() == known.rdev();
            require(is_same_inode || is_same_device, Errno::EACCES)?;
            os::lock_shared(theirs, byte..byte + 1).map_err(|_| Errno::EACCES)?;
            Ok(match is_same_inode {
                true => Lookout::Own(ours.clone()),
                false => Lookout::Reopened(File::open(format!(
                    "/proc/thread-self/fd/{}",
                    theirs.as_raw_fd()
                ))?),
            })
        };
        let pairs = self.regions.iter().map(|region| region.opened()).zip(theirs);
        Ok(Mark { byte, lookouts: pairs.map(mark).collect::<Result<_>>()? })
    }
}
