//! Turns paths into inodes by Linux's rules, for the pool and for a transaction alike.
//!
//! No lock is held from one step to the next. If an inode goes away in between, the core answers
//! ESTALE and the whole operation starts again.

mod cache;
mod canonical;
mod entry;
mod operations;
mod walk;

use pmfs_core::{Errno, Files, Node, Pool, Result, Stat, Transaction};

use crate::context::Context;
pub(crate) use entry::Entry;
pub(crate) use walk::Last;

/// Where operations take effect: at once in the pool, or in a transaction.
pub(crate) trait Scope: Files {
    /// Whether it sees the same tree as everyone else, and so may use the prefix cache.
    const CACHED: bool;

    fn stat_entry(&self, entry: Entry<'_>) -> Result<Stat>;
}

impl Scope for Pool {
    const CACHED: bool = true;

    fn stat_entry(&self, entry: Entry<'_>) -> Result<Stat> {
        self.lookup_stat(entry.dir, entry.name, false)
    }
}

impl Scope for Transaction<'_> {
    const CACHED: bool = false;

    fn stat_entry(&self, entry: Entry<'_>) -> Result<Stat> {
        self.stat(self.lookup(entry.dir, entry.name)?.0)
    }
}

/// Operations by path.
pub(crate) struct Paths<'a, S> {
    pub scope: &'a S,
    pub context: &'a Context,
}

impl<S: Scope> Paths<'_, S> {
    /// Runs `act` on the inode that `path` names.
    pub fn with_node<T>(
        &self,
        path: &[u8],
        follow: bool,
        mut act: impl FnMut(Node) -> Result<T>,
    ) -> Result<T> {
        self.with_last(path, |entry| {
            let (node, kind) = self.scope.lookup(entry.dir, entry.name)?;
            if entry.leads_on(kind, follow)? {
                Ok(Last::Link(node))
            } else {
                act(node).map(Last::Done)
            }
        })
    }

    pub fn stat(&self, path: &[u8], follow: bool) -> Result<Stat> {
        self.with_last(path, |entry| {
            let stat = self.scope.stat_entry(entry)?;
            Ok(if entry.leads_on(stat.kind, follow)? {
                Last::Link(stat.node)
            } else {
                Last::Done(stat)
            })
        })
    }
}

/// Makes [`retrying`] start again.
pub(crate) const RACED: Errno = Errno(libc::ESTALE);

/// Repeats `attempt` while it loses races. Bounded, as a damaged entry could be stale for ever.
#[inline]
fn retrying<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let mut attempts_left = 10_000;
    loop {
        match attempt() {
            Err(RACED) if attempts_left > 0 => attempts_left -= 1,
            outcome => return outcome,
        }
    }
}

pub(crate) fn bytes(path: &(impl AsRef<std::path::Path> + ?Sized)) -> &[u8] {
    path.as_ref().as_os_str().as_encoded_bytes()
}
