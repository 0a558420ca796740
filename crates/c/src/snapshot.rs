//! Snapshots.

use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::time::UNIX_EPOCH;

use libc::ssize_t;
use pmfs::Pmfs;

use crate::arguments::required;
use crate::boundary::answer;
use crate::memory::{Text, array_mut, terminated};
use crate::pool::{Pool, on_path, on_pool, require_reachable};

/// One snapshot of a pool.
#[repr(C)]
pub struct Snapshot {
    /// When it was taken, in nanoseconds since 1970.
    created_ns: u64,
    /// The space that only it holds, which deleting it gives back.
    exclusive_bytes: u64,
    name: [c_char; 256],
}

/// Keeps the whole pool as it is at this instant, read-only, under /.snapshots/NAME.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_snapshot_create(pool: Option<&Pool>, name: Option<&Text>) -> c_int {
    on_path(pool, name, |fs, name| fs.create_snapshot(name))
}

/// Deletes a snapshot.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_snapshot_delete(pool: Option<&Pool>, name: Option<&Text>) -> c_int {
    on_path(pool, name, |fs, name| fs.delete_snapshot(name))
}

/// Describes up to `room` snapshots, oldest first, and returns how many the pool has.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pmfs_snapshot_list(
    pool: Option<&Pool>,
    snapshots: *mut MaybeUninit<Snapshot>,
    room: usize,
) -> ssize_t {
    on_pool(pool, |fs| {
        // SAFETY: C passes an array with its length.
        let places = unsafe { array_mut(snapshots, room) }?;
        let all = fs.snapshots();
        require_reachable(fs)?;
        for (place, snapshot) in places.iter_mut().zip(&all) {
            let age = snapshot.created.duration_since(UNIX_EPOCH).unwrap_or_default();
            place.write(Snapshot {
                created_ns: age.as_nanos() as u64,
                exclusive_bytes: snapshot.exclusive_bytes,
                name: terminated(snapshot.name.as_bytes()),
            });
        }
        Ok(all.len())
    })
}

/// Takes a closed pool back to its newest snapshot, and discards every change since.
#[unsafe(no_mangle)]
pub extern "C" fn pmfs_snapshot_rollback(source: Option<&Text>, name: Option<&Text>) -> c_int {
    answer(|| {
        Pmfs::rollback(required(source, "source")?.as_path(), required(name, "name")?.as_path())
    })
}
