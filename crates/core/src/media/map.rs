//! Which device has which of the pool's addresses.

use super::{Durability, Region, tenancy};
use crate::format::Address;
use std::ops::Range;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

/// Pool addresses that lie at `offset` of a region. What is missing has none.
#[derive(Clone)]
pub struct Stretch {
    pub addresses: Range<u64>,
    pub region: Option<Arc<Region>>,
    pub offset: u64,
}

/// Where an address lies.
#[derive(Clone, Copy)]
pub(super) struct Spot<'a> {
    pub region: &'a Region,
    pub offset: u64,
}

#[derive(Default)]
pub struct Arrangement {
    /// One region for each device.
    pub devices: Vec<Arc<Region>>,
    /// Every address, in order.
    pub stretches: Vec<Stretch>,
    /// The places that are being filled. They get every store to their addresses, and no load.
    pub shadows: Vec<Stretch>,
    /// A bit for each of `devices` that the pool can do without.
    pub dispensable: u32,
}

/// An arrangement, and what the common paths need of it.
pub(super) struct Map {
    pub arrangement: Arrangement,
    /// Every mapping that loads come from. A device that has been lengthened has several.
    pub regions: Vec<Arc<Region>>,
    /// The first stretch, which in most pools is the only one, and needs no search.
    first: Prefix,
    /// The losses of regions that have gone, so that the count of losses never falls.
    pub past_losses: usize,
    /// Those, and the ranges that the kernel lists as bad.
    pub listed: usize,
    pub needs_msync: bool,
    token: Token,
    /// A store must be followed up: there is a tap or a shadow, or this map has been replaced.
    pub is_watched: AtomicBool,
}

/// The pool's addresses from zero to `len`, in a region's mapping.
struct Prefix {
    base: *mut u8,
    len: u64,
}

/// A word on the medium that keeps this value until another process takes the pool over.
struct Token {
    word: *const AtomicU64,
    value: u64,
}

// SAFETY: its pointers only repeat parts of its regions.
unsafe impl Send for Map {}
// SAFETY: as above.
unsafe impl Sync for Map {}

impl Map {
    pub fn new(arrangement: Arrangement, earlier: Option<&Map>, is_tapped: bool) -> Map {
        let mut regions = arrangement.devices.clone();
        for region in arrangement.stretches.iter().filter_map(|stretch| stretch.region.as_ref()) {
            if !contains(&regions, region) {
                regions.push(region.clone());
            }
        }
        let past_losses = earlier.map_or(0, |earlier| {
            let gone = earlier.regions.iter().filter(|region| !contains(&regions, region));
            earlier.past_losses + gone.map(|region| region.losses()).sum::<usize>()
        });

        static UNCLAIMED: AtomicU64 = AtomicU64::new(0);
        let tenancy = regions.iter().find_map(|region| region.tenancy.as_ref());
        let (word, value) = tenancy.map_or((&UNCLAIMED, 0), tenancy::Tenancy::token);
        let first = match arrangement.stretches.first() {
            Some(Stretch { addresses, region: Some(region), offset }) => {
                let len = addresses.end.min(region.len().saturating_sub(*offset));
                Prefix { base: region.at(region.len().min(*offset), len as usize), len }
            }
            _ => Prefix { base: ptr::null_mut(), len: 0 },
        };
        let shadows = arrangement.shadows.iter().filter_map(|shadow| shadow.region.as_ref());
        Map {
            first,
            past_losses,
            listed: past_losses + regions.iter().map(|region| region.listed()).sum::<usize>(),
            needs_msync: shadows.chain(&regions).any(|region| region.method == Durability::Msync),
            token: Token { word, value },
            is_watched: (is_tapped || !arrangement.shadows.is_empty()).into(),
            regions,
            arrangement,
        }
    }

    /// `None` in a missing member, and outside the pool.
    #[inline]
    pub fn find(&self, address: Address) -> Option<Spot<'_>> {
        find_in(&self.arrangement.stretches, address)
    }

    pub fn shadow_of(&self, address: Address) -> Option<Spot<'_>> {
        find_in(&self.arrangement.shadows, address)
    }

    /// A pointer to `len` bytes. `None` in a missing member, and outside the pool.
    #[inline(always)]
    pub fn reach(&self, address: Address, len: usize) -> Option<*mut u8> {
        match address.0.checked_add(len as u64) {
            Some(end) if end <= self.first.len => {
                Some(self.first.base.wrapping_add(address.0 as usize))
            }
            _ => self.search(address, len),
        }
    }

    #[inline(never)]
    fn search(&self, address: Address, len: usize) -> Option<*mut u8> {
        self.find(address).map(|spot| spot.region.at(spot.offset, len))
    }

    /// False if another process may have taken the pool over.
    #[inline]
    pub fn has_token(&self) -> bool {
        // SAFETY: the word lies in one of its regions, or is static.
        unsafe { &*self.token.word }.load(Relaxed) == self.token.value
    }

    /// The place of a region's device in [`Arrangement::devices`].
    pub fn position_of(&self, region: &Region) -> Option<usize> {
        self.arrangement.devices.iter().position(|device| device.number == region.number)
    }

    pub fn can_do_without(&self, region: &Region) -> bool {
        self.position_of(region).is_none_or(|at| self.arrangement.dispensable >> at & 1 == 1)
    }

    /// Whether a region has broken down, and only waits to be dropped.
    pub fn is_casualty(&self, region: &Region) -> bool {
        self.can_do_without(region) && region.breakdown().is_some()
    }
}

#[inline]
fn find_in(stretches: &[Stretch], address: Address) -> Option<Spot<'_>> {
    let stretch = stretches.iter().find(|stretch| address.0 < stretch.addresses.end)?;
    let within = address.0.checked_sub(stretch.addresses.start)?;
    Some(Spot { region: stretch.region.as_deref()?, offset: stretch.offset + within })
}

fn contains(regions: &[Arc<Region>], region: &Arc<Region>) -> bool {
    regions.iter().any(|other| Arc::ptr_eq(other, region))
}
