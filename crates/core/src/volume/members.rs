//! Finds the superblocks, and checks that the devices are exactly one pool's members.

use super::source;
use crate::error::refuse;
use crate::format::*;
use crate::media::{Access, Backing, Device, Region};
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
pub fn open_all(devices: &[Device], access: Access) -> Result<Vec<Region>, PoolError> {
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
    access: Access,
    degraded: bool,
) -> Result<Vec<Region>, PoolError> {
    let open = |devices: &[Device]| {
        let mut regions = open_all(devices, access)?;
        add_dax_siblings(&mut regions, access)?;
        Ok::<_, PoolError>(regions)
    };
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
        let found = devices[left_out].open(Access::Peek).ok().as_ref().and_then(find_superblock);
        let ours = find_superblock(&regions[0]);
        let is_unfit = found.zip(ours).is_none_or(|(found, ours)| {
            found.pool_id == ours.pool_id
                && (found.version < ours.oldest_usable_version
                    || error.kind == PoolErrorKind::Truncated)
        });
        if is_unfit && device_of.contains(&None) {
            ::log::warn!("going on without {}: {error}", devices[left_out]);
            return Ok(regions);
        }
    }
    Err(error)
}

/// Adds the dax devices that belong with those in `regions`, since their numbers change at boot.
fn add_dax_siblings(regions: &mut Vec<Region>, access: Access) -> Result<(), PoolError> {
    let known =
        regions.iter().find(|region| region.backing == Backing::DevDax).and_then(find_superblock);
    if let Some(known) = known.filter(|known| known.members().len() > regions.len()) {
        for (device, found) in source::dax_pools() {
            if found.pool_id == known.pool_id
                && !regions.iter().any(|region| region.device.is(&device))
            {
                regions.push(device.open(access)?);
            }
        }
    }
    Ok(())
}

/// The newest superblock, and which of `regions` holds each member.
pub fn identify(
    regions: &[Region],
    degraded: bool,
) -> Result<(Superblock, Vec<Option<usize>>), PoolError> {
    let found = regions.iter().map(|region| readable_superblock(region, regions.len() == 1));
    let found = found.collect::<Result<Vec<_>, _>>()?;
    let ours = found.iter().filter(|superblock| superblock.pool_id == found[0].pool_id);
    // A device that an interrupted grow prepared has the old version, and one member more.
    let newest =
        ours.max_by_key(|superblock| (superblock.version, Reverse(superblock.member_count)));
    let newest = *newest.unwrap_or(&found[0]);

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
        if own.version < newest.oldest_usable_version {
            refuse!(
                Members,
                "{device} is stale: pool {pool} was written without it; use the current copy"
            );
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
             device, separated by commas (only a mirrored pool opens without one, read-only and \
             with \"degraded\")"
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
