//! What each entry means. Operations, recovery, snapshots and the cleaner all go through here.

use super::{Child, Content, Inode, MAX_PATCHES, Names, PageRef, Patch};
use crate::format::*;
use crate::log::{Entry, Place};
use crate::{Kind, Time};

/// Where an entry comes from.
#[derive(Clone, Copy)]
pub struct Origin {
    pub key: Key,
    pub epoch: Epoch,
    pub place: Place,
}

impl Inode {
    /// Whether pmfs could have logged `entry` next. Only entries from the pool need asking.
    pub fn admits(&self, entry: &Entry<'_>) -> bool {
        match (entry, &self.content) {
            (Entry::Born(_), _) => !self.is_born(),
            _ if !self.is_born() => false,
            (Entry::Attributes(all), _) => Kind::from_mode(all.mode.get()) == Some(self.kind()),
            (Entry::Links(_) | Entry::Accessed(_) | Entry::RemoveXattr(..), _) => true,
            (Entry::SetXattr(set, name, _), _) => {
                set.offset == 0
                    || self
                        .xattrs()
                        .get(*name)
                        .is_some_and(|value| set.offset == value.len() as u32)
            }
            (Entry::Inline(..), Content::File(file)) => file.patches.len() < MAX_PATCHES,
            (Entry::Pages(..) | Entry::Punch(_), Content::File(_)) => true,
            (Entry::AddName(..) | Entry::RemoveName(..), Content::Directory(_)) => true,
            _ => false,
        }
    }

    /// Calls `died` with each reference that the entry ends, and the epoch of its death.
    #[inline(always)]
    pub fn apply(
        &mut self,
        entry: Entry<'_>,
        origin: Origin,
        mut died: impl FnMut(PageRef, Epoch),
    ) {
        // No snapshot sees what happens to an inode that has no name.
        let death = origin.epoch.min(self.life.end);
        match (entry, &mut self.content) {
            (Entry::Pages(pages, records), Content::File(file)) => {
                let first = pages.first_index.get();
                file.patches.remove(first..first + records.len() as u64);
                file.pages.update(
                    first,
                    records,
                    #[inline(always)]
                    |record, old| {
                        let new = PageRef::new(record, origin.epoch);
                        match old {
                            // The same page in a new state is still the same reference.
                            Some(old) if old.page == new.page => return new.born_in(old.birth()),
                            Some(old) => died(old, death),
                            None => {}
                        }
                        new
                    },
                );
                self.attributes.size = self.attributes.size.max(pages.min_size);
                self.modified(pages.time.get());
            }
            (Entry::Inline(inline, bytes), Content::File(file)) => {
                let offset = inline.offset.get();
                file.patches.push(Patch::new(offset, bytes.len(), origin.place));
                self.attributes.size = self.size().max(offset + bytes.len() as u64).into();
                self.modified(inline.time.get());
            }
            (Entry::Punch(punch), Content::File(file)) => {
                let range = punch.first_index.get()..punch.end_index.get();
                file.patches.remove(range.clone());
                file.pages.remove(range, |old| died(old, death));
                self.attributes.size = punch.size;
                self.modified(punch.time.get());
            }
            (Entry::Pages(..) | Entry::Inline(..) | Entry::Punch(_), _) => {
                unreachable!("a directory has no contents")
            }
            _ => self.apply_metadata(entry, origin),
        }
    }

    fn apply_metadata(&mut self, entry: Entry<'_>, origin: Origin) {
        match (entry, &mut self.content) {
            (Entry::Born(born), _) => {
                let (Born { parent_or_device, mode, uid, gid, links, .. }, time) =
                    (*born, timestamp(born.time.get()));
                let (accessed, modified, changed, size) = (time, time, time, 0.into());
                self.attributes = Attributes {
                    size,
                    parent_or_device,
                    mode,
                    uid,
                    gid,
                    links,
                    accessed,
                    modified,
                    changed,
                    born: time,
                };
                self.life = origin.epoch..if links == 0 { origin.epoch } else { Inode::ALIVE };
                if self.kind() == Kind::Directory {
                    self.content = Content::Directory(Box::new(Names::new(mix(!origin.key.0))));
                    self.attributes.links = if links == 0 { 0 } else { 2 }.into();
                }
            }
            (Entry::Attributes(all), _) => {
                self.attributes = Attributes { links: self.attributes.links, ..*all };
                self.set_links(all.links.get(), origin.epoch);
            }
            (Entry::Links(links), _) => {
                self.attributes.parent_or_device = links.parent_or_device;
                self.set_links(links.links.get(), origin.epoch);
                self.changed(links.time.get());
            }
            (Entry::Accessed(moment), _) => self.attributes.accessed = timestamp(moment.time.get()),
            (Entry::AddName(add, name), Content::Directory(names)) => {
                let replaced = names.insert(name, add.into());
                self.count_subdirectories(Some(add.into()), replaced);
                self.modified(add.time.get());
            }
            (Entry::RemoveName(moment, name), Content::Directory(names)) => {
                let removed = names.remove(name);
                self.count_subdirectories(None, removed);
                self.modified(moment.time.get());
            }
            (Entry::SetXattr(set, name, part), _) => {
                self.extras_mut().xattrs.set(name, set.offset.get() as usize, part);
                self.changed(set.time.get());
            }
            (Entry::RemoveXattr(moment, name), _) => {
                self.extras_mut().xattrs.remove(name);
                self.changed(moment.time.get());
            }
            _ => unreachable!("the inode does not admit {entry:?}"),
        }
    }

    /// Ends the inode's life when it loses its last name, and starts it when it gets its first.
    /// While a directory lives, only its subdirectories change its count.
    fn set_links(&mut self, links: u32, epoch: Epoch) {
        if links == 0 || self.life.end != Inode::ALIVE || self.names().is_err() {
            self.attributes.links = links.into();
        }
        match (links, self.life.end) {
            (0, Inode::ALIVE) => self.life.end = epoch,
            (0, _) | (_, Inode::ALIVE) => {}
            _ => {
                self.life = epoch..Inode::ALIVE;
                // Epoch zero is a transaction's preview, which may yet be taken back.
                if let Some(extras) = self.extras.as_mut().filter(|_| epoch != Epoch(0)) {
                    extras.linkable = false;
                }
                if let Content::File(file) = &mut self.content {
                    let older: Vec<_> =
                        file.pages.iter().filter(|(_, page)| page.birth() < epoch).collect();
                    for (index, page) in older {
                        file.pages.set(index, page.born_in(epoch));
                    }
                }
            }
        }
    }

    fn count_subdirectories(&mut self, added: Option<Child>, removed: Option<Child>) {
        let count = |child: Option<Child>| {
            u32::from(child.is_some_and(|child| child.kind() == Kind::Directory))
        };
        self.attributes.links =
            self.links().saturating_add(count(added)).saturating_sub(count(removed)).into();
    }

    #[inline]
    fn modified(&mut self, time: i64) {
        if time != SAME_TIME {
            self.attributes.modified = timestamp(time);
            self.attributes.changed = self.attributes.modified;
        }
    }

    fn changed(&mut self, time: i64) {
        if time != SAME_TIME {
            self.attributes.changed = timestamp(time);
        }
    }
}

#[inline]
fn timestamp(nanos: i64) -> Timestamp {
    Time::from_nanos(nanos).into()
}
