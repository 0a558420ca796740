//! Brings every store through a shared `mmap` into the pool, for a snapshot or an unmount.

use std::sync::{Arc, mpsc};
use std::thread;

use pmfs_core::{Errno, Pool, Result, Transaction};

use super::GRACE;
use crate::adapter::MappedStores;

pub struct WriteBack {
    mapped: Arc<MappedStores>,
    process: u32,
}

impl WriteBack {
    /// Also has it run before each snapshot, for as long as it lives.
    pub fn install(pool: &Pool, mapped: Arc<MappedStores>) -> Arc<Self> {
        let process = std::process::id();
        let this = Arc::new(Self { mapped, process });
        // The pool must not keep itself open through its hook.
        let weak = Arc::downgrade(&this);
        pool.before_snapshot(Some(Arc::new(move || {
            weak.upgrade().map_or(Ok(()), |this| this.run())
        })));
        this
    }

    pub fn mapped_stores(&self) -> Arc<MappedStores> {
        Arc::clone(&self.mapped)
    }

    /// Fails if a store could not be kept. A thread that serves requests must not call it.
    pub fn run(&self) -> Result<()> {
        // A forked child has none of the threads, and the mount is its parent's.
        if self.process != std::process::id() || !self.mapped.may_exist() {
            return Ok(());
        }
        if !Transaction::is_running() {
            return self.mapped.write_back_all();
        }
        // The caller's transaction may hold one of the files, and then the wait would never end.
        let (done, outcome) = mpsc::channel();
        let mapped = self.mapped_stores();
        let thread = thread::Builder::new().name("pmfs-write-back".into());
        thread.spawn(move || done.send(mapped.write_back_all()))?;
        outcome.recv_timeout(GRACE).unwrap_or(Err(Errno(libc::EDEADLK)))
    }
}
