//! Direct access: the pool's own pages as slices.
//!
//! What is lent for reading holds a reference to each page, so writers, who never overwrite, leave
//! it alone. What is lent for writing is an exclusive lease on pages that nothing else sees.
#![allow(unsafe_code)]

mod borrow;
mod prepare;

pub use borrow::Borrowed;

use crate::engine::Engine;
use crate::error::{Errno, Result, require};
use crate::files::Access;
use crate::format::{PAGE_SIZE, Page, Run};
use crate::index::State;
use crate::media::Window;
use crate::ops::Contents;
use crate::space::Claim;
use crate::{Kind, Node, Pool};
use prepare::mapped_pages;
use std::ops::{Deref, DerefMut, Range};
use std::slice;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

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

/// A range of a file as one slice that is stored to in place. Only eight aligned bytes are atomic.
pub struct MappingMut {
    window: Window,
    bytes: Range<usize>,
    node: Node,
    pages: Range<u64>,
    loan: Loan,
}

impl Deref for MappingMut {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes lie in the window, and the lease keeps every other writer away.
        unsafe { slice::from_raw_parts(self.window.base().add(self.bytes.start), self.bytes.len()) }
    }
}

impl DerefMut for MappingMut {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above, and no other slice covers the pages: a read of the file only copies.
        unsafe {
            slice::from_raw_parts_mut(self.window.base().add(self.bytes.start), self.bytes.len())
        }
    }
}

impl MappingMut {
    /// Makes the stores to `range` durable.
    #[inline]
    pub fn persist(&self, range: Range<usize>) -> Result<()> {
        self.window.persist(&self.loan.engine().volume.media, self.within_window(range)?)
    }

    /// Stores `data` durably, faster than a store and [`MappingMut::persist`] would.
    #[inline]
    pub fn write_persist(&mut self, offset: usize, data: &[u8]) -> Result<()> {
        let range = self.within_window(offset..offset.saturating_add(data.len()))?;
        // SAFETY: the window is writable, and `&mut self` is the only way to its bytes.
        unsafe { self.window.write(&self.loan.engine().volume.media, range.start, data) }
    }

    #[inline]
    fn within_window(&self, range: Range<usize>) -> Result<Range<usize>> {
        self.loan.engine().require_open()?;
        require(range.start <= range.end && range.end <= self.bytes.len(), Errno::EINVAL)?;
        Ok(self.bytes.start + range.start..self.bytes.start + range.end)
    }

    fn end_lease(&self) -> Result<()> {
        let engine = self.loan.engine();
        let persisted = self.persist(0..self.bytes.len());
        let protected = persisted.and(engine.maintain(|op| {
            let held = op.lock(self.node)?;
            op.protect(held, self.pages.clone(), engine.clock.now())
        }));
        let cell = engine.cell(self.node.ino)?;
        cell.require_not_ours()?;
        if let Some(inode) = &mut *cell.inode.write() {
            inode.extras_mut().leases.retain(|lease| *lease != self.pages);
        }
        engine.snapshots.leases.fetch_sub(1, SeqCst);
        protected
    }
}

impl Drop for MappingMut {
    fn drop(&mut self) {
        let engine = self.loan.engine();
        if engine.require_open().is_ok() {
            if let Err(errno) = self.end_lease() {
                ::log::warn!(
                    "{}: inode {} stays unprotected until the next open: {errno}",
                    engine.volume.name(),
                    self.node.ino
                );
                engine.needs_recovery.store(true, Relaxed);
            }
            self.loan.pool.unpin(self.node, 1);
        }
    }
}

/// Pages of a file that are consecutive both in it and on a device.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    /// Where it starts in the file.
    pub file_offset: u64,
    /// Its length in bytes.
    pub len: u64,
    /// The member that holds it.
    pub member: usize,
    /// Where it starts in that member.
    pub member_offset: u64,
    /// It is allocated, and reads as zeros.
    pub unwritten: bool,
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

    /// Maps a range for writing. Until the map is dropped, its pages have no checksums, and
    /// changing, sharing or borrowing them, or taking a snapshot, fails with `EBUSY`.
    pub fn map_mut(&self, node: Node, offset: u64, len: u64) -> Result<MappingMut> {
        let (engine, loan) = (self.engine(), Loan::new(self)?);
        let (window, node, pages) = engine.run(|op| {
            let held = op.lock(node)?;
            op.inode(held).regular_file()?;
            let pages = mapped_pages(offset, len, op.inode(held).size())?;
            op.inode(held).require_unleased(pages.clone())?;
            require(pages.end - pages.start <= engine.space.total, Errno::ENOSPC)?;
            op.lay_out(held, pages.clone(), true)?;
            let window = engine.volume.media.window(&op.unprotect(held, pages.clone())?, true)?;
            op.claim = Claim::Exchange;
            op.commit()?;
            engine.snapshots.leases.fetch_add(1, SeqCst);
            op.guard(held).inode_mut().extras_mut().leases.push(pages.clone());
            op.guard(held).cell.pin();
            Ok((window, op.node(held), pages))
        })?;
        Ok(MappingMut { window, bytes: bytes_of(offset, len), node, pages, loan })
    }

    /// Where a file's pages lie. Inline and buffered writes are left out.
    pub fn extents(&self, node: Node) -> Result<Vec<Extent>> {
        self.inspect(node, |inode| {
            let mut extents: Vec<Extent> = Vec::new();
            for (index, page) in inode.file()?.pages.iter() {
                let (member, member_offset) =
                    self.engine().volume.locate(page.page.address()).ok_or(Errno::EIO)?;
                let (file_offset, unwritten) =
                    (index * PAGE_SIZE as u64, page.state() == State::Unwritten);
                let continues = |last: &&mut Extent| {
                    (
                        last.file_offset + last.len,
                        last.member,
                        last.member_offset + last.len,
                        last.unwritten,
                    ) == (file_offset, member, member_offset, unwritten)
                };
                match extents.last_mut().filter(continues) {
                    Some(last) => last.len += PAGE_SIZE as u64,
                    None => extents.push(Extent {
                        file_offset,
                        len: PAGE_SIZE as u64,
                        member,
                        member_offset,
                        unwritten,
                    }),
                }
            }
            Ok(extents)
        })
    }
}
