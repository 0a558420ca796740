//! Tells a watcher, such as a mount of the same pool, what has changed.

use crate::format::PAGE_SIZE;
use crate::inode::Inode;
use crate::log::Entry;
use std::ops::Range;

/// A lane keeps no more changes than this for a watcher that has fallen behind.
const MAX_NOTICES: usize = 1 << 18;

/// Something that a cache of the pool must forget.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// An inode's attributes, and perhaps its contents.
    Inode {
        /// Its number.
        ino: u64,
        /// The bytes that changed, if any did.
        bytes: Range<u64>,
    },
    /// A name, and its directory's attributes and listing.
    Name {
        /// The directory's number.
        dir: u64,
        /// The name that came, went or now leads elsewhere.
        name: Vec<u8>,
    },
    /// Too much to list: anything may have changed.
    Overflow,
}

/// Notes an entry that is about to be applied.
#[inline(never)]
pub fn entry(notices: &mut Vec<Notice>, ino: u64, inode: &Inode, entry: Entry<'_>) {
    let offset = |index: u64| index.saturating_mul(PAGE_SIZE as u64);
    let changed = match entry {
        Entry::Born(_) => return,
        Entry::AddName(_, name) | Entry::RemoveName(_, name) => {
            return note(notices, || Notice::Name { dir: ino, name: name.into() });
        }
        Entry::Pages(pages, records) => {
            offset(pages.first_index.get())..offset(pages.first_index.get() + records.len() as u64)
        }
        Entry::Inline(inline, data) => inline.offset.get()..inline.offset.get() + data.len() as u64,
        Entry::Punch(punch) => {
            offset(punch.first_index.get()).min(inode.size())
                ..offset(punch.end_index.get()).min(inode.size())
        }
        _ => 0..0,
    };
    bytes(notices, ino, changed);
}

/// Notes a change to an inode. One of the last few that is for the same inode absorbs it.
pub fn bytes(notices: &mut Vec<Notice>, ino: u64, new: Range<u64>) {
    let recent = notices.iter_mut().rev().take(4).find_map(|notice| match notice {
        Notice::Inode { ino: same, bytes } if *same == ino => Some(bytes),
        _ => None,
    });
    match recent {
        None => note(notices, || Notice::Inode { ino, bytes: new }),
        Some(_) if new.is_empty() => {}
        Some(old) if Range::is_empty(old) => *old = new,
        Some(old) => *old = old.start.min(new.start)..old.end.max(new.end),
    }
}

fn note(notices: &mut Vec<Notice>, notice: impl FnOnce() -> Notice) {
    if notices.len() <= MAX_NOTICES {
        notices.push(if notices.len() < MAX_NOTICES { notice() } else { Notice::Overflow });
    }
}
