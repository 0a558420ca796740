//! pmfs as a C program has it: through the entry points of the shared library.
#![allow(unsafe_code)]

use crate::run::Unavailable;
use anyhow::{Result, bail, ensure};
use libc::{c_char, c_int, c_uint, c_void, mode_t, off_t, ssize_t};
use libloading::Library;
use std::ffi::{CStr, CString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;

type Handle = *mut c_void;

/// A new file in a pool that the shared library has opened.
pub struct CFile {
    calls: Calls,
    pool: Handle,
    file: Handle,
}

struct Calls {
    errmsg: unsafe extern "C" fn() -> *const c_char,
    pool_open: unsafe extern "C" fn(*const c_char, c_uint) -> Handle,
    pool_close: unsafe extern "C" fn(Handle) -> c_int,
    open: unsafe extern "C" fn(Handle, *const c_char, c_int, mode_t) -> Handle,
    close: unsafe extern "C" fn(Handle) -> c_int,
    pread: unsafe extern "C" fn(Handle, *mut u8, usize, off_t) -> ssize_t,
    pwrite: unsafe extern "C" fn(Handle, *const u8, usize, off_t) -> ssize_t,
    fsync: unsafe extern "C" fn(Handle) -> c_int,
    _library: Library,
}

impl Calls {
    /// One that is installed elsewhere could be of another version.
    fn load() -> Result<Calls> {
        let path = std::env::current_exe()?.with_file_name("libpmfs_c.so");
        let missing = "it needs libpmfs_c.so beside pmfs-bench; build pmfs-c";
        ensure!(path.is_file(), Unavailable(missing.into()));
        // SAFETY: the signatures are those of pmfs.h, and the pointers do not outlive `_library`.
        unsafe {
            let library = Library::new(path)?;
            Ok(Calls {
                errmsg: *library.get(b"pmfs_errmsg")?,
                pool_open: *library.get(b"pmfs_pool_open")?,
                pool_close: *library.get(b"pmfs_pool_close")?,
                open: *library.get(b"pmfs_open")?,
                close: *library.get(b"pmfs_close")?,
                pread: *library.get(b"pmfs_pread")?,
                pwrite: *library.get(b"pmfs_pwrite")?,
                fsync: *library.get(b"pmfs_fsync")?,
                _library: library,
            })
        }
    }
}

impl CFile {
    pub fn create_in(pool: &Path) -> Result<CFile> {
        let calls = Calls::load()?;
        let source = CString::new(pool.as_os_str().as_bytes())?;
        let flags = libc::O_RDWR | libc::O_CREAT | libc::O_EXCL;
        // SAFETY: the strings outlast the calls, and the message is copied before the next call.
        unsafe {
            let pool = (calls.pool_open)(source.as_ptr(), 0);
            if pool.is_null() {
                bail!("{}", CStr::from_ptr((calls.errmsg)()).to_string_lossy());
            }
            let file = (calls.open)(pool, c"/blocks".as_ptr(), flags, 0o644);
            let created = CFile { calls, pool, file };
            ensure!(!file.is_null(), io::Error::last_os_error());
            Ok(created)
        }
    }

    #[inline]
    pub fn sync_all(&self) -> io::Result<()> {
        // SAFETY: the file is open.
        checked(unsafe { (self.calls.fsync)(self.file) } as ssize_t).map(drop)
    }
}

impl FileExt for CFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let (start, len) = (buffer.as_mut_ptr(), buffer.len());
        // SAFETY: the file is open, and the buffer is a slice.
        checked(unsafe { (self.calls.pread)(self.file, start, len, offset as off_t) })
    }

    #[inline]
    fn write_at(&self, data: &[u8], offset: u64) -> io::Result<usize> {
        // SAFETY: the file is open, and the data is a slice.
        checked(unsafe {
            (self.calls.pwrite)(self.file, data.as_ptr(), data.len(), offset as off_t)
        })
    }
}

impl Drop for CFile {
    fn drop(&mut self) {
        // SAFETY: neither handle is used again, and a NULL file is refused.
        unsafe {
            (self.calls.close)(self.file);
            (self.calls.pool_close)(self.pool);
        }
    }
}

#[inline]
fn checked(count: ssize_t) -> io::Result<usize> {
    usize::try_from(count).map_err(|_| io::Error::last_os_error())
}
