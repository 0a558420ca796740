//! Holes, reserved space and shared pages.

use std::io;

use pmfs_core::{Allocate, Errno};

use super::{File, file_offset};
use crate::calls::{CopyRange, Fallocate, SeekData, SeekHole};

/// # Ranges
impl File {
    /// Reserves space for a range, extending the file if need be (`fallocate`).
    ///
    /// The range can then be written even if the pool is otherwise full.
    pub fn allocate(&self, offset: u64, len: u64) -> io::Result<()> {
        self.fallocate(offset, len, Allocate::Reserve { keep_size: false })
    }

    /// Reserves space without changing the file's size (`FALLOC_FL_KEEP_SIZE`).
    pub fn allocate_keep_size(&self, offset: u64, len: u64) -> io::Result<()> {
        self.fallocate(offset, len, Allocate::Reserve { keep_size: true })
    }

    /// Zeroes a range and reserves its space, extending the file if need be
    /// (`FALLOC_FL_ZERO_RANGE`).
    pub fn zero_range(&self, offset: u64, len: u64) -> io::Result<()> {
        self.fallocate(offset, len, Allocate::Zero { keep_size: false })
    }

    /// Zeroes a range and reserves its space, without changing the file's size.
    pub fn zero_range_keep_size(&self, offset: u64, len: u64) -> io::Result<()> {
        self.fallocate(offset, len, Allocate::Zero { keep_size: true })
    }

    /// Zeroes a range and frees its whole pages (`FALLOC_FL_PUNCH_HOLE`).
    pub fn punch_hole(&self, offset: u64, len: u64) -> io::Result<()> {
        self.fallocate(offset, len, Allocate::Punch)
    }

    fn fallocate(&self, offset: u64, len: u64, how: Allocate) -> io::Result<()> {
        if len == 0 {
            return Err(Errno(libc::EINVAL).into());
        }
        let (offset, len) = (file_offset(offset)?, file_offset(len)?);
        self.call(Fallocate { file: self.opened, offset, len, how })
    }

    /// Where the next data starts, at or after `offset` (`SEEK_DATA`); ENXIO if there is none.
    ///
    /// The file's position stays where it is.
    pub fn next_data(&self, offset: u64) -> io::Result<u64> {
        self.call(SeekData { file: self.opened, offset })
    }

    /// Where the next hole starts, at or after `offset` (`SEEK_HOLE`). The end of the file counts
    /// as a hole; from there on the answer is ENXIO.
    ///
    /// The file's position stays where it is.
    pub fn next_hole(&self, offset: u64) -> io::Result<u64> {
        self.call(SeekHole { file: self.opened, offset })
    }

    /// Copies `len` bytes from `offset` in this file to `to_offset` in `to` (`copy_file_range`),
    /// and returns how many there were before the end of this file.
    ///
    /// Holes are kept, and pages are shared where the offsets are equal modulo 4096.
    pub fn copy_range(&self, offset: u64, to: &File, to_offset: u64, len: u64) -> io::Result<u64> {
        self.call(CopyRange { from: self.opened, offset, to: self.route.own(to)?, to_offset, len })
    }
}
