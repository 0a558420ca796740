//! Gives freed memory back to the system.
//!
//! glibc keeps what each thread has freed for that thread, so a daemon that once held a million
//! files would stay that large, and grow again when another thread takes over.

use std::time::Duration;

use pmfs_core::Pool;

pub const INTERVAL: Duration = Duration::from_secs(1);
/// Fewer operations cannot have freed enough to pay for a walk over the heap.
const WORTHWHILE: u64 = 1000;

/// The pool's count of operations at two moments.
#[derive(Default)]
pub struct Trimmer {
    at_last_tick: u64,
    at_last_trim: u64,
}

impl Trimmer {
    /// Call at each [`INTERVAL`]. Trims once a burst of work is over.
    pub fn tick(&mut self, pool: &Pool) {
        let operations = pool.info().counters.operations;
        if operations == self.at_last_tick && operations >= self.at_last_trim + WORTHWHILE {
            self.at_last_trim = operations;
            trim();
        }
        self.at_last_tick = operations;
    }
}

#[allow(unsafe_code)]
fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it has no preconditions, and touches only free memory.
    unsafe {
        libc::malloc_trim(0);
    }
}
