//! Checks and prepares the devices that mkfs, grow and replace are given.

use crate::error::{PoolError, refuse};
use crate::format::*;
use crate::media::Region;
use crate::volume::plan::{self, Addition};
use crate::volume::{Volume, members};
use crate::{Device, Protection};

/// Creates the files that are missing, and removes them again if `work` fails.
pub fn with_new_files<R>(
    devices: &[Device],
    size: Option<u64>,
    work: impl FnOnce() -> Result<R, PoolError>,
) -> Result<R, PoolError> {
    let mut created = Vec::new();
    let create = |device: &Device| match device {
        Device::Path(path) if size.is_none() && !path.exists() => {
            refuse!(NotFound, "{device} does not exist; give a size to create it")
        }
        Device::Path(path) => {
            device.create_if_missing().map(|is_new| created.extend(is_new.then(|| path.clone())))
        }
        Device::Memory(_) => Ok(()),
    };
    let outcome = devices.iter().try_for_each(create).and_then(|()| work());
    if outcome.is_err() {
        created.into_iter().for_each(|path| _ = std::fs::remove_file(path));
    }
    outcome
}

/// Adds members to a superblock.
pub fn enlist(
    superblock: &mut Superblock,
    regions: &[Region],
    size: Option<u64>,
    force: bool,
    protection: Protection,
    random: &mut Random,
) -> Result<Vec<Addition>, PoolError> {
    let (chunk, mut additions) = (u64::from(superblock.chunk_size.get()), Vec::new());
    let smallest = chunk * if protection == Protection::Mirror { 16 } else { 8 };
    for region in regions {
        let (device, member, len) =
            (&region.device, superblock.members().len(), usable_len(region, size, chunk)?);
        if !force {
            require_blank(region)?;
        }
        let Some(backup_offset) = backup_offsets(len).next().filter(|_| len >= smallest) else {
            refuse!(
                BadSize,
                "{device} is too small: it needs at least {smallest} bytes; give a larger size"
            );
        };
        let Some(record) = superblock.members.get_mut(member) else {
            refuse!(Invalid, "a pool has at most {MAX_MEMBERS} members");
        };
        let dirty_shutdowns = region.hardware.dirty_shutdowns().unwrap_or(0).into();
        *record = Member {
            id: random.next()?.into(),
            backup_offset: backup_offset.into(),
            dirty_shutdowns,
        };
        superblock.member_count += 1;
        additions.push(Addition { member, bytes: 0..len });
    }
    plan::extend(superblock, protection, &additions).map(|()| additions)
}

pub fn usable_len(region: &Region, size: Option<u64>, chunk: u64) -> Result<u64, PoolError> {
    let len = size.unwrap_or(region.len());
    if len > region.len() && !region.is_file() {
        refuse!(
            BadSize,
            "{} has only {} bytes; give a smaller size, or none",
            region.device,
            region.len()
        );
    }
    Ok(len / chunk * chunk)
}

pub fn reserve(
    regions: &mut [Region],
    additions: &[Addition],
    size: Option<u64>,
) -> Result<(), PoolError> {
    regions
        .iter_mut()
        .zip(additions)
        .try_for_each(|(region, addition)| region.reserve(size.unwrap_or(addition.bytes.end)))
}

pub fn require_blank(region: &Region) -> Result<(), PoolError> {
    let device = &region.device;
    if let Some(pool) = members::find_superblock(region) {
        refuse!(
            Occupied,
            "{device} already holds the pmfs pool {}; use -f to overwrite it",
            pool.uuid()
        );
    }
    if !members::is_blank(region) {
        refuse!(Occupied, "{device} holds other data; use -f to overwrite it");
    }
    Ok(())
}

/// Erases whatever could be taken for a superblock, at those of its places that `is_wanted` picks.
pub fn invalidate(volume: &Volume, region: &Region, is_wanted: impl Fn(u64) -> bool) {
    let offsets = backup_offsets(region.len()).chain([0]).filter(|&offset| is_wanted(offset));
    offsets.for_each(|offset| volume.media.stream_to_device(region, offset, &[0; LINE_SIZE]));
}

/// Unguessable numbers or, from a seed, repeatable ones.
pub struct Random(pub Option<u64>);

impl Random {
    pub fn next(&mut self) -> Result<u64, PoolError> {
        match &mut self.0 {
            Some(state) => {
                *state = mix(state.wrapping_add(1));
                Ok(*state)
            }
            None => getrandom::u64().map_err(|error| {
                PoolError::io("get random numbers", std::io::Error::other(error.to_string()))
            }),
        }
    }
}
