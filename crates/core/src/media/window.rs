//! Pages of the pool, seen as one contiguous slice.
#![allow(unsafe_code)]

use super::mapping::{AddressSpace, HUGE_PAGE, Placement};
use super::{Barrier, Media, Placed, Plan, Spot, cpu};
use crate::error::{Errno, Result, require};
use crate::format::{Address, LINE_SIZE, PAGE_SIZE, Run};
use crate::{Durability, Tap};
use std::fs::File;
use std::ops::Range;
use std::ptr::{self, NonNull};

/// How pages are mapped.
#[derive(Clone, Copy)]
pub enum Way<'a> {
    Write,
    Read,
    /// Through other descriptors than the pool's own, one for each device.
    ReadThrough(&'a [File]),
}

/// A run of pages, and where it lies in the window.
struct Pane {
    bytes: Range<usize>,
    address: Address,
}

pub struct Window {
    base: NonNull<u8>,
    panes: Vec<Pane>,
    /// Its own mapping, so that a fault in it is the program's, as with `mmap`.
    space: Option<AddressSpace>,
    needs_flush: bool,
}

// SAFETY: it only names memory; its users decide who may touch it.
unsafe impl Send for Window {}
// SAFETY: as above.
unsafe impl Sync for Window {}

impl Media {
    /// The unit in which runs can be joined into a window; `None` if only one run can be shown.
    pub fn window_granule(&self) -> Option<usize> {
        self.regions().iter().try_fold(PAGE_SIZE, |unit, region| Some(unit.max(region.granule()?)))
    }

    /// Joins `runs`. They must meet at multiples of [`Media::window_granule`].
    pub fn window(&self, runs: &[Run], way: Way<'_>) -> Result<Window> {
        let mut panes: Vec<Pane> = Vec::new();
        for run in runs {
            let (address, len) = (run.first.address(), run.count as usize * PAGE_SIZE);
            let spot = self.find(address).ok_or(Errno::EIO)?;
            let leads_here = |pane: &Pane| {
                let Spot { region, offset } = self.spot(pane.address);
                ptr::eq(region, spot.region) && offset + pane.bytes.len() as u64 == spot.offset
            };
            match panes.last_mut() {
                Some(last) if leads_here(last) => {
                    last.bytes.end += len;
                }
                last => {
                    let start = last.map_or(0, |last| last.bytes.end);
                    panes.push(Pane { bytes: start..start + len, address });
                }
            }
        }
        let first = panes.first().ok_or(Errno::EINVAL)?;
        let (base, space) = match self.window_granule() {
            Some(granule) => self.map_panes(&panes, granule, way)?,
            None => {
                require(panes.len() == 1, Errno::EOPNOTSUPP)?;
                let Spot { region, offset } = self.spot(first.address);
                (region.at(offset, first.bytes.len()), None)
            }
        };
        let needs_flush = self.regions().iter().any(|region| region.method != Durability::Fence);
        Ok(Window { base: NonNull::new(base).ok_or(Errno::ENOMEM)?, panes, space, needs_flush })
    }

    fn map_panes(
        &self,
        panes: &[Pane],
        granule: usize,
        way: Way<'_>,
    ) -> Result<(*mut u8, Option<AddressSpace>)> {
        // Start as far into a huge page as the first run does, so that huge pages can be used.
        let alignment = granule.max(HUGE_PAGE);
        let lead = self.spot(panes[0].address).offset as usize % alignment;
        let len = (lead + panes[panes.len() - 1].bytes.end).next_multiple_of(granule);
        let mut space = AddressSpace::reserve(len, alignment)?;
        for (index, pane) in panes.iter().enumerate() {
            let Spot { region, offset } = self.spot(pane.address);
            let (start, slack) = (lead + pane.bytes.start, offset as usize % granule);
            require(start % granule == slack && (index == 0 || slack == 0), Errno::EOPNOTSUPP)?;
            let range = start - slack..(lead + pane.bytes.end).next_multiple_of(granule);
            let from = Spot { region, offset: offset - slack as u64 };
            self.place(&mut space, range.clone(), from, way)?;
            if region.backing != super::Backing::Disk {
                space.prefault(range, false);
            }
        }
        Ok((space.base().wrapping_add(lead), Some(space)))
    }

    /// Maps the bytes at a spot once more, over `range` of `space`.
    pub(super) fn place(
        &self,
        space: &mut AddressSpace,
        range: Range<usize>,
        Spot { region, offset }: Spot<'_>,
        way: Way<'_>,
    ) -> Result<()> {
        let opened = region.opened().ok_or(Errno::EOPNOTSUPP)?;
        let device = self.map.position_of(region).ok_or(Errno::EIO)?;
        let file = match way {
            Way::ReadThrough(files) => files.get(device).ok_or(Errno::EIO)?,
            Way::Read | Way::Write => &opened.file,
        };
        let how = Placement { writable: matches!(way, Way::Write), ..opened.placement };
        space.place(range.clone(), file, offset, how)?;
        space.placed.push(Placed { range, device, offset, is_synchronous: how.synchronous });
        Ok(())
    }
}

impl Window {
    /// Valid while the window and its media live.
    pub fn base(&self) -> *mut u8 {
        self.base.as_ptr()
    }

    /// For a map that starts `skip` bytes in. `None` if it lies in this process's own memory.
    pub fn plan(&self, skip: usize, media: &Media) -> Option<Plan> {
        Some(self.space.as_ref()?.plan(self.base().wrapping_add(skip), media))
    }

    fn at(&self, range: &Range<usize>) -> *mut u8 {
        assert!(
            range.start <= range.end && range.end <= self.panes[self.panes.len() - 1].bytes.end
        );
        self.base().wrapping_add(range.start)
    }

    /// Makes the ordinary stores to `range` durable.
    #[inline]
    pub fn persist(&self, media: &Media, range: Range<usize>) -> Result<()> {
        self.flush(media, range);
        media.fence(Barrier::MapPersist)
    }

    #[inline]
    fn flush(&self, media: &Media, range: Range<usize>) {
        if range.is_empty() {
            return;
        }
        if self.needs_flush {
            // SAFETY: `at` checks the range.
            unsafe { cpu::flush(self.at(&range), range.len()) };
        }
        if let Some(tap) = &media.tap {
            let lines = range.start / LINE_SIZE * LINE_SIZE..range.end.next_multiple_of(LINE_SIZE);
            self.report(media, &**tap, lines, true);
        }
    }

    /// Stores `data` durably, bypassing the cache wherever it fills a line.
    ///
    /// # Safety
    /// The window must be writable, and nothing else may use the range meanwhile.
    #[inline]
    pub unsafe fn write(&self, media: &Media, offset: usize, data: &[u8]) -> Result<()> {
        let end = offset + data.len();
        let first_line = offset.next_multiple_of(LINE_SIZE).min(end);
        let lines = first_line..(end / LINE_SIZE * LINE_SIZE).max(first_line);
        for edge in
            [offset..lines.start, lines.end..end].into_iter().filter(|edge| !edge.is_empty())
        {
            // SAFETY: `at` checks the range, and the caller has it to itself.
            unsafe { ptr::copy(data[edge.start - offset..].as_ptr(), self.at(&edge), edge.len()) };
            self.flush(media, edge);
        }
        // SAFETY: as above, and these are whole lines.
        unsafe {
            (media.code.stream)(self.at(&lines), data[lines.start - offset..].as_ptr(), lines.len())
        };
        if let Some(tap) = &media.tap {
            self.report(media, &**tap, lines, false);
        }
        media.fence(Barrier::MapPersist)
    }

    /// Shows the tap stores that did not go through the media.
    #[cold]
    fn report(&self, media: &Media, tap: &dyn Tap, range: Range<usize>, cached: bool) {
        for pane in &self.panes {
            let part = range.start.max(pane.bytes.start)..range.end.min(pane.bytes.end);
            if !part.is_empty() {
                let Spot { region, offset } = media.spot(pane.address);
                let offset = offset + (part.start - pane.bytes.start) as u64;
                let mut bytes = vec![0; part.len()];
                region.read(offset, &mut bytes);
                tap.store(region.number, offset, &bytes, cached);
                if cached {
                    tap.flush(region.number, offset, part.len(), Barrier::MapPersist);
                }
            }
        }
    }
}
