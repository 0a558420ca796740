//! `mmap` with `MAP_SYNC`, which maps the medium itself.

use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, AtomicUsize};

use super::descriptors::{self, Open};
use super::process;
use crate::Invitation;
use crate::handshake::across_restarts;
use crate::map::{self, Mapped, Request};
use crate::stats::{Call, Outcome};
use crate::sys::{self, Errno, c};

const MOST: usize = 1024;
const PAGE: usize = 4096;

/// A map that the program has, so that `munmap`, `msync` and `fsync` can act on it.
struct Record {
    /// Zero if the record is free, and one while it is filled in.
    start: AtomicUsize,
    end: AtomicUsize,
    /// What lies around it, of the same huge pages.
    extent: [AtomicUsize; 2],
    file: [AtomicU64; 2],
}

// SAFETY: zeros are a value of every atomic.
static RECORDS: [Record; MOST] = unsafe { core::mem::zeroed() };
/// No record from here on has been used.
static USED: AtomicUsize = AtomicUsize::new(0);

/// The arguments of `mmap`.
pub struct Wanted {
    pub at: *mut u8,
    pub len: usize,
    pub protection: i32,
    pub flags: i32,
    pub fd: i32,
    pub offset: i64,
}

impl Wanted {
    /// `None` where the kernel must answer, which refuses `MAP_SYNC` on a mount.
    ///
    /// # Safety
    /// As for `mmap`.
    pub unsafe fn offer(&self) -> Option<Result<*mut u8, Errno>> {
        (self.flags & c::MAP_SYNC != 0 && self.flags & 0xf == c::MAP_SHARED_VALIDATE)
            .then_some(())?;
        descriptors::forget(self.fd);
        let entry = descriptors::entry(self.fd)?;
        let open = entry.guess(self.fd)?;
        // SAFETY: passed on to the caller.
        let made = process::keeping_errno(|| unsafe { self.make(&open) });
        let outcome = match made {
            Ok(_) => Outcome::Fast,
            Err(Errno(c::EACCES | c::EOPNOTSUPP)) => Outcome::Device,
            Err(Errno(c::EINVAL)) => Outcome::Unusual,
            Err(_) => Outcome::Failed,
        };
        process::count(Call::Map, outcome);
        matches!(made, Ok(_) | Err(Errno(c::EBUSY | c::ENOSPC))).then_some(made)
    }

    /// # Safety
    /// As for `mmap`.
    unsafe fn make(&self, open: &Open) -> Result<*mut u8, Errno> {
        let (is_fixed, may_write) = (self.flags & c::MAP_FIXED != 0, open.flags & c::O_RDWR != 0);
        let is_usual = self.flags & c::MAP_FIXED_NOREPLACE == 0
            && (self.offset as usize | if is_fixed { self.at.addr() } else { 0 })
                .is_multiple_of(PAGE)
            && (may_write || self.protection & c::PROT_WRITE == 0);
        let record = is_usual.then(Record::take).flatten().ok_or(Errno(c::EINVAL))?;
        let (offset, len) = (self.offset as u64, self.len as u64);
        let request = Request { kind: Request::SHARED, offset, len, ..Request::default() };
        let mapped = across_restarts(|| {
            let granted = map::ask(&Invitation::ask(self.fd)?, &request, may_write)?;
            match is_fixed {
                // SAFETY: passed on to the caller.
                true => unsafe { granted.map_over(self.at, self.len, self.protection) },
                false => granted.map(self.at.addr(), self.protection),
            }
        });
        let mapped = mapped.inspect_err(|_| record.start.store(0, Release))?;
        let first = mapped.first;
        // SAFETY: what the program had there has just been replaced.
        unsafe { note_unmapped(first.addr()..first.addr() + self.len) };
        record.fill(mapped, self.len, open);
        Ok(first)
    }
}

impl Record {
    fn take() -> Option<&'static Record> {
        let take = |record: &Record| record.start.compare_exchange(0, 1, Acquire, Relaxed).is_ok();
        let index = RECORDS.iter().position(take)?;
        USED.fetch_max(index + 1, Release);
        Some(&RECORDS[index])
    }

    fn fill(&self, mapped: Mapped, len: usize, open: &Open) {
        let (start, extent) = (mapped.first.addr(), mapped.extent.0.addr());
        self.end.store(start + len.next_multiple_of(PAGE), Relaxed);
        self.extent[0].store(extent, Relaxed);
        self.extent[1].store(extent + mapped.extent.1, Relaxed);
        self.file[0].store(open.device, Relaxed);
        self.file[1].store(open.ino, Relaxed);
        self.start.store(start, Release);
        core::mem::forget(mapped);
    }
}

#[inline]
fn records() -> impl Iterator<Item = (&'static Record, Range<usize>)> {
    RECORDS.iter().take(USED.load(Acquire)).filter_map(|record| match record.start.load(Acquire) {
        0 | 1 => None,
        start => Some((record, start..record.end.load(Relaxed))),
    })
}

/// Call before the program unmaps a range, or maps over it. Of a map that goes whole, it unmaps
/// what lies around it too.
///
/// # Safety
/// Nothing may use those addresses any more.
pub unsafe fn note_unmapped(gone: Range<usize>) {
    let gone = gone.start..gone.end.next_multiple_of(PAGE);
    for (record, range) in records().filter(|(_, it)| it.start < gone.end && gone.start < it.end) {
        let extent = record.extent.each_ref().map(|edge| edge.load(Relaxed));
        if gone.start > range.start {
            record.end.store(gone.start, Relaxed);
            record.extent[1].store(gone.start, Relaxed);
        } else if gone.end < range.end {
            record.extent[0].store(gone.end, Relaxed);
            record.start.store(gone.end, Release);
        } else {
            record.start.store(0, Release);
            if extent != [range.start, range.end] {
                // SAFETY: passed on to the caller, and the rest was never the program's.
                unsafe { sys::unmap(extent[0] as _, extent[1] - extent[0]) };
            }
        }
    }
}

/// `msync`, which a dax device refuses. Tells whether the range lies in a map of the medium.
pub fn flush_range(wanted: Range<usize>) -> bool {
    let is_ours =
        records().any(|(_, range)| range.start <= wanted.start && wanted.end <= range.end);
    if is_ours {
        flush(wanted);
    }
    is_ours
}

/// The part of `fsync` that the kernel knows nothing of.
#[inline]
pub fn flush_file(open: &Open) {
    for (record, range) in records() {
        if record.file.each_ref().map(|word| word.load(Relaxed)) == [open.device, open.ino] {
            flush(range);
        }
    }
}

/// Elsewhere only `msync` makes a pool durable, and such a pool is never mapped here.
#[cold]
fn flush(range: Range<usize>) {
    #[cfg(target_arch = "x86_64")]
    for line in (range.start & !63..range.end).step_by(64) {
        // SAFETY: the line is mapped, and every x86-64 has the instruction.
        unsafe { core::arch::x86_64::_mm_clflush(line as _) };
    }
    core::sync::atomic::fence(core::sync::atomic::Ordering::SeqCst);
}
