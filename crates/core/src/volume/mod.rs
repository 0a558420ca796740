//! A pool's devices as one range of addresses, with its superblock and chunk table.

mod data;
mod degraded;
mod faults;
mod lanes;
mod layout;
pub(crate) mod members;
mod mode;
mod open;
pub(crate) mod plan;
mod publish;
mod shape;
mod source;
pub(crate) mod untangle;

pub(crate) use data::PageHealth;
pub(crate) use faults::Repaired;
pub(crate) use lanes::{MARK_INTERVAL, NO_MARKS};
pub use layout::{Layout, Protection, Zone};
pub(crate) use open::Demands;
pub(crate) use shape::Shape;
pub use source::resolve_source;

use crate::Keeper;
use crate::current::Current;
use crate::error::{Result, rarely};
use crate::format::*;
use crate::media::{Barrier, Media, Region};
use degraded::Journaling;
use faults::FaultLog;
use mode::Mode;
use parking_lot::Mutex;
use std::sync::Arc;

/// The bytes of a pool, with nothing recovered and nothing checked beyond the superblock.
pub struct Volume {
    pub(crate) media: Media,
    /// The chunk table.
    pub layout: Current<Layout>,
    /// The newest superblock, as of opening.
    pub superblock: Superblock,
    /// The pool's key.
    pub key: Key,
    /// As it was when a device last came, went or grew.
    shape: Current<Shape>,
    /// The same, with the superblock as last written. Held while either changes.
    latest: Mutex<Shape>,
    name: Current<String>,
    demands: Demands,
    keeper: Option<Arc<dyn Keeper>>,
    /// A page to be written could differ between two loads of it.
    copies_first: bool,
    mode: Mode,
    faults: Mutex<FaultLog>,
    journaling: Journaling,
}

impl Volume {
    /// The pool as a command takes it, for messages.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn shape(&self) -> &Shape {
        &self.shape
    }

    #[inline(always)]
    pub(crate) fn keeper(&self) -> Option<&dyn Keeper> {
        self.keeper.as_deref()
    }

    /// The device that holds an address, for messages.
    pub fn device_at(&self, address: Address) -> String {
        self.locate(address).map_or(self.name().into(), |(member, _)| self.device_name(member))
    }

    /// `None` if the member is missing.
    pub(crate) fn region_of(&self, member: usize) -> Option<&Region> {
        self.shape.region_of(member)
    }

    /// A member's device, for messages.
    pub fn device_name(&self, member: usize) -> String {
        match self.region_of(member) {
            Some(region) => region.device.to_string(),
            None => format!("the missing member {}", member + 1),
        }
    }

    /// The address of a member's first byte.
    pub(crate) fn start_of(&self, member: usize) -> Address {
        let zone = self.layout.zones.iter().find(|zone| zone.member == member);
        zone.map_or(Address(0), |zone| zone.pages.first.address())
    }

    /// The member that an address is read from, and the offset in it.
    pub fn locate(&self, address: Address) -> Option<(usize, u64)> {
        self.shape.place_of(self.shape.stand_in_for(&self.layout, address).unwrap_or(address))
    }

    /// Copies bytes from within one chunk. What is missing or listed as bad reads as zeros.
    #[inline]
    pub fn read(&self, from: Address, buffer: &mut [u8]) {
        self.media.read(from, buffer);
        self.journaling.overlay(from, buffer);
    }

    /// Stores whole lines within one chunk. They are durable after [`Volume::fence`].
    #[inline(always)]
    pub fn write(&self, to: Address, lines: &[u8]) {
        self.media.stream(to, lines);
    }

    /// Has the next fence cover bytes that a killed process may have left in the cache.
    pub fn adopt(&self, address: Address, len: usize) {
        self.media.flush(address, len, Barrier::Adopt);
    }

    /// Makes this thread's writes durable, and has any member that missed them marked as stale.
    #[inline(always)]
    pub fn fence(&self, why: Barrier) -> Result<()> {
        self.media.fence(why)?;
        if rarely(self.media.casualty().is_some()) { self.drop_casualty() } else { Ok(()) }
    }

    /// The CRC-32C of a page.
    pub fn checksum(&self, page: Page) -> u32 {
        self.media.checksum_page(page, Some(page + 1))
    }

    /// Whether any of the bytes is missing, listed as bad, or has raised SIGBUS.
    #[inline]
    pub fn is_lost(&self, address: Address, len: usize) -> bool {
        self.media.is_lost(address, len)
    }

    /// Whether any of the bytes is lost only until the next open, which will find what they held.
    pub(crate) fn is_out_of_reach(&self, address: Address, len: usize) -> bool {
        let overlaps =
            |bad: std::ops::Range<Address>| bad.start < address + len && address < bad.end;
        self.is_lost(address, len) && !self.media.defects().any(overlaps)
    }
}
