//! Direct access: the pool's own pages as slices.
//!
//! What is lent for reading holds a reference to each page, so writers, who never overwrite, leave
//! it alone. What is lent for writing is an exclusive lease on pages that nothing else sees.
#![allow(unsafe_code)]

mod borrow;
mod extents;
mod lease;
mod prepare;

pub use borrow::Borrowed;
pub use extents::Extent;
pub use lease::MappingMut;

use crate::engine::Engine;
use crate::error::{Errno, Result, require};
use crate::files::Access;
use crate::format::{PAGE_SIZE, Page, Run};
use crate::media::Window;
use crate::ops::Contents;
use crate::{Kind, Node, Pool};
use prepare::mapped_pages;
use std::ops::{Deref, Range};
use std::slice;
use std::sync::atomic::Ordering::SeqCst;

/// Keeps the pool open, and some of its pages as they are.
struct Loan {
    pool: Pool,
    pages: Vec<Page>,
}

impl Loan {
    fn new(pool: &Pool) -> Result<Loan> {
        pool.engine().loans.fetch_add(1, SeqCst);
        let loan = Loan { pool: pool.clone(), pages: Vec::new() };
        pool.engine().require_open().map(|()| loan)
    }

    fn engine(&self) -> &Engine {
        self.pool.engine()
    }

    /// Holds the page at `index`, if it has exactly the file's bytes.
    fn hold(&mut self, contents: Contents<'_>, index: u64) -> Option<Page> {
        let page = contents.file.pages.get(index).filter(|_| contents.is_sound(index))?.page;
        self.engine().space.shares.add(page, 1);
        self.pages.push(page);
        Some(page)
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let engine = self.pool.engine();
        if engine.process.is_current() {
            engine.space.release(self.pages.drain(..));
            engine.loans.fetch_sub(1, SeqCst);
        }
    }
}

/// A range of a file as one slice, which stays as it is whatever writers do.
pub struct Mapping(Picture);

enum Picture {
    Direct {
        window: Window,
        bytes: Range<usize>,
        _loan: Loan,
    },
    /// The pages could not be joined, and could not be moved either.
    Copied(Vec<u8>),
}

impl Deref for Mapping {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            // SAFETY: the bytes lie in the window, and the loan keeps its pages unchanged.
            Picture::Direct { window, bytes, .. } => unsafe {
                slice::from_raw_parts(window.base().add(bytes.start), bytes.len())
            },
            Picture::Copied(bytes) => bytes,
        }
    }
}

fn bytes_of(offset: u64, len: u64) -> Range<usize> {
    let start = (offset % PAGE_SIZE as u64) as usize;
    start..start + len as usize
}

impl Pool {
    /// Maps a range for reading. Its pages are moved first, if they lie badly and can be.
    pub fn map(&self, node: Node, offset: u64, len: u64) -> Result<Mapping> {
        let (engine, mut loan) = (self.engine(), Loan::new(self)?);
        // If that fails, what follows fails for the same reason or manages without.
        _ = engine.run(|op| {
            let held = op.lock(node)?;
            let pages = mapped_pages(offset, len, op.inode(held).size())?;
            op.inode(held).require_unleased(pages.clone())?;
            op.lay_out(held, pages, false)
        });
        let window = self.consult(node, |inode| {
            let contents = engine.contents(node, inode, Kind::File)?;
            let pages = mapped_pages(offset, len, contents.size())?;
            inode.require_unleased(pages.clone())?;
            let runs: Option<Vec<_>> =
                pages.map(|index| loan.hold(contents, index).map(Run::single)).collect();
            if let Some(window) =
                runs.and_then(|runs| engine.volume.media.window(&runs, false).ok())
            {
                return Ok(Ok(window));
            }
            let mut copy = Vec::new();
            require(
                len / (PAGE_SIZE as u64) <= engine.space.total
                    && copy.try_reserve_exact(len as usize).is_ok(),
                Errno::ENOMEM,
            )?;
            copy.resize(len as usize, 0);
            contents.read(offset, &mut copy).map(|_| Err(copy))
        })?;
        Ok(Mapping(window.map_or_else(Picture::Copied, |window| Picture::Direct {
            window,
            bytes: bytes_of(offset, len),
            _loan: loan,
        })))
    }
}
