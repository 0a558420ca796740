//! How much of the server one client, or all the clients of one user, can take.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pmfs_core::{Errno, Result};

/// The arguments of a call: two paths, and a little.
pub const MAX_HEAD: usize = 12 << 10;
/// The bytes of one read or write.
pub const MAX_BODY: u64 = 1 << 30;
/// A channel keeps so much memory for bodies, at no charge.
pub const KEPT_BODY: usize = 2 << 20;
/// For each connection.
pub const MAX_OPEN_FILES: usize = 1 << 16;
/// For each transaction.
pub const MAX_STEPS: u32 = 1 << 20;
/// While anything waits, a transaction may keep the server waiting for so long at a time,
pub const MAX_SILENCE: Duration = Duration::from_secs(1);
/// and for so long in all.
pub const MAX_TOTAL_SILENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Resource {
    /// One for each connection, each channel and each lock.
    Threads,
    Maps,
    /// Bytes of long reads and writes that are under way.
    Memory,
}

impl Resource {
    /// The most for one user and for all, and the error beyond that.
    fn limits(self) -> (u64, u64, i32) {
        match self {
            Resource::Threads => (1024, 4096, libc::EAGAIN),
            Resource::Maps => (4096, 8192, libc::ENOMEM),
            Resource::Memory => (2 * MAX_BODY, 4 * MAX_BODY, libc::ENOMEM),
        }
    }
}

/// What is in use: by each user, and under `None` by all.
#[derive(Default)]
pub struct Budget(Mutex<HashMap<(Option<u32>, Resource), u64>>);

/// Paid back on drop.
pub struct Charge {
    budget: Arc<Budget>,
    uid: u32,
    resource: Resource,
    amount: u64,
}

impl Budget {
    pub fn charge(self: &Arc<Self>, uid: u32, resource: Resource, amount: u64) -> Result<Charge> {
        let (for_one, for_all, errno) = resource.limits();
        let mut used = self.0.lock();
        let left = |who, most| most - used.get(&(who, resource)).unwrap_or(&0);
        if amount > left(Some(uid), for_one).min(left(None, for_all)) {
            return Err(Errno(errno));
        }
        for who in [Some(uid), None] {
            *used.entry((who, resource)).or_default() += amount;
        }
        Ok(Charge { budget: self.clone(), uid, resource, amount })
    }

    pub fn charge_memory(self: &Arc<Self>, uid: u32, bytes: u64) -> Result<Charge> {
        self.charge(uid, Resource::Memory, if bytes > MAX_BODY { u64::MAX } else { bytes })
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let mut used = self.budget.0.lock();
        for key in [Some(self.uid), None].map(|who| (who, self.resource)) {
            let left = used.remove(&key).unwrap_or(0).saturating_sub(self.amount);
            used.extend((left > 0).then_some((key, left)));
        }
    }
}
