//! Compares what a clean close recorded as free and as shared with what the logs say.

use crate::findings::Remedy;
use crate::inode::Inode;
use crate::range_set::RangeSet;
use crate::survey::Survey;
use crate::{ProblemKind, chain::Slot, data};
use pmfs_core::format::*;
use pmfs_core::raw::Volume;
use std::collections::BTreeMap;
use std::ops::Range;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, KnownLayout};

struct Checkpoint<'a> {
    free: &'a [U64],
    groups: &'a [GroupRecord],
    shares: &'a [ShareRecord],
    graves: &'a [HeldRecord],
    corpses: &'a [HeldRecord],
    epochs: &'a [U32],
    loads: &'a [LoadRecord],
}

/// The first disagreement, if there is one.
type Comparison = Result<(), String>;

pub fn check(survey: &mut Survey, volume: &Volume) {
    let bytes = read(volume);
    let outcome = match bytes.as_deref().and_then(Checkpoint::parse) {
        // It has no twin, and may have lain there.
        None if volume.lacks_a_member() => Ok(()),
        None => Err("is damaged".into()),
        Some(checkpoint) => checkpoint.compare(survey, volume),
    };
    if let Err(what) = outcome {
        let remedy = Remedy::Rewrite("drop it; the next open reads the logs instead");
        survey.findings.add(
            ProblemKind::Checkpoint,
            None,
            format!("the checkpoint {what}"),
            remedy,
        );
    }
}

fn read(volume: &Volume) -> Option<Vec<u8>> {
    let root = volume.superblock.checkpoint;
    let (mut bytes, mut next, mut previous) = (Vec::new(), root.address.get(), None);
    while root.len > bytes.len() as u64 {
        // The pages ascend, so the chain ends.
        let page = volume.layout.allocatable_page(next).filter(|&page| previous < Some(page))?;
        let contents = data::read(volume, page);
        let (link, payload) = contents.split_first_chunk()?;
        bytes.extend(payload);
        (next, previous) = (u64::from_le_bytes(*link), Some(page));
    }
    bytes.truncate(root.len.get() as usize);
    let (opens, place) = (volume.superblock.opens.get(), Address(root.address.get()));
    (root.check == volume.key.check(opens, place, &bytes)).then_some(bytes)
}

impl<'a> Checkpoint<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Checkpoint<'a>> {
        fn array<'a, T>(bytes: &mut &'a [u8], count: U64) -> Option<&'a [T]>
        where
            T: FromBytes + Immutable + KnownLayout,
        {
            let count = count.get().try_into().ok()?;
            let (array, rest) = <[T]>::ref_from_prefix_with_elems(bytes, count).ok()?;
            *bytes = rest;
            Some(array)
        }
        let (header, mut rest) = CheckpointHeader::ref_from_prefix(bytes).ok()?;
        let mut checkpoint = Checkpoint {
            free: array(&mut rest, header.free_words)?,
            groups: array(&mut rest, header.groups)?,
            shares: array(&mut rest, header.shares)?,
            graves: array(&mut rest, header.graves)?,
            corpses: array(&mut rest, header.corpses)?,
            epochs: &[],
            loads: &[],
        };
        if let Ok((trailer, mut rest)) = CheckpointTrailer::ref_from_prefix(rest) {
            checkpoint.epochs = array(&mut rest, trailer.epochs)?;
            checkpoint.loads = array(&mut rest, trailer.loads)?;
        }
        Some(checkpoint)
    }

    fn compare(&self, survey: &Survey, volume: &Volume) -> Comparison {
        self.compare_free_pages(survey, volume)?;
        self.compare_slots(survey, volume)?;
        self.compare_epochs(survey, volume)?;
        self.compare_loads(survey)?;
        let timeline = Timeline(survey.catalog.snapshots.keys().copied().collect());
        self.compare_corpses(survey, &timeline)?;
        self.compare_references(survey, volume, &timeline)
    }

    fn compare_free_pages(&self, survey: &Survey, volume: &Volume) -> Comparison {
        let mut expected = vec![0u64; volume.layout.pages.div_ceil(64) as usize];
        let has_spare = volume.superblock.required_features.get() & feature::SPARE_PAGES != 0;
        let spare = SPARE_PAGES.map(Page).filter(|_| has_spare);
        for page in volume.layout.allocatable().flat_map(|zone| zone.pages.pages()).chain(spare) {
            expected[page.0 as usize / 64] |=
                u64::from(survey.space.owners(page) == 0) << (page.0 % 64);
        }
        require(self.free.len() == expected.len(), || "is for a pool of another size".into())?;
        for (index, (free, expected)) in (0..).zip(self.free.iter().zip(expected)) {
            let bit = (free.get() ^ expected).trailing_zeros();
            require(*free == expected, || {
                let address = Page(index * 64 + bit).address().0;
                let verb =
                    if expected >> bit & 1 == 1 { "leaks the free" } else { "frees the used" };
                format!("{verb} page at {address:#x}")
            })?;
        }
        Ok(())
    }

    fn compare_slots(&self, survey: &Survey, volume: &Volume) -> Comparison {
        let listed = survey.catalog.groups.values().copied();
        let groups = || [volume.layout.first_group()].into_iter().chain(listed.clone());
        let recorded = self.groups.iter().map(|record| record.address.get());
        let are_same = recorded.eq(groups().map(|group| group.pages.first.address().0));
        require(are_same, || "lists other slot groups than the catalog".into())?;
        for (record, group) in self.groups.iter().zip(groups()) {
            for Slot { ino, addresses } in Slot::all_in(group) {
                let bit = addresses[0].0 as usize / SLOT_SIZE % BLOCK_SLOTS;
                let is_free = record.free_slots.get() >> bit & 1 == 1;
                let has_head = ino == CATALOG_INO || survey.inodes.contains_key(&ino);
                let verb = if is_free { "frees the used" } else { "leaks the free" };
                require(is_free != has_head, || format!("{verb} slot of inode {ino}"))?;
            }
        }
        Ok(())
    }

    /// An increment would leave out an inode that has changed later than its group is said to have.
    fn compare_epochs(&self, survey: &Survey, volume: &Volume) -> Comparison {
        let groups = [volume.layout.first_group()]
            .into_iter()
            .chain(survey.catalog.groups.values().copied());
        for (group, epoch) in groups.zip(self.epochs) {
            for inode in Slot::all_in(group).filter_map(|slot| survey.inodes.get(&slot.ino)) {
                let is_covered = inode.log.entries.iter().all(|entry| entry.epoch.0 <= epoch.get());
                require(is_covered, || format!("misses a change to inode {}", inode.slot.ino))?;
            }
        }
        Ok(())
    }

    fn compare_loads(&self, survey: &Survey) -> Comparison {
        let mut counted = BTreeMap::<u64, [u64; 2]>::new();
        for inode in survey.inodes.values().filter(|inode| inode.life.end == Inode::ALIVE) {
            let [pages, files] = counted.entry(inode.charge.0).or_default();
            *pages += inode.charge.1;
            *files += 1;
        }
        let recorded: BTreeMap<_, _> = self
            .loads
            .iter()
            .map(|it| (it.quota.get(), [it.pages.get(), it.files.get()]))
            .collect();
        survey.catalog.quotas().try_for_each(|quota| {
            let [found, expected] =
                [&recorded, &counted].map(|all| all.get(&quota.id).copied().unwrap_or_default());
            require(found == expected, || {
                let ([pages, files], ino) = (expected, quota.root[0]);
                format!(
                    "miscounts the quota of inode {ino}, which has {pages} pages in {files} files"
                )
            })
        })
    }

    /// Every inode without a name must be seen by a snapshot, and be freed with the last of them.
    fn compare_corpses(&self, survey: &Survey, timeline: &Timeline) -> Comparison {
        let recorded =
            self.corpses.iter().map(|it| (it.subject.get(), timeline.witnesses(life(it))));
        let mut recorded: BTreeMap<_, _> = recorded.collect();
        require(recorded.len() == self.corpses.len(), || "lists a dead inode twice".into())?;
        for (ino, inode) in survey.inodes.iter().filter(|(_, inode)| inode.life.end != Inode::ALIVE)
        {
            let seen_by = timeline.witnesses(inode.life.clone());
            let agrees = !seen_by.is_empty() && recorded.remove(ino) == Some(seen_by);
            require(agrees, || {
                format!("is wrong about which snapshots hold the dead inode {ino}")
            })?;
        }
        recorded.keys().next().map_or(Ok(()), |ino| Err(format!("takes inode {ino} for dead")))
    }

    /// Cleaning a log can join references that the checkpoint still counts apart. So its graves
    /// need not be those of the logs: they must cover them, and be counted.
    fn compare_references(
        &self,
        survey: &Survey,
        volume: &Volume,
        timeline: &Timeline,
    ) -> Comparison {
        let used_page = |address: U64| {
            let page = volume.layout.allocatable_page(address.get());
            let page = page.filter(|&page| survey.space.owners(page) > 0);
            page.ok_or_else(|| {
                format!("counts a reference to the unused page at {:#x}", address.get())
            })
        };
        let mut surplus = BTreeMap::<Page, i128>::new();
        let mut kept_for = BTreeMap::<Page, Vec<Range<usize>>>::new();
        for share in self.shares {
            *surplus.entry(used_page(share.address)?).or_default() +=
                i128::from(share.extra_references.get());
        }
        for grave in self.graves {
            let (page, seen_by) = (used_page(grave.subject)?, timeline.witnesses(life(grave)));
            require(!seen_by.is_empty(), || {
                format!("keeps {:#x} for no snapshot", page.address().0)
            })?;
            *surplus.entry(page).or_default() -= 1;
            kept_for.entry(page).or_default().push(seen_by);
        }
        let kept_for: BTreeMap<_, _> =
            kept_for.into_iter().map(|(page, ranges)| (page, RangeSet::of(ranges))).collect();
        for (page, life) in &survey.graves {
            let needed = timeline.witnesses(life.clone());
            let is_covered = kept_for.get(page).is_some_and(|kept| kept.covers(&needed));
            require(is_covered, || {
                format!("forgets that a snapshot holds {:#x}", page.address().0)
            })?;
            *surplus.entry(*page).or_default() += 1;
        }
        for page in volume.layout.allocatable().flat_map(|zone| zone.pages.pages()) {
            let owners = survey.space.owners(page);
            let counted = 1 + surplus.get(&page).copied().unwrap_or(0);
            require(owners == 0 || counted == owners.into(), || {
                format!(
                    "counts {counted} owners of the page at {:#x}, not {owners}",
                    page.address().0
                )
            })?;
        }
        Ok(())
    }
}

fn require(condition: bool, otherwise: impl FnOnce() -> String) -> Comparison {
    if condition { Ok(()) } else { Err(otherwise()) }
}

fn life(record: &HeldRecord) -> Range<Epoch> {
    Epoch(record.birth.get())..Epoch(record.death.get())
}

/// The epochs of the snapshots, in order.
struct Timeline(Vec<Epoch>);

impl Timeline {
    /// The positions of the snapshots that see something with this `life`.
    fn witnesses(&self, life: Range<Epoch>) -> Range<usize> {
        let before = |limit| self.0.partition_point(|&epoch| epoch < limit);
        before(life.start)..before(life.end)
    }
}
