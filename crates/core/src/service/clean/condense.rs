//! The fewest entries that bring a new log up to some state of its inode: the *goal*.
//!
//! They never take more lines than the entries that led to that state, even with its attributes.
//! That is what lets a full pool win back the space that a removal took.

use crate::Time;
use crate::format::*;
use crate::inode::{Child, Content, File, Inode, Origin, PageRef};
use crate::log::{Entry, Log, Place, Splice};
use smallvec::SmallVec;
use std::ops::Range;
use zerocopy::little_endian::I64;

pub struct Condenser {
    pub splice: Splice,
    /// That of the entries to come.
    pub epoch: Epoch,
    /// What to add, wrapping, to a segment's number in the old log to get the one that it has now.
    pub renumbering: u32,
    /// What the new log adds up to. Its inline writes have their places in the old one.
    said: Inode,
    key: Key,
}

/// `None` if no entry but one of attributes can hold it.
fn nanos(time: Timestamp) -> Option<I64> {
    Time::from(time).to_nanos().filter(|&nanos| nanos != SAME_TIME).map(I64::new)
}

impl Condenser {
    pub fn new(key: Key, ino: u64, log: &Log) -> Condenser {
        let said = Inode::unborn(0, Log::in_slot(log.slot(ino), 0));
        Condenser { splice: Splice::at_start_of(log), epoch: Epoch(0), renumbering: 0, said, key }
    }

    pub fn said(&self) -> &Inode {
        &self.said
    }

    fn say(&mut self, entry: Entry<'_>) {
        self.repeat(entry, Place::default());
    }

    /// Says again what the old log says at `place`.
    pub fn repeat(&mut self, entry: Entry<'_>, place: Place) {
        let now = Place { segment: place.segment.wrapping_add(self.renumbering), ..place };
        let epoch = self.epoch;
        self.splice.draft.push_from(now, epoch, entry);
        self.said.apply(entry, Origin { key: self.key, epoch, place }, |_, _| {});
    }

    /// For an entry that modifies.
    fn time(&self, goal: &Inode) -> I64 {
        let is_new = self.said.attributes.modified != goal.attributes.modified;
        nanos(goal.attributes.modified).filter(|_| is_new).unwrap_or(SAME_TIME.into())
    }

    pub fn birth(&mut self, goal: &Inode, links: u32) {
        let Attributes { parent_or_device, mode, uid, gid, born, .. } = goal.attributes;
        let links = if goal.names().is_ok() { links.min(2) } else { links }.into();
        let time = nanos(born).unwrap_or_default();
        self.say(Entry::Born(&Born { time, parent_or_device, mode, uid, gid, links }));
    }

    pub fn name(&mut self, goal: &Inode, name: &[u8], child: Option<Child>) {
        let time = self.time(goal);
        match child {
            Some(child) => self.say(Entry::AddName(&child.record(time.get()), name)),
            None => self.say(Entry::RemoveName(&Moment { time }, name)),
        }
    }

    /// Says all of a directory's names, for a caller that will not ask which have been said.
    pub fn all_names(&mut self, goal: &Inode) {
        let Ok(names) = goal.names() else { return };
        names.for_each(|name| {
            self.name(goal, name.text(), Some(name.child));
            if let Content::Directory(said) = &mut self.said.content {
                said.remove(name.text());
            }
        });
    }

    pub fn xattr(&mut self, goal: &Inode, name: &[u8], value: &[u8]) {
        let time = nanos(goal.attributes.changed).unwrap_or(SAME_TIME.into());
        for offset in (0..value.len().max(1)).step_by(MAX_ENTRY_BYTES) {
            let set = SetXattr { time, offset: (offset as u32).into(), name_len: name.len() as u8 };
            let part = &value[offset..value.len().min(offset + MAX_ENTRY_BYTES)];
            self.say(Entry::SetXattr(&set, name, part));
        }
    }

    pub fn inline(&mut self, goal: &Inode, offset: u64, bytes: &[u8], place: Place) {
        let inline = Inline { time: self.time(goal), offset: offset.into() };
        self.repeat(Entry::Inline(&inline, bytes), place);
    }

    fn punch(&mut self, goal: &Inode, pages: Range<u64>) {
        let (first_index, end_index) = (pages.start.into(), pages.end.into());
        let (time, size) = (self.time(goal), goal.attributes.size);
        self.say(Entry::Punch(&Punch { time, size, first_index, end_index }));
    }

    /// Repeats a punch, if it has said anything there that the goal lacks.
    pub fn hole(&mut self, goal: &Inode, pages: Range<u64>) {
        let (Ok(said), Ok(file)) = (self.said.file(), goal.file()) else { return };
        let is_gone = |(index, page): (u64, _)| !has(file, index, &page);
        if said.pages.range(pages.clone()).any(is_gone) || !stale(said, file, &pages).is_empty() {
            self.punch(goal, pages);
        }
    }

    /// Whether [`Condenser::pages`] has anything to say about these few.
    pub fn lags(&self, goal: &Inode, pages: Range<u64>) -> bool {
        let (Ok(said), Ok(file)) = (self.said.file(), goal.file()) else { return false };
        let is_new = |index| file.pages.get(index).is_some_and(|page| !has(said, index, &page));
        pages.clone().any(is_new) || !stale(said, file, &pages).is_empty()
    }

    /// Says the goal's pages in a range, and drops the inline writes there that it has lost.
    pub fn pages(&mut self, goal: &Inode, pages: Range<u64>) {
        let (Ok(said), Ok(file)) = (self.said.file(), goal.file()) else { return };
        let stale = stale(said, file, &pages);
        for &index in stale.iter().filter(|&&index| file.pages.get(index).is_none()) {
            self.punch(goal, index..index + 1);
        }
        let (mut first, mut records) = (0, SmallVec::<[PageRecord; MAX_ENTRY_PAGES]>::new());
        for (index, page) in file.pages.range(pages) {
            if self.said.file().is_ok_and(|said| has(said, index, &page)) && !stale.contains(&index)
            {
                continue;
            } else if first + records.len() as u64 != index || records.len() == MAX_ENTRY_PAGES {
                self.records(goal, std::mem::replace(&mut first, index), &records);
                records.clear();
            }
            records.push(page.record());
        }
        self.records(goal, first, &records);
    }

    fn records(&mut self, goal: &Inode, first: u64, records: &[PageRecord]) {
        if !records.is_empty() {
            let (time, min_size) = (self.time(goal), goal.attributes.size);
            self.say(Entry::Pages(&Pages { time, min_size, first_index: first.into() }, records));
        }
    }

    /// Says what is still missing of the goal's attributes, with these `links`.
    pub fn attributes(&mut self, goal: &Inode, links: u32) {
        let said = self.said.attributes;
        let is_derived = goal.names().is_ok() && links > 0;
        let all = Attributes {
            links: if is_derived { said.links } else { links.into() },
            ..goal.attributes
        };
        let Attributes { size, parent_or_device, links, accessed, modified, changed, .. } = all;
        if all == said {
        } else if all == (Attributes { changed, links, parent_or_device, ..said })
            && let Some(time) = nanos(changed)
        {
            self.say(Entry::Links(&Links { time, parent_or_device, links }));
        } else if all == (Attributes { accessed, ..said })
            && let Some(time) = nanos(accessed)
        {
            self.say(Entry::Accessed(&Moment { time }));
        } else if all == (Attributes { size, modified, changed: modified, ..said })
            && let Some(time) = nanos(modified)
            && (goal.file().is_ok() || size == said.size)
        {
            // Neither removes anything.
            let (first_index, end_index) = (0.into(), 0.into());
            match goal.file() {
                Ok(_) => self.say(Entry::Punch(&Punch { time, size, first_index, end_index })),
                Err(_) => self.say(Entry::RemoveName(&Moment { time }, b".")),
            }
        } else {
            self.say(Entry::Attributes(&all));
        }
    }
}

fn has(file: &File, index: u64, page: &PageRef) -> bool {
    file.pages.get(index).is_some_and(|own| own.record() == page.record())
}

/// The pages in a range on which `said` has inline writes that the goal has lost.
fn stale(said: &File, goal: &File, pages: &Range<u64>) -> SmallVec<[u64; 8]> {
    let mut stale = said.patched(pages.clone());
    stale.retain(|index| said.patches_on(*index).any(|patch| !goal.patches.contains(patch)));
    stale
}
