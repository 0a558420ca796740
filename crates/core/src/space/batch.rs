//! A lane's own free pages, so that most operations never touch the shared map.

use super::free::{Preference, runs_in};
use super::{Allocator, FreeMap, Reserve};
use crate::error::{Attempt, Stop};
use crate::format::{Page, Run};
use crate::volume::{Layout, Protection};
use std::collections::VecDeque;

/// Pages move between a lane and the map this many at a time.
const BATCH: u32 = 64;
/// Or up to this many, for a large write.
const MOST: u32 = 8 * BATCH;
/// A lane that frees a page for each that it takes cycles through this many. Its next visit to the
/// map comes so late that it finds everything cold, and costs as much as twenty writes.
const CYCLE: u32 = 4 * BATCH;
const SEGMENT_BATCH: u32 = 16;
/// Enough to keep a CPU's page walkers busy, and few enough not to show in a write's latency.
const PREFETCHED: usize = 16;
/// While space is ample, a lane reuses what it has freed this often before it moves on to other
/// pages: seldom enough to spread wear.
const REUSES: u8 = 64;

#[derive(Default)]
pub struct Batch {
    pages: VecDeque<Run>,
    /// How many pages those runs hold.
    held: u32,
    /// How many of the runs [`Batch::prefetch_runs`] has named.
    prefetched: usize,
    /// For each copy of log segments. Taken from `pages`, they would put its runs out of step with
    /// writes of several pages, and each of those would land in two pieces.
    segments: [Run; 2],
    /// What follows the last page of a growing file.
    ahead: Run,
    freed: Vec<Page>,
    reuses_left: u8,
    /// The members that were near when these pages were taken.
    near: u32,
}

impl Batch {
    /// Up to `count` consecutive pages.
    #[inline(always)]
    pub fn take(&mut self, space: &Allocator, count: u32, reserve: Reserve) -> Attempt<Run> {
        self.stay_near(space);
        if count >= BATCH
            && count > self.held
            && let Some(run) = self.take_unbroken(space, count, reserve)
        {
            return Ok(run);
        } else if self.pages.is_empty() {
            self.refill(space, count, reserve)?;
            self.line_up(count);
        }
        let front = self.pages.front_mut().ok_or(Stop::NoSpace)?;
        let run = front.split_front(count);
        self.held -= run.count;
        if front.count == 0 {
            self.pages.pop_front();
            self.prefetched = self.prefetched.saturating_sub(1);
        }
        Ok(run)
    }

    /// Names where the next few runs start, once those that it named before are used up.
    #[inline(always)]
    pub fn prefetch_runs(&mut self, name: impl Fn(Page)) {
        if self.prefetched == 0 {
            self.prefetched = self.pages.len().min(PREFETCHED);
            self.pages.range(..self.prefetched).for_each(|run| name(run.first));
        }
    }

    #[inline]
    fn stay_near(&mut self, space: &Allocator) {
        let near = space.near_members();
        if near != self.near {
            self.give_back(space);
            self.near = near;
        }
    }

    /// Were large writes to share the batch, the log's pages would come to lie between theirs, and
    /// each overwrite would leave the file in more pieces.
    fn take_unbroken(&mut self, space: &Allocator, count: u32, reserve: Reserve) -> Option<Run> {
        let mut map = space.lock();
        self.give_freed(&mut map);
        let granted = space.grant(&map, count.min(MOST), 0, reserve).ok()?;
        map.take_unbroken(granted, self.near)
    }

    /// Moves what is left over from writes of `count` pages to the back. At the front, one such
    /// piece would have every later write start in one run and end in the next.
    fn line_up(&mut self, count: u32) {
        if (2..BATCH).contains(&count) {
            let odd = self.pages.iter_mut().map(|run| run.split_front(run.count % count));
            let odd: Vec<_> = odd.collect();
            self.pages.extend(odd);
            self.pages.retain(|run| run.count > 0);
        }
    }

    fn refill(&mut self, space: &Allocator, count: u32, reserve: Reserve) -> Attempt<()> {
        let runs = || runs_in(&self.freed, space.chunk_pages);
        // Many pieces that are shorter than the write would scatter it.
        let suit = || count == 1 || 3 * runs().count() * count as usize <= 4 * self.freed.len();
        if self.reuses_left > 0 && self.freed.len() >= BATCH as usize / 2 && suit() {
            self.pages.extend(runs());
            (self.reuses_left, self.held) = (self.reuses_left - 1, self.freed.len() as u32);
            self.freed.clear();
            return Ok(());
        }
        let overwrites = count <= BATCH / 4 && self.freed.len() >= BATCH as usize / 4;
        let mut map = space.lock();
        self.give_freed(&mut map);
        let batch = if overwrites && space.is_ample(&map, CYCLE) { CYCLE } else { BATCH };
        let wanted = space.grant(&map, count.min(MOST), batch, reserve)?;
        self.reuses_left = if wanted > count { REUSES } else { 0 };
        self.held += map.take_scattered(wanted, space.near(), &mut self.pages);
        Ok(())
    }

    /// Up to `count` pages at `goal`, or from the start of a whole chunk if there is no goal.
    #[inline]
    pub fn take_stream(
        &mut self,
        space: &Allocator,
        goal: Option<Page>,
        count: u32,
        reserve: Reserve,
    ) -> Option<Run> {
        self.stay_near(space);
        if self.ahead.count == 0 || Some(self.ahead.first) != goal {
            let mut map = space.lock();
            map.give(std::mem::take(&mut self.ahead));
            // A large write takes only its own pages, since another lane may serve the next.
            let wanted = space
                .grant(&map, count, if count < BATCH / 4 { BATCH } else { count }, reserve)
                .ok()?;
            self.ahead = match goal {
                Some(goal) => map.take_at(goal, wanted),
                None => map.start_stream(wanted, self.near),
            }?;
        }
        Some(self.ahead.split_front(count))
    }

    /// Two pages in different chunks, and on different members where there are several. Only the
    /// end of the reserve can lie in one chunk, and then that has to do.
    pub fn take_pair(
        &mut self,
        space: &Allocator,
        layout: &Layout,
        reserve: Reserve,
    ) -> Attempt<[Page; 2]> {
        self.stay_near(space);
        if self.segments[0].count == 0 {
            self.refill_segments(0, space, space.near(), reserve)?;
        }
        let first = self.segments[0].split_front(1).first;
        if let (Protection::Mirror, Some(twin)) = (layout.protection, layout.partner(first)) {
            return Ok([first, twin.page()]);
        }
        let apart = space.apart_from(layout, first);
        let is_apart = |page: Page| {
            apart.not_chunk != Some(layout.chunk_of(page) as u32)
                && layout.zone(page).is_some_and(|zone| apart.members >> zone.member & 1 == 1)
        };
        if self.segments[1].count == 0 || !is_apart(self.segments[1].first) {
            self.refill_segments(1, space, apart, reserve)
                .inspect_err(|_| space.lock().give(Run::single(first)))?;
        }
        Ok([first, self.segments[1].split_front(1).first])
    }

    fn refill_segments(
        &mut self,
        copy: usize,
        space: &Allocator,
        preference: Preference,
        reserve: Reserve,
    ) -> Attempt<()> {
        let mut map = space.lock();
        map.give(std::mem::take(&mut self.segments[copy]));
        if !space.is_ample(&map, SEGMENT_BATCH) {
            self.give_freed(&mut map);
        }
        let wanted = space.grant(&map, 1, SEGMENT_BATCH, reserve)?;
        let anywhere = Preference { not_chunk: None, ..preference };
        let run = map.take(wanted, preference).or_else(|| map.take(1, anywhere));
        self.segments[copy] = run.ok_or(Stop::NoSpace)?;
        Ok(())
    }

    /// Gives up one reference to `page`.
    #[inline(always)]
    pub fn release(&mut self, space: &Allocator, page: Page) {
        if space.shares.release(page) {
            self.freed.push(page);
            if self.freed.len() > CYCLE as usize {
                self.shed(space);
            }
        }
    }

    /// The same for each page of `run`.
    pub fn release_run(&mut self, space: &Allocator, run: Run) {
        if space.shares.may_share(run) {
            return run.pages().for_each(|page| self.release(space, page));
        }
        if run.count < BATCH && self.freed.len() + run.count as usize <= CYCLE as usize {
            return self.freed.extend(run.pages());
        }
        let mut map = space.lock();
        self.give_freed(&mut map);
        map.give_across_chunks(run);
    }

    #[cold]
    fn shed(&mut self, space: &Allocator) {
        self.give_freed(&mut space.lock());
    }

    /// Returns everything to the map.
    pub fn give_back(&mut self, space: &Allocator) {
        (self.reuses_left, self.held, self.prefetched) = (0, 0, 0);
        let loose = std::mem::take(&mut self.segments).into_iter();
        let loose = loose.chain([std::mem::take(&mut self.ahead)]);
        let mut map = space.lock();
        self.pages.drain(..).chain(loose).for_each(|run| map.give(run));
        self.give_freed(&mut map);
    }

    fn give_freed(&mut self, map: &mut FreeMap) {
        map.give_pages(&self.freed);
        self.freed.clear();
    }
}
