//! How a server's clients pass to its successor.
//!
//! The vault has the listener and each session's socket, so a client sees neither close. Its channels
//! do close, and it then opens new ones and sends its calls again.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::fd::{AsFd, AsRawFd, IntoRawFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use pmfs_core::{Identity, Node};
use pmfs_link::{Channel, Key, Socket};
use serde::{Deserialize, Serialize};

use super::client::FileRow;
use super::ledger::{Deposit, Ledger, Row, Shelf, Vault};
use super::limits::Resource;
use super::session::Session;
use super::{Credentials, Guest, Server, listen_anew};
use crate::Pmfs;
use crate::connection::from_link;

/// All that makes a session, but its open files and its locks.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Terms {
    pub key: Key,
    pub proof: Key,
    pub root: Node,
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    pub capabilities: u64,
    pub umask: u32,
    /// It came by a read-only mount.
    pub is_read_only: bool,
}

impl Terms {
    /// What its rows in the ledger know it by.
    pub fn id(&self) -> u64 {
        self.key[0]
    }

    pub fn credentials(&self) -> Credentials {
        let identity = Identity { uid: self.uid, gid: self.gid, groups: self.groups.clone() };
        Credentials { identity, capabilities: self.capabilities }
    }
}

pub(super) struct SavedSession {
    terms: Terms,
    socket: Socket,
}

pub(super) fn saved_sessions(vault: &dyn Vault) -> io::Result<Vec<SavedSession>> {
    let read = |deposit: Deposit| {
        let terms = postcard::from_bytes(&deposit.bytes).map_err(io::Error::other)?;
        let socket = Socket::adopt(only_file(deposit)?.into_raw_fd()).map_err(from_link)?;
        Ok(SavedSession { terms, socket })
    };
    vault.inherit(Shelf::Sessions).into_iter().map(read).collect()
}

fn only_file(mut deposit: Deposit) -> io::Result<OwnedFd> {
    deposit.files.pop().ok_or_else(|| io::Error::other("the keeper has lost a descriptor"))
}

pub(super) fn pinned_inodes(ledger: &Ledger) -> HashSet<u64> {
    let mut inodes = HashSet::from_iter(ledger.client_files.inherited_column(FileRow::INODE));
    inodes.extend(ledger.sessions.lock().iter().map(|saved| saved.terms.root.ino));
    inodes
}

/// The rows of both tables have their session second.
fn by_session(rows: impl IntoIterator<Item = Row>) -> HashMap<u64, Vec<Row>> {
    let mut sorted = HashMap::<_, Vec<_>>::new();
    rows.into_iter().for_each(|row| sorted.entry(row.get(1)).or_default().push(row));
    sorted
}

impl Server {
    /// A server that can have a successor, and that may be one. It answers nobody until it resumes.
    pub fn start_kept(
        fs: &Pmfs,
        spin: Duration,
        ledger: &'static Ledger,
    ) -> io::Result<Arc<Server>> {
        let listener = match ledger.vault.inherit(Shelf::Listener).pop() {
            Some(deposit) => UnixListener::from(only_file(deposit)?),
            None => {
                let listener = listen_anew()?;
                ledger.vault.put(Shelf::Listener, 0, &[], &[listener.as_fd()])?;
                listener
            }
        };
        Server::start_with(fs, spin, listener, Some(ledger))
    }

    /// Takes over the predecessor's sessions, and pins their files.
    pub fn inherit_sessions(&self) {
        let Some(ledger) = self.ledger else { return };
        let closed = ledger.tickets.notes_of_clients();
        let open = ledger.client_files.inherit().into_iter();
        let mut files = by_session(open.filter(|row| !closed.contains(&row.get(FileRow::ID))));
        for SavedSession { terms, socket } in std::mem::take(&mut *ledger.sessions.lock()) {
            let (key, proof) = (terms.key, terms.proof);
            let rows = files.remove(&terms.id()).unwrap_or_default();
            let session = Session::inherit(self, ledger, terms, Arc::new(socket), rows);
            self.guests.write().insert(key, (proof, Guest::Session(Arc::new(session))));
        }
    }

    /// Takes over their locks, which may need the mount, and starts to watch their sockets.
    pub fn inherit_locks(self: &Arc<Self>) {
        let Some(ledger) = self.ledger else { return };
        let as_session = |(_, guest): &(Key, Guest)| match guest {
            Guest::Session(session) => Some(session.clone()),
            Guest::File(_) => None,
        };
        let sessions: Vec<_> = self.guests.read().values().filter_map(as_session).collect();
        let (mut locks, mut flocks) = (by_session(ledger.client_locks.inherit()), HashMap::new());
        for session in sessions {
            for row in locks.remove(&session.terms.id()).unwrap_or_default() {
                session.context.paths().inherit_hold(row, &mut flocks);
            }
            let (key, socket) = (session.terms.key, session.socket.clone());
            let charge = self.budget.charge(session.terms.uid, Resource::Threads, 1);
            let server = Arc::downgrade(self);
            let watch = move || {
                super::watch_session(&server, &socket, key);
                drop(charge);
            };
            if let Err(error) = thread::Builder::new().name("pmfs-client".into()).spawn(watch) {
                log::warn!("cannot take a client over: {error}");
                self.revoke(key);
            }
        }
    }

    /// Lets the calls that are under way finish, and has later ones sent again. Tells whether they
    /// did so in time.
    pub fn halt(&self, patience: Duration) -> bool {
        self.gate.close(patience)
    }

    /// Answers new calls.
    pub fn resume(&self) {
        if let (Some(ledger), Some(precedence)) = (self.ledger, self.precedence()) {
            precedence.inherit(&ledger.tickets);
        }
        self.gate.open();
    }

    /// Has the calls that were cut off sent again. It must follow each [`Server::resume`].
    pub fn recall_clients(&self) {
        let (Some(ledger), Some(precedence)) = (self.ledger, self.precedence()) else { return };
        let channels = ledger.vault.inherit(Shelf::Channels);
        for memory in channels.iter().flat_map(|channel| &channel.files) {
            if let Err(errno) = Channel::close_for_server(memory.as_raw_fd()) {
                log::warn!("cannot tell a client of the restart: {}", from_link(errno));
            }
        }
        channels.iter().for_each(|channel| ledger.vault.remove(Shelf::Channels, channel.key));
        precedence.expire();
    }
}
