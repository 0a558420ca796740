//! Formatting. The old superblocks are erased first, and the new ones written last.

use super::FormatOptions;
use super::devices::enlist::{Random, enlist, invalidate, reserve, with_new_files};
use crate::error::{PoolError, Result, refuse};
use crate::format::*;
use crate::log::{Draft, Entry, Heading, Log, Slot};
use crate::media::{Access, Barrier, Vacancy};
use crate::volume::{Shape, Volume, members};
use crate::{Device, Kind, OpenOptions, Pool, os};
use zerocopy::FromZeros;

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
            let vacancy = Vacancy::wait(&regions, Default::default())?;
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
            vacancy.claim(&mut regions)?;
            let device_of: Vec<_> = (0..devices.len()).map(Some).collect();
            let tapped = OpenOptions { tap: options.tap.clone(), ..OpenOptions::default() };
            let volume = Volume::assemble(Shape::new(superblock, regions, &device_of), &tapped)?;
            write_empty_pool(&volume, options)
                .map_err(|errno| PoolError::io(format_args!("format {}", devices[0]), errno))
        })
    }
}

fn write_empty_pool(volume: &Volume, options: &FormatOptions) -> Result<()> {
    volume.media.regions().iter().for_each(|region| invalidate(volume, region, |_| true));
    volume.fence(Barrier::Invalidate)?;

    for lane in 0..volume.superblock.lanes.get() {
        volume.write_commit_word(Stamp::new(lane, 0));
        volume.write(finished_mark_address(volume.layout.homes[0], lane), &[0; LINE_SIZE]);
    }
    for home in volume.layout.homes {
        volume.write(home + FAULTS_OFFSET, &[0; LINE_SIZE]);
        volume.write(home + JOURNAL_OFFSET, &[0; LINE_SIZE]);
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
        let (slot, mut draft) = (Slot::new(ino, volume.layout.first_group()), Draft::default());
        slot.create(volume, ino);
        draft.push(0, Epoch::FIRST, Entry::Born(&born));
        let lines = draft.lines_mut(draft.entries[0]);
        Log::in_slot(slot, ino).append(volume, ino, lines, Heading::ALONE, || None);
    }
    volume.update(Barrier::Format, |_| {}).map(drop)
}
