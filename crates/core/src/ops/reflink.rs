//! `copy_file_range`: shares the pages that line up, and copies the rest.

use super::{Contents, Piece, Writer, pages_of};
use crate::commit::{Held, Op};
use crate::error::{Errno, Result, require};
use crate::format::{PAGE, PAGE_SIZE, PageRecord};
use crate::index::{Inode, State};
use crate::log::END_INDEX;
use crate::media::Aligned;
use crate::{Kind, Node, Pool};
use std::ops::Range;

/// Where the bytes come from: an inode that the operation holds, or one in a snapshot.
#[derive(Clone, Copy)]
enum Source<'a> {
    Present(Held),
    Snapshot(Node, &'a Inode),
}

/// A copy of `target.len()` bytes from `source_start`.
struct Copy<'a> {
    source: Source<'a>,
    source_start: u64,
    target: Range<u64>,
    /// It takes the end of the source to the end of the target, so the last page can be shared too.
    ends_both: bool,
}

impl Pool {
    /// Copies a range as one operation, keeping holes, and returns its length.
    ///
    /// It is short only at the end of the source, which may be in a snapshot.
    pub fn copy_range(
        &self,
        from: Node,
        from_offset: u64,
        to: Node,
        to_offset: u64,
        len: u64,
    ) -> Result<u64> {
        require(
            from_offset.checked_add(len).and(to_offset.checked_add(len)).is_some(),
            Errno::EOVERFLOW,
        )?;
        self.between(from, to, |op, source, target| {
            op.copy(source, from_offset, target, to_offset, len)
        })
    }

    /// Gives `to` the contents of `from` and new permissions, as one operation. Returns the length.
    pub fn copy_file(&self, from: Node, to: Node, permissions: u32) -> Result<u64> {
        self.between(from, to, |op, source, target| op.copy_whole(source, target, permissions))
    }

    fn between(
        &self,
        from: Node,
        to: Node,
        copy: impl Fn(&mut Op<'_>, Source<'_>, Held) -> Result<u64>,
    ) -> Result<u64> {
        let engine = self.engine();
        engine.run(|op| {
            if !from.in_snapshot() {
                op.lock(from.min(to))?;
                let (source, target) = (op.lock(from)?, op.lock(to)?);
                return copy(op, Source::Present(source), target);
            }
            // Holding the source's present self keeps its log in place, as a view requires.
            op.lock_slot(from)?;
            let target = op.lock(to)?;
            engine.inspect_held_view(from, |inode| copy(op, Source::Snapshot(from, inode), target))
        })
    }
}

impl<'a> Source<'a> {
    fn contents(self, op: &'a Op<'_>) -> Result<Contents<'a>> {
        match self {
            Source::Present(held) => op.engine.contents(op.node(held), op.inode(held), Kind::File),
            Source::Snapshot(node, inode) => op.engine.contents(node, inode, Kind::File),
        }
    }
}

impl Op<'_> {
    fn copy(
        &mut self,
        source: Source<'_>,
        source_start: u64,
        held: Held,
        start: u64,
        len: u64,
    ) -> Result<u64> {
        let (from, to) = (source.contents(self)?, self.inode(held));
        to.regular_file()?;
        let len = len.min(from.size().saturating_sub(source_start));
        if len == 0 {
            return Ok(0);
        }
        let (pages, end) = (pages_of(start, len)?, start + len);
        from.inode.require_unleased(pages_of(source_start, len)?)?;
        to.require_unleased(pages.clone())?;
        let overlaps = matches!(source, Source::Present(same) if same == held)
            && start.abs_diff(source_start) < len;
        require(!overlaps, Errno::EINVAL)?;

        let (size, ends_both) =
            (to.size().max(end), source_start + len == from.size() && end >= to.size());
        let copy = Copy { source, source_start, target: start..end, ends_both };
        let mut writer = Writer::new(self, held, self.engine.clock.now(), end);
        let mut index = pages.start;
        while index < pages.end {
            index = copy.step(&mut writer, index, size)?;
        }
        writer.finish_at(size);
        self.publish().map(|()| len)
    }

    fn copy_whole(&mut self, source: Source<'_>, held: Held, permissions: u32) -> Result<u64> {
        let (from, to) = (source.contents(self)?, self.inode(held));
        to.regular_file()?;
        require(!matches!(source, Source::Present(same) if same == held), Errno::EINVAL)?;
        from.inode.require_unleased(0..END_INDEX)?;
        to.require_unleased(0..END_INDEX)?;
        let size = from.size();
        let pages = size.div_ceil(PAGE);
        // Copying all of the last page leaves nothing of the target's in it.
        let has_old_end = to.size() > size;
        let end = if has_old_end { pages * PAGE } else { size };

        self.stage_mode(held, Kind::File.mode_bits() | permissions & 0o7777);
        self.stage_access_acl(held, permissions);
        let copy = Copy { source, source_start: 0, target: 0..end, ends_both: true };
        let mut writer = Writer::new(self, held, self.engine.clock.now(), size);
        let mut index = 0;
        while index < pages {
            index = copy.step(&mut writer, index, size)?;
        }
        writer.punch(pages..END_INDEX, size);
        self.publish().map(|()| size)
    }
}

impl Copy<'_> {
    /// Deals with the target's page `index`, and perhaps a hole after it. Returns the next index.
    fn step(&self, writer: &mut Writer<'_, '_>, index: u64, size: u64) -> Result<u64> {
        let bytes = self.target.start.max(index * PAGE)..self.target.end.min((index + 1) * PAGE);
        let (start, len) = ((bytes.start % PAGE) as usize, (bytes.end - bytes.start) as usize);
        let (from, source) =
            (bytes.start - self.target.start + self.source_start, self.source.contents(writer.op)?);

        let hole = source
            .next_data(from / PAGE)
            .map_or(u64::MAX, |data| (data * PAGE).saturating_sub(from));
        let hole_end = bytes.start.saturating_add(hole).min(self.target.end) / PAGE;
        if start == 0 && hole_end > index {
            writer.punch(index..hole_end, size);
            return Ok(hole_end);
        } else if hole >= len as u64 {
            writer.zero(index, start..start + len)?;
        } else if let Some(record) = self.shareable(source, from, start, len) {
            let page = record.page();
            if writer.contents()?.file.pages.get(index).is_none_or(|old| old.page != page) {
                writer.op.share_page(page);
            }
            writer.record(index, record);
        } else {
            let mut page = Aligned([0; PAGE_SIZE]);
            source.read(from, &mut page.0[..len])?;
            writer.pieces(index, &[Piece { start, bytes: &page.0[..len] }])?;
        }
        Ok(index + 1)
    }

    fn shareable(
        &self,
        source: Contents<'_>,
        from: u64,
        start: usize,
        len: usize,
    ) -> Option<PageRecord> {
        let lines_up =
            start == 0 && from.is_multiple_of(PAGE) && (len == PAGE_SIZE || self.ends_both);
        let page = source
            .file
            .pages
            .get(from / PAGE)
            .filter(|_| lines_up && !source.file.is_patched(from / PAGE))?;
        (page.state() == State::Written).then(|| page.record())
    }
}
