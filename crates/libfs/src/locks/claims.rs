//! Who may use a SQLite database.
//!
//! The VFS keeps its locks in its own process, and a SQLite on a mount keeps its own in the kernel.
//! So the VFS claims a database before it touches it: from other processes, and from every mount.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::KernelLocks;
use crate::server::Charge;

/// A pool's claims and mounts. Each of the one meets each of the other exactly once.
#[derive(Default)]
pub struct Claims(Mutex<Parties>);

#[derive(Default)]
struct Parties {
    /// With the inode and the owner of each.
    claims: Vec<(Weak<Claim>, u64, u64)>,
    mounts: Vec<Weak<dyn KernelLocks>>,
}

/// The right to one database, given up on drop.
pub struct Claim {
    ino: u64,
    mounts: Mutex<Vec<Weak<dyn KernelLocks>>>,
    _charge: Option<Charge>,
}

impl Claims {
    /// `None` while the database is in use by another owner, or through a mount.
    pub fn claim(&self, ino: u64, owner: u64, charge: Option<Charge>) -> Option<Arc<Claim>> {
        let mut parties = self.0.lock();
        parties.claims.retain(|(claim, ..)| claim.strong_count() > 0);
        if parties.claims.iter().any(|&(_, claimed, by)| claimed == ino && by != owner) {
            return None;
        }
        let claim = Arc::new(Claim { ino, mounts: Mutex::default(), _charge: charge });
        parties.claims.push((Arc::downgrade(&claim), ino, owner));
        let mounts: Vec<_> = parties.mounts.iter().filter_map(Weak::upgrade).collect();
        drop(parties);
        mounts.iter().all(|mount| claim.present_to(mount)).then_some(claim)
    }

    pub fn add_mount(&self, mount: &Arc<dyn KernelLocks>) {
        let mut parties = self.0.lock();
        parties.mounts.retain(|mount| mount.strong_count() > 0);
        parties.mounts.push(Arc::downgrade(mount));
        let claims: Vec<_> =
            parties.claims.iter().filter_map(|(claim, ..)| claim.upgrade()).collect();
        drop(parties);
        for claim in claims {
            claim.present_to(mount);
        }
    }
}

impl Claim {
    fn present_to(&self, mount: &Arc<dyn KernelLocks>) -> bool {
        let granted = mount.exclude(self.ino);
        if granted {
            self.mounts.lock().push(Arc::downgrade(mount));
        }
        granted
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        for mount in self.mounts.get_mut().iter().filter_map(Weak::upgrade) {
            mount.admit(self.ino);
        }
    }
}
