//! The small writes that still lie in a file's log.

use crate::format::PAGE_SIZE;
use crate::log::Place;
use std::num::NonZeroU64;
use std::ops::{Deref, DerefMut, Range};
use std::slice;
use thin_vec::ThinVec;

/// A file keeps no more inline writes than this, so that searching them stays cheap.
pub const MAX_PATCHES: usize = 64;

/// An inline write. It lies within one page, on top of that page and of the earlier patches.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Patch {
    pub offset: u64,
    /// The segment, the line and the length. Two words travel in registers. More fields would be
    /// copied through the stack, by a load that has to wait for the commit's fence.
    packed: NonZeroU64,
}

impl Patch {
    #[inline]
    pub fn new(offset: u64, len: usize, place: Place) -> Patch {
        let len = NonZeroU64::new((len as u16).into()).expect("an inline write is never empty");
        Patch { offset, packed: u64::from(place.segment) << 32 | u64::from(place.line) << 16 | len }
    }

    #[inline]
    pub fn index(&self) -> u64 {
        self.offset / PAGE_SIZE as u64
    }

    /// The bytes that it covers within its page.
    #[inline]
    pub fn bytes(&self) -> Range<usize> {
        let start = (self.offset % PAGE_SIZE as u64) as usize;
        start..start + usize::from(self.packed.get() as u16)
    }

    #[inline]
    pub fn place(&self) -> Place {
        let packed = self.packed.get();
        Place { segment: (packed >> 32) as u32, line: (packed >> 16) as u8 }
    }
}

/// Oldest first. It is no larger than one patch, which a tiny file thus keeps without allocating.
#[derive(Clone)]
pub enum Patches {
    One(Patch),
    Any(ThinVec<Patch>),
}

impl Default for Patches {
    #[inline]
    fn default() -> Patches {
        Patches::Any(ThinVec::new())
    }
}

impl Patches {
    #[inline(always)]
    pub fn push(&mut self, patch: Patch) {
        match self {
            Patches::Any(all) if all.capacity() > 0 => all.push(patch),
            _ => self.push_onto_few(patch),
        }
    }

    fn push_onto_few(&mut self, patch: Patch) {
        *self = match *self {
            Patches::One(first) => Patches::Any([first, patch].into()),
            Patches::Any(_) => Patches::One(patch),
        }
    }

    pub fn pop(&mut self) {
        match self {
            Patches::One(_) => *self = Patches::default(),
            Patches::Any(all) => _ = all.pop(),
        }
    }

    /// Drops those on the pages in `range`.
    #[inline(always)]
    pub fn remove(&mut self, range: Range<u64>) {
        match self {
            Patches::One(only) if range.contains(&only.index()) => *self = Patches::default(),
            Patches::Any(all) if !all.is_empty() => {
                all.retain(|patch| !range.contains(&patch.index()))
            }
            _ => {}
        }
    }
}

impl Deref for Patches {
    type Target = [Patch];

    #[inline]
    fn deref(&self) -> &[Patch] {
        match self {
            Patches::One(only) => slice::from_ref(only),
            Patches::Any(all) => all,
        }
    }
}

impl DerefMut for Patches {
    fn deref_mut(&mut self) -> &mut [Patch] {
        match self {
            Patches::One(only) => slice::from_mut(only),
            Patches::Any(all) => all,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_keeps_its_fields_apart() {
        for (len, segment, line) in [(PAGE_SIZE, 0, 0), (1, u32::MAX, 0), (1, 0, u8::MAX)] {
            let place = Place { segment, line };
            let patch = Patch::new(7 * PAGE_SIZE as u64, len, place);
            assert_eq!((patch.index(), patch.bytes(), patch.place()), (7, 0..len, place));
        }
        assert_eq!(size_of::<Patches>(), size_of::<Patch>());
    }
}
