//! What a commit's entries add to the quotas of their inodes.

use super::context::Guard;
use crate::format::{Key, PAGE, QUOTA_TAG};
use crate::inode::Inode;
use crate::log::{Entries, Entry};
use crate::space::{Charges, Load};

#[inline(always)]
pub(super) fn charges_for(
    entries: &impl Entries,
    held: &mut [(u64, Guard<'_>)],
    key: Key,
) -> Charges {
    let mut charges = Charges::default();
    let inode = held[entries.drafted(0).target as usize].1.inode();
    let written = match entries.entry(0) {
        _ if entries.len() > 1 => return rehearse(entries, held, key),
        Entry::Pages(pages, records) => {
            pages.first_index.get()..pages.first_index.get() + records.len() as u64
        }
        Entry::Inline(inline, _) => inline.offset.get() / PAGE..inline.offset.get() / PAGE + 1,
        _ => return rehearse(entries, held, key),
    };
    if let (Some(_), Ok(file)) = (inode.extras(), inode.file()) {
        let is_hole = |&index: &u64| file.pages.get(index).is_none() && !file.is_patched(index);
        if let holes @ 1.. = written.filter(is_hole).count() {
            charges.add(inode.quota_tag(), Load { pages: holes as i64, files: 0 });
        }
    }
    charges
}

/// Applies the entries that count, and takes them back.
#[inline(never)]
fn rehearse(entries: &impl Entries, held: &mut [(u64, Guard<'_>)], key: Key) -> Charges {
    let is_tag = |entry| matches!(entry, Entry::SetXattr(_, QUOTA_TAG, _));
    let target = |index: usize| entries.drafted(index).target as usize;
    let mut is_charged: Vec<_> =
        held.iter().map(|(_, guard)| guard.inode().quota_tag() != 0).collect();
    (0..entries.len()).for_each(|index| is_charged[target(index)] |= is_tag(entries.entry(index)));

    let (mut charges, mut undos) = (Charges::default(), Vec::new());
    for index in (0..entries.len()).filter(|&index| is_charged[target(index)]) {
        let entry = entries.entry(index);
        if is_tag(entry) || matches!(entry, Entry::Pages(..) | Entry::Inline(..) | Entry::Punch(_))
        {
            let inode: &mut Inode = held[target(index)].1.inode_mut();
            charges.add(inode.quota_tag(), -inode.load());
            undos.push((target(index), inode.preview(entry, key)));
            charges.add(inode.quota_tag(), inode.load());
        }
    }
    undos.into_iter().rev().for_each(|(target, undo)| held[target].1.inode_mut().undo(undo));
    charges
}
