//! A read-only range that no window can show: the pool's pages where they can be mapped, copies
//! where they cannot, and zeros that cost nothing in between.

#![allow(unsafe_code)]

use super::mapping::{AddressSpace, HUGE_PAGE};
use super::{Media, PageBytes, Plan, Spot, Way};
use crate::error::Result;
use crate::format::{PAGE_SIZE, Run};
use std::ops::Range;

/// Each takes up to two of the 65,530 mappings that a process may have.
const MAX_PLACEMENTS: usize = 8192;

pub struct Picture {
    space: AddressSpace,
    /// Where page 0 lies in `space`.
    lead: usize,
    pages: usize,
    /// The positions of the pages that were copied.
    copied: Vec<usize>,
}

impl Picture {
    /// Zeros, for `pages` of a file. They lie as far into a huge page as they do into the file.
    pub fn blank(pages: Range<u64>) -> Result<Picture> {
        let lead = (pages.start % (HUGE_PAGE / PAGE_SIZE) as u64) as usize * PAGE_SIZE;
        let pages = (pages.end - pages.start) as usize;
        let mut space = AddressSpace::reserve(lead + pages * PAGE_SIZE, HUGE_PAGE)?;
        space.fill_with_zeros()?;
        Ok(Picture { space, lead, pages, copied: Vec::new() })
    }

    /// Valid while the picture lives.
    pub fn base(&self) -> *mut u8 {
        self.space.base().wrapping_add(self.lead)
    }

    /// Shows `run` from page `position` on, if its device can be mapped so. Tells whether it did.
    pub fn show(&mut self, media: &Media, position: usize, run: Run, way: Way<'_>) -> Result<bool> {
        let Some(Spot { region, offset }) = media.find(run.first.address()) else {
            return Ok(false);
        };
        let start = self.lead + position * PAGE_SIZE;
        let len = run.count as usize * PAGE_SIZE;
        let edges = (self.space.base().addr() + start) | len | offset as usize;
        let fits = region.granule().is_some_and(|granule| edges.is_multiple_of(granule));
        if !fits || self.space.placed.len() == MAX_PLACEMENTS {
            return Ok(false);
        }
        media.place(&mut self.space, start..start + len, Spot { region, offset }, way)?;
        Ok(true)
    }

    /// For a map that starts `skip` bytes in.
    pub fn plan(&self, skip: usize, media: &Media) -> Plan {
        let copy = |&position: &usize| {
            // SAFETY: `page_mut` has checked the position, and the page is readable.
            let page = unsafe { &*self.base().add(position * PAGE_SIZE).cast::<PageBytes>() };
            (self.lead + position * PAGE_SIZE, page[..].into())
        };
        let copied = self.copied.iter().map(copy).collect();
        Plan { copied, ..self.space.plan(self.base().wrapping_add(skip), media) }
    }

    /// A page to copy into. Storing to one that [`Picture::show`] has mapped is a segmentation fault.
    pub fn page_mut(&mut self, position: usize) -> &mut PageBytes {
        assert!(position < self.pages);
        self.copied.push(position);
        // SAFETY: the page lies in the space, which is borrowed exclusively.
        unsafe { &mut *self.base().add(position * PAGE_SIZE).cast() }
    }
}
