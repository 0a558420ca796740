//! Write and truncate.

use super::attributes::without_set_id;
use super::{Piece, Writer};
use crate::commit::{Held, Op};
use crate::error::{Errno, Result};
use crate::format::{PAGE, PAGE_SIZE, PageRecord, SAME_TIME};
use crate::index::{Inode, State};
use crate::limits::MAX_FILE_SIZE;
use crate::log::END_INDEX;
use crate::space::Claim;
use crate::table::Flag;
use crate::{Node, Pool};
use smallvec::SmallVec;
use std::ops::Range;

/// A smaller write is over too soon to be worth copying outside the lock.
const OVERLAPPED_BYTES: usize = 16 << 10;

/// How to write.
#[derive(Clone, Copy, Debug, Default)]
pub struct WriteFlags {
    /// At the end of the file, whatever the offset.
    pub append: bool,
    /// Past the write buffer.
    pub sync: bool,
    /// Clears set-uid, and set-gid if the group may execute.
    pub drop_set_id: bool,
    /// Clears set-gid even if the group may not execute.
    pub drop_set_gid: bool,
    /// Leaves the times alone: the bytes were stored earlier, through the kernel's map.
    pub keep_times: bool,
}

/// The pages that `len` bytes at `offset` touch, if a file can be that long.
#[inline]
pub fn pages_of(offset: u64, len: u64) -> Result<Range<u64>> {
    let end = offset.checked_add(len).filter(|&end| end <= MAX_FILE_SIZE).ok_or(Errno::EFBIG)?;
    Ok(offset / PAGE..end.div_ceil(PAGE))
}

impl Op<'_> {
    #[inline]
    pub fn write(
        &mut self,
        node: Node,
        offset: u64,
        data: &[u8],
        flags: WriteFlags,
    ) -> Result<u64> {
        let copied = if data.len() >= OVERLAPPED_BYTES && !flags.append {
            self.copy_early(node, offset, data)?
        } else {
            None
        };
        let held = self.lock_buffered(node)?;
        let inode = self.inode(held);
        inode.regular_file()?;
        let offset = if flags.append {
            inode.dirty().map_or(inode.size(), |dirty| dirty.size)
        } else {
            offset
        };
        if data.is_empty() {
            return Ok(offset);
        }
        let (pages, mode) = (pages_of(offset, data.len() as u64)?, inode.attributes.mode.get());
        inode.require_unleased(pages.clone())?;
        let end = offset + data.len() as u64;
        let time = if flags.keep_times { SAME_TIME } else { self.engine.clock.now() };
        let new_mode = without_set_id(mode, flags.drop_set_id, flags.drop_set_gid);
        if self.engine.buffer.is_some() {
            let may_wait = !flags.sync && !flags.keep_times && new_mode == mode;
            if may_wait && self.buffer_write(held, offset, data, time)? {
                return Ok(end);
            }
            self.drain(held)?;
        }
        if new_mode != mode {
            self.stage_mode(held, new_mode);
        }
        if self.is_pressed {
            self.claim_for_overwrite(held, pages.clone())?;
        }
        let before = self.inode(held).log.revision();
        let mut writer = Writer::new(self, held, time, end);
        match copied {
            Some(records) => writer.record_all(pages.start, &records),
            None => {
                if data.len() < PAGE_SIZE {
                    writer.make_room_for_patches(|index| pages.contains(&index))?;
                }
                writer.bytes(offset, data)?;
            }
        }
        writer.finish();
        self.publish()?;
        let after = self.inode(held).log.revision();
        if let (Some(lane), None, ..PAGE_SIZE) = (&mut self.lane, &self.transaction, data.len()) {
            lane.tail.note([before, after], offset, data);
        }
        Ok(end)
    }

    /// Copies whole pages before the file is locked, if it is one that writers have met at.
    fn copy_early(
        &mut self,
        node: Node,
        offset: u64,
        data: &[u8],
    ) -> Result<Option<Vec<PageRecord>>> {
        let (engine, (mut pages, rest)) = (self.engine, data.as_chunks());
        let is_plain = !self.is_retry
            && self.transaction.is_none()
            && engine.buffer.is_none()
            && engine.throttles.is_empty();
        let Some(cell) = engine
            .table
            .get(node.ino)
            .filter(|_| is_plain && rest.is_empty() && offset.is_multiple_of(PAGE))
        else {
            return Ok(None);
        };
        if !cell.has(Flag::Contended) {
            if cell.inode.is_locked_exclusive() {
                cell.set(Flag::Contended);
            }
            return Ok(None);
        }
        let mut records = Vec::with_capacity(pages.len());
        while !pages.is_empty() {
            let run = self.take_pages(pages.len().try_into().unwrap_or(u32::MAX))?;
            self.stored = true;
            let write = |(page, bytes)| {
                State::Written.record(page, engine.volume.write_in_run(run, page, bytes))
            };
            records.extend(run.pages().zip(pages).map(write));
            pages = &pages[run.count as usize..];
        }
        Ok(Some(records))
    }

    /// Lets the operation dig into the reserve if it will free a page for each that it takes.
    pub(super) fn claim_for_overwrite(&mut self, held: Held, mut pages: Range<u64>) -> Result<()> {
        let timeline = self.lane()?.timeline.clone();
        let file = self.inode(held).file()?;
        let is_exchange = pages.all(|index| match file.pages.get(index) {
            None => file.is_patched(index),
            Some(page) if page.state() == State::Unwritten => true,
            Some(page) => {
                self.engine.space.shares.references(page.page) == 1
                    && !timeline.sees(&(page.birth()..Inode::ALIVE))
            }
        });
        if !is_exchange {
            self.claim = Claim::Growth;
        } else if self.claim == Claim::Growth {
            self.claim = Claim::Exchange;
        }
        Ok(())
    }

    pub fn write_batch(
        &mut self,
        node: Node,
        writes: &[(u64, &[u8])],
        size: Option<u64>,
    ) -> Result<()> {
        let held = self.lock(node)?;
        if self.is_pressed {
            self.claim = Claim::Exchange;
            for (offset, data) in writes.iter().filter(|(_, data)| !data.is_empty()) {
                if self.claim == Claim::Exchange {
                    self.claim_for_overwrite(held, pages_of(*offset, data.len() as u64)?)?;
                }
            }
        }
        self.stage_batch(held, writes, size, self.engine.clock.now())?;
        self.publish()
    }

    /// Stages `writes`, which may overlap, and then a change of size.
    pub fn stage_batch(
        &mut self,
        held: Held,
        writes: &[(u64, &[u8])],
        size: Option<u64>,
        time: i64,
    ) -> Result<()> {
        let inode = self.inode(held);
        inode.regular_file()?;
        let (old_size, limit) = (inode.size(), size.unwrap_or(MAX_FILE_SIZE));
        let (kept_pages, mut end) = (pages_of(0, limit)?.end, 0);
        let mut pieces = SmallVec::<[(u64, Piece<'_>); 16]>::new();
        for &(offset, data) in writes.iter().filter(|(_, data)| !data.is_empty()) {
            inode.require_unleased(pages_of(offset, data.len() as u64)?)?;
            let (mut at, mut rest) =
                (offset, &data[..limit.saturating_sub(offset).min(data.len() as u64) as usize]);
            while !rest.is_empty() {
                let (start, bytes);
                start = (at % PAGE) as usize;
                (bytes, rest) = rest.split_at(rest.len().min(PAGE_SIZE - start));
                pieces.push((at / PAGE, Piece { start, bytes }));
                at += bytes.len() as u64;
                end = end.max(at);
            }
        }
        // What is cut off within the last page must read as zeros if the file grows again.
        let cut = (limit < old_size)
            .then_some((limit / PAGE, (limit % PAGE) as usize))
            .filter(|cut| cut.1 > 0);
        if limit < old_size {
            inode.require_unleased(limit / PAGE..END_INDEX)?;
            if writes.is_empty() {
                self.claim_relief()?;
            }
        }
        pieces.sort_by_key(|(index, _)| *index);
        // As on ext4, what was allocated beyond the end outlives only a truncate that grows the file.
        let drops_the_rest = limit <= old_size
            || !writes.is_empty()
                && size.is_some()
                && self.inode(held).file()?.pages.range(kept_pages..END_INDEX).next().is_some();

        let mut writer = Writer::new(self, held, time, end);
        if !pieces.is_empty() {
            writer.make_room_for_patches(|index| {
                index >= limit / PAGE
                    || pieces.binary_search_by_key(&index, |piece| piece.0).is_ok()
            })?;
        }
        let mut on_page = SmallVec::<[Piece<'_>; 8]>::new();
        let mut rest = &pieces[..];
        while let [(index, first), ..] = rest {
            let count = rest.iter().take_while(|piece| piece.0 == *index).count();
            on_page.clear();
            on_page.extend(rest[..count].iter().map(|piece| piece.1));
            rest = &rest[count..];
            if let Some((_, start)) = cut.filter(|cut| cut.0 == *index) {
                on_page.push(Piece { start, bytes: &[0; PAGE_SIZE][start..] });
                writer.merge(*index, &on_page)?;
            } else if let (1, (whole @ [_], _)) = (count, first.bytes.as_chunks()) {
                writer.pages(*index, whole)?;
            } else {
                writer.pieces(*index, &on_page)?;
            }
        }
        if let Some((index, start)) =
            cut.filter(|cut| pieces.last().is_none_or(|last| last.0 != cut.0))
        {
            writer.zero(index, start..PAGE_SIZE)?;
        }
        match size {
            Some(size) if drops_the_rest => writer.punch(kept_pages..END_INDEX, size),
            Some(size) if size != end => writer.punch(0..0, size),
            _ => writer.finish(),
        }
        Ok(())
    }
}

impl Pool {
    /// Several writes to one file, in order, and then a new size: one operation, with one fence.
    pub fn write_batch(
        &self,
        node: Node,
        writes: &[(u64, &[u8])],
        size: Option<u64>,
    ) -> Result<()> {
        match (writes, size) {
            ([], None) => Ok(()),
            _ => self.engine().run(|op| op.write_batch(node, writes, size)),
        }
    }
}
