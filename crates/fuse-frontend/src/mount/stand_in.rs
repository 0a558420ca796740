//! A socket that stands in for the kernel under fuser's descriptor, to tell it what the kernel will not.

use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use fuser::{Config, Session, SessionACL};
use nix::errno::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};

use crate::adapter::{Adapter, Agreement, ROLL_CALL};

const FORGET: u32 = 2;
const INIT: u32 = 26;
const HEADER_LEN: usize = 40;

/// One end is for fuser, and the other for [`send`].
fn pair() -> io::Result<(OwnedFd, UnixStream)> {
    let (theirs, ours) =
        socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
    Ok((theirs, ours.into()))
}

fn send(mut socket: &UnixStream, opcode: u32, ino: u64, arguments: &[u32]) -> io::Result<()> {
    let len = (HEADER_LEN + size_of_val(arguments)) as u32;
    let mut request = [len, opcode].map(u32::to_ne_bytes).concat();
    request.extend([2, ino].map(u64::to_ne_bytes).concat());
    request.resize(HEADER_LEN, 0);
    request.extend(arguments.iter().flat_map(|word| word.to_ne_bytes()));
    socket.write_all(&request)
}

/// Has the number `place` lead to `file` from now on.
#[allow(unsafe_code)]
fn put(file: impl AsFd, place: RawFd) -> io::Result<()> {
    // SAFETY: the number stays open and its owner's, who only reads and writes it.
    Errno::result(unsafe { libc::dup3(file.as_fd().as_raw_fd(), place, libc::O_CLOEXEC) })?;
    Ok(())
}

/// A session on a connection that had its `INIT` long ago, although fuser waits for one.
pub fn reattach(
    adapter: Adapter,
    device: &OwnedFd,
    agreement: Agreement,
    threads: usize,
) -> io::Result<Session<Adapter>> {
    let (theirs, ours) = pair()?;
    let Agreement { protocol: [major, minor], capabilities } = agreement;
    let mut arguments = [0; 16];
    let (flags, more_flags) = (capabilities as u32, (capabilities >> 32) as u32);
    arguments[..5].copy_from_slice(&[major, minor, 0, flags, more_flags]);
    send(&ours, INIT, 0, &arguments)?;

    let mut config = Config::default();
    config.n_threads = Some(threads);
    // The kernel keeps other users out, so fuser need not.
    let session = Session::from_fd(adapter, theirs, SessionACL::All, config)?;
    put(device, session.as_fd().as_raw_fd())?;
    Ok(session)
}

/// Gives each of a session's threads a first request that is not the kernel's.
pub struct RollCall {
    socket: UnixStream,
    place: RawFd,
    device: OwnedFd,
}

impl RollCall {
    /// Comes before the session runs. Each thread must halt after one request.
    pub fn begin(session: &Session<Adapter>) -> io::Result<Self> {
        let (device, place) = (session.as_fd().try_clone_to_owned()?, session.as_fd().as_raw_fd());
        let (theirs, socket) = pair()?;
        put(theirs, place)?;
        Ok(Self { socket, place, device })
    }

    pub fn call(&self, threads: usize) -> io::Result<()> {
        (0..threads).try_for_each(|_| send(&self.socket, FORGET, ROLL_CALL.0, &[0, 0]))
    }

    /// Comes when they have all halted.
    pub fn end(self) -> io::Result<()> {
        put(self.device, self.place)
    }
}
