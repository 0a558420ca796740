//! Where the SQLite VFS and the mounts of one pool meet.
//!
//! The VFS keeps its locks in this process, and a SQLite on a mount keeps its own in the kernel.
//! So the VFS claims a database from every mount before it touches it, and a new mount honours the
//! claims that exist before it serves anyone.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

/// A mount, as the VFS sees it.
pub trait DatabaseGuard: Send + Sync {
    /// Keeps SQLite on the mount away from the file `ino`, which was last seen at `path`. Returns
    /// false if it is there already. Calls nest.
    fn exclude(&self, ino: u64, path: &Path) -> bool;

    /// Undoes one successful [`exclude`](Self::exclude).
    fn admit(self: Arc<Self>, ino: u64);
}

/// A pool's claims and mounts. Each of the one meets each of the other exactly once.
#[derive(Default)]
pub struct Claims(Mutex<Parties>);

#[derive(Default)]
struct Parties {
    claims: Vec<Weak<Claim>>,
    guards: Vec<Weak<dyn DatabaseGuard>>,
}

/// The VFS's right to one database, given up on drop.
pub struct Claim {
    ino: u64,
    path: PathBuf,
    guards: Mutex<Vec<Weak<dyn DatabaseGuard>>>,
}

impl Claims {
    /// `None` while the database is in use through a mount.
    pub fn claim(&self, ino: u64, path: &Path) -> Option<Arc<Claim>> {
        let claim = Arc::new(Claim { ino, path: path.to_owned(), guards: Mutex::default() });
        let mut parties = self.0.lock();
        parties.claims.retain(|claim| claim.strong_count() > 0);
        parties.claims.push(Arc::downgrade(&claim));
        let guards: Vec<_> = parties.guards.iter().filter_map(Weak::upgrade).collect();
        drop(parties);
        guards.iter().all(|guard| claim.present_to(guard)).then_some(claim)
    }

    /// Adds a mount that serves nobody yet, and so refuses no claim.
    pub fn add_guard(&self, guard: &Arc<dyn DatabaseGuard>) {
        let mut parties = self.0.lock();
        parties.guards.retain(|guard| guard.strong_count() > 0);
        parties.guards.push(Arc::downgrade(guard));
        let claims: Vec<_> = parties.claims.iter().filter_map(Weak::upgrade).collect();
        drop(parties);
        for claim in claims {
            claim.present_to(guard);
        }
    }
}

impl Claim {
    fn present_to(&self, guard: &Arc<dyn DatabaseGuard>) -> bool {
        let granted = guard.exclude(self.ino, &self.path);
        if granted {
            self.guards.lock().push(Arc::downgrade(guard));
        }
        granted
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        for guard in self.guards.get_mut().iter().filter_map(Weak::upgrade) {
            guard.admit(self.ino);
        }
    }
}
