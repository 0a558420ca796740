//! Turns paths into inodes by Linux's rules, for the pool and for a transaction alike.
//!
//! No lock is held from one step to the next. If an inode goes away in between, the core answers
//! ESTALE and the whole operation starts again. So it does if a transaction has moved names
//! meanwhile, since the walk may have seen only part of that.

mod cache;
mod canonical;
mod contents;
mod entry;
mod operations;
pub(crate) mod rights;
mod walk;

use libc::{EEXIST, EISDIR, ELOOP, ENOENT, ENOTDIR, ENOTEMPTY};
use pmfs_core::{Errno, Files, Kind, Node, Pool, Result, Stat, Transaction};

use crate::context::Context;
pub(crate) use entry::Entry;
pub(crate) use walk::Last;

/// The pool's version of its names when a walk began, unless the walk need not be checked.
pub(crate) type AsOf = Option<u64>;

/// Bounded, as a damaged entry could be stale for ever.
const ATTEMPTS: usize = 10_000;

/// Where operations take effect: at once in the pool, or in a transaction.
pub(crate) trait Scope: Files {
    /// Whether it locks no names, and sees the same tree as everyone else.
    const IS_SHARED: bool;

    fn stat_entry(&self, entry: Entry<'_>) -> Result<Stat>;
}

impl Scope for Pool {
    const IS_SHARED: bool = true;

    fn stat_entry(&self, entry: Entry<'_>) -> Result<Stat> {
        self.lookup_stat(entry.dir, entry.name, false)
    }
}

impl Scope for Transaction<'_> {
    const IS_SHARED: bool = false;

    fn stat_entry(&self, entry: Entry<'_>) -> Result<Stat> {
        self.stat(self.lookup(entry.dir, entry.name)?.0)
    }
}

/// Operations by path.
pub(crate) struct Paths<'a, S> {
    pub scope: &'a S,
    pub context: &'a Context,
    /// Where relative paths start.
    pub start: Node,
}

impl<S: Scope> Paths<'_, S> {
    /// For what a transaction cannot do.
    #[inline(always)]
    pub fn on_pool(&self) -> Paths<'_, Pool> {
        Paths { scope: &self.context.pool, context: self.context, start: self.start }
    }

    /// Runs `act` on the inode that `path` names.
    pub fn with_node<T>(
        &self,
        path: &[u8],
        follow: bool,
        mut act: impl FnMut(Node) -> Result<T>,
    ) -> Result<T> {
        self.with_last(path, |entry| {
            let (node, kind) = self.lookup(entry)?;
            if entry.leads_on(kind, follow)? {
                Ok(Last::Link(node))
            } else {
                act(node).map(Last::Done)
            }
        })
    }

    pub fn stat(&self, path: &[u8], follow: bool) -> Result<Stat> {
        self.with_last(path, |entry| {
            let stat = self.stat_entry(entry)?;
            Ok(if entry.leads_on(stat.kind, follow)? {
                Last::Link(stat.node)
            } else {
                Last::Done(stat)
            })
        })
    }

    #[inline]
    fn lookup(&self, entry: Entry<'_>) -> Result<(Node, Kind)> {
        let found = self.scope.lookup(entry.dir, entry.name)?;
        self.require_unmoved(entry.as_of).map(|()| found)
    }

    #[inline]
    fn stat_entry(&self, entry: Entry<'_>) -> Result<Stat> {
        let found = self.scope.stat_entry(entry)?;
        self.require_unmoved(entry.as_of).map(|()| found)
    }

    /// Starts the walk again if a transaction has moved names since it began.
    #[inline]
    pub fn require_unmoved(&self, as_of: AsOf) -> Result<()> {
        let has_moved = as_of.is_some_and(|version| version != self.context.pool.names_version());
        if has_moved { Err(RACED) } else { Ok(()) }
    }

    /// Repeats `attempt` while it loses races.
    #[inline]
    fn retrying<T>(&self, mut attempt: impl FnMut(AsOf) -> Result<T>) -> Result<T> {
        for attempts_left in (0..ATTEMPTS).rev() {
            // Transactions that never pause must not starve it.
            let as_of = (S::IS_SHARED && attempts_left > ATTEMPTS / 2)
                .then(|| self.context.pool.names_version());
            match attempt(as_of) {
                Err(RACED) => {}
                Err(Errno(ENOENT | ENOTDIR | EISDIR | EEXIST | ENOTEMPTY | ELOOP))
                    if self.require_unmoved(as_of).is_err() => {}
                outcome => return outcome,
            }
        }
        Err(RACED)
    }
}

/// Makes an operation by path start again.
pub(crate) const RACED: Errno = Errno(libc::ESTALE);

pub(crate) fn bytes(path: &(impl AsRef<std::path::Path> + ?Sized)) -> &[u8] {
    path.as_ref().as_os_str().as_encoded_bytes()
}

pub(crate) fn from_bytes(path: Vec<u8>) -> std::path::PathBuf {
    <std::ffi::OsString as std::os::unix::ffi::OsStringExt>::from_vec(path).into()
}
