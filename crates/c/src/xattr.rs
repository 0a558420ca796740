//! Extended attributes, and with them POSIX ACLs.

use std::ffi::{c_char, c_int, c_void};
use std::io;
use std::os::unix::ffi::OsStrExt;

use libc::ssize_t;
use pmfs::{NoFollow, Pmfs, Target, XattrMode};

use crate::arguments::{required, unknown};
use crate::failure::refusal;
use crate::file::{File, on_file_in_pool};
use crate::memory::{Text, array, array_mut, copy_truncated};
use crate::pool::{Pool, on_path};

/// getxattr(2). With a size of 0 it returns the size that it needs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pmfs_getxattr(
    pool: Option<&Pool>,
    path: Option<&Text>,
    name: Option<&Text>,
    value: *mut c_void,
    size: usize,
) -> ssize_t {
    on_path(pool, path, |fs, path| {
        // SAFETY: C passes a buffer with its size.
        get(fs, path, name, unsafe { array_mut(value.cast(), size) }?)
    })
}

/// lgetxattr(2).
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pmfs_lgetxattr(
    pool: Option<&Pool>,
    path: Option<&Text>,
    name: Option<&Text>,
    value: *mut c_void,
    size: usize,
) -> ssize_t {
    on_path(pool, path, |fs, path| {
        // SAFETY: C passes a buffer with its size.
        get(fs, NoFollow(path), name, unsafe { array_mut(value.cast(), size) }?)
    })
}

/// fgetxattr(2).
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pmfs_fgetxattr(
    file: Option<&File>,
    name: Option<&Text>,
    value: *mut c_void,
    size: usize,
) -> ssize_t {
    on_file_in_pool(file, |fs, file| {
        // SAFETY: C passes a buffer with its size.
        get(fs, file, name, unsafe { array_mut(value.cast(), size) }?)
    })
}

/// setxattr(2).
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pmfs_setxattr(
    pool: Option<&Pool>,
    path: Option<&Text>,
    name: Option<&Text>,
    value: *const c_void,
    size: usize,
    flags: c_int,
) -> c_int {
    on_path(pool, path, |fs, path| {
        // SAFETY: C passes a buffer with its size.
        set(fs, path, name, unsafe { array(value.cast(), size) }?, flags)
    })
}

/// lsetxattr(2).
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pmfs_lsetxattr(
    pool: Option<&Pool>,
    path: Option<&Text>,
    name: Option<&Text>,
    value: *const c_void,
    size: usize,
    flags: c_int,
) -> c_int {
    on_path(pool, path, |fs, path| {
        // SAFETY: C passes a buffer with its size.
        set(fs, NoFollow(path), name, unsafe { array(value.cast(), size) }?, flags)
    })
}

/// fsetxattr(2).
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pmfs_fsetxattr(
    file: Option<&File>,
    name: Option<&Text>,
    value: *const c_void,
    size: usize,
    flags: c_int,
) -> c_int {
    on_file_in_pool(file, |fs, file| {
        // SAFETY: C passes a buffer with its size.
        set(fs, file, name, unsafe { array(value.cast(), size) }?, flags)
    })
}

/// listxattr(2). With a size of 0 it returns the size that it needs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pmfs_listxattr(
    pool: Option<&Pool>,
    path: Option<&Text>,
    names: *mut c_char,
    size: usize,
) -> ssize_t {
    on_path(pool, path, |fs, path| {
        // SAFETY: C passes a buffer with its size.
        list(fs, path, unsafe { array_mut(names.cast(), size) }?)
    })
}

/// llistxattr(2).
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pmfs_llistxattr(
    pool: Option<&Pool>,
    path: Option<&Text>,
    names: *mut c_char,
    size: usize,
) -> ssize_t {
    on_path(pool, path, |fs, path| {
        // SAFETY: C passes a buffer with its size.
        list(fs, NoFollow(path), unsafe { array_mut(names.cast(), size) }?)
    })
}

/// flistxattr(2).
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pmfs_flistxattr(
    file: Option<&File>,
    names: *mut c_char,
    size: usize,
) -> ssize_t {
    on_file_in_pool(file, |fs, file| {
        // SAFETY: C passes a buffer with its size.
        list(fs, file, unsafe { array_mut(names.cast(), size) }?)
    })
}

/// removexattr(2).
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_removexattr(
    pool: Option<&Pool>,
    path: Option<&Text>,
    name: Option<&Text>,
) -> c_int {
    on_path(pool, path, |fs, path| fs.remove_xattr(path, required(name, "name")?.as_path()))
}

/// lremovexattr(2).
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_lremovexattr(
    pool: Option<&Pool>,
    path: Option<&Text>,
    name: Option<&Text>,
) -> c_int {
    on_path(pool, path, |fs, path| {
        fs.remove_xattr(NoFollow(path), required(name, "name")?.as_path())
    })
}

/// fremovexattr(2).
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_fremovexattr(file: Option<&File>, name: Option<&Text>) -> c_int {
    on_file_in_pool(file, |fs, file| fs.remove_xattr(file, required(name, "name")?.as_path()))
}

fn get(
    fs: &Pmfs,
    target: impl Target,
    name: Option<&Text>,
    buffer: &mut [u8],
) -> io::Result<usize> {
    deliver(&fs.get_xattr(target, required(name, "name")?.as_path())?, buffer)
}

fn set(
    fs: &Pmfs,
    target: impl Target,
    name: Option<&Text>,
    value: &[u8],
    flags: c_int,
) -> io::Result<()> {
    let mode = match flags {
        0 => XattrMode::Any,
        libc::XATTR_CREATE => XattrMode::Create,
        libc::XATTR_REPLACE => XattrMode::Replace,
        _ => return Err(unknown("flags", flags)),
    };
    fs.set_xattr_with(target, required(name, "name")?.as_path(), value, mode)
}

fn list(fs: &Pmfs, target: impl Target, buffer: &mut [u8]) -> io::Result<usize> {
    let names = fs.list_xattrs(target)?;
    let strings: Vec<_> = names.iter().flat_map(|name| [name.as_bytes(), b"\0"]).collect();
    deliver(&strings.concat(), buffer)
}

fn deliver(bytes: &[u8], buffer: &mut [u8]) -> io::Result<usize> {
    if (1..bytes.len()).contains(&buffer.len()) {
        return Err(refusal(libc::ERANGE, format_args!("it needs {} bytes", bytes.len())));
    }
    copy_truncated(bytes, buffer);
    Ok(bytes.len())
}
