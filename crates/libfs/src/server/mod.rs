//! Serves a pool to other processes. A mount starts one of these, and invites its clients.
//!
//! Each socket gets a thread, which becomes whatever the client asks for: the keeper of a session,
//! the server of one channel, or the lender of one map. So a call may block without holding up any
//! other, and a transaction has a thread to itself, as the core requires.

mod again;
mod client;
mod files;
mod gate;
pub mod ledger;
pub(crate) mod limits;
mod maps;
mod precedence;
mod session;
mod succession;
mod waiting;

#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, IntoRawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{fmt, io, thread};

use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::socket::{Shutdown, getsockopt, shutdown, sockopt};
use parking_lot::{Mutex, RwLock};
use pmfs_core::{Errno, Node, Result};
use pmfs_link::channel::{self, Side};
use pmfs_link::handshake::{Fds, Hello, PROTOCOL, Welcome};
use pmfs_link::{Channel, Invitation, Key, Plain, Purpose, Socket};

use crate::Pmfs;
use crate::connection::{Connection, from_link};
use crate::context::Context;
pub use client::{Capability, Credentials};
pub(crate) use client::{Client, Rules};
use files::Attachment;
pub use files::OpenFile;
use gate::{Gate, Pass};
use ledger::{Ledger, Shelf};
pub(crate) use limits::Charge;
use limits::{Budget, Resource};
use precedence::Precedence;
use session::Session;

/// How long an invitation to a directory stands, and how many of them may.
const INVITATION_LASTS: Duration = Duration::from_secs(10);
const MAX_INVITATIONS: usize = 4096;
/// How long stopping waits for the calls that are under way.
const GRACE: Duration = Duration::from_secs(5);

/// It serves until it is stopped.
pub struct Server {
    context: Context,
    rules: Rules,
    spin: Duration,
    listener: UnixListener,
    address: [u8; 32],
    /// By their keys, and with their proofs.
    guests: RwLock<HashMap<Key, (Key, Guest)>>,
    invitations: Mutex<HashMap<Key, Invited>>,
    budget: Arc<Budget>,
    /// If it can have a successor.
    ledger: Option<&'static Ledger>,
    gate: Arc<Gate>,
    is_stopping: AtomicBool,
    /// Whatever may still use the pool has a clone.
    users: Arc<()>,
}

#[derive(Clone)]
enum Guest {
    Session(Arc<Session>),
    File(Arc<Attachment>),
}

struct Invited {
    proof: Key,
    root: Node,
    /// The device number of the mount that it was asked for on.
    mount: Option<u64>,
    credentials: Credentials,
    at: Instant,
}

/// The process at the other end of a socket.
#[derive(Clone, Copy)]
struct Peer {
    uid: u32,
    /// Zero if it lies outside this process's namespace.
    pid: i32,
}

fn secret() -> Result<Key> {
    let word = || getrandom::u64().map_err(|_| Errno(libc::EIO));
    Ok([word()?, word()?])
}

fn listen_anew() -> io::Result<UnixListener> {
    let unique = u128::from(secret()?[0]) << 32 | u128::from(std::process::id());
    UnixListener::bind_addr(&SocketAddr::from_abstract_name(format!("pmfs-{unique:027x}"))?)
}

impl Server {
    /// `spin` is how long a thread stays awake after a call.
    pub fn start(fs: &Pmfs, spin: Duration) -> io::Result<Arc<Server>> {
        Server::start_with(fs, spin, listen_anew()?, None)
    }

    fn start_with(
        fs: &Pmfs,
        spin: Duration,
        listener: UnixListener,
        ledger: Option<&'static Ledger>,
    ) -> io::Result<Arc<Server>> {
        let context = fs.context("serving")?.clone();
        let name = listener.local_addr()?;
        let address = name.as_abstract_name().unwrap_or_default().try_into();
        let gate = Arc::new(Gate::default());
        if ledger.is_some() {
            gate.close(Duration::ZERO);
        }
        let acceptor = listener.try_clone()?;
        let server = Arc::new(Server {
            rules: Rules::of(&context.pool),
            context,
            spin,
            listener,
            address: address.map_err(io::Error::other)?,
            guests: RwLock::default(),
            invitations: Mutex::default(),
            budget: Arc::default(),
            ledger,
            gate,
            is_stopping: false.into(),
            users: Arc::default(),
        });
        let (weak, gate) = (Arc::downgrade(&server), server.gate.clone());
        thread::Builder::new()
            .name("pmfs-listen".into())
            .spawn(move || listen(&acceptor, &gate, &weak))?;
        Ok(server)
    }

    /// Lets a process with these credentials connect once, with `root` as its root. It must show a
    /// descriptor of that directory on the device `mount`.
    pub fn invite(
        &self,
        root: Node,
        mount: Option<u64>,
        credentials: Credentials,
    ) -> Result<Invitation> {
        let invitation = self.new_invitation(root.ino)?;
        let mut invitations = self.invitations.lock();
        invitations.retain(|_, invited| invited.at.elapsed() < INVITATION_LASTS);
        let is_theirs =
            |invited: &&Invited| invited.credentials.identity.uid == credentials.identity.uid;
        if invitations.values().filter(is_theirs).count() >= MAX_INVITATIONS {
            return Err(Errno(libc::EAGAIN));
        }
        let invited =
            Invited { proof: invitation.proof, root, mount, credentials, at: Instant::now() };
        invitations.insert(invitation.key, invited);
        Ok(invitation)
    }

    /// Lets whoever has the key use an open file, until [`Server::revoke`].
    pub fn attach(&self, file: Box<dyn OpenFile>) -> Result<Invitation> {
        let invitation = self.new_invitation(file.node().ino)?;
        let attachment = Arc::new(Attachment::new(file, self.users.clone()));
        self.admit(invitation.key, invitation.proof, Guest::File(attachment))?;
        Ok(invitation)
    }

    /// No call that starts afterwards can use the key.
    pub fn revoke(&self, key: Key) {
        let guest = self.guests.write().remove(&key);
        guest.inspect(|(_, guest)| guest.end());
    }

    /// Connects without a mount, for tests.
    pub fn connect(&self, root: Node, credentials: Credentials) -> io::Result<Pmfs> {
        let invitation = self.invite(root, None, credentials)?;
        Ok(Pmfs::connected(Connection::accept(|| Ok(invitation), File::open("/proc/self")?)?))
    }

    /// Ends every connection, and waits a while for the calls that are under way.
    pub fn stop(&self) {
        self.is_stopping.store(true, SeqCst);
        _ = shutdown(self.listener.as_raw_fd(), Shutdown::Both);
        let guests = std::mem::take(&mut *self.guests.write());
        guests.into_values().for_each(|(_, guest)| guest.end());
        let start = Instant::now();
        while Arc::strong_count(&self.users) > 1 && start.elapsed() < GRACE {
            thread::sleep(Duration::from_micros(200));
        }
    }

    fn new_invitation(&self, ino: u64) -> Result<Invitation> {
        let (key, proof) = (secret()?, secret()?);
        let traits = self.ledger.map_or(0, |_| Invitation::IS_KEPT);
        Ok(Invitation { protocol: PROTOCOL, address: self.address, key, proof, ino, traits })
    }

    fn precedence(&self) -> Option<Precedence> {
        self.ledger.map(|ledger| Precedence(ledger.transaction))
    }

    fn admit(&self, key: Key, proof: Key, guest: Guest) -> Result<()> {
        let mut guests = self.guests.write();
        if self.is_stopping.load(SeqCst) {
            return Err(Errno(libc::ENOTCONN));
        }
        guests.insert(key, (proof, guest));
        Ok(())
    }

    fn guest(&self, key: Key) -> Result<(Key, Guest)> {
        self.guests.read().get(&key).cloned().ok_or(Errno(libc::ENOTCONN))
    }
}

impl Guest {
    fn end(&self) {
        match self {
            Guest::Session(session) => session.end(),
            Guest::File(attachment) => attachment.revoke(),
        }
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").finish_non_exhaustive()
    }
}

/// No thread keeps the server, and with it the pool, while it waits for a client.
fn listen(listener: &UnixListener, gate: &Gate, server: &Weak<Server>) {
    loop {
        gate.wait_until_open();
        let accepted = listener.accept();
        let Some(server) = server.upgrade().filter(|server| !server.is_stopping.load(SeqCst))
        else {
            return;
        };
        if let Err(error) = accepted.and_then(|(stream, _)| start_thread(&server, stream)) {
            log::warn!("cannot take a client: {error}");
            thread::sleep(Duration::from_millis(100));
        }
    }
}

fn start_thread(server: &Arc<Server>, stream: UnixStream) -> io::Result<()> {
    let peer = getsockopt(&stream, sockopt::PeerCredentials)?;
    let peer = Peer { uid: peer.uid(), pid: peer.pid() };
    let socket = Arc::new(Socket::adopt(stream.into_raw_fd()).map_err(from_link)?);
    let refuse = |socket: &Socket, errno: Errno| {
        _ = socket.send(Welcome { errno: errno.0 as u64, ..Welcome::default() }.as_bytes(), &[]);
    };
    let Ok(charge) = server.budget.charge(peer.uid, Resource::Threads, 1) else {
        refuse(&socket, Errno(libc::EAGAIN));
        return Ok(());
    };
    let pass = server.gate.pass();
    let server = Arc::downgrade(server);
    let serve = move || {
        match greet(&server, &socket, peer, pass) {
            Ok(work) => {
                drop(socket);
                work();
            }
            Err(errno) => refuse(&socket, errno),
        }
        drop(charge);
    };
    thread::Builder::new().name("pmfs-client".into()).spawn(serve).map(drop)
}

/// Reads the hello and answers it. Returns what the thread goes on to do.
fn greet(
    weak: &Weak<Server>,
    socket: &Arc<Socket>,
    peer: Peer,
    pass: Pass,
) -> Result<Box<dyn FnOnce()>> {
    let (hello, files) = receive::<Hello>(socket)?;
    pass.enter_or_hang_up()?;
    let server = weak.upgrade().ok_or(Errno(libc::ENOTCONN))?;
    let (weak, socket) = (weak.clone(), socket.clone());
    let welcome = |proof, key, fds: &[i32]| {
        socket.send(Welcome { errno: 0, proof, key }.as_bytes(), fds).map_err(from_link)
    };
    let is = |purpose: Purpose| hello.protocol == PROTOCOL && hello.purpose == purpose as u32;

    if is(Purpose::Session) || is(Purpose::Fork) {
        let (key, (ours, theirs)) = (secret()?, UnixStream::pair()?);
        let socket = Arc::new(Socket::adopt(ours.into_raw_fd()).map_err(from_link)?);
        let session = if is(Purpose::Session) {
            let invited = server.invitations.lock().remove(&hello.key);
            let invited = invited.ok_or(Errno(libc::ENOTCONN))?;
            let dir = files.first().ok_or(Errno(libc::EPROTO))?;
            Session::new(&server, invited.terms(key, dir, hello.umask)?, socket.clone())?
        } else {
            let (_, Guest::Session(parent)) = server.guest(hello.key)? else {
                return Err(Errno(libc::EPROTO));
            };
            parent.fork(&server, key, socket.clone())?
        };
        let proof = session.terms.proof;
        server.admit(key, proof, Guest::Session(Arc::new(session)))?;
        _ = welcome(proof, key, &[theirs.as_raw_fd()]);
        Ok(Box::new(move || watch_session(&weak, &socket, key)))
    } else if is(Purpose::Channel) {
        let (proof, guest) = server.guest(hello.key)?;
        let memory = sealed_memory()?;
        // A secret, so that no other client can ask after its calls.
        let [number, _] = secret()?;
        let channel = Channel::map(memory.as_raw_fd(), Side::Server, number).map_err(from_link)?;
        let keep = |ledger: &Ledger| ledger.keep(Shelf::Channels, number, &[], &[memory.as_fd()]);
        let kept = server.ledger.map(keep).transpose()?;
        welcome(proof, [number, 0], &[memory.as_raw_fd()])?;
        let line = waiting::Line::new(channel, kept, &server, peer);
        Ok(match guest {
            Guest::Session(session) => {
                let session = Arc::downgrade(&session);
                Box::new(move || session::serve(line, &session))
            }
            Guest::File(_) => Box::new(move || files::serve(line, &weak, peer)),
        })
    } else if is(Purpose::Map) {
        let (proof, _) = server.guest(hello.key)?;
        let paths = server.context.pool.device_paths()?;
        welcome(proof, Key::default(), &[])?;
        Ok(Box::new(move || _ = maps::lend(&weak, &socket, hello.key, &paths, peer)))
    } else {
        Err(Errno(libc::EPROTO))
    }
}

/// A session lasts for as long as its socket.
fn watch_session(server: &Weak<Server>, socket: &Socket, key: Key) {
    _ = socket.wait();
    if let Some(server) = server.upgrade() {
        let pass = server.gate.pass();
        while !pass.enter() {
            pass.gate.wait_until_open();
        }
        server.revoke(key);
    }
}

#[allow(unsafe_code)]
fn receive<T: Plain>(socket: &Socket) -> Result<(T, Vec<File>)> {
    let (mut value, mut fds) = (T::default(), Fds::default());
    socket.receive(value.as_mut_bytes(), &mut fds).map_err(from_link)?;
    // SAFETY: the descriptors have only just arrived, and nothing else owns them.
    Ok((value, fds.into_raw().map(|fd| unsafe { File::from_raw_fd(fd) }).collect()))
}

/// A client that could shrink it would have the server fault.
fn sealed_memory() -> io::Result<File> {
    let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
    let memory = File::from(memfd_create("pmfs-channel", flags)?);
    memory.set_len(channel::SIZE as u64)?;
    let seals = SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SEAL;
    fcntl(&memory, FcntlArg::F_ADD_SEALS(seals))?;
    Ok(memory)
}
