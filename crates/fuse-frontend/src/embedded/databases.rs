//! Keeps SQLite on the mount away from the databases that the library's VFS has claimed.
//!
//! A claimed database is locked in the kernel, so that SQLite finds it busy and other programs can
//! still read it. Where there is no such lock, as on a read-only mount, the claim is granted only
//! while nobody has the file open, and opening it is refused.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::{fmt, mem, process, thread};

use parking_lot::{Mutex, RwLock};
use pmfs::claims::DatabaseGuard;
use pmfs_core::{Errno, Result};

use super::invalidator::Invalidator;
use super::kernel_lock::KernelLock;
use crate::adapter::OpenGate;

/// The adapter owns it, so it lasts for exactly as long as requests are served.
pub struct Databases {
    state: Mutex<State>,
    process: u32,
}

struct State {
    phase: Phase,
    claimed: HashMap<u64, Database>,
    /// How many times each inode is open for reading on the mount.
    readers: HashMap<u64, usize>,
}

enum Phase {
    /// The claims that end now are listed, since the kernel's caches cannot be dropped yet.
    Starting(Vec<u64>),
    Serving(Link),
    /// No claim ends any more, since the kernel's caches will not be dropped again.
    Stopping,
}

/// The ways to the kernel's locks and caches.
#[derive(Clone)]
pub struct Link {
    pub root: PathBuf,
    pub device: Option<u64>,
    pub invalidator: Weak<RwLock<Invalidator>>,
}

struct Database {
    path: PathBuf,
    claims: usize,
    lock: Option<KernelLock>,
}

impl Databases {
    pub fn new() -> Self {
        let state = State {
            phase: Phase::Starting(Vec::new()),
            claimed: HashMap::new(),
            readers: HashMap::new(),
        };
        Self { state: Mutex::new(state), process: process::id() }
    }

    /// Locks the databases that were claimed before the mount was ready.
    pub fn serve(self: Arc<Self>, link: Link) {
        let mut state = self.state.lock();
        let early: Vec<_> = state.claimed.iter().map(|(ino, db)| (*ino, db.path.clone())).collect();
        let before = mem::replace(&mut state.phase, Phase::Serving(link.clone()));
        drop(state);
        for (ino, path) in early {
            if let Ok(lock) = link.lock(ino, &path)
                && let Some(database) = self.state.lock().claimed.get_mut(&ino)
            {
                database.lock = Some(lock);
            }
        }
        if let Phase::Starting(ended) = before {
            ended.into_iter().for_each(|ino| Arc::clone(&self).admit(ino));
        }
    }

    /// Gives up the locks, which would keep the mount alive, each once its file is closed.
    pub fn stop(&self) {
        let mut state = self.state.lock();
        state.phase = Phase::Stopping;
        state.unlock_unused_if_stopping();
    }

    fn end_claim(&self, ino: u64) {
        let mut state = self.state.lock();
        if let Phase::Serving(_) = state.phase
            && let Entry::Occupied(mut database) = state.claimed.entry(ino)
        {
            database.get_mut().claims -= 1;
            if database.get().claims == 0 {
                database.remove();
            }
        }
    }
}

impl State {
    fn unlock_unused_if_stopping(&mut self) {
        let Phase::Stopping = self.phase else { return };
        for (ino, database) in &mut self.claimed {
            if !self.readers.contains_key(ino) {
                database.lock = None;
            }
        }
    }
}

impl Link {
    /// Fails inside a transaction, where the mount must not be used.
    fn barrier(&self) -> io::Result<()> {
        self.invalidator.upgrade().map_or(Ok(()), |invalidator| invalidator.read().barrier())
    }

    fn lock(&self, ino: u64, path: &Path) -> io::Result<KernelLock> {
        let device = self.device.ok_or(ErrorKind::NotFound)?;
        // The kernel may remember that a new database was not there.
        self.barrier()?;
        KernelLock::take(self.root.join(path.strip_prefix("/").unwrap_or(path)), device, ino)
    }
}

impl DatabaseGuard for Databases {
    fn exclude(&self, ino: u64, path: &Path) -> bool {
        if self.process != process::id() {
            return false;
        }
        let mut state = self.state.lock();
        if let Some(database) = state.claimed.get_mut(&ino) {
            database.claims += 1;
            return true;
        }
        let mut lock = None;
        if let Phase::Serving(link) = &state.phase {
            let link = link.clone();
            drop(state);
            match link.lock(ino, path) {
                Ok(taken) => lock = Some(taken),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return false,
                Err(error) => log::debug!("cannot lock {path:?} on the mount: {error}"),
            }
            state = self.state.lock();
        }
        if lock.is_none() && state.readers.contains_key(&ino) {
            return false;
        }
        let new = Database { path: path.to_owned(), claims: 0, lock };
        state.claimed.entry(ino).or_insert(new).claims += 1;
        state.unlock_unused_if_stopping();
        true
    }

    fn admit(self: Arc<Self>, ino: u64) {
        // A forked child has none of the threads, and the claim is its parent's.
        if self.process != process::id() {
            return;
        }
        let link = match &mut self.state.lock().phase {
            Phase::Starting(ended) => return ended.push(ino),
            Phase::Serving(link) => link.clone(),
            Phase::Stopping => return,
        };
        if link.barrier().is_ok() {
            return self.end_claim(ino);
        }
        // This thread is in a transaction. Another can wait for that to end.
        let later = thread::Builder::new().name("pmfs-db-unlock".into());
        let spawned = later.spawn(move || link.barrier().map(|()| self.end_claim(ino)));
        if let Err(error) = spawned {
            log::warn!("the database with inode {ino} stays locked on the mount: {error}");
        }
    }
}

impl OpenGate for Databases {
    fn open(&self, ino: u64, flags: i32) -> Result<()> {
        if is_write_only(flags) {
            return Ok(());
        }
        let mut state = self.state.lock();
        if state.claimed.get(&ino).is_some_and(|database| database.lock.is_none()) {
            return Err(Errno(libc::EBUSY));
        }
        *state.readers.entry(ino).or_default() += 1;
        Ok(())
    }

    fn release(&self, ino: u64, flags: i32) {
        if is_write_only(flags) {
            return;
        }
        let mut state = self.state.lock();
        if let Entry::Occupied(mut readers) = state.readers.entry(ino) {
            *readers.get_mut() -= 1;
            if *readers.get() == 0 {
                readers.remove();
            }
        }
        state.unlock_unused_if_stopping();
    }
}

/// SQLite never opens a file so, and a [`KernelLock`] always does.
fn is_write_only(flags: i32) -> bool {
    flags & libc::O_ACCMODE == libc::O_WRONLY
}

impl fmt::Debug for Databases {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Databases").finish_non_exhaustive()
    }
}
