//! What every operation needs: the pool, and on whose behalf it runs.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use pmfs_core::{Files, Kind, NewInode, Node, Pool, Result, SetAttributes, Stat};

use crate::path::Paths;

/// Aligned so that the count of an `Arc<Context>` has a pair of cache lines to itself.
#[derive(Clone)]
#[repr(align(128))]
pub(crate) struct Context {
    pub pool: Pool,
    /// Never repeats in this process, unlike an address.
    pub id: u64,
    pub user: User,
    /// Where relative paths start.
    pub start: Node,
}

impl Context {
    pub fn new(pool: Pool, user: User) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        Self { pool, id: NEXT_ID.fetch_add(1, Relaxed), user, start: Node::ROOT }
    }

    #[inline]
    pub fn paths(&self) -> Paths<'_, Pool> {
        Paths { scope: &self.pool, context: self }
    }
}

const SHARDS: usize = 64;

/// Copies of one context for open files to hold, so that threads which open and close files do not
/// all write one reference count.
pub(crate) struct Shards([OnceLock<Arc<Context>>; SHARDS]);

impl Shards {
    pub fn new() -> Self {
        Self([const { OnceLock::new() }; SHARDS])
    }

    pub fn share(&self, context: &Context) -> Arc<Context> {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static SHARD: usize = THREADS.fetch_add(1, Relaxed) % SHARDS);
        self.0[SHARD.with(|shard| *shard)].get_or_init(|| Arc::new(context.clone())).clone()
    }
}

/// Who owns new files. Read once, because asking the kernel would cost more than the operation.
#[derive(Clone, Copy)]
pub(crate) struct User {
    pub uid: u32,
    pub gid: u32,
    pub umask: u32,
}

impl User {
    pub fn of_process() -> Self {
        let (uid, gid) = (nix::unistd::geteuid().as_raw(), nix::unistd::getegid().as_raw());
        Self { uid, gid, umask: process_umask().unwrap_or(0o022) }
    }

    pub fn new_inode(self, kind: Kind, mode: u32) -> NewInode<'static> {
        let umask = if kind == Kind::Symlink { 0 } else { self.umask };
        NewInode { uid: self.uid, gid: self.gid, umask, ..NewInode::new(kind, mode & 0o7777) }
    }

    /// As on Linux, changing a file's bytes clears its set-id bits unless root does it.
    pub fn drops_set_id(self) -> bool {
        self.uid != 0
    }

    /// Clears the bits ahead of a change that cannot clear them itself.
    pub fn drop_set_id(self, files: &impl Files, file: &Stat) -> Result<()> {
        if self.drops_set_id() && file.permissions & (libc::S_ISUID | libc::S_ISGID) != 0 {
            let changes = SetAttributes { drop_set_id: true, ..SetAttributes::default() };
            files.set_attributes(file.node, &changes)?;
        }
        Ok(())
    }
}

/// umask(2) can only be read by changing it, which would race with other threads.
fn process_umask() -> Option<u32> {
    let status = std::fs::read("/proc/self/status").ok()?;
    let digits = status.split(|&b| b == b'\n').find_map(|line| line.strip_prefix(b"Umask:"))?;
    u32::from_str_radix(str::from_utf8(digits).ok()?.trim(), 8).ok()
}
