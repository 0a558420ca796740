//! Tells the kernel to drop what the library has changed.
//!
//! A notification waits for the requests in flight on its inode, and those wait for the pool's
//! locks. So the library only notes its changes, and they are sent by a thread that holds no lock.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use fuser::{INodeNo, Notifier};
use parking_lot::Mutex;
use pmfs_core::{Errno, Notice, Pool};

use crate::adapter::{Lookups, MappedStores, SHARED_TTL};
use crate::mount::Mounted;

const INTERVAL: Duration = Duration::from_millis(10);
/// The kernel counts a name's time in ticks.
const TICK: Duration = Duration::from_millis(20);

/// The pools whose changes are being collected: two mounts would each get half of them.
static WATCHED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// The sole right to a pool's record of changes.
pub struct Watch {
    pool: Pool,
    key: String,
}

impl Watch {
    pub fn start(pool: &Pool) -> io::Result<Self> {
        let info = pool.info();
        // A copy of a pool's file has the same UUID.
        let paths: Vec<_> = info.members.iter().map(|member| &member.path).collect();
        let key = format!("{} {paths:?}", info.uuid);
        if !WATCHED.lock().insert(key.clone()) {
            let message = "the pool is already mounted; \"mount --bind\" shows it in more places";
            return Err(io::Error::new(io::ErrorKind::ResourceBusy, message));
        }
        pool.watch(true);
        Ok(Self { pool: pool.clone(), key })
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.pool.watch(false);
        WATCHED.lock().remove(&self.key);
    }
}

pub struct Invalidator {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    watch: Watch,
    lookups: Arc<Lookups>,
    mapped: Arc<MappedStores>,
    notifier: Notifier,
    /// What the library had mapped for writing when changes were last sent.
    writable_maps: Mutex<Vec<(u64, Range<u64>)>>,
    /// When the names that could not be invalidated will have expired. Held while changes are
    /// sent, so that a barrier also waits for those that another thread has taken.
    names_fresh_at: Mutex<Instant>,
    stopping: AtomicBool,
}

impl Invalidator {
    pub fn start(watch: Watch, lookups: Arc<Lookups>, mounted: &Mounted) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            watch,
            lookups,
            mapped: mounted.mapped_stores(),
            notifier: mounted.notifier().clone(),
            writable_maps: Mutex::default(),
            names_fresh_at: Mutex::new(Instant::now()),
            stopping: AtomicBool::new(false),
        });
        let background = Arc::clone(&shared);
        let thread = thread::Builder::new().name("pmfs-invalidate".into()).spawn(move || {
            while !background.stopping.load(Relaxed) {
                background.send_changes();
                thread::park_timeout(INTERVAL);
            }
        })?;
        Ok(Self { shared, thread: Some(thread) })
    }

    pub fn barrier(&self) -> io::Result<()> {
        // The kernel may have to ask for a file that the transaction holds.
        if pmfs_core::Transaction::is_running() {
            return Err(Errno(libc::EDEADLK).into());
        }
        let names_fresh_at = self.shared.send_changes();
        thread::sleep(names_fresh_at.saturating_duration_since(Instant::now()));
        Ok(())
    }

    pub fn stop(&mut self) {
        self.shared.stopping.store(true, Relaxed);
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}

impl Shared {
    /// A notification fails only if the kernel has nothing cached, or the mount is gone.
    fn send_changes(&self) -> Instant {
        let mut names_fresh_at = self.names_fresh_at.lock();
        for change in self.unlogged_changes().into_iter().chain(self.watch.pool.take_notices()) {
            if let Notice::Inode { ino, .. } = change {
                self.mapped.follow_library(INodeNo(ino));
            }
            let _ = match change {
                Notice::Name { dir, name } => {
                    let _ = self.notifier.inval_inode(INodeNo(dir), -1, 0);
                    self.notifier.inval_entry(INodeNo(dir), OsStr::from_bytes(&name))
                }
                Notice::Inode { ino, bytes } if bytes.is_empty() => {
                    self.notifier.inval_inode(INodeNo(ino), -1, 0)
                }
                Notice::Inode { ino, bytes } => {
                    let len = bytes.end.min(i64::MAX as u64) - bytes.start;
                    self.notifier.inval_inode(INodeNo(ino), bytes.start as i64, len as i64)
                }
                Notice::Overflow => {
                    // Before Linux 6.16, all names can be dropped only by waiting for them.
                    if self.notifier.inc_epoch().is_err() {
                        *names_fresh_at = Instant::now() + SHARED_TTL + TICK;
                    }
                    for ino in self.lookups.known() {
                        self.mapped.follow_library(INodeNo(ino));
                        let _ = self.notifier.inval_inode(INodeNo(ino), 0, 0);
                    }
                    Ok(())
                }
            };
        }
        *names_fresh_at
    }

    /// Stores through the library's maps leave no trace, so all that is mapped counts as changed,
    /// and once more after the map has gone.
    fn unlogged_changes(&self) -> Vec<Notice> {
        let mut maps = self.watch.pool.writable_maps();
        let earlier = std::mem::replace(&mut *self.writable_maps.lock(), maps.clone());
        maps.extend(earlier);
        maps.sort_by_key(|(ino, bytes)| (*ino, bytes.start, bytes.end));
        maps.dedup();
        maps.into_iter().map(|(ino, bytes)| Notice::Inode { ino, bytes }).collect()
    }
}
