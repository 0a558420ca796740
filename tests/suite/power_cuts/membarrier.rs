//! Counts each thread's `membarrier` calls. A thread issues one for each bias of another that it ends,
//! and nothing else shows from outside the core that a lock was biased.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{c_long, c_void};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

thread_local!(static BARRIERS: Cell<usize> = const { Cell::new(0) });

/// How often this thread has made all others pass a barrier.
pub fn issued_by_this_thread() -> usize {
    BARRIERS.get()
}

/// Stands in front of the C library's function throughout this program, and passes every call on.
///
/// # Safety
/// As for that function. Like it, this takes six arguments however many were given: Linux passes
/// variadic integers as it does fixed ones.
#[unsafe(no_mangle)]
unsafe extern "C" fn syscall(
    number: c_long,
    a: c_long,
    b: c_long,
    c: c_long,
    d: c_long,
    e: c_long,
    f: c_long,
) -> c_long {
    // SAFETY: the caller vouches for the arguments.
    let result = unsafe { original()(number, a, b, c, d, e, f) };
    let is_barrier =
        number == libc::SYS_membarrier && a as i32 == libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED;
    if is_barrier && result == 0 {
        BARRIERS.set(BARRIERS.get() + 1);
    }
    result
}

type Syscall = unsafe extern "C" fn(c_long, ...) -> c_long;

fn original() -> Syscall {
    // Not a `OnceLock`, which waits by calling `syscall`.
    static ORIGINAL: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
    let mut address = ORIGINAL.load(Relaxed);
    if address.is_null() {
        // SAFETY: the name ends in a zero.
        address = unsafe { libc::dlsym(libc::RTLD_NEXT, c"syscall".as_ptr()) };
        assert!(!address.is_null(), "these tests need a dynamically linked C library");
        ORIGINAL.store(address, Relaxed);
    }
    // SAFETY: that is the type of the C library's `syscall`.
    unsafe { std::mem::transmute::<*mut c_void, Syscall>(address) }
}
