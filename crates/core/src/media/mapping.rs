//! Ranges of address space, and the files mapped into them.
#![allow(unsafe_code)]

use super::{Media, Placed, Plan};
use crate::os::Process;
use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::{io, ptr};

pub const HUGE_PAGE: usize = 2 << 20;
const MADV_COLLAPSE: i32 = 25;

/// Aligned address space, unmapped on drop. Forked children do not inherit what is placed in it.
pub struct AddressSpace {
    reserved: *mut libc::c_void,
    reserved_len: usize,
    base: *mut u8,
    len: usize,
    /// The parts of a pool's devices that lie in it, if it is a map of a file.
    pub placed: Vec<Placed>,
    process: Process,
}

// SAFETY: it only owns a range of addresses; access to them is the business of its users.
unsafe impl Send for AddressSpace {}
// SAFETY: as above.
unsafe impl Sync for AddressSpace {}

/// How a file is placed in an [`AddressSpace`].
#[derive(Clone, Copy)]
pub struct Placement {
    pub writable: bool,
    /// With `MAP_SYNC`, which only a DAX file system accepts.
    pub synchronous: bool,
}

impl AddressSpace {
    /// Reserves `len` bytes, which cannot be touched until something is placed there.
    pub fn reserve(len: usize, alignment: usize) -> io::Result<AddressSpace> {
        let reserved_len = len.saturating_add(alignment);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: the kernel picks unused addresses.
        let reserved =
            unsafe { libc::mmap(ptr::null_mut(), reserved_len, libc::PROT_NONE, flags, -1, 0) };
        if reserved == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let base = reserved.cast::<u8>().map_addr(|at| at.next_multiple_of(alignment));
        let (placed, process) = (Vec::new(), Process::current());
        Ok(AddressSpace { reserved, reserved_len, base, len, placed, process })
    }

    /// For a map whose first byte lies at `first`.
    pub fn plan(&self, first: *const u8, media: &Media) -> Plan {
        Plan {
            len: self.len,
            alignment: self.reserved_len - self.len,
            lead: first.addr() - self.base.addr(),
            placed: self.placed.clone(),
            copied: Vec::new(),
            needs_msync: media.needs_msync(),
        }
    }

    pub fn base(&self) -> *mut u8 {
        self.base
    }

    /// Maps `file` from `offset` on over `range`.
    pub fn place(
        &mut self,
        range: Range<usize>,
        file: &File,
        offset: u64,
        how: Placement,
    ) -> io::Result<()> {
        // SAFETY: `&mut self` shows that nothing borrows from the range.
        unsafe { self.place_in_use(range, file, offset, how) }
    }

    /// The same while threads may be loading and storing there.
    ///
    /// # Safety
    /// No reference may point into `range`.
    pub unsafe fn place_in_use(
        &self,
        range: Range<usize>,
        file: &File,
        offset: u64,
        how: Placement,
    ) -> io::Result<()> {
        assert!(range.end <= self.len);
        let protection = libc::PROT_READ | if how.writable { libc::PROT_WRITE } else { 0 };
        let sharing = match how.synchronous {
            true => libc::MAP_SHARED_VALIDATE | libc::MAP_SYNC,
            false => libc::MAP_SHARED,
        };
        let (at, flags) = (self.base.wrapping_add(range.start).cast(), sharing | libc::MAP_FIXED);
        // SAFETY: the range is ours, and the caller vouches that nothing borrows from it.
        let placed = unsafe {
            libc::mmap(at, range.len(), protection, flags, file.as_raw_fd(), offset as _)
        };
        if placed == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        self.advise(range, libc::MADV_DONTFORK)
    }

    /// Puts zeros in place of whatever has been placed.
    ///
    /// # Safety
    /// No reference may point into it.
    pub unsafe fn blank_in_use(&self) -> io::Result<()> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_FIXED;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the range is ours, and the caller vouches that nothing borrows from it.
        let placed = unsafe { libc::mmap(self.base.cast(), self.len, access, flags, -1, 0) };
        succeeded(i32::from(placed == libc::MAP_FAILED))
    }

    /// Fills all of it with zeros, which take memory only where they are overwritten.
    pub fn fill_with_zeros(&mut self) -> io::Result<()> {
        // SAFETY: the range is ours, and is anonymous memory that nothing could touch so far.
        succeeded(unsafe {
            libc::mprotect(self.base.cast(), self.len, libc::PROT_READ | libc::PROT_WRITE)
        })
    }

    /// Sets up page tables ahead of use, with huge pages where the kernel can. Best effort.
    pub fn prefault(&self, range: Range<usize>, collapse: bool) {
        if collapse {
            // The kernel collapses only a range that holds a page already.
            _ = self.advise(range.start..range.start + 1, libc::MADV_POPULATE_READ);
            _ = self.advise(range.clone(), MADV_COLLAPSE);
        }
        if self.advise(range.clone(), libc::MADV_POPULATE_WRITE).is_err() {
            _ = self.advise(range, libc::MADV_POPULATE_READ);
        }
    }

    /// Writes every dirty page to its file, and waits.
    pub fn msync(&self) -> io::Result<()> {
        // SAFETY: the range is ours, and the call changes no byte.
        succeeded(unsafe { libc::msync(self.base.cast(), self.len, libc::MS_SYNC) })
    }

    fn advise(&self, range: Range<usize>, advice: i32) -> io::Result<()> {
        assert!(range.end <= self.len);
        let at = self.base.wrapping_add(range.start).cast();
        // SAFETY: the range is ours, and no advice given in this file changes a byte.
        succeeded(unsafe { libc::madvise(at, range.len(), advice) })
    }
}

/// Whether `file` lies on a DAX file system.
pub fn accepts_map_sync(file: &File) -> bool {
    let how = Placement { writable: false, synchronous: true };
    AddressSpace::reserve(HUGE_PAGE, HUGE_PAGE)
        .is_ok_and(|mut space| space.place(0..HUGE_PAGE, file, 0, how).is_ok())
}

fn succeeded(status: i32) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

impl Drop for AddressSpace {
    fn drop(&mut self) {
        // In a forked child the range has holes, and something else may live in them by now.
        if self.process.is_current() {
            // SAFETY: the range is ours, and nothing borrows from it any more.
            unsafe { libc::munmap(self.reserved, self.reserved_len) };
        }
    }
}
