//! The kernel's references to inodes.
//!
//! The pool counts them as pins. A pool that outlives its mount needs a second count here, since
//! the kernel does not return its references at unmount.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use parking_lot::Mutex;
use pmfs_core::{Node, Pool};

pub struct Lookups {
    pool: Pool,
    /// Kept only while the pool is shared with the library.
    counts: Option<Mutex<HashMap<u64, u64>>>,
}

impl Lookups {
    /// For a pool that only the mount uses, and that closes with it.
    pub fn exclusive(pool: Pool) -> Self {
        Self { pool, counts: None }
    }

    /// For a pool that the library uses too.
    pub fn shared(pool: Pool) -> Self {
        Self { pool, counts: Some(Mutex::default()) }
    }

    pub fn is_shared(&self) -> bool {
        self.counts.is_some()
    }

    /// Takes over one pin, just before the kernel is told of the inode.
    pub fn remember(&self, ino: u64) {
        if let Some(counts) = &self.counts {
            *counts.lock().entry(ino).or_default() += 1;
        }
    }

    pub fn forget(&self, ino: u64, count: u64) {
        if ino == Node::ROOT.ino {
            return;
        }
        if let Some(counts) = &self.counts
            && let Entry::Occupied(mut held) = counts.lock().entry(ino)
        {
            *held.get_mut() = held.get().saturating_sub(count);
            if *held.get() == 0 {
                held.remove();
            }
        }
        self.pool.unpin(Node::any(ino), count);
    }

    pub fn forget_all(&self) {
        let Some(counts) = &self.counts else { return };
        let held = std::mem::take(&mut *counts.lock());
        for (ino, count) in held {
            self.pool.unpin(Node::any(ino), count);
        }
    }

    /// Every inode of a shared pool that the kernel may have cached.
    pub fn known(&self) -> Vec<u64> {
        let mut known = vec![Node::ROOT.ino];
        if let Some(counts) = &self.counts {
            known.extend(counts.lock().keys());
        }
        known
    }
}
