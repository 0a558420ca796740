//! Gets a range of a file ready to be mapped, and protects it again afterwards.

use crate::commit::{Held, Op};
use crate::engine::Engine;
use crate::error::{Errno, Result, require};
use crate::format::{PAGE_SIZE, Run, SAME_TIME};
use crate::index::{Inode, PageRef, State};
use crate::media::Barrier;
use crate::ops::Writer;
use crate::{Kind, Node};
use std::ops::Range;

impl Op<'_> {
    /// Makes `pages` written, whole, and placed so that they can be mapped; if `exclusive`, also
    /// seen by nothing else. Each chunk's worth that has to move does so in one operation. Unless
    /// `exclusive`, it leaves alone what would then take more space: holes, and shared pages.
    pub(super) fn lay_out(&mut self, held: Held, pages: Range<u64>, exclusive: bool) -> Result<()> {
        let chunk = u64::from(self.engine.volume.layout.chunk_pages);
        let is_coarse = self.engine.volume.media.window_granule() != Some(PAGE_SIZE);
        if is_coarse && pages.end - pages.start <= chunk {
            return self.lay_out_part(held, pages, exclusive, Shape::Contiguous);
        }
        let mut start = pages.start;
        while start < pages.end {
            if !exclusive {
                let contents =
                    self.engine.contents(self.node(held), self.inode(held), Kind::File)?;
                let Some(data) = contents.next_data(start).filter(|&data| data < pages.end) else {
                    break;
                };
                start = start.max(data / chunk * chunk);
            }
            let end = pages.end.min((start / chunk + 1) * chunk);
            let shape = match is_coarse {
                true => Shape::Aligned,
                false if end - start == chunk => Shape::AlignedIfPossible,
                false => Shape::Any,
            };
            self.lay_out_part(held, start..end, exclusive, shape)?;
            start = end;
        }
        Ok(())
    }

    fn lay_out_part(
        &mut self,
        held: Held,
        pages: Range<u64>,
        exclusive: bool,
        shape: Shape,
    ) -> Result<()> {
        let (engine, timeline) = (self.engine, self.lane()?.timeline.clone());
        let contents = engine.contents(self.node(held), self.inode(held), Kind::File)?;
        let (chunk, count) = (engine.volume.layout.chunk_pages, (pages.end - pages.start) as u32);
        let within = pages.start as u32 % chunk;
        let is_private = |page: &PageRef| {
            engine.space.shares.references(page.page) == 1
                && !timeline.sees(&(page.birth()..Inode::ALIVE))
        };
        let is_its_own = |index: u64| {
            contents
                .file
                .pages
                .get(index)
                .is_some_and(|page| !page.is_unwritten() && is_private(&page))
        };
        if !exclusive && !pages.clone().all(is_its_own) {
            return Ok(());
        }
        // An unwritten page is no one else's, and can be zeroed where it is.
        let usable = |index: u64| {
            let page = contents
                .file
                .pages
                .get(index)
                .filter(|page| !engine.volume.is_page_lost(page.page))?;
            let is_ready = page.state() == State::Unwritten
                || contents.is_sound(index) && (!exclusive || is_private(&page));
            is_ready.then_some(page)
        };
        let found: Option<Vec<PageRef>> = pages.clone().map(usable).collect();
        let is_placed = found.as_ref().is_some_and(|found| {
            let first = found[0].page;
            let is_contiguous =
                found.iter().zip(0..).all(|(page, offset)| page.page == first + offset)
                    && first.0 % chunk + count <= chunk;
            shape == Shape::Any
                || is_contiguous && (shape == Shape::Contiguous || first.0 % chunk == within)
        });
        let (alignment, offset) = if shape == Shape::Contiguous { (1, 0) } else { (chunk, within) };
        let mut target = match is_placed {
            true => None,
            false => match engine.space.take_exactly(
                count,
                if shape == Shape::Any { 1 } else { alignment },
                offset,
            ) {
                Ok(run) => Some(run),
                Err(errno) if matches!(shape, Shape::Contiguous | Shape::Aligned) => {
                    return Err(errno);
                }
                Err(_) => None,
            },
        };
        self.scratch.taken.extend(target);

        let (mut writer, mut bytes) = (Writer::new(self, held, SAME_TIME, 0), [0; PAGE_SIZE]);
        for (position, index) in pages.enumerate() {
            let page = match (&mut target, found.as_ref().map(|found| found[position])) {
                (Some(run), _) => run.split_front(1).first,
                (None, Some(old)) if old.state() == State::Unwritten => {
                    writer.op.scratch.refilled.push(Run::single(old.page));
                    old.page
                }
                (None, Some(_)) => continue,
                (None, None) => writer.op.take_pages(1)?.first,
            };
            writer.contents()?.read_durable_page(index, &mut bytes, true)?;
            writer.op.stored = true;
            writer
                .record(index, State::Written.record(page, engine.volume.write_page(page, &bytes)));
        }
        writer.finish();
        self.commit()
    }

    /// The holes among `pages`. Fails if growth could not fill them.
    pub(super) fn holes(&self, held: Held, pages: Range<u64>) -> Result<Vec<Range<u64>>> {
        let (file, mut holes) = (self.inode(held).file()?, Vec::<Range<u64>>::new());
        let present = file.pages.range(pages.clone()).count() as u64;
        let missing = pages.end - pages.start - present;
        require(
            missing == 0 || missing <= self.engine.space.free_and_available().0,
            Errno::ENOSPC,
        )?;
        for index in
            pages.filter(|&index| file.pages.get(index).is_none() && !file.is_patched(index))
        {
            match holes.last_mut() {
                Some(last) if last.end == index => last.end += 1,
                _ => holes.push(index..index + 1),
            }
        }
        Ok(holes)
    }

    /// Makes holes again of what a map that then failed has filled with zeros.
    pub(super) fn restore_holes(&mut self, held: Held, holes: &[Range<u64>]) -> Result<()> {
        self.abandon_since(0, 0);
        self.claim_relief()?;
        let inode = self.inode(held);
        let (size, file) = (inode.size(), inode.file()?);
        let is_filled = |hole: &&Range<u64>| file.pages.range((*hole).clone()).next().is_some();
        let filled: Vec<_> = holes.iter().filter(is_filled).cloned().collect();
        let mut writer = Writer::new(self, held, SAME_TIME, 0);
        filled.into_iter().for_each(|hole| writer.punch(hole, size));
        self.commit()
    }

    /// Logs laid-out pages as unprotected, and returns them.
    pub(super) fn unprotect(&mut self, held: Held, pages: Range<u64>) -> Result<Vec<Run>> {
        let refs: Vec<_> = self.inode(held).file()?.pages.range(pages).collect();
        let mut writer = Writer::new(self, held, SAME_TIME, 0);
        refs.iter().for_each(|&(index, page)| {
            writer.record(index, State::Unprotected.record(page.page, 0))
        });
        writer.finish();
        Ok(refs.iter().map(|(_, page)| Run::single(page.page)).collect())
    }

    /// Checksums the unprotected pages in a range, which must be durable by the next fence.
    pub(super) fn protect(&mut self, held: Held, pages: Range<u64>, time: i64) -> Result<()> {
        let volume = &self.engine.volume;
        let refs = self.inode(held).file()?.pages.range(pages);
        let refs: Vec<_> = refs.filter(|(_, page)| page.state() == State::Unprotected).collect();
        self.lane()?;
        let (mut writer, mut bytes) = (Writer::new(self, held, time, 0), [0; PAGE_SIZE]);
        for (index, PageRef { page, .. }) in refs {
            let crc = volume.media.read_page(page, &mut bytes, Some(page + 1));
            // What is lost must go on failing, rather than read as the zeros that stand in for it.
            if !volume.is_lost(page.address(), PAGE_SIZE) {
                writer.op.stored = true;
                volume.write_redundancy(page, &bytes);
                writer.record(index, State::Written.record(page, crc));
            }
        }
        writer.finish();
        self.commit()
    }
}

impl Engine {
    /// Protects what was mapped for writing when the pool crashed.
    pub fn protect_after_crash(&self, ino: u64) -> Result<()> {
        self.maintain(|op| {
            let held = op.lock(Node::any(ino))?;
            let unprotected =
                op.inode(held).page_refs().filter(|page| page.state() == State::Unprotected);
            unprotected.for_each(|page| {
                self.volume.media.flush(page.page.address(), PAGE_SIZE, Barrier::Adopt)
            });
            self.volume.fence(Barrier::Adopt)?;
            op.protect(held, 0..u64::MAX, SAME_TIME)
        })
    }
}

/// How a part of a map must lie in the pool.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Shape {
    Any,
    Contiguous,
    /// Contiguous, and as far into its chunk as it is into the file.
    Aligned,
    AlignedIfPossible,
}

/// The pages of a range that lies within a file of `size` bytes.
pub(super) fn mapped_pages(offset: u64, len: u64, size: u64) -> Result<Range<u64>> {
    require(len > 0 && offset.checked_add(len).is_some_and(|end| end <= size), Errno::EINVAL)?;
    require(isize::try_from(len).is_ok(), Errno::ENOMEM)?;
    crate::ops::pages_of(offset, len)
}
