//! The caller's strings and buffers.

use std::ffi::{CStr, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{io, ptr, slice};

use crate::arguments::not_null;
use crate::failure::refusal;

/// The first character of a string. Only C can make a reference to one.
#[repr(transparent)]
pub struct Text(c_char);

impl Text {
    pub fn as_path(&self) -> &Path {
        // The reference covers one byte, but all of C's memory is exposed.
        let start = ptr::with_exposed_provenance(ptr::from_ref(self).addr());
        // SAFETY: C passed it as a string, which ends in a zero and outlasts the call.
        let string = unsafe { CStr::from_ptr(start) };
        Path::new(OsStr::from_bytes(string.to_bytes()))
    }
}

/// # Safety
///
/// `first` is NULL, or has `count` items that can be read for `'a`.
#[inline(always)]
pub unsafe fn array<'a, T>(first: *const T, count: usize) -> io::Result<&'a [T]> {
    check(first, count)?;
    // SAFETY: the caller's promise, and the checks above.
    Ok(unsafe { slice::from_raw_parts(first, count) })
}

/// # Safety
///
/// `first` is NULL, or has `count` items that nothing else uses for `'a`.
#[inline(always)]
pub unsafe fn array_mut<'a, T>(first: *mut T, count: usize) -> io::Result<&'a mut [T]> {
    check(first, count)?;
    // SAFETY: the caller's promise, and the checks above.
    Ok(unsafe { slice::from_raw_parts_mut(first, count) })
}

#[inline(always)]
fn check<T>(first: *const T, count: usize) -> io::Result<()> {
    not_null(first, "buffer")?;
    if count > isize::MAX as usize / size_of::<T>() {
        return Err(refusal(libc::EINVAL, "the buffer's length is beyond SSIZE_MAX"));
    }
    Ok(())
}

/// Copies as much as fits, as readlink(2) does.
pub fn copy_truncated(bytes: &[u8], buffer: &mut [u8]) -> usize {
    let len = bytes.len().min(buffer.len());
    buffer[..len].copy_from_slice(&bytes[..len]);
    len
}

/// `bytes` as a string in a structure.
pub fn terminated<const N: usize>(bytes: &[u8]) -> [c_char; N] {
    let mut string = [0; N];
    copy_truncated(bytes, &mut string[..N - 1]);
    string.map(|byte| byte as c_char)
}
