//! What a keeper and its servers say to each other. The server asks, and the keeper answers.
//!
//! A keeper may be years older than its server, so it never looks into what it keeps.

use std::ffi::OsString;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Raise it with any change to these messages, to the ledger, or to what lies in the vault.
const STATE_FORMAT: u32 = 1;
/// The kernel's limit for one message.
const MAX_FILES: usize = 253;

/// A server can follow only one of the same version. Its clients' protocol is part of that.
pub fn version() -> String {
    let clients = pmfs_link::handshake::PROTOCOL as u32;
    format!("{STATE_FORMAT}.{}.{clients}", pmfs_core::RECORD_FORMAT)
}

/// What was mounted, and how. The keeper says it first, unasked.
#[derive(Clone, Serialize, Deserialize)]
pub struct Order {
    pub source: OsString,
    pub mount_point: OsString,
    pub options: Vec<String>,
    pub is_sloppy: bool,
    pub create: Option<u64>,
    pub is_background: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Message {
    /// The server cannot start. A server of any version says it in this way.
    Failed(String),
    /// It has understood the order. When its turn has come, it gets a [`Turn`].
    Ready,
    /// With so many descriptors. The answer is whether the keeper had room for them.
    Put {
        place: Place,
        bytes: Vec<u8>,
        files: usize,
    },
    Remove {
        place: Place,
    },
    /// It is about to read the first request.
    Serving,
    /// Has the installed program started. The answer is why that is not ready, if it is not.
    FindSuccessor,
    DismissSuccessor,
    /// It has answered all that it has read, and has left the pool.
    HandedOver,
    /// The mount has gone, and the pool is closed; with whatever went wrong.
    Ended(Option<String>),
}

/// A shelf and a key.
pub type Place = (u8, u64);

#[derive(Serialize, Deserialize)]
pub struct Turn {
    /// How many have served before.
    pub restarts: u64,
    /// Whether the last of those went without a hand-over.
    pub has_crashed: bool,
    /// Why the restart that was asked for has not happened.
    pub failure: Option<String>,
    /// How many things the keeper has. A place and its bytes follow for each, with its descriptors.
    pub deposits: usize,
}

pub fn send(socket: &UnixStream, value: &impl Serialize, files: &[BorrowedFd]) -> io::Result<()> {
    let mut frame = postcard::to_extend(value, vec![0; 8]).map_err(io::Error::other)?;
    let len = frame.len() as u64 - 8;
    frame[..8].copy_from_slice(&len.to_le_bytes());

    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FILES))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !files.is_empty() && !control.push(SendAncillaryMessage::ScmRights(files)) {
        return Err(Errno::TOOMANYREFS.into());
    }
    let mut rest = &frame[..];
    while !rest.is_empty() {
        let parts = [IoSlice::new(rest)];
        rest =
            &rest[retry_on_intr(|| sendmsg(socket, &parts, &mut control, SendFlags::NOSIGNAL))?..];
        control.clear();
    }
    Ok(())
}

/// `wait` comes before each read, and may fail instead of letting that block.
pub fn receive<T: DeserializeOwned>(
    socket: &UnixStream,
    mut wait: impl FnMut() -> io::Result<()>,
) -> io::Result<(T, Vec<OwnedFd>)> {
    let mut files = Vec::new();
    let mut fill = |mut bytes: &mut [u8]| {
        while !bytes.is_empty() {
            wait()?;
            let count = receive_some(socket, bytes, &mut files)?;
            bytes = &mut bytes[count..];
        }
        io::Result::Ok(())
    };
    let mut len = [0; 8];
    fill(&mut len)?;
    let (len, mut bytes) = (u64::from_le_bytes(len) as usize, Vec::new());
    bytes.try_reserve_exact(len)?;
    bytes.resize(len, 0);
    fill(&mut bytes)?;
    Ok((postcard::from_bytes(&bytes).map_err(io::Error::other)?, files))
}

fn receive_some(
    socket: &UnixStream,
    bytes: &mut [u8],
    files: &mut Vec<OwnedFd>,
) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FILES))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let parts = &mut [IoSliceMut::new(bytes)];
    let received = retry_on_intr(|| recvmsg(socket, parts, &mut control, RecvFlags::CMSG_CLOEXEC))?;
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            files.extend(rights);
        }
    }
    if received.bytes == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(received.bytes) }
}
