//! Part of a device, mapped and watched for faults.

#![allow(unsafe_code)]

use super::device::Opened;
use super::fault::Watch;
use super::mapping::{AddressSpace, HUGE_PAGE, Placement};
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

pub struct View {
    /// Dropped before the addresses that it watches are given up.
    pub watch: Watch,
    pub space: AddressSpace,
    len: usize,
    pub opened: Arc<Opened>,
}

/// What a view is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// pmfs's own loads and stores, which survive any fault.
    Work,
    /// Slices for callers. Zeros must never replace those, so a fault is theirs.
    Lending,
}

impl View {
    pub fn new(opened: &Arc<Opened>, bytes: Range<u64>, purpose: Purpose) -> io::Result<View> {
        let len = usize::try_from(bytes.end - bytes.start);
        let len = len.map_err(|_| io::ErrorKind::FileTooLarge)?;
        let mut space = AddressSpace::reserve(len, opened.granule.max(HUGE_PAGE))?;
        if len > 0 {
            let writable = opened.placement.writable && purpose == Purpose::Work;
            let placement = Placement { writable, ..opened.placement };
            space.place(0..len, &opened.file, bytes.start, placement)?;
        }
        let file = (purpose == Purpose::Work).then_some(&opened.file);
        let watch = Watch::start(space.base(), len, opened.granule, file)?;
        Ok(View { watch, space, len, opened: opened.clone() })
    }

    /// Shows another device, or zeros, in place of its own.
    ///
    /// # Safety
    /// Nothing may borrow from it.
    pub unsafe fn redirect(&self, to: Option<&Opened>) -> io::Result<()> {
        // SAFETY: the caller vouches for that. What lies past the other device's end is never used.
        unsafe {
            match to {
                Some(to) => {
                    let len = self.len / to.granule * to.granule;
                    self.space.place_in_use(0..len, &to.file, 0, to.placement)
                }
                None => self.space.blank_in_use(),
            }
        }
    }

    /// The `count` words at `offset`. Panics if they lie outside, or are not aligned.
    pub fn words(&self, offset: usize, count: usize) -> &[AtomicU64] {
        assert!(offset.is_multiple_of(8) && offset + 8 * count <= self.len);
        // SAFETY: they are mapped for as long as the view lives, and atomics allow other writers.
        unsafe { std::slice::from_raw_parts(self.space.base().add(offset).cast(), count) }
    }
}
