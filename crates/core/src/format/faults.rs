//! The fault record: what has gone wrong with the pool's devices, and when it was last scrubbed.
//!
//! It lies in both home chunks, outside any log, so that it can be written from within a read and
//! on a full pool. It is a versioned record, and a pool that has no valid copy has had no fault.

use super::{Address, Key, LINE_SIZE, MAX_MEMBERS, on_media};
use zerocopy::IntoBytes;
use zerocopy::little_endian::{I64, U64};

/// In each home chunk.
pub const FAULTS_OFFSET: usize = 16384;

on_media!(Faults, 7 * LINE_SIZE, {
    check: U64,
    version: U64,
    /// When the last complete scrub ended, in nanoseconds from 1970; zero if there was none.
    last_scrub: I64,
    /// How often damage was met and could not be repaired, since that scrub began.
    unrepaired: U64,
    /// How often stores through a mount's maps were lost unreported, since that scrub began.
    lost_stores: U64,
    reserved: [u8; 24],
    members: [MemberFaults; MAX_MEMBERS],
});

on_media!(MemberFaults, 24, {
    /// How often it gave wrong bytes, or none.
    errors: U64,
    repairs: U64,
    /// The repairs as of the last scrub that found nothing wrong.
    repairs_at_clean_scrub: U64,
});

impl Faults {
    pub fn expected_check(&self, key: Key) -> u64 {
        key.check(0, Address(FAULTS_OFFSET as u64), &self.as_bytes()[8..])
    }
}
