//! The free pages, and the policy that keeps chunks whole.
//!
//! Small allocations fill the fullest broken chunks first, so that the emptier ones drain and become
//! whole again. Chunks that are about as full, and the pages within each, are used in rotation, so
//! that wear spreads. A chunk that a growing file has started is a *stream*: others leave it alone
//! for a while, so that the file gets one aligned extent. After that it is the file's *tail*. While
//! most free pages lie in whole chunks, one of those is broken sooner than a tail is filled, so that
//! deleting the file makes its tail whole. A large write passes over small holes while there are
//! few of them.

use super::Bitmap;
use crate::format::{Page, Run};
use crate::volume::{Layout, Zone};
use std::collections::VecDeque;
use std::ops::Range;

const MAX_STREAMS: usize = 32;
/// How many chunks of each grade a search for contiguous pages tries before it breaks a whole one.
const SEARCH: usize = 8;
/// Broken chunks are sorted by their free pages into grades, from the fullest to the emptiest.
/// These two come after those.
const TAIL: usize = 14;
const WHOLE: usize = 15;

#[derive(Clone, Copy, Default, PartialEq)]
enum Role {
    #[default]
    Shared,
    Stream,
    Tail,
    /// It is being emptied.
    Draining,
}

#[derive(Clone, Copy, Default)]
struct Chunk {
    free: u16,
    /// Where the next search in it starts.
    cursor: u16,
    member: u8,
    role: Role,
    /// A bit for each grade whose queue holds it. It stays in an outdated one until its turn comes.
    queued: u16,
}

/// A queue of chunks for each grade.
type Member = [VecDeque<u32>; WHOLE + 1];

/// Where an allocation should come from.
#[derive(Clone, Copy)]
pub struct Preference {
    /// A bit for each member that is tried first.
    pub members: u32,
    /// A chunk that must not be used.
    pub not_chunk: Option<u32>,
}

pub struct FreeMap {
    pub bits: Bitmap,
    pub free: u64,
    whole_chunks: u64,
    /// A page was freed twice, so others that look free may be in use. Nothing more is allocated.
    pub is_wrong: bool,
    chunk_pages: u32,
    chunks: Vec<Chunk>,
    members: Vec<Member>,
    streams: VecDeque<u32>,
    is_draining: bool,
    /// The member that gave the last whole chunk, so that large files stripe.
    turn: usize,
}

/// The runs that `pages` make up as they stand. None crosses the end of a chunk.
#[inline]
pub fn runs_in(pages: &[Page], chunk_pages: u32) -> impl Iterator<Item = Run> {
    let follows =
        move |&page: &Page, &next: &Page| next == page + 1 && next.0 & (chunk_pages - 1) != 0;
    pages.chunk_by(follows).map(|run| Run { first: run[0], count: run.len() as u32 })
}

impl FreeMap {
    /// `bits` is set for the free pages. Bits outside the allocatable zones are ignored.
    pub fn new(layout: &Layout, mut bits: Bitmap) -> FreeMap {
        for zone in layout.zones.iter().filter(|zone| zone.role != crate::format::role::ALLOCATABLE)
        {
            bits.set(zone.pages, false);
        }
        let beyond = layout.pages.next_multiple_of(64) - layout.pages;
        bits.set(Run { first: Page(layout.pages), count: beyond }, false);
        let mut map = FreeMap {
            bits,
            free: 0,
            whole_chunks: 0,
            is_wrong: false,
            chunk_pages: layout.chunk_pages,
            chunks: Vec::new(),
            members: Vec::new(),
            streams: VecDeque::new(),
            is_draining: false,
            turn: 0,
        };
        map.lengthen(layout);
        layout.allocatable().for_each(|zone| map.take_in(zone));
        map
    }

    /// Makes room for all of a layout's pages and members.
    pub fn lengthen(&mut self, layout: &Layout) {
        let members = layout.zones.iter().map(|zone| zone.member + 1).max().unwrap_or(0);
        self.members.resize_with(members, Member::default);
        self.chunks.resize((layout.pages / layout.chunk_pages) as usize, Chunk::default());
        self.bits.0.resize(layout.pages.div_ceil(64) as usize, 0);
    }

    /// Starts handing out those pages of a zone whose bits are set.
    pub fn take_in(&mut self, zone: &Zone) {
        for page in zone.pages.pages().step_by(self.chunk_pages as usize) {
            let chunk = self.chunk_of(page);
            self.chunks[chunk as usize].member = zone.member as u8;
            self.gain(chunk, self.bits.count(self.pages_of(chunk)));
        }
    }

    #[inline]
    fn chunk_of(&self, page: Page) -> u32 {
        page.0 >> self.chunk_pages.trailing_zeros()
    }

    fn pages_of(&self, chunk: u32) -> Run {
        Run { first: Page(chunk * self.chunk_pages), count: self.chunk_pages }
    }

    #[inline]
    fn is_whole(&self, chunk: u32) -> bool {
        u32::from(self.chunks[chunk as usize].free) == self.chunk_pages
    }

    /// Whether at least half of the free pages lie in whole chunks.
    pub fn is_mostly_whole(&self) -> bool {
        2 * self.whole_pages() >= self.free
    }

    pub fn whole_pages(&self) -> u64 {
        self.whole_chunks * u64::from(self.chunk_pages)
    }

    /// Each with its free pages.
    pub fn broken_chunks(&self) -> Vec<(u32, u32)> {
        let all = (0..).zip(self.chunks.iter().map(|chunk| u32::from(chunk.free)));
        all.filter(|&(_, free)| free > 0 && free < self.chunk_pages).collect()
    }

    /// Closes some broken chunks, and opens the holes of all the others, streams and tails too.
    pub fn drain(&mut self, is_closed: impl Fn(u32) -> bool) {
        self.is_draining = false;
        for number in 0..self.chunks.len() as u32 {
            self.is_draining |= is_closed(number);
            self.chunks[number as usize].role =
                if is_closed(number) { Role::Draining } else { Role::Shared };
            self.gain(number, 0);
        }
    }

    pub fn stop_draining(&mut self) -> Option<()> {
        self.is_draining.then(|| self.drain(|_| false))
    }

    /// The grades to use up before a whole chunk is broken. A filled tail would outlive its file.
    fn grades_to_fill(&self) -> Range<usize> {
        if self.is_mostly_whole() { 0..TAIL } else { 0..WHOLE }
    }

    /// `run` lies within one chunk.
    #[inline]
    pub fn give(&mut self, run: Run) {
        if run.count > 0 && self.bits.count(run) > 0 {
            ::log::error!(
                "{run:?} is freed twice, so a log or the checkpoint is wrong; run \"pmfs fsck\""
            );
            self.is_wrong = true;
        } else if run.count > 0 {
            self.bits.set(run, true);
            self.gain(self.chunk_of(run.first), run.count);
        }
    }

    pub fn give_across_chunks(&mut self, mut run: Run) {
        while run.count > 0 {
            self.give(run.split_front(self.chunk_pages - run.first.0 % self.chunk_pages));
        }
    }

    /// Frees pages that are likely to follow one another.
    pub fn give_pages(&mut self, pages: &[Page]) {
        runs_in(pages, self.chunk_pages).for_each(|run| self.give(run));
    }

    /// `None` if small allocations cannot use the chunk.
    #[inline]
    fn grade(&self, number: u32) -> Option<usize> {
        let Chunk { free, role, .. } = self.chunks[number as usize];
        match (u32::from(free), role) {
            (0, _) | (_, Role::Stream | Role::Draining) => None,
            (_, Role::Tail) => Some(TAIL),
            (free, _) if free == self.chunk_pages => Some(WHOLE),
            (free, _) => Some(self.grade_of(free)),
        }
    }

    #[inline]
    fn grade_of(&self, free: u32) -> usize {
        (free as usize * TAIL) >> self.chunk_pages.trailing_zeros()
    }

    #[inline]
    fn gain(&mut self, number: u32, pages: u32) {
        let chunk = &mut self.chunks[number as usize];
        chunk.free += pages as u16;
        if u32::from(chunk.free) == self.chunk_pages {
            chunk.role = Role::Shared;
            self.whole_chunks += u64::from(pages > 0);
        }
        self.free += u64::from(pages);
        let Some(grade) = self.grade(number) else { return };
        let chunk = &mut self.chunks[number as usize];
        if chunk.queued & 1 << grade == 0 {
            chunk.queued |= 1 << grade;
            self.members[usize::from(chunk.member)][grade].push_back(number);
        }
    }

    /// The chunk whose turn it is among those of one grade.
    #[inline]
    fn next_of(&mut self, member: usize, grade: usize) -> Option<u32> {
        loop {
            let number = *self.members[member][grade].front()?;
            if self.grade(number) == Some(grade) {
                return Some(number);
            }
            self.members[member][grade].pop_front();
            self.chunks[number as usize].queued &= !(1 << grade);
        }
    }

    /// `run` is free, and lies within one chunk.
    #[inline]
    pub fn remove(&mut self, run: Run) -> Run {
        self.bits.set(run, false);
        self.lose(self.chunk_of(run.first), run.count);
        run
    }

    #[inline]
    fn lose(&mut self, chunk: u32, pages: u32) {
        self.whole_chunks -= u64::from(self.is_whole(chunk) && pages > 0);
        self.chunks[chunk as usize].free -= pages as u16;
        self.free -= u64::from(pages);
        self.gain(chunk, 0);
    }

    /// Up to `count` consecutive pages from anywhere.
    pub fn take(&mut self, count: u32, preference: Preference) -> Option<Run> {
        for members in [preference.members, u32::MAX] {
            let fill = |map: &mut FreeMap, grades: Range<usize>| {
                map.in_turn(members).find_map(|member| {
                    grades
                        .clone()
                        .find_map(|grade| map.take_broken(member, grade, count, preference))
                })
            };
            let grades = self.grades_to_fill();
            let run = fill(self, grades.clone())
                .or_else(|| self.break_whole(count, members))
                .or_else(|| fill(self, grades.end..WHOLE));
            if run.is_some() {
                return run;
            }
        }
        self.end_oldest_stream().or_else(|| self.stop_draining())?;
        self.take(count, preference)
    }

    /// Adds up to `count` pages from anywhere to `runs`, and tells how many.
    pub fn take_scattered(
        &mut self,
        count: u32,
        preference: Preference,
        runs: &mut VecDeque<Run>,
    ) -> u32 {
        let mut left = count;
        while let Some(first) = (left > 0).then(|| self.take(left, preference)).flatten() {
            runs.push_back(first);
            left -= first.count;
            left -= self.take_following(first, left, runs);
        }
        count - left
    }

    /// The same from the rest of the chunk that `last` came from. It settles the chunk's account
    /// only once, which would otherwise be most of the work.
    fn take_following(&mut self, mut last: Run, count: u32, runs: &mut VecDeque<Run>) -> u32 {
        let (number, mut taken) = (self.chunk_of(last.first), 0);
        let start = self.pages_of(number).first.0;
        while taken < count
            && let Some(run) = self
                .bits
                .first_run(last.first.0 + last.count..start + self.chunk_pages, count - taken)
        {
            self.bits.set(run, false);
            self.chunks[number as usize].cursor = (run.first.0 + run.count - start) as u16;
            runs.push_back(run);
            (last, taken) = (run, taken + run.count);
        }
        self.lose(number, taken);
        taken
    }

    /// `count` consecutive pages, 64 or more, or a whole chunk, if they are found at once. It breaks
    /// a chunk only while seven eighths of the free pages lie in whole ones.
    pub fn take_unbroken(&mut self, count: u32, members: u32) -> Option<Run> {
        let roomy = self.grade_of(count)..TAIL;
        let found = self.in_turn(members).find_map(|member| {
            roomy.clone().find_map(|grade| self.next_hole(member, grade, count))
        });
        let may_break = 8 * self.whole_pages() >= 7 * self.free;
        match found {
            Some(run) => Some(self.remove(run)),
            None => may_break.then(|| self.break_whole(count, members))?,
        }
    }

    /// Chunks without such a hole go to the back, so that they never hide those that have one.
    /// Holes that nobody finds add up until no chunk may be broken, and large writes are scattered.
    fn next_hole(&mut self, member: usize, grade: usize, count: u32) -> Option<Run> {
        for _ in 0..self.members[member][grade].len().min(SEARCH) {
            let chunk = self.next_of(member, grade)?;
            if self.bits.may_hold_64(self.pages_of(chunk))
                && let Some(run) = self.fit(chunk, count, 1, 0)
            {
                return Some(run);
            }
            self.members[member][grade].rotate_left(1);
        }
        None
    }

    fn break_whole(&mut self, count: u32, members: u32) -> Option<Run> {
        let chunk = self.next_whole(members)?;
        self.chunks[chunk as usize].cursor = 0;
        Some(self.remove(self.pages_of(chunk).split_front(count)))
    }

    /// The broken chunks that came last into each grade that is to be filled.
    fn likely(&self, members: u32) -> impl Iterator<Item = u32> {
        let queues = self
            .in_turn(members)
            .flat_map(move |member| &self.members[member][self.grades_to_fill()]);
        let latest = queues.flat_map(|queue| queue.iter().rev().take(SEARCH));
        latest.copied().filter(|&chunk| !self.is_whole(chunk))
    }

    /// `count` free pages in `chunk`, whose first is `offset` past a multiple of `alignment`.
    fn fit(&self, chunk: u32, count: u32, alignment: u32, offset: u32) -> Option<Run> {
        let pages = self.pages_of(chunk);
        let has_enough = u32::from(self.chunks[chunk as usize].free) >= count;
        has_enough.then(|| self.bits.runs(pages.first.0..pages.first.0 + pages.count))?.find_map(
            |run| {
                let skip = offset.wrapping_sub(run.first.0) % alignment;
                (skip + count <= run.count).then(|| Run { first: run.first + skip, count })
            },
        )
    }

    fn in_turn(&self, members: u32) -> impl Iterator<Item = usize> + use<> {
        let (turn, count) = (self.turn, self.members.len());
        (turn + 1..count).chain(0..=turn).filter(move |member| members >> member & 1 == 1)
    }

    fn take_broken(
        &mut self,
        member: usize,
        grade: usize,
        count: u32,
        preference: Preference,
    ) -> Option<Run> {
        loop {
            let number = self.next_of(member, grade)?;
            if preference.not_chunk != Some(number) {
                let (chunk, pages) = (self.chunks[number as usize], self.pages_of(number));
                let rest = pages.first.0 + u32::from(chunk.cursor)..pages.first.0 + pages.count;
                let run = self.bits.first_run(rest, count);
                self.chunks[number as usize].cursor =
                    run.map_or(0, |run| run.first.0 + run.count - pages.first.0) as u16;
                if let Some(run) = run {
                    self.chunks[number as usize].role = Role::Shared;
                    return Some(self.remove(run));
                }
            } else if self.members[member][grade].len() == 1 {
                return None;
            }
            self.members[member][grade].rotate_left(1);
        }
    }

    /// The caller takes pages from it.
    fn next_whole(&mut self, members: u32) -> Option<u32> {
        self.in_turn(members).find_map(|member| {
            let number = self.next_of(member, WHOLE)?;
            self.members[member][WHOLE].pop_front();
            self.chunks[number as usize].queued &= !(1 << WHOLE);
            self.turn = member;
            Some(number)
        })
    }

    /// The first `count` pages of a whole chunk. The rest of it becomes a stream.
    pub fn start_stream(&mut self, count: u32, members: u32) -> Option<Run> {
        let chunk = self.next_whole(members).or_else(|| self.next_whole(u32::MAX))?;
        if count < self.chunk_pages {
            if self.streams.len() == MAX_STREAMS {
                self.end_oldest_stream();
            }
            self.chunks[chunk as usize].role = Role::Stream;
            self.streams.push_back(chunk);
        }
        Some(self.remove(self.pages_of(chunk).split_front(count)))
    }

    fn end_oldest_stream(&mut self) -> Option<()> {
        let chunk = self.streams.pop_front()?;
        if self.chunks[chunk as usize].role == Role::Stream {
            self.chunks[chunk as usize].role = Role::Tail;
            self.gain(chunk, 0);
        }
        Some(())
    }

    /// Up to `count` pages that start exactly at `goal`.
    pub fn take_at(&mut self, goal: Page, count: u32) -> Option<Run> {
        let end = (self.chunk_of(goal) + 1) * self.chunk_pages;
        let run = self.bits.get(goal).then(|| self.bits.first_run(goal.0..end, count))??;
        Some(self.remove(run))
    }

    /// Exactly `count` consecutive pages, whose first is `offset` past a multiple of `alignment`.
    pub fn take_exactly(
        &mut self,
        count: u32,
        alignment: u32,
        offset: u32,
        preference: Preference,
    ) -> Option<Run> {
        self.take_nearby(count, alignment, offset, preference).or_else(|| {
            let mut chunks = 0..self.chunks.len() as u32;
            let run = chunks.find_map(|chunk| self.fit(chunk, count, alignment, offset))?;
            Some(self.remove(run))
        })
    }

    /// The same from a chunk that is quickly found, on a preferred member.
    pub fn take_nearby(
        &mut self,
        count: u32,
        alignment: u32,
        offset: u32,
        preference: Preference,
    ) -> Option<Run> {
        let fit = |map: &FreeMap, chunk: u32| {
            (preference.not_chunk != Some(chunk))
                .then(|| map.fit(chunk, count, alignment, offset))?
        };
        let found = self.likely(preference.members).find_map(|chunk| fit(self, chunk));
        let found = found
            .or_else(|| self.next_whole(preference.members).and_then(|chunk| fit(self, chunk)));
        found.map(|run| self.remove(run))
    }
}
