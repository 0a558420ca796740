//! The pages that are being moved.
//!
//! A move holds a reference to the old page and to its copy. So the old one stays as it is, and the
//! copy stays taken, while one log after another is changed to name it.

use super::relocate::{self, History};
use crate::Node;
use crate::error::Attempt;
use crate::format::{Epoch, PAGE_SIZE, Page, Run};
use crate::inode::{Detail, PageRef, State};
use crate::media::{Aligned, Barrier};
use crate::service::{Engine, retire, snapshot};
use crate::volume::PageHealth;
use std::collections::HashMap;
use std::ops::Range;

/// The reference that was found to a page, and the copy, once there is one.
pub type Planned = HashMap<Page, (PageRef, Option<Page>)>;

pub struct Moves<'m> {
    engine: &'m Engine,
    planned: Planned,
    /// Dead references that the logs no longer have, and the holdings still do.
    superseded: Vec<(Page, Range<Epoch>)>,
    moved: u64,
}

/// What a look at one inode found.
pub struct Found {
    /// They have just been held, and need a copy.
    pub pages: Vec<PageRef>,
    /// Its log has to change.
    pub is_moving: bool,
}

/// Held pages of a file, from the start of a chunk's worth at `index` on.
pub struct Part {
    pub index: u64,
    pub pages: Vec<PageRef>,
}

impl<'m> Moves<'m> {
    pub fn new(engine: &'m Engine) -> Moves<'m> {
        Moves { engine, planned: Planned::new(), superseded: Vec::new(), moved: 0 }
    }

    pub fn moved(&self) -> u64 {
        self.moved
    }

    pub fn pending(&self) -> u64 {
        self.planned.len() as u64
    }

    /// The caller keeps the page from being freed. Tells whether it is new.
    fn hold_page(&mut self, page: PageRef) -> bool {
        let is_new = page.state() != State::Unprotected && !self.planned.contains_key(&page.page);
        if is_new {
            self.engine.space().start_move(page.page);
            self.engine.space().shares().add(page.page, 1);
            self.planned.insert(page.page, (page, None));
        }
        is_new
    }

    /// Holds the pages that `should_move` among those of an inode, in the present or a snapshot.
    pub fn hold(&mut self, ino: u64, should_move: impl Fn(Page) -> bool) -> Attempt<Found> {
        relocate::with_history(self.engine, ino, |_, History { inode, dead, .. }| {
            let mut found =
                Found { pages: Vec::new(), is_moving: inode.log.pages().any(&should_move) };
            for page in inode.page_refs().chain(dead.iter().map(|(page, _)| *page)) {
                found
                    .pages
                    .extend((should_move(page.page) && self.hold_page(page)).then_some(page));
                found.is_moving |= self.planned.contains_key(&page.page);
            }
            Ok(found)
        })
    }

    /// Holds each chunk's worth of a file that is not contiguous, from the page at `start` on, until
    /// it has over `enough`. Gives them, and the index at which to go on.
    pub fn hold_scattered_parts(
        &mut self,
        node: Node,
        start: u64,
        enough: u64,
    ) -> Attempt<(Vec<Part>, Option<u64>)> {
        let (engine, held) = (self.engine, self.pending());
        let chunk = u64::from(engine.volume().layout.chunk_pages);
        Ok(engine.cache().inspect(node, Detail::Everything, |inode| {
            let (pages, mut parts) = (&inode.file()?.pages, Vec::new());
            let part_from =
                |index| pages.range(index..u64::MAX).next().map(|(it, _)| it / chunk * chunk);
            let mut next = part_from(start);
            while let Some(index) = next.filter(|_| self.pending() - held <= enough) {
                let mut part: Vec<_> =
                    pages.range(index..index + chunk).map(|(_, page)| page).collect();
                let follows = |pair: &[PageRef]| {
                    pair[0].page + 1 == pair[1].page && u64::from(pair[1].page.0) % chunk != 0
                };
                if !part.windows(2).all(follows) {
                    part.retain(|&page| self.hold_page(page));
                    parts.extend((!part.is_empty()).then_some(Part { index, pages: part }));
                }
                next = part_from(index + chunk);
            }
            Ok((parts, next))
        })?)
    }

    /// Copies held pages to what `take` gives for so many. Tells whether it gave enough; the others
    /// stay where they are, as do those that are damaged.
    pub fn copy(
        &mut self,
        pages: &[PageRef],
        mut take: impl FnMut(u32) -> Option<Run>,
    ) -> Attempt<bool> {
        let (volume, space) = (self.engine.volume(), self.engine.space());
        retire::retire_losses(self.engine);
        let (mut place, mut bytes) = (Some(Run::default()), Aligned([0; PAGE_SIZE]));
        for (done, old) in pages.iter().enumerate() {
            if place.is_some_and(|run| run.count == 0) {
                place = take((pages.len() - done).try_into().unwrap_or(u32::MAX));
            }
            let next = pages.get(done + 1).map(|next| next.page);
            let mut is_readable = || {
                old.is_unwritten()
                    || volume.read_page(old.page, old.crc, &mut bytes.0, next) != PageHealth::Lost
            };
            let Some(run) = place.as_mut().filter(|_| volume.may_write() && is_readable()) else {
                self.forget(old.page);
                continue;
            };
            let new = run.split_front(1).first;
            if !old.is_unwritten() {
                volume.write_page(new, &bytes.0);
            }
            space.start_move(new);
            self.planned.insert(old.page, (*old, Some(new)));
            self.moved += 1;
        }
        space.release(place.into_iter().flat_map(Run::pages));
        if !pages.is_empty() {
            volume.fence(Barrier::CleanedLog)?;
        }
        Ok(place.is_some())
    }

    /// Has an inode's log, and DRAM, name the copies. Frees the old pages that nothing else has.
    pub fn apply(&mut self, ino: u64) -> Attempt<()> {
        let left = relocate::relocate(self.engine, ino, &self.planned, &mut self.superseded)?;
        self.forget_unused(left);
        Ok(())
    }

    fn forget_unused(&mut self, pages: Vec<Page>) {
        let shares = self.engine.space().shares();
        pages
            .into_iter()
            .filter(|&page| shares.references(page) == 1)
            .for_each(|page| self.forget(page));
    }

    fn forget(&mut self, old: Page) {
        if let Some((_, new)) = self.planned.remove(&old) {
            [old].into_iter().chain(new).for_each(|page| self.engine.space().end_move(page));
        }
    }

    /// Has the snapshots give up the old pages whose copies they hold.
    pub fn update_holdings(&mut self) {
        let (mut holdings, timeline) =
            (snapshot::retained(self.engine), self.engine.cache().timeline());
        // Cleaning shifts the epochs in a log, but not past any snapshot.
        let seen_by = |life: &Range<Epoch>| {
            let witnesses = timeline.witnesses(life);
            [witnesses.first(), witnesses.last()].map(|snapshot| snapshot.map(|it| it.epoch))
        };
        let mut superseded = HashMap::<_, u64>::new();
        for (page, life) in self.superseded.drain(..) {
            *superseded.entry((page, seen_by(&life))).or_default() += 1;
        }
        let released = holdings.take_pages(|page, life| {
            let count = superseded.get_mut(&(page, seen_by(life))).filter(|count| **count > 0);
            count.map(|count| *count -= 1).is_some()
        });
        drop(holdings);
        self.engine.space().release(released);
        self.forget_unused(self.planned.keys().copied().collect());
    }

    /// Ends every move.
    pub fn finish(&mut self) {
        self.update_holdings();
        let holdings = snapshot::retained(self.engine);
        let mut held = holdings.iter().flat_map(|(_, holding)| &holding.pages);
        // Cleaning may have joined references, so that the holdings have one which no log has.
        if held.any(|page| self.planned.contains_key(page)) {
            self.engine.space().note_leak();
        }
        self.planned
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|page| self.forget(page));
    }
}

impl Drop for Moves<'_> {
    fn drop(&mut self) {
        if !self.planned.is_empty() {
            self.engine.space().note_leak();
        }
    }
}
