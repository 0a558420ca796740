//! `sqlite3_io_methods`: turns SQLite's calls on a file into calls on an [`OpenFile`].
//!
//! SQLite's contract, which every SAFETY comment here leans on: `file` is one that [`install`]
//! filled and that is not yet closed, the files of one connection are used by one thread at a time,
//! and every other pointer is valid for the type and length that the method's documentation gives.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::{Ordering::SeqCst, fence};
use std::{ptr, slice};

use rusqlite::ffi::{self, SQLITE_NOTFOUND, SQLITE_OK, sqlite3_file};

use super::backend::Outcome;
use super::open_file::OpenFile;
use super::pragma::{Treatment, treatment};
use super::registration::{code, path};

/// What lies in the memory that SQLite sets aside for a file.
#[repr(C)]
pub(super) struct Slot {
    base: sqlite3_file,
    /// A database and its open rollback journal point to each other. Otherwise null.
    peer: *mut Slot,
    /// SQLite keeps it until the file is closed.
    name: *const c_char,
    open: Box<OpenFile>,
}

const _: () = assert!(align_of::<Slot>() <= 8, "SQLite aligns a file to 8 bytes");

static METHODS: ffi::sqlite3_io_methods = ffi::sqlite3_io_methods {
    iVersion: 2,
    xClose: Some(close),
    xRead: Some(read),
    xWrite: Some(write),
    xTruncate: Some(truncate),
    xSync: Some(sync),
    xFileSize: Some(file_size),
    xLock: Some(lock),
    xUnlock: Some(unlock),
    xCheckReservedLock: Some(check_reserved_lock),
    xFileControl: Some(file_control),
    xSectorSize: None,
    xDeviceCharacteristics: Some(device_characteristics),
    xShmMap: Some(shm_map),
    xShmLock: Some(shm_lock),
    xShmBarrier: Some(shm_barrier),
    xShmUnmap: Some(shm_unmap),
    xFetch: None,
    xUnfetch: None,
};

/// # Safety
/// `file`, `name` and `flags` are the arguments of a running `xOpen`.
pub(super) unsafe fn install(
    file: *mut sqlite3_file,
    name: *const c_char,
    flags: c_int,
    open: OpenFile,
) {
    const JOURNAL: c_int = ffi::SQLITE_OPEN_MAIN_JOURNAL | ffi::SQLITE_OPEN_READWRITE;
    let (slot, open) = (file.cast::<Slot>(), Box::new(open));
    // SAFETY: `szOsFile` left room for a slot. A main journal's name is one that
    // `sqlite3_database_file_object` accepts, and the methods prove that its result is a slot.
    unsafe {
        slot.write(Slot {
            base: sqlite3_file { pMethods: &METHODS },
            peer: ptr::null_mut(),
            name,
            open,
        });
        if flags & JOURNAL == JOURNAL {
            let database = ffi::sqlite3_database_file_object(name);
            if ptr::eq((*database).pMethods, &METHODS) {
                (*slot).peer = database.cast();
                (*(*slot).peer).peer = slot;
            }
        }
    }
}

/// # Safety
/// `file` is as the module's contract says, and the result ends with the call.
unsafe fn opened<'call>(file: *mut sqlite3_file) -> &'call mut OpenFile {
    // SAFETY: passed on to the caller.
    unsafe { &mut (*file.cast::<Slot>()).open }
}

unsafe extern "C" fn close(file: *mut sqlite3_file) -> c_int {
    let slot = file.cast::<Slot>();
    // SAFETY: the contract. A peer is open, since closing either of the two unlinks them.
    unsafe {
        let Slot { peer, open, .. } = slot.read();
        if !peer.is_null() {
            (*peer).peer = ptr::null_mut();
        }
        (*file).pMethods = ptr::null();
        drop(open);
    }
    SQLITE_OK
}

unsafe extern "C" fn read(
    file: *mut sqlite3_file,
    buf: *mut c_void,
    len: c_int,
    offset: i64,
) -> c_int {
    // SAFETY: the contract. The buffer is only written.
    code(unsafe {
        opened(file).read(slice::from_raw_parts_mut(buf.cast(), len as usize), offset as u64)
    })
}

unsafe extern "C" fn write(
    file: *mut sqlite3_file,
    data: *const c_void,
    len: c_int,
    offset: i64,
) -> c_int {
    // SAFETY: the contract. The message has no conversion that would want an argument.
    unsafe {
        // A pragma for all attached databases is shown only to the main one, which may be elsewhere.
        if (*file.cast::<Slot>()).peer.is_null() && opened(file).would_tear() {
            let why = c"pmfs: journal_mode=OFF or MEMORY would let a crash tear this commit";
            ffi::sqlite3_log(ffi::SQLITE_IOERR_WRITE, why.as_ptr());
            return ffi::SQLITE_IOERR_WRITE;
        }
        code(opened(file).write(slice::from_raw_parts(data.cast(), len as usize), offset as u64))
    }
}

unsafe extern "C" fn truncate(file: *mut sqlite3_file, size: i64) -> c_int {
    // SAFETY: the contract.
    code(unsafe { opened(file) }.truncate(size as u64))
}

unsafe extern "C" fn sync(file: *mut sqlite3_file, _flags: c_int) -> c_int {
    // SAFETY: the contract.
    code(unsafe { opened(file) }.sync())
}

unsafe extern "C" fn file_size(file: *mut sqlite3_file, out: *mut i64) -> c_int {
    // SAFETY: the contract.
    code(unsafe { opened(file).size().map(|size| out.write(size as i64)) })
}

unsafe extern "C" fn lock(file: *mut sqlite3_file, level: c_int) -> c_int {
    // SAFETY: the contract.
    code(unsafe { opened(file) }.lock(level))
}

unsafe extern "C" fn unlock(file: *mut sqlite3_file, level: c_int) -> c_int {
    // SAFETY: the contract.
    unsafe { opened(file) }.unlock(level);
    SQLITE_OK
}

unsafe extern "C" fn check_reserved_lock(file: *mut sqlite3_file, out: *mut c_int) -> c_int {
    // SAFETY: the contract.
    unsafe { out.write(opened(file).is_reserved().into()) };
    SQLITE_OK
}

unsafe extern "C" fn file_control(
    file: *mut sqlite3_file,
    op: c_int,
    argument: *mut c_void,
) -> c_int {
    // SAFETY: the contract.
    unsafe {
        match op {
            ffi::SQLITE_FCNTL_BEGIN_ATOMIC_WRITE => opened(file).begin_batch(),
            ffi::SQLITE_FCNTL_COMMIT_ATOMIC_WRITE => return code(opened(file).commit_batch()),
            ffi::SQLITE_FCNTL_ROLLBACK_ATOMIC_WRITE => opened(file).abandon_batch(),
            ffi::SQLITE_FCNTL_CKPT_START => opened(file).begin_checkpoint(),
            ffi::SQLITE_FCNTL_COMMIT_PHASETWO => {
                opened(file).end_commit();
                retire_journal(file);
            }
            ffi::SQLITE_FCNTL_PRAGMA => return pragma(opened(file), argument),
            _ => return SQLITE_NOTFOUND,
        }
    }
    SQLITE_OK
}

/// # Safety
/// `argument` is that of a running `SQLITE_FCNTL_PRAGMA`.
unsafe fn pragma(database: &OpenFile, argument: *mut c_void) -> c_int {
    // SAFETY: the argument is the pragma's result, its name, and its value or null. The value is
    // the parser's own copy on the heap, and is not empty when it is overwritten.
    unsafe {
        let [_, name, value] = argument.cast::<[*mut c_char; 3]>().read();
        if value.is_null() {
            return SQLITE_NOTFOUND;
        }
        let text = |text| CStr::from_ptr(text).to_bytes();
        match treatment(text(name), text(value), database.batches()) {
            Treatment::Pass => SQLITE_NOTFOUND,
            Treatment::Ignore => SQLITE_OK,
            Treatment::Query => {
                // Only SQLite knows the mode in force, and it answers an unknown mode with that.
                value.write(b'?' as c_char);
                SQLITE_NOTFOUND
            }
        }
    }
}

/// Closes and deletes a journal that a finished commit left open.
///
/// Under `locking_mode=EXCLUSIVE`, SQLite keeps a journal open once it has needed one, and never
/// batches while it is. Closed, the pager is just as a batch commit leaves it.
///
/// # Safety
/// `database` is as the module's contract says, and is being told `SQLITE_FCNTL_COMMIT_PHASETWO`.
unsafe fn retire_journal(database: *mut sqlite3_file) {
    // SAFETY: the journal is the same connection's, and idle. SQLite takes the null methods that
    // `close` leaves to mean "not open", and its name belongs to the pager, which outlives it.
    unsafe {
        let journal = (*database.cast::<Slot>()).peer;
        if !journal.is_null() && opened(database).batches() {
            let name = path((*journal).name);
            close(journal.cast());
            // The commit has already voided it, so it does no harm if it stays.
            let _: Outcome = opened(database).backend.delete(name);
        }
    }
}

unsafe extern "C" fn device_characteristics(file: *mut sqlite3_file) -> c_int {
    // SAFETY: the contract.
    unsafe { opened(file) }.characteristics()
}

unsafe extern "C" fn shm_map(
    file: *mut sqlite3_file,
    region: c_int,
    size: c_int,
    extend: c_int,
    out: *mut *mut c_void,
) -> c_int {
    // SAFETY: the contract.
    unsafe { out.write(opened(file).map_wal_index(region as usize, size as usize, extend != 0)) };
    SQLITE_OK
}

unsafe extern "C" fn shm_lock(
    file: *mut sqlite3_file,
    first: c_int,
    count: c_int,
    flags: c_int,
) -> c_int {
    // SAFETY: the contract.
    code(unsafe { opened(file) }.lock_wal_index(first, count, flags))
}

extern "C" fn shm_barrier(_: *mut sqlite3_file) {
    fence(SeqCst);
}

unsafe extern "C" fn shm_unmap(file: *mut sqlite3_file, _delete: c_int) -> c_int {
    // SAFETY: the contract.
    unsafe { opened(file) }.unmap_wal_index();
    SQLITE_OK
}
