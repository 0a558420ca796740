//! Reading and writing. A vector goes through one joined buffer, which makes it one atomic call.

use std::ffi::{c_int, c_void};
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;

use libc::{EINVAL, UIO_MAXIOV, iovec, off_t, ssize_t};

use crate::arguments::unsigned;
use crate::failure::refusal;
use crate::file::{File, on_file};
use crate::memory::{Text, array, array_mut, copy_truncated};
use crate::pool::{Pool, on_path};

/// read(2). It is short only at the end of the file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pmfs_read(
    file: Option<&File>,
    buffer: *mut c_void,
    size: usize,
) -> ssize_t {
    // SAFETY: C passes a buffer with its size.
    on_file(file, |mut file| file.read(unsafe { array_mut(buffer.cast(), size) }?))
}

/// write(2). A write of any size is atomic and never short.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pmfs_write(
    file: Option<&File>,
    buffer: *const c_void,
    size: usize,
) -> ssize_t {
    // SAFETY: C passes a buffer with its size.
    on_file(file, |mut file| file.write(unsafe { array(buffer.cast(), size) }?))
}

/// pread(2).
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pmfs_pread(
    file: Option<&File>,
    buffer: *mut c_void,
    size: usize,
    offset: off_t,
) -> ssize_t {
    on_file(file, |file| {
        // SAFETY: C passes a buffer with its size.
        file.read_at(unsafe { array_mut(buffer.cast(), size) }?, unsigned(offset, "offset")?)
    })
}

/// pwrite(2).
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pmfs_pwrite(
    file: Option<&File>,
    buffer: *const c_void,
    size: usize,
    offset: off_t,
) -> ssize_t {
    on_file(file, |file| {
        // SAFETY: C passes a buffer with its size.
        file.write_at(unsafe { array(buffer.cast(), size) }?, unsigned(offset, "offset")?)
    })
}

/// readv(2), as one atomic read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pmfs_readv(
    file: Option<&File>,
    parts: *const iovec,
    count: c_int,
) -> ssize_t {
    // SAFETY: C passes a vector of buffers with its length.
    on_file(file, |mut file| unsafe { scatter(parts, count, |joined| file.read(joined)) })
}

/// writev(2), as one atomic write.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pmfs_writev(
    file: Option<&File>,
    parts: *const iovec,
    count: c_int,
) -> ssize_t {
    // SAFETY: C passes a vector of buffers with its length.
    on_file(file, |mut file| file.write(&unsafe { gather(parts, count) }?))
}

/// preadv(2), as one atomic read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pmfs_preadv(
    file: Option<&File>,
    parts: *const iovec,
    count: c_int,
    offset: off_t,
) -> ssize_t {
    on_file(file, |file| {
        let offset = unsigned(offset, "offset")?;
        // SAFETY: C passes a vector of buffers with its length.
        unsafe { scatter(parts, count, |joined| file.read_at(joined, offset)) }
    })
}

/// pwritev(2), as one atomic write.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pmfs_pwritev(
    file: Option<&File>,
    parts: *const iovec,
    count: c_int,
    offset: off_t,
) -> ssize_t {
    on_file(file, |file| {
        // SAFETY: C passes a vector of buffers with its length.
        file.write_at(&unsafe { gather(parts, count) }?, unsigned(offset, "offset")?)
    })
}

/// Creates a file or replaces its contents, in one atomic operation.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pmfs_write_file(
    pool: Option<&Pool>,
    path: Option<&Text>,
    buffer: *const c_void,
    size: usize,
) -> c_int {
    // SAFETY: C passes a buffer with its size.
    on_path(pool, path, |fs, path| fs.write(path, unsafe { array(buffer.cast::<u8>(), size) }?))
}

/// # Safety
///
/// `parts` is NULL, or has `count` buffers that can be read.
unsafe fn gather(parts: *const iovec, count: c_int) -> io::Result<Vec<u8>> {
    // SAFETY: the caller's promise.
    let parts = unsafe { vector(parts, count) }?;
    let mut joined = Vec::new();
    joined.try_reserve_exact(total(&parts)?)?;
    for part in parts {
        // SAFETY: the caller's promise.
        joined.extend_from_slice(unsafe { array(part.iov_base.cast(), part.iov_len) }?);
    }
    Ok(joined)
}

/// # Safety
///
/// `parts` is NULL, or has `count` buffers that can be written.
unsafe fn scatter(
    parts: *const iovec,
    count: c_int,
    read: impl FnOnce(&mut [u8]) -> io::Result<usize>,
) -> io::Result<usize> {
    // SAFETY: the caller's promise.
    let parts = unsafe { vector(parts, count) }?;
    let room = total(&parts)?;
    let mut joined = Vec::new();
    joined.try_reserve_exact(room)?;
    joined.resize(room, 0);
    let len = read(&mut joined)?;
    let mut rest = &joined[..len];
    for part in parts {
        // SAFETY: the caller's promise. Parts may overlap, but only one is borrowed at a time.
        let part = unsafe { array_mut(part.iov_base.cast(), part.iov_len) }?;
        rest = &rest[copy_truncated(rest, part)..];
    }
    Ok(len)
}

/// The parts that are not empty.
///
/// # Safety
///
/// `parts` is NULL, or has `count` items.
unsafe fn vector(parts: *const iovec, count: c_int) -> io::Result<Vec<iovec>> {
    if !(0..=UIO_MAXIOV).contains(&count) {
        return Err(refusal(EINVAL, format_args!("a vector has 0 to {UIO_MAXIOV} parts")));
    }
    // SAFETY: the caller's promise.
    let parts = unsafe { array(parts, count as usize) }?;
    Ok(parts.iter().filter(|part| part.iov_len > 0).copied().collect())
}

/// Finds a bad part before the file's position has moved.
fn total(parts: &[iovec]) -> io::Result<usize> {
    if parts.iter().any(|part| part.iov_base.is_null()) {
        return Err(refusal(EINVAL, "a part of the vector is NULL"));
    }
    let total = parts.iter().try_fold(0isize, |sum, part| sum.checked_add_unsigned(part.iov_len));
    total
        .map(isize::cast_unsigned)
        .ok_or_else(|| refusal(EINVAL, "the vector's length is beyond SSIZE_MAX"))
}
