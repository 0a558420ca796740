//! From an open file on a mount to a socket on which its server listens.

#![allow(unsafe_code)]

use core::ptr;

use crate::channel::{Channel, Side};
use crate::sys::{Errno, Fd, Plain, Result, c, plain, syscall};

/// "pmfs", and the version of all that this crate and the library exchange.
pub const PROTOCOL: u64 = u64::from_be_bytes(*b"pmfs\0\0\0\x02");
/// `_IOR('P', 0xf7, Invitation)`.
pub const INVITE: u32 = 2 << 30 | (size_of::<Invitation>() as u32) << 16 | 0x50f7;
/// The most descriptors in one message, and so the most devices in a pool that others map.
pub const MAX_FDS: usize = 32;
/// Longer than a server that is running takes for any step of a handshake.
const TIMEOUT_SECONDS: isize = 10;
/// How many servers in a row may go in the middle of one handshake.
const ATTEMPTS: u32 = 16;

/// A secret that stands for an open file, or for a connection.
pub type Key = [u64; 2];

plain! {
    /// Where a server listens, and what shows each side who the other is.
    pub struct Invitation {
        /// [`PROTOCOL`].
        pub protocol: u64,
        /// The name of its abstract socket.
        pub address: [u8; 32],
        /// The client says this.
        pub key: Key,
        /// The server answers this, which one that has merely taken its name cannot.
        pub proof: Key,
        /// The number of the file.
        pub ino: u64,
        /// [`Invitation::SEES_CLOSES`], [`Invitation::SYNC_IS_FREE`] and [`Invitation::IS_KEPT`].
        pub traits: u64,
    }
}

plain! {
    /// The first message on a socket.
    pub struct Hello {
        /// [`PROTOCOL`].
        pub protocol: u64,
        /// From the [`Invitation`].
        pub key: Key,
        /// A [`Purpose`].
        pub purpose: u32,
        /// The client's.
        pub umask: u32,
    }
}

plain! {
    /// The answer to a [`Hello`].
    pub struct Welcome {
        /// Zero, or why not.
        pub errno: u64,
        /// From the [`Invitation`].
        pub proof: Key,
        /// The key of a new session. For a channel, it starts with the number of the first message.
        pub key: Key,
    }
}

/// What a client opens a socket for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// A connection. The hello carries the directory, and the welcome another socket, for as long as
    /// which it lasts. A keeper holds that one open, and a server that dies before its welcome must
    /// be seen to hang up.
    Session = 1,
    /// A copy of a session, for a child process.
    Fork,
    /// A [`Channel`]. The welcome carries its memory.
    Channel,
    /// See [`crate::map`].
    Map,
}

impl Invitation {
    /// The key stops working before any `close` of the file returns, however that is made.
    pub const SEES_CLOSES: u64 = 1;
    /// The kernel answers `fsync` without asking the server.
    pub const SYNC_IS_FREE: u64 = 2;
    /// A server that goes may have a successor, which listens at the same address.
    pub const IS_KEPT: u64 = 4;

    /// Asks whoever serves `fd`. `EPROTO` if that is another version of pmfs.
    pub fn ask(fd: i32) -> Result<Invitation> {
        let mut invitation = Invitation::default();
        // SAFETY: on FUSE the kernel fills no more than the command says. Elsewhere it means nothing.
        unsafe { syscall!(SYS_ioctl, fd, INVITE, &raw mut invitation) }?;
        if invitation.protocol == PROTOCOL { Ok(invitation) } else { Err(Errno(c::EPROTO)) }
    }

    /// Opens a socket for a `purpose`, and sends `fds` with the hello. `ETIMEDOUT` if nobody answers.
    pub fn accept(&self, purpose: Purpose, umask: u32, fds: &[i32]) -> Result<Accepted> {
        let mut socket = Socket::connect(&self.address)?;
        let hello = Hello { protocol: PROTOCOL, key: self.key, purpose: purpose as u32, umask };
        // A server that refuses may have hung up already, and its reason is still there to read.
        _ = socket.send(hello.as_bytes(), fds);
        let (mut welcome, mut received) = (Welcome::default(), Fds::default());
        socket.receive(welcome.as_mut_bytes(), &mut received).map_err(|errno| match errno {
            Errno(c::EAGAIN) => Errno(c::ETIMEDOUT),
            other => other,
        })?;
        if welcome.errno != 0 {
            return Err(Errno(welcome.errno as i32));
        } else if welcome.proof != self.proof {
            return Err(Errno(c::EPROTO));
        }
        if matches!(purpose, Purpose::Session | Purpose::Fork) {
            socket = Socket(received.pop().ok_or(Errno(c::EPROTO))?);
        }
        Ok(Accepted { socket, key: welcome.key, received })
    }

    /// Has the server start a thread for a new channel. No descriptor stays open for it.
    pub fn open_channel(&self) -> Result<Channel> {
        let accepted = self.accept(Purpose::Channel, 0, &[])?;
        let memory = accepted.received.as_raw().first().ok_or(Errno(c::EPROTO))?;
        Channel::map(*memory, Side::Client, accepted.key[0])
    }
}

/// Makes a handshake again if its server goes meanwhile. A successor knows none of that one's
/// invitations, so `attempt` must ask for its own.
pub fn across_restarts<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    for _ in 1..ATTEMPTS {
        match attempt() {
            Err(Errno(c::ENOTCONN | c::ECONNRESET | c::EPIPE)) => {}
            outcome => return outcome,
        }
    }
    attempt()
}

/// A socket after its welcome.
#[derive(Debug)]
pub struct Accepted {
    /// The socket; or that of the session.
    pub socket: Socket,
    /// From the [`Welcome`].
    pub key: Key,
    received: Fds,
}

/// Open descriptors, which it closes.
#[derive(Debug, Default)]
pub struct Fds {
    all: [i32; MAX_FDS],
    count: usize,
}

impl Fds {
    /// Their numbers.
    pub fn as_raw(&self) -> &[i32] {
        &self.all[..self.count]
    }

    /// Takes over a descriptor, or closes it if there is no room.
    pub(crate) fn push(&mut self, fd: Fd) {
        if let Some(place) = self.all.get_mut(self.count) {
            *place = fd.0;
            self.count += 1;
            core::mem::forget(fd);
        }
    }

    fn pop(&mut self) -> Option<Fd> {
        self.count = self.count.checked_sub(1)?;
        Some(Fd(self.all[self.count]))
    }

    /// Hands each over to the caller.
    pub fn into_raw(mut self) -> impl Iterator<Item = i32> {
        self.all.into_iter().take(core::mem::take(&mut self.count))
    }
}

impl Drop for Fds {
    fn drop(&mut self) {
        self.as_raw().iter().for_each(|&fd| drop(Fd(fd)));
    }
}

/// The kernel's `user_msghdr`.
#[repr(C)]
struct Header {
    name: [usize; 2],
    vector: *const [usize; 2],
    vector_len: usize,
    control: *mut Rights,
    control_len: usize,
    flags: usize,
}

/// A `cmsghdr` with descriptors.
#[repr(C)]
struct Rights {
    len: usize,
    level: i32,
    kind: i32,
    fds: [i32; MAX_FDS],
}

const NO_RIGHTS: usize = core::mem::offset_of!(Rights, fds);

/// A stream socket that carries descriptors, and that waits only so long.
#[derive(Debug)]
pub struct Socket(Fd);

impl Socket {
    /// Takes over a connected socket.
    pub fn adopt(fd: i32) -> Result<Socket> {
        let (socket, timeout) = (Socket(Fd(fd)), [TIMEOUT_SECONDS, 0]);
        for option in [c::SO_RCVTIMEO, c::SO_SNDTIMEO] {
            let (value, len) = (&raw const timeout, size_of_val(&timeout));
            // SAFETY: the kernel only reads the timeout.
            unsafe { syscall!(SYS_setsockopt, fd, c::SOL_SOCKET, option, value, len) }?;
        }
        Ok(socket)
    }

    fn connect(name: &[u8; 32]) -> Result<Socket> {
        // SAFETY: it takes only numbers.
        let fd = unsafe { syscall!(SYS_socket, c::AF_UNIX, c::SOCK_STREAM | c::SOCK_CLOEXEC, 0) }?;
        let socket = Socket::adopt(fd as i32)?;
        let mut address = [0; 35];
        address[..2].copy_from_slice(&(c::AF_UNIX as u16).to_ne_bytes());
        address[3..].copy_from_slice(name);
        // SAFETY: the kernel only reads the address.
        retrying(|| unsafe { syscall!(SYS_connect, fd, address.as_ptr(), address.len()) })?;
        Ok(socket)
    }

    /// Its descriptor.
    pub fn as_raw(&self) -> i32 {
        self.0.0
    }

    /// Sends all of `bytes`, and up to [`MAX_FDS`] descriptors with them.
    pub fn send(&self, mut bytes: &[u8], mut fds: &[i32]) -> Result<()> {
        while !bytes.is_empty() {
            let len = NO_RIGHTS + size_of_val(fds);
            let (level, kind) = (c::SOL_SOCKET, c::SCM_RIGHTS);
            let mut rights = Rights { len, level, kind, fds: [0; MAX_FDS] };
            rights.fds.get_mut(..fds.len()).ok_or(Errno(c::EINVAL))?.copy_from_slice(fds);
            let vector = [bytes.as_ptr().expose_provenance(), bytes.len()];
            let header = header(&vector, &mut rights, if fds.is_empty() { 0 } else { len });
            // SAFETY: the kernel only reads what the header points to.
            let sent = retrying(|| unsafe {
                syscall!(SYS_sendmsg, self.as_raw(), &raw const header, c::MSG_NOSIGNAL)
            })?;
            (bytes, fds) = (&bytes[sent..], &[]);
        }
        Ok(())
    }

    /// Fills `bytes`, and adds any descriptors to `fds`. `ENOTCONN` if the other side hangs up.
    pub fn receive(&self, mut bytes: &mut [u8], fds: &mut Fds) -> Result<()> {
        while !bytes.is_empty() {
            let count = self.receive_some(bytes, fds, 0)?;
            bytes = &mut bytes[count..];
        }
        Ok(())
    }

    /// Returns when there is something to read, however long that takes.
    pub fn wait(&self) -> Result<()> {
        loop {
            match self.receive_some(&mut [0], &mut Fds::default(), c::MSG_PEEK) {
                Err(Errno(c::EAGAIN)) => {}
                outcome => return outcome.map(drop),
            }
        }
    }

    /// Whether the other side, which has nothing to say, is still there.
    pub fn is_open(&self) -> bool {
        let flags = c::MSG_PEEK | c::MSG_DONTWAIT;
        self.receive_some(&mut [0], &mut Fds::default(), flags) == Err(Errno(c::EAGAIN))
    }

    fn receive_some(&self, bytes: &mut [u8], fds: &mut Fds, flags: i32) -> Result<usize> {
        let mut rights = Rights { len: 0, level: 0, kind: 0, fds: [0; MAX_FDS] };
        let vector = [bytes.as_mut_ptr().expose_provenance(), bytes.len()];
        let mut header = header(&vector, &mut rights, size_of::<Rights>());
        // SAFETY: the kernel fills no more than the header has room for.
        let count = retrying(|| unsafe {
            syscall!(SYS_recvmsg, self.as_raw(), &raw mut header, flags | c::MSG_CMSG_CLOEXEC)
        })?;
        if (rights.level, rights.kind) == (c::SOL_SOCKET, c::SCM_RIGHTS) {
            let received = rights.fds.iter().take(rights.len.saturating_sub(NO_RIGHTS) / 4);
            received.for_each(|&fd| fds.push(Fd(fd)));
        }
        if count == 0 { Err(Errno(c::ENOTCONN)) } else { Ok(count) }
    }
}

fn header(vector: &[usize; 2], rights: &mut Rights, control_len: usize) -> Header {
    let (vector, control) = (ptr::from_ref(vector), ptr::from_mut(rights));
    Header { name: [0; 2], vector, vector_len: 1, control, control_len, flags: 0 }
}

fn retrying(mut call: impl FnMut() -> Result<usize>) -> Result<usize> {
    loop {
        match call() {
            Err(Errno(c::EINTR)) => {}
            outcome => return outcome,
        }
    }
}
