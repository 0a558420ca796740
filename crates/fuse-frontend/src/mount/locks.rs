//! Makes programs on the mount honour the library's locks, and its claims on databases.
//!
//! A claimed database is locked in the kernel, so that SQLite finds it busy and other programs can
//! still read it. Where there is no such lock, as on a read-only mount, the claim is granted only
//! while nobody has the file open, and opening it is refused.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::{process, thread};

use parking_lot::Mutex;
use pmfs::locks::{KernelLocks, Lockable};
use pmfs::server::ledger::{Kept, Ledger, Shelf};
use pmfs_core::{Errno, Result, Transaction};

use super::kernel_lock::{KernelLock, Kind, take_for_keeper};
use crate::adapter::{OpenGate, OwnMount};
use crate::view::Invalidator;

/// The adapter owns it, so it lasts for exactly as long as requests are served.
pub struct MountLocks {
    state: Mutex<State>,
    process: u32,
}

struct State {
    phase: Phase,
    claimed: HashMap<u64, Database>,
    /// How many times each inode is open for reading on the mount.
    readers: HashMap<u64, usize>,
    /// The predecessor's locks, until their holders are known.
    inherited: HashMap<(Shelf, u64), Kept>,
}

enum Phase {
    Starting,
    Serving(Link),
    Stopping,
}

/// The ways to the kernel's locks and caches.
#[derive(Clone)]
pub struct Link {
    pub mount: Arc<OwnMount>,
    pub invalidator: Arc<Invalidator>,
    pub ledger: Option<&'static Ledger>,
}

struct Database {
    claims: usize,
    lock: Option<Box<dyn Send>>,
}

impl MountLocks {
    pub fn new() -> Self {
        let (claimed, readers, inherited) = Default::default();
        let state = State { phase: Phase::Starting, claimed, readers, inherited };
        Self { state: Mutex::new(state), process: process::id() }
    }

    /// Locks the databases that were claimed before the mount was ready.
    pub fn serve(&self, link: Link) {
        let mut state = self.state.lock();
        let early: Vec<_> = state.claimed.keys().copied().collect();
        state.phase = Phase::Serving(link.clone());
        drop(state);
        for ino in early {
            if let Ok(lock) = link.lock_database(ino)
                && let Some(database) = self.state.lock().claimed.get_mut(&ino)
            {
                database.lock = Some(lock);
            }
        }
    }

    /// Offers the predecessor's locks while `find_holders` runs, and then gives the rest up.
    pub fn inherit(&self, ledger: &Ledger, find_holders: impl FnOnce()) {
        for shelf in [Shelf::Flocks, Shelf::Databases] {
            let keys = ledger.vault.inherit(shelf).into_iter().map(|deposit| deposit.key);
            let locks: Vec<_> = keys.map(|key| ((shelf, key), ledger.adopt(shelf, key))).collect();
            self.state.lock().inherited.extend(locks);
        }
        find_holders();
        self.state.lock().inherited.clear();
    }

    /// Gives up the locks, which would keep the mount alive, each once its file is closed.
    pub fn stop(&self) {
        let mut state = self.state.lock();
        state.phase = Phase::Stopping;
        state.unlock_unused_if_stopping();
    }

    fn end_claim(&self, ino: u64) {
        if let Entry::Occupied(mut database) = self.state.lock().claimed.entry(ino) {
            database.get_mut().claims -= 1;
            if database.get().claims == 0 {
                database.remove();
            }
        }
    }
}

impl State {
    fn link(&self) -> Option<Link> {
        if let Phase::Serving(link) = &self.phase { Some(link.clone()) } else { None }
    }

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
    fn lock(&self, key: (Shelf, u64), file: Lockable, kind: Kind) -> io::Result<Box<dyn Send>> {
        Ok(match self.ledger {
            Some(ledger) => {
                Box::new(take_for_keeper(&self.mount, &file, kind, (ledger, key.0, key.1))?)
            }
            None => Box::new(KernelLock::take(self.mount.clone(), file, kind)?),
        })
    }

    fn lock_database(&self, ino: u64) -> io::Result<Box<dyn Send>> {
        // Opening the file may need what the transaction holds.
        if Transaction::is_running() {
            return Err(Errno(libc::EDEADLK).into());
        }
        self.lock((Shelf::Databases, ino), Lockable { ino, path: None }, Kind::Database)
    }
}

impl KernelLocks for MountLocks {
    fn flock(&self, id: u64, file: &Lockable, is_exclusive: bool) -> io::Result<Box<dyn Send>> {
        let Some(link) = self.state.lock().link() else { return Ok(Box::new(())) };
        link.lock((Shelf::Flocks, id), file.clone(), Kind::Flock { is_exclusive })
    }

    fn inherit_flock(&self, id: u64) -> Option<Box<dyn Send>> {
        Some(Box::new(self.state.lock().inherited.remove(&(Shelf::Flocks, id))?))
    }

    fn exclude(&self, ino: u64) -> bool {
        if self.process != process::id() {
            return false;
        }
        let mut state = self.state.lock();
        if let Some(database) = state.claimed.get_mut(&ino) {
            database.claims += 1;
            return true;
        }
        let mut lock = None;
        if let Some(kept) = state.inherited.remove(&(Shelf::Databases, ino)) {
            lock = Some(Box::new(kept) as _);
        } else if let Some(link) = state.link() {
            drop(state);
            match link.lock_database(ino) {
                Ok(taken) => lock = Some(taken),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return false,
                Err(error) => log::debug!("cannot lock inode {ino} on the mount: {error}"),
            }
            state = self.state.lock();
        }
        if lock.is_none() && state.readers.contains_key(&ino) {
            return false;
        }
        let new = Database { claims: 0, lock };
        state.claimed.entry(ino).or_insert(new).claims += 1;
        state.unlock_unused_if_stopping();
        true
    }

    fn admit(self: Arc<Self>, ino: u64) {
        // A forked child has none of the threads, and the claim is its parent's.
        if self.process != process::id() {
            return;
        }
        let link = self.state.lock().link().filter(|_| Transaction::is_running());
        let Some(link) = link else { return self.end_claim(ino) };
        // The kernel has not been told of this thread's changes yet. Another can wait for that.
        let spawned = thread::Builder::new().name("pmfs-db-unlock".into()).spawn(move || {
            link.invalidator.deliver_all();
            self.end_claim(ino);
        });
        if let Err(error) = spawned {
            log::warn!("the database with inode {ino} stays locked on the mount: {error}");
        }
    }
}

impl OpenGate for MountLocks {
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

/// SQLite never opens a file so, and its [`KernelLock`] always does.
fn is_write_only(flags: i32) -> bool {
    flags & libc::O_ACCMODE == libc::O_WRONLY
}
