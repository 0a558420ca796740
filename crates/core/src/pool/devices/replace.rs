//! Moving a member to another device.
//!
//! The new device is a shadow of the member's addresses until it has them all. Its superblock says
//! meanwhile that it is stale, so that it is never trusted, and is known again after an interruption.

use super::enlist::{invalidate, require_blank, with_new_files};
use super::{Progress, Work, bytes_in};
use crate::error::{PoolError, Result, refuse};
use crate::format::{MemberFaults, Run, Superblock, feature};
use crate::media::{Access, Barrier, Region, Stretch, Vacancy};
use crate::volume::Shape;
use crate::volume::members::{self, Standing};
use crate::{Device, MemberName, Pool, Replacement, ScrubReport};
use std::sync::Arc;
use std::time::Duration;
use zerocopy::FromZeros;

/// What a replacement did.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct ReplaceReport {
    /// The member's number, from 1.
    pub member: usize,
    /// Bytes that were written to the new device.
    pub copied_bytes: u64,
    /// Bytes that it had already.
    pub kept_bytes: u64,
    /// What checking the pool afterwards found.
    pub scrub: ScrubReport,
}

impl Pool {
    /// Moves a member to another device, from its mirror if it is missing, and then scrubs.
    /// `progress` is as for a scrub. What it has copied need not be written again by a later call.
    pub fn replace_member(
        &self,
        replacement: &Replacement,
        progress: Progress<'_>,
    ) -> Result<ReplaceReport, PoolError> {
        let work = Work::begin(self)?;
        let volume = work.volume();
        // The member may have broken down unnoticed, and be given as the new device.
        volume.fence(Barrier::Adopt).map_err(|errno| work.failed(errno))?;
        let member = find_member(volume.shape(), &replacement.old)?;
        work.require_members(volume.shape(), Some(member))?;
        work.require_no_stale_zones(volume.shape())?;

        self.reclaim_exports();
        let gate = &self.shared.loans.of_member[member];
        if gate.shut(0).is_err() {
            refuse!(
                Busy,
                "pages of {} are mapped directly or borrowed; unmap them first (\"pmfs info\" \
                 names who maps for writing)",
                volume.device_name(member)
            );
        }
        let zones = volume.layout.zones.iter().filter(|zone| zone.member == member);
        let runs: Vec<_> = zones.flat_map(|zone| volume.layout.contents_of(zone)).collect();
        let in_use = work.bytes_in_use();
        let moved = work.start_filling(member, replacement, &runs).and_then(|new| {
            let tally = work.fill(&runs, in_use, progress)?;
            work.switch(member, new).map(|()| tally)
        });
        work.drop_shadows();
        gate.open();
        let tally = moved?;

        let (done, total) = (bytes_in(&runs), bytes_in(&runs) + in_use);
        let scrub = self.scrub(&mut |checked, _| progress(total.min(done + checked), total));
        let scrub = scrub.map_err(|errno| {
            PoolError::io(
                format_args!("scrub {}, whose member has been replaced", volume.name()),
                errno,
            )
        })?;
        // What the scrub has repaired there was the old device's fault.
        volume.note_fault(|faults| faults.record.members[member] = MemberFaults::new_zeroed());
        progress(total, total);
        Ok(ReplaceReport {
            member: member + 1,
            copied_bytes: tally.copied,
            kept_bytes: tally.kept,
            scrub,
        })
    }
}

fn find_member(shape: &Shape, name: &MemberName) -> Result<usize, PoolError> {
    let (pool, count) = (shape.name(), shape.members.len());
    match name {
        MemberName::Number(number) if (1..=count).contains(number) => Ok(number - 1),
        MemberName::Number(number) => {
            refuse!(NotFound, "{pool} has no member {number}: they are numbered from 1 to {count}")
        }
        MemberName::Device(device) => {
            let has_it =
                |member: &usize| shape.region_of(*member).is_some_and(|it| it.device.is(device));
            // One that has dropped out may still say which it was, or not exist at all.
            let was_it = |member: &usize| {
                members::peek(device).is_none_or(|own| {
                    own.pool_id == shape.superblock.pool_id && own.own_member == *member as u32
                })
            };
            match (0..count).find(has_it).or(shape.missing_member().filter(was_it)) {
                Some(member) => Ok(member),
                None => refuse!(NotFound, "{device} is no member of {pool}"),
            }
        }
    }
}

impl Work<'_> {
    fn start_filling(
        &self,
        member: usize,
        Replacement { new, force, .. }: &Replacement,
        runs: &[Run],
    ) -> Result<Arc<Region>, PoolError> {
        let volume = self.volume();
        if volume.shape().devices().iter().any(|region| region.device.is(new)) {
            refuse!(Members, "{new} is a member of the pool already");
        }
        let len = volume.shape().superblock.member_len(member);
        let open = || self.open_target(member, new, *force, len);
        let new = with_new_files(std::slice::from_ref(new), Some(len), open)?;

        let mut latest = volume.latest();
        let new = latest.number(new);
        let shadow = |run: &Run| {
            let own = latest.stretch(run.addresses(), run.first.address());
            Stretch { region: Some(new.clone()), ..own }
        };
        latest.shadows = runs.iter().map(shadow).collect();
        let mut unfilled = latest.clone();
        unfilled.members[member] = vec![new.clone()];
        unfilled.superblock.stale_members = (1 << member).into();
        unfilled.superblock.required_features |= feature::STALE_PARTS;
        let backup = latest.superblock.members[member].backup_offset.get();

        // No store reaches it before it says that it is stale.
        let marked = volume.write_superblocks(&unfilled, member..member + 1, Barrier::Adopt);
        invalidate(volume, &new, |offset| offset > backup);
        let started =
            marked.and_then(|()| Ok(new.msync()?)).and_then(|()| volume.take_shape(&latest));
        started.map(|()| new).map_err(|errno| self.failed(errno))
    }

    fn open_target(
        &self,
        member: usize,
        new: &Device,
        force: bool,
        len: u64,
    ) -> Result<Region, PoolError> {
        let mut regions = [new.open(Access::Write(Duration::ZERO))?];
        let vacancy = Vacancy::wait(&regions, Duration::ZERO)?;
        let region = &mut regions[0];
        self.volume().demands().impose_on(region)?;
        if region.len() < len && !region.is_file() {
            refuse!(
                BadSize,
                "{new} is too small: it has {} bytes, and the member has {len}",
                region.len()
            );
        }
        if !force {
            require_expendable(region, &self.volume().latest().superblock, member)?;
        }
        region.reserve(len.max(region.len()))?;
        vacancy.claim(&mut regions)?;
        let [region] = regions;
        region.prefault(0, || true);
        Ok(region)
    }

    /// Makes the filled device the member. Until the last step, the old one gets every store too.
    fn switch(&self, member: usize, new: Arc<Region>) -> Result<(), PoolError> {
        let volume = self.volume();
        let mut latest = volume.latest();
        self.require_members(&latest, Some(member))?;
        if let Some(reason) = new.breakdown() {
            refuse!(Damaged, "{reason}; the member has not been replaced");
        } else if new.losses() > 0 {
            refuse!(Damaged, "{} has bad memory; the member has not been replaced", new.device);
        }
        let old = std::mem::take(&mut latest.members[member]);
        latest.superblock.members[member]
            .dirty_shutdowns
            .set(new.hardware.dirty_shutdowns().unwrap_or(0));
        self.publish_member(&mut latest, member, &new, &old).map_err(|errno| self.failed(errno))?;
        old.iter().for_each(|region| region.give_way_to(Some(&new)));
        Ok(())
    }

    fn publish_member(
        &self,
        shape: &mut Shape,
        member: usize,
        new: &Arc<Region>,
        old: &[Arc<Region>],
    ) -> Result<()> {
        let (volume, earlier) = (self.volume(), &*self.volume().layout);
        if shape.superblock.is_stale(member) {
            // The others go first: a device that is ahead of them would seem to have been used alone.
            (shape.superblock.stale_members, shape.superblock.stale_since) = (0.into(), 0.into());
            volume.write_version(shape, Barrier::Format)?;
        }
        shape.members[member] = vec![new.clone()];
        volume.write_superblocks(shape, member..member + 1, Barrier::Format)?;
        self.tell_keeper(shape);
        volume.write_version(shape, Barrier::Adopt)?;
        if let Some(old) = old.last() {
            invalidate(volume, old, |offset| {
                offset == 0 || offset >= shape.superblock.members[member].backup_offset.get()
            });
            volume.media.fence(Barrier::Invalidate)?;
        }
        shape.shadows.clear();
        volume.take_shape(shape)?;
        self.pool.engine().space().follow(volume, earlier);
        Ok(())
    }
}

/// Only what is blank, or an outdated copy of a member that the pool lacks, or what an interrupted
/// replacement has left.
fn require_expendable(region: &Region, ours: &Superblock, member: usize) -> Result<(), PoolError> {
    let device = &region.device;
    let own = members::find_superblock(region);
    let Some(own) =
        own.filter(|own| own.pool_id == ours.pool_id && own.own_member == member as u32)
    else {
        return require_blank(region);
    };
    match members::standing(&own, ours) {
        Standing::Stale if ours.is_stale(member) || !members::is_filled(&own) => Ok(()),
        Standing::Diverged => refuse!(
            Occupied,
            "{device} has been written without the rest of the pool, and may hold files that the \
             rest lacks; use --force to overwrite it"
        ),
        _ => refuse!(Occupied, "{device} holds a copy of that member; use --force to overwrite it"),
    }
}
