//! Which device is which member, and so where each address lies.
//!
//! In a mirror, an address whose own place is missing or stale lies at that of its counterpart, its
//! *stand-in*. The layers above go on writing two copies, and both land in one place.

use super::{Layout, Protection};
use crate::error::{PoolError, refuse};
use crate::format::{Address, Superblock};
use crate::media::{Arrangement, Region, Stretch};
use std::ops::Range;
use std::sync::Arc;

#[derive(Clone)]
pub struct Shape {
    pub superblock: Superblock,
    /// Each member's mappings: none if it is missing, and one more each time it grows in use.
    pub members: Vec<Vec<Arc<Region>>>,
    /// The places that are being filled, in the order of their addresses.
    pub shadows: Vec<Stretch>,
    /// The number for the next device that joins.
    next_number: usize,
}

impl Shape {
    /// `device_of` gives each member's place in `regions`.
    pub fn new(superblock: Superblock, regions: Vec<Region>, device_of: &[Option<usize>]) -> Shape {
        let mut shape =
            Shape { superblock, members: Vec::new(), shadows: Vec::new(), next_number: 0 };
        let regions: Vec<_> = regions.into_iter().map(|region| shape.number(region)).collect();
        let mappings =
            |device: &Option<usize>| device.iter().map(|&at| regions[at].clone()).collect();
        Shape { members: device_of.iter().map(mappings).collect(), ..shape }
    }

    /// For a device that is about to join.
    pub fn number(&mut self, mut region: Region) -> Arc<Region> {
        region.number = self.next_number;
        self.next_number += 1;
        region.into()
    }

    pub fn region_of(&self, member: usize) -> Option<&Region> {
        self.members.get(member)?.first().map(|region| &**region)
    }

    pub fn missing_member(&self) -> Option<usize> {
        self.members.iter().position(Vec::is_empty)
    }

    /// One region for each, in the order in which they were given.
    pub fn devices(&self) -> Vec<Arc<Region>> {
        let mut devices: Vec<_> =
            self.members.iter().filter_map(|it| it.first().cloned()).collect();
        devices.sort_by_key(|region| region.number);
        devices
    }

    pub fn name(&self) -> String {
        let names: Vec<_> = self.devices().iter().map(|region| region.device.to_string()).collect();
        names.join(",")
    }

    pub fn layout(&self) -> Result<Layout, PoolError> {
        let Some(layout) = Layout::parse(&self.superblock) else {
            let name = self.name();
            refuse!(Damaged, "{name} has an impossible superblock; restore the pool from a backup");
        };
        Ok(layout)
    }

    /// The member to which an address belongs, and the offset in it.
    pub fn place_of(&self, address: Address) -> Option<(usize, u64)> {
        let mut rest = address.0;
        self.superblock.spans().iter().find_map(|span| match rest.checked_sub(span.len.get()) {
            None => Some((span.member.get() as usize, span.offset.get() + rest)),
            Some(beyond) => {
                rest = beyond;
                None
            }
        })
    }

    /// Whether the other members hold all that this one does.
    pub fn can_do_without(&self, layout: &Layout, member: usize) -> bool {
        layout.protection == Protection::Mirror
            && self.missing_member().is_none_or(|missing| missing == member)
            && !self.superblock.has_stale_zones()
            && !layout.has_both_copies_on(member)
    }

    fn is_absent(&self, layout: &Layout, address: Address) -> bool {
        layout
            .zone(address.page())
            .is_none_or(|it| it.is_stale || self.region_of(it.member).is_none())
    }

    /// The ranges that have a stand-in, and where that starts.
    fn stand_ins(&self, layout: &Layout) -> impl Iterator<Item = (Range<Address>, Address)> {
        let pairs = layout.mirrored_pairs().flat_map(|([a, b], len)| [(a, b, len), (b, a, len)]);
        pairs
            .filter(|&(own, other, _)| {
                self.is_absent(layout, own) && !self.is_absent(layout, other)
            })
            .map(|(own, other, len)| (own..Address(own.0 + len), other))
    }

    pub fn stand_in_for(&self, layout: &Layout, address: Address) -> Option<Address> {
        let (range, other) = self.stand_ins(layout).find(|(range, _)| range.contains(&address))?;
        Some(Address(other.0 + address.0 - range.start.0))
    }

    /// `addresses`, which lie within a span, as if they started at `place`.
    pub fn stretch(&self, addresses: Range<Address>, place: Address) -> Stretch {
        let (member, offset) = self.place_of(place).unwrap_or((usize::MAX, 0));
        let end = offset + addresses.end.0 - addresses.start.0;
        let region = self.members.get(member).and_then(|all| all.iter().find(|it| it.len() >= end));
        Stretch { addresses: addresses.start.0..addresses.end.0, region: region.cloned(), offset }
    }

    pub fn arrangement(&self, layout: &Layout) -> Arrangement {
        let mut stand_ins: Vec<_> = self.stand_ins(layout).collect();
        stand_ins.sort_by_key(|(range, _)| range.start);
        let mut stand_ins = stand_ins.into_iter().peekable();
        let mut stretches = Vec::new();
        for zone in &layout.zones {
            let Range { start: mut next, end } = zone.pages.addresses();
            let own = |addresses: Range<Address>| {
                let stretch = self.stretch(addresses.clone(), addresses.start);
                Stretch { region: stretch.region.filter(|_| !zone.is_stale), ..stretch }
            };
            while let Some((range, other)) = stand_ins.next_if(|(range, _)| range.start < end) {
                join(&mut stretches, own(next..range.start.max(next)));
                join(
                    &mut stretches,
                    self.stretch(range.start.max(next)..range.end.max(next), other),
                );
                next = range.end.max(next);
            }
            join(&mut stretches, own(next..end));
        }

        let (devices, mut dispensable) = (self.devices(), 0);
        for member in (0..self.members.len()).filter(|&it| self.can_do_without(layout, it)) {
            let number = self.region_of(member).map(|region| region.number);
            let position = devices.iter().position(|device| Some(device.number) == number);
            dispensable |= position.map_or(0, |position| 1 << position);
        }
        Arrangement { devices, stretches, shadows: self.shadows.clone(), dispensable }
    }
}

/// Adds a stretch, to the last one if it continues that.
fn join(stretches: &mut Vec<Stretch>, next: Stretch) {
    let region = |stretch: &Stretch| stretch.region.as_ref().map(Arc::as_ptr);
    match stretches.last_mut() {
        _ if next.addresses.is_empty() => {}
        Some(last)
            if region(last) == region(&next)
                && last.offset + (last.addresses.end - last.addresses.start) == next.offset =>
        {
            last.addresses.end = next.addresses.end;
        }
        _ => stretches.push(next),
    }
}
