//! Log entries. Each is a header and a body, padded with zeros to whole lines.
//!
//! A log is a chain of segments, each stored twice. A segment is a page, or the rest of a slot.
//! A body is one of the structs below, and for some kinds a tail of bytes.

use super::{Address, Key, LINE_SIZE, on_media};
use zerocopy::little_endian::{I64, U16, U32, U64};

/// No entry is longer.
pub const MAX_ENTRY_LINES: usize = 20;
/// The most pages in one `Pages` entry: four such entries fill a segment.
pub const MAX_ENTRY_PAGES: usize = 76;
/// The most bytes of a file or of an attribute's value in one entry.
pub const MAX_ENTRY_BYTES: usize = 960;
/// In place of a time: the entry leaves the inode's times alone.
pub const SAME_TIME: i64 = i64::MIN;
/// What recovery fills a line with to erase a rejected entry.
pub const ERASED_BYTE: u8 = 0xee;

on_media!(Header, 24, {
    /// See [`entry_check`].
    check: U64,
    stamp: U64,
    epoch: U32,
    kind: u8,
    flags: u8,
    /// Of the body, without padding.
    len: U16,
});

impl Header {
    #[inline]
    pub fn lines(&self) -> usize {
        (size_of::<Header>() + usize::from(self.len.get())).div_ceil(LINE_SIZE)
    }
}

/// Covers all of an entry's `lines` but the check itself. `place` is that of the first copy.
#[inline(always)]
pub fn entry_check(key: Key, segment_identity: u64, place: Address, lines: &[u8]) -> u64 {
    key.check(segment_identity, place, &lines[8..])
}

/// The bits of `Header::flags`.
pub mod flag {
    /// The first and the last entry that an operation put in this log.
    pub const FIRST: u8 = 1;
    pub const LAST: u8 = 2;
    /// The operation spans several logs, and counts only once its lane's commit word says so.
    pub const PENDING: u8 = 4;
    /// A link that the cleaner may replace in place, one copy at a time.
    pub const MOVABLE: u8 = 8;

    #[inline]
    pub(crate) fn ends(is_first: bool, is_last: bool) -> u8 {
        (if is_first { FIRST } else { 0 }) | if is_last { LAST } else { 0 }
    }
}

/// The values of `Header::kind`, each named for its body.
pub mod kind {
    pub const NEXT_SEGMENT: u8 = 1;
    pub const BORN: u8 = 2;
    pub const ATTRIBUTES: u8 = 3;
    pub const LINKS: u8 = 4;
    pub const ACCESSED: u8 = 5;
    pub const PAGES: u8 = 6;
    pub const INLINE: u8 = 7;
    pub const PUNCH: u8 = 8;
    pub const ADD_NAME: u8 = 9;
    pub const REMOVE_NAME: u8 = 10;
    pub const SET_XATTR: u8 = 11;
    pub const REMOVE_XATTR: u8 = 12;
}

on_media!(
    /// The log goes on in another segment. Every segment keeps its last line for this.
    NextSegment, 24, {
    addresses: [U64; 2],
    identity: U64,
});

on_media!(
    /// A log's first entry. Times such as this one count nanoseconds from 1970.
    Born, 32, {
    time: I64,
    /// A directory's parent, or a device node's number.
    parent_or_device: U64,
    mode: U32,
    uid: U32,
    gid: U32,
    links: U32,
});

on_media!(Timestamp, 12, {
    seconds: I64,
    nanos: U32,
});

on_media!(
    /// Replaces every attribute. It drops no page.
    Attributes, 80, {
    size: U64,
    parent_or_device: U64,
    mode: U32,
    uid: U32,
    gid: U32,
    links: U32,
    accessed: Timestamp,
    modified: Timestamp,
    changed: Timestamp,
    born: Timestamp,
});

on_media!(
    /// The inode gained or lost a name, or moved. Sets the change time.
    Links, 20, {
    time: I64,
    parent_or_device: U64,
    links: U32,
});

on_media!(
    /// The whole body of `ACCESSED`, and before the name in `REMOVE_NAME` and `REMOVE_XATTR`.
    Moment, 8, {
    time: I64,
});

on_media!(
    /// Replaces pages of the file, and their inline writes. The tail is a `PageRecord` for each.
    Pages, 24, {
    time: I64,
    /// The file is now at least this long.
    min_size: U64,
    first_index: U64,
});

on_media!(PageRecord, 12, {
    /// The page's address, plus one of the `page_state` values.
    address_and_state: U64,
    /// CRC-32C of the whole page, if it is written.
    crc: U32,
});

impl PageRecord {
    #[inline]
    pub(crate) fn page(&self) -> super::Page {
        Address(self.address_and_state.get()).page()
    }
}

/// The values of the low bits of `PageRecord::address_and_state`.
pub mod page_state {
    pub const WRITTEN: u64 = 1;
    /// Allocated, and reads as zeros.
    pub const UNWRITTEN: u64 = 2;
    /// Mapped for writing: its checksum, twin and parity mean nothing.
    pub const UNPROTECTED: u64 = 3;
    pub const MASK: u64 = 3;
}

on_media!(
    /// A small write within one page. The tail is its bytes.
    Inline, 16, {
    time: I64,
    offset: U64,
});

on_media!(
    /// Drops the pages and inline writes in a range of page indexes, and sets the size.
    Punch, 32, {
    time: I64,
    size: U64,
    first_index: U64,
    end_index: U64,
});

on_media!(
    /// Adds a name to a directory, or replaces it. The tail is the name.
    AddName, 24, {
    time: I64,
    /// The inode number, under the top four bits of its mode.
    kind_and_ino: U64,
    generation: U64,
});

/// Where the kind lies in `AddName::kind_and_ino`.
pub const KIND_SHIFT: u32 = 60;

on_media!(
    /// Part of an attribute's value. The tail is the name, then the part.
    SetXattr, 13, {
    time: I64,
    /// Zero starts a new value; otherwise the length of the value so far.
    offset: U32,
    name_len: u8,
});
