//! The on-media format: plain little-endian structs and their checksums.
//!
//! `docs/format.md` describes the same bytes in prose. Nothing here touches a pool.
#![allow(missing_docs, reason = "docs/format.md documents every field")]

mod address;
mod catalog;
mod checkpoint;
mod entry;
mod faults;
mod journal;
mod lane;
mod opener;
mod quota;
mod slot;
mod superblock;

pub use {address::*, catalog::*, checkpoint::*, entry::*, faults::*};
pub use {journal::*, lane::*, opener::*, quota::*, slot::*, superblock::*};

pub const LINE_SIZE: usize = 64;
/// The unit of allocation and of data checksums.
pub const PAGE_SIZE: usize = 4096;
/// The same, for offsets in files.
pub(crate) const PAGE: u64 = PAGE_SIZE as u64;
/// The unit of parity, and of the kernel's bad-block list.
pub const STRIP_SIZE: usize = 512;

/// The pool's secret, which keeps foreign and old bytes from ever validating.
#[derive(Clone, Copy, Debug)]
pub struct Key(pub u64);

impl Key {
    /// XXH3-64 of `bytes`, bound to the pool, to an `identity` and to a `place`.
    #[inline(always)]
    pub fn check(self, identity: u64, place: Address, bytes: &[u8]) -> u64 {
        let seed = mix(self.0 ^ identity).wrapping_add(place.0);
        twox_hash::XxHash3_64::oneshot_with_seed(seed, bytes)
    }
}

/// The finalizer of SplitMix64.
#[inline]
pub fn mix(mut x: u64) -> u64 {
    x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ x >> 31
}

/// Generations and segment identities are the count of opens, shifted by this, plus a counter.
pub const IDENTITY_SHIFT: u32 = 40;
/// The count stays below this, so that an identity's top bit is never set.
pub const MAX_OPENS: u64 = 1 << (63 - IDENTITY_SHIFT);

/// The time between two snapshots. A snapshot sees the entries up to and including its epoch.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug, Default)]
pub struct Epoch(pub u32);

impl Epoch {
    pub const FIRST: Epoch = Epoch(1);
    /// Leaves an inode number in a snapshot positive as an `i64`.
    pub const LAST: Epoch = Epoch((1 << (63 - INO_BITS)) - 1);
}

/// Declares an on-media struct, and asserts its size.
macro_rules! on_media {
    ($(#[$doc:meta])* $name:ident, $size:expr, { $($(#[$about:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
        #[derive(zerocopy::KnownLayout, zerocopy::Unaligned)]
        #[repr(C)]
        pub struct $name { $($(#[$about])* pub $field: $type,)* }
        const _: () = assert!(size_of::<$name>() == $size);
    };
}
use on_media;
