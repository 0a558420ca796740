//! The locks that the library's users take, and how a mount of the same pool honours them.
//!
//! Programs on a mount keep their locks in the kernel. So the mount takes a lock there for each one
//! that is taken here, and a new mount honours those that exist already.

mod claims;
mod flocks;

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use pmfs_core::{Errno, Files, Kind, Node, Pool, Result};

use crate::File;
use crate::calls::Release;
use crate::context::{Context, new_id};
use crate::file::Opened;
use crate::path::Paths;
use crate::route::Route;
use crate::server::ledger::{Row, ticket};
use crate::server::{Charge, Client};
use claims::{Claim, Claims};
use flocks::{Flock, Flocks};

/// A mount, as the library's locks see it.
pub trait KernelLocks: Send + Sync {
    /// Keeps SQLite on the mount away from a file. Returns false if it is there already. Calls nest.
    fn exclude(&self, ino: u64) -> bool;

    /// Undoes one successful [`exclude`](Self::exclude).
    fn admit(self: Arc<Self>, ino: u64);

    /// Takes a lock with flock(2), until the result is dropped; or fails with `WouldBlock`.
    fn flock(&self, id: u64, file: &Lockable, is_exclusive: bool) -> io::Result<Box<dyn Send>>;

    /// The lock that the server's predecessor took with this `id`, unless it gave that up.
    fn inherit_flock(&self, id: u64) -> Option<Box<dyn Send>>;
}

/// A file, as a mount finds it.
#[derive(Clone, Debug)]
pub struct Lockable {
    /// Its number.
    pub ino: u64,
    /// For a directory, its path from the root.
    pub path: Option<PathBuf>,
}

/// All the locks of one pool.
#[derive(Default)]
pub struct Locks {
    claims: Claims,
    flocks: Arc<Flocks>,
}

impl Locks {
    /// For a mount that serves nobody yet, and so refuses no claim.
    pub fn add_mount(&self, mount: &Arc<dyn KernelLocks>) {
        self.claims.add_mount(mount);
    }

    /// For a mount that has begun to serve; or, with `None`, that is about to stop.
    pub fn share_with(&self, mount: Option<Arc<dyn KernelLocks>>) {
        self.flocks.share_with(mount);
    }
}

enum Held {
    /// A forked child shares it.
    Flock(Arc<Flock>),
    Claim(#[expect(dead_code, reason = "it is only kept")] Arc<Claim>),
}

/// The kinds of lock, as the ledger has them.
const SHARED: u64 = 0;
const EXCLUSIVE: u64 = 1;
const CLAIM: u64 = 2;

/// The locks of one process, by their numbers. A row is erased before its lock is given up.
#[derive(Default)]
pub(crate) struct Holds(Mutex<HashMap<u64, (Option<Row>, Held)>>);

/// A client's lock has the number of the call that took it, so that it is found if that comes again.
fn new_number() -> u64 {
    ticket::call().unwrap_or_else(new_id)
}

fn write_down(client: &Client, number: u64, node: Node, kind: u64) -> Option<Row> {
    let values = [number, client.session, node.ino, node.generation, kind];
    client.ledger.map(|ledger| ledger.client_locks.add(&values))
}

impl Holds {
    pub fn has(&self, number: u64) -> bool {
        self.0.lock().contains_key(&number)
    }

    /// For the `child` of a fork.
    pub fn share_flocks(&self, parent: &Holds, child: &Client) {
        for (&number, (row, held)) in parent.0.lock().iter() {
            let Held::Flock(flock) = held else { continue };
            let row = row.as_ref().map(Row::values).and_then(|[_, _, ino, generation, kind]| {
                write_down(child, number, Node { ino, generation }, kind)
            });
            self.0.lock().insert(number, (row, Held::Flock(flock.clone())));
        }
    }

    pub fn release_all(&self) {
        let all = std::mem::take(&mut *self.0.lock());
        drop(all);
    }
}

impl Paths<'_, Pool> {
    pub fn lock(&self, file: Opened, is_exclusive: bool, waits: bool) -> Result<u64> {
        let (context, node) = (self.context, self.own(file)?);
        let lockable = self.lockable(node)?;
        let charge = self.charge_for_lock()?;
        let goes_on = || waits && context.client.as_ref().is_none_or(|client| client.may_wait());
        let (flocks, number) = (&context.locks.flocks, new_number());
        let flock = flocks.take(number, node, lockable, is_exclusive, goes_on, charge)?;
        let kind = if is_exclusive { EXCLUSIVE } else { SHARED };
        self.hold(number, node, kind, Held::Flock(Arc::new(flock)));
        Ok(number)
    }

    fn hold(&self, number: u64, node: Node, kind: u64, held: Held) {
        let client = self.context.client.as_ref();
        let row = client.and_then(|client| write_down(client, number, node, kind));
        self.context.holds.0.lock().insert(number, (row, held));
    }

    /// Takes over a lock from the server's predecessor. `flocks` has those that forks may share.
    pub fn inherit_hold(&self, row: Row, flocks: &mut HashMap<u64, Option<Arc<Flock>>>) {
        let [number, _, ino, generation, kind] = row.values();
        let (context, charge) = (self.context, self.charge_for_lock().unwrap_or(None));
        let held = if kind == CLAIM {
            context.locks.claims.claim(ino, context.id, charge).map(Held::Claim)
        } else {
            let node = Node { ino, generation };
            let inherit = || context.locks.flocks.inherit(number, node, kind == EXCLUSIVE, charge);
            let flock = flocks.entry(number).or_insert_with(|| inherit().map(Arc::new));
            flock.clone().map(Held::Flock)
        };
        context.holds.0.lock().extend(held.map(|held| (number, (Some(row), held))));
    }

    fn lockable(&self, node: Node) -> Result<Lockable> {
        let found = self.scope.stat(node)?;
        let whole = Context { root: Node::ROOT, client: None, ..self.context.clone() };
        let names = match found.kind {
            Kind::Directory if found.links > 0 => Some(whole.paths().names_down_to(node)?),
            _ => None,
        };
        let path = |names: Vec<Vec<u8>>| crate::path::from_bytes(names.join(&b'/'));
        Ok(Lockable { ino: node.ino, path: names.map(path) })
    }

    /// A thread of the mount holds each lock in the kernel.
    fn charge_for_lock(&self) -> Result<Option<Charge>> {
        let charge = self.context.client.as_ref().map(|client| client.charge_thread());
        charge.transpose().map_err(|_| Errno(libc::ENOLCK))
    }

    pub fn claim(&self, file: Opened) -> Result<Option<u64>> {
        let (context, node) = (self.context, self.own(file)?);
        if node.in_snapshot() || self.scope.is_read_only() {
            return Ok(None);
        }
        let claim = context.locks.claims.claim(node.ino, context.id, self.charge_for_lock()?);
        let number = new_number();
        self.hold(number, node, CLAIM, Held::Claim(claim.ok_or(Errno(libc::EAGAIN))?));
        Ok(Some(number))
    }

    pub fn release(&self, hold: u64, for_all: bool) -> Result<()> {
        // In a forked child, the lock is the parent's, and its threads are not there.
        if self.scope.is_inherited() {
            return Ok(());
        }
        let held = self.context.holds.0.lock().remove(&hold);
        if let (Some((_, Held::Flock(flock))), true) = (&held, for_all) {
            flock.release();
        }
        Ok(())
    }
}

/// A lock or a claim, wherever the pool is. Dropping it gives it up.
pub(crate) struct Hold {
    route: Arc<Route>,
    number: u64,
}

impl Hold {
    pub fn new(file: &File, number: u64) -> Hold {
        Hold { route: file.route().clone(), number }
    }

    pub fn release_for_all(self) -> Result<()> {
        self.route.call(Release { hold: self.number, for_all: true })
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        _ = self.route.call(Release { hold: self.number, for_all: false });
    }
}
