//! `copy_file_range`: shares the pages that line up, and copies the rest.

use super::attributes::{stage_access_acl, stage_mode};
use super::write::pages_of;
use super::{Contents, Op, Piece, Writer};
use crate::commit::{Context, Held};
use crate::error::{Attempt, Errno, Result, require};
use crate::format::{Epoch, PAGE, PAGE_SIZE, PageRecord};
use crate::inode::{Detail, Inode, State};
use crate::log::END_INDEX;
use crate::media::Aligned;
use crate::{Kind, Node};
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

/// Copies a range, keeping holes, and returns its length.
pub fn copy_range(
    op: &mut Op<'_>,
    (from, source_start): (Node, u64),
    (to, start): (Node, u64),
    len: u64,
) -> Attempt<u64> {
    require(source_start.checked_add(len).and(start.checked_add(len)).is_some(), Errno::EOVERFLOW)?;
    between(op, from, to, |op, source, held| {
        let (from, to) = (source.contents(&op.context)?, op.inode(held));
        let len = len.min(from.size().saturating_sub(source_start));
        if len == 0 {
            return Ok(0);
        }
        let (pages, end) = (pages_of(start, len)?, start + len);
        from.inode.require_unleased(pages_of(source_start, len)?)?;
        to.require_unleased(pages.clone())?;
        require(!source.is(held) || start.abs_diff(source_start) >= len, Errno::EINVAL)?;

        let size = to.size().max(end);
        let ends_both = source_start + len == from.size() && end >= to.size();
        let mut writer = Writer::of(op, held, op.now(), end);
        Copy { source, source_start, target: start..end, ends_both }.run(
            &mut writer,
            pages,
            size,
        )?;
        writer.finish_at(size);
        drop(writer);
        op.change.note_bytes(&op.context, held, start..end);
        Ok(len)
    })
}

/// Gives `to` the contents of `from` and new permissions, and returns its length.
pub fn copy_file(op: &mut Op<'_>, from: Node, to: Node, permissions: u32) -> Attempt<u64> {
    between(op, from, to, |op, source, held| {
        let (from, to) = (source.contents(&op.context)?, op.inode(held));
        require(!source.is(held), Errno::EINVAL)?;
        from.inode.require_unleased(0..END_INDEX)?;
        to.require_unleased(0..END_INDEX)?;
        let size = from.size();
        let pages = size.div_ceil(PAGE);
        // Copying all of the last page leaves nothing of a longer target in it.
        let end = if to.size() > size { pages * PAGE } else { size };

        stage_mode(op, held, Kind::File.mode_bits() | permissions & 0o7777);
        stage_access_acl(op, held, permissions);
        let mut writer = Writer::of(op, held, op.now(), size);
        Copy { source, source_start: 0, target: 0..end, ends_both: true }.run(
            &mut writer,
            0..pages,
            size,
        )?;
        writer.punch(pages..END_INDEX, size);
        drop(writer);
        op.change.note_bytes(&op.context, held, 0..u64::MAX);
        Ok(size)
    })
}

/// Locks both files, has `stage` do its work, and publishes that.
fn between(
    op: &mut Op<'_>,
    from: Node,
    to: Node,
    stage: impl Fn(&mut Op<'_>, Source<'_>, Held) -> Attempt<u64>,
) -> Attempt<u64> {
    let run = |op: &mut Op<'_>, source: Source<'_>, target: Held| {
        source.contents(&op.context)?.inode.regular_file()?;
        op.inode(target).regular_file()?;
        let len = stage(op, source, target)?;
        op.publish().map(|()| len)
    };
    if !from.in_snapshot() {
        op.lock(from.min(to))?;
        let (source, target) = (op.lock(from)?, op.lock(to)?);
        return run(op, Source::Present(source), target);
    }
    op.context.lock_log_of(from)?;
    let target = op.lock(to)?;
    let cache = op.fs.store.cache();
    cache.inspect_held_view(from, Detail::Everything, |inode| {
        run(op, Source::Snapshot(from, inode), target)
    })
}

impl<'a> Source<'a> {
    fn is(self, target: Held) -> bool {
        matches!(self, Source::Present(held) if held == target)
    }

    fn contents(self, context: &'a Context<'_>) -> Result<Contents<'a>> {
        match self {
            Source::Present(held) => Contents::held(context, held),
            Source::Snapshot(node, inode) => {
                Contents::new(context.store().volume(), node.seen_in(Epoch(0)).ino, inode)
            }
        }
    }
}

impl Copy<'_> {
    fn run(&self, writer: &mut Writer<'_, '_>, mut pages: Range<u64>, size: u64) -> Attempt<()> {
        while !pages.is_empty() {
            pages.start = self.step(writer, pages.start, size)?;
        }
        Ok(())
    }
    /// Deals with the target's page `index`, and perhaps a hole after it. Returns the next index.
    fn step(&self, writer: &mut Writer<'_, '_>, index: u64, size: u64) -> Attempt<u64> {
        let bytes = self.target.start.max(index * PAGE)..self.target.end.min((index + 1) * PAGE);
        let (start, len) = ((bytes.start % PAGE) as usize, (bytes.end - bytes.start) as usize);
        let from = bytes.start - self.target.start + self.source_start;
        let source = self.source.contents(writer.context())?;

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
                writer.change().share(page);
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
