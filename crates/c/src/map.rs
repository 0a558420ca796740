//! Loads and stores straight to the pool.

use std::ffi::{c_int, c_void};
use std::io;
use std::mem::MaybeUninit;

use libc::{PROT_READ, PROT_WRITE, off_t};

use crate::arguments::{not_null, required, unknown, unsigned};
use crate::boundary::answer;
use crate::failure::refusal;
use crate::file::{File, on_file};
use crate::memory::array;

/// A map of a range of a file.
pub struct Map {
    address: *mut c_void,
    access: Access,
}

enum Access {
    ReadOnly { _kept: pmfs::Map },
    Writable(pmfs::MapMut),
}

/// Maps a range that lies within a file, sets `*map` to its handle, and returns its address.
///
/// With PROT_READ, later writes to the file do not change the bytes. With PROT_READ | PROT_WRITE,
/// stores go in place and are atomic only at 8 aligned bytes; until it is unmapped, any other use of
/// the range gives EBUSY, and so does taking a snapshot. The offset need not be aligned.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_mmap(
    file: Option<&File>,
    offset: off_t,
    length: usize,
    protection: c_int,
    map: Option<&mut MaybeUninit<Option<Box<Map>>>>,
) -> *mut c_void {
    let handle = map.map(|handle| handle.write(None));
    on_file(file, |file| {
        let handle = required(handle, "place for the map")?;
        let offset = unsigned(offset, "offset")?;
        let map = if protection == PROT_READ {
            let map = file.map(offset, length as u64)?;
            Map { address: map.as_ptr().cast_mut().cast(), access: Access::ReadOnly { _kept: map } }
        } else if protection == PROT_READ | PROT_WRITE {
            let mut map = file.map_mut(offset, length as u64)?;
            Map { address: map.as_mut_ptr().cast(), access: Access::Writable(map) }
        } else {
            return Err(unknown("protection", protection));
        };
        Ok(handle.insert(Box::new(map)).address)
    })
}

/// Makes earlier stores to `length` bytes at `address` in a writable map durable.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_persist(map: Option<&Map>, address: *const c_void, length: usize) -> c_int {
    answer(|| {
        let map = required(map, "map")?;
        let start = map.offset_of(address)?;
        let Access::Writable(writable) = &map.access else { return Err(read_only()) };
        writable.persist(start..start.saturating_add(length))
    })
}

/// Copies bytes from outside a writable map to `address` in it, and makes them durable. For whole
/// cache lines it is faster than memcpy() and pmfs_persist().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pmfs_memcpy_persist(
    map: Option<&mut Map>,
    address: *mut c_void,
    buffer: *const c_void,
    size: usize,
) -> c_int {
    answer(|| {
        let map = required(map, "map")?;
        let start = map.offset_of(address)?;
        let Access::Writable(writable) = &mut map.access else { return Err(read_only()) };
        // SAFETY: C passes a buffer with its size.
        writable.write_persist(start, unsafe { array(buffer.cast(), size) }?)
    })
}

/// Ends a map and frees its handle. A writable one is persisted, and gets its checksums again.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_munmap(map: Option<Box<Map>>) -> c_int {
    answer(|| required(map, "map").map(drop))
}

impl Map {
    fn offset_of(&self, address: *const c_void) -> io::Result<usize> {
        not_null(address, "address")?;
        let offset = address.addr().checked_sub(self.address.addr());
        offset.ok_or_else(|| refusal(libc::EINVAL, "the address is not in the map"))
    }
}

fn read_only() -> io::Error {
    refusal(libc::EACCES, "the map is read-only")
}
