//! The steps of a transaction.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::io;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use libc::{gid_t, mode_t, off_t, ssize_t, stat, timespec, uid_t};
use pmfs::{NoFollow, Permissions, Transaction};

use crate::arguments::{at_path, at_paths, fill, required, unknown, unsigned};
use crate::attributes::{file_times, to_stat};
use crate::boundary::Answer;
use crate::dir::{Dir, Entry};
use crate::file::File;
use crate::memory::{Text, array, array_mut, copy_truncated};
use crate::transaction::{Tx, step};

fn step_on_file<T: Answer>(
    tx: *mut Tx,
    file: Option<&File>,
    act: impl FnOnce(&Transaction<'_>, &pmfs::File) -> io::Result<T>,
) -> T::InC {
    step(tx, |tx| act(tx, &required(file, "file")?.file))
}

fn step_on_path<T: Answer>(
    tx: *mut Tx,
    path: Option<&Text>,
    act: impl FnOnce(&Transaction<'_>, &Path) -> io::Result<T>,
) -> T::InC {
    step(tx, |tx| at_path(path, |path| act(tx, path)))
}

fn step_on_paths(
    tx: *mut Tx,
    from: Option<&Text>,
    to: Option<&Text>,
    act: impl FnOnce(&Transaction<'_>, &Path, &Path) -> io::Result<()>,
) -> c_int {
    step(tx, |tx| at_paths(from, to, |from, to| act(tx, from, to)))
}

/// pmfs_pread() as a step.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pmfs_tx_pread(
    tx: *mut Tx,
    file: Option<&File>,
    buffer: *mut c_void,
    size: usize,
    offset: off_t,
) -> ssize_t {
    step_on_file(tx, file, |tx, file| {
        // SAFETY: C passes a buffer with its size.
        tx.read_at(file, unsafe { array_mut(buffer.cast(), size) }?, unsigned(offset, "offset")?)
    })
}

/// pmfs_pwrite() as a step. A file that was opened with O_APPEND ignores `offset`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pmfs_tx_pwrite(
    tx: *mut Tx,
    file: Option<&File>,
    buffer: *const c_void,
    size: usize,
    offset: off_t,
) -> ssize_t {
    step_on_file(tx, file, |tx, file| {
        // SAFETY: C passes a buffer with its size.
        tx.write_all_at(file, unsafe { array(buffer.cast(), size) }?, unsigned(offset, "offset")?)?;
        Ok(size)
    })
}

/// pmfs_ftruncate() as a step.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_tx_ftruncate(tx: *mut Tx, file: Option<&File>, length: off_t) -> c_int {
    step_on_file(tx, file, |tx, file| tx.set_len(file, unsigned(length, "length")?))
}

/// pmfs_fstat() as a step.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_tx_fstat(
    tx: *mut Tx,
    file: Option<&File>,
    status: Option<&mut MaybeUninit<stat>>,
) -> c_int {
    step_on_file(tx, file, |tx, file| fill(status, || tx.metadata(file).map(to_stat)))
}

/// Creates an empty file with mode 0666, less the umask; EEXIST if the name is taken.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_tx_create(tx: *mut Tx, path: Option<&Text>) -> c_int {
    step_on_path(tx, path, |tx, path| tx.create_new_file(path))
}

/// pmfs_write_file() as a step.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pmfs_tx_write_file(
    tx: *mut Tx,
    path: Option<&Text>,
    buffer: *const c_void,
    size: usize,
) -> c_int {
    step_on_path(tx, path, |tx, path| {
        // SAFETY: C passes a buffer with its size.
        tx.write(path, unsafe { array(buffer.cast::<u8>(), size) }?)
    })
}

/// pmfs_tx_pread() by path, for files that the transaction has made or has no handle to.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pmfs_tx_read_at(
    tx: *mut Tx,
    path: Option<&Text>,
    buffer: *mut c_void,
    size: usize,
    offset: off_t,
) -> ssize_t {
    step_on_path(tx, path, |tx, path| {
        // SAFETY: C passes a buffer with its size.
        tx.read_at(path, unsafe { array_mut(buffer.cast(), size) }?, unsigned(offset, "offset")?)
    })
}

/// pmfs_tx_pwrite() by path.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pmfs_tx_write_at(
    tx: *mut Tx,
    path: Option<&Text>,
    buffer: *const c_void,
    size: usize,
    offset: off_t,
) -> ssize_t {
    step_on_path(tx, path, |tx, path| {
        // SAFETY: C passes a buffer with its size.
        tx.write_all_at(path, unsafe { array(buffer.cast(), size) }?, unsigned(offset, "offset")?)?;
        Ok(size)
    })
}

/// Writes at the end of a file that exists.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pmfs_tx_append(
    tx: *mut Tx,
    path: Option<&Text>,
    buffer: *const c_void,
    size: usize,
) -> c_int {
    step_on_path(tx, path, |tx, path| {
        // SAFETY: C passes a buffer with its size.
        tx.append(path, unsafe { array(buffer.cast(), size) }?)
    })
}

/// pmfs_tx_ftruncate() by path.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_tx_truncate(tx: *mut Tx, path: Option<&Text>, length: off_t) -> c_int {
    step_on_path(tx, path, |tx, path| tx.set_len(path, unsigned(length, "length")?))
}

/// pmfs_stat() as a step.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_tx_stat(
    tx: *mut Tx,
    path: Option<&Text>,
    status: Option<&mut MaybeUninit<stat>>,
) -> c_int {
    step_on_path(tx, path, |tx, path| fill(status, || tx.metadata(path).map(to_stat)))
}

/// pmfs_lstat() as a step.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_tx_lstat(
    tx: *mut Tx,
    path: Option<&Text>,
    status: Option<&mut MaybeUninit<stat>>,
) -> c_int {
    step_on_path(tx, path, |tx, path| fill(status, || tx.metadata(NoFollow(path)).map(to_stat)))
}

/// pmfs_chmod() as a step.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_tx_chmod(tx: *mut Tx, path: Option<&Text>, mode: mode_t) -> c_int {
    step_on_path(tx, path, |tx, path| tx.set_permissions(path, Permissions::from_mode(mode)))
}

/// pmfs_chown() as a step.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_tx_chown(tx: *mut Tx, path: Option<&Text>, uid: uid_t, gid: gid_t) -> c_int {
    step_on_path(tx, path, |tx, path| tx.chown(path, Some(uid), Some(gid)))
}

/// pmfs_utimens() as a step.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pmfs_tx_utimens(
    tx: *mut Tx,
    path: Option<&Text>,
    times: *const timespec,
) -> c_int {
    step_on_path(tx, path, |tx, path| {
        // SAFETY: C passes two times.
        tx.set_times(path, unsafe { file_times(times) }?)
    })
}

/// Makes a directory with mode 0777, less the umask.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_tx_mkdir(tx: *mut Tx, path: Option<&Text>) -> c_int {
    step_on_path(tx, path, |tx, path| tx.create_dir(path))
}

/// pmfs_mkdir_all(), one step for each directory.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_tx_mkdir_all(tx: *mut Tx, path: Option<&Text>) -> c_int {
    step_on_path(tx, path, |tx, path| tx.create_dir_all(path))
}

/// Lists a directory as it is now. The listing outlives the transaction.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_tx_opendir(tx: *mut Tx, path: Option<&Text>) -> Option<Box<Dir>> {
    step_on_path(tx, path, |tx, path| {
        let entries = tx.list_dir(path)?.into_iter();
        Ok(Dir::new(entries.map(|(name, kind)| Ok(Entry::new(0, kind, &name)))))
    })
}

/// pmfs_link() as a step.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_tx_link(tx: *mut Tx, from: Option<&Text>, to: Option<&Text>) -> c_int {
    step_on_paths(tx, from, to, |tx, from, to| tx.hard_link(from, to))
}

/// pmfs_symlink() as a step.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_tx_symlink(
    tx: *mut Tx,
    target: Option<&Text>,
    path: Option<&Text>,
) -> c_int {
    step_on_paths(tx, target, path, |tx, target, path| tx.symlink(target, path))
}

/// pmfs_readlink() as a step.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pmfs_tx_readlink(
    tx: *mut Tx,
    path: Option<&Text>,
    buffer: *mut c_char,
    size: usize,
) -> ssize_t {
    step_on_path(tx, path, |tx, path| {
        let target = tx.read_link(path)?;
        // SAFETY: C passes a buffer with its size.
        let buffer = unsafe { array_mut(buffer.cast(), size) }?;
        Ok(copy_truncated(target.as_os_str().as_bytes(), buffer))
    })
}

/// pmfs_rename() as a step.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_tx_rename(tx: *mut Tx, from: Option<&Text>, to: Option<&Text>) -> c_int {
    pmfs_tx_rename2(tx, from, to, 0)
}

/// pmfs_rename2() as a step, with RENAME_NOREPLACE or RENAME_EXCHANGE.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_tx_rename2(
    tx: *mut Tx,
    from: Option<&Text>,
    to: Option<&Text>,
    flags: c_uint,
) -> c_int {
    step_on_paths(tx, from, to, |tx, from, to| match flags {
        0 => tx.rename(from, to),
        libc::RENAME_NOREPLACE => tx.rename_no_replace(from, to),
        libc::RENAME_EXCHANGE => tx.exchange(from, to),
        _ => Err(unknown("flags", flags)),
    })
}

/// pmfs_unlink() as a step.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_tx_unlink(tx: *mut Tx, path: Option<&Text>) -> c_int {
    step_on_path(tx, path, |tx, path| tx.remove_file(path))
}

/// pmfs_rmdir() as a step.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_tx_rmdir(tx: *mut Tx, path: Option<&Text>) -> c_int {
    step_on_path(tx, path, |tx, path| tx.remove_dir(path))
}

/// pmfs_rmdir_all(), one step for each name.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_tx_rmdir_all(tx: *mut Tx, path: Option<&Text>) -> c_int {
    step_on_path(tx, path, |tx, path| tx.remove_dir_all(path))
}
