//! The writes that matter most, and take one entry: a whole page, or a few bytes.

use super::Piece;
use super::create::{SET_GID, SET_UID};
use crate::engine::Engine;
use crate::error::Result;
use crate::format::{Inline, LINE_SIZE, PAGE, PAGE_SIZE, Pages};
use crate::index::{Inode, State};
use crate::limits::MAX_FILE_SIZE;
use crate::log::{Entry, inline_lines};
use crate::media::PageBytes;
use crate::space::Claim;
use crate::{Node, WriteFlags};

const INLINE_LINES: usize = 4;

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
            _ if self.buffer.is_some() => None,
            Ok(page) => self.write_one_page(node, offset, page, flags),
            Err(_) if !data.is_empty() && inline_lines(data.len()) <= INLINE_LINES => {
                self.write_inline(node, offset, data, flags)
            }
            Err(_) => None,
        }
    }

    fn write_one_page(
        &self,
        node: Node,
        mut offset: u64,
        bytes: &PageBytes,
        flags: WriteFlags,
    ) -> Option<Result<u64>> {
        let mut lone = self.lone(node, |inode| {
            offset = if flags.append { inode.size() } else { offset };
            offset.is_multiple_of(PAGE)
                && plain_file(inode, offset).is_some_and(|file| !file.pages.has_unwritten())
        })?;
        let ((inode, lane), index, end) = (lone.parts(), offset / PAGE, offset + PAGE);
        // After the copy, this fetch would queue behind its stores.
        inode.file().ok()?.pages.prefetch(index);
        let page = lane.take_for_file(self, inode, index, 1, None, Claim::Growth).ok()?.first;
        let record = State::Written.record(page, self.volume.write_page(page, bytes));
        // What the copy did not need is done while its stores drain.
        let pages = Pages {
            time: self.clock.now().into(),
            min_size: end.into(),
            first_index: index.into(),
        };
        let may_be_poisoned = self.volume.media.losses() > 0;
        let entry = Entry::Pages(&pages, &[record]);
        let Some(outcome) = (if may_be_poisoned { None } else { lone.commit::<LINE_SIZE>(entry) })
        else {
            let fenced = self.volume.fence(crate::Barrier::Abort);
            lone.parts().1.batch.release(&self.space, page);
            return fenced.err().map(Err);
        };
        lone.finish();
        Some(outcome.map(|()| end))
    }

    fn write_inline(
        &self,
        node: Node,
        mut offset: u64,
        bytes: &[u8],
        flags: WriteFlags,
    ) -> Option<Result<u64>> {
        let mut lone = self.lone(node, |inode| {
            offset = if flags.append { inode.size() } else { offset };
            let (index, piece) =
                (offset / PAGE, [Piece { start: (offset % PAGE) as usize, bytes }]);
            plain_file(inode, offset).is_some_and(|file| {
                piece[0].end() <= PAGE_SIZE
                    && !file.is_crowded()
                    && inode.takes_inline(file, index, &piece, 0)
                    && !inode.is_due_to_fold(file, index, &piece)
            })
        })?;
        let inline = Inline { time: self.clock.now().into(), offset: offset.into() };
        let before = lone.parts().0.log.revision();
        let outcome = lone.commit::<{ INLINE_LINES * LINE_SIZE }>(Entry::Inline(&inline, bytes))?;
        let (inode, lane) = lone.parts();
        lane.tail.note([before, inode.log.revision()], offset, bytes);
        lone.finish();
        Some(outcome.map(|()| offset + bytes.len() as u64))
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
