//! Growing a closed pool. The new space counts from the first old superblock that lists it.

use super::Growth;
use super::enlist::{Random, enlist, invalidate, reserve, usable_len, with_new_files};
use crate::OpenOptions;
use crate::error::{PoolError, Result, refuse};
use crate::format::Superblock;
use crate::media::{Access, Barrier, Media, Region, Vacancy};
use crate::volume::plan::{self, Addition};
use crate::volume::{Volume, members};
use crate::{Device, Pool, Protection};
use zerocopy::FromZeros;

impl Pool {
    /// Lengthens members of a closed pool, or adds members to it.
    pub fn grow(
        devices: &[Device],
        growth: &Growth,
        options: &OpenOptions,
    ) -> Result<(), PoolError> {
        if growth.is_relative && !growth.add.is_empty() {
            refuse!(Invalid, "a device that is added has no size to add to; leave out the \"+\"");
        }
        let options = &OpenOptions { read_only: false, degraded: false, ..options.clone() };
        let old = Volume::open(devices, options)?;
        let name = old.name().to_owned();
        let mut grown = Grown {
            superblock: old.superblock,
            protection: old.layout.protection,
            device_of: old.device_of,
            regions: old.media.into_regions(),
        };
        let members = grown.device_of.len();
        let is_added = |region: &&Region| growth.add.iter().any(|added| added.is(&region.device));
        if let Some(member) = grown.regions.iter().find(is_added) {
            refuse!(Members, "{} is a member of the pool already", member.device);
        }
        // It describes fewer pages than the pool will have.
        grown.superblock.checkpoint.zero();

        with_new_files(&growth.add, growth.size, || {
            let additions = if growth.add.is_empty() {
                grown.lengthen(growth)?
            } else {
                grown.add(growth, options)?
            };
            let media = Media::new(grown.regions, options.routine, options.tap.clone())?;
            let volume = Volume::assemble(media, grown.superblock, grown.device_of)?;
            write_growth(&volume, &additions, members)
                .map_err(|errno| PoolError::io(format_args!("grow {name}"), errno))
        })?;

        // With a new checkpoint, the next open is quick and has nothing to recover.
        Pool::open(&[devices, &growth.add].concat(), options)?
            .close()
            .map_err(|errno| PoolError::io(format_args!("close {name}"), errno))
    }
}

/// A volume, taken apart to be given more space.
struct Grown {
    superblock: Superblock,
    protection: Protection,
    device_of: Vec<Option<usize>>,
    regions: Vec<Region>,
}

impl Grown {
    fn add(&mut self, growth: &Growth, options: &OpenOptions) -> Result<Vec<Addition>, PoolError> {
        let mut added = members::open_all(&growth.add, Access::Write(options.wait))?;
        let vacancy = Vacancy::wait(&added, options.wait)?;
        let additions = enlist(
            &mut self.superblock,
            &added,
            growth.size,
            growth.force,
            self.protection,
            &mut Random(None),
        )?;
        reserve(&mut added, &additions, growth.size)?;
        vacancy.claim(&mut added)?;
        self.device_of.extend((self.regions.len()..).take(added.len()).map(Some));
        self.regions.append(&mut added);
        Ok(additions)
    }

    fn lengthen(&mut self, growth: &Growth) -> Result<Vec<Addition>, PoolError> {
        let members = self.device_of.len();
        let first = if self.protection == Protection::Mirror { 0 } else { members - 1 };
        let (possible, impossible): (Vec<_>, Vec<_>) =
            (first..members).map(|member| self.longer(member, growth)).partition(Result::is_ok);
        let chosen = if possible.is_empty() { impossible } else { possible };
        let (additions, sizes): (Vec<_>, Vec<_>) = chosen.into_iter().collect::<Result<_, _>>()?;
        plan::extend(&mut self.superblock, self.protection, &additions)?;
        for (addition, size) in additions.iter().zip(sizes) {
            self.regions[self.device_of[addition.member].unwrap_or(0)].reserve(size)?;
        }
        Ok(additions)
    }

    /// What a member gains, and its new size.
    fn longer(&self, member: usize, growth: &Growth) -> Result<(Addition, u64), PoolError> {
        let region = &self.regions[self.device_of[member].unwrap_or(0)];
        let chunk = u64::from(self.superblock.chunk_size.get());
        let start = self.superblock.member_len(member);
        let base = if growth.is_relative { start } else { 0 };
        let size = growth.size.map(|size| size.saturating_add(base));
        let end = usable_len(region, size, chunk)?;
        let smallest = start + chunk * if self.protection == Protection::Checksums { 2 } else { 3 };
        if end < smallest {
            refuse!(
                BadSize,
                "{} can only grow, to at least {smallest} bytes; give a larger size or a device to add",
                region.device
            );
        }
        Ok((Addition { member, bytes: start..end }, size.unwrap_or(end)))
    }
}

/// A new member gets the old version first, so that it counts only once an old member lists it.
fn write_growth(volume: &Volume, additions: &[Addition], old_members: usize) -> Result<()> {
    for addition in additions {
        if let Some(device) = volume.device_of[addition.member] {
            invalidate(volume, device, addition.bytes.start);
        }
    }
    volume.fence(Barrier::Invalidate)?;
    let new_members = old_members..volume.device_of.len();
    if !new_members.is_empty() {
        volume.write_superblocks(&volume.superblock, new_members, Barrier::Adopt)?;
    }
    volume.publish(volume.superblock).map(drop)
}
