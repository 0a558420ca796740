//! Small system calls that the standard library lacks.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::sync::Once;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

/// Nanoseconds since 1970, as of the kernel's last tick.
#[inline]
#[allow(clippy::useless_conversion, reason = "the fields are narrower on 32-bit targets")]
pub fn coarse_time() -> i64 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call only fills in `now`.
    unsafe { libc::clock_gettime(libc::CLOCK_REALTIME_COARSE, &mut now) };
    i64::from(now.tv_sec).saturating_mul(1_000_000_000).saturating_add(now.tv_nsec.into())
}

/// The effective user and group.
pub fn owner() -> (u32, u32) {
    // SAFETY: neither call has preconditions.
    unsafe { (libc::geteuid(), libc::getegid()) }
}

/// The CPU that the calling thread runs on. The C library knows it without a system call.
#[inline]
pub fn current_cpu() -> Option<usize> {
    // SAFETY: the call has no preconditions.
    unsafe { libc::sched_getcpu() }.try_into().ok()
}

/// The CPUs of a NUMA node.
pub fn cpus_of(node: u32) -> impl Iterator<Item = usize> {
    let entries = std::fs::read_dir(format!("/sys/devices/system/node/node{node}"));
    let names = entries.into_iter().flatten().flatten().map(|entry| entry.file_name());
    names.filter_map(|name| name.to_str()?.strip_prefix("cpu")?.parse().ok())
}

/// The bytes of DRAM that the machine has, or that this process's cgroup may use.
pub fn memory_size() -> u64 {
    let read = |path: &str| std::fs::read_to_string(path).unwrap_or_default();
    let groups = read("/proc/self/cgroup");
    let group = groups.lines().find_map(|line| line.strip_prefix("0::")).unwrap_or("/");
    let limits = std::path::Path::new(group).ancestors().filter_map(|group| {
        read(&format!("/sys/fs/cgroup{}/memory.max", group.display())).trim().parse().ok()
    });
    // SAFETY: the calls have no preconditions.
    let machine = unsafe {
        libc::sysconf(libc::_SC_PHYS_PAGES) as u64 * libc::sysconf(libc::_SC_PAGESIZE) as u64
    };
    limits.fold(machine, u64::min)
}

static HAS_BARRIER: AtomicBool = AtomicBool::new(false);

fn membarrier(command: libc::c_int) -> bool {
    // SAFETY: the call takes no pointers.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}

/// Asks for the use of [`barrier_on_all_threads`]. The first time, that takes some milliseconds.
pub fn register_for_barrier() {
    // Not a `Once`: a child that was forked in those milliseconds would wait for it for ever.
    static ANSWERED: AtomicBool = AtomicBool::new(false);
    if !ANSWERED.load(Acquire) {
        HAS_BARRIER.store(membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED), Relaxed);
        ANSWERED.store(true, Release);
    }
}

pub fn has_barrier() -> bool {
    HAS_BARRIER.load(Relaxed)
}

/// Returns once every thread of the process has passed a full memory barrier.
pub fn barrier_on_all_threads() {
    if !membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED) {
        // A filter has since forbidden the call. No store stays in a CPU's buffer for this long.
        HAS_BARRIER.store(false, Relaxed);
        std::thread::sleep(Duration::from_millis(20));
    }
}

static FORKS: AtomicU32 = AtomicU32::new(0);

/// The process that opened something, as opposed to its forked children.
pub struct Process(u32);

impl Process {
    pub fn current() -> Process {
        extern "C" fn count_fork() {
            FORKS.fetch_add(1, Relaxed);
        }
        static WATCH: Once = Once::new();
        // SAFETY: the handler only touches an atomic, which is safe in a forked child.
        WATCH.call_once(|| unsafe { _ = libc::pthread_atfork(None, None, Some(count_fork)) });
        Process(FORKS.load(Relaxed))
    }

    #[inline]
    pub fn is_current(&self) -> bool {
        self.0 == FORKS.load(Relaxed)
    }
}

#[derive(PartialEq, Eq)]
pub enum HostKind {
    Memory,
    Overlay,
    Other,
}

/// What matters about the file system under a file.
pub struct HostFileSystem {
    pub kind: HostKind,
    /// `None` where it sets no limit.
    pub available: Option<u64>,
}

#[allow(clippy::unnecessary_cast, reason = "the fields' types differ between targets")]
pub fn host_file_system(file: &File) -> io::Result<HostFileSystem> {
    const MEMORY_MAGICS: [u32; 3] = [0x0102_1994, 0x8584_58f6, 0x9584_58f6]; // tmpfs, ramfs, hugetlbfs
    let mut facts = MaybeUninit::<libc::statfs>::uninit();
    // SAFETY: the call fills in `facts`, which is read only if it succeeded.
    let facts = unsafe {
        if libc::fstatfs(file.as_raw_fd(), facts.as_mut_ptr()) != 0 {
            return Err(io::Error::last_os_error());
        }
        facts.assume_init()
    };
    Ok(HostFileSystem {
        kind: match facts.f_type as u32 {
            magic if MEMORY_MAGICS.contains(&magic) => HostKind::Memory,
            magic if magic == libc::OVERLAYFS_SUPER_MAGIC as u32 => HostKind::Overlay,
            _ => HostKind::Other,
        },
        available: (facts.f_blocks != 0).then(|| facts.f_bavail as u64 * facts.f_bsize as u64),
    })
}

/// Gives a file real blocks up to `len`, so that storing to its mapping cannot raise SIGBUS.
pub fn allocate(file: &File, len: u64) -> io::Result<()> {
    let len = len.try_into().map_err(|_| io::Error::from_raw_os_error(libc::EFBIG))?;
    loop {
        // SAFETY: the call takes no pointers.
        match unsafe { libc::posix_fallocate(file.as_raw_fd(), 0, len) } {
            0 => return Ok(()),
            libc::EINTR => {}
            errno => return Err(io::Error::from_raw_os_error(errno)),
        }
    }
}

/// Gives a file blocks of its own for those that it shares with a copy, where its file system can.
pub fn unshare(file: &File, len: u64) -> io::Result<()> {
    let mode = libc::FALLOC_FL_UNSHARE_RANGE;
    // SAFETY: the call takes no pointers.
    if len == 0 || unsafe { libc::fallocate(file.as_raw_fd(), mode, 0, len as _) } == 0 {
        return Ok(());
    }
    let error = io::Error::last_os_error();
    if error.kind() == io::ErrorKind::Unsupported { Ok(()) } else { Err(error) }
}

fn lock_command(file: &File, command: i32, kind: i32, bytes: Range<u64>) -> io::Result<i32> {
    let mut lock = libc::flock64 {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: bytes.start as _,
        l_len: (bytes.end - bytes.start) as _,
        l_pid: 0,
    };
    // SAFETY: both commands take a `flock`.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } {
        0 => Ok(lock.l_type.into()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Takes a lock that belongs to the open file description, and not to this process.
pub fn lock_shared(file: &File, bytes: Range<u64>) -> io::Result<()> {
    lock_command(file, libc::F_OFD_SETLK, libc::F_RDLCK, bytes).map(drop)
}

/// Whether any other description has a lock on some of these bytes.
pub fn is_locked(file: &File, bytes: Range<u64>) -> io::Result<bool> {
    Ok(lock_command(file, libc::F_OFD_GETLK, libc::F_WRLCK, bytes)? != libc::F_UNLCK)
}

/// Bytes of a file that are consecutive on its disk.
pub struct Extent {
    pub logical: u64,
    pub physical: u64,
    pub len: u64,
}

/// Where some bytes of a file lie on its disk.
pub fn extents(file: &File, mut bytes: Range<u64>) -> io::Result<Vec<Extent>> {
    const FS_IOC_FIEMAP: u32 = 0xc020_660b;
    const ROOM: usize = 128;
    #[repr(C)]
    struct Request {
        start: u64,
        len: u64,
        flags: u32,
        found: u32,
        room: u32,
        reserved: u32,
        extents: [[u64; 7]; ROOM],
    }

    let mut extents = Vec::new();
    while !bytes.is_empty() {
        let mut request = Request {
            start: bytes.start,
            len: bytes.end - bytes.start,
            flags: 0,
            found: 0,
            room: ROOM as u32,
            reserved: 0,
            extents: [[0; 7]; ROOM],
        };
        // SAFETY: this is a `struct fiemap`, with room for as many extents as it says.
        if unsafe { libc::ioctl(file.as_raw_fd(), FS_IOC_FIEMAP as _, &raw mut request) } != 0 {
            return Err(io::Error::last_os_error());
        }
        let found = &request.extents[..request.found as usize];
        extents.extend(found.iter().map(|&[logical, physical, len, ..]| Extent {
            logical,
            physical,
            len,
        }));
        bytes.start = found.last().map_or(bytes.end, |[logical, _, len, ..]| logical + len);
    }
    Ok(extents)
}

/// Whether the file system under a file was mounted with one of these options.
pub fn has_mount_option(file: &File, wanted: &[&str]) -> bool {
    let read =
        |path: &str| String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned();
    let about = read(&format!("/proc/self/fdinfo/{}", file.as_raw_fd()));
    let mount = about.lines().find_map(|line| line.strip_prefix("mnt_id:")).map(str::trim);
    let mounts = read("/proc/self/mountinfo");
    let line = mounts.lines().find(|line| line.split(' ').next() == mount);
    let options = line.and_then(|line| line.rsplit(' ').next()).unwrap_or_default();
    options.split(',').any(|option| wanted.contains(&option))
}

/// When the machine started, in nanoseconds since 1970.
pub fn boot_time() -> i64 {
    let mut up = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call only fills in `up`.
    unsafe { libc::clock_gettime(libc::CLOCK_BOOTTIME, &mut up) };
    coarse_time() - Duration::new(up.tv_sec as u64, up.tv_nsec as u32).as_nanos() as i64
}

/// The numbers of a file's device and inode.
pub fn identity_of(file: &File) -> io::Result<(u64, u64)> {
    file.metadata().map(|found| (found.dev(), found.ino()))
}

pub fn is_same_file(one: &File, other: &File) -> bool {
    identity_of(one).is_ok_and(|one| identity_of(other).is_ok_and(|other| one == other))
}

/// Closes what `file` has open, and makes it another descriptor of `to`.
pub fn redirect(file: &File, to: &File) -> io::Result<()> {
    // SAFETY: both are open, and `file` stays so.
    match unsafe { libc::dup3(to.as_raw_fd(), file.as_raw_fd(), libc::O_CLOEXEC) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}
