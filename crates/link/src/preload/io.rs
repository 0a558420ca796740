//! Reads, writes and syncs. Each gives `None` where the real call must be made.

use core::slice;

use super::descriptors::{self, Detour, Entry, Open};
use super::{channels, maps, process};
use crate::Invitation;
use crate::channel::{AsClient, Broken};
use crate::fast::{MAX_LEN, Reply, Request};
use crate::stats::{Call, Outcome};
use crate::sys::{self, Plain, c, syscall};

/// Beyond this, the page cache's one copy beats the two of a channel.
const LONGEST_BUFFERED_READ: usize = 16 << 10;
const IOV_MAX: usize = 1024;

/// A `struct iovec`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Buffer {
    /// Its first byte.
    pub start: *mut u8,
    /// Its length.
    pub len: usize,
}

/// A read or a write, as the program made it.
#[derive(Clone, Copy)]
pub struct Transfer {
    pub call: Call,
    pub fd: i32,
    pub buffers: *const Buffer,
    pub count: usize,
    /// `None` for the file's own.
    pub offset: Option<i64>,
    /// Those of `pwritev2`.
    pub flags: i32,
}

unsafe extern "C" {
    fn pthread_testcancel();
}

/// Runs `attempt` if `fd` seems to be on a mount, and counts its outcome.
#[inline]
fn offer<T>(
    call: Call,
    fd: i32,
    attempt: impl FnOnce(&Entry, Open) -> Result<T, Outcome>,
) -> Option<T> {
    let entry = descriptors::entry(fd)?;
    let guess = entry.guess(fd)?;
    // SAFETY: the real call may cancel the thread too, and no frame of this library owns anything.
    unsafe { pthread_testcancel() };
    let outcome = process::keeping_errno(|| attempt(entry, guess));
    process::count(call, outcome.as_ref().err().copied().unwrap_or(Outcome::Fast));
    outcome.ok()
}

/// Makes `attempt`, and once more with a new key or a new channel if the server has dropped one.
#[inline]
fn with_key<T>(
    entry: &Entry,
    fd: i32,
    mut open: Open,
    mut attempt: impl FnMut(&Open) -> Result<T, Outcome>,
) -> Result<T, Outcome> {
    let mut may_retry = true;
    loop {
        match attempt(&open) {
            Err(Outcome::Closed) if core::mem::take(&mut may_retry) => open = entry.attach(fd)?,
            outcome => return outcome,
        }
    }
}

impl Transfer {
    /// Returns the number of bytes.
    ///
    /// # Safety
    /// The buffers are null, or valid for the call.
    #[inline]
    pub unsafe fn offer(self) -> Option<isize> {
        offer(self.call, self.fd, |entry, guess| {
            let is_usual = !self.buffers.is_null()
                && self.count <= IOV_MAX
                && self.offset.is_none_or(|offset| offset >= 0)
                && self.flags & !(c::RWF_HIPRI | c::RWF_DSYNC | c::RWF_SYNC) == 0;
            require(is_usual, Outcome::Unusual)?;
            // SAFETY: passed on to the caller.
            let buffers = unsafe { slice::from_raw_parts(self.buffers, self.count) };
            let len = buffers.iter().fold(0usize, |sum, buffer| sum.saturating_add(buffer.len));
            let are_there = buffers.iter().all(|buffer| !buffer.start.is_null() || buffer.len == 0);
            require((1..=MAX_LEN).contains(&len) && are_there, Outcome::Unusual)?;
            if self.call == Call::Read {
                require(!self.suits_page_cache(&guess, len), Outcome::PageCache)?;
                require(!entry.takes_detour(Detour::Read), Outcome::PageCache)?;
            }

            let open = entry.confirm(self.fd, guess, self.offset.is_some())?;
            // SAFETY: passed on to the caller.
            let done =
                with_key(entry, self.fd, open, |open| unsafe { self.make(open, buffers, len) });
            match done {
                Ok(_) => entry.end_detour(Detour::Read),
                Err(Outcome::PageCache) => entry.lengthen_detour(Detour::Read),
                Err(_) => {}
            }
            done.map(|len| len as isize)
        })
    }

    /// A read that the page cache answers takes one system call, and so does asking about a
    /// descriptor. But a file that is also written would lose its pages all the time.
    #[inline]
    fn suits_page_cache(&self, open: &Open, len: usize) -> bool {
        open.flags & c::O_DIRECT == 0
            && (len > LONGEST_BUFFERED_READ
                || self.offset.is_none()
                || open.flags & c::O_ACCMODE != c::O_RDWR)
    }

    /// # Safety
    /// The buffers are valid for the call.
    #[inline]
    unsafe fn make(&self, open: &Open, buffers: &[Buffer], len: usize) -> Result<usize, Outcome> {
        let attached = open.attached.ok_or(Outcome::Closed)?;
        let is_write = self.call == Call::Write;
        let denied = if is_write { c::O_RDONLY } else { c::O_WRONLY };
        require(open.flags & c::O_ACCMODE != denied, Outcome::Failed)?;
        require(!(is_write && attached.has_size_limit()), Outcome::SizeLimit)?;

        // Moving the kernel's offset first keeps those who share it from using the same bytes.
        let appends = is_write && open.flags & c::O_APPEND != 0;
        let reserves = self.offset.is_none() && !appends;
        let offset = match reserves {
            true => self.seek(len as i64, c::SEEK_CUR)? - len as u64,
            false => self.offset.unwrap_or(0) as u64,
        };
        let syncs = self.flags & (c::RWF_DSYNC | c::RWF_SYNC) != 0;
        let request = Request {
            key: attached.key,
            offset,
            len: len as u32,
            operation: if is_write { Request::WRITE } else { Request::READ },
            flags: (open.flags | if syncs { c::O_DSYNC } else { 0 }).into(),
        };
        // SAFETY: passed on to the caller.
        let answer = unsafe { exchange(self.fd, open.device, &request, buffers) };
        let done = answer.map(|(_, read)| if is_write { len } else { read });
        match answer {
            Ok((end, _)) if appends && self.offset.is_none() => {
                _ = self.seek(end as i64, c::SEEK_SET)
            }
            _ if reserves && done != Ok(len) => {
                _ = self.seek(done.unwrap_or(0) as i64 - len as i64, c::SEEK_CUR);
            }
            _ => {}
        }
        done
    }

    fn seek(&self, offset: i64, whence: i32) -> Result<u64, Outcome> {
        // SAFETY: it takes only numbers.
        let moved = unsafe { syscall!(SYS_lseek, self.fd, offset, whence) };
        moved.map(|offset| offset as u64).map_err(|_| Outcome::Failed)
    }
}

/// `fsync` and `fdatasync`.
#[inline]
pub fn sync(fd: i32) -> Option<i32> {
    offer(Call::Sync, fd, |entry, guess| {
        maps::flush_file(&guess);
        let is_free = guess.attached.is_none_or(|attached| attached.has(Invitation::SYNC_IS_FREE));
        require(guess.is_trusted() || !is_free, Outcome::KernelAlone)?;
        require(!entry.takes_detour(Detour::Sync), Outcome::PageCache)?;
        let done = with_key(entry, fd, entry.confirm(fd, guess, true)?, |open| {
            let key = open.attached.ok_or(Outcome::Closed)?.key;
            let request = Request { key, operation: Request::SYNC, ..Request::default() };
            // SAFETY: there are no buffers.
            unsafe { exchange(fd, open.device, &request, &[]) }
        });
        match done {
            Err(Outcome::PageCache) => entry.lengthen_detour(Detour::Sync),
            _ => entry.end_detour(Detour::Sync),
        }
        done.map(|_| 0)
    })
}

/// Returns the end of an append, and the length of a read.
///
/// # Safety
/// The buffers are valid for the request, and as long together as it says.
#[inline]
unsafe fn exchange(
    fd: i32,
    device: u64,
    request: &Request,
    buffers: &[Buffer],
) -> Result<(u64, usize), Outcome> {
    let mut taken = channels::take(fd, device)?;
    if taken.channel().is_closed() {
        taken.close();
        return Err(Outcome::Closed);
    }
    let number = taken.channel().next_number();
    let patience = &mut AsClient(|| descriptors::is_served(fd));
    let buffers = buffers.iter().filter(|buffer| buffer.len > 0);
    let is_write = request.operation == Request::WRITE;
    let mut converse = || {
        // SAFETY: passed on to the caller.
        let bytes = |buffer: &Buffer| unsafe { slice::from_raw_parts(buffer.start, buffer.len) };
        let body = buffers.clone().filter(|_| is_write).map(bytes);
        let body_len = if is_write { request.len as usize } else { 0 };
        taken.channel().send(request.as_bytes(), body_len, body, patience)?;

        let (mut reply, mut message) = (Reply::default(), taken.channel().receive(patience)?);
        message.read_head(reply.as_mut_bytes(), patience)?;
        let read = if is_write { 0 } else { message.body_len.min(request.len.into()) as usize };
        let mut left = read;
        for buffer in buffers.clone() {
            let len = buffer.len.min(left);
            // SAFETY: passed on to the caller.
            message.read(unsafe { slice::from_raw_parts_mut(buffer.start, len) }, patience)?;
            left -= len;
        }
        Ok::<_, Broken>((reply, read))
    };
    match converse() {
        Ok((Reply { outcome: 0, end }, read)) => Ok((end, read)),
        Ok((Reply { outcome, .. }, _)) => {
            Err(Outcome::ALL.get(outcome as usize).map_or(Outcome::Failed, |known| known.0))
        }
        Err(broken) => {
            taken.close();
            require(broken == Broken::Closed, Outcome::Failed)?;
            let start = is_write.then(|| inquire(fd, device, number)).flatten();
            start.map(|start| (start.wrapping_add(request.len.into()), 0)).ok_or(Outcome::Closed)
        }
    }
}

/// Whether a write that got no answer was made; and if it was an append, where it began.
#[cold]
fn inquire(fd: i32, device: u64, number: u64) -> Option<u64> {
    let request = Request { operation: Request::INQUIRE, offset: number, ..Request::default() };
    // The process's other channels were closed too, and it may be doing without any for a while.
    for _ in 0..channels::MOST + 2 * channels::CALLS_BETWEEN_TRIES as usize {
        // SAFETY: there are no buffers.
        match unsafe { exchange(fd, device, &request, &[]) } {
            Ok((start, _)) => return Some(start),
            Err(Outcome::Closed | Outcome::NoChannel | Outcome::Unreachable)
                if descriptors::is_served(fd) =>
            {
                sys::yield_now();
            }
            Err(_) => break,
        }
    }
    None
}

#[inline]
fn require(condition: bool, otherwise: Outcome) -> Result<(), Outcome> {
    if condition { Ok(()) } else { Err(otherwise) }
}
