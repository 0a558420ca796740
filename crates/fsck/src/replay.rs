//! Replays one log: weeds out the entries that cannot be, and finds the pages that it refers to.

use crate::ProblemKind;
use crate::catalog::Catalog;
use crate::entry::{Change, Entry, page_of};
use crate::findings::Findings;
use crate::inode::Inode;
use pmfs_core::format::*;
use pmfs_core::raw::Layout;
use pmfs_core::{Kind, MAX_SYMLINK};
use std::collections::btree_map::Entry::{Occupied, Vacant};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// No file has more inline writes at a time.
const MAX_INLINE_WRITES: usize = 64;

/// A file's use of a page, in the present or in a snapshot.
#[derive(Clone)]
pub struct Reference {
    pub index: u64,
    pub page: Page,
    pub state: u64,
    pub crc: u32,
    pub life: Range<Epoch>,
    /// An unfinished operation wrote it, so its redundancy may be torn.
    pub unfinished: bool,
}

struct Replay<'a> {
    catalog: &'a Catalog,
    is_root: bool,
    kind: Option<Kind>,
    epoch: Epoch,
    life: Range<Epoch>,
    size: u64,
    pages: BTreeMap<u64, Reference>,
    /// The page index of each inline write.
    inline: Vec<u64>,
    xattr_lens: BTreeMap<Vec<u8>, usize>,
    quota: u64,
    /// References that have ended, and that a snapshot sees.
    held: Vec<Reference>,
}

/// Returns the references that keep their pages. Those to `unwanted` pages become holes.
///
/// Afterwards every entry of the log applies, and a log without entries stands for a free slot.
pub fn replay(
    inode: &mut Inode,
    catalog: &Catalog,
    layout: &Layout,
    unwanted: &BTreeSet<(u64, Page)>,
    findings: &mut Findings,
) -> Vec<Reference> {
    let mut replay = Replay::new(catalog, inode.slot.ino == ROOT_INO);
    let unfinished_from = inode.log.unfinished.take().map_or(usize::MAX, |last| last.entries);
    let entries = std::mem::take(&mut inode.log.entries);
    let likely_kind = likely_kind(&entries, replay.is_root);
    for (number, entry) in entries.into_iter().enumerate() {
        if catalog.is_abandoned(entry.epoch) {
            continue;
        }
        let change = entry.change().filter(|change| change.is_possible(layout));
        let change = change.filter(|_| entry.epoch <= Epoch::LAST);
        if replay.kind.is_none() && change.is_some() && entry.kind != kind::BORN {
            inode.salvage(ProblemKind::Log, "its log has lost its beginning", findings);
            replay.invent_birth(inode, likely_kind, entry.epoch);
        }
        let Some(change) = change.filter(|change| replay.admits(change, entry.epoch)) else {
            inode.salvage(ProblemKind::Log, "its log holds an impossible entry", findings);
            continue;
        };
        replay.apply(change, entry.epoch, number >= unfinished_from);
        let holes = replay.make_holes(change, unwanted);
        inode.log.entries.push(entry);
        inode.log.entries.extend(holes);
    }
    if replay.is_root && replay.kind.is_none() {
        inode.salvage(ProblemKind::Log, "the root directory is lost", findings);
        replay.invent_birth(inode, Kind::Directory, Epoch::FIRST);
    }
    inode.life = replay.life.clone();
    let only_inline: BTreeSet<_> =
        replay.inline.iter().filter(|it| !replay.pages.contains_key(it)).collect();
    inode.charge = (replay.quota, (replay.pages.len() + only_inline.len()) as u64);
    replay.finish()
}

/// What an inode whose first entry is lost was, going by the others.
fn likely_kind(entries: &[Entry], is_root: bool) -> Kind {
    let hint = |entry: &Entry| match entry.change()? {
        Change::Attributes(all) => Kind::from_mode(all.mode.get()),
        Change::AddName(..) | Change::RemoveName(_) => Some(Kind::Directory),
        Change::Pages(..) | Change::Inline(..) => Some(Kind::File),
        _ => None,
    };
    if is_root { Kind::Directory } else { entries.iter().find_map(hint).unwrap_or(Kind::File) }
}

impl<'a> Replay<'a> {
    fn new(catalog: &'a Catalog, is_root: bool) -> Replay<'a> {
        Replay {
            catalog,
            is_root,
            kind: None,
            epoch: Epoch(0),
            life: Epoch(0)..Epoch(0),
            size: 0,
            pages: BTreeMap::new(),
            inline: Vec::new(),
            xattr_lens: BTreeMap::new(),
            quota: 0,
            held: Vec::new(),
        }
    }

    fn invent_birth(&mut self, inode: &mut Inode, kind: Kind, epoch: Epoch) {
        self.epoch = if self.is_root { epoch.min(Epoch::FIRST) } else { epoch };
        (self.kind, self.life) = (Some(kind), self.epoch..Inode::ALIVE);
        inode.log.entries.push(Entry::born(self.epoch, kind));
    }

    /// Whether pmfs could have logged `change` next.
    fn admits(&self, change: &Change<'_>, epoch: Epoch) -> bool {
        let is_seen = |life: Range<Epoch>| self.catalog.first_to_see(&life).is_some();
        let is_directory = self.kind == Some(Kind::Directory);
        let may_hold = |size: u64| self.kind != Some(Kind::Symlink) || size <= MAX_SYMLINK as u64;
        // The root never dies, and nothing that a snapshot saw die comes back.
        let may_have = |links: u32| match links {
            0 => !self.is_root,
            _ => self.life.end == Inode::ALIVE || !is_seen(self.life.clone()),
        };
        let fits = match *change {
            Change::Born(born) => {
                let is_directory = Kind::from_mode(born.mode.get()) == Some(Kind::Directory);
                self.kind.is_none()
                    && may_have(born.links.get())
                    && (!self.is_root || is_directory && !is_seen(Epoch(0)..epoch))
            }
            Change::Attributes(all) => {
                Kind::from_mode(all.mode.get()) == self.kind
                    && may_have(all.links.get())
                    && may_hold(all.size.get())
            }
            Change::Links(links) => may_have(links.links.get()),
            Change::Pages(pages, _) => !is_directory && may_hold(pages.min_size.get()),
            Change::Punch(punch) => !is_directory && may_hold(punch.size.get()),
            Change::Inline(_, end) => {
                !is_directory && may_hold(end) && self.inline.len() < MAX_INLINE_WRITES
            }
            Change::AddName(..) | Change::RemoveName(_) => is_directory,
            Change::SetXattr { name, offset, .. } => {
                offset == 0 || self.xattr_lens.get(name) == Some(&offset)
            }
            Change::RemoveXattr(_) | Change::Accessed => true,
        };
        // Each snapshot sees a prefix of the log.
        fits && !is_seen(epoch..self.epoch)
    }

    fn apply(&mut self, change: Change<'_>, epoch: Epoch, unfinished: bool) {
        self.epoch = epoch;
        match change {
            Change::Born(born) => {
                (self.kind, self.life) = (Kind::from_mode(born.mode.get()), epoch..epoch);
                self.set_links(born.links.get());
            }
            Change::Attributes(all) => {
                self.size = all.size.get();
                self.set_links(all.links.get());
            }
            Change::Links(links) => self.set_links(links.links.get()),
            Change::Pages(pages, records) => {
                self.size = self.size.max(pages.min_size.get());
                for (index, record) in (pages.first_index.get()..).zip(records) {
                    let ((page, state), crc) = (page_of(record), record.crc.get());
                    let life = epoch..Inode::ALIVE;
                    self.set_page(Reference { index, page, state, crc, life, unfinished });
                }
            }
            Change::Inline(start, end) => {
                self.size = self.size.max(end);
                self.inline.push(start / PAGE_SIZE as u64);
            }
            Change::Punch(punch) => {
                self.size = punch.size.get();
                self.punch(punch.first_index.get()..punch.end_index.get());
            }
            Change::SetXattr { name, offset, part } => {
                self.xattr_lens.insert(name.to_vec(), offset + part.len());
                if name == QUOTA_TAG && offset == 0 {
                    self.quota = part.first_chunk().copied().map_or(0, u64::from_le_bytes);
                }
            }
            Change::RemoveXattr(name) => _ = self.xattr_lens.remove(name),
            Change::AddName(..) | Change::RemoveName(_) | Change::Accessed => {}
        }
    }

    fn set_links(&mut self, links: u32) {
        match (links > 0, self.life.end == Inode::ALIVE) {
            (false, true) => self.life.end = self.epoch,
            (true, false) => {
                self.life = self.epoch..Inode::ALIVE;
                self.pages.values_mut().for_each(|reference| reference.life.start = self.epoch);
            }
            _ => {}
        }
    }

    fn set_page(&mut self, mut new: Reference) {
        self.inline.retain(|&index| index != new.index);
        match self.pages.entry(new.index) {
            Vacant(place) => _ = place.insert(new),
            // The same page in a new state is still the same reference.
            Occupied(mut old) if old.get().page == new.page => {
                new.life = old.get().life.clone();
                old.insert(new);
            }
            Occupied(mut old) => {
                let old = old.insert(new);
                self.end(old, self.epoch);
            }
        }
    }

    fn punch(&mut self, indexes: Range<u64>) {
        self.inline.retain(|index| !indexes.contains(index));
        while let Some((&index, old)) = self.pages.range(indexes.clone()).next() {
            self.end(old.clone(), self.epoch);
            self.pages.remove(&index);
        }
    }

    fn end(&mut self, mut reference: Reference, epoch: Epoch) {
        reference.life.end = epoch.min(self.life.end);
        if self.catalog.first_to_see(&reference.life).is_some() {
            self.held.push(reference);
        }
    }

    /// Takes the `unwanted` pages that `change` brought away again, and returns entries that do so.
    fn make_holes(&mut self, change: Change<'_>, unwanted: &BTreeSet<(u64, Page)>) -> Vec<Entry> {
        let Change::Pages(pages, records) = change else { return Vec::new() };
        let mut holes = Vec::new();
        for (index, record) in (pages.first_index.get()..).zip(records) {
            if unwanted.contains(&(index, page_of(record).0)) {
                self.punch(index..index + 1);
                holes.push(Entry::punch(self.epoch, index, self.size));
            }
        }
        holes
    }

    fn finish(mut self) -> Vec<Reference> {
        let present = std::mem::take(&mut self.pages).into_values();
        if self.life.end == Inode::ALIVE {
            self.held.extend(present);
        } else {
            present.for_each(|reference| self.end(reference, Inode::ALIVE));
        }
        self.held
    }
}
