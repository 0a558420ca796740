//! Compares each member's two superblocks.

use crate::ProblemKind;
use crate::findings::{Findings, Remedy};
use pmfs_core::format::{Superblock, feature};
use pmfs_core::raw::Volume;

/// Whether the pool was closed cleanly, with a checkpoint.
pub fn is_closed(superblock: &Superblock) -> bool {
    superblock.checkpoint.address != 0
}

/// Tells whether the superblocks need writing again.
pub fn check(volume: &Volume, findings: &mut Findings) -> bool {
    let mut damaged = false;
    for (member, about) in volume.superblock.members().iter().enumerate() {
        let copies = volume.superblock_copies(member);
        for (copy, offset) in [0, about.backup_offset.get()].into_iter().enumerate() {
            let Some(other) = copies[1 - copy] else { continue };
            let found = copies[copy].unwrap_or_else(|| volume.read_superblock(member, offset));
            // mkfs writes the backup last, over whatever was there.
            let unwritten = copy == 1 && other.version == 1;
            let expected = Superblock { own_offset: offset.into(), ..other };
            if !unwritten && !is_same_pool(found, expected) {
                let device = volume.device_name(member);
                let what = format!("the superblock at byte {offset} of {device} is damaged");
                findings.add(ProblemKind::Superblock, None, what, Remedy::Copy);
                damaged = true;
            }
        }
    }
    damaged
}

/// Whether they differ only as the versions before and after an interrupted update may.
fn is_same_pool(found: Superblock, expected: Superblock) -> bool {
    let Superblock { checksum, version, oldest_usable_version, opens, checkpoint, .. } = expected;
    let mut rest =
        Superblock { checksum, version, oldest_usable_version, opens, checkpoint, ..found };
    // A member is marked as stale before the checkpoint is dropped.
    (rest.stale_members, rest.stale_since) = (expected.stale_members, expected.stale_since);
    rest.required_features &= !feature::STALE_PARTS;
    rest.required_features |= expected.required_features & feature::STALE_PARTS;
    if !is_closed(&expected) {
        rest.required_features = expected.required_features;
    }
    // Growing drops the checkpoint, and adds rows to the tables. Those may be half written.
    let Superblock { member_count, span_count, zone_count, members, spans, zones, .. } = expected;
    rest = Superblock { member_count, span_count, zone_count, members, spans, zones, ..rest };
    let keeps_its_rows = found.members.starts_with(expected.members())
        && found.spans.starts_with(expected.spans())
        && found.zones.starts_with(expected.zones());
    rest == expected && (keeps_its_rows || !is_closed(&expected))
}
