//! Finds the superblocks, and checks that the devices are exactly one pool's members.

use crate::error::refuse;
use crate::format::*;
use crate::media::{Access, Backing, Device, Region};
use crate::{Escaped, PoolError};
use std::cmp::Reverse;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use zerocopy::{FromZeros, IntoBytes};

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

/// Adds the dax devices that belong with those in `regions`, since their numbers change at boot.
pub fn add_dax_siblings(regions: &mut Vec<Region>, access: Access) -> Result<(), PoolError> {
    let known =
        regions.iter().find(|region| region.backing == Backing::DevDax).and_then(find_superblock);
    if let Some(known) = known.filter(|known| known.members().len() > regions.len()) {
        for (device, found) in pools_in("/dev", "dax") {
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
    let found = regions.iter().map(readable_superblock).collect::<Result<Vec<_>, _>>()?;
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
                "{device} repeats {other}: both are member {member} of pool {pool}; leave one out"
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
    if let Some(member) =
        device_of.iter().position(Option::is_none).filter(|_| !degraded || missing > 1)
    {
        let (count, device) = (device_of.len(), &regions[0].device);
        refuse!(
            Members,
            "member {member} of the {count} in pool {pool} ({device}) is missing; name every device, \
             separated by commas (a mirrored pool opens read-only without one, with \"degraded\")"
        );
    }
    Ok((newest, device_of))
}

fn readable_superblock(region: &Region) -> Result<Superblock, PoolError> {
    let device = &region.device;
    let Some(superblock) = find_superblock(region) else {
        let mut magic = [0; MAGIC.len()];
        if region.len() >= MAGIC.len() as u64 {
            region.read(0, &mut magic);
        }
        match (magic == MAGIC, region.len() < PAGE_SIZE as u64) {
            (true, true) => refuse!(Truncated, "{device} is truncated; restore a whole copy"),
            (true, false) => {
                refuse!(
                    Damaged,
                    "{device} has lost both superblocks; restore it from a backup or, if mkfs was \
                 interrupted, format it again with -f"
                )
            }
            _ => refuse!(
                Unformatted,
                "{device} holds no pmfs pool; format it with \"pmfs mkfs {device}\""
            ),
        }
    };
    let (version, features) = (superblock.format_version.get(), superblock.required_features.get());
    if version > FORMAT_VERSION || features != 0 {
        refuse!(
            NewerFormat,
            "{device} has a newer format (version {version}, features {features:#x}) than this pmfs \
             reads (version {FORMAT_VERSION}); upgrade pmfs"
        );
    }
    Ok(superblock)
}

/// The pools among the entries of `directory` whose names start with `prefix`.
fn pools_in(directory: &str, prefix: &str) -> Vec<(Device, Superblock)> {
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    let candidates = entries.filter(|entry| {
        entry.file_name().as_bytes().starts_with(prefix.as_bytes())
            && entry.file_type().is_ok_and(|kind| !kind.is_symlink())
    });
    let probe =
        |device: Device| Some((device.clone(), find_superblock(&device.open(Access::Peek).ok()?)?));
    candidates.map(|entry| Device::Path(entry.path())).filter_map(probe).collect()
}

impl Device {
    /// Reads a source as users write it: a path, several joined by `,` or `:`, or `UUID=…` or
    /// `LABEL=…`, which search the dax devices and `/dev/shm`. In an fstab, `pmfs:` may come first.
    pub fn resolve(source: &OsStr) -> Result<Vec<Device>, PoolError> {
        let text = source.as_bytes();
        let path = |bytes: &[u8]| Device::Path(OsStr::from_bytes(bytes).into());
        if Path::new(source).exists() {
            return Ok(vec![path(text)]);
        }
        let text = text.strip_prefix(b"pmfs:").unwrap_or(text);
        let (uuid, label) = (text.strip_prefix(b"UUID="), text.strip_prefix(b"LABEL="));
        if uuid.is_none() && label.is_none() {
            let separator = if text.contains(&b',') { b',' } else { b':' };
            return Ok(text
                .split(|&byte| byte == separator)
                .filter(|part| !part.is_empty())
                .map(path)
                .collect());
        }
        let mut found = [pools_in("/dev", "dax"), pools_in("/dev/shm", "")].concat();
        found.retain(|(_, pool)| {
            uuid.is_some_and(|uuid| uuid.eq_ignore_ascii_case(pool.uuid().as_bytes()))
                || label.is_some_and(|label| !label.is_empty() && label == pool.label().as_bytes())
        });
        let source = Escaped(text);
        let Some((device, first)) = found.first() else {
            refuse!(
                NotFound,
                "no dax device or file in /dev/shm has {source}; name the pool by its path"
            );
        };
        if let Some((other, _)) = found.iter().find(|(_, pool)| pool.pool_id != first.pool_id) {
            refuse!(
                Members,
                "two pools have {source}, on {device} and {other}; use UUID= or a path"
            );
        }
        Ok(found.into_iter().map(|(device, _)| device).collect())
    }
}
