//! The floor: libpmem and `memcpy` on a bare mapping of the same kind as a pool's.
#![allow(unsafe_code)]

use anyhow::{Context, Result, ensure};
use libc::c_void;
use libloading::Library;
use std::fs::OpenOptions;
use std::io;
use std::marker::PhantomData;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::ptr;

/// The size of a huge page.
pub const HUGE_PAGE: usize = 2 << 20;
/// Missing from the libc crate on some targets.
const MADV_COLLAPSE: i32 = 25;

/// libpmem, loaded at run time so that building never needs it.
pub struct Libpmem {
    memcpy_persist: unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void,
    persist: unsafe extern "C" fn(*const c_void, usize),
    _library: Library,
}

impl Libpmem {
    /// Fails where the library is not installed.
    pub fn load() -> Result<Libpmem> {
        // SAFETY: libpmem's initializer only picks its routines. The signatures are those of
        // libpmem.h, and the pointers do not outlive `_library`.
        unsafe {
            let library = Library::new("libpmem.so.1")?;
            Ok(Libpmem {
                memcpy_persist: *library.get(b"pmem_memcpy_persist")?,
                persist: *library.get(b"pmem_persist")?,
                _library: library,
            })
        }
    }

    /// `pmem_memcpy_persist`.
    #[inline]
    pub fn copy_and_persist(&self, to: &mut [u8], from: &[u8]) {
        assert_eq!(to.len(), from.len());
        // SAFETY: two slices of one length, which cannot overlap.
        unsafe { (self.memcpy_persist)(to.as_mut_ptr().cast(), from.as_ptr().cast(), from.len()) };
    }

    /// `pmem_persist`.
    #[inline]
    pub fn persist(&self, bytes: &[u8]) {
        // SAFETY: it only flushes the slice's cache lines.
        unsafe { (self.persist)(bytes.as_ptr().cast(), bytes.len()) }
    }
}

/// A shared mapping of a file or a dax device: aligned, on huge pages where the kernel gives
/// them, and faulted in.
pub struct RawMapping {
    reservation: *mut c_void,
    base: *mut u8,
    len: usize,
}

impl RawMapping {
    /// Maps the first `len` bytes of `path`, which must be that long and used by nothing else.
    pub fn new(path: &Path, len: usize) -> Result<RawMapping> {
        let context = || format!("cannot map {}", path.display());
        let file = OpenOptions::new().read(true).write(true).open(path).with_context(context)?;
        let len = len.next_multiple_of(HUGE_PAGE);
        let private = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a new mapping, wherever the kernel likes.
        let reservation = unsafe {
            libc::mmap(ptr::null_mut(), len + HUGE_PAGE, libc::PROT_NONE, private, -1, 0)
        };
        ensure!(reservation != libc::MAP_FAILED, "{}: {}", context(), io::Error::last_os_error());
        let base = reservation.map_addr(|address| address.next_multiple_of(HUGE_PAGE));
        let mapping = RawMapping { reservation, base: base.cast(), len };

        let (access, shared) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_FIXED);
        // SAFETY: it replaces a part of the reservation above, to which nothing else points.
        let mapped = unsafe { libc::mmap(base, len, access, shared, file.as_raw_fd(), 0) };
        ensure!(mapped == base, "{}: {}", context(), io::Error::last_os_error());
        for advice in [MADV_COLLAPSE, libc::MADV_POPULATE_WRITE] {
            // SAFETY: neither changes the contents. Where the kernel refuses, it refuses a pool too.
            unsafe { libc::madvise(base, len, advice) };
        }
        Ok(mapping)
    }

    /// The whole mapping.
    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: mapped for as long as `self` lives, and borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.base, self.len) }
    }

    /// A part of the mapping that stands in for a file.
    pub(crate) fn file<'a>(
        &'a self,
        start: u64,
        len: u64,
        libpmem: Option<&'a Libpmem>,
    ) -> RawFile<'a> {
        assert!(start + len <= self.len as u64, "the floor's mapping is too small");
        let base = self.base.wrapping_add(start as usize);
        RawFile { base, len: len as usize, libpmem, mapping: PhantomData }
    }
}

impl Drop for RawMapping {
    fn drop(&mut self) {
        // SAFETY: every borrow of the mapping has ended.
        unsafe { libc::munmap(self.reservation, self.len + HUGE_PAGE) };
    }
}

pub(crate) struct RawFile<'a> {
    base: *mut u8,
    len: usize,
    libpmem: Option<&'a Libpmem>,
    mapping: PhantomData<&'a ()>,
}

// SAFETY: the bytes are shared memory, reached only by copies through raw pointers. Threads that
// work on one range all read it, or all write the same bytes to it from outside Rust, in libpmem.
unsafe impl Send for RawFile<'_> {}

impl RawFile<'_> {
    #[inline]
    fn at(&self, offset: u64, len: usize) -> *mut u8 {
        assert!(len <= self.len && offset <= (self.len - len) as u64);
        self.base.wrapping_add(offset as usize)
    }

    #[inline]
    pub fn read_at(&self, buffer: &mut [u8], offset: u64) {
        let from = self.at(offset, buffer.len());
        // SAFETY: `at` checked the bounds, and `buffer` is not in the mapping.
        unsafe { ptr::copy_nonoverlapping(from, buffer.as_mut_ptr(), buffer.len()) }
    }

    /// Without libpmem this is a plain copy, good only for giving readers something to read.
    #[inline]
    pub fn write_at(&self, data: &[u8], offset: u64) {
        let to = self.at(offset, data.len());
        // SAFETY: `at` checked the bounds, and `data` is not in the mapping.
        unsafe {
            match self.libpmem {
                Some(lib) => _ = (lib.memcpy_persist)(to.cast(), data.as_ptr().cast(), data.len()),
                None => ptr::copy_nonoverlapping(data.as_ptr(), to, data.len()),
            }
        }
    }
}
