//! Open files: all but reading and writing.

use std::ffi::c_int;
use std::io::{self, Seek, SeekFrom};

use libc::{FALLOC_FL_KEEP_SIZE, FALLOC_FL_PUNCH_HOLE, FALLOC_FL_ZERO_RANGE};
use libc::{LOCK_EX, LOCK_NB, LOCK_SH, LOCK_UN, O_ACCMODE, O_RDONLY, O_RDWR, O_WRONLY};
use libc::{mode_t, off_t, ssize_t};
use pmfs::{OpenOptions, Pmfs};

use crate::arguments::{at_path, required, unknown, unsigned};
use crate::boundary::{Answer, answer};
use crate::memory::Text;
use crate::pool::{Pool, on_path};

/// An open file.
pub struct File {
    pub file: pmfs::File,
    /// Some calls on an open file are methods of its pool.
    pub fs: Pmfs,
}

#[inline(always)]
pub fn on_file<T: Answer>(
    file: Option<&File>,
    act: impl FnOnce(&pmfs::File) -> io::Result<T>,
) -> T::InC {
    answer(|| act(&required(file, "file")?.file))
}

pub fn on_file_in_pool<T: Answer>(
    file: Option<&File>,
    act: impl FnOnce(&Pmfs, &pmfs::File) -> io::Result<T>,
) -> T::InC {
    answer(|| required(file, "file").and_then(|File { file, fs }| act(fs, file)))
}

/// open(2). O_TMPFILE makes a file with no name, for pmfs_flink().
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_open(
    pool: Option<&Pool>,
    path: Option<&Text>,
    flags: c_int,
    mode: mode_t,
) -> Option<Box<File>> {
    on_path(pool, path, |fs, path| {
        let file = OpenOptions::new()
            .read(matches!(flags & O_ACCMODE, O_RDONLY | O_RDWR))
            .write(matches!(flags & O_ACCMODE, O_WRONLY | O_RDWR))
            .custom_flags(flags)
            .mode(mode)
            .open(fs, path)?;
        Ok(Box::new(File { file, fs: fs.clone() }))
    })
}

/// dup(2).
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_dup(file: Option<&File>) -> Option<Box<File>> {
    on_file_in_pool(file, |fs, file| Ok(Box::new(File { file: file.try_clone()?, fs: fs.clone() })))
}

/// Closes a file and frees its handle. Its maps remain.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_close(file: Option<Box<File>>) -> c_int {
    answer(|| required(file, "file").map(drop))
}

/// Gives an open file the name `path`, which must be free.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_flink(file: Option<&File>, path: Option<&Text>) -> c_int {
    on_file_in_pool(file, |fs, file| at_path(path, |path| fs.link_file(file, path)))
}

/// lseek(2), with SEEK_DATA and SEEK_HOLE.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_lseek(file: Option<&File>, offset: off_t, whence: c_int) -> off_t {
    on_file(file, |mut file| {
        let to = match whence {
            libc::SEEK_SET => SeekFrom::Start(unsigned(offset, "offset")?),
            libc::SEEK_CUR => SeekFrom::Current(offset),
            libc::SEEK_END => SeekFrom::End(offset),
            libc::SEEK_DATA => SeekFrom::Start(file.next_data(offset.cast_unsigned())?),
            libc::SEEK_HOLE => SeekFrom::Start(file.next_hole(offset.cast_unsigned())?),
            _ => return Err(unknown("whence", whence)),
        };
        file.seek(to)
    })
}

/// ftruncate(2).
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_ftruncate(file: Option<&File>, length: off_t) -> c_int {
    on_file(file, |file| file.set_len(unsigned(length, "length")?))
}

/// fallocate(2), with FALLOC_FL_KEEP_SIZE, FALLOC_FL_ZERO_RANGE and FALLOC_FL_PUNCH_HOLE.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_fallocate(
    file: Option<&File>,
    mode: c_int,
    offset: off_t,
    length: off_t,
) -> c_int {
    on_file(file, |file| {
        let keeps_size = mode & FALLOC_FL_KEEP_SIZE != 0;
        let change = match (mode & !FALLOC_FL_KEEP_SIZE, keeps_size) {
            (0, false) => pmfs::File::allocate,
            (0, true) => pmfs::File::allocate_keep_size,
            (FALLOC_FL_ZERO_RANGE, false) => pmfs::File::zero_range,
            (FALLOC_FL_ZERO_RANGE, true) => pmfs::File::zero_range_keep_size,
            (FALLOC_FL_PUNCH_HOLE, true) => pmfs::File::punch_hole,
            _ => return Err(io::Error::from_raw_os_error(libc::EOPNOTSUPP)),
        };
        change(file, unsigned(offset, "offset")?, unsigned(length, "length")?)
    })
}

/// copy_file_range(2). It shares pages where the offsets are equal modulo 4096.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_copy_file_range(
    from: Option<&File>,
    from_offset: off_t,
    to: Option<&File>,
    to_offset: off_t,
    length: usize,
) -> ssize_t {
    on_file(from, |from| {
        let to = &required(to, "file")?.file;
        let from_offset = unsigned(from_offset, "offset")?;
        let to_offset = unsigned(to_offset, "offset")?;
        Ok(from.copy_range(from_offset, to, to_offset, length as u64)? as usize)
    })
}

/// Makes the file's buffered writes durable. Without a write buffer they already are.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_fsync(file: Option<&File>) -> c_int {
    on_file(file, pmfs::File::sync_all)
}

/// flock(2). It also excludes the locks of connected processes, and those taken on a mount.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_flock(file: Option<&File>, operation: c_int) -> c_int {
    on_file(file, |file| {
        let waits = operation & LOCK_NB == 0;
        match (operation & !LOCK_NB, waits) {
            (LOCK_EX, true) => file.lock(),
            (LOCK_SH, true) => file.lock_shared(),
            (LOCK_EX, false) => Ok(file.try_lock()?),
            (LOCK_SH, false) => Ok(file.try_lock_shared()?),
            (LOCK_UN, _) => file.unlock(),
            _ => Err(unknown("operation", operation)),
        }
    })
}
