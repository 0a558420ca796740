//! Opening, sizing and locking one device.

use super::hardware::{self, Hardware};
use super::mapping::{self, AddressSpace, HUGE_PAGE, Placement};
use super::sysfs::Dax;
use super::{Backing, Memory, Region};
use crate::error::refuse;
use crate::format::PAGE_SIZE;
use crate::os::HostKind;
use crate::{Escaped, PoolError, os};
use std::fs::{self, File, TryLockError};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};
use std::{fmt, sync::Arc, thread};

/// Something that a pool can live on.
#[derive(Clone, Debug)]
pub enum Device {
    /// A dax device or a file.
    Path(PathBuf),
    /// Memory of this process.
    Memory(Arc<Memory>),
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Device::Path(path) => Escaped(path.as_os_str().as_bytes()).fmt(f),
            Device::Memory(_) => f.write_str("the memory device"),
        }
    }
}

/// How a device is opened.
#[derive(Clone, Copy)]
pub enum Access<'a> {
    /// Without a lock, to see whose it is.
    Peek,
    /// Shared with other readers. Waits this long for a writer to leave.
    Read(Duration),
    /// Alone. Waits this long for the others to leave.
    Write(Duration),
    /// In place of a writer that may not have exited yet, and whose locks are among these.
    Inherit(&'a [File]),
}

impl Device {
    pub(crate) fn path(&self) -> Option<PathBuf> {
        match self {
            Device::Path(path) => Some(path.clone()),
            Device::Memory(_) => None,
        }
    }

    pub(crate) fn is_dax(&self) -> bool {
        self.path().and_then(|path| dax_of(&fs::metadata(path).ok()?)).is_some()
    }

    /// Whether both name the same storage, under whatever names.
    pub fn is(&self, other: &Device) -> bool {
        let identity = |path: &Path| {
            let file = fs::metadata(path).ok()?;
            Some(if file.is_file() { (file.dev(), file.ino()) } else { (file.rdev(), 0) })
        };
        match (self, other) {
            (Device::Memory(a), Device::Memory(b)) => Arc::ptr_eq(a, b),
            (Device::Path(a), Device::Path(b)) => {
                a == b || identity(a).is_some_and(|a| Some(a) == identity(b))
            }
            _ => false,
        }
    }

    pub(crate) fn open(&self, access: Access<'_>) -> Result<Region, PoolError> {
        let path = match self {
            Device::Memory(memory) => return Ok(Region::over_memory(memory)),
            Device::Path(path) => path,
        };
        let cannot_open = |error| PoolError::io(format_args!("open {self}"), error);
        // Opening some devices has effects, so look first.
        let metadata = match fs::metadata(path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                refuse!(
                    NotFound,
                    "{self} does not exist; check the name, and the order of the arguments"
                )
            }
            found => found.map_err(cannot_open)?,
        };
        let dax = dax_of(&metadata);
        if dax.is_none() && !metadata.is_file() {
            refuse!(Invalid, "{self} is neither a dax device nor a regular file");
        }
        let writable = matches!(access, Access::Write(_) | Access::Inherit(_));
        let file = File::options().read(true).write(writable).open(path).map_err(cannot_open)?;

        // A lock on a device node misses other nodes of the device; one in sysfs does not.
        let lock = dax.as_ref().and_then(|dax| File::open(dax.directory()).ok());
        let lock = lock.map_or_else(|| file.try_clone(), Ok).map_err(cannot_open)?;
        let inherited = match access {
            Access::Inherit(locks) => locks.iter().find(|other| os::is_same_file(other, &lock)),
            _ => None,
        };
        let lock = inherited.map_or(Ok(lock), File::try_clone).map_err(cannot_open)?;
        let is_locked = self.lock(&lock, access)?;
        if let (true, Access::Write(patience)) = (is_locked, access) {
            self.wait_until_unmapped(&file, patience)?;
        }

        let (backing, hardware) = match &dax {
            Some(dax) => (Backing::DevDax, Hardware::of_dax(dax)),
            None => (
                backing_of(&file).map_err(cannot_open)?,
                Hardware::of_file(&file).map_err(cannot_open)?,
            ),
        };
        let granule = dax.as_ref().map_or(PAGE_SIZE, |dax| dax.alignment() as usize);
        let placement = Placement { writable, synchronous: backing == Backing::FsDax };
        let is_kept = inherited.is_some().into();
        let opened = Arc::new(Opened { file, lock, is_kept, dax, granule, placement });
        let absolute = Device::Path(std::path::absolute(path).map_err(cannot_open)?);
        let mut region = Region::new(absolute, backing, hardware);
        region.map(&opened)?;
        if is_locked {
            Ok(region)
        } else if opened.lock.try_lock_shared().is_ok() {
            // Readers leave no record, so any that is there names a writer that has died.
            refuse!(
                Busy,
                "{self} is in use by another process or handle, read-only; unmount or close it there first"
            )
        } else {
            region.refuse_as_busy()
        }
    }

    /// Tells whether it got the lock in time.
    fn lock(&self, file: &File, access: Access<'_>) -> Result<bool, PoolError> {
        let start = Instant::now();
        loop {
            let (attempt, patience) = match access {
                Access::Peek => return Ok(true),
                Access::Read(patience) => (file.try_lock_shared(), patience),
                Access::Write(patience) => (file.try_lock(), patience),
                Access::Inherit(_) => (file.try_lock(), Duration::ZERO),
            };
            match attempt {
                Ok(()) => return Ok(true),
                Err(TryLockError::Error(error)) => {
                    return Err(PoolError::io(format_args!("lock {self}"), error));
                }
                Err(TryLockError::WouldBlock) if start.elapsed() >= patience => return Ok(false),
                Err(TryLockError::WouldBlock) => thread::sleep(Duration::from_millis(5)),
            }
        }
    }

    /// Pages that an earlier opener has lent must not be reused under those who map them.
    fn wait_until_unmapped(&self, file: &File, patience: Duration) -> Result<(), PoolError> {
        let start = Instant::now();
        while super::mark::any_on(file) {
            if start.elapsed() >= patience {
                refuse!(
                    Busy,
                    "a process still maps a file of {self} from its last mount; \
                     \"fuser -v {self}\" names it, and it must exit or unmap first"
                );
            }
            thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }

    /// Creates an empty file if nothing is there, and tells whether it did.
    pub(crate) fn create_if_missing(&self) -> Result<bool, PoolError> {
        let Device::Path(path) = self else { return Ok(false) };
        if path.exists() {
            return Ok(false);
        }
        let create = || {
            if std::path::absolute(path)?.parent() == Some(Path::new("/dev")) {
                // A mistyped device name must not become a file in RAM.
                return Err(std::io::Error::from_raw_os_error(libc::ENOENT));
            }
            File::options().write(true).create_new(true).mode(0o600).open(path)?;
            // The name must survive a power cut too.
            std::path::absolute(path)?.parent().map_or(Ok(()), |dir| File::open(dir)?.sync_all())
        };
        create().map_err(|error| PoolError::io(format_args!("create {self}"), error))?;
        Ok(true)
    }
}

fn dax_of(file: &fs::Metadata) -> Option<Dax> {
    file.file_type().is_char_device().then(|| Dax::find(file.rdev()))?
}

fn backing_of(file: &File) -> std::io::Result<Backing> {
    Ok(if os::host_file_system(file)?.kind == HostKind::Memory {
        Backing::Tmpfs
    } else if super::cpu::CAN_FLUSH && mapping::accepts_map_sync(file) {
        Backing::FsDax
    } else {
        Backing::Disk
    })
}

/// An open device or file.
pub struct Opened {
    pub file: File,
    pub lock: File,
    /// A keeper has the same lock, for a successor.
    pub is_kept: AtomicBool,
    pub dax: Option<Dax>,
    /// The least that can be mapped, and that a fault takes away.
    pub granule: usize,
    pub placement: Placement,
}

impl Opened {
    pub fn len(&self) -> std::io::Result<u64> {
        match &self.dax {
            Some(dax) => dax.size().ok_or_else(|| std::io::Error::other("sysfs gives no size")),
            None => Ok(self.file.metadata()?.len()),
        }
    }

    /// What the kernel lists now.
    pub fn bad_blocks(&self) -> std::io::Result<Vec<Range<u64>>> {
        match &self.dax {
            Some(dax) => dax.bad_blocks(),
            None if self.placement.synchronous => hardware::bad_blocks_in(&self.file),
            None => Ok(Vec::new()),
        }
    }

    /// Makes a file at least `len` bytes long, with a block of its own behind every one of them.
    pub fn reserve(&self, device: &Device, backing: Backing, len: u64) -> Result<(), PoolError> {
        let cannot =
            |error| PoolError::io(format_args!("allocate {len} bytes for {device}"), error);
        if self.dax.is_some() {
            return Ok(());
        }
        let before = self.file.metadata().map_err(cannot)?;
        os::unshare(&self.file, before.len()).map_err(|error| {
            PoolError::io(format_args!("give {device} blocks that no copy of it shares"), error)
        })?;
        let needed = len.saturating_sub(before.blocks() * 512);
        if needed == 0 && before.len() >= len {
            return Ok(());
        }
        let available = os::host_file_system(&self.file).map_err(cannot)?.available;
        if let Some(available) = available.filter(|&available| available < needed) {
            refuse!(
                NoRoom,
                "no room for {device}: it needs {needed} more bytes, and its file system has \
                 {available}; free some space or choose a smaller size"
            );
        }
        if backing == Backing::Tmpfs && len > before.len() {
            _ = self.lengthen_with_huge_pages(before.len()..len);
        }
        os::allocate(&self.file, len).and_then(|()| self.file.sync_all()).map_err(|error| {
            _ = self.file.set_len(before.len());
            cannot(error)
        })
    }

    /// Small pages would take four times as long, and the first open would have to copy them all.
    fn lengthen_with_huge_pages(&self, bytes: Range<u64>) -> std::io::Result<()> {
        self.file.set_len(bytes.end)?;
        let start = bytes.start / HUGE_PAGE as u64 * HUGE_PAGE as u64;
        let len = usize::try_from(bytes.end - start).map_err(std::io::Error::other)?;
        let mut space = AddressSpace::reserve(len, HUGE_PAGE)?;
        space.place(0..len, &self.file, start, self.placement)?;
        (0..len)
            .step_by(HUGE_PAGE)
            .for_each(|at| space.prefault(at..len.min(at + HUGE_PAGE), true));
        Ok(())
    }
}
