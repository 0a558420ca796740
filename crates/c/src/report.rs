//! What a pool says about itself.

use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;

use crate::arguments::fill;
use crate::memory::terminated;
use crate::pool::{Pool, on_pool, require_reachable};

/// What a pool is.
#[repr(C)]
pub struct Info {
    /// The identity by which "UUID=" finds it.
    uuid: [c_char; 37],
    /// Whether an operation that has returned survives a power cut.
    survives_power_cut: bool,
    /// Whether changes are refused.
    read_only: bool,
    /// Whether it had not been closed when it was opened.
    recovered: bool,
}

/// How full a pool is.
#[repr(C)]
pub struct Space {
    total_bytes: u64,
    free_bytes: u64,
    /// What writes can take: the free space, less the reserve that lets a full pool be emptied.
    available_bytes: u64,
    inodes: u64,
    free_inodes: u64,
}

/// What a scrub found.
#[repr(C)]
pub struct Scrub {
    /// The files and directories that were verified.
    inodes: u64,
    /// The bytes that were verified.
    bytes: u64,
    /// The faults that were repaired.
    repaired: u64,
    /// The files that could not be repaired. "pmfs scrub" names them.
    damaged: u64,
}

/// Describes the pool.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_pool_info(
    pool: Option<&Pool>,
    info: Option<&mut MaybeUninit<Info>>,
) -> c_int {
    on_pool(pool, |fs| {
        fill(info, || {
            require_reachable(fs)?;
            let pmfs::Info { uuid, durability, read_only, recovered, .. } = fs.info();
            let survives_power_cut = durability.survives_power_cut();
            Ok(Info { uuid: terminated(uuid.as_bytes()), survives_power_cut, read_only, recovered })
        })
    })
}

/// Tells how full the pool is.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_pool_space(
    pool: Option<&Pool>,
    space: Option<&mut MaybeUninit<Space>>,
) -> c_int {
    on_pool(pool, |fs| {
        fill(space, || {
            let pmfs::Space {
                total_bytes, free_bytes, available_bytes, inodes, free_inodes, ..
            } = fs.space();
            require_reachable(fs)?;
            Ok(Space { total_bytes, free_bytes, available_bytes, inodes, free_inodes })
        })
    })
}

/// Verifies the whole pool and repairs what it can. On a connection it gives EOPNOTSUPP.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_pool_scrub(
    pool: Option<&Pool>,
    report: Option<&mut MaybeUninit<Scrub>>,
) -> c_int {
    on_pool(pool, |fs| {
        fill(report, || {
            let pmfs::ScrubReport { inodes, bytes, repaired, damaged, .. } = fs.scrub()?;
            Ok(Scrub { inodes, bytes, repaired, damaged: damaged.len() as u64 })
        })
    })
}
