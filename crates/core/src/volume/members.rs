//! Finds the superblocks, and checks that the devices are exactly one pool's members.

use super::source;
use crate::error::refuse;
use crate::format::*;
use crate::media::{Access, Device, Region};
use crate::{PoolError, PoolErrorKind, Protection};
use std::cmp::Reverse;
use zerocopy::{FromZeros, IntoBytes};

/// Foreign data is looked for in this much at each place.
const INSPECTED: u64 = 1 << 20;

/// The valid superblock at `offset`, if there is one.
pub fn superblock_at(region: &Region, offset: u64) -> Option<Superblock> {
    let mut superblock = Superblock::new_zeroed();
    if offset.checked_add(PAGE_SIZE as u64)? <= region.len() {
        region.read(offset, superblock.as_mut_bytes());
    }
    superblock.is_valid_at(offset).then_some(superblock)
}

/// The newer of a device's superblocks.
pub fn find_superblock(region: &Region) -> Option<Superblock> {
    let Some(first) = superblock_at(region, 0) else {
        return backup_offsets(region.len()).find_map(|offset| superblock_at(region, offset));
    };
    let own = first.members().get(first.own_member.get() as usize);
    let second = own.and_then(|own| superblock_at(region, own.backup_offset.get()));
    second
        .filter(|second| second.pool_id == first.pool_id && second.version > first.version)
        .or(Some(first))
}

/// Opens and locks each device, refusing one that is named twice.
pub fn open_all(devices: &[Device], access: Access<'_>) -> Result<Vec<Region>, PoolError> {
    if devices.is_empty() {
        refuse!(Invalid, "no device was given");
    }
    for (index, device) in devices.iter().enumerate() {
        if let Some(earlier) = devices[..index].iter().find(|earlier| earlier.is(device)) {
            refuse!(Members, "{device} repeats {earlier}; name each member once");
        }
    }
    devices.iter().map(|device| device.open(access)).collect()
}

/// Opens the devices and their siblings. If `degraded`, it does without one that is dead, blank or
/// stale, provided that a mirror is left which lacks just one member.
pub fn gather(
    devices: &[Device],
    access: Access<'_>,
    degraded: bool,
) -> Result<Vec<Region>, PoolError> {
    let devices = &match access {
        Access::Inherit(_) => without_unlisted(devices),
        _ => with_dax_siblings(devices),
    };
    let open = |devices: &[Device]| open_all(devices, access);
    if !degraded {
        return open(devices);
    }
    let identified = |devices: &[Device]| {
        let regions = open(devices)?;
        identify(&regions, true).map(|(_, device_of)| (regions, device_of))
    };
    let error = match identified(devices) {
        Ok((regions, _)) => return Ok(regions),
        Err(error) if error.kind == PoolErrorKind::Busy => return Err(error),
        Err(error) => error,
    };
    for left_out in 0..devices.len() {
        let others = [&devices[..left_out], &devices[left_out + 1..]].concat();
        let Ok((regions, device_of)) = identified(&others) else { continue };
        // A device of another pool is a mistake in the source, and not a failure.
        let (found, ours) = (peek(&devices[left_out]), find_superblock(&regions[0]));
        let is_unfit = found.zip(ours).is_none_or(|(found, ours)| {
            found.pool_id == ours.pool_id
                && match standing(&found, &ours) {
                    Standing::Current => error.kind == PoolErrorKind::Truncated,
                    Standing::Stale => true,
                    Standing::Diverged => false,
                }
        });
        if is_unfit && device_of.contains(&None) {
            ::log::warn!("going on without {}: {error}", devices[left_out]);
            return Ok(regions);
        }
    }
    Err(error)
}

/// A device's superblock, whoever has it locked.
pub fn peek(device: &Device) -> Option<Superblock> {
    find_superblock(&device.open(Access::Peek).ok()?)
}

/// Adds the dax devices that belong with one of these, since their numbers change at boot.
fn with_dax_siblings(devices: &[Device]) -> Vec<Device> {
    let mut devices = devices.to_vec();
    let named = devices.iter().filter(|device| device.is_dax()).find_map(peek);
    if let Some(named) = named.filter(|named| named.members().len() > devices.len()) {
        let mut siblings = source::dax_pools();
        siblings.retain(|(_, found)| found.pool_id == named.pool_id);
        for sibling in without_superseded(siblings) {
            if !devices.iter().any(|device| device.is(&sibling)) {
                devices.push(sibling);
            }
        }
    }
    devices
}

/// Of the devices that a search has found, all but those whose place another has taken.
pub fn without_superseded(found: Vec<(Device, Superblock)>) -> Vec<Device> {
    let is_superseded = |own: &Superblock| {
        found.iter().any(|(_, other)| {
            other.own_member == own.own_member
                && is_filled(other)
                && standing(own, other) == Standing::Stale
        })
    };
    let wanted = found.iter().filter(|(_, own)| !is_superseded(own));
    wanted.map(|(device, _)| device.clone()).collect()
}

/// Leaves out the devices that a predecessor had set out to add.
fn without_unlisted(devices: &[Device]) -> Vec<Device> {
    let found: Vec<_> = devices.iter().map(peek).collect();
    let count = newest(found.iter().flatten()).map_or(0, |newest| newest.member_count.get());
    let listed =
        devices.iter().zip(found).filter(|(_, own)| own.is_none_or(|own| own.own_member < count));
    listed.map(|(device, _)| device.clone()).collect()
}

/// How a device of a pool stands to the rest.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    Current,
    /// It has missed writes, and holds none of its own.
    Stale,
    /// Both it and the rest have been written without the other.
    Diverged,
}

pub fn standing(own: &Superblock, rest: &Superblock) -> Standing {
    let is_marked = rest.is_stale(own.own_member.get() as usize);
    // It may have got one version of an update that the rest never saw.
    let has_gone_on = is_marked && own.version.get().saturating_sub(1) > rest.stale_since.get();
    if !is_filled(own) {
        Standing::Stale
    } else if !is_marked && own.version >= rest.oldest_usable_version {
        Standing::Current
    } else if own.stale_members != 0 || has_gone_on {
        Standing::Diverged
    } else {
        Standing::Stale
    }
}

/// False for the target of a replacement that has not finished.
pub fn is_filled(own: &Superblock) -> bool {
    !own.is_stale(own.own_member.get() as usize)
}

/// A device that an interrupted grow prepared has the old version, and one member more.
fn newest<'a>(all: impl Iterator<Item = &'a Superblock>) -> Option<&'a Superblock> {
    all.max_by_key(|it| (is_filled(it), it.version, it.stale_members, Reverse(it.member_count)))
}

/// The newest superblock, and which of `regions` holds each member.
pub fn identify(
    regions: &[Region],
    degraded: bool,
) -> Result<(Superblock, Vec<Option<usize>>), PoolError> {
    let found = regions.iter().map(|region| readable_superblock(region, regions.len() == 1));
    let found = found.collect::<Result<Vec<_>, _>>()?;
    let ours = found.iter().filter(|superblock| superblock.pool_id == found[0].pool_id);
    let newest = *newest(ours).unwrap_or(&found[0]);

    let (pool, mut device_of) = (newest.uuid(), vec![None::<usize>; newest.members().len()]);
    for (index, (region, own)) in regions.iter().zip(&found).enumerate() {
        let (device, member) = (&region.device, own.own_member.get() as usize);
        let id = |superblock: &Superblock| superblock.members().get(member).map(|member| member.id);
        if own.pool_id != newest.pool_id || id(own).is_none() || id(own) != id(&newest) {
            refuse!(Members, "{device} is foreign: it is no member of pool {pool}; leave it out");
        }
        if let Some(other) = device_of[member].replace(index) {
            let other = &regions[other].device;
            refuse!(
                Members,
                "{device} repeats {other}: both are member {} of pool {pool}; leave one out",
                member + 1
            );
        }
        let number = member + 1;
        match standing(own, &newest) {
            Standing::Current => {}
            Standing::Stale if !is_filled(own) => refuse!(
                Members,
                "{device} is stale: it was being filled as member {number} of pool {pool}; leave \
                 it out, and run the same \"pmfs replace\" again"
            ),
            Standing::Stale => refuse!(
                Members,
                "{device} is stale: pool {pool} was written without it; use the current copy, or \
                 in a mirror open the rest with \"degraded\" and \"pmfs replace\" member {number}"
            ),
            Standing::Diverged => refuse!(
                Members,
                "{device} and the rest of pool {pool} have each been written without the other; \
                 open only the half to keep, with \"degraded\", and overwrite the other with \
                 \"pmfs replace --force\""
            ),
        }
        let (needed, backup) =
            (newest.member_len(member), newest.members[member].backup_offset.get());
        if region.len() < needed {
            let len = region.len();
            refuse!(
                Truncated,
                "{device} is truncated: it has {len} of the pool's {needed} bytes; restore a whole copy"
            );
        } else if !backup_offsets(needed).any(|offset| offset == backup) {
            refuse!(
                Damaged,
                "{device} has an impossible superblock; restore the pool from a backup"
            );
        }
    }
    let missing = device_of.iter().filter(|device| device.is_none()).count();
    let is_mirror = newest.protection == Protection::Mirror as u32;
    if let Some(member) = device_of.iter().position(Option::is_none)
        && !(degraded && is_mirror && missing == 1)
    {
        let present = (1..).zip(&device_of).filter_map(|(number, device)| {
            Some(format!("{} is member {number}", regions[(*device)?].device))
        });
        let (number, count, present) =
            (member + 1, device_of.len(), present.collect::<Vec<_>>().join(", "));
        refuse!(
            Members,
            "member {number} of {count} of pool {pool} is missing, and {present}; name every \
             device, separated by commas (only a mirrored pool opens without one, with \
             \"degraded\")"
        );
    }
    Ok((newest, device_of))
}

/// Whether it has only zeros wherever a pool, a file system or a partition table leaves its mark.
pub fn is_blank(region: &Region) -> bool {
    let len = region.len();
    let mut bytes = vec![0; INSPECTED.min(len) as usize];
    let last = len - bytes.len() as u64;
    [0, last].into_iter().chain(backup_offsets(len)).all(|offset| {
        region.read(offset.min(last), &mut bytes);
        bytes.iter().all(|&byte| byte == 0)
    })
}

/// Only a blank device that was named `alone` gets the advice to format.
fn readable_superblock(region: &Region, alone: bool) -> Result<Superblock, PoolError> {
    let device = &region.device;
    let Some(superblock) = find_superblock(region) else {
        let mut magic = [0; MAGIC.len()];
        if region.len() >= MAGIC.len() as u64 {
            region.read(0, &mut magic);
        }
        match (magic == MAGIC, region.len() < PAGE_SIZE as u64) {
            (true, true) => refuse!(Truncated, "{device} is truncated; restore a whole copy"),
            (true, false) => {
                refuse!(Damaged, "{device} has lost both superblocks; restore it from a backup")
            }
            _ if !is_blank(region) => refuse!(
                Unformatted,
                "{device} holds other data, or a pmfs pool that has lost both superblocks; check \
                 the name, and the order of the arguments"
            ),
            _ if alone => refuse!(
                Unformatted,
                "{device} is blank and holds no pmfs pool; format it with \"pmfs mkfs {device}\""
            ),
            _ => refuse!(Members, "{device} is blank, and so is no member of the pool"),
        }
    };
    let (version, features) = (superblock.format_version.get(), superblock.required_features.get());
    if version > FORMAT_VERSION || features & !feature::KNOWN != 0 {
        refuse!(
            NewerFormat,
            "{device} has a newer format (version {version}, features {features:#x}) than this pmfs \
             reads (version {FORMAT_VERSION}); upgrade pmfs"
        );
    }
    Ok(superblock)
}
