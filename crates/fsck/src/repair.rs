//! Stores what a survey worked out. This is the only module that decides what to write.
//!
//! A power cut at any point leaves a pool that the next repair takes further:
//!
//! - A mend overwrites only a copy that is already wrong.
//! - The checkpoint goes before anything that it describes changes.
//! - A new log is written to free space, and takes effect with its head, one copy at a time.
//! - A salvaged file loses its old names before it loses the marks of its damage.

use crate::catalog::has_mirror;
use crate::chain::Slot;
use crate::data;
use crate::entry::Entry;
use crate::findings::Mend;
use crate::inode::Inode;
use crate::survey::Survey;
use pmfs_core::format::*;
use pmfs_core::raw::Volume;
use pmfs_core::{Barrier, Result};
use zerocopy::{FromZeros, IntoBytes};

/// The lines for entries in a slot and in a page. Each keeps one more for a link.
const SLOT_ROOM: usize = SLOT_SIZE / LINE_SIZE - 2;
const PAGE_ROOM: usize = PAGE_SIZE / LINE_SIZE - 1;

pub fn apply(volume: &mut Volume, mut survey: Survey) -> Result<()> {
    for mend in &survey.findings.mends {
        match mend {
            Mend::Lines { address, .. } if survey.space.contested.contains(&address.page()) => {}
            Mend::Lines { address, bytes } if volume.is_lost(*address, bytes.len()) => {}
            Mend::Lines { address, bytes } => volume.write(*address, bytes),
            Mend::Data { page, crc } => data::mend(volume, *page, *crc),
        }
    }
    volume.fence(Barrier::Repair)?;

    let mut superblock = volume.superblock;
    if survey.findings.rewrites {
        (superblock.opens, superblock.checkpoint) = (survey.opens.into(), FromZeros::new_zeroed());
        if survey.catalog.groups.values().any(|group| !group.fills_blocks()) {
            superblock.required_features |= feature::SHORT_GROUPS;
        }
    }
    if survey.findings.rewrites || survey.superblock_is_damaged {
        volume.superblock = volume.publish(superblock)?;
    }

    // Other logs may lie in groups, or use epochs, that only the new catalog has.
    if !rewrite_catalog(volume, &mut survey)? {
        return Ok(());
    }
    let mut inodes: Vec<_> = std::mem::take(&mut survey.inodes).into_values().collect();
    inodes.retain(|inode| inode.rewrite);
    let holds_names = |inode: &Inode| inode.log.entries.iter().any(|it| it.kind == kind::ADD_NAME);
    inodes.sort_by_cached_key(|inode| (inode.head.is_some(), !holds_names(inode)));
    for inode in inodes {
        if !rewrite(volume, &mut survey, &inode)? {
            break;
        }
    }
    Ok(())
}

/// Tells whether there was room, like [`rewrite`].
fn rewrite_catalog(volume: &Volume, survey: &mut Survey) -> Result<bool> {
    for group in survey.catalog.groups.values_mut().filter(|group| !has_mirror(**group)) {
        let Some(mirror) = survey.space.take_mirror(volume, group.pages) else { return Ok(false) };
        group.mirror = mirror;
        for page in group.pages.pages() {
            volume.write(group.mirror_of(page).address(), &data::read(volume, page));
        }
        for slot in Slot::all_in(*group) {
            survey.inodes.entry(slot.ino).and_modify(|inode| inode.slot = slot);
        }
    }
    if !survey.catalog.changed && !survey.catalog_inode.rewrite {
        return Ok(true);
    }
    let Inode { slot, generation, head, .. } = survey.catalog_inode;
    let mut inode = Inode { head, ..Inode::new(slot, generation) };
    inode.log.entries = survey.catalog.entries();
    inode.log.segments = std::mem::take(&mut survey.catalog_inode.log.segments);
    rewrite(volume, survey, &inode)
}

/// Replaces the inode's log, or frees its slot. Tells whether there was room.
fn rewrite(volume: &Volume, survey: &mut Survey, inode: &Inode) -> Result<bool> {
    let mut head = Head::new_zeroed();
    if !inode.log.entries.is_empty() {
        let Some((first, lines)) = write_log(volume, survey, inode) else { return Ok(false) };
        volume.fence(Barrier::CleanedLog)?;
        head.generation = inode.generation.into();
        head.version = inode.head.map_or(0, |old| old.version.get().wrapping_add(1)).into();
        (head.first, head.sealed_lines) = (first, (lines as u64).into());
        head.check = head.expected_check(volume.key, inode.slot.ino).into();
    }
    // The mends have made both copies alike, so either can go first.
    for (address, why) in
        inode.slot.addresses.into_iter().zip([Barrier::HeadFirst, Barrier::HeadSecond])
    {
        volume.write(address, head.as_bytes());
        volume.fence(why)?;
    }
    inode.log.pages().for_each(|page| survey.space.release(page));
    Ok(true)
}

/// Writes the entries where the old log is not. Returns where they start, and their lines.
fn write_log(volume: &Volume, survey: &mut Survey, inode: &Inode) -> Option<(NextSegment, usize)> {
    let entries = &inode.log.entries;
    let slot_is_vacant = inode.head.is_none_or(|head| head.first.addresses != [0, 0]);
    let in_slot = slot_is_vacant && entries.iter().map(Entry::lines).sum::<usize>() <= SLOT_ROOM;
    let first = if in_slot {
        NextSegment { identity: survey.new_identity().into(), ..NextSegment::new_zeroed() }
    } else {
        new_segment(volume, survey)?
    };

    let mut pen = Pen::at(first);
    if in_slot {
        pen.starts = inode.slot.addresses.map(|slot| slot + LINE_SIZE);
    }
    let mut lines = 0;
    for entry in entries {
        if pen.line + entry.lines() > PAGE_ROOM {
            let next = new_segment(volume, survey)?;
            pen.write(volume, &Entry::new(entry.epoch, kind::NEXT_SEGMENT, next, &[]));
            (lines, pen) = (lines + pen.line, Pen::at(next));
        }
        pen.write(volume, entry);
    }
    Some((first, lines + pen.line))
}

fn new_segment(volume: &Volume, survey: &mut Survey) -> Option<NextSegment> {
    let addresses = survey.space.take_pair(volume)?.map(|page| page.address().0.into());
    Some(NextSegment { addresses, identity: survey.new_identity().into() })
}

/// Writes entries, each an operation of its own, to both copies of a segment.
struct Pen {
    starts: [Address; 2],
    identity: u64,
    line: usize,
}

impl Pen {
    fn at(segment: NextSegment) -> Pen {
        let starts = segment.addresses.map(|address| Address(address.get()));
        Pen { starts, identity: segment.identity.get(), line: 0 }
    }

    fn write(&mut self, volume: &Volume, entry: &Entry) {
        let header = Header {
            check: 0.into(),
            stamp: Stamp::NONE.0.into(),
            epoch: entry.epoch.0.into(),
            kind: entry.kind,
            flags: flag::FIRST | flag::LAST,
            len: (entry.body.len() as u16).into(),
        };
        let mut lines = [header.as_bytes(), &entry.body].concat();
        lines.resize(entry.lines() * LINE_SIZE, 0);
        let places = self.starts.map(|start| start + self.line * LINE_SIZE);
        let check = entry_check(volume.key, self.identity, places[0], &lines);
        lines[..8].copy_from_slice(&check.to_le_bytes());
        places.into_iter().for_each(|place| volume.write(place, &lines));
        self.line += entry.lines();
    }
}
