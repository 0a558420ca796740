//! Marks that show whether another process can still map a device.
//!
//! A mark is a lock on one byte, far past the device's end, that belongs to an open file
//! description. A mapping keeps its description open, through `fork` and after `close`.

use super::Media;
use super::device::Opened;
use crate::error::{Errno, Result, require};
use crate::os;
use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::PathBuf;
use std::sync::{Arc, Weak};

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
    Reopened(Arc<File>),
}

/// What a successor needs to see a [`Mark`] again.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct MarkRecord {
    byte: u64,
    /// The identities of the nodes that were reopened.
    nodes: Vec<(u64, u64)>,
}

impl Mark {
    /// No other mark has the same.
    pub fn number(&self) -> u64 {
        self.byte
    }

    /// Whether it lies on a node that [`Media::lookouts`] now lists.
    pub fn has_own_lookout(&self) -> bool {
        self.lookouts.iter().any(|lookout| matches!(lookout, Lookout::Reopened(_)))
    }

    pub fn record(&self) -> Result<MarkRecord> {
        let nodes = self.lookouts.iter().filter_map(|lookout| match lookout {
            Lookout::Own(_) => None,
            Lookout::Reopened(file) => Some(os::identity_of(file)),
        });
        Ok(MarkRecord { byte: self.byte, nodes: nodes.collect::<Result<_, _>>()? })
    }

    pub fn is_gone(&self) -> bool {
        self.lookouts.iter().all(|lookout| {
            let file = match lookout {
                Lookout::Own(opened) => &opened.file,
                Lookout::Reopened(file) => &**file,
            };
            os::is_locked(file, self.byte..self.byte + 1).is_ok_and(|is_locked| !is_locked)
        })
    }
}

fn reopen(file: &File) -> Result<File> {
    Ok(File::open(format!("/proc/thread-self/fd/{}", file.as_raw_fd()))?)
}

/// Whether a process still maps pages that an earlier opener has lent it.
pub fn any_on(file: &File) -> bool {
    os::is_locked(file, MARKS).unwrap_or(false)
}

impl Media {
    /// `None` if any device is not a file.
    pub fn paths(&self) -> Option<Vec<PathBuf>> {
        self.regions().iter().map(|region| region.device.path()).collect()
    }

    /// The descriptors, other than its devices', without which some mark could not be seen.
    pub fn lookouts(&self) -> Vec<Arc<File>> {
        self.lookouts.lock().iter().filter_map(Weak::upgrade).collect()
    }

    fn look_out_from(&self, file: File) -> Lookout {
        let (file, mut lookouts) = (Arc::new(file), self.lookouts.lock());
        lookouts.retain(|lookout| lookout.strong_count() > 0);
        let known =
            lookouts.iter().filter_map(Weak::upgrade).find(|it| os::is_same_file(it, &file));
        Lookout::Reopened(known.unwrap_or_else(|| {
            lookouts.push(Arc::downgrade(&file));
            file
        }))
    }

    /// A predecessor's mark. Its lookouts are among `files`.
    pub fn inherit_mark(&self, record: &MarkRecord, files: &[File]) -> Result<Mark> {
        let own = self.regions().iter().filter_map(|region| region.opened().cloned());
        let mut lookouts: Vec<_> = own.map(Lookout::Own).collect();
        for file in files {
            if record.nodes.contains(&os::identity_of(file)?) {
                lookouts.push(self.look_out_from(file.try_clone()?));
            }
        }
        Ok(Mark { byte: record.byte, lookouts })
    }

    /// A new descriptor of each device, for reading. None, if any is not a file.
    pub fn reopen(&self) -> Result<Vec<File>> {
        let opened: Option<Vec<_>> = self.regions().iter().map(|region| region.opened()).collect();
        opened.unwrap_or_default().into_iter().map(|opened| reopen(&opened.file)).collect()
    }

    /// Marks another process's descriptors. `EACCES` unless they are of these devices, in order.
    pub fn mark(&self, theirs: &[File]) -> Result<Mark> {
        let regions = self.regions();
        require(theirs.len() == regions.len(), Errno::EACCES)?;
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
                false => self.look_out_from(reopen(theirs)?),
            })
        };
        let pairs = regions.iter().map(|region| region.opened()).zip(theirs);
        Ok(Mark { byte, lookouts: pairs.map(mark).collect::<Result<_>>()? })
    }
}
