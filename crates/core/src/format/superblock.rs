//! The superblock: what the pool is, which devices it spans, and what each chunk is for.
//!
//! Every member holds two, at offset 0 and at a power of two far from it. It is a versioned
//! record: the highest valid version on any member describes the pool.

use super::{PAGE_SIZE, on_media};
use zerocopy::IntoBytes;
use zerocopy::little_endian::{U32, U64};

pub const MAGIC: [u8; 8] = *b"PMFSPOOL";
pub const FORMAT_VERSION: u32 = 1;

pub const MAX_MEMBERS: usize = 16;
pub const MAX_SPANS: usize = 32;
pub const MAX_ZONES: usize = 112;
/// Of each home chunk. They hold nothing, unless a pool has needed them for `feature::SPARE_PAGES`.
pub const SPARE_PAGES: std::ops::Range<u32> = 6..16;
pub const MIN_CHUNK_SIZE: u64 = 128 << 10;
pub const MAX_CHUNK_SIZE: u64 = 2 << 20;

on_media!(Superblock, PAGE_SIZE, {
    magic: [u8; 8],
    /// XXH3-64 of every byte after this field.
    checksum: U64,
    format_version: U32,
    chunk_size: U32,
    /// Features that a release which does not know them may ignore, may only read, or must refuse.
    ignorable_features: U64,
    read_only_features: U64,
    required_features: U64,
    /// Where this copy lies, and in which member.
    own_offset: U64,
    own_member: U32,
    /// 0 for checksums alone, 1 for parity, 2 for mirrored data.
    protection: U32,
    pool_id: [u8; 16],
    key: U64,
    version: U64,
    /// A member with a lower version has missed writes.
    oldest_usable_version: U64,
    opens: U64,
    lanes: U32,
    member_count: U32,
    span_count: U32,
    zone_count: U32,
    /// The two header chunks that hold the lanes' words and the first slot group.
    homes: [U64; 2],
    checkpoint: CheckpointRoot,
    /// UTF-8, padded with zeros.
    label: [u8; 64],
    /// A bit for each member that has missed writes, and the last version that it should have.
    /// A device that is still being filled has its own bit set.
    stale_members: U64,
    stale_since: U64,
    reserved: [u8; 8],
    members: [Member; MAX_MEMBERS],
    spans: [Span; MAX_SPANS],
    zones: [Zone; MAX_ZONES],
});

on_media!(
    /// Where the checkpoint starts. All zeros if there is none.
    CheckpointRoot, 24, {
    address: U64,
    len: U64,
    /// `Key::check` of its bytes, with the count of opens as identity and `address` as place.
    check: U64,
});

on_media!(Member, 24, {
    id: U64,
    backup_offset: U64,
    /// The NVDIMMs' count when the member joined.
    dirty_shutdowns: U64,
});

on_media!(
    /// Whole chunks of one member. Each span's addresses follow those of the one before.
    Span, 24, {
    member: U64,
    offset: U64,
    len: U64,
});

on_media!(
    /// A row of the chunk table: consecutive chunks of one span with one role.
    Zone, 24, {
    first_chunk: U32,
    chunks: U32,
    role: U32,
    /// One while it has moved, and has not been filled from its counterpart yet.
    is_stale: U32,
    /// For an allocatable zone, where its first page's twin or parity strip lies.
    partner: U64,
});

/// The bits of `Superblock::required_features`. Each is set before it is first used.
pub mod feature {
    /// A slot group may be shorter than a block.
    pub const SHORT_GROUPS: u64 = 1;
    /// A log may have been cleaned in part.
    pub const PARTIAL_CLEANING: u64 = 2;
    /// Log segments may lie in the spare pages of the home chunks.
    pub const SPARE_PAGES: u64 = 4;
    /// A member or a zone is stale, and the journal is in use. It is cleared when neither is so.
    pub const STALE_PARTS: u64 = 8;
    /// The catalog may list quotas, and inodes may have their tags.
    pub const QUOTAS: u64 = 16;
    /// The catalog may say who takes snapshots and where they came from, and there may be an inbox.
    pub const BACKUPS: u64 = 32;
    pub const KNOWN: u64 = 2 * BACKUPS - 1;
}

/// The values of `Zone::role`.
pub mod role {
    /// Superblocks, lanes and the first slot group; or left empty.
    pub const HEADER: u32 = 1;
    /// Data, logs and slot groups.
    pub const ALLOCATABLE: u32 = 2;
    /// Twins or parity of allocatable zones.
    pub const REDUNDANCY: u32 = 3;
    /// Nothing, until another member has room for its twins.
    pub const UNPAIRED: u32 = 4;
}

impl Superblock {
    pub fn expected_checksum(&self) -> u64 {
        twox_hash::XxHash3_64::oneshot(&self.as_bytes()[16..])
    }

    /// Whether this is a whole superblock that was written at `offset`.
    pub fn is_valid_at(&self, offset: u64) -> bool {
        self.magic == MAGIC
            && self.own_offset == offset
            && self.checksum == self.expected_checksum()
    }

    pub fn members(&self) -> &[Member] {
        &self.members[..MAX_MEMBERS.min(self.member_count.get() as usize)]
    }

    pub fn spans(&self) -> &[Span] {
        &self.spans[..MAX_SPANS.min(self.span_count.get() as usize)]
    }

    pub fn zones(&self) -> &[Zone] {
        &self.zones[..MAX_ZONES.min(self.zone_count.get() as usize)]
    }

    pub fn is_stale(&self, member: usize) -> bool {
        member < MAX_MEMBERS && self.stale_members.get() >> member & 1 == 1
    }

    pub fn has_stale_zones(&self) -> bool {
        self.zones().iter().any(|zone| zone.is_stale != 0)
    }

    pub fn has_stale_parts(&self) -> bool {
        self.stale_members != 0 || self.has_stale_zones()
    }

    /// The bytes of a member that the pool uses.
    pub fn member_len(&self, member: usize) -> u64 {
        let spans = self.spans().iter().filter(|span| span.member == member as u64);
        spans.map(|span| span.offset.get().saturating_add(span.len.get())).max().unwrap_or(0)
    }

    pub fn label(&self) -> String {
        let len = self.label.iter().position(|&byte| byte == 0).unwrap_or(self.label.len());
        String::from_utf8_lossy(&self.label[..len]).into_owned()
    }

    pub fn uuid(&self) -> String {
        let hex = format!("{:032x}", u128::from_be_bytes(self.pool_id));
        [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
    }
}

/// Every offset at which a device of `len` bytes may hold its second superblock, highest first.
pub fn backup_offsets(len: u64) -> impl Iterator<Item = u64> {
    let shifts = MIN_CHUNK_SIZE.ilog2() + 2..63;
    shifts.rev().map(|shift| 1 << shift).filter(move |offset| offset + PAGE_SIZE as u64 <= len)
}
