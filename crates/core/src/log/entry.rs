//! An entry's body as a Rust value, and the boundary at which bytes from the pool are checked.

use crate::format::*;
use crate::limits::{MAX_FILE_SIZE, MAX_NAME, MAX_XATTR_VALUE};
use crate::volume::Layout;
use crate::{Kind, Time};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// One past the last page of the largest file.
pub const END_INDEX: u64 = MAX_FILE_SIZE / PAGE_SIZE as u64;

/// A change to one inode. See the structs of the same names for their meaning.
#[derive(Clone, Copy, Debug)]
pub enum Entry<'a> {
    Born(&'a Born),
    Attributes(&'a Attributes),
    Links(&'a Links),
    Accessed(&'a Moment),
    Pages(&'a Pages, &'a [PageRecord]),
    Inline(&'a Inline, &'a [u8]),
    Punch(&'a Punch),
    AddName(&'a AddName, &'a [u8]),
    RemoveName(&'a Moment, &'a [u8]),
    /// The name, then part of the value.
    SetXattr(&'a SetXattr, &'a [u8], &'a [u8]),
    RemoveXattr(&'a Moment, &'a [u8]),
}

/// The header of the entry that `lines` starts with, and its body.
#[inline]
pub fn split(lines: &[u8]) -> Option<(&Header, &[u8])> {
    let (header, rest) = Header::ref_from_prefix(lines).ok()?;
    Some((header, rest.get(..header.len.get().into())?))
}

/// The lines of the entry that `bytes` starts with, if its check is right for that place.
#[inline]
pub fn validate(bytes: &[u8], key: Key, identity: u64, place: Address) -> Option<&[u8]> {
    let (header, _) = split(bytes)?;
    let lines = &bytes[..header.lines() * LINE_SIZE];
    (header.kind != 0 && header.check == entry_check(key, identity, place, lines)).then_some(lines)
}

impl<'a> Entry<'a> {
    /// The entry that `lines` starts with, unless that is a link to the next segment.
    #[inline(always)]
    pub fn from_lines(lines: &'a [u8]) -> Option<Entry<'a>> {
        let (header, body) = split(lines)?;
        Entry::decode(header.kind, body)
    }

    #[inline(always)]
    pub fn decode(kind: u8, body: &'a [u8]) -> Option<Entry<'a>> {
        fn whole<T: FromBytes + KnownLayout + Immutable + ?Sized>(body: &[u8]) -> Option<&T> {
            T::ref_from_bytes(body).ok()
        }
        fn front<T: FromBytes + KnownLayout + Immutable>(body: &[u8]) -> Option<(&T, &[u8])> {
            T::ref_from_prefix(body).ok()
        }
        match kind {
            kind::BORN => whole(body).map(Entry::Born),
            kind::ATTRIBUTES => whole(body).map(Entry::Attributes),
            kind::LINKS => whole(body).map(Entry::Links),
            kind::ACCESSED => whole(body).map(Entry::Accessed),
            kind::PAGES => {
                front(body).and_then(|(pages, tail)| Some(Entry::Pages(pages, whole(tail)?)))
            }
            kind::INLINE => front(body).map(|(inline, bytes)| Entry::Inline(inline, bytes)),
            kind::PUNCH => whole(body).map(Entry::Punch),
            kind::ADD_NAME => front(body).map(|(add, name)| Entry::AddName(add, name)),
            kind::REMOVE_NAME => front(body).map(|(moment, name)| Entry::RemoveName(moment, name)),
            kind::SET_XATTR => {
                let (set, tail) = front::<SetXattr>(body)?;
                let (name, part) = tail.split_at_checked(set.name_len.into())?;
                Some(Entry::SetXattr(set, name, part))
            }
            kind::REMOVE_XATTR => {
                front(body).map(|(moment, name)| Entry::RemoveXattr(moment, name))
            }
            _ => None,
        }
    }

    #[inline(always)]
    pub fn lines(self) -> usize {
        let [fixed, first, second] = self.pieces().1;
        (size_of::<Header>() + fixed.len() + first.len() + second.len()).div_ceil(LINE_SIZE)
    }

    /// Fills `lines`, which are zeros, and just as many as it takes.
    #[inline(always)]
    pub fn encode_into(self, lines: &mut [u8], epoch: Epoch) {
        let (kind, [fixed, first, second]) = self.pieces();
        let len = ((fixed.len() + first.len() + second.len()) as u16).into();
        let header =
            Header { check: 0.into(), stamp: 0.into(), epoch: epoch.0.into(), kind, flags: 0, len };
        let rest = put(lines, header.as_bytes());
        let rest = put(rest, fixed);
        let rest = put(rest, first);
        put(rest, second);
    }

    /// Its kind, and the pieces of its body.
    #[inline(always)]
    fn pieces(self) -> (u8, [&'a [u8]; 3]) {
        let (kind, fixed, tail): (u8, &[u8], &[u8]) = match self {
            Entry::Born(born) => (kind::BORN, born.as_bytes(), &[]),
            Entry::Attributes(attributes) => (kind::ATTRIBUTES, attributes.as_bytes(), &[]),
            Entry::Links(links) => (kind::LINKS, links.as_bytes(), &[]),
            Entry::Accessed(moment) => (kind::ACCESSED, moment.as_bytes(), &[]),
            Entry::Pages(pages, records) => (kind::PAGES, pages.as_bytes(), records.as_bytes()),
            Entry::Inline(inline, bytes) => (kind::INLINE, inline.as_bytes(), bytes),
            Entry::Punch(punch) => (kind::PUNCH, punch.as_bytes(), &[]),
            Entry::AddName(add, name) => (kind::ADD_NAME, add.as_bytes(), name),
            Entry::RemoveName(moment, name) => (kind::REMOVE_NAME, moment.as_bytes(), name),
            Entry::SetXattr(set, name, part) => {
                return (kind::SET_XATTR, [set.as_bytes(), name, part]);
            }
            Entry::RemoveXattr(moment, name) => (kind::REMOVE_XATTR, moment.as_bytes(), name),
        };
        (kind, [fixed, tail, &[]])
    }

    /// Whether every value is one that pmfs could have written to a pool of this layout.
    pub fn is_possible(&self, layout: &Layout) -> bool {
        match *self {
            Entry::Born(born) => Kind::from_mode(born.mode.get()).is_some(),
            Entry::Attributes(all) => {
                let times = [all.accessed, all.modified, all.changed, all.born];
                all.size <= MAX_FILE_SIZE
                    && times.into_iter().all(|time| Time::from(time).is_valid())
            }
            Entry::Links(_)
            | Entry::Accessed(_)
            | Entry::RemoveName(..)
            | Entry::RemoveXattr(..) => true,
            Entry::Pages(pages, records) => {
                let is_page = |record: &PageRecord| {
                    let word = record.address_and_state.get();
                    word & page_state::MASK != 0
                        && layout.allocatable_page(word & !page_state::MASK).is_some()
                };
                pages.min_size <= MAX_FILE_SIZE
                    && pages.first_index <= END_INDEX - records.len() as u64
                    && records.iter().all(is_page)
            }
            Entry::Inline(inline, bytes) => {
                inline.offset < MAX_FILE_SIZE
                    && (1..=MAX_ENTRY_BYTES).contains(&bytes.len())
                    && (inline.offset.get() % PAGE_SIZE as u64) as usize + bytes.len() <= PAGE_SIZE
            }
            Entry::Punch(punch) => {
                punch.size <= MAX_FILE_SIZE && punch.first_index <= punch.end_index
            }
            Entry::AddName(add, name) => {
                let (kind, ino) = kind_and_ino(add);
                kind.is_some()
                    && (CATALOG_INO + 1..1 << INO_BITS).contains(&ino)
                    && add.generation != 0
                    && is_name(name)
            }
            Entry::SetXattr(set, name, part) => {
                !name.is_empty() && set.offset.get() as usize <= MAX_XATTR_VALUE - part.len()
            }
        }
    }
}

/// Copies `piece` to the start of `room`, and returns what is left.
#[inline(always)]
fn put<'a>(room: &'a mut [u8], piece: &[u8]) -> &'a mut [u8] {
    let (start, rest) = room.split_at_mut(piece.len());
    start.copy_from_slice(piece);
    rest
}

/// Whether a directory can hold `name`.
#[inline]
pub fn is_name(name: &[u8]) -> bool {
    (1..=MAX_NAME).contains(&name.len())
        && !matches!(name, b"." | b"..")
        && !name.iter().any(|&byte| byte == b'/' || byte == 0)
}

#[inline]
pub fn kind_and_ino(add: &AddName) -> (Option<Kind>, u64) {
    let word = add.kind_and_ino.get();
    (Kind::from_mode(((word >> KIND_SHIFT) as u32) << 12), word % (1 << KIND_SHIFT))
}

impl From<Timestamp> for Time {
    #[inline]
    fn from(time: Timestamp) -> Time {
        Time { seconds: time.seconds.get(), nanos: time.nanos.get() }
    }
}

impl From<Time> for Timestamp {
    #[inline]
    fn from(time: Time) -> Timestamp {
        Timestamp { seconds: time.seconds.into(), nanos: time.nanos.into() }
    }
}
