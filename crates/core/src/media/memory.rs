//! Plain memory that stands in for a device.
#![allow(unsafe_code)]

use memmap2::{MmapMut, MmapRaw};
use parking_lot::Mutex;
use std::{ptr, sync::Arc};

/// Zeroed, page-aligned memory that a pool can be formatted on.
#[derive(Debug)]
pub struct Memory {
    bytes: MmapRaw,
    /// How many pools have it open.
    users: Mutex<usize>,
}

#[expect(clippy::len_without_is_empty, reason = "an empty device is of no use")]
impl Memory {
    /// Allocates `len` bytes, and panics if that fails.
    pub fn new(len: usize) -> Arc<Memory> {
        let bytes = MmapMut::map_anon(len).expect("out of memory").into();
        Arc::new(Memory { bytes, users: Mutex::new(0) })
    }

    /// Its size in bytes.
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Copies bytes out, and panics if they lie outside.
    pub fn read(&self, offset: usize, buffer: &mut [u8]) {
        let _users = self.users.lock();
        // SAFETY: `at` checks the range, and `buffer` cannot be part of this memory.
        unsafe { ptr::copy(self.at(offset, buffer.len()), buffer.as_mut_ptr(), buffer.len()) }
    }

    /// Copies bytes in, and panics if they lie outside or a pool has the memory open.
    pub fn write(&self, offset: usize, data: &[u8]) {
        let users = self.users.lock();
        assert_eq!(*users, 0, "a pool has this memory open");
        // SAFETY: `at` checks the range, and with no pool open nothing borrows from it.
        unsafe { ptr::copy(data.as_ptr(), self.at(offset, data.len()), data.len()) }
    }

    fn at(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(offset <= self.len() && len <= self.len() - offset, "outside the memory");
        self.bytes.as_mut_ptr().wrapping_add(offset)
    }

    /// Lends the memory to a pool, until [`Memory::detach`].
    pub(super) fn attach(&self) -> *mut u8 {
        *self.users.lock() += 1;
        self.bytes.as_mut_ptr()
    }

    pub(super) fn detach(&self) {
        *self.users.lock() -= 1;
    }
}
