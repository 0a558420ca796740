//! One device, mapped whole.
#![allow(unsafe_code)]

use super::device::Opened;
use super::fault::Watch;
use super::mapping::{self, AddressSpace, HUGE_PAGE, Placement};
use super::sysfs::Dax;
use super::{Backing, Device, Durability, Memory};
use crate::PoolError;
use crate::format::PAGE_SIZE;
use crate::os::Process;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{io, ptr, sync::Arc};

pub struct Region {
    pub device: Device,
    pub backing: Backing,
    pub durability: Durability,
    /// Bytes on the bad-block list. Loading from them would be a machine check.
    pub bad: Vec<Range<u64>>,
    base: *mut u8,
    len: u64,
    /// `None` for a [`Memory`].
    mapped: Option<Mapped>,
    is_attached: AtomicBool,
}

// SAFETY: `base` stays valid for as long as the region lives, on any thread.
unsafe impl Send for Region {}
// SAFETY: as above. The locks of the layers above keep stores to one place apart.
unsafe impl Sync for Region {}

struct Mapped {
    /// Dropped before the addresses that it watches are given up.
    watch: Watch,
    space: AddressSpace,
    opened: Opened,
    placement: Placement,
    process: Process,
}

impl Region {
    pub(super) fn over_memory(memory: &Arc<Memory>) -> Region {
        Region {
            device: Device::Memory(memory.clone()),
            backing: Backing::Memory,
            durability: Durability::Process,
            bad: Vec::new(),
            base: memory.attach(),
            len: memory.len() as u64,
            mapped: None,
            is_attached: true.into(),
        }
    }

    pub(super) fn over_file(
        device: Device,
        opened: Opened,
        mut backing: Backing,
        mut durability: Durability,
    ) -> io::Result<Region> {
        let len = opened.len()?;
        let size = usize::try_from(len).map_err(|_| io::ErrorKind::FileTooLarge)?;
        if backing == Backing::Disk
            && super::cpu::CAN_FLUSH
            && mapping::accepts_map_sync(&opened.file)
        {
            (backing, durability) = (Backing::FsDax, Durability::Flush);
        }
        let placement =
            Placement { writable: opened.writable, synchronous: backing == Backing::FsDax };
        let granule = opened.dax.as_ref().map_or(PAGE_SIZE, |dax| dax.alignment() as usize);
        let mut space = AddressSpace::reserve(size, granule.max(HUGE_PAGE))?;
        if size > 0 {
            space.place(0..size, &opened.file, 0, placement)?;
        }
        let (base, bad) =
            (space.base(), opened.dax.as_ref().map(Dax::bad_blocks).unwrap_or_default());
        let watch = Watch::start(base, size, granule)?;
        let mapped = Some(Mapped { watch, space, opened, placement, process: Process::current() });
        Ok(Region {
            device,
            backing,
            durability,
            bad,
            base,
            len,
            mapped,
            is_attached: false.into(),
        })
    }

    /// Gives a file real blocks up to `len`. If that makes it longer, it is mapped afresh.
    pub fn reserve(&mut self, len: u64) -> Result<(), PoolError> {
        let Some(mapped) = &self.mapped else { return Ok(()) };
        mapped.opened.reserve(&self.device, len)?;
        if let Some(Mapped { opened, .. }) = self.mapped.take_if(|_| len > self.len) {
            self.len = 0;
            *self = Region::over_file(self.device.clone(), opened, self.backing, self.durability)
                .map_err(|error| PoolError::io(format_args!("map {}", self.device), error))?;
        }
        Ok(())
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// Whether [`Region::reserve`] can make it longer.
    pub fn is_file(&self) -> bool {
        !matches!(self.backing, Backing::DevDax | Backing::Memory)
    }

    pub fn dax(&self) -> Option<&Dax> {
        self.mapped.as_ref()?.opened.dax.as_ref()
    }

    /// A pointer to `len` bytes at `offset`. Panics if they lie outside.
    #[inline]
    pub(super) fn at(&self, offset: u64, len: usize) -> *mut u8 {
        assert!(offset <= self.len && len as u64 <= self.len - offset);
        self.base.wrapping_add(offset as usize)
    }

    /// Copies bytes out. Those on the bad-block list are not touched, and read as zeros.
    #[inline]
    pub fn read(&self, offset: u64, buffer: &mut [u8]) {
        let end = offset + buffer.len() as u64;
        if let Some(bad) = self.bad.iter().find(|bad| bad.start < end && offset < bad.end) {
            return self.read_around(bad, offset, buffer);
        }
        // SAFETY: `at` checks the range, and `buffer` is not part of it.
        unsafe {
            ptr::copy_nonoverlapping(
                self.at(offset, buffer.len()),
                buffer.as_mut_ptr(),
                buffer.len(),
            )
        }
    }

    #[cold]
    fn read_around(&self, bad: &Range<u64>, offset: u64, buffer: &mut [u8]) {
        let within = |at: u64| at.saturating_sub(offset).min(buffer.len() as u64) as usize;
        let (start, end) = (within(bad.start), within(bad.end));
        buffer[start..end].fill(0);
        for good in [0..start, end..buffer.len()].into_iter().filter(|good| !good.is_empty()) {
            self.read(offset + good.start as u64, &mut buffer[good]);
        }
    }

    /// The bytes that are listed as bad, or that raised SIGBUS.
    pub fn lost(&self) -> impl Iterator<Item = Range<u64>> {
        self.bad.iter().cloned().chain(self.mapped.iter().flat_map(|mapped| mapped.watch.lost()))
    }

    /// How many ranges [`Region::lost`] yields.
    #[inline]
    pub fn losses(&self) -> usize {
        self.bad.len() + self.mapped.as_ref().map_or(0, |mapped| mapped.watch.count())
    }

    pub fn msync(&self) -> io::Result<()> {
        match &self.mapped {
            Some(mapped) if self.backing == Backing::Disk => mapped.space.msync(),
            _ => Ok(()),
        }
    }

    /// Prefaults a huge page at a time, for as long as `go_on` says so.
    pub fn prefault(&self, mut go_on: impl FnMut() -> bool) {
        // On a disk it would read, and dirty, the whole file.
        let Some(mapped) = self.mapped.as_ref().filter(|_| self.backing != Backing::Disk) else {
            return;
        };
        let len = self.len as usize;
        for start in (0..len).step_by(HUGE_PAGE).take_while(|_| go_on()) {
            mapped
                .space
                .prefault(start..len.min(start + HUGE_PAGE), self.backing == Backing::Tmpfs);
        }
    }

    /// The unit in which parts of it can be mapped again, if they can.
    pub fn granule(&self) -> Option<usize> {
        self.mapped.as_ref().map(|mapped| mapped.watch.granule())
    }

    /// Maps the bytes at `offset` once more, over `range` of `space`.
    pub(super) fn place(
        &self,
        space: &mut AddressSpace,
        range: Range<usize>,
        offset: u64,
        writable: bool,
    ) -> io::Result<()> {
        let mapped = self.mapped.as_ref().ok_or(io::ErrorKind::Unsupported)?;
        space.place(range, &mapped.opened.file, offset, Placement { writable, ..mapped.placement })
    }

    /// Lets others open it. Closing the file alone would leave it locked by a forked child.
    pub fn release(&self, is_lent: bool) {
        if let Device::Memory(memory) = &self.device
            && !is_lent
            && self.is_attached.swap(false, Relaxed)
        {
            memory.detach();
        }
        if let Some(mapped) = self.mapped.as_ref().filter(|mapped| mapped.process.is_current()) {
            _ = mapped.opened.lock.unlock();
        }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        self.release(false);
    }
}
