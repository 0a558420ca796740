//! System calls, made directly: the C library's wrappers may be hooked, or cancel the thread.

#![allow(unsafe_code)]

#[cfg(any(preloaded, all(test, can_preload)))]
pub mod declared;

#[cfg(preloaded)]
pub use declared as c;
#[cfg(not(preloaded))]
pub use libc as c;

use core::ffi::c_void;
use core::sync::atomic::AtomicU32;
use core::time::Duration;

/// Why a call failed, as Linux numbers it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub i32);

/// The outcome of a call.
pub type Result<T> = core::result::Result<T, Errno>;

pub fn errno() -> i32 {
    // SAFETY: each thread has one for as long as it lives.
    unsafe { *c::__errno_location() }
}

/// Makes a system call. The caller vouches for the arguments.
macro_rules! syscall {
    ($name:ident $(, $argument:expr)*) => {
        match $crate::sys::c::syscall($crate::sys::c::$name $(, $argument as usize)*) {
            -1 => Err($crate::Errno($crate::sys::errno())),
            value => Ok(value as usize),
        }
    };
}
pub(crate) use syscall;

/// A value that crosses to another process as its bytes.
///
/// # Safety
/// It has no padding, and any bytes are a value of it.
pub unsafe trait Plain: Copy + Default {
    /// Its bytes.
    fn as_bytes(&self) -> &[u8] {
        // SAFETY: it has no padding.
        unsafe { core::slice::from_raw_parts((&raw const *self).cast(), size_of::<Self>()) }
    }

    /// The same, to fill.
    fn as_mut_bytes(&mut self) -> &mut [u8] {
        // SAFETY: any bytes are a value of it.
        unsafe { core::slice::from_raw_parts_mut((&raw mut *self).cast(), size_of::<Self>()) }
    }

    /// `None` unless `bytes` has its size.
    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let mut value = Self::default();
        (bytes.len() == size_of::<Self>()).then(|| value.as_mut_bytes().copy_from_slice(bytes))?;
        Some(value)
    }
}

/// Declares a [`Plain`] struct, whose fields are integers or arrays of them.
macro_rules! plain {
    ($(#[$about:meta])* pub struct $name:ident {
        $($(#[$field_about:meta])* pub $field:ident: $type:ty,)*
    }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[repr(C)]
        pub struct $name { $($(#[$field_about])* pub $field: $type,)* }

        const _: () = assert!(size_of::<$name>() == 0 $(+ size_of::<$type>())*);
        #[allow(unsafe_code)]
        // SAFETY: it holds only integers, and the assertion rules padding out.
        unsafe impl $crate::Plain for $name {}
    };
}
pub(crate) use plain;

/// An open descriptor.
#[derive(Debug)]
pub struct Fd(pub i32);

impl Drop for Fd {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours.
        _ = unsafe { syscall!(SYS_close, self.0) };
    }
}

/// Returns early if `word` is not `seen`, on a signal, or for no reason.
pub fn futex_wait(word: &AtomicU32, seen: u32, longest: Duration) {
    let timeout = [longest.as_secs() as isize, longest.subsec_nanos() as isize];
    // SAFETY: the kernel only reads the word and the timeout.
    _ = unsafe { syscall!(SYS_futex, word.as_ptr(), c::FUTEX_WAIT, seen, &raw const timeout) };
}

pub fn futex_wake(word: &AtomicU32) {
    // SAFETY: the kernel touches no memory for it.
    _ = unsafe { syscall!(SYS_futex, word.as_ptr(), c::FUTEX_WAKE, i32::MAX) };
}

pub fn yield_now() {
    // SAFETY: it takes no arguments.
    _ = unsafe { syscall!(SYS_sched_yield) };
}

/// # Safety
/// With `MAP_FIXED`, nothing may be using the range.
pub unsafe fn map(
    at: *mut u8,
    len: usize,
    protection: i32,
    flags: i32,
    (fd, offset): (i32, u64),
) -> Result<*mut u8> {
    // SAFETY: passed on to the caller. A hook lets through what is not a file on a mount.
    match unsafe { c::mmap(at.cast::<c_void>(), len, protection, flags, fd, offset as _) } {
        c::MAP_FAILED => Err(Errno(errno())),
        mapped => Ok(mapped.cast()),
    }
}

/// # Safety
/// Nothing may use the range afterwards.
pub unsafe fn unmap(at: *mut u8, len: usize) {
    // SAFETY: passed on to the caller.
    _ = unsafe { syscall!(SYS_munmap, at, len) };
}

/// # Safety
/// The range is the caller's, and nothing relies on what the advice changes.
pub unsafe fn advise(at: *mut u8, len: usize, advice: i32) -> Result<()> {
    // SAFETY: passed on to the caller.
    unsafe { syscall!(SYS_madvise, at, len, advice) }.map(drop)
}
