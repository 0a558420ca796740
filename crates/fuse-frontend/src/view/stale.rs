//! What another route has made out of date, from when it is noted until the kernel has dropped it.

use std::hash::BuildHasher;
use std::ops::Range;

use pmfs::server::ledger::Row;
use pmfs_core::Notice;

use super::{Held, KernelView, More, Name, pages};
use crate::adapter::WHOLE_FILE;

#[derive(Default)]
pub struct Stale {
    pub attributes: bool,
    /// It has been given a time, perhaps.
    pub may_have_new_time: bool,
    pub listing: bool,
    pub names: Vec<Box<[u8]>>,
    /// The same names in the ledger.
    name_rows: Vec<Row>,
    /// Bytes that are newer than any page that the kernel has, or is writing back.
    written: Vec<Range<u64>>,
    /// Bytes whose pages must go.
    pub dropped: Vec<Range<u64>>,
    /// If it has grown, all these bytes are new.
    pub grown: Option<Range<u64>>,
}

impl Stale {
    pub fn has_pages(&self) -> bool {
        !self.dropped.is_empty()
    }

    fn is_empty(&self) -> bool {
        !(self.attributes || self.may_have_new_time || self.listing || self.has_pages())
            && self.names.is_empty()
            && self.grown.is_none()
    }
}

/// One inode's stale things, which one thread at a time sends to the kernel.
pub struct Delivery<'a> {
    view: &'a KernelView,
    ino: u64,
    stamp: u32,
    pub stale: Stale,
}

impl KernelView {
    /// Tells whether the kernel has anything to drop for it.
    pub fn note(&self, ino: u64, notice: Notice<'_>) -> bool {
        let noted = self.with(ino, |held| {
            if held.has_attributes {
                held.more().stale.attributes = true;
            }
            match notice {
                Notice::Touched => {}
                Notice::Attributes if held.opens == 0 => {}
                Notice::Attributes => held.more().stale.may_have_new_time = true,
                Notice::Bytes { range, resizes } => note_bytes(held, range, resizes),
                Notice::Unmapped(range) if !held.has_bytes(&range) => {}
                Notice::Unmapped(range) => held.more().stale.dropped.push(range),
                Notice::Named(name) => self.note_name(ino, held, name),
                Notice::Unnamed(name) => {
                    held.listing.has_lost_a_name |= held.listing.was_read;
                    self.note_name(ino, held, name);
                }
            }
            held.more.as_ref().is_some_and(|more| !more.stale.is_empty())
        });
        noted == Some(true)
    }

    fn note_name(&self, dir: u64, held: &mut Held, name: &[u8]) {
        if held.listing.may_be_cached {
            held.listing.is_spoiled = true;
            held.more().stale.listing = true;
        }
        let was_told = |more: &More| {
            !more.names.is_empty() && more.names.contains_key(&self.hasher.hash_one(name))
        };
        if held.has_unknown_names || held.more.as_deref().is_some_and(was_told) {
            let stale = &mut held.more().stale;
            stale.names.push(name.into());
            stale.name_rows.extend(self.write_down_name(dir, name));
        }
    }

    /// The kernel sends one append at a time.
    pub fn begin_append(&self, ino: u64, at: u64) {
        self.with(ino, |held| held.more().appending_at = Some(at));
    }

    /// Tells whether the kernel has anything to drop for it.
    pub fn end_append(&self, ino: u64, written: Range<u64>, was_misplaced: bool) -> bool {
        let end = |held: &mut Held| {
            note_bytes(held, written, was_misplaced);
            held.more().appending_at = None;
            held.more().stale.has_pages() || was_misplaced || held.more().delivering.is_some()
        };
        self.with(ino, end) == Some(true)
    }

    /// Whether the file may have grown past a page that the kernel has yet to drop.
    pub fn may_have_old_end(&self, ino: u64) -> bool {
        let look = |held: &mut Held| {
            let appended = held.more.as_ref()?.appending_at.map(|at| at..u64::MAX);
            let cached = appended.filter(|bytes| held.has_bytes(bytes));
            let more = held.more();
            more.stale.dropped.extend(cached);
            let is_dropping = more.delivering.as_ref().is_some_and(|bytes| !bytes.is_empty());
            Some(more.stale.has_pages() || is_dropping)
        };
        self.with(ino, look).flatten() == Some(true)
    }

    /// The bytes that a write-back must leave alone.
    pub fn newer_bytes(&self, ino: u64) -> Vec<Range<u64>> {
        let newer = self.with(ino, |held| {
            let more = held.more.as_ref()?;
            Some(
                more.stale
                    .written
                    .iter()
                    .chain(more.delivering.iter().flatten())
                    .cloned()
                    .collect(),
            )
        });
        newer.flatten().unwrap_or_default()
    }

    pub fn all_stale(&self) -> Vec<u64> {
        self.find(|held| {
            held.more
                .as_ref()
                .is_some_and(|more| more.delivering.is_some() || !more.stale.is_empty())
        })
    }

    pub fn all_listed(&self) -> Vec<u64> {
        match self.ledger {
            Some(_) => self.all_ever_listed().collect(),
            None => self.find(|held| held.listing.may_be_cached),
        }
    }

    pub fn all_open(&self) -> Vec<u64> {
        self.find(|held| held.opens > 0)
    }

    pub fn holds(&self, ino: u64) -> bool {
        self.with(ino, |_| ()).is_some()
    }

    /// The number of the latest cut, if the kernel's idea of the size may still be too large.
    pub fn untold_cut(&self, ino: u64) -> Option<u64> {
        let untold = |more: &More| (more.cuts > more.cuts_told).then_some(more.cuts);
        self.with(ino, |held| held.more.as_deref().and_then(untold)).flatten()
    }

    pub fn note_cut_told(&self, ino: u64, cut: u64) {
        self.with(ino, |held| held.more().cuts_told = held.more().cuts_told.max(cut));
    }

    pub fn note_size_told(&self, ino: u64) {
        self.with(ino, |held| held.size_is_behind = false);
    }

    /// Waits for the delivery that is under way, and takes what is stale by then.
    pub fn begin_delivery(&self, ino: u64) -> Option<Delivery<'_>> {
        let shard = self.shard(ino);
        let mut all = shard.held.lock();
        while all.get(&ino)?.more.as_ref()?.delivering.is_some() {
            shard.delivered.wait(&mut all);
        }
        let held = all.get_mut(&ino)?;
        let (stamp, has_unknown_pages, more) = (held.stamp, held.has_unknown_pages, held.more());
        let mut stale = Some(std::mem::take(&mut more.stale)).filter(|stale| !stale.is_empty())?;
        more.delivering = Some(std::mem::take(&mut stale.written));
        // Where nobody fetches pages again, their neighbours may as well go too.
        if more.delivered_at.replace(stamp) == Some(stamp) {
            stale.dropped.iter_mut().for_each(|bytes| *bytes = pages::widened(bytes));
        }
        // From then on, the record has every page that the kernel has.
        if has_unknown_pages && stale.has_pages() {
            stale.dropped = vec![WHOLE_FILE];
        }
        Some(Delivery { view: self, ino, stamp, stale })
    }
}

fn note_bytes(held: &mut Held, range: Range<u64>, resizes: bool) {
    held.was_resized |= resizes;
    held.size_is_behind |= resizes && held.opens == 0;
    if resizes && held.opens > 0 {
        held.more().cuts += u64::from(range.end == u64::MAX);
        let grown = held.more().stale.grown.get_or_insert(range.clone());
        *grown = grown.start.min(range.start)..grown.end.max(range.end);
    }
    if held.has_bytes(&range) {
        let stale = &mut held.more().stale;
        stale.written.push(range.clone());
        stale.dropped.push(range);
    }
}

/// Why the kernel may have a name.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    /// The reply may still be on its way in.
    ThisServer,
    Predecessor,
}

impl Delivery<'_> {
    /// `None` if the kernel cannot have the name any more.
    pub fn source_of(&self, name: &[u8]) -> Option<Source> {
        let hash = self.view.hasher.hash_one(name);
        let look =
            |held: &mut Held| (held.more().names.get(&hash).copied(), held.has_unknown_names);
        match self.view.with(self.ino, look)? {
            (Some((Name::Leads(child), _)), _) => {
                self.view.holds(child).then_some(Source::ThisServer)
            }
            (Some(_), _) => Some(Source::ThisServer),
            (None, has_unknown_names) => has_unknown_names.then_some(Source::Predecessor),
        }
    }
}

impl Drop for Delivery<'_> {
    fn drop(&mut self) {
        let Delivery { view, ino, stamp, ref stale } = *self;
        view.with(ino, |held| {
            held.has_unknown_pages &= !stale.has_pages();
            if held.stamp == stamp {
                held.has_attributes &= !stale.attributes;
                held.listing.may_be_cached &= !stale.listing;
                stale.dropped.iter().for_each(|bytes| held.pages.remove(bytes));
            }
            let more = held.more();
            for hash in stale.names.iter().map(|name| view.hasher.hash_one(&name[..])) {
                if more.names.get(&hash).is_some_and(|&(_, at)| stamp.wrapping_sub(at) as i32 >= 0)
                {
                    more.set_name(hash, None);
                }
            }
            more.delivering = None;
        });
        view.shard(ino).delivered.notify_all();
    }
}
