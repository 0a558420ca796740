//! Separating the two copies of what a mirror has on one member.

use super::{Progress, Work};
use crate::error::{Errno, PoolError, Result, refuse};
use crate::format::{Run, role};
use crate::media::Barrier;
use crate::volume::plan;
use crate::volume::untangle::untangle;
use crate::{Pool, Protection, ScrubReport};

/// What separating the copies of a mirror did.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct RemirrorReport {
    /// Bytes of twins that have moved to another member.
    pub moved_bytes: u64,
    /// Bytes that still have both copies on one member, since no other has room.
    pub unmirrored_bytes: u64,
    /// What checking the pool beforehand found.
    pub scrub: ScrubReport,
}

impl Pool {
    /// Moves twins until no member has both copies of anything, as far as there is room.
    /// `progress` is as for a scrub. After an interruption, a second call finishes the work.
    pub fn remirror(&self, progress: Progress<'_>) -> Result<RemirrorReport, PoolError> {
        let work = Work::begin(self)?;
        let (volume, name) = (work.volume(), work.volume().name());
        if volume.layout.protection != Protection::Mirror {
            refuse!(Invalid, "{name} is not a mirror: its data has no second copy to move");
        } else if volume.shape().members.len() == 1 {
            refuse!(Invalid, "{name} has one device; add another with \"pmfs grow --add\" first");
        }
        work.require_members(volume.shape(), None)?;

        let mut report = RemirrorReport::default();
        if !volume.shape().superblock.has_stale_zones() && work.unmirrored_bytes() > 0 {
            // A twin that moves is filled from its counterpart, which must be sound first.
            let scrub = self.scrub(&mut |done, total| progress(done, 2 * total));
            report.scrub = scrub.map_err(|errno| work.failed(errno))?;
            work.move_twins()?;
        }
        let runs = work.shadow_stale_zones().map_err(|errno| work.failed(errno))?;
        if !runs.is_empty() {
            let tally =
                work.fill(&runs, 0, &mut |done, total| progress(total + done, 2 * total))?;
            report.moved_bytes = tally.copied + tally.kept;
            work.trust_stale_zones()?;
        }
        work.pair_what_is_left()?;
        Ok(RemirrorReport { unmirrored_bytes: work.unmirrored_bytes(), ..report })
    }
}

impl Work<'_> {
    fn unmirrored_bytes(&self) -> u64 {
        let (shape, layout) = (self.volume().shape(), &self.volume().layout);
        let member = |address| shape.place_of(address).map(|(member, _)| member);
        layout
            .mirrored_pairs()
            .filter(|([a, b], _)| member(*a) == member(*b))
            .map(|(_, len)| len)
            .sum()
    }

    fn move_twins(&self) -> Result<(), PoolError> {
        let volume = self.volume();
        let mut moved = volume.shape().clone();
        if !untangle(&mut moved, &volume.layout)? {
            return Ok(());
        }
        moved.layout()?;
        let mut latest = volume.latest();
        self.require_members(&latest, None)?;
        plan::set_tables(
            &mut latest.superblock,
            moved.superblock.spans(),
            moved.superblock.zones(),
        )?;
        let published = volume.write_version(&mut latest, Barrier::Adopt);
        published.and_then(|()| volume.take_shape(&latest)).map_err(|errno| self.failed(errno))
    }

    fn shadow_stale_zones(&self) -> Result<Vec<Run>, Errno> {
        let (volume, layout) = (self.volume(), &*self.volume().layout);
        let stale = layout.zones.iter().filter(|zone| zone.is_stale);
        let runs: Vec<_> = stale.flat_map(|zone| layout.contents_of(zone)).collect();
        let mut latest = volume.latest();
        latest.shadows =
            runs.iter().map(|run| latest.stretch(run.addresses(), run.first.address())).collect();
        volume.take_shape(&latest).map(|()| runs)
    }

    fn trust_stale_zones(&self) -> Result<(), PoolError> {
        let (volume, mut latest) = (self.volume(), self.volume().latest());
        latest.superblock.zones.iter_mut().for_each(|zone| zone.is_stale.set(0));
        latest.shadows.clear();
        let published = volume.write_version(&mut latest, Barrier::Format);
        published.and_then(|()| volume.take_shape(&latest)).map_err(|errno| self.failed(errno))
    }

    /// The places that twins have left may be partners for those that had none.
    fn pair_what_is_left(&self) -> Result<(), PoolError> {
        let before = self.volume().shape().superblock;
        let mut tables = before;
        let unpaired = |tables: &crate::format::Superblock| {
            let zones = tables.zones().iter().filter(|zone| zone.role == role::UNPAIRED);
            zones.map(|zone| zone.chunks.get()).sum::<u32>()
        };
        plan::extend(&mut tables, Protection::Mirror, &[])?;
        if unpaired(&tables) < unpaired(&before) {
            self.take_in(&tables, Vec::new()).map_err(|errno| self.failed(errno))?;
        }
        Ok(())
    }
}
