//! What the preloaded library needs of the `libc` crate, which it is compiled without.

#![allow(dead_code, non_upper_case_globals, missing_docs)]

use core::ffi::{c_char, c_int, c_long, c_void};

/// Each has one value, or else one for x86-64 and one for AArch64.
macro_rules! constants {
    ($($type:ty: $($name:ident = $value:literal $(| $on_arm:literal)?),*;)*) => {
        $($(pub const $name: $type = {
            let values = [$value $(, $on_arm)?];
            values[if cfg!(target_arch = "x86_64") { 0 } else { values.len() - 1 }]
        };)*)*

        #[test]
        fn the_constants_are_those_of_the_c_library() {
            $($(assert_eq!($name as i64, libc::$name as i64, stringify!($name));)*)*
        }
    };
}

constants! {
    c_long: SYS_close = 3 | 57, SYS_connect = 42 | 203, SYS_fcntl = 72 | 25,
        SYS_fstatfs = 138 | 44, SYS_futex = 202 | 98, SYS_getpid = 39 | 172, SYS_ioctl = 16 | 29,
        SYS_lseek = 8 | 62, SYS_madvise = 28 | 233, SYS_munmap = 11 | 215, SYS_openat = 257 | 56,
        SYS_prlimit64 = 302 | 261, SYS_recvmsg = 47 | 212, SYS_sched_yield = 24 | 124,
        SYS_sendmsg = 46 | 211, SYS_setsockopt = 54 | 208, SYS_socket = 41 | 198,
        SYS_statx = 332 | 291;
    c_long: FUSE_SUPER_MAGIC = 0x6573_5546;
    c_int: EINTR = 4, EAGAIN = 11, EACCES = 13, EINVAL = 22, EPROTO = 71, EOPNOTSUPP = 95,
        ENOTCONN = 107, EBUSY = 16, ENOSPC = 28, EPIPE = 32, ECONNRESET = 104, ETIMEDOUT = 110;
    c_int: O_ACCMODE = 3, O_RDONLY = 0, O_WRONLY = 1, O_RDWR = 2, O_APPEND = 0o2000,
        O_DSYNC = 0o10000, O_DIRECT = 0o40000 | 0o200000, O_NOATIME = 0o1000000,
        O_CLOEXEC = 0o2000000;
    c_int: F_GETFL = 3, F_SETFL = 4, SEEK_SET = 0, SEEK_CUR = 1, RLIMIT_FSIZE = 1;
    c_int: AT_FDCWD = -100, AT_EMPTY_PATH = 0x1000, AT_STATX_DONT_SYNC = 0x4000;
    c_int: RWF_HIPRI = 1, RWF_DSYNC = 2, RWF_SYNC = 4, FUTEX_WAIT = 0, FUTEX_WAKE = 1;
    c_int: PROT_NONE = 0, PROT_READ = 1, PROT_WRITE = 2, MADV_DONTFORK = 10, MADV_WIPEONFORK = 18;
    c_int: MAP_SHARED = 1, MAP_PRIVATE = 2, MAP_SHARED_VALIDATE = 3, MAP_FIXED = 0x10,
        MAP_ANONYMOUS = 0x20, MAP_NORESERVE = 0x4000, MAP_POPULATE = 0x8000, MAP_SYNC = 0x80000,
        MAP_FIXED_NOREPLACE = 0x100000;
    c_int: AF_UNIX = 1, SOCK_STREAM = 1, SOCK_CLOEXEC = 0o2000000, SOL_SOCKET = 1, SCM_RIGHTS = 1,
        SO_RCVTIMEO = 20, SO_SNDTIMEO = 21, MSG_PEEK = 2, MSG_DONTWAIT = 0x40,
        MSG_NOSIGNAL = 0x4000, MSG_CMSG_CLOEXEC = 0x4000_0000;
    u32: STATX_TYPE = 1, STATX_INO = 0x100, S_IFMT = 0o170000, S_IFREG = 0o100000;
}

pub const MAP_FAILED: *mut c_void = !0 as _;
pub const RTLD_DEFAULT: *mut c_void = core::ptr::null_mut();
pub const RTLD_NEXT: *mut c_void = !0 as _;

#[link(name = "c")]
unsafe extern "C" {
    pub fn __errno_location() -> *mut c_int;
    pub fn abort() -> !;
    pub fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void;
    pub fn getenv(name: *const c_char) -> *mut c_char;
    pub fn mmap(_: *mut c_void, _: usize, _: c_int, _: c_int, _: c_int, _: i64) -> *mut c_void;
    pub fn shmat(id: c_int, at: *const c_void, flags: c_int) -> *mut c_void;
    pub fn syscall(number: c_long, ...) -> c_long;
}

#[cfg(preloaded)]
#[panic_handler]
fn stop(_: &core::panic::PanicInfo<'_>) -> ! {
    // SAFETY: it has no preconditions.
    unsafe { abort() }
}
