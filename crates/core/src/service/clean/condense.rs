//! The fewest entries that take an inode from one state to another.

use crate::error::Result;
use crate::format::*;
use crate::inode::{File, Inode, Names, Patch};
use crate::log::{Draft, END_INDEX, Entry, INLINE_SCRATCH, Log, Place};
use crate::volume::Volume;
use smallvec::SmallVec;
use std::collections::HashMap;
use std::ops::Range;

/// A dense log in the making: a layer for each snapshot that sees the inode, then the present.
#[derive(Default)]
pub struct Condensed {
    pub draft: Draft,
    /// For each inline write of the old log, the entry of the draft that carries it now.
    pub patches: HashMap<Place, usize>,
    /// The inode as of the last layer.
    pub state: Option<Inode>,
    epoch: Epoch,
}

const UNCHANGED: zerocopy::little_endian::I64 = zerocopy::little_endian::I64::new(SAME_TIME);

impl Condensed {
    /// Adds the layer that leads to `after`, whose inline writes lie in `log`.
    pub fn add_layer(
        &mut self,
        volume: &Volume,
        ino: u64,
        log: &Log,
        after: &Inode,
        epoch: Epoch,
    ) -> Result<()> {
        self.epoch = epoch;
        let before = self.state.take();
        if before.is_none() {
            let Attributes { parent_or_device, mode, uid, gid, links, .. } = after.attributes;
            self.push(Entry::Born(&Born {
                time: 0.into(),
                parent_or_device,
                mode,
                uid,
                gid,
                links,
            }));
        }
        if let Ok(names) = after.names() {
            self.add_names(before.as_ref().and_then(|before| before.names().ok()), names);
        } else {
            let empty = File::default();
            let old = before.as_ref().and_then(|before| before.file().ok()).unwrap_or(&empty);
            let fresh = self.add_pages(old, after.file()?);
            fresh.into_iter().try_for_each(|patch| self.add_patch(volume, ino, log, patch))?;
        }
        let old_xattrs = before.as_ref().map(Inode::xattrs);
        for name in old_xattrs
            .into_iter()
            .flat_map(|old| old.keys())
            .filter(|name| !after.xattrs().contains_key(*name))
        {
            self.push(Entry::RemoveXattr(&Moment { time: UNCHANGED }, name));
        }
        for (name, value) in after
            .xattrs()
            .iter()
            .filter(|(name, value)| old_xattrs.and_then(|old| old.get(*name)) != Some(value))
        {
            self.draft.push_xattr(0, epoch, name, value, SAME_TIME);
        }
        self.push(Entry::Attributes(&after.attributes));
        Ok(())
    }

    #[inline]
    fn push(&mut self, entry: Entry<'_>) {
        self.draft.push(0, self.epoch, entry);
    }

    fn add_names(&mut self, before: Option<&Names>, after: &Names) {
        if let Some(before) = before {
            before.for_each(|name| {
                if after.get(name.text()).is_none() {
                    self.push(Entry::RemoveName(&Moment { time: UNCHANGED }, name.text()));
                }
            });
        }
        after.for_each(|name| {
            if before.and_then(|before| before.get(name.text())) != Some(name.child) {
                self.push(Entry::AddName(&name.child.record(SAME_TIME), name.text()));
            }
        });
    }

    /// Returns the inline writes that must follow.
    fn add_pages(&mut self, before: &File, after: &File) -> Vec<Patch> {
        // A page whose old patches are gone must be stated again, to drop them.
        let mut reset = before.patched(0..END_INDEX);
        reset.retain(|index| before.patches_on(*index).any(|patch| !after.patches.contains(patch)));

        let gone = before.pages.iter().map(|(index, _)| index).chain(reset.iter().copied());
        let mut holes: Option<Range<u64>> = None;
        for index in gone.filter(|&index| after.pages.get(index).is_none()) {
            match &mut holes {
                Some(holes) if holes.end == index => holes.end += 1,
                _ => self.push_hole(holes.replace(index..index + 1)),
            }
        }
        self.push_hole(holes);

        let is_kept = |index: u64| {
            let record = |file: &File| file.pages.get(index).map(|page| page.record());
            record(before) == record(after) && !reset.contains(&index)
        };
        let (mut first, mut records) = (0, SmallVec::<[PageRecord; MAX_ENTRY_PAGES]>::new());
        let is_first_layer = before.pages.len() == 0;
        after.pages.iter().filter(|(index, _)| is_first_layer || !is_kept(*index)).for_each(
            |(index, page)| {
                if first + records.len() as u64 != index || records.len() == MAX_ENTRY_PAGES {
                    self.push_pages(std::mem::replace(&mut first, index), &records);
                    records.clear();
                }
                records.push(page.record());
            },
        );
        self.push_pages(first, &records);
        after
            .patches
            .iter()
            .copied()
            .filter(|patch| !(is_kept(patch.index()) && before.patches.contains(patch)))
            .collect()
    }

    fn push_hole(&mut self, pages: Option<Range<u64>>) {
        if let Some(Range { start, end }) = pages {
            self.push(Entry::Punch(&Punch {
                time: UNCHANGED,
                size: 0.into(),
                first_index: start.into(),
                end_index: end.into(),
            }));
        }
    }

    fn push_pages(&mut self, first_index: u64, records: &[PageRecord]) {
        if !records.is_empty() {
            self.push(Entry::Pages(
                &Pages { time: UNCHANGED, min_size: 0.into(), first_index: first_index.into() },
                records,
            ));
        }
    }

    fn add_patch(&mut self, volume: &Volume, ino: u64, log: &Log, patch: Patch) -> Result<()> {
        let bytes = &mut [0; MAX_ENTRY_BYTES][..patch.bytes().len()];
        log.read_inline(volume, ino, patch.place(), bytes, &mut [0; INLINE_SCRATCH])
            .map_err(|damage| volume.unrepairable(ino, damage))?;
        self.patches.insert(patch.place(), self.draft.entries.len());
        self.push(Entry::Inline(&Inline { time: UNCHANGED, offset: patch.offset.into() }, bytes));
        Ok(())
    }
}
