//! A log entry, and the boundary at which its bytes become checked values.

use pmfs_core::format::*;
use pmfs_core::raw::Layout;
use pmfs_core::{Kind, MAX_FILE_SIZE, MAX_NAME, MAX_XATTR_VALUE};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// What a log says, without the record of which operation said it.
#[derive(Clone)]
pub struct Entry {
    pub epoch: Epoch,
    pub kind: u8,
    pub body: Vec<u8>,
}

/// The part of an entry's meaning that other structures depend on.
#[derive(Clone, Copy)]
pub enum Change<'a> {
    Born(&'a Born),
    Attributes(&'a Attributes),
    Links(&'a Links),
    Pages(&'a Pages, &'a [PageRecord]),
    /// Where the write starts and ends.
    Inline(u64, u64),
    Punch(&'a Punch),
    AddName(&'a [u8], Child),
    RemoveName(&'a [u8]),
    SetXattr {
        name: &'a [u8],
        offset: usize,
        part: &'a [u8],
    },
    RemoveXattr(&'a [u8]),
    Accessed,
}

/// What a name refers to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Child {
    pub ino: u64,
    pub generation: u64,
    pub kind: Kind,
}

impl Entry {
    pub fn new(epoch: Epoch, kind: u8, fixed: impl IntoBytes + Immutable, tail: &[u8]) -> Entry {
        Entry { epoch, kind, body: [fixed.as_bytes(), tail].concat() }
    }

    /// The first entry of an inode that only root may use.
    pub fn born(epoch: Epoch, kind: Kind) -> Entry {
        let (permissions, links, parent) =
            if kind == Kind::Directory { (0o700, 2, ROOT_INO) } else { (0o600, 1, 0) };
        let born = Born {
            time: 0.into(),
            parent_or_device: parent.into(),
            mode: (kind.mode_bits() | permissions).into(),
            uid: 0.into(),
            gid: 0.into(),
            links: links.into(),
        };
        Entry::new(epoch, kind::BORN, born, &[])
    }

    pub fn links(epoch: Epoch, links: u32, parent_or_device: u64) -> Entry {
        let (time, parent_or_device) = (SAME_TIME.into(), parent_or_device.into());
        Entry::new(epoch, kind::LINKS, Links { time, parent_or_device, links: links.into() }, &[])
    }

    pub fn add_name(epoch: Epoch, name: &[u8], child: Child) -> Entry {
        let kind_and_ino = ((child.kind as u64) << KIND_SHIFT | child.ino).into();
        let add =
            AddName { time: SAME_TIME.into(), kind_and_ino, generation: child.generation.into() };
        Entry::new(epoch, kind::ADD_NAME, add, name)
    }

    pub fn remove_name(epoch: Epoch, name: &[u8]) -> Entry {
        Entry::new(epoch, kind::REMOVE_NAME, Moment { time: SAME_TIME.into() }, name)
    }

    /// Makes a hole of one page in a file of `size` bytes.
    pub fn punch(epoch: Epoch, index: u64, size: u64) -> Entry {
        let (first_index, end_index) = (index.into(), (index + 1).into());
        let punch = Punch { time: SAME_TIME.into(), size: size.into(), first_index, end_index };
        Entry::new(epoch, kind::PUNCH, punch, &[])
    }

    pub fn fact(fact: &Fact) -> Entry {
        let name = fact.name();
        let set = SetXattr { time: SAME_TIME.into(), offset: 0.into(), name_len: name.len() as u8 };
        Entry::new(Epoch::FIRST, kind::SET_XATTR, set, &[&name[..], &fact.value()].concat())
    }

    pub fn lines(&self) -> usize {
        (size_of::<Header>() + self.body.len()).div_ceil(LINE_SIZE)
    }

    /// `None` if the body does not have the shape of its kind.
    pub fn change(&self) -> Option<Change<'_>> {
        fn front<T: FromBytes + KnownLayout + Immutable>(body: &[u8]) -> Option<(&T, &[u8])> {
            T::ref_from_prefix(body).ok()
        }
        let body = &self.body[..];
        Some(match self.kind {
            kind::BORN => Change::Born(Born::ref_from_bytes(body).ok()?),
            kind::ATTRIBUTES => Change::Attributes(Attributes::ref_from_bytes(body).ok()?),
            kind::LINKS => Change::Links(Links::ref_from_bytes(body).ok()?),
            kind::ACCESSED => Moment::ref_from_bytes(body).ok().and(Some(Change::Accessed))?,
            kind::PUNCH => Change::Punch(Punch::ref_from_bytes(body).ok()?),
            kind::REMOVE_NAME => Change::RemoveName(front::<Moment>(body)?.1),
            kind::REMOVE_XATTR => Change::RemoveXattr(front::<Moment>(body)?.1),
            kind::PAGES => {
                let (pages, tail) = front(body)?;
                Change::Pages(pages, <[PageRecord]>::ref_from_bytes(tail).ok()?)
            }
            kind::INLINE => {
                let (inline, bytes) = front::<Inline>(body)?;
                let start = inline.offset.get();
                Change::Inline(start, start.checked_add(bytes.len() as u64)?)
            }
            kind::ADD_NAME => {
                let (add, name) = front::<AddName>(body)?;
                let (word, generation) = (add.kind_and_ino.get(), add.generation.get());
                let kind = Kind::from_mode(((word >> KIND_SHIFT) as u32) << 12)?;
                Change::AddName(name, Child { ino: word % (1 << KIND_SHIFT), generation, kind })
            }
            kind::SET_XATTR => {
                let (set, tail) = front::<SetXattr>(body)?;
                let (name, part) = tail.split_at_checked(set.name_len.into())?;
                Change::SetXattr { name, offset: set.offset.get() as usize, part }
            }
            _ => return None,
        })
    }
}

impl Change<'_> {
    /// Whether every value is one that pmfs could have written to a pool of this layout.
    pub fn is_possible(&self, layout: &Layout) -> bool {
        const PAGE: u64 = PAGE_SIZE as u64;
        match *self {
            Change::Born(born) => Kind::from_mode(born.mode.get()).is_some(),
            Change::Attributes(all) => {
                let times = [all.accessed, all.modified, all.changed, all.born];
                all.size <= MAX_FILE_SIZE && times.iter().all(|time| time.nanos < 1_000_000_000)
            }
            Change::Pages(pages, records) => {
                pages.min_size <= MAX_FILE_SIZE
                    && pages.first_index <= MAX_FILE_SIZE / PAGE - records.len() as u64
                    && records.iter().all(|record| {
                        let word = record.address_and_state.get();
                        let page = layout.allocatable_page(word & !page_state::MASK);
                        page.is_some() && word & page_state::MASK != 0
                    })
            }
            Change::Inline(start, end) => {
                (1..=MAX_ENTRY_BYTES as u64).contains(&(end - start))
                    && end <= MAX_FILE_SIZE
                    && start / PAGE == (end - 1) / PAGE
            }
            Change::Punch(punch) => {
                punch.size <= MAX_FILE_SIZE && punch.first_index <= punch.end_index
            }
            Change::AddName(name, child) => {
                (CATALOG_INO + 1..1 << INO_BITS).contains(&child.ino)
                    && child.generation != 0
                    && (1..=MAX_NAME).contains(&name.len())
                    && !matches!(name, b"." | b"..")
                    && !name.iter().any(|byte| b"/\0".contains(byte))
            }
            Change::SetXattr { name, offset, part } => {
                !name.is_empty() && offset.saturating_add(part.len()) <= MAX_XATTR_VALUE
            }
            Change::Links(_)
            | Change::Accessed
            | Change::RemoveName(_)
            | Change::RemoveXattr(_) => true,
        }
    }
}

/// The page that a record names, and its `page_state`.
pub fn page_of(record: &PageRecord) -> (Page, u64) {
    let word = record.address_and_state.get();
    (Address(word).page(), word & page_state::MASK)
}
