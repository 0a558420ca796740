//! One set of file operations over the library and over any directory.
//!
//! Dispatch is a branch that always goes the same way. Paths are relative to the volume, and the
//! kernel gets them relative to an open directory, so both walk the same number of names.

use super::floor::RawFile;
use nix::dir::Dir;
use nix::fcntl::{AtFlags, OFlag, openat, renameat};
use nix::sys::stat::{Mode, fstatat, mkdirat};
use nix::unistd::{UnlinkatFlags, unlinkat};
use pmfs::Pmfs;
use std::io::{Result, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

pub enum Volume {
    Library(Pmfs),
    Directory(OwnedFd),
}

pub enum File<'a> {
    Library(pmfs::File),
    Kernel(std::fs::File),
    Floor(RawFile<'a>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Open {
    /// A new file, to read and write.
    Create,
    Read,
    /// With `O_DIRECT`.
    ReadDirectly,
    /// To read and write.
    Write,
    /// To read and append.
    Append,
}

impl Volume {
    pub fn directory(path: &Path) -> Result<Volume> {
        Ok(Volume::Directory(std::fs::File::open(path)?.into()))
    }

    #[inline]
    pub fn open(&self, path: &Path, how: Open) -> Result<File<'static>> {
        match self {
            Volume::Library(fs) => {
                let mut options = pmfs::OpenOptions::new();
                options.read(true).write(!matches!(how, Open::Read | Open::ReadDirectly));
                options.create_new(how == Open::Create).append(how == Open::Append);
                options.open(fs, path).map(File::Library)
            }
            Volume::Directory(root) => {
                let flags = match how {
                    Open::Create => OFlag::O_RDWR | OFlag::O_CREAT | OFlag::O_EXCL,
                    Open::Read => OFlag::O_RDONLY,
                    Open::ReadDirectly => OFlag::O_RDONLY | OFlag::O_DIRECT,
                    Open::Write => OFlag::O_RDWR,
                    Open::Append => OFlag::O_RDWR | OFlag::O_APPEND,
                };
                let mode = Mode::from_bits_truncate(0o644);
                Ok(File::Kernel(openat(root, path, flags | OFlag::O_CLOEXEC, mode)?.into()))
            }
        }
    }

    /// `stat`.
    #[inline]
    pub fn size_of(&self, path: &Path) -> Result<u64> {
        match self {
            Volume::Library(fs) => Ok(fs.metadata(path)?.len()),
            Volume::Directory(root) => Ok(fstatat(root, path, AtFlags::empty())?.st_size as u64),
        }
    }

    pub fn exists(&self, path: &Path) -> Result<bool> {
        match self.size_of(path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(false),
            other => other.map(|_| true),
        }
    }

    #[inline]
    pub fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        match self {
            Volume::Library(fs) => fs.rename(from, to),
            Volume::Directory(root) => Ok(renameat(root, from, root, to)?),
        }
    }

    #[inline]
    pub fn unlink(&self, path: &Path) -> Result<()> {
        match self {
            Volume::Library(fs) => fs.remove_file(path),
            Volume::Directory(root) => Ok(unlinkat(root, path, UnlinkatFlags::NoRemoveDir)?),
        }
    }

    pub fn remove_directory(&self, path: &Path) -> Result<()> {
        match self {
            Volume::Library(fs) => fs.remove_dir(path),
            Volume::Directory(root) => Ok(unlinkat(root, path, UnlinkatFlags::RemoveDir)?),
        }
    }

    /// Makes the directory and its parents, where they are missing.
    pub fn make_directories(&self, path: &Path) -> Result<()> {
        let Some(parent) = path.parent() else { return Ok(()) };
        if self.exists(path)? {
            return Ok(());
        }
        self.make_directories(parent)?;
        match self {
            Volume::Library(fs) => fs.create_dir(path),
            Volume::Directory(root) => Ok(mkdirat(root, path, Mode::from_bits_truncate(0o755))?),
        }
    }

    /// Reads a directory and counts its entries, without `.` and `..`.
    pub fn list(&self, path: &Path) -> Result<usize> {
        match self {
            Volume::Library(fs) => fs.read_dir(path)?.try_fold(0, |n, entry| entry.map(|_| n + 1)),
            Volume::Directory(root) => {
                let mut directory = Dir::openat(root, path, OFlag::O_DIRECTORY, Mode::empty())?;
                let counted = directory.iter().try_fold(0, |n, entry| {
                    entry.map(|entry| {
                        n + usize::from(!entry.file_name().to_bytes().starts_with(b"."))
                    })
                });
                Ok(counted?)
            }
        }
    }
}

impl File<'_> {
    /// Short only at the end of the file.
    #[inline]
    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<usize> {
        match self {
            File::Library(file) => file.read_at(buffer, offset),
            File::Kernel(file) => file.read_at(buffer, offset),
            File::Floor(file) => {
                file.read_at(buffer, offset);
                Ok(buffer.len())
            }
        }
    }

    #[inline]
    pub fn write_at(&self, data: &[u8], offset: u64) -> Result<()> {
        match self {
            File::Library(file) => file.write_all_at(data, offset),
            File::Kernel(file) => file.write_all_at(data, offset),
            File::Floor(file) => {
                file.write_at(data, offset);
                Ok(())
            }
        }
    }

    /// For a file opened with [`Open::Append`]. Only the floor needs to be told where its end is.
    #[inline]
    pub fn append(&mut self, data: &[u8], end: u64) -> Result<()> {
        match self {
            File::Library(file) => file.write_all(data),
            File::Kernel(file) => file.write_all(data),
            File::Floor(_) => self.write_at(data, end),
        }
    }

    /// `fsync`.
    #[inline]
    pub fn sync(&self) -> Result<()> {
        match self {
            File::Library(file) => file.sync_all(),
            File::Kernel(file) => file.sync_all(),
            File::Floor(_) => Ok(()),
        }
    }

    pub fn truncate(&self) -> Result<()> {
        match self {
            File::Library(file) => file.set_len(0),
            File::Kernel(file) => file.set_len(0),
            File::Floor(_) => Ok(()),
        }
    }
}
