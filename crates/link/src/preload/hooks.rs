//! The functions of the C library that this one stands in front of.
//!
//! # Safety
//! Each has the contract of its namesake. On the supported processors, an argument is passed the
//! same way whether or not the function is variadic.

#![allow(missing_docs, clippy::missing_safety_doc)]

use core::ffi::{c_char, c_int, c_uint, c_void};
use core::ptr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

use super::descriptors::{forget, forget_all, may_share_a_key};
pub use super::io::Buffer;
use super::io::{self, Transfer};
use super::{channels, maps, process};
use crate::stats::Call::{self, Read, Write};
use crate::sys::c;

/// Defines functions with one signature and one body, in which `$real()` makes the real call.
macro_rules! hook {
    ($($name:ident)+, fn $arguments:tt -> $output:ty, |$real:ident| $body:expr) => {
        $(hook!(@one $name, $arguments, $output, $real, $body);)+
    };
    (@one $name:ident, ($($argument:ident: $type:ty),*), $output:ty, $real:ident, $body:expr) => {
        #[cfg_attr(preloaded, unsafe(no_mangle))]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> $output {
            static NEXT: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
            // So that no signal handler, and no call from within `malloc`, has to look it up.
            #[cfg_attr(preloaded, unsafe(link_section = ".init_array"), used)]
            static FIND: extern "C" fn() -> *mut c_void = find;
            extern "C" fn find() -> *mut c_void {
                let name = concat!(stringify!($name), "\0");
                // SAFETY: the name is a C string.
                NEXT.store(unsafe { c::dlsym(c::RTLD_NEXT, name.as_ptr().cast()) }, Relaxed);
                NEXT.load(Relaxed)
            }
            // SAFETY: the contract, and the next function of this name has this signature.
            unsafe {
                let $real = || {
                    let next = Some(NEXT.load(Relaxed)).filter(|next| !next.is_null());
                    let next = next.unwrap_or_else(|| FIND());
                    type Next = unsafe extern "C" fn($($type),*) -> $output;
                    core::mem::transmute::<*mut c_void, Next>(next)($($argument),*)
                };
                $body
            }
        }
    };
}

#[cfg_attr(preloaded, unsafe(link_section = ".init_array"), used)]
pub static START: extern "C" fn() = {
    extern "C" fn start() {
        process::keeping_errno(process::start);
    }
    start
};

#[cfg_attr(preloaded, unsafe(link_section = ".fini_array"), used)]
pub static STOP: extern "C" fn() = {
    extern "C" fn stop() {
        channels::close_all();
    }
    stop
};

#[inline]
unsafe fn plain(
    call: Call,
    fd: c_int,
    start: *mut u8,
    len: usize,
    at: Option<i64>,
) -> Option<isize> {
    // SAFETY: the contract.
    unsafe { vectored(call, fd, &Buffer { start, len }, 1, at, 0) }
}

#[inline]
unsafe fn vectored(
    call: Call,
    fd: c_int,
    buffers: *const Buffer,
    count: c_int,
    offset: Option<i64>,
    flags: c_int,
) -> Option<isize> {
    // SAFETY: the contract.
    unsafe { Transfer { call, fd, buffers, count: count as usize, offset, flags }.offer() }
}

/// To the calls that end in 2, an offset of -1 means the file's own.
fn unless_own(offset: i64) -> Option<i64> {
    (offset != -1).then_some(offset)
}

hook!(read, fn(fd: c_int, to: *mut u8, len: usize) -> isize, |real| plain(Read, fd, to, len, None)
    .unwrap_or_else(real));
hook!(__read_chk, fn(fd: c_int, to: *mut u8, len: usize, room: usize) -> isize, |real| (len
    <= room)
    .then(|| plain(Read, fd, to, len, None))
    .flatten()
    .unwrap_or_else(real));
hook!(pread pread64, fn(fd: c_int, to: *mut u8, len: usize, at: i64) -> isize,
    |real| plain(Read, fd, to, len, Some(at)).unwrap_or_else(real));
hook!(__pread_chk __pread64_chk, fn(fd: c_int, to: *mut u8, len: usize, at: i64, room: usize) -> isize,
    |real| (len <= room).then(|| plain(Read, fd, to, len, Some(at))).flatten().unwrap_or_else(real));
hook!(readv, fn(fd: c_int, to: *const Buffer, count: c_int) -> isize, |real| vectored(
    Read, fd, to, count, None, 0
)
.unwrap_or_else(real));
hook!(preadv preadv64, fn(fd: c_int, to: *const Buffer, count: c_int, at: i64) -> isize,
    |real| vectored(Read, fd, to, count, Some(at), 0).unwrap_or_else(real));
hook!(preadv2 preadv64v2, fn(fd: c_int, to: *const Buffer, count: c_int, at: i64, flags: c_int) -> isize,
    |real| vectored(Read, fd, to, count, unless_own(at), flags).unwrap_or_else(real));

hook!(write, fn(fd: c_int, from: *mut u8, len: usize) -> isize, |real| plain(
    Write, fd, from, len, None
)
.unwrap_or_else(real));
hook!(pwrite pwrite64, fn(fd: c_int, from: *mut u8, len: usize, at: i64) -> isize,
    |real| plain(Write, fd, from, len, Some(at)).unwrap_or_else(real));
hook!(writev, fn(fd: c_int, from: *const Buffer, count: c_int) -> isize, |real| vectored(
    Write, fd, from, count, None, 0
)
.unwrap_or_else(real));
hook!(pwritev pwritev64, fn(fd: c_int, from: *const Buffer, count: c_int, at: i64) -> isize,
    |real| vectored(Write, fd, from, count, Some(at), 0).unwrap_or_else(real));
hook!(pwritev2 pwritev64v2, fn(fd: c_int, from: *const Buffer, count: c_int, at: i64, flags: c_int) -> isize,
    |real| vectored(Write, fd, from, count, unless_own(at), flags).unwrap_or_else(real));

hook!(fsync fdatasync, fn(fd: c_int) -> c_int, |real| io::sync(fd).unwrap_or_else(real));

hook!(mmap mmap64,
fn(at: *mut u8, len: usize, protection: c_int, flags: c_int, fd: c_int, offset: i64) -> *mut u8,
|real| match (maps::Wanted { at, len, protection, flags, fd, offset }).offer() {
    Some(Ok(first)) => first,
    Some(Err(errno)) => {
        process::set_errno(errno.0);
        c::MAP_FAILED.cast()
    }
    None if flags & c::MAP_FIXED == 0 => real(),
    None => {
        maps::note_unmapped(at.addr()..at.addr().saturating_add(len));
        real()
    }
});
hook!(munmap, fn(at: *mut u8, len: usize) -> c_int, |real| {
    maps::note_unmapped(at.addr()..at.addr().saturating_add(len));
    real()
});
hook!(msync, fn(at: *mut u8, len: usize, flags: c_int) -> c_int, |real| if maps::flush_range(
    at.addr()..at.addr().saturating_add(len)
) {
    0
} else {
    real()
});

fn forgetting(fd: c_int, outcome: c_int) -> c_int {
    forget(fd);
    outcome
}

fn fresh(fd: c_int) -> c_int {
    forgetting(fd, fd)
}

hook!(close, fn(fd: c_int) -> c_int, |real| forgetting(fd, real()));
hook!(dup, fn(fd: c_int) -> c_int, |real| fresh(real()));
hook!(dup2, fn(fd: c_int, to: c_int) -> c_int, |real| fresh(real()));
hook!(dup3, fn(fd: c_int, to: c_int, flags: c_int) -> c_int, |real| fresh(real()));
hook!(open open64 __open_2 __open64_2 creat creat64,
    fn(path: *const c_char, flags: c_int, mode: c_uint) -> c_int, |real| fresh(real()));
hook!(openat openat64 __openat_2 __openat64_2,
    fn(dir: c_int, path: *const c_char, flags: c_int, mode: c_uint) -> c_int, |real| fresh(real()));

/// For a change to what entries record: the size limit, or flags, which duplicates share.
fn doubting_all(is_change: bool, outcome: c_int) -> c_int {
    if is_change {
        forget_all();
    }
    outcome
}

hook!(fcntl fcntl64, fn(fd: c_int, command: c_int, argument: usize) -> c_int,
    |real| doubting_all(command == c::F_SETFL && may_share_a_key(fd), real()));
hook!(setrlimit setrlimit64, fn(resource: c_int, new: *const c_void) -> c_int,
    |real| doubting_all(resource == c::RLIMIT_FSIZE as c_int, real()));
hook!(prlimit prlimit64, fn(pid: c_int, resource: c_int, new: *const c_void, old: *mut c_void) -> c_int,
    |real| doubting_all(resource == c::RLIMIT_FSIZE as c_int && !new.is_null(), real()));
hook!(ulimit, fn(command: c_int, blocks: usize) -> isize, |real| {
    let outcome = real();
    forget_all();
    outcome
});
