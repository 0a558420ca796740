//! Growing a closed pool. The new space counts from the first old superblock that lists it.

use super::enlist::{Random, enlist, invalidate, reserve, usable_len, with_new_files};
use super::{Growth, OpenOptions};
use crate::error::{PoolError, Result, refuse};
use crate::format::Superblock;
use crate::media::{Access, Barrier, Media, Region};
use crate::volume::plan::{self, Addition};
use crate::volume::{Volume, members};
use crate::{Device, Pool, Protection};
use std::ops::Range;
use zerocopy::FromZeros;

impl Pool {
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
