//! The process's channels. A call takes the first that is free, so there are only as many as there
//! have been calls at once, and one from a signal handler needs nothing special.

use core::cell::UnsafeCell;
use core::ptr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};

use super::process;
use crate::handshake::across_restarts;
use crate::stats::Outcome;
use crate::sys::{self, Errno, c};
use crate::{Channel, Invitation};

pub const MOST: usize = 64;
/// After a server has refused a channel, so many calls do without one.
pub const CALLS_BETWEEN_TRIES: u32 = 1000;

/// Zeros in a forked child, however it was forked.
struct Table {
    slots: [Slot; MOST],
    calls_until_next_try: AtomicU32,
    was_unreachable: AtomicBool,
}

#[repr(align(128))]
struct Slot {
    is_taken: AtomicBool,
    /// That of the mount. Zero while `channel` holds nothing.
    device: AtomicU64,
    channel: UnsafeCell<core::mem::MaybeUninit<Channel>>,
}

static TABLE: AtomicPtr<Table> = AtomicPtr::new(ptr::null_mut());

#[inline]
fn table() -> Option<&'static Table> {
    // SAFETY: it is null, or stays mapped for good.
    unsafe { TABLE.load(Acquire).as_ref() }.or_else(make_table)
}

#[cold]
fn make_table() -> Option<&'static Table> {
    let (len, protection) = (size_of::<Table>(), c::PROT_READ | c::PROT_WRITE);
    let flags = c::MAP_PRIVATE | c::MAP_ANONYMOUS;
    // SAFETY: the memory is new, and zeros are a table. The loser of a race leaks its pages.
    unsafe {
        let new = sys::map(ptr::null_mut(), len, protection, flags, (-1, 0)).ok()?;
        sys::advise(new, len, c::MADV_WIPEONFORK).inspect_err(|_| sys::unmap(new, len)).ok()?;
        let set = TABLE.compare_exchange(ptr::null_mut(), new.cast(), AcqRel, Acquire);
        set.err().unwrap_or(new.cast()).as_ref()
    }
}

/// The sole use of a channel. A call that is left by `longjmp` keeps it for good.
pub struct Taken(&'static Slot);

/// A channel to the server of `fd`, which is on `device`.
#[inline]
pub fn take(fd: i32, device: u64) -> Result<Taken, Outcome> {
    let table = table().ok_or(Outcome::NoChannel)?;
    table.take_one_for(device).map_or_else(|| table.open(fd, device), Ok)
}

/// Lets the server's threads go without waiting for them to find the process gone.
pub fn close_all() {
    // SAFETY: as in `table`.
    if let Some(table) = unsafe { TABLE.load(Acquire).as_ref() }
        && process::owns_its_memory()
    {
        table.slots.iter().filter_map(Slot::take).for_each(Taken::close);
    }
}

impl Table {
    #[inline]
    fn take_one_for(&'static self, device: u64) -> Option<Taken> {
        let is_for = |slot: &Slot| slot.device.load(Relaxed) == device;
        self.slots.iter().filter(|slot| is_for(slot)).filter_map(Slot::take).find(|it| is_for(it.0))
    }

    #[cold]
    fn open(&'static self, fd: i32, device: u64) -> Result<Taken, Outcome> {
        let refusal = || match self.was_unreachable.load(Relaxed) {
            true => Outcome::Unreachable,
            false => Outcome::NoChannel,
        };
        if let Some(fewer) = self.calls_until_next_try.load(Relaxed).checked_sub(1) {
            self.calls_until_next_try.store(fewer, Relaxed);
            return Err(refusal());
        }
        // The server would close the channel when a `vfork` child exits.
        let taken = process::owns_its_memory().then(|| self.take_one_for(0)).flatten();
        let taken = taken.ok_or(Outcome::NoChannel)?;
        let channel = across_restarts(|| Invitation::ask(fd)?.open_channel());
        let channel = channel.map_err(|errno| {
            self.was_unreachable.store(!matches!(errno, Errno(c::EAGAIN | c::ETIMEDOUT)), Relaxed);
            self.calls_until_next_try.store(CALLS_BETWEEN_TRIES, Relaxed);
            refusal()
        })?;
        // SAFETY: the slot is taken, and holds nothing.
        unsafe { (*taken.0.channel.get()).write(channel) };
        taken.0.device.store(device, Relaxed);
        Ok(taken)
    }
}

impl Slot {
    #[inline]
    fn take(&'static self) -> Option<Taken> {
        (!self.is_taken.load(Relaxed) && !self.is_taken.swap(true, Acquire)).then(|| Taken(self))
    }
}

impl Taken {
    #[inline]
    pub fn channel(&mut self) -> &mut Channel {
        // SAFETY: the slot is taken, and only one with a channel is handed out.
        unsafe { (*self.0.channel.get()).assume_init_mut() }
    }

    pub fn close(self) {
        if self.0.device.swap(0, Relaxed) != 0 {
            // SAFETY: the slot is taken, and held a channel until now.
            unsafe { (*self.0.channel.get()).assume_init_drop() };
        }
    }
}

impl Drop for Taken {
    #[inline]
    fn drop(&mut self) {
        self.0.is_taken.store(false, Release);
    }
}
