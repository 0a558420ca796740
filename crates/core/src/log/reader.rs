//! Reads a log back, one whole operation at a time. It writes nothing.

use super::entry::{self, Entry};
use super::{Log, Place, Segment, Slot};
use crate::format::*;
use crate::media::Barrier;
use crate::volume::{Repaired, Volume};
use std::ops::ControlFlow;
use zerocopy::FromBytes;

/// Why a log cannot be trusted.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Damage(pub &'static str);

const IMPOSSIBLE: Damage = Damage("its log holds an impossible entry");
const GAP: Damage = Damage("part of its log is lost in both copies");

/// Lines that should be rewritten.
#[derive(Debug)]
pub struct Repair {
    pub address: Address,
    pub lines: Vec<u8>,
}

/// Rewrites damaged copies of an inode's log. The caller keeps the log from moving.
pub fn repair(volume: &Volume, ino: u64, repairs: &[Repair]) {
    let is_mendable = |repair: &&Repair| !volume.is_lost(repair.address, repair.lines.len());
    let mendable: Vec<_> = repairs.iter().filter(is_mendable).collect();
    if mendable.is_empty() || !volume.may_write() {
        return;
    }
    mendable.iter().for_each(|repair| volume.write(repair.address, &repair.lines));
    if volume.fence(Barrier::Repair).is_ok() {
        for repair in mendable {
            volume.note_repair(
                Repaired::Metadata,
                repair.address,
                format_args!("the log of inode {ino}"),
            );
        }
    }
}

/// Decides which whole operations count. The default accepts them all.
#[derive(Clone, Default)]
pub struct Commits {
    /// For each lane, the sequence number up to which its operations have finished.
    pub finished: Vec<u64>,
    /// Operations whose entries reached the medium without their data.
    pub torn: Vec<Stamp>,
}

impl Commits {
    #[inline]
    pub fn is_finished(&self, stamp: Stamp) -> bool {
        self.finished
            .get(stamp.lane() as usize)
            .is_none_or(|&finished| stamp.sequence() <= finished)
    }

    #[inline]
    fn accepts(&self, stamp: Stamp, flags: u8) -> bool {
        self.is_finished(stamp) || flags & flag::PENDING == 0 && !self.torn.contains(&stamp)
    }

    /// Whether an operation that was in flight at the crash could have this stamp.
    fn could_be_in_flight(&self, stamp: Stamp) -> bool {
        !self.is_finished(stamp)
            && stamp.sequence() - self.finished[stamp.lane() as usize] < 1 << 32
    }
}

/// An entry of an accepted operation.
pub struct Logged<'a> {
    pub entry: Entry<'a>,
    pub stamp: Stamp,
    pub epoch: Epoch,
    pub place: Place,
}

/// What lies past the end of a log after a crash.
#[derive(Default)]
pub struct Debris {
    /// The operation that did not make it.
    pub rejected: Option<Stamp>,
    /// Lines that could validate, now or after another torn write.
    pub erase: Vec<Address>,
}

pub struct Reader<'a> {
    volume: &'a Volume,
    commits: &'a Commits,
    /// Both copies of the segment being read, and whether they are equal.
    copies: Box<[[u8; PAGE_SIZE]; 2]>,
    alike: bool,
    /// The log up to the last entry read, accepted or not.
    seen: Log,
    /// The operation being read, and the entries that it has so far.
    open: Option<Stamp>,
    held_lines: Vec<u8>,
    held_places: Vec<Place>,
    /// What the accepted part of the last log needs: its damaged copies, and its head's.
    pub repairs: Vec<Repair>,
    /// The accepted entries of its last operation, if that is not known to have finished.
    pub unfinished: Vec<Repair>,
    /// Both copies of its links that the cleaner may have been replacing.
    pub movable: Vec<Address>,
}

impl<'a> Reader<'a> {
    pub fn new(volume: &'a Volume, commits: &'a Commits) -> Reader<'a> {
        Reader {
            volume,
            commits,
            copies: Box::new([[0; PAGE_SIZE]; 2]),
            alike: true,
            seen: Log::in_slot(Slot { ino: 0, mirror_page: Page(0) }, 0),
            open: None,
            held_lines: Vec::new(),
            held_places: Vec::new(),
            repairs: Vec::new(),
            unfinished: Vec::new(),
            movable: Vec::new(),
        }
    }

    /// Loads a slot, and returns its head unless it is free.
    pub fn head(&mut self, slot: Slot) -> Option<Head> {
        self.repairs.clear();
        self.load(slot.addresses(), SLOT_SIZE);
        let copies = self.head_copies();
        let head = slot.choose(self.volume.key, copies.each_ref())?;
        if !self.alike {
            let wrong = slot.addresses().into_iter().zip(copies).filter(|(_, copy)| *copy != head);
            let lines = zerocopy::IntoBytes::as_bytes(&head);
            self.repairs
                .extend(wrong.map(|(address, _)| Repair { address, lines: lines.to_vec() }));
        }
        Some(head)
    }

    /// Both copies of the head that was just loaded, valid or not.
    pub fn head_copies(&self) -> [Head; 2] {
        self.copies
            .each_ref()
            .map(|copy| Head::read_from_prefix(copy).expect("a slot holds a head").0)
    }

    fn load(&mut self, addresses: [Address; 2], len: usize) {
        let [first, second] = &mut *self.copies;
        self.volume.read(addresses[0], &mut first[..len]);
        self.volume.read(addresses[1], &mut second[..len]);
        self.alike = first[..len] == second[..len];
    }

    fn segment(&self, next: &NextSegment) -> Result<Segment, Damage> {
        let layout = &self.volume.layout;
        let is_possible = |pair| layout.is_pair(pair) || layout.spare_pairs().any(|it| it == pair);
        match next.addresses.map(|address| Page::at(address.get())) {
            [Some(first), Some(second)] if is_possible([first, second]) => {
                Ok(Segment { pages: [first, second], identity: next.identity.get() })
            }
            _ => Err(IMPOSSIBLE),
        }
    }

    /// The copy that holds a valid entry at `line` of the current segment, and that entry.
    #[inline]
    fn valid_entry(&self, ino: u64, line: u8) -> Option<(usize, &[u8])> {
        let ([address, _], identity) = self.seen.locate(ino, Place { line, ..self.seen.tail() });
        let rest = usize::from(line) * LINE_SIZE..usize::from(self.seen.capacity()) * LINE_SIZE;
        let copies = self.copies[..if self.alike { 1 } else { 2 }].iter().enumerate();
        copies.into_iter().find_map(|(copy, bytes)| {
            Some((copy, entry::validate(&bytes[rest.clone()], self.volume.key, identity, address)?))
        })
    }

    /// Shows `visit` each entry of the accepted operations in the log of the head that
    /// [`Reader::head`] just returned. Gives that log, or `None` if `visit` stopped early.
    pub fn replay(
        &mut self,
        slot: Slot,
        head: &Head,
        mut visit: impl FnMut(Logged<'_>) -> Result<ControlFlow<()>, Damage>,
    ) -> Result<Option<Log>, Damage> {
        self.start(slot, head)?;
        // The end of the last accepted operation.
        let (mut end, mut lines, mut repairs) = (self.seen.tail(), 0, self.repairs.len());
        while let Some((copy, entry)) = self.valid_entry(slot.ino, self.seen.end) {
            let (place, len) = (self.seen.tail(), entry.len());
            let bytes =
                usize::from(place.line) * LINE_SIZE..usize::from(place.line) * LINE_SIZE + len;
            if !self.alike && self.copies[1 - copy][bytes.clone()] != *entry {
                let address = self.seen.locate(slot.ino, place).0[1 - copy];
                self.repairs.push(Repair { address, lines: entry.to_vec() });
            }
            let entry = &self.copies[copy][bytes];
            let (&header, body) = entry::split(entry).ok_or(IMPOSSIBLE)?;
            let stamp = Stamp(header.stamp.get());
            if self.open.replace(stamp) != (header.flags & flag::FIRST == 0).then_some(stamp) {
                return Err(GAP);
            }
            self.seen.end += header.lines() as u8;
            self.seen.lines = self.seen.lines.saturating_add(header.lines() as u32);

            let (is_link, is_last) =
                (header.kind == kind::NEXT_SEGMENT, header.flags & flag::LAST != 0);
            let alone = is_last
                && !is_link
                && self.held_places.is_empty()
                && self.commits.is_finished(stamp);
            if !is_link && self.seen.end == self.seen.capacity() {
                return Err(IMPOSSIBLE);
            } else if !alone {
                self.held_lines.extend_from_slice(entry);
                self.held_places.push(place);
            } else if show(self.volume, entry, place, &mut visit)?.is_break() {
                return Ok(None);
            }
            if is_link {
                if header.flags & flag::MOVABLE != 0 {
                    self.movable.extend(self.seen.locate(slot.ino, place).0);
                }
                let next =
                    self.segment(NextSegment::ref_from_bytes(body).map_err(|_| IMPOSSIBLE)?)?;
                self.follow(next)?;
            }
            if !is_last {
                continue;
            } else if !self.commits.accepts(stamp, header.flags) {
                break;
            } else if self.accept_held(slot.ino, stamp, &mut visit)?.is_break() {
                return Ok(None);
            }
            (end, lines, repairs) = (self.seen.tail(), self.seen.lines, self.repairs.len());
        }
        if head.sealed_lines > u64::from(lines) {
            return Err(GAP);
        }
        self.repairs.truncate(repairs);
        let mut log = Log {
            end: end.line,
            lines,
            sealed: head.sealed_lines == u64::from(lines),
            ..self.seen.clone()
        };
        log.segments.truncate(end.segment as usize);
        Ok(Some(log))
    }

    fn start(&mut self, slot: Slot, head: &Head) -> Result<(), Damage> {
        self.open = None;
        self.held_lines.clear();
        self.held_places.clear();
        self.unfinished.clear();
        self.movable.clear();
        if head.first.addresses == [0, 0] && head.first.identity != 0 {
            self.seen = Log::in_slot(slot, head.first.identity.get());
            return Ok(());
        }
        self.seen = Log::in_slot(slot, 0);
        self.follow(self.segment(&head.first)?)
    }

    fn follow(&mut self, next: Segment) -> Result<(), Damage> {
        // Once in a cycle, a chain meets the segment that is half as far along.
        if self.seen.segments.get(self.seen.segments.len() / 2) == Some(&next) {
            return Err(Damage("its log runs in a circle"));
        }
        self.seen.segments.push(next);
        self.seen.end = 0;
        self.load(next.pages.map(Page::address), PAGE_SIZE);
        Ok(())
    }

    #[inline]
    fn accept_held(
        &mut self,
        ino: u64,
        stamp: Stamp,
        visit: &mut impl FnMut(Logged<'_>) -> Result<ControlFlow<()>, Damage>,
    ) -> Result<ControlFlow<()>, Damage> {
        self.open = None;
        self.unfinished.clear();
        let mut rest = &self.held_lines[..];
        for place in self.held_places.drain(..) {
            let (header, _) = entry::split(rest).ok_or(IMPOSSIBLE)?;
            let entry;
            (entry, rest) = rest.split_at(header.lines() * LINE_SIZE);
            if !self.commits.is_finished(stamp) {
                let copies = self.seen.locate(ino, place).0;
                self.unfinished
                    .extend(copies.map(|address| Repair { address, lines: entry.to_vec() }));
            }
            if header.kind != kind::NEXT_SEGMENT
                && show(self.volume, entry, place, visit)?.is_break()
            {
                return Ok(ControlFlow::Break(()));
            }
        }
        self.held_lines.clear();
        Ok(ControlFlow::Continue(()))
    }

    /// Looks past the end of the `log` that was just replayed. Only the remains of one unfinished
    /// operation may lie there; anything else shows that the end is really a hole.
    pub fn debris(&mut self, ino: u64, log: &Log) -> Result<Debris, Damage> {
        let mut rejected = self.open;
        for line in self.seen.end..self.seen.capacity() {
            if let Some((header, _)) =
                self.valid_entry(ino, line).and_then(|(_, entry)| entry::split(entry))
            {
                let stamp = Stamp(header.stamp.get());
                if *rejected.get_or_insert(stamp) != stamp || header.flags & flag::FIRST != 0 {
                    return Err(GAP);
                }
            }
        }
        if rejected.is_some_and(|stamp| self.commits.is_finished(stamp)) {
            return Err(GAP);
        }
        // Later segments are never linked again, so only the log's last one needs erasing.
        if self.seen.segments.len() != log.segments.len() {
            let starts = log.locate(ino, Place { line: 0, ..log.tail() }).0;
            self.load(starts, usize::from(log.capacity()) * LINE_SIZE);
        }
        let mut erase = Vec::new();
        for line in log.end..log.capacity() {
            let is_suspect = |copy: &[u8; PAGE_SIZE]| {
                Header::ref_from_prefix(&copy[usize::from(line) * LINE_SIZE..]).is_ok_and(
                    |(header, _)| {
                        let stamp = Stamp(header.stamp.get());
                        // A killed recovery's erasure may be only in the cache.
                        let erased = header.check == u64::from_le_bytes([ERASED_BYTE; 8]);
                        erased || Some(stamp) == rejected || self.commits.could_be_in_flight(stamp)
                    },
                )
            };
            if self.copies.iter().any(is_suspect) {
                erase.extend(log.locate(ino, Place { line, ..log.tail() }).0);
            }
        }
        Ok(Debris { rejected, erase })
    }
}

#[inline]
fn show(
    volume: &Volume,
    lines: &[u8],
    place: Place,
    visit: &mut impl FnMut(Logged<'_>) -> Result<ControlFlow<()>, Damage>,
) -> Result<ControlFlow<()>, Damage> {
    let (header, body) = entry::split(lines).ok_or(IMPOSSIBLE)?;
    let epoch = Epoch(header.epoch.get());
    let entry = Entry::decode(header.kind, body).filter(|entry| entry.is_possible(&volume.layout));
    match entry {
        Some(entry) if epoch <= Epoch::LAST => {
            visit(Logged { entry, stamp: Stamp(header.stamp.get()), epoch, place })
        }
        _ => Err(IMPOSSIBLE),
    }
}
