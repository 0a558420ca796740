//! `sqlite3_vfs`: registers a pool, and turns SQLite's calls on names into calls on a [`Backend`].
//!
//! SQLite's contract, which every SAFETY comment here leans on: `vfs` is one that [`register`]
//! made, names end in NUL and outlast the call, and other pointers are valid as documented.

#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use rusqlite::ffi::{self, SQLITE_CANTOPEN, SQLITE_OK, sqlite3_file, sqlite3_vfs};

use super::backend::{Backend, Outcome, result_code};
use super::io_methods::{self, Slot};
use super::open_file::OpenFile;
use crate::Pmfs;

/// Never freed: SQLite does not say when it has finished with a VFS.
#[repr(C)]
struct Table {
    base: sqlite3_vfs,
    host: *mut sqlite3_vfs,
    /// Each open file holds the backend, so it is gone only when no database needs it.
    backend: Weak<Backend>,
}

/// A place in SQLite's list of VFSs, given up on drop.
pub(super) struct Registration {
    table: NonNull<sqlite3_vfs>,
    /// With a NUL at the end.
    name: &'static str,
}

// SAFETY: the pointer is only handed to SQLite, which locks its list.
unsafe impl Send for Registration {}
// SAFETY: as above.
unsafe impl Sync for Registration {}

impl Registration {
    pub fn name(&self) -> &str {
        self.name.trim_end_matches('\0')
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: the table lives for ever.
        unsafe { ffi::sqlite3_vfs_unregister(self.table.as_ptr()) };
    }
}

pub(super) fn register(fs: &Pmfs) -> rusqlite::Result<Arc<Backend>> {
    static REGISTERED: AtomicU64 = AtomicU64::new(0);

    // SAFETY: the name is a C string.
    let host = unsafe { ffi::sqlite3_vfs_find(c"unix".as_ptr()) };
    // SAFETY: a built-in VFS lives for ever.
    let Some(unix) = (unsafe { host.as_ref() }) else {
        return Err(failure(
            ffi::SQLITE_ERROR,
            "SQLite could not start, or was built without its unix VFS",
        ));
    };
    let name: &str = format!("pmfs-{}\0", REGISTERED.fetch_add(1, Relaxed)).leak();
    let base = sqlite3_vfs {
        iVersion: 2,
        szOsFile: unix.szOsFile.max(size_of::<Slot>() as c_int),
        mxPathname: libc::PATH_MAX,
        pNext: ptr::null_mut(),
        zName: name.as_ptr().cast(),
        pAppData: ptr::null_mut(),
        xOpen: Some(open),
        xDelete: Some(delete),
        xAccess: Some(access),
        xFullPathname: Some(full_pathname),
        // Time, sleep, randomness and extensions are the host's, and ignore their VFS argument.
        ..*unix
    };
    let backend = Arc::new_cyclic(|backend| {
        let table =
            NonNull::from(Box::leak(Box::new(Table { base, host, backend: backend.clone() })))
                .cast();
        Backend {
            registration: Registration { table, name },
            fs: fs.clone(),
            batching: built_with(c"ENABLE_BATCH_ATOMIC_WRITE")
                && !built_with(c"DEFAULT_SYNCHRONOUS=0"),
            batch_commits: AtomicU64::new(0),
            journal_writes: AtomicU64::new(0),
        }
    });
    // SAFETY: the table is complete, and lives for ever.
    match unsafe { ffi::sqlite3_vfs_register(backend.registration.table.as_ptr(), 0) } {
        SQLITE_OK => Ok(backend),
        error => Err(failure(error, "SQLite refused to register the pool")),
    }
}

fn built_with(option: &CStr) -> bool {
    // SAFETY: the option is a C string.
    unsafe { ffi::sqlite3_compileoption_used(option.as_ptr()) != 0 }
}

fn failure(code: c_int, message: &str) -> rusqlite::Error {
    rusqlite::Error::SqliteFailure(ffi::Error::new(code), Some(message.to_owned()))
}

pub(super) fn code(outcome: Outcome) -> c_int {
    outcome.err().unwrap_or(SQLITE_OK)
}

/// # Safety
/// `name` is a C string that outlasts the result.
pub(super) unsafe fn path<'call>(name: *const c_char) -> &'call Path {
    // SAFETY: passed on to the caller.
    Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr(name) }.to_bytes()))
}

/// # Safety
/// `vfs` is as the module's contract says.
unsafe fn backend(vfs: *mut sqlite3_vfs) -> Outcome<Arc<Backend>> {
    // SAFETY: a table starts with its VFS, and this field never changes.
    unsafe { &(*vfs.cast::<Table>()).backend }.upgrade().ok_or(SQLITE_CANTOPEN)
}

unsafe extern "C" fn open(
    vfs: *mut sqlite3_vfs,
    name: *const c_char,
    file: *mut sqlite3_file,
    flags: c_int,
    flags_out: *mut c_int,
) -> c_int {
    // SAFETY: the contract. A temporary file has a null name, and `flags_out` may be null.
    unsafe {
        (*file).pMethods = ptr::null();
        let Ok(backend) = backend(vfs) else { return SQLITE_CANTOPEN };
        let host = (*vfs.cast::<Table>()).host;
        let path = (!name.is_null()).then(|| path(name));
        let (code, flags) = match backend.open(path, flags) {
            Ok((opened, flags)) => {
                io_methods::install(file, name, flags, OpenFile::new(backend, opened, path, flags));
                (SQLITE_OK, flags)
            }
            Err(error) if error.kind() != ErrorKind::ReadOnlyFilesystem => {
                (result_code(error, SQLITE_CANTOPEN), 0)
            }
            // Even a reader needs somewhere to sort, and a WAL database a log, however empty.
            Err(_) if name.is_null() => (open_on_host(host, file), flags),
            Err(_) if flags & ffi::SQLITE_OPEN_WAL != 0 => {
                (open_on_host(host, file), ffi::SQLITE_OPEN_READONLY)
            }
            Err(_) => (SQLITE_CANTOPEN, 0),
        };
        if !flags_out.is_null() {
            flags_out.write(flags);
        }
        code
    }
}

/// Opens a temporary file outside the pool.
///
/// # Safety
/// `file` is the argument of a running `xOpen`, and `host` is the unix VFS.
unsafe fn open_on_host(host: *mut sqlite3_vfs, file: *mut sqlite3_file) -> c_int {
    let flags = ffi::SQLITE_OPEN_TEMP_JOURNAL
        | ffi::SQLITE_OPEN_READWRITE
        | ffi::SQLITE_OPEN_CREATE
        | ffi::SQLITE_OPEN_EXCLUSIVE
        | ffi::SQLITE_OPEN_DELETEONCLOSE;
    // SAFETY: `szOsFile` left room for the host's kind of file too.
    unsafe {
        (*host)
            .xOpen
            .map_or(SQLITE_CANTOPEN, |open| open(host, ptr::null(), file, flags, ptr::null_mut()))
    }
}

unsafe extern "C" fn delete(vfs: *mut sqlite3_vfs, name: *const c_char, _sync_dir: c_int) -> c_int {
    // SAFETY: the contract.
    code(unsafe { backend(vfs).and_then(|backend| backend.delete(path(name))) })
}

/// Every kind of access comes down to existence. Opening the file finds out the rest.
unsafe extern "C" fn access(
    vfs: *mut sqlite3_vfs,
    name: *const c_char,
    _kind: c_int,
    out: *mut c_int,
) -> c_int {
    // SAFETY: the contract.
    code(unsafe {
        backend(vfs)
            .and_then(|backend| backend.exists(path(name)))
            .map(|found| out.write(found.into()))
    })
}

unsafe extern "C" fn full_pathname(
    vfs: *mut sqlite3_vfs,
    name: *const c_char,
    room: c_int,
    out: *mut c_char,
) -> c_int {
    // SAFETY: the contract.
    let (backend, name) = unsafe { (backend(vfs), path(name)) };
    let Ok(backend) = backend else { return SQLITE_CANTOPEN };
    match backend.full_path(name) {
        Ok(full) if full.as_os_str().len() < room as usize => {
            let full = full.as_os_str().as_bytes();
            // SAFETY: `out` has `room` bytes, which is enough for the path and a NUL.
            unsafe {
                ptr::copy_nonoverlapping(full.as_ptr(), out.cast(), full.len());
                out.add(full.len()).write(0);
            }
            // This is how SQLite learns what it needs for `SQLITE_OPEN_NOFOLLOW`.
            if backend.has_link(name) { ffi::SQLITE_OK_SYMLINK } else { SQLITE_OK }
        }
        _ => SQLITE_CANTOPEN,
    }
}
