//! Writes and reads the checkpoint. It is only ever a shortcut: without it, the logs are read.

use super::Facts;
use crate::format::*;
use crate::log::END_INDEX;
use crate::space::{Allocator, Bitmap, Holdings, Inventory, Load, Shares, SlotSet, Tree};
use crate::volume::Volume;
use std::iter::repeat;
use std::ops::Range;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, IntoBytes};

/// What a page holds after the address of the next.
const PAYLOAD: usize = PAGE_SIZE - 8;

/// Stores the checkpoint, unfenced, if there is room and it would be true. No lane may hold anything.
pub fn write(
    volume: &Volume,
    space: &Allocator,
    retained: &Holdings,
    last_change: impl Fn(Page) -> Epoch,
) -> Option<CheckpointRoot> {
    let opens = volume.latest().superblock.opens.get();
    let free = space.exact_bitmap()?;
    let slots = space.slots();
    let shares = space.shares().all();
    let counts = [
        free.0.len(),
        slots.groups().len(),
        shares.len(),
        retained.iter().map(|(_, holding)| holding.pages.len()).sum(),
        retained.iter().map(|(_, holding)| holding.inodes.len()).sum(),
    ];
    let mut bytes = counts.map(|count| U64::new(count as u64)).as_bytes().to_vec();
    bytes.extend(free.0.iter().flat_map(|word| word.to_le_bytes()));
    for free in slots.groups() {
        let record = GroupRecord {
            address: free.group.pages.first.address().0.into(),
            free_slots: free.bits.into(),
        };
        bytes.extend_from_slice(record.as_bytes());
    }
    for (page, extra) in shares {
        let record =
            ShareRecord { address: page.address().0.into(), extra_references: extra.into() };
        bytes.extend_from_slice(record.as_bytes());
    }
    let pages = retained.iter().flat_map(|(life, holding)| {
        holding.pages.iter().map(move |page| (page.address().0, life.clone()))
    });
    let inodes = retained
        .iter()
        .flat_map(|(life, holding)| holding.inodes.iter().map(move |&ino| (ino, life.clone())));
    for (subject, life) in pages.chain(inodes) {
        let record = HeldRecord {
            subject: subject.into(),
            birth: life.start.0.into(),
            death: life.end.0.into(),
        };
        bytes.extend_from_slice(record.as_bytes());
    }
    let trees = space.quotas().all();
    let trailer = [slots.groups().len(), trees.len()];
    bytes.extend_from_slice(trailer.map(|count| U64::new(count as u64)).as_bytes());
    bytes.extend(slots.groups().flat_map(|free| last_change(free.group.block()).0.to_le_bytes()));
    for Tree { quota, own, .. } in trees {
        let (pages, files) = ((own.pages as u64).into(), (own.files as u64).into());
        bytes.extend_from_slice(LoadRecord { quota: quota.id.into(), pages, files }.as_bytes());
    }

    let needed = bytes.len().div_ceil(PAYLOAD);
    let pages = free.runs(SPARE_PAGES.end..volume.layout.pages).flat_map(Run::pages);
    let pages: Vec<_> = pages.take(needed).collect();
    (pages.len() == needed).then_some(())?;
    for (index, payload) in bytes.chunks(PAYLOAD).enumerate() {
        let mut page = [0; PAGE_SIZE];
        page[..8].copy_from_slice(
            &pages.get(index + 1).map_or(0, |next| next.address().0).to_le_bytes(),
        );
        page[8..][..payload.len()].copy_from_slice(payload);
        volume.write(
            pages[index].address(),
            &page[..(8 + payload.len()).next_multiple_of(LINE_SIZE)],
        );
    }
    let (address, len) = (pages[0].address(), bytes.len() as u64);
    Some(CheckpointRoot {
        address: address.0.into(),
        len: len.into(),
        check: volume.key.check(opens, address, &bytes).into(),
    })
}

/// `None` if there is no checkpoint at `root`, or anything is wrong with it.
pub fn read(volume: &Volume, root: CheckpointRoot, facts: &Facts) -> Option<Inventory> {
    // A lane that has lost count must not resume below the numbers in the logs.
    (0..volume.superblock.lanes.get())
        .try_for_each(|lane| volume.committed_sequence(lane).map(drop))?;
    let (layout, bytes) = (&volume.layout, chain(volume, root)?);
    let (header, mut rest) = CheckpointHeader::ref_from_prefix(&bytes).ok()?;
    let free = array::<U64>(&mut rest, header.free_words)?;
    let groups = array::<GroupRecord>(&mut rest, header.groups)?;
    (free.len() == layout.pages.div_ceil(64) as usize && groups.len() == facts.groups.len())
        .then_some(())?;

    let mut inventory = Inventory::new(
        Bitmap(free.iter().map(|word| word.get()).collect()),
        Shares::new(layout.pages),
    );
    for (record, &group) in groups.iter().zip(&facts.groups) {
        (record.address == group.pages.first.address().0).then_some(())?;
        inventory.slots.add_group(SlotSet { group, bits: record.free_slots.get() });
    }
    let used_page = |address: U64| {
        layout.allocatable_page(address.get()).filter(|&page| !inventory.free.get(page))
    };
    let life =
        |held: &HeldRecord| -> Range<Epoch> { Epoch(held.birth.get())..Epoch(held.death.get()) };
    for share in array::<ShareRecord>(&mut rest, header.shares)? {
        inventory.shares.add(used_page(share.address)?, share.extra_references.get());
    }
    for grave in array::<HeldRecord>(&mut rest, header.graves)? {
        inventory.retained.pages.push((used_page(grave.subject)?, life(grave)));
    }
    let corpses = array::<HeldRecord>(&mut rest, header.corpses)?;
    inventory
        .retained
        .inodes
        .extend(corpses.iter().map(|corpse| (corpse.subject.get(), life(corpse))));

    let (mut epochs, mut loads): (&[U32], &[LoadRecord]) = (&[], &[]);
    if let Ok((trailer, mut rest)) = CheckpointTrailer::ref_from_prefix(rest) {
        (epochs, loads) = (array(&mut rest, trailer.epochs)?, array(&mut rest, trailer.loads)?);
    }
    let epochs = epochs.iter().map(|epoch| Epoch(epoch.get())).chain(repeat(facts.timeline.epoch));
    inventory.last_changes = facts.groups.iter().map(|group| group.block()).zip(epochs).collect();
    for record in loads {
        let count = |number: U64| (number < END_INDEX).then_some(number.get() as i64);
        let load = Load { pages: count(record.pages)?, files: count(record.files)? };
        inventory.loads.insert(record.quota.get(), load);
    }
    Some(Inventory { counts_retired: true, ..inventory })
}

fn array<'a, T: FromBytes + zerocopy::Immutable + zerocopy::KnownLayout>(
    bytes: &mut &'a [u8],
    count: U64,
) -> Option<&'a [T]> {
    let (array, rest) =
        <[T]>::ref_from_prefix_with_elems(bytes, count.get().try_into().ok()?).ok()?;
    *bytes = rest;
    Some(array)
}

fn chain(volume: &Volume, root: CheckpointRoot) -> Option<Vec<u8>> {
    let (mut bytes, mut next, mut last) = (Vec::new(), root.address.get(), None);
    while root.len > bytes.len() as u64 {
        // Its pages ascend, which also rules out a cycle.
        let page =
            volume.layout.allocatable_page(next).filter(|&page| last.replace(page) < Some(page))?;
        let mut contents = [0; PAGE_SIZE];
        volume.read(page.address(), &mut contents);
        let (link, payload) = contents.split_first_chunk()?;
        next = u64::from_le_bytes(*link);
        bytes.extend_from_slice(
            &payload[..(root.len.get() - bytes.len() as u64).min(PAYLOAD as u64) as usize],
        );
    }
    let check =
        volume.key.check(volume.superblock.opens.get(), Address(root.address.get()), &bytes);
    (!bytes.is_empty() && root.check == check).then_some(bytes)
}
