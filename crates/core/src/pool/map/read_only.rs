//! Read-only maps. They never make a file take more of the pool.

#![allow(unsafe_code)]

use super::{Loan, bytes_of};
use crate::error::{Errno, Result, require};
use crate::format::Run;
use crate::fs::Contents;
use crate::fs::map::{arrange, mappable_pages};
use crate::media::{Mark, Picture, Plan, Way, Window};
use crate::pool::files::Access;
use crate::{Node, Pool};
use std::ops::{Deref, Range};
use std::slice;

/// A range of a file as one slice, which stays as it is whatever writers do.
pub struct Mapping {
    memory: Memory,
    bytes: Range<usize>,
    /// Dropped after the memory.
    keep: Keep,
}

/// Keeps a map's pages: for as long as it lives, and then while its mark does.
struct Keep {
    loan: Loan,
    mark: Option<Mark>,
}

impl Drop for Keep {
    fn drop(&mut self) {
        let Some(mark) = self.mark.take().filter(|mark| !mark.is_gone()) else { return };
        let Ok(other) = Loan::new(&self.loan.pool) else { return };
        let loan = std::mem::replace(&mut self.loan, other);
        // Only a thread can be lacking, and a later map starts that again.
        _ = self.loan.pool.hold_while_marked(mark, loan);
    }
}

enum Memory {
    Window(Window),
    Picture(Picture),
}

impl Deref for Mapping {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        let base = match &self.memory {
            Memory::Window(window) => window.base(),
            Memory::Picture(picture) => picture.base(),
        };
        // SAFETY: the bytes lie in that memory, and the loan keeps its pages unchanged.
        unsafe { slice::from_raw_parts(base.add(self.bytes.start), self.bytes.len()) }
    }
}

impl Mapping {
    pub(super) fn runs(&self) -> &[Run] {
        self.keep.loan.runs()
    }

    pub(super) fn plan(&self) -> Option<Plan> {
        let media = &self.keep.loan.engine().volume().media;
        match &self.memory {
            Memory::Window(window) => window.plan(self.bytes.start, media),
            Memory::Picture(picture) => Some(picture.plan(self.bytes.start, media)),
        }
    }
}

impl Pool {
    /// Maps a range for reading. Its pages are moved first, if they lie badly and can be.
    pub fn map(&self, node: Node, offset: u64, len: u64) -> Result<Mapping> {
        self.map_in(Way::Read, node, offset, len)
    }

    /// The same for a map that forked children will keep. Its pages stay as they are, and the pool
    /// open, until no process has it any more.
    pub fn map_for_children(&self, node: Node, offset: u64, len: u64) -> Result<Mapping> {
        let media = &self.engine().volume().media;
        let devices = media.reopen()?;
        if devices.is_empty() {
            return self.map(node, offset, len);
        }
        let mark = media.mark(&devices)?;
        let mut mapping = self.map_in(Way::ReadThrough(&devices), node, offset, len)?;
        mapping.keep.mark = Some(mark);
        Ok(mapping)
    }

    fn map_in(&self, way: Way<'_>, node: Node, offset: u64, len: u64) -> Result<Mapping> {
        let mut loan = Loan::new(self)?;
        // If that fails, what follows fails for the same reason or manages without.
        _ = self.change(|op| arrange(op, node, offset, len));
        let memory = self.consult(node, |inode| {
            show(&mut loan, self.contents(node, inode)?, mappable_pages(inode, offset, len)?, way)
        })?;
        Ok(Mapping { memory, bytes: bytes_of(offset, len), keep: Keep { loan, mark: None } })
    }
}

fn show(
    loan: &mut Loan,
    contents: Contents<'_>,
    pages: Range<u64>,
    way: Way<'_>,
) -> Result<Memory> {
    let chunk_pages = loan.engine().volume().layout.chunk_pages;
    // Each run lies within a chunk, and comes with the index of its first page.
    let (mut runs, mut to_copy) = (Vec::<(u64, Run)>::new(), Vec::new());
    let mut next = pages.start;
    while next < pages.end {
        let Some(page) = loan.lendable(contents, next) else {
            let data = contents.next_data(next).unwrap_or(pages.end);
            to_copy.extend((data == next).then_some(next));
            next = data.max(next + 1);
            continue;
        };
        match runs.last_mut() {
            Some((first, run))
                if (*first + u64::from(run.count), run.first + run.count) == (next, page)
                    && page.0 % chunk_pages != 0 =>
            {
                run.count += 1;
            }
            _ => runs.push((next, Run::single(page))),
        }
        next += 1;
    }

    runs.iter().for_each(|&(_, run)| loan.hold(run));
    let (engine, media) = (loan.engine(), &loan.engine().volume().media);
    let whole: Vec<Run> = runs.iter().map(|(_, run)| *run).collect();
    if whole.iter().map(|run| u64::from(run.count)).sum::<u64>() == pages.end - pages.start
        && let Ok(window) = media.window(&whole, way)
    {
        return Ok(Memory::Window(window));
    }
    let mut picture = Picture::blank(pages.clone())?;
    let position = |index: u64| (index - pages.start) as usize;
    for (first, run) in runs {
        if !picture.show(media, position(first), run, way)? {
            to_copy.extend(first..first + u64::from(run.count));
        }
    }
    // Reflinks can make a file far larger than its pool.
    require(to_copy.len() as u64 <= engine.space().total(), Errno::ENOMEM)?;
    for index in to_copy {
        contents.read_page(index, picture.page_mut(position(index)), false)?;
    }
    Ok(Memory::Picture(picture))
}
