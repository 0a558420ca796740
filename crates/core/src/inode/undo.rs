//! Takes back an entry that a transaction applied in order to read its own changes.

use super::{Child, Content, Inode, PageRef, Patches};
use crate::format::{Attributes, Epoch};
use crate::log::Entry;
use smallvec::SmallVec;
use std::ops::Range;

/// The parts of an inode that one entry overwrites.
pub struct Undo {
    attributes: Attributes,
    life: Range<Epoch>,
    content: Overwritten,
}

enum Overwritten {
    Nothing,
    Pages { range: Range<u64>, pages: SmallVec<[(u64, PageRef); 1]>, patches: Patches },
    Name(Box<[u8]>, Option<Child>),
    Xattr(Box<[u8]>, Option<Vec<u8>>),
}

impl Inode {
    /// To be taken just before `entry` is applied.
    pub fn undo_for(&self, entry: Entry<'_>) -> Undo {
        let pages = |range: Range<u64>| match &self.content {
            Content::File(file) => Overwritten::Pages {
                pages: file.pages.range(range.clone()).collect(),
                patches: file.patches.clone(),
                range,
            },
            _ => Overwritten::Nothing,
        };
        let content = match entry {
            Entry::Born(_) | Entry::Attributes(_) | Entry::Links(_) | Entry::Accessed(_) => {
                Overwritten::Nothing
            }
            Entry::Pages(new, records) => {
                pages(new.first_index.get()..new.first_index.get() + records.len() as u64)
            }
            Entry::Inline(..) => pages(0..0),
            Entry::Punch(punch) => pages(punch.first_index.get()..punch.end_index.get()),
            Entry::AddName(_, name) | Entry::RemoveName(_, name) => {
                Overwritten::Name(name.into(), self.names().ok().and_then(|names| names.get(name)))
            }
            Entry::SetXattr(_, name, _) | Entry::RemoveXattr(_, name) => {
                Overwritten::Xattr(name.into(), self.xattrs().get(name).cloned())
            }
        };
        Undo { attributes: self.attributes, life: self.life.clone(), content }
    }

    /// Entries are undone in the reverse of the order in which they were applied.
    pub fn undo(&mut self, undo: Undo) {
        (self.attributes, self.life) = (undo.attributes, undo.life);
        match (undo.content, &mut self.content) {
            (Overwritten::Pages { range, pages, patches }, Content::File(file)) => {
                if pages.len() as u64 != range.end - range.start {
                    file.pages.remove(range, |_| {});
                }
                pages.into_iter().for_each(|(index, page)| _ = file.pages.set(index, page));
                file.patches = patches;
            }
            (Overwritten::Name(name, Some(child)), Content::Directory(names)) => {
                _ = names.insert(&name, child)
            }
            (Overwritten::Name(name, None), Content::Directory(names)) => _ = names.remove(&name),
            (Overwritten::Xattr(name, Some(value)), _) => {
                _ = self.extras_mut().xattrs.insert(name, value)
            }
            (Overwritten::Xattr(name, None), _) => _ = self.extras_mut().xattrs.remove(&name),
            _ => {}
        }
    }
}
