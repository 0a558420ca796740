//! Cleans a log a piece at a time, in bounded space, and locks the inode only to splice each in.
//!
//! The snapshots that see the inode divide its log into *layers*. Only the state at the end of each
//! layer matters, so one reader runs ahead to find that *goal*. A second follows, and for whatever
//! an entry mentions, the new log says at once what the goal says. Entries that come later in the
//! old log can only lead to the same end, so the new log and the rest of the old one are always a
//! right log together.
//!
//! The work is two readings of the log, however many snapshots there are. One that is taken
//! meanwhile sees all that is being cleaned, and so changes nothing.

use super::condense::Condenser;
use super::{Motive, Target, patiently, queue};
use crate::Node;
use crate::error::{Attempt, Errno, Stop};
use crate::format::*;
use crate::inode::{Inode, Replay, Timeline};
use crate::log::{Damage, Entry, Listing, Log, Logged, PAGE_ROOM, Place};
use crate::service::Engine;
use crate::space::Reserve;
use crate::volume::Volume;
use std::collections::HashMap;
use std::ops::Range;

/// The reader that runs ahead.
struct Goal<'c> {
    replay: Replay<'c>,
    /// The last epoch of the layer whose end it shows.
    through: Epoch,
    /// Where each extended attribute's value starts.
    xattrs: HashMap<Box<[u8]>, Place>,
    segment: u32,
    listing: Listing,
    applied: usize,
}

struct Compaction<'c> {
    engine: &'c Engine,
    node: Node,
    /// As it was at the start.
    old: &'c Log,
    timeline: &'c Timeline,
    life: Range<Epoch>,
    /// The log's first segment now. Whoever else replaces the log changes that.
    first: NextSegment,
    goal: Goal<'c>,
    new: Condenser,
    /// As of the last entry read. The goal's could end the inode's life too early.
    links: u32,
    /// That entry was dropped, and the next may go on with its value.
    is_within_value: bool,
    /// There is room to say a page's neighbours along with it, which makes the log denser.
    may_run_ahead: bool,
}

/// Returns what [`Target::finish`] does. `Contended` if the inode stays busy, or its log moves.
pub fn compact(engine: &Engine, node: Node, motive: Motive) -> Attempt<bool> {
    let _turn = engine.queue.turn_at(node.ino);
    // Eviction would have the head count lines that a later piece takes out.
    let _kept = engine.cache().keep(node.ino);
    let (node, old, life, least, timeline) = patiently(engine, |op| {
        let held = op.lock_any(node)?;
        let timeline = op.context.lane()?.timeline().clone();
        let inode = op.inode(held);
        let least = queue::least_segments(inode);
        Ok((op.node(held), inode.log.clone(), inode.life.clone(), least, timeline))
    })?;
    let (volume, head) = (engine.volume(), old.head(node.generation));
    let mut compaction = Compaction {
        engine,
        node,
        old: &old,
        timeline: &timeline,
        life,
        first: head.first,
        goal: Goal {
            replay: Replay::new(old.slot(node.ino), &head, volume.key, &timeline),
            through: Epoch(0),
            xattrs: HashMap::new(),
            segment: *old.numbers().start(),
            listing: Listing::default(),
            applied: 0,
        },
        new: Condenser::new(volume.key, node.ino, &old),
        links: 0,
        is_within_value: false,
        may_run_ahead: engine.space().available(Reserve::Half) > 4 * least,
    };
    compaction.run(motive)
}

/// In a large directory each name is a cache miss. Those of a segment can all be under way at once.
fn prefetch_names<const N: usize>(listing: &Listing, inodes: [&Inode; N]) {
    for names in inodes.into_iter().filter_map(|inode| inode.names().ok()) {
        for (_, _, entry) in listing.entries.iter_from(0) {
            if let Entry::AddName(_, name) = entry {
                names.search(name);
            }
        }
    }
}

impl Goal<'_> {
    fn advance(&mut self, volume: &Volume, ino: u64, log: &Log) -> Result<(), Damage> {
        loop {
            for (place, epoch, entry) in self.listing.entries.iter_from(self.applied) {
                let logged = Logged { entry, stamp: Stamp::NONE, epoch, place };
                if epoch > self.through && !self.replay.skips(epoch) {
                    return Ok(());
                } else if let Entry::SetXattr(set, name, _) = entry
                    && set.offset == 0
                    && !self.replay.skips(epoch)
                {
                    self.xattrs.insert(name.into(), place);
                }
                self.replay.apply(&logged, |_, _| {})?;
                self.applied += 1;
            }
            if !log.numbers().contains(&self.segment) {
                return Ok(());
            }
            self.listing = log.list(volume, ino, self.segment)?;
            prefetch_names(&self.listing, [&self.replay.inode]);
            self.segment += 1;
            self.applied = 0;
        }
    }
}

impl Compaction<'_> {
    fn run(&mut self, motive: Motive) -> Attempt<bool> {
        let (first, last) = self.old.numbers().into_inner();
        let mut piece = self.lines_per_piece();
        for segment in first..last {
            let listing = self.read(segment)?;
            self.new.splice.cover(&listing);
            if self.new.splice.draft.lines() > piece && !self.is_within_value {
                self.splice_piece()?;
                self.new.renumbering = self.new.splice.rest.segment.wrapping_sub(segment + 1);
                piece = self.lines_per_piece();
            }
        }
        let known = self.read(last)?.entries.entries.len();
        self.splice_last(known, motive)
    }

    /// Half of what is free, since a segment's entries may take more room in the new log.
    fn lines_per_piece(&self) -> usize {
        let segments = self.engine.space().available(Reserve::Whole) / 4;
        (segments.clamp(1, self.engine.queue.longest_piece()) * (PAGE_ROOM - 3)) as usize
    }

    fn read(&mut self, segment: u32) -> Attempt<Listing> {
        let volume = self.engine.volume();
        let read = self.old.list(volume, self.node.ino, segment).and_then(|listing| {
            prefetch_names(&listing, [&self.goal.replay.inode, self.new.said()]);
            let mut entries = listing.entries.iter_from(0);
            entries.try_for_each(|(place, epoch, entry)| self.follow(place, epoch, entry))?;
            drop(entries);
            Ok(listing)
        });
        // The segment may have been freed, which is no damage.
        read.or_else(|_| self.locked(|_, _| Err(Errno::EIO.into())))
    }

    fn follow(&mut self, place: Place, epoch: Epoch, entry: Entry<'_>) -> Result<(), Damage> {
        if self.goal.replay.skips(epoch) {
            return Ok(());
        } else if epoch > self.goal.through {
            self.start_layer(epoch)?;
        }
        let (new, goal) = (&mut self.new, &self.goal.replay.inode);
        new.epoch = epoch.min(self.life.end);
        self.is_within_value = false;
        match entry {
            Entry::Born(born) => {
                self.links = born.links.get();
                new.birth(goal, self.links);
            }
            Entry::Attributes(Attributes { links, .. }) | Entry::Links(Links { links, .. }) => {
                self.links = links.get();
            }
            Entry::Accessed(_) => {}
            Entry::Pages(pages, records) => {
                let (first, width) = (pages.first_index.get(), MAX_ENTRY_PAGES as u64);
                let exact = first..first + records.len() as u64;
                let wide = first / width * width..exact.end.next_multiple_of(width);
                if new.lags(goal, exact.clone()) {
                    new.pages(goal, if self.may_run_ahead { wide } else { exact });
                }
            }
            Entry::Punch(punch) => new.hole(goal, punch.first_index.get()..punch.end_index.get()),
            Entry::Inline(inline, bytes) => {
                if goal.file().is_ok_and(|file| file.patches.iter().any(|it| it.place() == place)) {
                    new.inline(goal, inline.offset.get(), bytes, place);
                }
            }
            Entry::AddName(_, name) | Entry::RemoveName(_, name) => {
                let child = |inode: &Inode| inode.names().ok()?.get(name);
                let wanted = child(goal);
                if wanted != child(new.said()) {
                    new.name(goal, name, wanted);
                }
            }
            Entry::SetXattr(_, name, part) => {
                if goal.xattrs().contains_key(name) && place >= self.goal.xattrs[name] {
                    new.repeat(entry, place);
                } else {
                    self.is_within_value = part.len() == MAX_ENTRY_BYTES;
                }
            }
            Entry::RemoveXattr(_, name) => {
                if !goal.xattrs().contains_key(name) && new.said().xattrs().contains_key(name) {
                    new.repeat(entry, place);
                }
            }
        }
        Ok(())
    }

    /// Ends the layer before, if there is one.
    fn start_layer(&mut self, epoch: Epoch) -> Result<(), Damage> {
        if self.new.said().is_born() {
            self.new.attributes(&self.goal.replay.inode, self.links);
        }
        let later = self.timeline.witnesses(&(epoch.max(self.life.start)..self.life.end));
        let witness = later.first().filter(|_| self.node.ino != CATALOG_INO);
        self.goal.through = witness.map_or(Epoch::LAST, |snapshot| snapshot.epoch);
        self.goal.advance(self.engine.volume(), self.node.ino, self.old)
    }

    fn splice_piece(&mut self) -> Attempt<()> {
        self.new.attributes(&self.goal.replay.inode, self.links);
        let engine = self.engine;
        patiently(engine, |op| engine.require_feature(op, feature::PARTIAL_CLEANING))?;
        self.first = self.locked(|mut target, new| {
            target.splice(&mut new.splice, true, Reserve::Whole)?;
            Ok(target.inode.log.head(0).first)
        })?;
        Ok(())
    }

    /// The last segment may have gained entries beyond those `known`, which are kept as they are.
    fn splice_last(&mut self, known: usize, motive: Motive) -> Attempt<bool> {
        self.new.attributes(&self.goal.replay.inode, self.links);
        let (drafted, rest) = (self.new.splice.draft.entries.len(), self.new.splice.rest);
        self.locked(|target, Condenser { splice, .. }| {
            splice.draft.truncate(drafted);
            splice.rest = rest;
            let (volume, ino) = (target.engine.volume(), target.ino);
            let listing = target.inode.log.list(volume, ino, rest.segment);
            let listing = listing.map_err(|damage| volume.unrepairable(ino, damage))?;
            for (place, epoch, entry) in listing.entries.iter_from(known) {
                splice.draft.push_from(place, epoch, entry);
            }
            splice.cover(&listing);
            target.finish(splice, motive)
        })
    }

    fn locked<R>(
        &mut self,
        mut work: impl FnMut(Target<'_>, &mut Condenser) -> Attempt<R>,
    ) -> Attempt<R> {
        let (engine, ino) = (self.engine, self.node.ino);
        let outcome = patiently(engine, |op| {
            let held = op.lock_any(self.node)?;
            let cell = op.context.cell(held);
            let (inode, lane) = op.context.inode_and_lane(held)?;
            let is_ours = inode.log.head(0).first == self.first;
            is_ours
                .then(|| work(Target { engine, lane, ino, cell, inode }, &mut self.new))
                .transpose()
        });
        outcome?.ok_or(Stop::Contended)
    }
}
