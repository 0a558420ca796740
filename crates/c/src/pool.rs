//! Making, opening and closing pools.

use std::ffi::{c_int, c_uint};
use std::io;
use std::path::Path;
use std::ptr::NonNull;
use std::time::Duration;

use libc::{EBUSY, EDEADLK, EINVAL, gid_t, mode_t, uid_t};
use pmfs::{FormatOptions, Pmfs, PoolOptions, Protection};

use crate::arguments::{at_path, required, unknown};
use crate::boundary::{Answer, answer};
use crate::failure::refusal;
use crate::memory::{Text, array};
use crate::transaction;

/// Changes no byte of the pool, even if it needs recovery.
pub const PMFS_READ_ONLY: c_uint = 1 << 0;
/// With PMFS_READ_ONLY, opens a mirrored pool that lacks one device.
pub const PMFS_DEGRADED: c_uint = 1 << 1;
/// Refuses a pool that would not survive a power cut.
pub const PMFS_REQUIRE_DURABLE: c_uint = 1 << 2;
/// Does not sync a pool in a disk file, which then survives only a crash of the process.
pub const PMFS_NO_MSYNC: c_uint = 1 << 3;
/// Lets reads update access times.
pub const PMFS_RELATIME: c_uint = 1 << 4;
/// New files get the uid and gid in pmfs_options, and not the process's.
pub const PMFS_OWNER: c_uint = 1 << 5;
/// New files get the umask in pmfs_options, and not the process's.
pub const PMFS_UMASK: c_uint = 1 << 6;

const PLAIN_FLAGS: c_uint = PMFS_OWNER - 1;
const ALL_FLAGS: c_uint = PLAIN_FLAGS | PMFS_OWNER | PMFS_UMASK;

/// Damaged file data is detected, and gives EIO.
pub const PMFS_CHECKSUMS: c_uint = 0;
/// One lost sector in a page is repaired, for an eighth more space.
pub const PMFS_PARITY: c_uint = 1;
/// Any lost page is repaired, for twice the space.
pub const PMFS_MIRROR: c_uint = 2;

/// An open pool, or a connection to a mounted one.
pub struct Pool {
    pub fs: Pmfs,
    pub is_simulated: bool,
}

/// How to open a pool. Zero means the default.
#[repr(C)]
#[derive(Default)]
pub struct Options {
    /// PMFS_READ_ONLY and the others.
    flags: c_uint,
    /// How long to wait for another process to close the pool.
    wait_ms: u32,
    /// The bytes of DRAM in which writes may stay until they are synced.
    write_buffer: u64,
    /// The limit in bytes on the DRAM for indexes.
    cache: u64,
    /// The limit on large writes in progress on each device.
    writers_per_device: u32,
    uid: uid_t,
    gid: gid_t,
    umask: mode_t,
}

/// How to make a pool. Zero and NULL mean the default.
#[repr(C)]
pub struct Format<'a> {
    /// The size of each member that is a file.
    size: u64,
    /// The name by which "LABEL=" finds the pool.
    label: Option<&'a Text>,
    /// PMFS_CHECKSUMS, PMFS_PARITY or PMFS_MIRROR.
    protection: c_uint,
    /// Overwrites devices that hold a pool or other data.
    force: bool,
}

/// Makes a pool of `size` bytes in a new file, and opens it. It never overwrites.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_pool_create(path: Option<&Text>, size: u64) -> Option<Box<Pool>> {
    opening(path, |path| {
        FormatOptions::new().size(size).format([path])?;
        from_flags(0)?.open_devices([path])
    })
}

/// Opens a pool, and recovers it if it was not closed.
///
/// `source` is a path, several joined by commas, "UUID=..." or "LABEL=...". `flags` is 0, or any of
/// PMFS_READ_ONLY to PMFS_RELATIME.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_pool_open(source: Option<&Text>, flags: c_uint) -> Option<Box<Pool>> {
    opening(source, |source| from_flags(flags)?.open(source))
}

/// Opens a pool with more choices.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_pool_open_with(
    source: Option<&Text>,
    options: Option<&Options>,
) -> Option<Box<Pool>> {
    opening(source, |source| required(options, "options argument")?.convert()?.open(source))
}

/// Opens the pool in a file, and first makes one of `size` bytes if there is no file.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_pool_open_or_create(
    path: Option<&Text>,
    size: u64,
    flags: c_uint,
) -> Option<Box<Pool>> {
    opening(path, |path| from_flags(flags)?.open_or_create(path, FormatOptions::new().size(size)))
}

/// Reaches a mounted pool through shared memory, with the directory `path` on it as the root.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_pool_connect(path: Option<&Text>) -> Option<Box<Pool>> {
    opening(path, |path| Pmfs::connect(path))
}

/// Makes one empty pool over `count` files or dax devices, and leaves it closed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pmfs_pool_format(
    paths: *const Option<&Text>,
    count: usize,
    options: Option<&Format<'_>>,
) -> c_int {
    answer(|| {
        // SAFETY: C passes an array with its length.
        let paths = unsafe { array(paths, count) }?;
        let paths = paths.iter().map(|&path| required(path, "path").map(Text::as_path));
        let paths = paths.collect::<io::Result<Vec<_>>>()?;
        required(options, "options argument")?.convert()?.format(paths)
    })
}

/// Makes all buffered writes durable. Without a write buffer they already are.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_pool_sync(pool: Option<&Pool>) -> c_int {
    on_pool(pool, Pmfs::sync_all)
}

/// Closes a pool or a connection, and frees the handle.
///
/// Files and directories that are still open fail from then on, and must still be closed.
/// Only two errors leave it open: EDEADLK within its own transaction, and EBUSY while an opened pool
/// has a map. The maps of a connection outlive it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pmfs_pool_close(pool: Option<NonNull<Pool>>) -> c_int {
    answer(|| {
        let handle = required(pool, "pool")?;
        // SAFETY: C passes a handle that it has not closed.
        let pool = unsafe { handle.as_ref() };
        if pool.is_simulated {
            return Err(refusal(EINVAL, "a simulation closes its pools itself"));
        }
        if transaction::is_running_on(pool) {
            return Err(refusal(EDEADLK, "the pool's transaction has not ended"));
        }
        let closed = pool.fs.clone().close();
        if closed.as_ref().is_err_and(|error| error.raw_os_error() == Some(EBUSY)) {
            return Err(refusal(EBUSY, "the pool has a map; unmap that first"));
        }
        // SAFETY: `opening` made the box, and C has given it up.
        drop(unsafe { Box::from_raw(handle.as_ptr()) });
        closed
    })
}

pub fn on_pool<T: Answer>(pool: Option<&Pool>, act: impl FnOnce(&Pmfs) -> io::Result<T>) -> T::InC {
    answer(|| act(&required(pool, "pool")?.fs))
}

pub fn on_path<T: Answer>(
    pool: Option<&Pool>,
    path: Option<&Text>,
    act: impl FnOnce(&Pmfs, &Path) -> io::Result<T>,
) -> T::InC {
    on_pool(pool, |fs| at_path(path, |path| act(fs, path)))
}

/// For the calls that Rust answers with nothing when the pool is out of reach.
pub fn require_reachable(fs: &Pmfs) -> io::Result<()> {
    fs.metadata("/").map(drop)
}

fn opening(path: Option<&Text>, open: impl FnOnce(&Path) -> io::Result<Pmfs>) -> Option<Box<Pool>> {
    answer(|| {
        let fs = open(required(path, "path")?.as_path())?;
        Ok(Box::new(Pool { fs, is_simulated: false }))
    })
}

fn from_flags(flags: c_uint) -> io::Result<PoolOptions> {
    if flags & !PLAIN_FLAGS != 0 {
        return Err(unknown("flags", flags));
    }
    Options { flags, ..Options::default() }.convert()
}

impl Options {
    fn convert(&self) -> io::Result<PoolOptions> {
        if self.flags & !ALL_FLAGS != 0 {
            return Err(unknown("flags", self.flags));
        }
        let has = |flag| self.flags & flag != 0;
        let mut options = PoolOptions::new();
        options
            .racy_buffers(true)
            .read_only(has(PMFS_READ_ONLY))
            .degraded(has(PMFS_DEGRADED))
            .require_durable(has(PMFS_REQUIRE_DURABLE))
            .msync(!has(PMFS_NO_MSYNC))
            .relatime(has(PMFS_RELATIME))
            .wait(Duration::from_millis(self.wait_ms.into()));
        if self.write_buffer != 0 {
            options.write_buffer(self.write_buffer);
        }
        if self.cache != 0 {
            options.cache(self.cache);
        }
        if self.writers_per_device != 0 {
            options.writers_per_device(self.writers_per_device as usize);
        }
        if has(PMFS_OWNER) {
            options.owner(self.uid, self.gid);
        }
        if has(PMFS_UMASK) {
            options.umask(self.umask);
        }
        Ok(options)
    }
}

impl Format<'_> {
    fn convert(&self) -> io::Result<FormatOptions> {
        let mut options = FormatOptions::new();
        options.force(self.force).protection(match self.protection {
            PMFS_CHECKSUMS => Protection::Checksums,
            PMFS_PARITY => Protection::Parity,
            PMFS_MIRROR => Protection::Mirror,
            other => return Err(unknown("protection", other)),
        });
        if self.size != 0 {
            options.size(self.size);
        }
        if let Some(label) = self.label {
            let label = label.as_path().to_str();
            options.label(label.ok_or_else(|| refusal(EINVAL, "the label is not UTF-8"))?);
        }
        Ok(options)
    }
}
