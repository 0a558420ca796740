//! Listing directories.

use std::ffi::{OsStr, c_char, c_int};
use std::io;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirEntryExt, FileTypeExt};

use pmfs::FileType;

use crate::arguments::required;
use crate::boundary::answer;
use crate::memory::{Text, terminated};
use crate::pool::{Pool, on_path};

/// A listing of a directory.
pub struct Dir(Box<dyn Iterator<Item = io::Result<Entry>> + Send>);

/// One entry of a directory.
#[repr(C)]
pub struct Entry {
    /// 0 in a listing that a transaction made.
    d_ino: u64,
    /// DT_REG, DT_DIR and so on.
    d_type: u8,
    d_name: [c_char; 256],
}

impl Dir {
    pub fn new(entries: impl Iterator<Item = io::Result<Entry>> + Send + 'static) -> Box<Dir> {
        Box::new(Dir(Box::new(entries)))
    }
}

impl Entry {
    pub fn new(d_ino: u64, kind: FileType, name: &OsStr) -> Entry {
        let d_type = match kind {
            _ if kind.is_file() => libc::DT_REG,
            _ if kind.is_dir() => libc::DT_DIR,
            _ if kind.is_symlink() => libc::DT_LNK,
            _ if kind.is_fifo() => libc::DT_FIFO,
            _ if kind.is_socket() => libc::DT_SOCK,
            _ if kind.is_char_device() => libc::DT_CHR,
            _ => libc::DT_BLK,
        };
        Entry { d_ino, d_type, d_name: terminated(name.as_bytes()) }
    }
}

/// opendir(3). The listing has no particular order, and lacks "." and "..".
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_opendir(pool: Option<&Pool>, path: Option<&Text>) -> Option<Box<Dir>> {
    let convert =
        |entry: pmfs::DirEntry| Ok(Entry::new(entry.ino(), entry.file_type()?, entry.name()));
    on_path(pool, path, |fs, path| {
        Ok(Dir::new(fs.read_dir(path)?.map(move |entry| entry.and_then(convert))))
    })
}

/// Fills in the next entry and returns 1, or returns 0 at the end.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_readdir(
    dir: Option<&mut Dir>,
    entry: Option<&mut MaybeUninit<Entry>>,
) -> c_int {
    answer(|| {
        let entry = required(entry, "entry")?;
        let Some(next) = required(dir, "directory")?.0.next() else { return Ok(false) };
        entry.write(next?);
        Ok(true)
    })
}

/// closedir(3).
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_closedir(dir: Option<Box<Dir>>) -> c_int {
    answer(|| required(dir, "directory").map(drop))
}
