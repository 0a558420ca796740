//! The writes that matter most: a whole page, or a few bytes.

use super::create::{SET_GID, SET_UID};
use super::{Piece, Tail};
use crate::commit::{LONE_LINES, Lone, Outcome, decline};
use crate::engine::Engine;
use crate::error::Result;
use crate::format::{Inline, PAGE, PAGE_SIZE, Page, Pages};
use crate::index::{Inode, State};
use crate::limits::MAX_FILE_SIZE;
use crate::log::{Entry, inline_lines};
use crate::media::PageBytes;
use crate::space::Claim;
use crate::{Node, WriteFlags};

impl Engine {
    /// Does what [`Op::write`](crate::commit::Op::write) would. `None` leaves the write to that.
    #[inline]
    pub fn write_small(
        &self,
        node: Node,
        offset: u64,
        data: &[u8],
        flags: WriteFlags,
    ) -> Option<Result<u64>> {
        match data.try_into() {
            _ if self.buffer.is_some() || flags.keep_times => None,
            Ok(page) => self.write_one_page(node, offset, page, flags),
            Err(_) if !data.is_empty() && inline_lines(data.len()) <= LONE_LINES => {
                self.write_inline(node, offset, data, flags)
            }
            Err(_) => None,
        }
    }

    fn write_one_page(
        &self,
        node: Node,
        offset: u64,
        bytes: &PageBytes,
        flags: WriteFlags,
    ) -> Option<Result<u64>> {
        self.write_alone(
            node,
            offset,
            flags,
            PAGE_SIZE,
            #[inline(always)]
            |lone, offset| {
                if plain_file(lone.inode, offset).is_none() || !offset.is_multiple_of(PAGE) {
                    return decline();
                }
                let store = |_: &mut Tail, page| self.volume.write_page(page, bytes);
                self.replace_page(lone, offset / PAGE, store, &[])
            },
        )
    }

    fn write_inline(
        &self,
        node: Node,
        offset: u64,
        bytes: &[u8],
        flags: WriteFlags,
    ) -> Option<Result<u64>> {
        self.write_alone(
            node,
            offset,
            flags,
            bytes.len(),
            #[inline(always)]
            |mut lone, offset| {
                let (inode, index) = (&*lone.inode, offset / PAGE);
                let Some(file) = plain_file(inode, offset) else { return decline() };
                let piece = [Piece { start: (offset % PAGE) as usize, bytes }];
                if piece[0].end() >= PAGE_SIZE && lone.lane.tail.fills_page(&inode.log, offset) {
                    return self.complete_page(lone, offset, bytes);
                } else if piece[0].end() > PAGE_SIZE
                    || file.is_crowded()
                    || !inode.takes_inline(file, index, &piece, 0)
                    || inode.is_due_to_fold(file, index, &piece)
                {
                    return decline();
                }
                let inline = Inline { time: self.clock.now().into(), offset: offset.into() };
                lone.commit(Entry::Inline(&inline, bytes), None)
            },
        )
    }

    /// Tells `write` where its `len` bytes go, and returns the offset after them.
    #[inline(always)]
    fn write_alone(
        &self,
        node: Node,
        mut offset: u64,
        flags: WriteFlags,
        len: usize,
        write: impl FnOnce(Lone<'_>, u64) -> Outcome,
    ) -> Option<Result<u64>> {
        let outcome = self.alone(
            node,
            #[inline(always)]
            |lone| {
                offset = if flags.append { lone.inode.size() } else { offset };
                write(lone, offset)
            },
        )?;
        Some(outcome.map(|()| offset + len as u64))
    }

    /// An append that reaches the end of a page, whose other bytes the lane has a copy of.
    #[inline(never)]
    fn complete_page(&self, lone: Lone<'_>, offset: u64, bytes: &[u8]) -> Outcome {
        let (inode, index) = (&*lone.inode, offset / PAGE);
        let (last, rest) = bytes.split_at(PAGE_SIZE - (offset % PAGE) as usize);
        let (file, piece) =
            (plain_file(inode, (index + 1) * PAGE)?, Piece { start: 0, bytes: rest });
        if offset != inode.size()
            || file.is_crowded()
            || !inode.takes_inline(file, index + 1, &[piece], 0)
        {
            return None;
        }
        let store = |tail: &mut Tail, page| {
            tail.with_last(last, |whole| self.volume.write_page(page, whole))
        };
        self.replace_page(lone, index, store, rest)
    }

    /// Has `store` fill a new page for `index` and return its CRC. `rest` follows it, inline.
    #[inline(always)]
    fn replace_page(
        &self,
        mut lone: Lone<'_>,
        index: u64,
        store: impl FnOnce(&mut Tail, Page) -> u32,
        rest: &[u8],
    ) -> Outcome {
        let Some(file) = lone.inode.file().ok().filter(|file| !file.pages.has_unwritten()) else {
            return decline();
        };
        // After the copy, this fetch would queue behind its stores.
        file.pages.prefetch(index);
        let page =
            lone.lane.take_for_file(self, lone.inode, index, 1, None, Claim::Growth).ok()?.first;
        let record = [State::Written.record(page, store(&mut lone.lane.tail, page))];
        // What the copy did not need is done while its stores drain.
        let (time, end) = (self.clock.now().into(), (index + 1) * PAGE);
        let pages = Pages { time, min_size: end.into(), first_index: index.into() };
        let entry = Entry::Pages(&pages, &record);
        let outcome = match rest {
            // The page may have met poison.
            _ if self.volume.media.losses() > 0 => decline(),
            [] => lone.commit(entry, None),
            _ => {
                lone.commit(entry, Some(Entry::Inline(&Inline { time, offset: end.into() }, rest)))
            }
        };
        let Some(outcome) = outcome else {
            let fenced = self.volume.fence(crate::Barrier::Abort);
            lone.lane.batch.release(&self.space, page);
            return fenced.err().map(Err);
        };
        Some(outcome)
    }
}

/// The contents, if a write at `offset` can fail only for lack of space.
#[inline]
fn plain_file(inode: &Inode, offset: u64) -> Option<&crate::index::File> {
    let is_plain = offset < MAX_FILE_SIZE
        && inode.attributes.mode.get() & (SET_UID | SET_GID) == 0
        && inode.extras().is_none_or(|extras| extras.leases.is_empty());
    inode.regular_file().ok().filter(|_| is_plain)
}
