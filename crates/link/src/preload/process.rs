//! What the library knows of the process that it is in.

use core::ffi::CStr;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize};

use crate::stats::{self, Call, Counts, Outcome};
use crate::sys::{c, syscall};

static PID: AtomicUsize = AtomicUsize::new(0);
/// The count that the C library keeps for debuggers. Its public flag stays off in a forked child.
static THREADS: AtomicPtr<AtomicU32> = AtomicPtr::new(ptr::null_mut());
static COUNTS: AtomicPtr<Counts> = AtomicPtr::new(ptr::null_mut());

unsafe extern "C" {
    fn pthread_atfork(_: usize, _: usize, child: extern "C" fn()) -> i32;
}

/// Calls that come before this are right too. They are only slower, and not counted.
pub fn start() {
    note_pid();
    // SAFETY: the handler makes one system call, and the names are C strings.
    let id = unsafe {
        pthread_atfork(0, 0, note_pid);
        THREADS.store(c::dlsym(c::RTLD_DEFAULT, c"__nptl_nthreads".as_ptr()).cast(), Relaxed);
        c::getenv(stats::VARIABLE.as_ptr()).as_ref().map(|id| CStr::from_ptr(id))
    };
    let id = id.and_then(|id| id.to_str().ok()?.parse().ok());
    // SAFETY: the kernel picks unused addresses, and gives at least a page.
    let counts = id.map(|id| unsafe { c::shmat(id, ptr::null(), 0) });
    if let Some(counts) = counts.filter(|&counts| counts != c::MAP_FAILED) {
        COUNTS.store(counts.cast(), Relaxed);
    }
}

fn pid() -> usize {
    // SAFETY: it takes no arguments.
    unsafe { syscall!(SYS_getpid) }.unwrap_or(0)
}

extern "C" fn note_pid() {
    PID.store(pid(), Relaxed);
}

/// False after `vfork`, where the memory is the parent's and the descriptors are not.
pub fn owns_its_memory() -> bool {
    PID.load(Relaxed) == pid()
}

#[inline]
pub fn is_single_threaded() -> bool {
    // SAFETY: it is null, or the C library's own count.
    unsafe { THREADS.load(Relaxed).as_ref() }.is_some_and(|count| count.load(Acquire) == 1)
}

pub fn has_size_limit() -> bool {
    let mut limits = [0u64; 2];
    // SAFETY: the kernel fills in two words.
    _ = unsafe { syscall!(SYS_prlimit64, 0, c::RLIMIT_FSIZE, 0, &raw mut limits) };
    limits[0] != u64::MAX
}

#[inline]
pub fn count(call: Call, outcome: Outcome) {
    // SAFETY: it is null, or stays mapped for good.
    if let Some(counts) = unsafe { COUNTS.load(Relaxed).as_ref() } {
        counts[call as usize][outcome as usize].fetch_add(1, Relaxed);
    }
}

/// Leaves `errno` as it found it.
#[inline]
pub fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: each thread has one for as long as it lives.
    unsafe {
        let errno = c::__errno_location();
        let before = *errno;
        let value = work();
        *errno = before;
        value
    }
}

pub fn set_errno(errno: i32) {
    // SAFETY: as above.
    unsafe { *c::__errno_location() = errno };
}
