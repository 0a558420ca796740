//! The sockets that keep this process's sessions alive, and what becomes of them in a `fork`.
//!
//! Just before a fork, the server copies each session with its open files. The child takes the copy,
//! so that either process can close a file, or die, and leave the other's alone.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use pmfs_core::{Errno, Result};
use pmfs_link::handshake::{Accepted, across_restarts};
use pmfs_link::{Invitation, Purpose, Socket};

use super::NOT_CONNECTED;

struct Link {
    invitation: Invitation,
    socket: Socket,
    /// The copy, during a fork.
    heir: Option<Accepted>,
    _dir: File,
}

type Links = MutexGuard<'static, BTreeMap<u64, Link>>;

/// The standard mutex keeps no state elsewhere, which a fork could leave locked.
static LINKS: Mutex<BTreeMap<u64, Link>> = Mutex::new(BTreeMap::new());
static FORKS: AtomicU64 = AtomicU64::new(0);

thread_local!(static FORKING: RefCell<Option<Links>> = const { RefCell::new(None) });

fn links() -> Links {
    LINKS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Differs between a process that has connected and its forked children.
#[inline]
pub(crate) fn forks() -> u64 {
    FORKS.load(Relaxed)
}

#[allow(unsafe_code)]
pub fn add(id: u64, invitation: Invitation, Accepted { socket, key, .. }: Accepted, dir: File) {
    static WATCH: Once = Once::new();
    // SAFETY: the handlers do not unwind, and in the child they only close descriptors and free.
    WATCH.call_once(|| unsafe {
        _ = libc::pthread_atfork(Some(prepare), Some(resume), Some(inherit))
    });
    let invitation = Invitation { key, ..invitation };
    links().insert(id, Link { invitation, socket, heir: None, _dir: dir });
}

pub fn remove(id: u64) {
    let link = links().remove(&id);
    drop(link);
}

/// Opens another socket for a session, with whichever server has that by then.
pub fn handshake<T>(id: u64, attempt: impl Fn(&Invitation) -> pmfs_link::Result<T>) -> Result<T> {
    let invitation = links().get(&id).map(|link| link.invitation).ok_or(NOT_CONNECTED)?;
    patiently(&invitation, || is_open(id), attempt).map_err(explain)
}

/// A successor may take any time to recover the pool.
fn patiently<T>(
    invitation: &Invitation,
    is_open: impl Fn() -> bool,
    attempt: impl Fn(&Invitation) -> pmfs_link::Result<T>,
) -> pmfs_link::Result<T> {
    let is_kept = invitation.traits & Invitation::IS_KEPT != 0;
    loop {
        match across_restarts(|| attempt(invitation)) {
            Err(pmfs_link::Errno(libc::ETIMEDOUT)) if is_kept && is_open() => {}
            outcome => return outcome,
        }
    }
}

pub fn is_open(id: u64) -> bool {
    links().get(&id).is_some_and(|link| link.socket.is_open())
}

/// For a failure to open another socket.
fn explain(errno: pmfs_link::Errno) -> Errno {
    match errno.0 {
        libc::ETIMEDOUT => Errno(libc::EAGAIN),
        libc::ECONNREFUSED | libc::ECONNRESET | libc::EPIPE => NOT_CONNECTED,
        other => Errno(other),
    }
}

extern "C" fn prepare() {
    let mut links = links();
    for link in links.values_mut() {
        let copy = |invitation: &Invitation| invitation.accept(Purpose::Fork, 0, &[]);
        link.heir = patiently(&link.invitation, || link.socket.is_open(), copy).ok();
    }
    _ = FORKING.try_with(|forking| forking.replace(Some(links)));
}

fn after_fork(act: impl FnOnce(&mut Links)) {
    _ = FORKING.try_with(|forking| forking.take().map(|mut links| act(&mut links)));
}

extern "C" fn resume() {
    after_fork(|links| links.values_mut().for_each(|link| link.heir = None));
}

extern "C" fn inherit() {
    FORKS.fetch_add(1, Relaxed);
    after_fork(|links| {
        links.retain(|_, link| {
            let Some(Accepted { socket, key, .. }) = link.heir.take() else { return false };
            link.socket = socket;
            link.invitation.key = key;
            true
        })
    });
}
