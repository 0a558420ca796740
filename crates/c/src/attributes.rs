//! Modes, owners and times.

use std::ffi::c_int;
use std::io;
use std::mem::{self, MaybeUninit};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::time::{Duration, SystemTime};

use libc::{EINVAL, gid_t, mode_t, stat, timespec, uid_t};
use pmfs::{FileTimes, Metadata, NoFollow, Permissions};

use crate::arguments::fill;
use crate::failure::refusal;
use crate::file::{File, on_file, on_file_in_pool};
use crate::memory::{Text, array};
use crate::pool::{Pool, on_path};

/// stat(2). st_dev is 0.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_stat(
    pool: Option<&Pool>,
    path: Option<&Text>,
    status: Option<&mut MaybeUninit<stat>>,
) -> c_int {
    on_path(pool, path, |fs, path| fill(status, || fs.metadata(path).map(to_stat)))
}

/// lstat(2).
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_lstat(
    pool: Option<&Pool>,
    path: Option<&Text>,
    status: Option<&mut MaybeUninit<stat>>,
) -> c_int {
    on_path(pool, path, |fs, path| fill(status, || fs.symlink_metadata(path).map(to_stat)))
}

/// fstat(2).
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_fstat(file: Option<&File>, status: Option<&mut MaybeUninit<stat>>) -> c_int {
    on_file(file, |file| fill(status, || file.metadata().map(to_stat)))
}

/// chmod(2).
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_chmod(pool: Option<&Pool>, path: Option<&Text>, mode: mode_t) -> c_int {
    on_path(pool, path, |fs, path| fs.set_permissions(path, Permissions::from_mode(mode)))
}

/// fchmod(2).
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_fchmod(file: Option<&File>, mode: mode_t) -> c_int {
    on_file(file, |file| file.set_permissions(Permissions::from_mode(mode)))
}

/// chown(2).
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_chown(
    pool: Option<&Pool>,
    path: Option<&Text>,
    uid: uid_t,
    gid: gid_t,
) -> c_int {
    on_path(pool, path, |fs, path| fs.chown(path, Some(uid), Some(gid)))
}

/// lchown(2).
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_lchown(
    pool: Option<&Pool>,
    path: Option<&Text>,
    uid: uid_t,
    gid: gid_t,
) -> c_int {
    on_path(pool, path, |fs, path| fs.chown(NoFollow(path), Some(uid), Some(gid)))
}

/// fchown(2).
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_fchown(file: Option<&File>, uid: uid_t, gid: gid_t) -> c_int {
    on_file_in_pool(file, |fs, file| fs.chown(file, Some(uid), Some(gid)))
}

/// utimensat(2): `times` are the access and modification times, or UTIME_NOW or UTIME_OMIT.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pmfs_utimens(
    pool: Option<&Pool>,
    path: Option<&Text>,
    times: *const timespec,
) -> c_int {
    // SAFETY: C passes two times.
    on_path(pool, path, |fs, path| fs.set_times(path, unsafe { file_times(times) }?))
}

/// utimensat(2) with AT_SYMLINK_NOFOLLOW.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pmfs_lutimens(
    pool: Option<&Pool>,
    path: Option<&Text>,
    times: *const timespec,
) -> c_int {
    // SAFETY: C passes two times.
    on_path(pool, path, |fs, path| fs.set_times(NoFollow(path), unsafe { file_times(times) }?))
}

/// futimens(3).
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pmfs_futimens(file: Option<&File>, times: *const timespec) -> c_int {
    // SAFETY: C passes two times.
    on_file(file, |file| file.set_times(unsafe { file_times(times) }?))
}

pub fn to_stat(metadata: Metadata) -> stat {
    // SAFETY: it holds only integers, some of them private padding.
    let mut status: stat = unsafe { mem::zeroed() };
    status.st_ino = metadata.ino();
    status.st_mode = metadata.mode();
    status.st_nlink = metadata.nlink() as libc::nlink_t;
    status.st_uid = metadata.uid();
    status.st_gid = metadata.gid();
    status.st_rdev = metadata.rdev();
    status.st_size = metadata.size().cast_signed();
    status.st_blksize = metadata.blksize() as libc::blksize_t;
    status.st_blocks = metadata.blocks().cast_signed();
    status.st_atime = metadata.atime();
    status.st_atime_nsec = metadata.atime_nsec();
    status.st_mtime = metadata.mtime();
    status.st_mtime_nsec = metadata.mtime_nsec();
    status.st_ctime = metadata.ctime();
    status.st_ctime_nsec = metadata.ctime_nsec();
    status
}

/// # Safety
///
/// `times` is NULL, or has two items.
pub unsafe fn file_times(times: *const timespec) -> io::Result<FileTimes> {
    // SAFETY: the caller's promise.
    let times = unsafe { array(times, 2) }?;
    let mut changes = FileTimes::new();
    if let Some(accessed) = moment(times[0])? {
        changes = changes.set_accessed(accessed);
    }
    if let Some(modified) = moment(times[1])? {
        changes = changes.set_modified(modified);
    }
    Ok(changes)
}

fn moment(time: timespec) -> io::Result<Option<SystemTime>> {
    match time.tv_nsec {
        libc::UTIME_OMIT => Ok(None),
        libc::UTIME_NOW => Ok(Some(SystemTime::now())),
        nanos @ 0..1_000_000_000 => {
            let seconds = Duration::from_secs(time.tv_sec.unsigned_abs());
            let second = match time.tv_sec {
                0.. => SystemTime::UNIX_EPOCH + seconds,
                _ => SystemTime::UNIX_EPOCH - seconds,
            };
            Ok(Some(second + Duration::from_nanos(nanos.cast_unsigned())))
        }
        nanos => Err(refusal(EINVAL, format_args!("{nanos} is not valid as tv_nsec"))),
    }
}
