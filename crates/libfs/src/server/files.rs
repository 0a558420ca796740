//! Serves the preloaded library. Its channels keep nothing: each call names an open file by its key.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::Pid;
use pmfs_core::{Node, Sharing};
use pmfs_link::fast::{Reply, Request};
use pmfs_link::stats::Outcome;
use pmfs_link::{Key, Plain};

use super::ledger::ticket;
use super::waiting::Line;
use super::{Guest, Peer, Server};

/// Nothing tells of an `exec`, so a channel is closed after this. Its client can open another.
const LONGEST_IDLE: Duration = Duration::from_secs(30);

/// A file that is open on a mount. A call that fails has changed nothing.
pub trait OpenFile: Send + Sync {
    /// Its inode.
    fn node(&self) -> Node;

    /// `flags` are those that the client says that the file has. Returns the count.
    fn read(&self, offset: u64, buffer: &mut [u8], flags: i32) -> Result<usize, Outcome>;

    /// Returns the offset after the bytes.
    fn write(&self, offset: u64, data: &[u8], flags: i32) -> Result<u64, Outcome>;

    /// `fsync`.
    fn sync(&self) -> Result<(), Outcome>;

    /// Gets ready for a map of the medium, and tells which kind it may have.
    fn prepare_map(&self) -> pmfs_core::Result<Sharing>;
}

pub(super) struct Attachment {
    pub file: Box<dyn OpenFile>,
    is_revoked: AtomicBool,
    _user_of_the_pool: Arc<()>,
}

impl Attachment {
    pub fn new(file: Box<dyn OpenFile>, user_of_the_pool: Arc<()>) -> Self {
        Self { file, is_revoked: false.into(), _user_of_the_pool: user_of_the_pool }
    }

    pub fn revoke(&self) {
        self.is_revoked.store(true, SeqCst);
    }
}

/// Serves one channel until it breaks, or its client has gone.
pub(super) fn serve(mut line: Line, server: &Weak<Server>, peer: Peer) {
    let vigil = |silence| {
        let has_exited = peer.pid != 0 && kill(Pid::from_raw(peer.pid), None) == Err(Errno::ESRCH);
        (!has_exited && silence < LONGEST_IDLE && server.strong_count() > 0)
            .then_some(Duration::MAX)
    };
    let mut latest = (Key::default(), Weak::new());
    while let Ok(received) = line.receive(vigil)
        && let Some(request) = Request::from_bytes(&line.head)
        && line.enter().is_ok()
    {
        let is_inquiry = request.operation == Request::INQUIRE;
        line.take_ticket(is_inquiry.then(|| ticket::of_message(request.offset)));
        if latest.0 != request.key {
            // The device number of a mount that has gone may be another's by now.
            let Some(server) = server.upgrade().filter(|server| !server.is_stopping.load(SeqCst))
            else {
                return;
            };
            latest = match server.guest(request.key) {
                Ok((_, Guest::File(attachment))) => (request.key, Arc::downgrade(&attachment)),
                _ => Default::default(),
            };
        }
        let attachment =
            latest.1.upgrade().filter(|attachment| !attachment.is_revoked.load(SeqCst));
        let done = match (attachment, received) {
            _ if is_inquiry => ticket::outcome().ok_or(Outcome::Failed),
            (Some(attachment), Ok(())) => answer(&*attachment.file, &request, &mut line),
            (Some(_), Err(_)) => Err(Outcome::NoChannel),
            (None, _) => Err(Outcome::Closed),
        };
        let filled = done.ok().filter(|_| request.operation == Request::READ).unwrap_or(0);
        // A read may be made twice, so a restart need not wait for its client to take the bytes.
        if filled > 0 {
            line.leave();
        }
        if line.send(Reply::from(done).as_bytes(), filled as usize, &[], vigil).is_err() {
            return;
        }
        line.leave();
    }
}

fn answer(file: &dyn OpenFile, request: &Request, line: &mut Line) -> Result<u64, Outcome> {
    let room = if request.operation == Request::READ { request.len.into() } else { 0 };
    let (_, input, output) = line.message(room).map_err(|_| Outcome::NoChannel)?;
    let (offset, flags) = (request.offset, request.flags as i32);
    match request.operation {
        Request::READ => file.read(offset, output, flags).map(|count| count as u64),
        Request::WRITE => file.write(offset, input, flags),
        Request::SYNC => file.sync().map(|()| 0),
        _ => Err(Outcome::Unusual),
    }
}
