//! Formatting and growing. In both, the superblocks are written last.

use super::{FormatOptions, Growth, OpenOptions};
use crate::error::{PoolError, Result, refuse};
use crate::format::*;
use crate::log::{Draft, Entry, Heading, Log, Slot};
use crate::media::{Access, Barrier, Media, Region};
use crate::volume::plan::{self, Addition};
use crate::volume::{Volume, members};
use crate::{Device, Kind, Pool, Protection, os};
use std::ops::Range;
use zerocopy::FromZeros;

/// Foreign data is looked for in this much of each end of a device.
const INSPECTED: u64 = 1 << 20;

impl Pool {
    /// Makes an empty pool of `devices`. If it is refused, no byte has changed.
    pub fn format(devices: &[Device], options: &FormatOptions) -> Result<(), PoolError> {
        let (chunk, lanes) =
            (options.chunk_size.unwrap_or(MAX_CHUNK_SIZE), options.lanes.unwrap_or(MAX_LANES));
        let mut superblock = Superblock::new_zeroed();
        if !chunk.is_power_of_two()
            || !(MIN_CHUNK_SIZE..=MAX_CHUNK_SIZE).contains(&chunk)
            || !(1..=MAX_LANES).contains(&lanes)
        {
            refuse!(
                Invalid,
                "a pool has chunks of 128 KiB to 2 MiB, a power of two, and 1 to {MAX_LANES} lanes"
            );
        } else if options.label.len() > superblock.label.len()
            || options.label.contains(char::is_control)
        {
            refuse!(Invalid, "a label has at most 64 bytes, and no control characters");
        }
        let mut random = Random(options.seed);
        superblock.magic = MAGIC;
        superblock.format_version = FORMAT_VERSION.into();
        superblock.chunk_size = (chunk as u32).into();
        superblock.lanes = lanes.into();
        superblock.protection = (options.protection as u32).into();
        superblock.key = random.next()?.into();
        superblock.pool_id =
            (u128::from(random.next()?) << 64 | u128::from(random.next()?)).to_le_bytes();
        superblock.label[..options.label.len()].copy_from_slice(options.label.as_bytes());

        with_new_files(devices, options.size, || {
            let mut regions = members::open_all(devices, Access::Write(Default::default()))?;
            let additions = enlist(
                &mut superblock,
                &regions,
                options.size,
                options.force,
                options.protection,
                &mut random,
            )?;
            let second_home = if additions.len() > 1 {
                additions[0].bytes.end
            } else {
                superblock.members[0].backup_offset.get()
            };
            superblock.homes[1] = second_home.into();
            reserve(&mut regions, &additions, options.size)?;
            let media = Media::new(regions, None, options.tap.clone())?;
            let volume =
                Volume::assemble(media, superblock, (0..devices.len()).map(Some).collect())?;
            write_empty_pool(&volume, options)
                .map_err(|errno| PoolError::io(format_args!("format {}", devices[0]), errno))
        })
    }

    /// Lengthens the last member of a closed pool, or adds members to it.
    pub fn grow(
        devices: &[Device],
        growth: &Growth,
        options: &OpenOptions,
    ) -> Result<(), PoolError> {
        let options = &OpenOptions { read_only: false, degraded: false, ..options.clone() };
        let old = Volume::open(devices, options)?;
        let (mut superblock, mut device_of, protection) =
            (old.superblock, old.device_of, old.layout.protection);
        let (mut regions, members) = (old.media.into_regions(), device_of.len());
        if let Some(member) =
            regions.iter().find(|region| growth.add.iter().any(|added| added.is(&region.device)))
        {
            refuse!(Members, "{} is a member of the pool already", member.device);
        }
        // It describes fewer pages than the pool will have.
        superblock.checkpoint.zero();
        with_new_files(&growth.add, growth.size, || {
            let additions = if growth.add.is_empty() {
                let last = device_of[members - 1].unwrap_or(0);
                let additions = [lengthen(&superblock, &regions[last], growth.size, protection)?];
                plan::extend(&mut superblock, protection, &additions)?;
                reserve(&mut regions[last..], &additions, growth.size)?;
                additions.into()
            } else {
                let mut added = members::open_all(&growth.add, Access::Write(options.wait))?;
                let additions = enlist(
                    &mut superblock,
                    &added,
                    growth.size,
                    growth.force,
                    protection,
                    &mut Random(None),
                )?;
                reserve(&mut added, &additions, growth.size)?;
                device_of.extend((regions.len()..).take(added.len()).map(Some));
                regions.append(&mut added);
                additions
            };
            let volume = Volume::assemble(
                Media::new(regions, options.routine, options.tap.clone())?,
                superblock,
                device_of,
            )?;
            write_growth(&volume, &additions, members)
                .map_err(|errno| PoolError::io(format_args!("grow {}", devices[0]), errno))
        })
    }
}

/// Creates the files that are missing, and removes them again if `work` fails.
fn with_new_files(
    devices: &[Device],
    size: Option<u64>,
    work: impl FnOnce() -> Result<(), PoolError>,
) -> Result<(), PoolError> {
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
fn enlist(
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
        let dirty_shutdowns =
            region.dax().and_then(|dax| dax.dirty_shutdowns()).unwrap_or(0).into();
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

fn lengthen(
    superblock: &Superblock,
    region: &Region,
    size: Option<u64>,
    protection: Protection,
) -> Result<Addition, PoolError> {
    let (chunk, member) = (u64::from(superblock.chunk_size.get()), superblock.members().len() - 1);
    let bytes: Range<u64> = superblock.member_len(member)..usable_len(region, size, chunk)?;
    let smallest = bytes.start + chunk * if protection == Protection::Checksums { 2 } else { 3 };
    if bytes.end < smallest {
        refuse!(
            BadSize,
            "{} can only grow, to at least {smallest} bytes; give a larger size or a device to add",
            region.device
        );
    }
    Ok(Addition { member, bytes })
}

fn usable_len(region: &Region, size: Option<u64>, chunk: u64) -> Result<u64, PoolError> {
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

fn reserve(
    regions: &mut [Region],
    additions: &[Addition],
    size: Option<u64>,
) -> Result<(), PoolError> {
    regions
        .iter_mut()
        .zip(additions)
        .try_for_each(|(region, addition)| region.reserve(size.unwrap_or(addition.bytes.end)))
}

fn require_blank(region: &Region) -> Result<(), PoolError> {
    let device = &region.device;
    if let Some(pool) = members::find_superblock(region) {
        refuse!(
            Occupied,
            "{device} already holds the pmfs pool {}; use -f to overwrite it",
            pool.uuid()
        );
    }
    let mut bytes = vec![0; INSPECTED.min(region.len()) as usize];
    for offset in [0, region.len() - bytes.len() as u64] {
        region.read(offset, &mut bytes);
        if bytes.iter().any(|&byte| byte != 0) {
            refuse!(Occupied, "{device} holds other data; use -f to overwrite it");
        }
    }
    Ok(())
}

/// Erases whatever could be taken for a superblock in some bytes of a device.
fn invalidate(volume: &Volume, device: usize, from: u64) {
    let offsets = backup_offsets(volume.media.regions()[device].len()).chain([0]);
    offsets
        .filter(|&offset| offset >= from)
        .for_each(|offset| volume.media.stream_to_device(device, offset, &[0; LINE_SIZE]));
}

fn write_empty_pool(volume: &Volume, options: &FormatOptions) -> Result<()> {
    (0..volume.device_of.len()).for_each(|device| invalidate(volume, device, 0));
    volume.fence(Barrier::Invalidate)?;

    for lane in 0..volume.superblock.lanes.get() {
        volume.write_commit_word(Stamp::new(lane, 0));
        volume.write(finished_mark_address(volume.layout.homes[0], lane), &[0; LINE_SIZE]);
    }
    let (uid, gid) = options.owner.unwrap_or_else(os::owner);
    let time = if options.seed.is_some() { 0 } else { os::coarse_time() };
    for (ino, mode, links) in [
        (ROOT_INO, Kind::Directory.mode_bits() | 0o755, 2),
        (CATALOG_INO, Kind::File.mode_bits(), 1),
    ] {
        let born = Born {
            time: time.into(),
            parent_or_device: ROOT_INO.into(),
            mode: mode.into(),
            uid: uid.into(),
            gid: gid.into(),
            links: links.into(),
        };
        // Their generations are their numbers: the first open's identities start far above.
        let (slot, mut draft) = (Slot::new(ino, volume.layout.first_group()[1]), Draft::default());
        slot.create(volume, ino);
        draft.push(0, Epoch::FIRST, Entry::Born(&born));
        let heading = Heading { stamp: Stamp::NONE, epoch: None, flags: flag::FIRST | flag::LAST };
        Log::in_slot(slot, ino).append(
            volume,
            ino,
            draft.lines_mut(draft.entries[0]),
            heading,
            &mut Vec::new(),
        );
    }
    volume.publish_after(Barrier::Format, volume.superblock).map(drop)
}

/// A new member gets the old version first, so that it counts only once an old member lists it.
fn write_growth(volume: &Volume, additions: &[Addition], old_members: usize) -> Result<()> {
    for addition in additions {
        volume.device_of[addition.member]
            .inspect(|&device| invalidate(volume, device, addition.bytes.start));
    }
    volume.fence(Barrier::Invalidate)?;
    if old_members < volume.device_of.len() {
        volume.write_superblocks(
            &volume.superblock,
            old_members..volume.device_of.len(),
            Barrier::Adopt,
        )?;
    }
    volume.publish(volume.superblock).map(drop)
}

/// Unguessable numbers or, from a seed, repeatable ones.
struct Random(Option<u64>);

impl Random {
    fn next(&mut self) -> Result<u64, PoolError> {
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
