//! Writing the superblocks, and changing the shape of a volume that is in use.

use super::{Shape, Volume, members};
use crate::error::{Errno, Result};
use crate::format::{PAGE_SIZE, Superblock, feature};
use crate::media::{Barrier, Device, Region};
use parking_lot::MutexGuard;
use std::ops::Range;
use zerocopy::{FromZeros, IntoBytes};

impl Volume {
    /// Each of a member's two superblocks, if it is valid.
    pub fn superblock_copies(&self, member: usize) -> [Option<Superblock>; 2] {
        let superblock = &self.shape.superblock;
        self.region_of(member).map_or([None; 2], |region| copies_on(region, superblock, member))
    }

    /// The bytes where one of a member's superblocks should be.
    pub fn read_superblock(&self, member: usize, offset: u64) -> Superblock {
        let mut found = Superblock::new_zeroed();
        self.region_of(member).inspect(|region| region.read(offset, found.as_mut_bytes()));
        found
    }

    /// Makes `superblock` the pool's, under a new version, and returns it as written.
    pub fn publish(&self, superblock: Superblock) -> Result<Superblock> {
        self.update(Barrier::Adopt, |latest| *latest = superblock)
    }

    /// Publishes a change to the superblock, once a fence for `why` has made this thread's writes
    /// durable.
    pub(crate) fn update(
        &self,
        why: Barrier,
        change: impl FnOnce(&mut Superblock),
    ) -> Result<Superblock> {
        let mut latest = self.latest();
        change(&mut latest.superblock);
        self.write_version(&mut latest, why).map(|()| latest.superblock)
    }

    /// Its holder must not call [`Volume::fence`], which may need it.
    pub(crate) fn latest(&self) -> MutexGuard<'_, Shape> {
        self.latest.lock()
    }

    /// Only once every member has the new version does a second round declare older ones stale, so
    /// that a cut between two members leaves both usable.
    pub(crate) fn write_version(&self, shape: &mut Shape, why: Barrier) -> Result<()> {
        let (superblock, everyone) = (&mut shape.superblock, 0..shape.members.len());
        superblock.required_features &= !feature::STALE_PARTS;
        if superblock.has_stale_parts() {
            superblock.required_features |= feature::STALE_PARTS;
            self.journaling.set_in_use(true);
        }
        superblock.version = superblock.version.get().wrapping_add(1).into();
        self.write_superblocks(shape, everyone.clone(), why)?;
        if everyone.len() > 1 {
            let superblock = &mut shape.superblock;
            superblock.oldest_usable_version = superblock.version;
            superblock.version = superblock.version.get().wrapping_add(1).into();
            self.write_superblocks(shape, everyone, Barrier::Adopt)?;
        }
        Ok(())
    }

    /// Overwrites each member's worse copy first, so that a cut always leaves it a good one.
    pub(crate) fn write_superblocks(
        &self,
        shape: &Shape,
        members: Range<usize>,
        after: Barrier,
    ) -> Result<()> {
        let (superblock, mut targets) = (&shape.superblock, Vec::new());
        for member in members {
            let Some(region) = shape.region_of(member) else { continue };
            let mut offsets = [0, superblock.members[member].backup_offset.get()];
            let [first, second] =
                copies_on(region, superblock, member).map(|copy| copy.map(|copy| copy.version));
            if second < first {
                offsets.reverse();
            }
            self.media.flush_device(region, offsets[1], PAGE_SIZE, Barrier::Adopt);
            targets.push((member, region, offsets));
        }
        self.media.fence(after)?;
        for (turn, why) in
            [Barrier::SuperblockFirst, Barrier::SuperblockSecond].into_iter().enumerate()
        {
            for &(member, region, offsets) in &targets {
                let (own_member, own_offset) = ((member as u32).into(), offsets[turn].into());
                let mut copy = Superblock { own_member, own_offset, ..*superblock };
                copy.checksum = copy.expected_checksum().into();
                self.media.stream_to_device(region, offsets[turn], copy.as_bytes());
            }
            self.media.fence(why)?;
        }
        Ok(())
    }

    /// Has every load and store follow `shape` from now on.
    pub(crate) fn take_shape(&self, shape: &Shape) -> Result<()> {
        let layout = shape.layout().map_err(|_| Errno::EINVAL)?;
        self.media.rearrange(shape.arrangement(&layout));
        self.journaling.set_in_use(shape.superblock.has_stale_parts());
        self.shape.replace(shape.clone());
        self.layout.replace(layout);
        self.name.replace(shape.name());
        Ok(())
    }

    /// Gives the keeper, if there is one, what a successor needs to open the devices of `shape`.
    pub(crate) fn tell_keeper(&self, shape: &Shape) -> Result<()> {
        let Some(keeper) = self.keeper() else { return Ok(()) };
        let (devices, lookouts) = (shape.devices(), self.media.lookouts());
        let paths: Vec<_> = devices.iter().filter_map(|it| Device::path(&it.device)).collect();
        let locks = devices.iter().filter_map(|region| region.lock());
        keeper.hold(&paths, &locks.chain(lookouts.iter().map(|file| &**file)).collect::<Vec<_>>())
    }
}

fn copies_on(region: &Region, superblock: &Superblock, member: usize) -> [Option<Superblock>; 2] {
    let offsets = [0, superblock.members[member].backup_offset.get()];
    offsets.map(|offset| members::superblock_at(region, offset))
}
