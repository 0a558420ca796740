//! Counts a file's pages without indexing them, which is all that `stat` needs.

use crate::format::{PAGE, Pages};
use crate::log::Entry;
use std::collections::BTreeMap;
use std::ops::Range;

/// The indexes that hold a page or an inline write, as the start and end of each run.
#[derive(Default)]
pub struct Outline(BTreeMap<u64, u64>);

impl FromIterator<u64> for Outline {
    fn from_iter<I: IntoIterator<Item = u64>>(indexes: I) -> Outline {
        let mut outline = Outline::default();
        indexes.into_iter().for_each(|index| outline.add(index..index + 1));
        outline
    }
}

impl Outline {
    /// Notes the pages that an entry adds or drops. For one that adds any, returns the rest of it.
    pub fn note(&mut self, entry: Entry<'_>) -> Option<Pages> {
        match entry {
            Entry::Pages(pages, records) => {
                let first = pages.first_index.get();
                self.add(first..first + records.len() as u64);
                Some(*pages)
            }
            Entry::Inline(inline, bytes) => {
                let offset = inline.offset.get();
                self.add(offset / PAGE..offset / PAGE + 1);
                let min_size = (offset + bytes.len() as u64).into();
                Some(Pages { time: inline.time, min_size, first_index: 0.into() })
            }
            Entry::Punch(punch) => {
                self.remove(punch.first_index.get()..punch.end_index.get());
                None
            }
            _ => None,
        }
    }

    pub fn pages(&self) -> u64 {
        self.0.iter().map(|(start, end)| end - start).sum()
    }

    fn add(&mut self, Range { mut start, mut end }: Range<u64>) {
        while let Some((&first, &last)) = self.0.range(..=end).next_back()
            && last >= start
        {
            if first <= start && end <= last {
                return;
            }
            self.0.remove(&first);
            (start, end) = (start.min(first), end.max(last));
        }
        self.0.insert(start, end);
    }

    fn remove(&mut self, range: Range<u64>) {
        while let Some((&first, &last)) = self.0.range(..range.end).next_back()
            && last > range.start
            && !range.is_empty()
        {
            self.0.remove(&first);
            let sides = [(first, range.start), (range.end, last)];
            self.0.extend(sides.into_iter().filter(|(start, end)| start < end));
        }
    }
}
