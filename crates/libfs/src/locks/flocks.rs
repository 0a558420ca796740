//! Locks on whole files, with the rules of flock(2).

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use pmfs_core::{Errno, Node, Result, Transaction};

use super::{KernelLocks, Lockable};
use crate::server::Charge;

/// Nothing tells when a program on the mount lets go, so a waiter asks again: soon at first.
const PAUSES: [Duration; 2] = [Duration::from_millis(1), Duration::from_millis(50)];
const WOULD_BLOCK: Errno = Errno(libc::EWOULDBLOCK);

#[derive(Default)]
pub struct Flocks {
    state: Mutex<State>,
    released: Condvar,
}

#[derive(Default)]
struct State {
    holders: HashMap<Node, Vec<Holder>>,
    mount: Option<Arc<dyn KernelLocks>>,
    /// Rises when `mount` changes.
    mounts: u64,
}

struct Holder {
    id: u64,
    file: Lockable,
    is_exclusive: bool,
    in_kernel: Option<Box<dyn Send>>,
}

/// One lock, which is given up on drop.
pub struct Flock {
    table: Arc<Flocks>,
    node: Node,
    id: u64,
    _charge: Option<Charge>,
}

impl State {
    fn excludes(&self, node: Node, is_exclusive: bool) -> bool {
        self.holders.get(&node).is_some_and(|holders| is_exclusive || holders[0].is_exclusive)
    }
}

impl Flocks {
    /// It tries again for as long as `goes_on` says so. No other lock has this `id`.
    pub fn take(
        self: &Arc<Self>,
        id: u64,
        node: Node,
        file: Lockable,
        is_exclusive: bool,
        goes_on: impl Fn() -> bool,
        charge: Option<Charge>,
    ) -> Result<Flock> {
        let (mut state, mut pause) = (self.state.lock(), PAUSES[0]);
        let in_kernel = loop {
            match try_take(&mut state, id, node, &file, is_exclusive) {
                Err(WOULD_BLOCK) if goes_on() => _ = self.released.wait_for(&mut state, pause),
                taken => break taken?,
            }
            pause = (pause * 2).min(PAUSES[1]);
        };
        state.holders.entry(node).or_default().push(Holder { id, file, is_exclusive, in_kernel });
        Ok(Flock { table: self.clone(), node, id, _charge: charge })
    }

    /// A lock of the server's predecessor, if the kernel still has it.
    pub fn inherit(
        self: &Arc<Self>,
        id: u64,
        node: Node,
        is_exclusive: bool,
        charge: Option<Charge>,
    ) -> Option<Flock> {
        let mut state = self.state.lock();
        let in_kernel = Some(state.mount.as_ref()?.inherit_flock(id)?);
        let file = Lockable { ino: node.ino, path: None };
        state.holders.entry(node).or_default().push(Holder { id, file, is_exclusive, in_kernel });
        Some(Flock { table: self.clone(), node, id, _charge: charge })
    }

    pub fn share_with(&self, mount: Option<Arc<dyn KernelLocks>>) {
        let state = &mut *self.state.lock();
        for holder in state.holders.values_mut().flatten() {
            let Holder { id, file, is_exclusive, .. } = holder;
            let taken = mount.as_ref().map(|mount| mount.flock(*id, file, *is_exclusive));
            holder.in_kernel = taken.transpose().unwrap_or_else(|error| {
                log::warn!(
                    "the lock on inode {} does not hold on the mount: {error}",
                    holder.file.ino
                );
                None
            });
        }
        state.mount = mount;
        state.mounts += 1;
    }
}

/// Returns the lock in the kernel, if there is a mount.
fn try_take(
    state: &mut MutexGuard<'_, State>,
    id: u64,
    node: Node,
    file: &Lockable,
    is_exclusive: bool,
) -> Result<Option<Box<dyn Send>>> {
    while !state.excludes(node, is_exclusive) {
        let (Some(mount), mounts) = (state.mount.clone(), state.mounts) else { return Ok(None) };
        // Opening the file on the mount may need what the transaction holds.
        if Transaction::is_running() {
            return Err(Errno(libc::EDEADLK));
        }
        match MutexGuard::unlocked(state, || mount.flock(id, file, is_exclusive)) {
            _ if state.mounts != mounts => {}
            Ok(_) if state.excludes(node, is_exclusive) => {}
            Ok(in_kernel) => return Ok(Some(in_kernel)),
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => break,
            Err(error) => {
                log::warn!("cannot lock inode {} on the mount: {error}", file.ino);
                return Err(Errno(libc::ENOLCK));
            }
        }
    }
    Err(WOULD_BLOCK)
}

impl Flock {
    pub fn release(&self) {
        let mut state = self.table.state.lock();
        if let Some(holders) = state.holders.get_mut(&self.node) {
            holders.retain(|holder| holder.id != self.id);
            if holders.is_empty() {
                state.holders.remove(&self.node);
            }
        }
        self.table.released.notify_all();
    }
}

impl Drop for Flock {
    fn drop(&mut self) {
        self.release();
    }
}
