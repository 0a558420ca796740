//! Applies a transaction's entry so that it reads its own changes, and takes that back.

use super::{Child, Content, Inode, Origin, PageRef, Patch, Patches};
use crate::format::{Attributes, Epoch, Key};
use crate::log::{Entry, Place};
use smallvec::SmallVec;
use std::ops::Range;

/// In the place of an inline write that is in no log yet. The segment says which one it is.
const NO_LINE: u8 = u8::MAX;

/// The parts of an inode that one entry overwrites.
pub struct Undo {
    attributes: Attributes,
    life: Range<Epoch>,
    content: Overwritten,
}

enum Overwritten {
    Nothing,
    Pages { range: Range<u64>, pages: SmallVec<[(u64, PageRef); 1]>, patches: Patches },
    Patch { had_extras: bool },
    Name(Box<[u8]>, Option<Child>),
    Xattr(Box<[u8]>, Option<Vec<u8>>),
}

impl Inode {
    pub fn preview(&mut self, entry: Entry<'_>, key: Key) -> Undo {
        let content = self.overwritten_by(entry);
        let undo = Undo { attributes: self.attributes, life: self.life.clone(), content };
        let mut place = Place::default();
        if let Entry::Inline(_, bytes) = entry {
            let previewed = &mut self.extras_mut().previewed;
            place = Place { segment: previewed.len() as u32, line: NO_LINE };
            previewed.push(bytes.into());
        }
        self.apply(entry, Origin { key, epoch: Epoch(0), place }, |_, _| {});
        undo
    }

    /// The bytes of a patch that is only being previewed.
    #[inline]
    pub fn previewed(&self, patch: &Patch) -> Option<&[u8]> {
        let Place { segment, line: NO_LINE } = patch.place() else { return None };
        Some(&self.extras()?.previewed[segment as usize])
    }

    fn overwritten_by(&self, entry: Entry<'_>) -> Overwritten {
        let pages = |range: Range<u64>| match &self.content {
            Content::File(file) => Overwritten::Pages {
                pages: file.pages.range(range.clone()).collect(),
                patches: file.patches.clone(),
                range,
            },
            _ => Overwritten::Nothing,
        };
        match entry {
            Entry::Born(_) | Entry::Attributes(_) | Entry::Links(_) | Entry::Accessed(_) => {
                Overwritten::Nothing
            }
            Entry::Pages(new, records) => {
                pages(new.first_index.get()..new.first_index.get() + records.len() as u64)
            }
            Entry::Inline(..) => Overwritten::Patch { had_extras: self.extras.is_some() },
            Entry::Punch(punch) => pages(punch.first_index.get()..punch.end_index.get()),
            Entry::AddName(_, name) | Entry::RemoveName(_, name) => {
                Overwritten::Name(name.into(), self.names().ok().and_then(|names| names.get(name)))
            }
            Entry::SetXattr(_, name, _) | Entry::RemoveXattr(_, name) => {
                Overwritten::Xattr(name.into(), self.xattrs().get(name).cloned())
            }
        }
    }

    /// Entries are undone in the reverse of the order in which they were previewed.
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
            (Overwritten::Patch { had_extras }, Content::File(file)) => {
                file.patches.pop();
                self.extras_mut().previewed.pop();
                self.extras.take_if(|_| !had_extras);
            }
            (Overwritten::Name(name, Some(child)), Content::Directory(names)) => {
                _ = names.insert(&name, child)
            }
            (Overwritten::Name(name, None), Content::Directory(names)) => _ = names.remove(&name),
            (Overwritten::Xattr(name, Some(value)), _) => {
                self.extras_mut().xattrs.set(&name, 0, &value)
            }
            (Overwritten::Xattr(name, None), _) => _ = self.extras_mut().xattrs.remove(&name),
            _ => {}
        }
    }
}
