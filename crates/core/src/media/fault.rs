//! Surviving SIGBUS.
//!
//! The handler lets the faulting instruction run again over other memory, and notes why:
//!
//! | Cause | It maps | Then |
//! |---|---|---|
//! | poison, or a page that the file system cannot read | zeros | checksums fail, and repair takes over |
//! | a store that the file system refuses | a private copy | the pool takes no more changes |
//!
//! Any other SIGBUS goes to whoever handled it before.

#![allow(unsafe_code)]

use libc::{c_int, c_void, siginfo_t};
use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, AtomicUsize, Ordering::*};
use std::{io, mem, ptr};

const MAX_WATCHES: usize = 2048;
/// After this many losses the whole mapping is given up, until the pool is opened again.
pub const MAX_LOSSES: usize = 255;
/// A noted loss is its offset, which is page-aligned, plus this and the logarithm of its length.
const POISON: u64 = 64;

/// Bytes of a device that now read as zeros.
pub struct Loss {
    pub bytes: Range<u64>,
    /// The hardware reported them, so some of them are bad for good.
    pub is_poison: bool,
}

struct Watched {
    taken: AtomicBool,
    base: AtomicUsize,
    len: AtomicUsize,
    granule: AtomicUsize,
    /// The file that is mapped; or -1 if the bytes are lent out, and nothing may replace them.
    file: AtomicI32,
    /// Of lent bytes, the granule of the last fault, plus one.
    last_fault: AtomicUsize,
    has_refused_a_store: AtomicBool,
    /// How many of `losses` handlers have started to fill in, and how many they have finished.
    started: AtomicUsize,
    finished: AtomicUsize,
    losses: [AtomicU64; MAX_LOSSES + 1],
}

static WATCHED: [Watched; MAX_WATCHES] = [const {
    Watched {
        taken: AtomicBool::new(false),
        base: AtomicUsize::new(0),
        len: AtomicUsize::new(0),
        granule: AtomicUsize::new(0),
        file: AtomicI32::new(0),
        last_fault: AtomicUsize::new(0),
        has_refused_a_store: AtomicBool::new(false),
        started: AtomicUsize::new(0),
        finished: AtomicUsize::new(0),
        losses: [const { AtomicU64::new(0) }; MAX_LOSSES + 1],
    }
}; MAX_WATCHES];
static HAS_HAPPENED: AtomicBool = AtomicBool::new(false);
static PREVIOUS: OnceLock<libc::sigaction> = OnceLock::new();

/// Whether anything has ever gone wrong with a device of this process. Until then nobody need ask.
#[inline]
pub fn has_happened() -> bool {
    HAS_HAPPENED.load(Acquire)
}

pub fn announce() {
    HAS_HAPPENED.store(true, Release);
}

/// Catches the faults of one mapping until it is dropped.
pub struct Watch(&'static Watched);

impl Watch {
    /// Without the `file` that is mapped from its start, a load that faults is the program's
    /// concern, as with `mmap`.
    pub fn start(
        base: *mut u8,
        len: usize,
        granule: usize,
        file: Option<&File>,
    ) -> io::Result<Watch> {
        PREVIOUS.get_or_init(install);
        let vacant = WATCHED.iter().find(|watched| !watched.taken.swap(true, Acquire));
        let watched = vacant.ok_or(io::Error::from_raw_os_error(libc::EMFILE))?;
        for loss in watched.losses.iter().take(watched.started.swap(0, Relaxed)) {
            loss.store(0, Relaxed);
        }
        watched.finished.store(0, Relaxed);
        watched.last_fault.store(0, Relaxed);
        watched.has_refused_a_store.store(false, Relaxed);
        watched.file.store(file.map_or(-1, File::as_raw_fd), Relaxed);
        watched.granule.store(granule.max(system_page()), Relaxed);
        watched.base.store(base.addr(), Relaxed);
        watched.len.store(len, Release);
        Ok(Watch(watched))
    }

    pub fn granule(&self) -> usize {
        self.0.granule.load(Relaxed)
    }

    /// Every loss that this counts is in a later [`Watch::losses`].
    #[inline]
    pub fn count(&self) -> usize {
        self.0.finished.load(Acquire)
    }

    pub fn losses(&self) -> impl Iterator<Item = Loss> {
        let noted = self.0.losses.iter().take(self.0.started.load(Acquire));
        noted.map(|loss| loss.load(Acquire)).filter(|&loss| loss != 0).map(|loss| {
            let start = loss & !(2 * POISON - 1);
            Loss { bytes: start..start + (1 << (loss % POISON)), is_poison: loss & POISON != 0 }
        })
    }

    pub fn has_refused_a_store(&self) -> bool {
        self.0.has_refused_a_store.load(Acquire)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.0.len.store(0, Release);
        self.0.taken.store(false, Release);
    }
}

fn system_page() -> usize {
    // SAFETY: the call has no preconditions, and only reads a variable.
    unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }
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
    // SAFETY: the kernel passes a valid `info`, and every thread has an errno.
    let (code, address, errno) =
        unsafe { ((*info).si_code, (*info).si_addr().addr(), *libc::__errno_location()) };
    let is_poison = matches!(code, libc::BUS_MCEERR_AR | libc::BUS_MCEERR_AO);
    // Only a positive code comes with an address.
    let is_ours = code > 0 && WATCHED.iter().any(|watched| watched.survive(address, is_poison));
    // SAFETY: as above.
    unsafe { *libc::__errno_location() = errno };
    if !is_ours {
        pass_on(signal, info, context);
    }
}

impl Watched {
    /// Tells whether `address` lies in this mapping, and the instruction may run again.
    fn survive(&self, address: usize, is_poison: bool) -> bool {
        let len = self.len.load(Acquire);
        let offset = address.wrapping_sub(self.base.load(Relaxed));
        if offset >= len {
            return false;
        }
        let granule = self.granule.load(Relaxed);
        let start = offset / granule * granule;
        let file = self.file.load(Relaxed);
        if file < 0 {
            // The kernel tells every mapping of a poisoned page. Only a load from this one faults again.
            return self.last_fault.swap(start + 1, Relaxed) != start + 1;
        }
        announce();
        if !is_poison && self.is_readable(offset) {
            self.has_refused_a_store.store(true, Release);
            return self.replace(start, granule, file);
        }

        let index = self.started.fetch_add(1, AcqRel).min(MAX_LOSSES);
        let (start, size, mark) = match index {
            MAX_LOSSES => (0, len.next_power_of_two(), 0),
            _ => (start, granule, if is_poison { POISON } else { 0 }),
        };
        // Note it first: once the zeros are there, other threads' stores vanish without a fault.
        self.losses[index].store(start as u64 | mark | u64::from(size.ilog2()), Release);
        self.finished.fetch_add(1, Release);
        self.replace(start, size, -1)
    }

    fn at(&self, offset: usize) -> *mut c_void {
        ptr::without_provenance_mut(self.base.load(Relaxed) + offset)
    }

    fn is_readable(&self, offset: usize) -> bool {
        let page = self.at(offset - offset % system_page());
        // SAFETY: the advice changes no byte, and fails where a load would fault.
        unsafe { libc::madvise(page, 1, libc::MADV_POPULATE_READ) == 0 }
    }

    /// Maps a private copy of `file` there, or zeros if that is -1.
    fn replace(&self, offset: usize, len: usize, file: c_int) -> bool {
        let len = len.min(self.len.load(Relaxed) - offset);
        let source = if file < 0 { libc::MAP_ANONYMOUS } else { 0 };
        let flags = source | libc::MAP_PRIVATE | libc::MAP_FIXED | libc::MAP_NORESERVE;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the range belongs to the mapping, and no reference points into it.
        let mapped = unsafe { libc::mmap(self.at(offset), len, access, flags, file, offset as _) };
        mapped != libc::MAP_FAILED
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
