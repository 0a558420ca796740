//! Replaces some segments of a live log with new ones.
//!
//! ```text
//! head ─► front ─► replaced ─► replaced ─► rest
//!           ╰────► new ─────────────────────╯
//! ```
//!
//! The new segments are made durable first. Then one line switches to them, a copy at a time: the
//! link at the end of the front, or the head if there is no front. Both chains say the same, so a
//! cut may leave either.

use super::draft::Drafted;
use super::*;
use crate::error::Result;
use crate::media::Barrier;
use smallvec::SmallVec;
use std::collections::HashMap;

/// What one segment holds.
#[derive(Default)]
pub struct Listing {
    pub entries: Draft,
    /// With the link's.
    lines: u32,
    link: Option<Header>,
}

/// A replacement in the making. After one has been carried out, it goes on with the next.
pub struct Splice {
    /// What is to take the place of the replaced segments.
    pub draft: Draft,
    /// The link that ends the front, and the front's lines.
    front: Option<(Place, u32)>,
    pub rest: Rest,
}

/// Where the replaced segments end.
#[derive(Clone, Copy)]
pub struct Rest {
    /// The number of the first segment that stays.
    pub segment: u32,
    lines_before: u32,
    /// The link that leads there; `None` at the end of the log.
    link: Option<Header>,
}

/// What a splice has changed.
pub struct Spliced {
    /// Nothing leads to these any more.
    pub freed: Vec<Segment>,
    inline_writes: HashMap<Place, Place>,
    /// The number that the rest's first segment had, and the one that it has.
    rest: [u32; 2],
}

impl Spliced {
    /// Where the inline write is that was at `place`.
    pub fn follow(&self, place: Place) -> Place {
        match place.segment.checked_sub(self.rest[0]) {
            Some(within_rest) => Place { segment: self.rest[1] + within_rest, ..place },
            None => self.inline_writes.get(&place).copied().unwrap_or(place),
        }
    }
}

impl Log {
    /// Reads a segment up to its link, or to the end that this log knows.
    pub fn list(&self, volume: &Volume, ino: u64, segment: u32) -> Result<Listing, Damage> {
        let (first, capacity) = if segment == 0 { (1, SLOT_LINES) } else { (0, PAGE_LINES) };
        let mut place = Place { segment, line: first };
        let (starts, identity) = self.locate(ino, Place { segment, line: 0 });
        let bytes = &mut [0; PAGE_SIZE][..usize::from(capacity) * LINE_SIZE];
        volume.read(starts[0], bytes);
        let (mut entries, mut link, mut copy) = (SmallVec::with_capacity(capacity.into()), None, 0);
        let mut has_switched = false;
        while link.is_none() && place != self.tail() {
            let offset = usize::from(place.line) * LINE_SIZE;
            let lines = entry::validate(&bytes[offset..], volume.key, identity, starts[0] + offset);
            let Some((&header, body)) = lines.and_then(entry::split) else {
                if std::mem::replace(&mut has_switched, true) {
                    return Err(Damage("part of its log is lost in both copies"));
                }
                copy = 1 - copy;
                volume.read(starts[copy] + offset, &mut bytes[offset..]);
                continue;
            };
            let (first_line, lines) = (place.line.into(), header.lines() as u8);
            match Entry::decode(header.kind, body) {
                Some(_) => entries.push(Drafted { target: 0, first_line, lines, place }),
                None => link = Some(header),
            }
            place.line += lines;
            has_switched = false;
        }
        let entries = Draft::of_listed(bytes, entries);
        Ok(Listing { entries, lines: (place.line - first).into(), link })
    }
}

impl Splice {
    /// It replaces nothing yet.
    pub fn at_start_of(log: &Log) -> Splice {
        let rest = Rest { segment: *log.numbers().start(), lines_before: 0, link: None };
        Splice { draft: Draft::default(), front: None, rest }
    }

    /// Has it replace the next segment too.
    pub fn cover(&mut self, listing: &Listing) {
        let Rest { segment, lines_before, .. } = self.rest;
        let lines_before = lines_before.saturating_add(listing.lines);
        self.rest = Rest { segment: segment + 1, lines_before, link: listing.link };
    }

    /// Has it replace all that is left of `log`.
    pub fn cover_all(&mut self, log: &Log) {
        self.rest = Rest { segment: log.numbers().end() + 1, lines_before: log.lines, link: None };
    }

    pub fn has_front(&self) -> bool {
        self.front.is_some()
    }

    /// How many segments in pages it replaces.
    pub fn replaced(&self) -> usize {
        self.rest.segment as usize - 1 - self.kept()
    }

    fn kept(&self) -> usize {
        self.front.map_or(0, |(link, _)| link.segment as usize)
    }

    /// Whether the new part can start in the slot, which the old log must not be using.
    pub fn may_use_slot(&self, volume: &Volume, ino: u64, log: &Log) -> bool {
        let is_lost = |copy| volume.is_lost(copy, SLOT_SIZE);
        let is_sound = !log.slot(ino).addresses().into_iter().any(is_lost);
        !self.has_front() && !log.starts_in_slot() && is_sound
    }

    /// How many segments in pages the draft takes.
    pub fn needed(&self, in_slot: bool) -> usize {
        let mut room = if in_slot { SLOT_ROOM } else { PAGE_ROOM } as u8;
        let spills = self.draft.entries.iter().filter(|entry| take_room(&mut room, entry.lines));
        usize::from(!in_slot) + spills.count()
    }

    /// Carries it out in the `spare` segments, after the slot if that is given an identity.
    ///
    /// If it `goes_on`, the last new segment is replaced again by the next splice, and its entries
    /// stay in the draft. So pieces leave no half-empty segments between them.
    pub fn run(
        &mut self,
        volume: &Volume,
        (ino, generation): (u64, u64),
        log: &mut Log,
        (slot_identity, spare): (Option<u64>, &[Segment]),
        goes_on: bool,
    ) -> Result<Spliced> {
        let (mut spare, kept) = (spare.iter().copied(), self.kept() as u32);
        let mut next = || spare.next().expect("the draft's segments have been counted");
        let mut new = match slot_identity {
            Some(identity) => Log::in_slot(log.slot(ino), identity),
            None => Log::in_page(log.slot(ino), next()),
        };
        let movable = Heading { flags: Heading::ALONE.flags | flag::MOVABLE, ..Heading::ALONE };
        let link_heading = if goes_on { movable } else { Heading::ALONE };
        let lines_of_front = self.front.map_or(0, |(_, lines)| lines);
        let (mut next_front, mut carried) = (self.front, 0);
        let mut inline_writes = HashMap::new();
        for index in 0..self.draft.len() {
            let drafted = self.draft.drafted(index);
            if drafted.lines > new.room() {
                let link = Place { segment: kept + new.tail().segment, ..new.tail() };
                new.link(volume, ino, next(), link_heading);
                (next_front, carried) = (Some((link, lines_of_front + new.lines)), index);
            }
            let place = new.append_here(volume, ino, self.draft.lines_mut(drafted), Heading::ALONE);
            if volume.media.losses() > 0 {
                new.fail_if_lost(volume, ino, place, drafted.lines.into());
            }
            let place = Place { segment: kept + place.segment, ..place };
            self.draft.set_place(index, place);
            if let Entry::Inline(..) = self.draft.entry(index) {
                inline_writes.insert(drafted.place, place);
            }
        }
        // The next splice, or recovery, may take back what lies in the last segment.
        let is_whole = self.rest.link.is_none();
        let lasting = if is_whole { new.lines } else { next_front.map_or(0, |(_, lines)| lines) };
        let head = Head { sealed_lines: u64::from(lasting).into(), ..new.head(generation) };
        let replaced = self.kept()..self.rest.segment as usize - 1;
        let added = new.segments.len();
        if let Some(Header { stamp, flags, .. }) = self.rest.link {
            // The rest may start within an operation, which this link then starts.
            let flags = flags & !flag::MOVABLE | flag::FIRST;
            let heading = Heading { stamp: Stamp(stamp.get()), epoch: None, flags };
            new.link(volume, ino, log.segments[replaced.end], heading);
        }
        volume.fence(Barrier::CleanedLog)?;

        match self.front {
            Some((link, _)) => log.replace_link(volume, ino, link, new.segments[0], movable)?,
            None => {
                replace_heads(volume, &[(log.slot(ino), head)])?;
                log.slot_identity = new.slot_identity;
            }
        }
        let freed = log.segments.splice(replaced, new.segments[..added].iter().copied()).collect();
        let lines_before = lines_of_front.saturating_add(new.lines);
        log.lines = (log.lines - self.rest.lines_before).saturating_add(lines_before);
        log.sealed = is_whole && !self.has_front();
        if is_whole {
            log.end = new.end;
        }
        let rest = [self.rest.segment, kept + added as u32 + 1];
        (self.front, self.rest) =
            (next_front, Rest { segment: rest[1], lines_before, ..self.rest });
        let written = std::mem::take(&mut self.draft);
        for (place, epoch, entry) in written.iter_from(carried) {
            self.draft.push_from(place, epoch, entry);
        }
        Ok(Spliced { freed, inline_writes, rest })
    }
}

impl Log {
    /// The first copy goes last, since readers prefer it.
    fn replace_link(
        &self,
        volume: &Volume,
        ino: u64,
        place: Place,
        next: Segment,
        heading: Heading,
    ) -> Result<()> {
        let ([first, second], identity) = self.locate(ino, place);
        let mut line = link_to(next);
        heading.sign(&mut line, volume.key, identity, first);
        volume.replace_lines(&[JournalLine::new([second, first], line)])
    }
}
