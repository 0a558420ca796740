//! Surviving SIGBUS.
//!
//! When a pool's memory faults, the handler maps zeros over the faulty granule, notes the loss and
//! lets the instruction run again. Checksums then fail, and the usual repair takes over. Any other
//! SIGBUS goes to whoever handled it before.
#![allow(unsafe_code)]

use libc::{c_int, c_void, siginfo_t};
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::*};
use std::{io, mem, ptr};

const MAX_REGIONS: usize = 1024;
/// After this many losses the whole region is given up.
const MAX_LOSSES: usize = 255;

/// A loss is its offset, which is page-aligned, plus the logarithm of its length.
struct Watched {
    taken: AtomicBool,
    base: AtomicUsize,
    len: AtomicUsize,
    granule: AtomicUsize,
    count: AtomicUsize,
    losses: [AtomicU64; MAX_LOSSES + 1],
}

static WATCHED: [Watched; MAX_REGIONS] = [const {
    Watched {
        taken: AtomicBool::new(false),
        base: AtomicUsize::new(0),
        len: AtomicUsize::new(0),
        granule: AtomicUsize::new(0),
        count: AtomicUsize::new(0),
        losses: [const { AtomicU64::new(0) }; MAX_LOSSES + 1],
    }
}; MAX_REGIONS];

static HAS_HAPPENED: AtomicBool = AtomicBool::new(false);
static PREVIOUS: OnceLock<libc::sigaction> = OnceLock::new();

/// Whether any mapping has ever had a loss.
#[inline]
pub fn has_happened() -> bool {
    HAS_HAPPENED.load(Acquire)
}

/// Catches the faults of one mapping until it is dropped.
pub struct Watch(&'static Watched);

impl Watch {
    pub fn start(base: *mut u8, len: usize, granule: usize) -> io::Result<Watch> {
        PREVIOUS.get_or_init(install);
        let vacant = WATCHED.iter().find(|watched| !watched.taken.swap(true, Acquire));
        let watched = vacant.ok_or(io::Error::from_raw_os_error(libc::EMFILE))?;
        watched.losses[..watched.count.swap(0, Relaxed).min(MAX_LOSSES + 1)]
            .iter()
            .for_each(|loss| loss.store(0, Relaxed));
        // SAFETY: the call has no preconditions.
        let system_page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        watched.granule.store(granule.max(system_page), Relaxed);
        watched.base.store(base.addr(), Relaxed);
        watched.len.store(len, Release);
        Ok(Watch(watched))
    }

    pub fn granule(&self) -> usize {
        self.0.granule.load(Relaxed)
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.0.count.load(Acquire)
    }

    pub fn lost(&self) -> impl Iterator<Item = Range<u64>> {
        let losses = self.0.losses.iter().take(self.count()).map(|loss| loss.load(Acquire));
        losses.filter(|&loss| loss != 0).map(|loss| loss & !63..(loss & !63) + (1 << (loss & 63)))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.0.len.store(0, Release);
        self.0.taken.store(false, Release);
    }
}

fn install() -> libc::sigaction {
    // SAFETY: all zeros is a valid `sigaction`, and the handler is async-signal-safe.
    unsafe {
        let (mut ours, mut previous): (libc::sigaction, libc::sigaction) = mem::zeroed();
        ours.sa_sigaction = handle as *const () as usize;
        ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESTART;
        libc::sigaction(libc::SIGBUS, &ours, &mut previous);
        previous
    }
}

extern "C" fn handle(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a valid `info`; it holds an address if the code is positive.
    let address = unsafe { ((*info).si_code > 0).then(|| (*info).si_addr().addr()) };
    if !address.is_some_and(|address| WATCHED.iter().any(|watched| watched.cover(address))) {
        pass_on(signal, info, context);
    }
}

impl Watched {
    /// Puts zeros at `address`, if it lies in this region.
    fn cover(&self, address: usize) -> bool {
        let (len, base) = (self.len.load(Acquire), self.base.load(Relaxed));
        if address.wrapping_sub(base) >= len {
            return false;
        }
        HAS_HAPPENED.store(true, Release);
        let index = self.count.fetch_add(1, AcqRel).min(MAX_LOSSES);
        let size =
            if index < MAX_LOSSES { self.granule.load(Relaxed) } else { len.next_power_of_two() };
        let offset = (address - base) / size * size;
        // Note it first: once the zeros are there, other threads' stores vanish without a fault.
        self.losses[index].store(offset as u64 | u64::from(size.ilog2()), Release);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED | libc::MAP_NORESERVE;
        let (at, access) =
            (ptr::without_provenance_mut(base + offset), libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: the range belongs to the region, and its old contents can no longer be reached.
        unsafe { libc::mmap(at, size.min(len - offset), access, flags, -1, 0) != libc::MAP_FAILED }
    }
}

fn pass_on(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    type Plain = extern "C" fn(c_int);
    type Informed = extern "C" fn(c_int, *mut siginfo_t, *mut c_void);
    let (handler, flags) =
        PREVIOUS.get().map_or((libc::SIG_DFL, 0), |p| (p.sa_sigaction, p.sa_flags));
    // SAFETY: the flags tell the previous handler's type, and the calls are async-signal-safe.
    unsafe {
        match handler {
            libc::SIG_IGN if (*info).si_code <= 0 => {}
            libc::SIG_DFL | libc::SIG_IGN => {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
            _ if flags & libc::SA_SIGINFO != 0 => {
                mem::transmute::<usize, Informed>(handler)(signal, info, context);
            }
            _ => mem::transmute::<usize, Plain>(handler)(signal),
        }
    }
}
