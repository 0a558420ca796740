//! What every operation needs: the pool, and on whose behalf it runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use pmfs_core::{Kind, NewInode, Node, Pool};
use pmfs_sim::Emulator;

use crate::locks::{Holds, Locks};
use crate::path::Paths;
use crate::server::Client;

#[derive(Clone)]
pub(crate) struct Context {
    pub pool: Pool,
    pub id: u64,
    pub user: User,
    /// Where absolute paths start, and `..` stops.
    pub root: Node,
    /// Another process, whose rights are checked. `None` for the one that has the pool open.
    pub client: Option<Arc<Client>>,
    pub locks: Arc<Locks>,
    pub holds: Arc<Holds>,
    pub emulator: Option<Arc<Emulator>>,
}

/// Never repeats in this process, unlike an address.
pub(crate) fn new_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

impl Context {
    pub fn new(pool: Pool, user: User, emulator: Option<Arc<Emulator>>) -> Self {
        let (locks, holds) = Default::default();
        Self { pool, id: new_id(), user, root: Node::ROOT, client: None, locks, holds, emulator }
    }

    #[inline]
    pub fn paths(&self) -> Paths<'_, Pool> {
        Paths { scope: &self.pool, context: self, start: self.root }
    }
}

/// Who owns new files. Read once, because asking the kernel would cost more than the operation.
#[derive(Clone, Copy)]
pub(crate) struct User {
    pub uid: u32,
    pub gid: u32,
    pub umask: u32,
    /// As on Linux, changing a file's bytes clears its set-id bits unless root does it.
    pub drops_set_id: bool,
}

impl User {
    pub fn new(uid: u32, gid: u32, umask: u32) -> Self {
        Self { uid, gid, umask, drops_set_id: uid != 0 }
    }

    pub fn of_process() -> Self {
        let (uid, gid) = (nix::unistd::geteuid().as_raw(), nix::unistd::getegid().as_raw());
        Self::new(uid, gid, process_umask().unwrap_or(0o022))
    }

    pub fn new_inode(self, kind: Kind, mode: u32) -> NewInode<'static> {
        let umask = if kind == Kind::Symlink { 0 } else { self.umask };
        NewInode { uid: self.uid, gid: self.gid, umask, ..NewInode::new(kind, mode & 0o7777) }
    }
}

/// umask(2) can only be read by changing it, which would race with other threads.
fn process_umask() -> Option<u32> {
    let status = std::fs::read("/proc/self/status").ok()?;
    let digits = status.split(|&b| b == b'\n').find_map(|line| line.strip_prefix(b"Umask:"))?;
    u32::from_str_radix(str::from_utf8(digits).ok()?.trim(), 8).ok()
}
