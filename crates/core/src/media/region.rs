//! One device, mapped whole.

#![allow(unsafe_code)]

use super::device::Opened;
use super::hardware::Hardware;
use super::mapping::HUGE_PAGE;
use super::rescue::Rescued;
use super::tenancy::{Record, Tenancy};
use super::view::{Purpose, View};
use super::{Backing, Device, Durability, Memory, fault};
use crate::PoolError;
use crate::format::{OPENER_OFFSET, Opener, PAGE_SIZE};
use crate::os::{self, Process};
use parking_lot::{Mutex, MutexGuard};
use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::{io, ptr};

/// A device that has failed to give so many pages, other than for poison, is given up.
const MOST_FAULTS: usize = 8;

pub struct Region {
    pub device: Device,
    /// Its device's place in the order in which the pool was given them.
    pub number: usize,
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
    breakdown: OnceLock<String>,
    /// How many faults it had had when it last looked at the device.
    faults_examined: AtomicUsize,
    process: Process,
    is_attached: AtomicBool,
    is_released: AtomicBool,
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
            number: 0,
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
            breakdown: OnceLock::new(),
            faults_examined: 0.into(),
            is_attached: false.into(),
            is_released: false.into(),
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

    /// A second mapping of the device, once that has `len` bytes. It holds no lock of its own.
    pub fn lengthened(&self, len: u64) -> Result<Region, PoolError> {
        let mut longer = Region::new(self.device.clone(), self.backing, self.hardware.clone());
        (longer.number, longer.method, longer.is_released) =
            (self.number, self.method, true.into());
        if let Some(opened) = self.opened() {
            opened.reserve(&self.device, self.backing, len)?;
            longer.map(opened)?;
        }
        Ok(longer)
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
            || fault::has_happened()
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

    /// Says so if another process has taken it over.
    pub(super) fn ouster(&self) -> Option<String> {
        let is_ousted = self.tenancy.as_ref()?.is_ousted();
        is_ousted.then(|| format!("another process has taken {} over", self.device))
    }

    /// Says so if a store has gone nowhere.
    pub(super) fn refusal(&self) -> Option<String> {
        self.view.as_ref()?.watch.has_refused_a_store().then(|| {
            format!(
                "the file system under {} refused a store, as it does when it is full",
                self.device
            )
        })
    }

    /// Why the device as a whole is of no more use, if that is so.
    pub fn breakdown(&self) -> Option<&str> {
        if self.breakdown.get().is_none()
            && let Some(reason) = self.refusal().or_else(|| self.examine_faults())
        {
            self.break_down(reason);
        }
        self.breakdown.get().map(String::as_str)
    }

    fn examine_faults(&self) -> Option<String> {
        let (view, device) = (self.view.as_ref()?, &self.device);
        let count = view.watch.count();
        if self.faults_examined.load(Relaxed) == count {
            return None;
        } else if !view.opened.len().is_ok_and(|len| len >= self.len) {
            return Some(format!("{device} has gone, or has been cut short"));
        } else if count > fault::MAX_LOSSES
            || view.watch.losses().filter(|loss| !loss.is_poison).count() >= MOST_FAULTS
        {
            return Some(format!("{device} cannot be read"));
        }
        self.faults_examined.store(count, Relaxed);
        None
    }

    /// Notes that the device is of no more use.
    pub fn break_down(&self, reason: String) {
        _ = self.breakdown.set(reason);
        fault::announce();
    }

    pub fn msync(&self) -> io::Result<()> {
        match &self.view {
            Some(view) if self.backing == Backing::Disk => view.space.msync(),
            _ => Ok(()),
        }
    }

    /// Prefaults from an offset on, a huge page at a time, for as long as `go_on` says so.
    pub fn prefault(&self, from: u64, mut go_on: impl FnMut() -> bool) {
        // On a disk it would read, and dirty, the whole file.
        let Some(view) = self.view.as_ref().filter(|_| self.backing != Backing::Disk) else {
            return;
        };
        let len = self.len as usize;
        for start in
            (from as usize / HUGE_PAGE * HUGE_PAGE..len).step_by(HUGE_PAGE).take_while(|_| go_on())
        {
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

    /// The descriptor that carries its lock.
    pub fn lock(&self) -> Option<&File> {
        self.opened().map(|opened| &opened.lock)
    }

    /// Says whether its lock is a keeper's, and must outlast it.
    pub fn set_kept(&self, is_kept: bool) {
        self.opened().inspect(|opened| opened.is_kept.store(is_kept, Relaxed));
    }

    /// Lets go of a device that the pool no longer uses. Its addresses cannot be unmapped, since a
    /// thread may have looked one up just before. So they show its successor, or else plain memory.
    pub fn give_way_to(&self, successor: Option<&Region>) {
        self.release(false);
        let Some(view) = &self.view else { return };
        let theirs = successor.map(|successor| successor.opened().map(|opened| &**opened));
        let redirect = |theirs: Option<&Opened>| {
            for view in self.lending_view.get().into_iter().flatten().chain([&**view]) {
                // SAFETY: nothing of a device that leaves is lent, and its record has been closed.
                unsafe { view.redirect(theirs) }?;
            }
            let nothing = File::open("/dev/null")?;
            let to = theirs.map_or(&nothing, |theirs| &theirs.file);
            os::redirect(&view.opened.file, to).and(os::redirect(&view.opened.lock, to))
        };
        // A successor in this process's memory cannot be mapped again.
        if !matches!(theirs, Some(None))
            && let Err(error) = redirect(theirs.flatten())
        {
            ::log::warn!("{} stays mapped until the pool is closed: {error}", self.device);
        }
    }

    /// Lets others open it. Closing the file alone would leave it locked by a forked child.
    pub fn release(&self, is_lent: bool) {
        if let Device::Memory(memory) = &self.device
            && !is_lent
            && self.is_attached.swap(false, Relaxed)
        {
            memory.detach();
        }
        let Some(opened) = self.opened().filter(|_| self.process.is_current()) else { return };
        if self.is_released.swap(true, Relaxed) {
        } else if opened.is_kept.load(Relaxed) {
            self.tenancy.iter().for_each(Tenancy::leave_to_successor);
        } else {
            self.tenancy.iter().for_each(Tenancy::end);
            _ = opened.lock.unlock();
        }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        self.release(false);
    }
}
