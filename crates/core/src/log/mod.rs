//! An inode's log.
//!
//! - Entries are appended, each to both copies of its segment. Only whole segments are replaced.
//! - No tail is stored. An entry's check binds it to the pool, the segment and the place, so the
//!   log ends at the first line that validates in neither copy.
//! - A segment keeps its last line free, so there is always room to link the next.

mod draft;
mod entry;
mod head;
mod reader;
mod splice;

pub use draft::{Draft, Entries, Lines, Single};
pub use entry::{END_INDEX, Entry, is_name, kind_and_ino};
pub use head::{Slot, replace_heads};
pub use reader::{Commits, Damage, Logged, Reader, Repair, repair};
pub use splice::{Listing, Splice};

use crate::error::rarely;
use crate::format::*;
use crate::volume::Volume;
use std::ops::RangeInclusive;
use thin_vec::ThinVec;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

const SLOT_LINES: u8 = (SLOT_SIZE / LINE_SIZE) as u8;
const PAGE_LINES: u8 = (PAGE_SIZE / LINE_SIZE) as u8;
/// The lines that entries can take in a slot and in a page.
pub const SLOT_ROOM: u64 = SLOT_LINES as u64 - 2;
pub const PAGE_ROOM: u64 = PAGE_LINES as u64 - 1;

/// A page of a log, and its mirror.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Segment {
    pub pages: [Page; 2],
    pub identity: u64,
}

impl From<Segment> for NextSegment {
    fn from(segment: Segment) -> NextSegment {
        let addresses = segment.pages.map(|page| page.address().0.into());
        NextSegment { addresses, identity: segment.identity.into() }
    }
}

/// Where an entry starts. Segment 0 is the slot; the pages count from 1.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug, Default)]
pub struct Place {
    pub segment: u32,
    pub line: u8,
}

/// What appending puts in an entry's header.
#[derive(Clone, Copy)]
pub struct Heading {
    pub stamp: Stamp,
    /// `None` keeps the epoch that the entry was drafted with.
    pub epoch: Option<Epoch>,
    pub flags: u8,
}

impl Heading {
    /// For an entry that is an operation of its own, and belongs to no lane.
    pub const ALONE: Heading =
        Heading { stamp: Stamp::NONE, epoch: None, flags: flag::FIRST | flag::LAST };

    /// Completes the header of an entry for `place`, in the segment with this `identity`.
    #[inline(always)]
    fn sign(self, entry: &mut [u8], key: Key, identity: u64, place: Address) {
        let (header, _) = Header::mut_from_prefix(entry).expect("a line holds a header");
        (header.stamp, header.flags) = (self.stamp.0.into(), self.flags);
        header.epoch = self.epoch.map_or(header.epoch, |epoch| epoch.0.into());
        let check = entry_check(key, identity, place, entry);
        entry[..8].copy_from_slice(&check.to_le_bytes());
    }
}

/// A link, before it is signed.
fn link_to(next: Segment) -> [u8; LINE_SIZE] {
    let len = (size_of::<NextSegment>() as u16).into();
    let header = Header { kind: kind::NEXT_SEGMENT, len, ..Header::new_zeroed() };
    let mut line = [0; LINE_SIZE];
    line[..size_of::<Header>()].copy_from_slice(header.as_bytes());
    line[size_of::<Header>()..][..size_of::<NextSegment>()]
        .copy_from_slice(NextSegment::from(next).as_bytes());
    line
}

/// What DRAM knows of a log: its segments and its end.
#[derive(Clone, Debug)]
pub struct Log {
    /// Of the segment in the slot; zero if the log starts in a page.
    slot_identity: u64,
    segments: ThinVec<Segment>,
    mirror_page: Page,
    /// Lines that entries take, in all segments.
    lines: u32,
    /// The first unused line of the last segment.
    end: u8,
    /// The head says how long the log is.
    pub sealed: bool,
    /// See [`Log::excess`]. A number and a shift, which round it up to a byte's precision.
    excess: (u8, u8),
}

impl Log {
    /// An empty log that starts in the slot.
    #[inline]
    pub fn in_slot(slot: Slot, identity: u64) -> Log {
        Log {
            slot_identity: identity,
            segments: ThinVec::new(),
            mirror_page: slot.mirror_page,
            lines: 0,
            end: 1,
            sealed: false,
            excess: (0, 0),
        }
    }

    /// An empty log that starts in a page.
    fn in_page(slot: Slot, first: Segment) -> Log {
        Log { segments: ThinVec::from([first]), end: 0, ..Log::in_slot(slot, 0) }
    }

    pub fn slot(&self, ino: u64) -> Slot {
        Slot { ino, mirror_page: self.mirror_page }
    }

    #[inline]
    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    pub fn pages(&self) -> impl Iterator<Item = Page> {
        self.segments.iter().flat_map(|segment| segment.pages)
    }

    /// The DRAM that it takes beyond its own size.
    pub fn heap_bytes(&self) -> usize {
        self.segments.capacity() * size_of::<Segment>()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.lines == 0
    }

    fn starts_in_slot(&self) -> bool {
        self.slot_identity != 0
    }

    /// The numbers of its segments.
    pub fn numbers(&self) -> RangeInclusive<u32> {
        u32::from(!self.starts_in_slot())..=self.segments.len() as u32
    }

    /// Whether its entries would take fewer segments if they started in the slot.
    pub fn would_shrink_in_slot(&self) -> bool {
        let segments = self.segments.len() as u64;
        let beyond_slot = (u64::from(self.lines) + 1).saturating_sub(segments + SLOT_ROOM);
        !self.starts_in_slot() && beyond_slot.div_ceil(PAGE_ROOM) < segments
    }

    /// How many more segments it kept, when it was last cleaned, than its inode seemed to need.
    pub fn excess(&self) -> u64 {
        u64::from(self.excess.0) << self.excess.1
    }

    pub fn set_excess(&mut self, segments: u64) {
        let shift = segments.max(1).ilog2().saturating_sub(6);
        self.excess = (segments.div_ceil(1 << shift) as u8, shift as u8);
    }

    /// Frees the DRAM that it would need to grow as long as it has been.
    pub fn shrink_to_fit(&mut self) {
        self.segments.shrink_to_fit();
    }

    /// A head for the log as it is now. Two logs of one inode never have the same `first`.
    pub fn head(&self, generation: u64) -> Head {
        let first = match self.segments.first() {
            Some(&segment) if !self.starts_in_slot() => segment.into(),
            _ => NextSegment { identity: self.slot_identity.into(), ..NextSegment::new_zeroed() },
        };
        let sealed_lines = u64::from(self.lines).into();
        Head { generation: generation.into(), sealed_lines, first, ..Head::new_zeroed() }
    }

    /// The lines that can be appended without a new segment.
    #[inline]
    pub fn room(&self) -> u8 {
        self.capacity() - 1 - self.end
    }

    #[inline]
    fn capacity(&self) -> u8 {
        if self.segments.is_empty() { SLOT_LINES } else { PAGE_LINES }
    }

    #[inline]
    fn tail(&self) -> Place {
        Place { segment: self.segments.len() as u32, line: self.end }
    }

    /// Names the log's end. It never repeats, as no two segments have the same identity.
    #[inline]
    pub fn revision(&self) -> u128 {
        let identity = self.segments.last().map_or(self.slot_identity, |last| last.identity);
        u128::from(identity) << 8 | u128::from(self.end)
    }

    /// Both copies of a place, and the identity of its segment.
    #[inline(always)]
    fn locate(&self, ino: u64, place: Place) -> ([Address; 2], u64) {
        let (starts, identity) = match place.segment.checked_sub(1) {
            None => (self.slot(ino).addresses(), self.slot_identity),
            Some(index) => {
                let Segment { pages: [first, second], identity } = self.segments[index as usize];
                ([first.address(), second.address()], identity)
            }
        };
        let offset = usize::from(place.line) * LINE_SIZE;
        ([starts[0] + offset, starts[1] + offset], identity)
    }

    /// Fails the next fence if both copies of an entry went to memory that is known to be bad.
    #[inline(never)]
    pub fn fail_if_lost(&self, volume: &Volume, ino: u64, place: Place, lines: usize) {
        let is_lost = |copy| volume.is_lost(copy, lines * LINE_SIZE);
        if self.locate(ino, place).0.into_iter().all(is_lost) {
            volume.media.fail("both copies of a log lie in bad memory");
        }
    }

    /// Appends a drafted entry. `spare` must give a segment if [`take_room`] asked for one.
    #[inline(always)]
    pub fn append(
        &mut self,
        volume: &Volume,
        ino: u64,
        entry: &mut [u8],
        mut heading: Heading,
        spare: impl FnOnce() -> Option<Segment>,
    ) -> Place {
        if rarely(entry.len() / LINE_SIZE > self.room().into()) {
            let next = spare().expect("segments are reserved before the first append");
            self.link(volume, ino, next, Heading { flags: heading.flags & !flag::LAST, ..heading });
            heading.flags &= !flag::FIRST;
        }
        self.append_here(volume, ino, entry, heading)
    }

    fn link(&mut self, volume: &Volume, ino: u64, next: Segment, heading: Heading) {
        self.append_here(volume, ino, &mut link_to(next), heading);
        self.segments.push(next);
        self.end = 0;
    }

    /// Appends an entry that the last segment has room for.
    #[inline(always)]
    fn append_here(
        &mut self,
        volume: &Volume,
        ino: u64,
        entry: &mut [u8],
        heading: Heading,
    ) -> Place {
        let place = self.tail();
        let (addresses, identity) = self.locate(ino, place);
        heading.sign(entry, volume.key, identity, addresses[0]);
        volume.write(addresses[0], entry);
        volume.write(addresses[1], entry);
        let lines = (entry.len() / LINE_SIZE) as u8;
        self.end += lines;
        self.lines = self.lines.saturating_add(lines.into());
        self.sealed = false;
        place
    }

    /// Starts fetching an inline write of `len` bytes.
    #[inline]
    pub fn prefetch_inline(&self, volume: &Volume, ino: u64, place: Place, len: usize) {
        volume.media.prefetch(self.locate(ino, place).0[0], inline_lines(len) * LINE_SIZE);
    }

    /// Reads the bytes of the inline write at `place` from whichever copy is whole.
    /// Gives the repair that the first copy needs, if it does; `Err` if both are damaged.
    pub fn read_inline(
        &self,
        volume: &Volume,
        ino: u64,
        place: Place,
        bytes: &mut [u8],
        scratch: &mut InlineScratch,
    ) -> Result<Option<Repair>, Damage> {
        let (addresses, identity) = self.locate(ino, place);
        let entry = &mut scratch[..inline_lines(bytes.len()) * LINE_SIZE];
        for (copy, address) in addresses.into_iter().enumerate() {
            volume.read(address, entry);
            if entry[..8] == entry_check(volume.key, identity, addresses[0], entry).to_le_bytes() {
                bytes.copy_from_slice(&entry[INLINE_PREFIX..][..bytes.len()]);
                return Ok(
                    (copy > 0).then(|| Repair { address: addresses[0], lines: entry.to_vec() })
                );
            }
        }
        Err(Damage("an inline write is lost in both copies"))
    }
}

/// Room for the longest inline write.
pub type InlineScratch = [u8; INLINE_SCRATCH];
pub const INLINE_SCRATCH: usize = inline_lines(MAX_ENTRY_BYTES) * LINE_SIZE;
const INLINE_PREFIX: usize = size_of::<Header>() + size_of::<Inline>();

/// The lines that an inline write of `len` bytes takes.
#[inline]
pub const fn inline_lines(len: usize) -> usize {
    (INLINE_PREFIX + len).div_ceil(LINE_SIZE)
}

/// Takes an entry's `lines` out of a log's `room`, and tells whether that needs a new segment.
#[inline]
pub fn take_room(room: &mut u8, lines: u8) -> bool {
    let spills = lines > *room;
    *room = if spills { PAGE_ROOM as u8 } else { *room } - lines;
    spills
}
