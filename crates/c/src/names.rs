//! Making, moving and removing names.

use std::ffi::{c_char, c_int, c_uint};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use libc::{dev_t, mode_t, ssize_t};
use pmfs::Pmfs;

use crate::arguments::{at_paths, unknown};
use crate::failure::refusal;
use crate::memory::{Text, array_mut, copy_truncated};
use crate::pool::{Pool, on_path, on_pool};

fn on_paths(
    pool: Option<&Pool>,
    from: Option<&Text>,
    to: Option<&Text>,
    act: impl FnOnce(&Pmfs, &Path, &Path) -> io::Result<()>,
) -> c_int {
    on_pool(pool, |fs| at_paths(from, to, |from, to| act(fs, from, to)))
}

/// mkdir(2).
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_mkdir(pool: Option<&Pool>, path: Option<&Text>, mode: mode_t) -> c_int {
    on_path(pool, path, |fs, path| fs.create_dir_with_mode(path, mode))
}

/// Makes a directory and any missing parents, one operation each.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_mkdir_all(pool: Option<&Pool>, path: Option<&Text>) -> c_int {
    on_path(pool, path, |fs, path| fs.create_dir_all(path))
}

/// mknod(2). Only a mount can open a FIFO, a socket or a device.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_mknod(
    pool: Option<&Pool>,
    path: Option<&Text>,
    mode: mode_t,
    device: dev_t,
) -> c_int {
    on_path(pool, path, |fs, path| fs.mknod(path, mode, device))
}

/// link(2).
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_link(pool: Option<&Pool>, from: Option<&Text>, to: Option<&Text>) -> c_int {
    on_paths(pool, from, to, |fs, from, to| fs.hard_link(from, to))
}

/// symlink(2).
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_symlink(
    pool: Option<&Pool>,
    target: Option<&Text>,
    path: Option<&Text>,
) -> c_int {
    on_paths(pool, target, path, |fs, target, path| fs.symlink(target, path))
}

/// readlink(2): it adds no zero byte, and truncates what does not fit.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pmfs_readlink(
    pool: Option<&Pool>,
    path: Option<&Text>,
    buffer: *mut c_char,
    size: usize,
) -> ssize_t {
    on_path(pool, path, |fs, path| {
        let target = fs.read_link(path)?;
        // SAFETY: C passes a buffer with its size.
        let buffer = unsafe { array_mut(buffer.cast(), size) }?;
        Ok(copy_truncated(target.as_os_str().as_bytes(), buffer))
    })
}

/// Writes the absolute form of a path, with all links resolved, as a string; ERANGE if it does not
/// fit.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pmfs_realpath(
    pool: Option<&Pool>,
    path: Option<&Text>,
    buffer: *mut c_char,
    size: usize,
) -> c_int {
    on_path(pool, path, |fs, path| {
        let string = [fs.canonicalize(path)?.as_os_str().as_bytes(), b"\0"].concat();
        // SAFETY: C passes a buffer with its size.
        let buffer = unsafe { array_mut(buffer.cast(), size) }?;
        let too_small = || refusal(libc::ERANGE, format_args!("it needs {} bytes", string.len()));
        buffer.get_mut(..string.len()).ok_or_else(too_small)?.copy_from_slice(&string);
        Ok(())
    })
}

/// rename(2).
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_rename(
    pool: Option<&Pool>,
    from: Option<&Text>,
    to: Option<&Text>,
) -> c_int {
    pmfs_rename2(pool, from, to, 0)
}

/// renameat2(2), with one of RENAME_NOREPLACE, RENAME_EXCHANGE and RENAME_WHITEOUT.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_rename2(
    pool: Option<&Pool>,
    from: Option<&Text>,
    to: Option<&Text>,
    flags: c_uint,
) -> c_int {
    on_paths(pool, from, to, |fs, from, to| match flags {
        0 => fs.rename(from, to),
        libc::RENAME_NOREPLACE => fs.rename_no_replace(from, to),
        libc::RENAME_EXCHANGE => fs.exchange(from, to),
        libc::RENAME_WHITEOUT => fs.rename_whiteout(from, to),
        _ => Err(unknown("flags", flags)),
    })
}

/// Copies a file's contents and mode. The copy shares the original's pages.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_copy(pool: Option<&Pool>, from: Option<&Text>, to: Option<&Text>) -> c_int {
    on_paths(pool, from, to, |fs, from, to| fs.copy(from, to).map(drop))
}

/// unlink(2).
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_unlink(pool: Option<&Pool>, path: Option<&Text>) -> c_int {
    on_path(pool, path, |fs, path| fs.remove_file(path))
}

/// rmdir(2).
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_rmdir(pool: Option<&Pool>, path: Option<&Text>) -> c_int {
    on_path(pool, path, |fs, path| fs.remove_dir(path))
}

/// Removes a directory and all that is in it, one operation each.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_rmdir_all(pool: Option<&Pool>, path: Option<&Text>) -> c_int {
    on_path(pool, path, |fs, path| fs.remove_dir_all(path))
}
