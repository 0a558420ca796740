//! What a forked child finds where an opened pool's maps were.
//!
//! The library leaves holes there, and an array that the child has inherited would point into them.
//! So a read-only map stays shared, and the pool keeps its pages for as long as any process has it.
//! A writable one becomes a private copy: the child's stores must not outlast the parent's lease.

#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::{Mutex, PoisonError};
use std::{io, ptr};

/// A dax device's mapping can be split only at its alignment, which is one of these.
const ALIGNMENTS: [usize; 3] = [4 << 10, 2 << 20, 1 << 30];

/// The addresses of this process's writable maps.
static WRITABLE: Mutex<Vec<Range<usize>>> = Mutex::new(Vec::new());

/// A map's addresses, which children inherit.
pub struct Bequest(Range<usize>);

impl Bequest {
    pub fn new(bytes: Range<usize>, writable: bool) -> io::Result<Bequest> {
        for alignment in ALIGNMENTS {
            let pages = bytes.start / alignment * alignment..bytes.end.next_multiple_of(alignment);
            // SAFETY: the advice changes no byte, and no mapping of this process.
            if unsafe { libc::madvise(start_of(&pages), pages.len(), libc::MADV_DOFORK) } == 0 {
                if writable {
                    with_writable(|maps| maps.push(pages.clone()));
                }
                return Ok(Bequest(pages));
            }
        }
        Err(io::Error::last_os_error())
    }
}

impl Drop for Bequest {
    fn drop(&mut self) {
        with_writable(|maps| maps.retain(|pages| *pages != self.0));
    }
}

/// Python forks with the GIL held, so holding that keeps a fork from inheriting the lock.
fn with_writable<T>(work: impl FnOnce(&mut Vec<Range<usize>>) -> T) -> Option<T> {
    pyo3::Python::try_attach(|_| work(&mut WRITABLE.lock().unwrap_or_else(PoisonError::into_inner)))
}

/// For a child that has just been forked.
pub fn make_inherited_private() {
    let inherited = with_writable(std::mem::take).unwrap_or_default();
    for pages in inherited {
        if !replace_with_copy(&pages) {
            // SAFETY: a store now faults, which is better than one that corrupts the pool.
            unsafe { libc::mprotect(start_of(&pages), pages.len(), libc::PROT_READ) };
        }
    }
}

/// Tells whether there was memory for it.
fn replace_with_copy(pages: &Range<usize>) -> bool {
    let (original, len) = (start_of(pages), pages.len());
    let protection = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the kernel picks unused addresses.
    let copy = unsafe { libc::mmap(ptr::null_mut(), len, protection, flags, -1, 0) };
    if copy == libc::MAP_FAILED {
        return false;
    }
    // SAFETY: both ranges are mapped, the child has no other thread, and the addresses keep their
    // contents.
    unsafe {
        ptr::copy_nonoverlapping(original.cast::<u8>(), copy.cast(), len);
        let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
        libc::mremap(copy, len, len, flags, original) != libc::MAP_FAILED
    }
}

fn start_of(pages: &Range<usize>) -> *mut libc::c_void {
    ptr::with_exposed_provenance_mut(pages.start)
}
