//! A pool's devices as one range of addresses, with its superblock and chunk table.

mod data;
mod faults;
mod layout;
pub(crate) mod members;
mod mode;
pub(crate) mod plan;
mod source;

pub(crate) use data::PageHealth;
pub(crate) use faults::Repaired;
pub use layout::{Layout, Protection, Zone};
pub use source::resolve_source;

use crate::error::{PoolError, Result, refuse};
use crate::format::*;
use crate::media::{Access, Barrier, Durability, Media, Region, Stretch, Vacancy};
use crate::{Device, OpenOptions};
use faults::FaultLog;
use mode::Mode;
use parking_lot::Mutex;
use zerocopy::{FromZeros, IntoBytes};

/// A lane flushes its finished mark at least this often, which bounds the numbers that recovery
/// cannot see.
pub(crate) const MARK_INTERVAL: u64 = 1 << 16;

/// Each lane's finished mark.
pub(crate) type Marks = [u64; MAX_LANES as usize];
pub(crate) const NO_MARKS: Marks = [0; _];

/// The bytes of a pool, with nothing recovered and nothing checked beyond the superblock.
pub struct Volume {
    pub(crate) media: Media,
    /// The chunk table.
    pub layout: Layout,
    /// The newest superblock, as of opening.
    pub superblock: Superblock,
    /// For each member, its place among the devices that were given; `None` if it is missing.
    pub device_of: Vec<Option<usize>>,
    /// The pool's key.
    pub key: Key,
    name: String,
    /// A page to be written could differ between two loads of it.
    copies_first: bool,
    mode: Mode,
    faults: Mutex<FaultLog>,
}

impl Volume {
    /// Opens and locks the devices, and writes nothing but the opener's records.
    pub fn open(devices: &[Device], options: &OpenOptions) -> Result<Volume, PoolError> {
        let access = if options.read_only { Access::Read } else { Access::Write }(options.wait);
        let degraded = options.degraded && options.read_only;
        let mut regions = members::gather(devices, access, degraded)?;
        let vacancy = Vacancy::wait(&regions, options.wait)?;
        let (mut superblock, mut device_of) = members::identify(&regions, degraded)?;
        let name = &regions[0].device;
        if superblock.read_only_features != 0 && !options.read_only {
            refuse!(
                NewerFormat,
                "{name} has newer features that this pmfs can only read; open it read-only or upgrade pmfs"
            );
        }
        for (member, bytes) in &options.bad_blocks {
            if let Some(&Some(device)) = device_of.get(*member) {
                regions[device].list_as_bad([bytes.clone()]);
            }
        }
        for region in &mut regions {
            if options.no_msync && region.method == Durability::Msync {
                region.method = Durability::Process;
            }
            if options.require_durable && !region.durability().survives_power_cut() {
                let (device, backing) = (&region.device, region.backing);
                let why = region.hardware.volatility.unwrap_or("msync is turned off");
                refuse!(
                    Volatile,
                    "{device} ({backing}) is volatile and would not survive a power cut: {why}; use persistent memory, or drop require_durable"
                );
            }
            if !options.read_only {
                // A copy of a pool may be sparse.
                region.reserve(region.len())?;
            }
        }
        if !options.read_only {
            vacancy.claim(&mut regions)?;
            // Another opener may have come and gone since the first look.
            (superblock, device_of) = members::identify(&regions, degraded)?;
        }
        let media = Media::new(regions, options.routine, options.tap.clone())?;
        let mut volume = Volume::assemble(media, superblock, device_of)?;
        let loads_once = volume.media.routine().loads_once()
            && volume.layout.protection == Protection::Checksums
            && options.tap.is_none();
        volume.copies_first = options.racy_buffers && !loads_once;
        if options.read_only {
            volume.protect();
        }
        volume.read_faults();
        Ok(volume)
    }

    pub(crate) fn assemble(
        mut media: Media,
        superblock: Superblock,
        device_of: Vec<Option<usize>>,
    ) -> Result<Volume, PoolError> {
        let Some(layout) = Layout::parse(&superblock) else {
            let device = &media.regions()[0].device;
            refuse!(
                Damaged,
                "{device} has an impossible superblock; restore the pool from a backup"
            );
        };
        let mut end = 0;
        let stretch = |span: &Span| {
            let addresses = end..end + span.len.get();
            end = addresses.end;
            Stretch {
                addresses,
                device: device_of[span.member.get() as usize],
                offset: span.offset.get(),
            }
        };
        media.arrange(superblock.spans().iter().map(stretch).collect());
        let names: Vec<_> =
            media.regions().iter().map(|region| region.device.to_string()).collect();
        Ok(Volume {
            copies_first: false,
            media,
            layout,
            key: Key(superblock.key.get()),
            superblock,
            device_of,
            name: names.join(","),
            mode: Mode::new(true),
            faults: FaultLog::new_zeroed().into(),
        })
    }

    /// The pool as a command takes it, for messages.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The device that holds an address, for messages.
    pub fn device_at(&self, address: Address) -> String {
        self.locate(address).map_or(self.name.clone(), |(member, _)| self.device_name(member))
    }

    /// `None` if the member is missing.
    pub(crate) fn region_of(&self, member: usize) -> Option<&Region> {
        Some(&self.media.regions()[self.device_of[member]?])
    }

    /// A member's device, for messages.
    pub fn device_name(&self, member: usize) -> String {
        match self.device_of[member] {
            Some(device) => self.media.regions()[device].device.to_string(),
            None => format!("the missing member {}", member + 1),
        }
    }

    /// The address of a member's first byte.
    pub(crate) fn start_of(&self, member: usize) -> Address {
        let zone = self.layout.zones.iter().find(|zone| zone.member == member);
        zone.map_or(Address(0), |zone| zone.pages.first.address())
    }

    /// The member that holds an address, and the offset in it.
    pub fn locate(&self, address: Address) -> Option<(usize, u64)> {
        let mut rest = address.0;
        self.superblock.spans().iter().find_map(|span| match rest.checked_sub(span.len.get()) {
            None => Some((span.member.get() as usize, span.offset.get() + rest)),
            Some(beyond) => {
                rest = beyond;
                None
            }
        })
    }

    /// Copies bytes from within one chunk. What is missing or listed as bad reads as zeros.
    #[inline]
    pub fn read(&self, from: Address, buffer: &mut [u8]) {
        self.media.read(from, buffer);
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

    /// Makes this thread's writes durable.
    #[inline(always)]
    pub fn fence(&self, why: Barrier) -> Result<()> {
        self.media.fence(why)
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

    /// Each of a member's two superblocks, if it is valid.
    pub fn superblock_copies(&self, member: usize) -> [Option<Superblock>; 2] {
        let region = self.device_of[member].map(|device| &self.media.regions()[device]);
        let offsets = [0, self.superblock.members[member].backup_offset.get()];
        offsets.map(|offset| members::superblock_at(region?, offset))
    }

    /// Makes `superblock` the pool's, under a new version, and returns it as written.
    ///
    /// Only once every member has it does a second round declare older versions stale, so that a
    /// cut between two members leaves both usable.
    pub fn publish(&self, superblock: Superblock) -> Result<Superblock> {
        self.publish_after(Barrier::Adopt, superblock)
    }

    /// The same, once a fence for `why` has made this thread's writes durable.
    pub(crate) fn publish_after(
        &self,
        why: Barrier,
        mut superblock: Superblock,
    ) -> Result<Superblock> {
        let everyone = 0..self.device_of.len();
        superblock.version = superblock.version.get().wrapping_add(1).into();
        self.write_superblocks(&superblock, everyone.clone(), why)?;
        if everyone.len() > 1 {
            superblock.oldest_usable_version = superblock.version;
            superblock.version = superblock.version.get().wrapping_add(1).into();
            self.write_superblocks(&superblock, everyone, Barrier::Adopt)?;
        }
        Ok(superblock)
    }

    /// Overwrites each member's worse copy first, so that a cut always leaves it a good one.
    pub(crate) fn write_superblocks(
        &self,
        superblock: &Superblock,
        members: std::ops::Range<usize>,
        after: Barrier,
    ) -> Result<()> {
        let mut targets = Vec::new();
        for member in members {
            let Some(device) = self.device_of[member] else { continue };
            let mut offsets = [0, superblock.members[member].backup_offset.get()];
            let [first, second] =
                self.superblock_copies(member).map(|copy| copy.map(|copy| copy.version));
            if second < first {
                offsets.reverse();
            }
            self.media.flush_device(device, offsets[1], PAGE_SIZE, Barrier::Adopt);
            targets.push((member, device, offsets));
        }
        self.fence(after)?;
        for (turn, why) in
            [Barrier::SuperblockFirst, Barrier::SuperblockSecond].into_iter().enumerate()
        {
            for &(member, device, offsets) in &targets {
                let (own_member, own_offset) = ((member as u32).into(), offsets[turn].into());
                let mut copy = Superblock { own_member, own_offset, ..*superblock };
                copy.checksum = copy.expected_checksum().into();
                self.media.stream_to_device(device, offsets[turn], copy.as_bytes());
            }
            self.fence(why)?;
        }
        Ok(())
    }

    /// The sequence number up to which a lane's operations are known to have finished.
    pub fn finished_sequence(&self, lane: u32) -> u64 {
        let mark = self.sequence_at(finished_mark_address(self.layout.homes[0], lane), lane);
        self.committed_sequence(lane).max(mark).unwrap_or(0)
    }

    /// The higher of a lane's commit words; `None` if both are lost.
    pub(crate) fn committed_sequence(&self, lane: u32) -> Option<u64> {
        let words = self.layout.homes.map(|home| commit_word_address(home, lane));
        words.into_iter().filter_map(|word| self.sequence_at(word, lane)).max()
    }

    fn sequence_at(&self, address: Address, lane: u32) -> Option<u64> {
        let mut word = [0; 8];
        self.read(address, &mut word);
        Stamp::sequence_in(u64::from_le_bytes(word), lane, self.key)
    }

    /// Notes, with a cached store, that a lane's operation has passed its last fence.
    #[inline(always)]
    pub(crate) fn mark_finished(&self, stamp: Stamp) {
        let mark = finished_mark_address(self.layout.homes[0], stamp.lane());
        self.media.store_word(mark, stamp.to_word(self.key));
        if stamp.sequence().is_multiple_of(MARK_INTERVAL) {
            self.media.flush(mark, 8, Barrier::FinishedMark);
        }
    }

    /// Flushes the finished marks that differ from `known`, and tells whether any did.
    pub(crate) fn flush_marks(&self, known: &mut Marks) -> bool {
        let mut any = false;
        for (lane, known) in (0..self.superblock.lanes.get()).zip(known) {
            let address = finished_mark_address(self.layout.homes[0], lane);
            let before = *known;
            self.read(address, known.as_mut_bytes());
            if *known != before {
                self.media.flush(address, 8, Barrier::FinishedMark);
                any = true;
            }
        }
        any && self.fence(Barrier::FinishedMark).is_ok()
    }

    /// Stores both copies of a lane's commit word.
    #[inline]
    pub fn write_commit_word(&self, stamp: Stamp) {
        let mut line = [0; LINE_SIZE];
        line[..8].copy_from_slice(&stamp.to_word(self.key).to_le_bytes());
        for home in self.layout.homes {
            self.write(commit_word_address(home, stamp.lane()), &line);
        }
    }
}
