//! Reading and writing, through the traits of `std`.

use std::io::{self, IoSlice, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use parking_lot::Mutex;
use pmfs_core::{Errno, Result};

use super::lock::Locked;
use super::{File, file_offset};
use crate::calls::{self, Bulk};

/// Only a file that has been cloned or locked pays for sharing it.
pub(super) enum Position {
    Own(u64),
    Shared(Arc<Description>),
}

/// What the clones of an open file have in common.
pub(super) struct Description {
    offset: Mutex<u64>,
    pub lock: Mutex<Option<Locked>>,
}

impl Position {
    pub fn share(&mut self) -> Arc<Description> {
        let shared = match self {
            Position::Own(offset) => {
                Arc::new(Description { offset: Mutex::new(*offset), lock: Mutex::default() })
            }
            Position::Shared(shared) => shared.clone(),
        };
        *self = Position::Shared(shared.clone());
        shared
    }
}

impl FileExt for File {
    #[inline]
    fn read_at(&self, buf: &mut [u8], offset: u64) -> io::Result<usize> {
        let read = calls::Read { file: self.location(), offset };
        Ok(self.route.transfer(read, &mut Bulk::into(buf))?)
    }

    /// As on Linux, a file opened to append ignores `offset`.
    #[inline]
    fn write_at(&self, buf: &[u8], offset: u64) -> io::Result<usize> {
        self.write_and_tell(buf, offset)?;
        Ok(buf.len())
    }
}

impl File {
    #[inline]
    fn with_position<T>(&self, work: impl FnOnce(&mut u64) -> T) -> T {
        match &mut *self.position.lock() {
            Position::Own(offset) => work(offset),
            Position::Shared(shared) => work(&mut shared.offset.lock()),
        }
    }

    /// Returns the offset after the last byte.
    #[inline]
    fn write_and_tell(&self, buf: &[u8], offset: u64) -> Result<u64> {
        if buf.is_empty() && self.opened.flags.writes() {
            return file_offset(offset);
        }
        let write = calls::Write { file: self.location(), offset, appends: false };
        self.route.transfer(write, &mut Bulk::from(buf))
    }
}

impl Read for &File {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        self.with_position(|position| {
            self.read_at(buf, *position).inspect(|&count| *position += count as u64)
        })
    }

    fn read_to_end(&mut self, buf: &mut Vec<u8>) -> io::Result<usize> {
        let whole = self.with_position(|position| {
            (*position == 0).then(|| {
                let read = calls::ReadWhole { file: self.location() };
                let count = self.route.transfer(read, &mut Bulk::onto(buf))?;
                *position = count as u64;
                Ok(count)
            })
        });
        whole.unwrap_or_else(|| self.take(u64::MAX).read_to_end(buf))
    }
}

impl Write for &File {
    fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
        self.with_position(|position| {
            *position = self.write_and_tell(buf, *position)?;
            Ok(buf.len())
        })
    }

    /// Writes all the slices as one atomic write.
    fn write_vectored(&mut self, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
        let mut joined = Vec::new();
        joined
            .try_reserve_exact(bufs.iter().map(|buf| buf.len()).fold(0, usize::saturating_add))?;
        bufs.iter().for_each(|buf| joined.extend_from_slice(buf));
        self.write(&joined)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for &File {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.with_position(|position| {
            let target = match to {
                SeekFrom::Start(offset) => Some(offset),
                SeekFrom::Current(delta) => position.checked_add_signed(delta),
                SeekFrom::End(delta) => self.metadata()?.len().checked_add_signed(delta),
            };
            *position = file_offset(target.ok_or(Errno(libc::EINVAL))?)?;
            Ok(*position)
        })
    }
}

// With exclusive access, `read` and `write` need no lock around the position.

impl Read for File {
    #[inline]
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        let Position::Own(position) = *self.position.get_mut() else { return (&*self).read(buf) };
        let count = self.read_at(buf, position)?;
        *self.position.get_mut() = Position::Own(position + count as u64);
        Ok(count)
    }

    fn read_to_end(&mut self, buf: &mut Vec<u8>) -> io::Result<usize> {
        (&*self).read_to_end(buf)
    }
}

impl Write for File {
    #[inline]
    fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
        let Position::Own(position) = *self.position.get_mut() else { return (&*self).write(buf) };
        *self.position.get_mut() = Position::Own(self.write_and_tell(buf, position)?);
        Ok(buf.len())
    }

    fn write_vectored(&mut self, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
        (&*self).write_vectored(bufs)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for File {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        (&*self).seek(to)
    }
}
