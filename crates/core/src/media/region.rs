//! One device, mapped whole.

#![allow(unsafe_code)]

use super::device::Opened;
use super::hardware::Hardware;
use super::mapping::{AddressSpace, HUGE_PAGE, Placement};
use super::rescue::Rescued;
use super::tenancy::{Record, Tenancy};
use super::view::{Purpose, View};
use super::{Backing, Device, Durability, Memory, Placed};
use crate::PoolError;
use crate::format::{OPENER_OFFSET, Opener, PAGE_SIZE};
use crate::os::Process;
use parking_lot::{Mutex, MutexGuard};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::{io, ptr};

pub struct Region {
    pub device: Device,
    pub backing: Backing,
    /// How its stores are made durable, as far as the `hardware` goes.
    pub method: Durability,
    pub hardware: Hardware,
    /// Bytes on the bad-block list, in order and apart. Loading from them would be a machine check.
    bad: Vec<Range<u64>>,
    /// `None` unless it is a file or a device that this process may write.
    pub tenancy: Option<Tenancy>,
    base: *mut u8,
    len: u64,
    /// `None` for a [`Memory`].
    view: Option<Arc<View>>,
    lending_view: OnceLock<Option<View>>,
    /// By the offset of their granules.
    rescued: Mutex<BTreeMap<u64, Rescued>>,
    process: Process,
    is_attached: AtomicBool,
}

// SAFETY: `base` stays valid for as long as the region lives, on any thread.
unsafe impl Send for Region {}
// SAFETY: as above. The locks of the layers above keep stores to one place apart.
unsafe impl Sync for Region {}

impl Region {
    /// With nothing mapped yet.
    pub(super) fn new(device: Device, backing: Backing, hardware: Hardware) -> Region {
        let method = match backing {
            Backing::DevDax | Backing::FsDax if hardware.has_persistent_caches() => {
                Durability::Fence
            }
            Backing::DevDax | Backing::FsDax => Durability::Flush,
            Backing::Disk => Durability::Msync,
            Backing::Tmpfs | Backing::Memory => Durability::Process,
        };
        Region {
            device,
            backing,
            method,
            hardware,
            bad: Vec::new(),
            tenancy: None,
            base: ptr::null_mut(),
            len: 0,
            view: None,
            lending_view: OnceLock::new(),
            rescued: Mutex::default(),
            process: Process::current(),
            is_attached: false.into(),
        }
    }

    pub(super) fn over_memory(memory: &Arc<Memory>) -> Region {
        let hardware = Hardware::volatile("it lies in RAM");
        let mut region = Region::new(Device::Memory(memory.clone()), Backing::Memory, hardware);
        region.base = memory.attach();
        region.len = memory.len() as u64;
        region.is_attached = true.into();
        region
    }

    /// Maps all that the device has now.
    pub(super) fn map(&mut self, opened: &Arc<Opened>) -> Result<(), PoolError> {
        let cannot = |error| PoolError::io(format_args!("map {}", self.device), error);
        let len = opened.len().map_err(cannot)?;
        let view = View::new(opened, 0..len, Purpose::Work).map_err(cannot)?;
        let bad = opened.bad_blocks().map_err(cannot)?;
        self.list_as_bad(bad);
        self.base = view.space.base();
        self.len = len;
        self.view = Some(view.into());
        Ok(())
    }

    /// Gives a file blocks of its own up to `len`. If that makes it longer, it is mapped afresh.
    pub fn reserve(&mut self, len: u64) -> Result<(), PoolError> {
        let Some(opened) = self.view.as_ref().map(|view| view.opened.clone()) else {
            return Ok(());
        };
        opened.reserve(&self.device, self.backing, len)?;
        if len > self.len { self.map(&opened) } else { Ok(()) }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// What a finished operation survives.
    pub fn durability(&self) -> Durability {
        if self.hardware.volatility.is_some() { Durability::Process } else { self.method }
    }

    /// Whether [`Region::reserve`] can make it longer.
    pub fn is_file(&self) -> bool {
        !matches!(self.backing, Backing::DevDax | Backing::Memory)
    }

    /// `None` where no other process can reach it, or it has no sound place for one.
    pub(super) fn record(&self) -> Option<Record> {
        let place = OPENER_OFFSET as u64..(OPENER_OFFSET + size_of::<Opener>()) as u64;
        let is_sound = place.end <= self.len && self.listed_in(&place).is_none();
        self.view.as_ref().filter(|_| is_sound).map(Record::of)
    }

    /// A pointer to `len` bytes at `offset`. Panics if they lie outside.
    #[inline]
    pub(super) fn at(&self, offset: u64, len: usize) -> *mut u8 {
        assert!(offset <= self.len && len as u64 <= self.len - offset);
        self.base.wrapping_add(offset as usize)
    }

    /// The same for bytes that a caller gets to see, which no fault turns into zeros.
    pub(super) fn lendable(&self, offset: u64, len: usize) -> Option<*const u8> {
        let own = self.at(offset, len);
        let Some(view) = &self.view else { return Some(own) };
        let map = || View::new(&view.opened, 0..self.len, Purpose::Lending).ok();
        Some(
            self.lending_view.get_or_init(map).as_ref()?.space.base().wrapping_add(offset as usize),
        )
    }

    pub fn list_as_bad(&mut self, ranges: impl IntoIterator<Item = Range<u64>>) {
        self.bad.extend(ranges);
        self.bad.sort_unstable_by_key(|bad| bad.start);
        self.bad.dedup_by(|next, last| {
            let overlaps = next.start <= last.end;
            if overlaps {
                last.end = last.end.max(next.end);
            }
            overlaps
        });
    }

    pub(super) fn listed(&self) -> usize {
        self.bad.len()
    }

    #[inline]
    pub(super) fn listed_in(&self, bytes: &Range<u64>) -> Option<&Range<u64>> {
        let first = self.bad.partition_point(|bad| bad.end <= bytes.start);
        self.bad.get(first).filter(|bad| bad.start < bytes.end)
    }

    #[inline]
    pub(super) fn is_lost(&self, bytes: Range<u64>) -> bool {
        let overlaps = |lost: Range<u64>| lost.start < bytes.end && bytes.start < lost.end;
        self.listed_in(&bytes).is_some()
            || super::fault::has_happened()
                && self
                    .view
                    .iter()
                    .flat_map(|view| view.watch.losses())
                    .any(|loss| overlaps(loss.bytes))
    }

    /// Copies bytes out. Those on the bad-block list are not touched, and read as zeros.
    #[inline]
    pub fn read(&self, offset: u64, buffer: &mut [u8]) {
        if let Some(bad) = self.listed_in(&(offset..offset + buffer.len() as u64)) {
            return self.read_around(bad, offset, buffer);
        }
        let from = self.at(offset, buffer.len());
        // SAFETY: `at` checks the range, and `buffer` is not part of it.
        unsafe { ptr::copy_nonoverlapping(from, buffer.as_mut_ptr(), buffer.len()) }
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

    /// The bytes that cannot be used: they are listed as bad, or have raised SIGBUS.
    pub fn lost(&self) -> impl Iterator<Item = Range<u64>> {
        let faulted = self.view.iter().flat_map(|view| view.watch.losses());
        self.bad.iter().cloned().chain(faulted.map(|loss| loss.bytes))
    }

    /// How many ranges [`Region::lost`] yields.
    #[inline]
    pub fn losses(&self) -> usize {
        self.bad.len() + self.view.as_ref().map_or(0, |view| view.watch.count())
    }

    /// Those of the lost bytes that the hardware calls bad.
    pub fn defects(&self) -> Vec<Range<u64>> {
        let mut defects = self.bad.clone();
        let faulted = self.view.iter().flat_map(|view| view.watch.losses());
        for loss in faulted.filter(|loss| loss.is_poison) {
            match self.rescued().get(&loss.bytes.start) {
                Some(rescued) => defects.extend_from_slice(&rescued.bad),
                None => defects.push(loss.bytes),
            }
        }
        defects
    }

    /// Fills `buffer` with what was at `offset` when poison nearby took it away, if that happened.
    pub fn salvage(&self, offset: u64, buffer: &mut [u8]) {
        let rescued = self.rescued();
        if let Some(bytes) = rescued.values().find_map(|granule| granule.get(offset, buffer.len()))
        {
            buffer.copy_from_slice(bytes);
        }
    }

    /// What is sound in each poisoned granule, if a granule is more than a page.
    fn rescued(&self) -> MutexGuard<'_, BTreeMap<u64, Rescued>> {
        let mut rescued = self.rescued.lock();
        let Some(view) = self.view.as_ref().filter(|view| view.opened.granule > PAGE_SIZE) else {
            return rescued;
        };
        for loss in view.watch.losses().filter(|loss| loss.is_poison) {
            if !rescued.contains_key(&loss.bytes.start) {
                // By now the kernel may have listed the very sector.
                let listed =
                    [view.opened.bad_blocks().unwrap_or_default(), self.bad.clone()].concat();
                let copied = Rescued::copy(&view.opened, loss.bytes.clone(), &listed);
                rescued.extend(copied.map(|copied| (loss.bytes.start, copied)));
            }
        }
        rescued
    }

    /// Why it must not be written any more, if that is so.
    pub(super) fn failure(&self) -> Option<String> {
        let device = &self.device;
        if self.tenancy.as_ref().is_some_and(Tenancy::is_ousted) {
            Some(format!("another process has taken {device} over"))
        } else if self.view.as_ref()?.watch.has_refused_a_store() {
            Some(format!(
                "the file system under {device} refused a store, as it does when it is full"
            ))
        } else {
            None
        }
    }

    pub fn msync(&self) -> io::Result<()> {
        match &self.view {
            Some(view) if self.backing == Backing::Disk => view.space.msync(),
            _ => Ok(()),
        }
    }

    /// Prefaults a huge page at a time, for as long as `go_on` says so.
    pub fn prefault(&self, mut go_on: impl FnMut() -> bool) {
        // On a disk it would read, and dirty, the whole file.
        let Some(view) = self.view.as_ref().filter(|_| self.backing != Backing::Disk) else {
            return;
        };
        let len = self.len as usize;
        for start in (0..len).step_by(HUGE_PAGE).take_while(|_| go_on()) {
            view.space.prefault(start..len.min(start + HUGE_PAGE), self.backing == Backing::Tmpfs);
        }
    }

    /// The unit in which parts of it can be mapped again, if they can.
    pub fn granule(&self) -> Option<usize> {
        self.view.as_ref().map(|view| view.watch.granule())
    }

    pub(super) fn opened(&self) -> Option<&Arc<Opened>> {
        self.view.as_ref().map(|view| &view.opened)
    }

    /// Maps the bytes at `offset` once more, over `range` of `space`. Its number is `device`.
    pub(super) fn place(
        &self,
        space: &mut AddressSpace,
        range: Range<usize>,
        (device, offset): (usize, u64),
        writable: bool,
    ) -> io::Result<()> {
        let opened = self.opened().ok_or(io::ErrorKind::Unsupported)?;
        let how = Placement { writable, ..opened.placement };
        space.place(range.clone(), &opened.file, offset, how)?;
        space.placed.push(Placed { range, device, offset, is_synchronous: how.synchronous });
        Ok(())
    }

    /// Lets others open it. Closing the file alone would leave it locked by a forked child.
    pub fn release(&self, is_lent: bool) {
        if let Device::Memory(memory) = &self.device
            && !is_lent
            && self.is_attached.swap(false, Relaxed)
        {
            memory.detach();
        }
        if let Some(view) = self.view.as_ref().filter(|_| self.process.is_current()) {
            self.tenancy.iter().for_each(Tenancy::end);
            _ = view.opened.lock.unlock();
        }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        self.release(false);
    }
}
