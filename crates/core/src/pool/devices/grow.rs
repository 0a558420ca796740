//! Growing. The new space counts from the first old superblock that lists it.

use super::Work;
use super::enlist::{Random, enlist, invalidate, reserve, usable_len, with_new_files};
use crate::error::{PoolError, Result, refuse};
use crate::format::Superblock;
use crate::media::{Access, Barrier, Region, Vacancy};
use crate::service::retire;
use crate::volume::plan::{self, Addition};
use crate::volume::{Shape, Volume, members};
use crate::{Device, Growth, OpenOptions, Pool, Protection};
use std::time::Duration;

impl Pool {
    /// Grows a closed pool. If the size makes no sense, no byte has changed.
    pub fn grow_closed(
        devices: &[Device],
        growth: &Growth,
        wait: Duration,
    ) -> Result<(), PoolError> {
        let options = OpenOptions { wait, ..OpenOptions::default() };
        if growth.add.is_empty() {
            let volume =
                Volume::open(devices, &OpenOptions { read_only: true, ..options.clone() })?;
            plan_lengthening(&volume, &mut { volume.superblock }, growth)?;
        }
        let pool = Pool::open(devices, &options)?;
        pool.grow(growth)?;
        pool.close().map_err(|errno| PoolError::io(format_args!("close {}", devices[0]), errno))
    }

    /// Lengthens members, or adds some.
    pub fn grow(&self, growth: &Growth) -> Result<(), PoolError> {
        if growth.is_relative && !growth.add.is_empty() {
            refuse!(Invalid, "a device that is added has no size to add to; leave out the \"+\"");
        }
        let work = Work::begin(self)?;
        let shape = work.volume().shape();
        work.require_members(shape, None)?;
        work.require_no_stale_zones(shape)?;
        let is_added = |region: &Region| growth.add.iter().any(|added| added.is(&region.device));
        if let Some(member) = shape.devices().iter().find(|region| is_added(region)) {
            refuse!(Members, "{} is a member of the pool already", member.device);
        }
        with_new_files(&growth.add, growth.size, || {
            let mut tables = shape.superblock;
            let additions = match growth.add.is_empty() {
                true => work.lengthen(&mut tables, growth)?,
                false => work.add(&mut tables, growth)?,
            };
            work.take_in(&tables, additions).map_err(|errno| work.failed(errno))
        })
    }
}

/// New space, and the mapping that it needs unless its member has one that long.
type Gain = (Addition, Option<Region>);

impl Work<'_> {
    fn add(&self, tables: &mut Superblock, growth: &Growth) -> Result<Vec<Gain>, PoolError> {
        let mut added = members::open_all(&growth.add, Access::Write(Duration::ZERO))?;
        let vacancy = Vacancy::wait(&added, Duration::ZERO)?;
        added.iter_mut().try_for_each(|region| self.volume().demands().impose_on(region))?;
        let protection = self.volume().layout.protection;
        let additions =
            enlist(tables, &added, growth.size, growth.force, protection, &mut Random(None))?;
        reserve(&mut added, &additions, growth.size)?;
        vacancy.claim(&mut added)?;
        added.iter().for_each(|region| region.prefault(0, || true));
        Ok(additions.into_iter().zip(added.into_iter().map(Some)).collect())
    }

    fn lengthen(&self, tables: &mut Superblock, growth: &Growth) -> Result<Vec<Gain>, PoolError> {
        let mut gains = Vec::new();
        for Lengthening { addition, size, region } in
            plan_lengthening(self.volume(), tables, growth)?
        {
            let mapping = (size > region.len()).then(|| region.lengthened(size)).transpose()?;
            mapping.iter().for_each(|mapping| mapping.prefault(addition.bytes.start, || true));
            gains.push((addition, mapping));
        }
        Ok(gains)
    }

    /// Publishes the members, spans and zones of `tables`, and starts to use what is new in them.
    pub(super) fn take_in(&self, tables: &Superblock, gains: Vec<Gain>) -> Result<()> {
        let (engine, volume) = (self.pool.engine(), self.volume());
        let lanes: Vec<_> = engine.store().lanes().collect();
        let (mut latest, earlier) = (volume.latest(), &*volume.layout);
        let old_members = latest.members.len();
        let Superblock { member_count, span_count, zone_count, members, spans, zones, .. } =
            *tables;
        latest.superblock = Superblock {
            member_count,
            span_count,
            zone_count,
            members,
            spans,
            zones,
            ..latest.superblock
        };
        let additions: Vec<_> = gains.into_iter().map(|gain| attach(&mut latest, gain)).collect();

        let pages = latest.layout().map_or(0, |layout| layout.pages);
        engine.cache().lengthen(pages);
        engine.space().shares().lengthen(pages);
        volume.take_shape(&latest)?;
        for Addition { member, bytes } in additions {
            if let Some(region) = latest.members[member].last() {
                invalidate(volume, region, |offset| offset >= bytes.start);
            }
        }
        volume.media.fence(Barrier::Invalidate)?;
        // A new member gets the old version first, so that it counts only once an old one lists it.
        if old_members < latest.members.len() {
            volume.write_superblocks(&latest, old_members..latest.members.len(), Barrier::Adopt)?;
            self.tell_keeper(&latest);
        }
        volume.write_version(&mut latest, Barrier::Adopt)?;
        engine.space().follow(volume, earlier);
        drop((latest, lanes));
        retire::retire_losses(engine);
        Ok(())
    }

    /// Without a keeper there will be no successor, which is no reason to stop half way.
    pub(super) fn tell_keeper(&self, shape: &Shape) {
        if let Err(errno) = self.volume().tell_keeper(shape) {
            ::log::error!("cannot tell the keeper of {} about its devices: {errno}", shape.name());
        }
    }
}

fn attach(shape: &mut Shape, (addition, mapping): Gain) -> Addition {
    match mapping {
        Some(region) if addition.member == shape.members.len() => {
            let region = shape.number(region);
            shape.members.push(vec![region]);
        }
        Some(longer) => shape.members[addition.member].push(longer.into()),
        None => {}
    }
    addition
}

/// What a member gains, its new size, and its longest mapping so far.
struct Lengthening<'a> {
    addition: Addition,
    size: u64,
    region: &'a Region,
}

/// Adds the new space to `tables`, and changes nothing else.
fn plan_lengthening<'a>(
    volume: &'a Volume,
    tables: &mut Superblock,
    growth: &Growth,
) -> Result<Vec<Lengthening<'a>>, PoolError> {
    let (members, protection) = (&volume.shape().members, volume.layout.protection);
    let first = if protection == Protection::Mirror { 0 } else { members.len() - 1 };
    let (possible, impossible): (Vec<_>, Vec<_>) = (first..members.len())
        .filter_map(|member| Some(longer(tables, member, members[member].last()?, growth)))
        .partition(Result::is_ok);
    let chosen = if possible.is_empty() { impossible } else { possible };
    let chosen: Vec<_> = chosen.into_iter().collect::<Result<_, _>>()?;
    let additions: Vec<_> = chosen.iter().map(|it| it.addition.clone()).collect();
    plan::extend(tables, protection, &additions).map(|()| chosen)
}

fn longer<'a>(
    superblock: &Superblock,
    member: usize,
    region: &'a Region,
    growth: &Growth,
) -> Result<Lengthening<'a>, PoolError> {
    let (chunk, start) = (u64::from(superblock.chunk_size.get()), superblock.member_len(member));
    let base = if growth.is_relative { start } else { 0 };
    let size = growth.size.map(|size| size.saturating_add(base));
    let end = usable_len(region, size, chunk)?;
    let is_plain = superblock.protection == Protection::Checksums as u32;
    let smallest = start + chunk * if is_plain { 2 } else { 3 };
    if end < smallest {
        refuse!(
            BadSize,
            "{} can only grow, to at least {smallest} bytes; give a larger size or a device to add",
            region.device
        );
    }
    Ok(Lengthening {
        addition: Addition { member, bytes: start..end },
        size: size.unwrap_or(end),
        region,
    })
}
