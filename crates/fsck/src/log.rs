//! The commit rules: which of the entries found in a log count.
//!
//! A sound log is a row of whole operations. After them may come the remains of one more, which
//! its lane does not know to have finished. Anything else is damage, and then every entry that
//! validates is kept for salvage.

use crate::chain::{Found, Segment, Slot, Walker};
use crate::entry::{Change, Entry, page_of};
use crate::findings::Mend;
use crate::{data, lanes::Lanes};
use pmfs_core::format::*;
use pmfs_core::raw::Volume;

#[derive(Default)]
pub struct Log {
    pub entries: Vec<Entry>,
    pub segments: Vec<Segment>,
    /// For the entries of finished operations that have only one whole copy.
    pub mends: Vec<Mend>,
    /// The same for links that the cleaner may have been replacing when the pool crashed.
    relinks: Vec<Mend>,
    /// Entries are missing, or the chain is impossible.
    pub broken: bool,
    /// The last operation, if it is whole but may have been cut short of its fence.
    pub unfinished: Option<Unfinished>,
}

pub struct Unfinished {
    pub stamp: Stamp,
    /// How many entries, segments and mends the log has without it.
    pub entries: usize,
    segments: usize,
    mends: usize,
}

impl Log {
    pub fn read(walker: &mut Walker<'_>, lanes: &mut Lanes, slot: Slot, head: &Head) -> Log {
        let (first, mut found) = walker.walk(slot, head);
        let mut log = Log { segments: Vec::from_iter(first), ..Log::default() };
        let in_slot = head.first.addresses == [0, 0] && head.first.identity != 0;
        log.broken = first.is_none() && !in_slot;
        for entry in &found {
            log.broken |= !lanes.see(stamp(entry));
        }

        let accepted = accepted_entries(&found, lanes);
        let lines: usize = found[..accepted].iter().map(|entry| entry.header.lines()).sum();
        log.broken |= head.sealed_lines > lines as u64 || !is_debris(&found[accepted..], lanes);
        if log.broken {
            found.retain(|entry| is_committed(entry, lanes));
        } else {
            found.truncate(accepted);
        }
        for entry in found {
            log.push(entry, lanes);
        }
        log
    }

    fn push(&mut self, found: Found, lanes: &Lanes) {
        if found.header.flags & flag::FIRST != 0 {
            let (entries, segments, mends) =
                (self.entries.len(), self.segments.len(), self.mends.len());
            let unfinished = Unfinished { stamp: stamp(&found), entries, segments, mends };
            self.unfinished = (!lanes.is_finished(unfinished.stamp)).then_some(unfinished);
        }
        let Found { header, body, next, mend, .. } = found;
        let is_movable = header.kind == kind::NEXT_SEGMENT && header.flags & flag::MOVABLE != 0;
        if is_movable && !lanes.are_closed() { &mut self.relinks } else { &mut self.mends }
            .extend(mend);
        self.segments.extend(next);
        if header.kind == kind::NEXT_SEGMENT {
            self.broken |= next.is_none();
        } else {
            self.entries.push(Entry { epoch: Epoch(header.epoch.get()), kind: header.kind, body });
        }
    }

    /// Once every log has been read: drops the last operation if its entries reached the medium
    /// without its data. Returns the mends that a crash accounts for.
    pub fn settle(&mut self, volume: &Volume, lanes: &Lanes) -> Vec<Mend> {
        let mut mends = self.settle_last_operation(volume, lanes);
        mends.append(&mut self.relinks);
        mends
    }

    fn settle_last_operation(&mut self, volume: &Volume, lanes: &Lanes) -> Vec<Mend> {
        // A lane starts an operation only after the fence of the one before.
        self.unfinished.take_if(|last| !lanes.is_newest(last.stamp));
        let Some(last) = &self.unfinished else { return Vec::new() };
        let mends = self.mends.split_off(last.mends);
        if self.entries[last.entries..].iter().all(|entry| has_its_data(volume, entry)) {
            return mends;
        }
        self.entries.truncate(last.entries);
        self.segments.truncate(last.segments);
        self.unfinished = None;
        Vec::new()
    }

    /// Every page that an entry names, whether or not a later one replaces it.
    pub fn recorded_pages(&self) -> impl Iterator<Item = Page> {
        let records = self.entries.iter().flat_map(|entry| match entry.change() {
            Some(Change::Pages(_, records)) => records,
            _ => &[],
        });
        records.map(|record| page_of(record).0)
    }

    pub fn recorded_bytes(&self) -> usize {
        self.recorded_pages().count() * PAGE_SIZE
    }

    pub fn pages(&self) -> impl Iterator<Item = Page> {
        self.segments.iter().flat_map(|segment| segment.pages)
    }
}

fn stamp(entry: &Found) -> Stamp {
    Stamp(entry.header.stamp.get())
}

fn is_committed(entry: &Found, lanes: &Lanes) -> bool {
    entry.header.flags & flag::PENDING == 0 || lanes.is_finished(stamp(entry))
}

/// How many entries the whole, committed operations at the front of `found` have.
fn accepted_entries(found: &[Found], lanes: &Lanes) -> usize {
    let mut accepted = 0;
    for (index, entry) in found.iter().enumerate() {
        let starts = entry.header.flags & flag::FIRST != 0;
        if entry.after_gap
            || starts != (index == accepted)
            || stamp(entry) != stamp(&found[accepted])
        {
            break;
        } else if entry.header.flags & flag::LAST != 0 {
            if !is_committed(entry, lanes) {
                break;
            }
            accepted = index + 1;
        }
    }
    accepted
}

/// Whether one unfinished operation accounts for all of `rest`.
fn is_debris(rest: &[Found], lanes: &Lanes) -> bool {
    rest.iter().enumerate().all(|(index, entry)| {
        let is_at_the_end = index == 0 && !entry.after_gap;
        stamp(entry) == stamp(&rest[0])
            && !lanes.is_finished(stamp(entry))
            && is_at_the_end == (entry.header.flags & flag::FIRST != 0)
            && (entry.header.kind != kind::NEXT_SEGMENT || entry.next.is_some())
    })
}

fn has_its_data(volume: &Volume, entry: &Entry) -> bool {
    let change = entry.change().filter(|change| change.is_possible(&volume.layout));
    let Some(Change::Pages(_, records)) = change else { return true };
    records.iter().all(|record| match page_of(record) {
        (page, page_state::WRITTEN) => data::recover(volume, page, record.crc.get()).is_some(),
        _ => true,
    })
}
