//! Finds every entry that validates in a slot's chain of segments, and judges none of them.

use crate::findings::Mend;
use crate::space::is_pair;
use pmfs_core::format::*;
use pmfs_core::raw::Volume;
use std::collections::HashSet;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

/// Where an inode's slot and its mirror lie.
#[derive(Clone, Copy)]
pub struct Slot {
    pub ino: u64,
    pub addresses: [Address; 2],
}

impl Slot {
    pub fn all_in(group: Group) -> impl Iterator<Item = Slot> {
        (0..group.pages.count as usize * PAGE_SIZE).step_by(SLOT_SIZE).map(move |offset| {
            let addresses = group.copies().map(|copy| copy.first.address() + offset);
            Slot { ino: slot_ino(addresses[0]), addresses }
        })
    }

    /// Both copies of the head, valid or not.
    pub fn heads(self, volume: &Volume) -> [Head; 2] {
        self.addresses.map(|address| {
            let mut head = Head::new_zeroed();
            volume.read(address, head.as_mut_bytes());
            head
        })
    }

    /// The valid copy with the highest version; of two alike, the first. A free slot has none.
    pub fn newest(self, heads: [Head; 2], key: Key) -> Option<Head> {
        let valid = heads.into_iter().rev().filter(|head| head.is_valid(key, self.ino));
        valid.max_by_key(|head| head.version)
    }
}

/// An entry that validates in at least one copy.
pub struct Found {
    pub header: Header,
    pub body: Vec<u8>,
    /// Lines before it validate in neither copy.
    pub after_gap: bool,
    /// The segment that it links to, if that is a possible one.
    pub next: Option<Segment>,
    /// What its other copy needs.
    pub mend: Option<Mend>,
}

#[derive(Clone, Copy)]
pub struct Segment {
    pub pages: [Page; 2],
    pub identity: u64,
}

pub struct Walker<'a> {
    volume: &'a Volume,
    copies: [[u8; PAGE_SIZE]; 2],
    /// No segment is read twice, which ends cycles and bounds the work of crossed chains.
    visited: HashSet<(Page, u64)>,
}

impl<'a> Walker<'a> {
    pub fn new(volume: &'a Volume) -> Walker<'a> {
        Walker { volume, copies: [[0; PAGE_SIZE]; 2], visited: HashSet::new() }
    }

    /// The first segment, unless that is the slot, and the entries in order.
    pub fn walk(&mut self, slot: Slot, head: &Head) -> (Option<Segment>, Vec<Found>) {
        let mut found = Vec::new();
        let first = self.enter(&head.first);
        let mut next = first;
        if head.first.addresses == [0, 0] && head.first.identity != 0 {
            let (starts, identity) = (slot.addresses.map(|at| at + LINE_SIZE), head.first.identity);
            next = self.read(starts, SLOT_SIZE - LINE_SIZE, identity.get(), &mut found);
        }
        while let Some(Segment { pages, identity }) = next {
            next = self.read(pages.map(Page::address), PAGE_SIZE, identity, &mut found);
        }
        (first, found)
    }

    fn enter(&mut self, link: &NextSegment) -> Option<Segment> {
        let [first, second] = link.addresses.map(|address| Page::at(address.get()));
        let (pages, identity) = ([first?, second?], link.identity.get());
        let layout = &self.volume.layout;
        let is_new = (is_pair(layout, pages) || layout.spare_pairs().any(|spare| spare == pages))
            && self.visited.insert((pages[0], identity));
        is_new.then_some(Segment { pages, identity })
    }

    /// Adds the entries of one segment to `found`, and returns the segment after it.
    fn read(
        &mut self,
        starts: [Address; 2],
        len: usize,
        identity: u64,
        found: &mut Vec<Found>,
    ) -> Option<Segment> {
        for (copy, start) in self.copies.iter_mut().zip(starts) {
            self.volume.read(start, &mut copy[..len]);
        }
        let (mut offset, mut after_gap) = (0, false);
        while offset < len {
            let valid = |copy: usize| {
                let rest = &self.copies[copy][offset..len];
                Some((copy, entry_at(rest, self.volume.key, identity, starts[0] + offset)?))
            };
            let Some((copy, (header, lines))) = valid(0).or_else(|| valid(1)) else {
                (offset, after_gap) = (offset + LINE_SIZE, true);
                continue;
            };
            let mend = (self.copies[1 - copy][offset..][..lines.len()] != *lines)
                .then(|| Mend::Lines { address: starts[1 - copy] + offset, bytes: lines.to_vec() });
            let body = lines[size_of::<Header>()..][..header.len.get().into()].to_vec();
            offset += lines.len();
            let is_link = header.kind == kind::NEXT_SEGMENT;
            let link = NextSegment::ref_from_bytes(&body).ok().filter(|_| is_link);
            let next = link.and_then(|link| self.enter(link));
            // The last line is kept for a link.
            let misplaced = offset == len && !is_link;
            found.push(Found { header, body, after_gap: after_gap || misplaced, next, mend });
            if is_link {
                return next;
            }
            after_gap = false;
        }
        None
    }
}

/// The entry at the start of `bytes`, if it validates.
fn entry_at(bytes: &[u8], key: Key, identity: u64, place: Address) -> Option<(Header, &[u8])> {
    let (&header, _) = Header::ref_from_prefix(bytes).ok()?;
    let lines = bytes.get(..header.lines() * LINE_SIZE).filter(|_| header.kind != 0)?;
    (header.check == entry_check(key, identity, place, lines)).then_some((header, lines))
}
