//! The opener's record: who has a member open for writing.
//!
//! It has no key, so that it guards a device whichever pool is on it.

use super::{LINE_SIZE, on_media};
use zerocopy::IntoBytes;
use zerocopy::little_endian::{U32, U64};

/// In each member.
pub const OPENER_OFFSET: usize = 20480;

on_media!(Opener, 11 * LINE_SIZE, {
    owner: Owner,
    /// The owner raises it ten times a second.
    heartbeat: U64,
    /// The token of the last process that set out to become the owner.
    contender: U64,
    reserved: [u8; 112],
    whereabouts: Whereabouts,
});

on_media!(Owner, LINE_SIZE, {
    /// See [`opener_check`].
    check: U64,
    /// Random, and new at each open.
    token: U64,
    /// Names the lock that the owner holds: the kernel's boot id, and the locked file's numbers.
    lock: [u8; 32],
    /// Zero once the owner has closed the pool.
    is_open: U32,
    pid: U32,
    reserved: U64,
});

on_media!(
    /// For messages. Both names are padded with zeros.
    Whereabouts, 8 * LINE_SIZE, {
    check: U64,
    host: [u8; 64],
    mount_point: [u8; 440],
});

/// Of an [`Owner`] or of [`Whereabouts`]: XXH3-64 of every byte after the check.
pub fn opener_check(part: &(impl IntoBytes + zerocopy::Immutable)) -> u64 {
    twox_hash::XxHash3_64::oneshot(&part.as_bytes()[8..])
}
