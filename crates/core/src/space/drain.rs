//! Room for moving data: keeps allocations out of the chunks that are being emptied.

use super::{Allocator, Reserve};
use crate::format::{Page, Run};
use std::collections::HashSet;

/// The chunks stay closed until this is dropped, unless the pool has no other room.
pub struct Draining<'a> {
    space: &'a Allocator,
    chunks: HashSet<u32>,
    pages_in_use: u64,
}

impl Draining<'_> {
    pub fn contains(&self, page: Page) -> bool {
        self.chunks.contains(&(page.0 / self.space.chunk_pages))
    }

    pub fn pages_in_use(&self) -> u64 {
        self.pages_in_use
    }
}

impl Drop for Draining<'_> {
    fn drop(&mut self) {
        self.space.lock().stop_draining();
    }
}

impl Allocator {
    /// The free pages that lie in whole chunks.
    pub fn whole_pages(&self) -> u64 {
        self.lock().whole_pages()
    }

    /// Closes the emptiest chunks, for as long as the holes of the other broken ones can take what
    /// they hold, and that is no more than `most`. Slots and bad pages cannot move.
    pub fn drain_chunks(&self, most: u64) -> Draining<'_> {
        let chunk_of = |page: Page| page.0 / self.chunk_pages;
        let mut fixed: HashSet<_> = self.retired().all.iter().copied().map(chunk_of).collect();
        let groups = self.slots().groups().flat_map(|free| free.group.copies()).collect::<Vec<_>>();
        fixed.extend(groups.into_iter().map(|copy| chunk_of(copy.first)));

        let mut map = self.lock();
        let mut broken = map.broken_chunks();
        let mut holes = map.free - map.whole_pages();
        broken.retain(|(chunk, _)| !fixed.contains(chunk));
        broken.sort_unstable_by_key(|&(chunk, free)| (std::cmp::Reverse(free), chunk));
        let (mut chunks, mut pages_in_use) = (HashSet::new(), 0);
        for (chunk, free) in broken {
            let used = pages_in_use + u64::from(self.chunk_pages - free);
            holes -= u64::from(free);
            if used > holes.min(most) {
                break;
            }
            chunks.insert(chunk);
            pages_in_use = used;
        }
        map.drain(|chunk| chunks.contains(&chunk));
        Draining { space: self, chunks, pages_in_use }
    }

    /// Notes that one reference to `page` is a move's, which will soon give it up.
    pub fn start_move(&self, page: Page) {
        self.moving.lock().insert(page);
    }

    /// Gives that reference up.
    pub fn end_move(&self, page: Page) {
        let mut moving = self.moving.lock();
        moving.remove(&page);
        self.release([page]);
    }

    /// Whether `page` has a single reference, apart from any move's.
    pub fn has_one_owner(&self, page: Page) -> bool {
        let moving = self.moving.lock();
        self.shares.references(page) <= 1 + u64::from(moving.contains(&page))
    }

    /// Up to `count` consecutive pages from the fullest chunk, for data that is being moved.
    pub fn take_scattered(&self, count: u32) -> Option<Run> {
        let mut map = self.lock();
        let room = self.available_in(&map, Reserve::Half).min(count.into()) as u32;
        self.grant(&map, room.max(1), 0, Reserve::Half).ok()?;
        map.take(room, self.near())
    }

    /// Exactly `count` consecutive pages of one chunk, for the same.
    pub fn take_unbroken(&self, count: u32) -> Option<Run> {
        let mut map = self.lock();
        self.grant(&map, count, 0, Reserve::Half).ok()?;
        map.take_nearby(
            count,
            1,
            0,
            super::Preference { members: self.extent.members, not_chunk: None },
        )
    }
}
