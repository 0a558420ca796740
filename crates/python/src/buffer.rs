//! The memory of Python's bytes-like objects, for use while the GIL is released.
//!
//! Another thread can change such memory meanwhile, as it can during `os.write`. The library only
//! copies from it and to it, and pools are opened with `racy_buffers`.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::{ptr, slice};

use pyo3::exceptions::PyMemoryError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

/// Lends `read` the bytes of any contiguous bytes-like object.
#[inline]
pub fn with_bytes<T>(
    object: &Bound<'_, PyAny>,
    read: impl FnOnce(&[u8]) -> PyResult<T>,
) -> PyResult<T> {
    if let Ok(bytes) = object.cast_exact::<PyBytes>() {
        return read(bytes.as_bytes());
    }
    // SAFETY: the exporter keeps the memory in place until the view is released.
    with_view(object, ffi::PyBUF_SIMPLE, |memory| read(unsafe { &*memory }))
}

/// Lends `fill` the bytes of a writable one.
#[inline]
pub fn with_bytes_mut<T>(
    object: &Bound<'_, PyAny>,
    fill: impl FnOnce(&mut [u8]) -> PyResult<T>,
) -> PyResult<T> {
    // SAFETY: as above, and the exporter has agreed that it is writable.
    with_view(object, ffi::PyBUF_WRITABLE, |memory| fill(unsafe { &mut *memory }))
}

#[inline]
fn with_view<T>(
    object: &Bound<'_, PyAny>,
    flags: c_int,
    work: impl FnOnce(*mut [u8]) -> PyResult<T>,
) -> PyResult<T> {
    let mut view = ffi::Py_buffer::new();
    // SAFETY: the GIL is held, and the view does not move before it is released.
    if unsafe { ffi::PyObject_GetBuffer(object.as_ptr(), &raw mut view, flags) } != 0 {
        return Err(PyErr::fetch(object.py()));
    }
    // An empty buffer's address may be null.
    let first = if view.len == 0 { ptr::dangling_mut() } else { view.buf.cast() };
    let outcome = work(ptr::slice_from_raw_parts_mut(first, view.len as usize));
    // SAFETY: the view was filled above, and nothing borrows from it any more.
    unsafe { ffi::PyBuffer_Release(&raw mut view) };
    outcome
}

/// Up to this many bytes take less time to touch than the GIL can take to get back.
const SMALL: usize = 256 << 10;

/// A new `bytes` of up to `room` bytes. `fill` tells how many it has stored.
pub fn new_bytes<'py>(
    py: Python<'py>,
    room: u64,
    fill: impl FnOnce(&mut [u8]) -> PyResult<usize>,
) -> PyResult<Bound<'py, PyBytes>> {
    let len = isize::try_from(room).map_err(|_| PyMemoryError::new_err(()))?;
    // SAFETY: the GIL is held. The call returns a new `bytes`, or null with an exception.
    let bytes: Bound<'py, PyBytes> = unsafe {
        Bound::from_owned_ptr_or_err(py, ffi::PyBytes_FromStringAndSize(ptr::null(), len))?
            .cast_into_unchecked()
    };
    // SAFETY: it has room for `len` bytes, and nobody else has seen it.
    let blank: &mut [MaybeUninit<u8>] = unsafe {
        slice::from_raw_parts_mut(ffi::PyBytes_AsString(bytes.as_ptr()).cast(), len as usize)
    };
    detach_if_large(py, blank.len(), || blank.fill(MaybeUninit::new(0)));
    // SAFETY: every byte has just been initialised.
    let memory = unsafe { &mut *(ptr::from_mut(blank) as *mut [u8]) };
    let filled = fill(memory)?;
    Ok(if filled == memory.len() { bytes } else { PyBytes::new(py, &memory[..filled]) })
}

/// A copy of `data` as `bytes`.
pub fn to_bytes<'py>(py: Python<'py>, data: &[u8]) -> PyResult<Bound<'py, PyBytes>> {
    if data.len() <= SMALL {
        return Ok(PyBytes::new(py, data));
    }
    new_bytes(py, data.len() as u64, |memory| {
        py.detach(|| memory.copy_from_slice(data));
        Ok(data.len())
    })
}

fn detach_if_large(py: Python<'_>, len: usize, touch: impl FnOnce() + Send) {
    if len > SMALL { py.detach(touch) } else { touch() }
}
