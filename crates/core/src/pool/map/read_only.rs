//! Read-only maps. They never make a file take more of the pool.

#![allow(unsafe_code)]

use super::{Loan, bytes_of};
use crate::error::{Errno, Result, require};
use crate::format::Run;
use crate::fs::Contents;
use crate::fs::map::{arrange, mappable_pages};
use crate::media::{Picture, Plan, Way, Window};
use crate::pool::files::Access;
use crate::{Node, Pool};
use std::ops::{Deref, Range};
use std::slice;

/// A range of a file as one slice, which stays as it is whatever writers do.
pub struct Mapping {
    memory: Memory,
    bytes: Range<usize>,
    loan: Loan,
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
        self.loan.runs()
    }

    pub(super) fn plan(&self) -> Option<Plan> {
        let media = &self.loan.engine().volume().media;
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
        let (media, own_loan) = (&self.engine().volume().media, Loan::new(self)?);
        let devices = media.reopen()?;
        if devices.is_empty() {
            return self.map(node, offset, len);
        }
        let mark = media.mark(&devices)?;
        let mut mapping = self.map_in(Way::ReadThrough(&devices), node, offset, len)?;
        self.hold_while_marked(mark, std::mem::replace(&mut mapping.loan, own_loan))?;
        Ok(mapping)
    }

    fn map_in(&self, way: Way<'_>, node: Node, offset: u64, len: u64) -> Result<Mapping> {
        let mut loan = Loan::new(self)?;
        // If that fails, what follows fails for the same reason or manages without.
        _ = self.change(|op| arrange(op, node, offset, len));
        let memory = self.consult(node, |inode| {
            show(&mut loan, self.contents(node, inode)?, mappable_pages(inode, offset, len)?, way)
        })?;
        Ok(Mapping { memory, bytes: bytes_of(offset, len), loan })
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
