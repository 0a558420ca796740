//! The WAL's "shared memory" and its locks. SQLite rebuilds the contents from the log when the
//! first connection arrives, so the heap will do.

use std::ffi::c_void;
use std::sync::atomic::AtomicU64;

use parking_lot::Mutex;
use rusqlite::ffi;

use super::backend::Outcome;

const LOCKS: usize = ffi::SQLITE_SHM_NLOCK as usize;

#[derive(Default)]
pub(super) struct WalIndex(Mutex<State>);

#[derive(Default)]
struct State {
    /// Atomics, because SQLite writes them through pointers while we hold shared references.
    regions: Vec<Vec<AtomicU64>>,
    users: usize,
    readers: [u32; LOCKS],
    exclusive: u8,
}

/// One connection's part in the index. The masks have a bit for each lock.
#[derive(Default)]
pub(super) struct WalUser {
    mapped: bool,
    shared: u8,
    exclusive: u8,
}

impl WalIndex {
    /// The region's address, which stays valid until the last user has left; null if it does not
    /// exist and is not to be made.
    pub fn map(&self, user: &mut WalUser, region: usize, size: usize, extend: bool) -> *mut c_void {
        let mut state = self.0.lock();
        if !std::mem::replace(&mut user.mapped, true) {
            state.users += 1;
        }
        if extend && state.regions.len() <= region {
            state.regions.resize_with(region + 1, || {
                (0..size.div_ceil(8)).map(|_| AtomicU64::new(0)).collect()
            });
        }
        state
            .regions
            .get(region)
            .map_or(std::ptr::null_mut(), |words| words.as_ptr().cast_mut().cast())
    }

    pub fn leave(&self, user: &mut WalUser) {
        self.unlock(user, u8::MAX);
        if std::mem::take(&mut user.mapped) {
            let mut state = self.0.lock();
            state.users -= 1;
            if state.users == 0 {
                state.regions.clear();
            }
        }
    }

    pub fn lock_shared(&self, user: &mut WalUser, locks: u8) -> Outcome {
        let mut state = self.0.lock();
        if state.exclusive & !user.exclusive & locks != 0 {
            return Err(ffi::SQLITE_BUSY);
        }
        bits(locks & !user.shared).for_each(|lock| state.readers[lock] += 1);
        user.shared |= locks;
        Ok(())
    }

    pub fn lock_exclusive(&self, user: &mut WalUser, locks: u8) -> Outcome {
        let mut state = self.0.lock();
        let read_by_others = |lock| state.readers[lock] > u32::from(user.shared >> lock & 1);
        if state.exclusive & !user.exclusive & locks != 0 || bits(locks).any(read_by_others) {
            return Err(ffi::SQLITE_BUSY);
        }
        state.exclusive |= locks;
        user.exclusive |= locks;
        Ok(())
    }

    pub fn unlock(&self, user: &mut WalUser, locks: u8) {
        let mut state = self.0.lock();
        bits(locks & user.shared).for_each(|lock| state.readers[lock] -= 1);
        state.exclusive &= !(locks & user.exclusive);
        user.shared &= !locks;
        user.exclusive &= !locks;
    }
}

fn bits(mask: u8) -> impl Iterator<Item = usize> {
    (0..LOCKS).filter(move |bit| mask >> bit & 1 != 0)
}
