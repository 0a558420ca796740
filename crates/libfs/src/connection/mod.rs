//! The client's end of a connection. Each thread has a channel of its own.

mod line;
mod links;
mod map;
mod script;

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io;
use std::marker::PhantomData;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nix::sys::statfs::{FUSE_SUPER_MAGIC, fstatfs};
use pmfs_core::{Errno, Escaped, Result};
use pmfs_link::handshake::across_restarts;
use pmfs_link::{Invitation, Purpose};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::calls::{self, Bulk, Call};
use crate::context::{User, new_id};
use crate::file::Opened;
use crate::path::bytes;
use crate::server::limits::MAX_BODY;
use line::Line;
pub(crate) use links::forks;
pub(crate) use map::RemoteMap;

const NOT_CONNECTED: Errno = Errno(libc::ENOTCONN);

/// What the head of a message starts with. The answer is a `Result`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Request {
    /// The call follows.
    Call {
        start: Option<Opened>,
        /// Whether it is a step of the channel's transaction.
        is_step: bool,
        /// How long its output may be.
        room: u64,
    },
    Begin {
        may_wait: bool,
    },
    /// Tells whether it did, and did not have to yield.
    Commit,
    /// Tells whether it had not yielded.
    Abort,
    /// The next request was sent before, in the message with this number, and got no answer. Tells
    /// whether it took effect.
    Repeat {
        number: u64,
    },
    /// Begins a transaction again that a restart has cut off. A `Repeat` follows its earlier steps.
    Resume {
        may_wait: bool,
    },
}

pub(crate) struct Connection {
    pub id: u64,
    is_closed: AtomicBool,
    /// As it was at first.
    info: Option<pmfs_core::Info>,
    has_nothing_to_sync: bool,
    /// Whether its server may have a successor.
    is_kept: bool,
}

thread_local! {
    static LINES: RefCell<Vec<Line>> = const { RefCell::new(Vec::new()) };
    static TRANSACTIONS: Cell<u32> = const { Cell::new(0) };
}

fn has_transaction() -> bool {
    TRANSACTIONS.get() > 0
}

pub(crate) fn from_link(errno: pmfs_link::Errno) -> Errno {
    Errno(errno.0)
}

impl Connection {
    pub fn to_mount(path: &Path) -> io::Result<Connection> {
        let refusal = |kind, why: &dyn std::fmt::Display| {
            io::Error::new(kind, format!("cannot connect to {}: {why}", Escaped(bytes(path))))
        };
        let explain = |error: io::Error| match error.raw_os_error() {
            Some(libc::ENOTTY | libc::ENOSYS) => refusal(
                io::ErrorKind::InvalidInput,
                &"it is not on a pmfs mount, or that is served by an older version; \
                  \"findmnt -t fuse.pmfs\" lists the mounts",
            ),
            Some(libc::EPROTO) => refusal(
                io::ErrorKind::Unsupported,
                &"the mount is served by another version of pmfs; mount it again",
            ),
            Some(libc::ECONNREFUSED) => {
                refusal(error.kind(), &"its server is in another network namespace")
            }
            Some(libc::EAGAIN | libc::ETIMEDOUT) => refusal(
                io::ErrorKind::WouldBlock,
                &"its server is stopped, or has all the clients that it takes",
            ),
            Some(libc::ESRCH) => refusal(
                io::ErrorKind::PermissionDenied,
                &"its server cannot see this process in /proc, and so cannot learn its groups",
            ),
            _ => refusal(error.kind(), &error),
        };
        let connect = || {
            let dir = File::options().read(true).custom_flags(libc::O_DIRECTORY).open(path)?;
            if fstatfs(&dir)?.filesystem_type() != FUSE_SUPER_MAGIC {
                return Err(Errno(libc::ENOTTY).into());
            }
            let fd = dir.as_raw_fd();
            Ok(Connection::accept(|| Invitation::ask(fd), dir)?)
        };
        connect().map_err(explain)
    }

    /// `dir` shows the server whether the mount is read-only, and keeps that in use.
    pub fn accept(
        ask: impl Fn() -> pmfs_link::Result<Invitation>,
        dir: File,
    ) -> Result<Connection> {
        let umask = User::of_process().umask;
        let accepted = across_restarts(|| {
            let invitation = ask()?;
            Ok((invitation, invitation.accept(Purpose::Session, umask, &[dir.as_raw_fd()])?))
        });
        let (invitation, accepted) = accepted.map_err(from_link)?;
        let id = new_id();
        links::add(id, invitation, accepted, dir);
        let mut connection = Connection {
            id,
            is_closed: false.into(),
            info: None,
            has_nothing_to_sync: false,
            is_kept: invitation.traits & Invitation::IS_KEPT != 0,
        };
        let (info, _) = connection.call(None, false, calls::Info {}, &mut Bulk::default())?;
        connection.has_nothing_to_sync = info.buffer_size.is_none() && !info.needs_sync_all();
        connection.info = Some(info);
        Ok(connection)
    }

    pub fn close(&self) {
        self.is_closed.store(true, Relaxed);
        _ = LINES.try_with(|lines| lines.borrow_mut().retain(|line| line.connection != self.id));
        links::remove(self.id);
    }

    #[inline]
    pub fn has_nothing_to_sync(&self) -> bool {
        self.has_nothing_to_sync && !self.is_closed.load(Relaxed)
    }

    pub fn info(&self) -> (pmfs_core::Info, Option<u64>) {
        self.call(None, false, calls::Info {}, &mut Bulk::default()).unwrap_or_else(|errno| {
            let first = self.info.clone().expect("a connection begins by asking for it");
            let read_only_reason = Some(format!("its server cannot be reached: {errno}"));
            (pmfs_core::Info { read_only: true, read_only_reason, ..first }, None)
        })
    }

    #[inline(never)]
    pub fn call<C: Call>(
        &self,
        start: Option<Opened>,
        is_step: bool,
        call: C,
        bulk: &mut Bulk<'_>,
    ) -> Result<C::Answer> {
        let room = bulk.output.len() as u64;
        if room.max(bulk.input.len() as u64) > MAX_BODY {
            return Err(Errno(libc::ENOMEM));
        }
        self.ask(Request::Call { start, is_step, room }, call.encoded(), bulk)
    }

    pub fn begin(&self, may_wait: bool) -> Result<RemoteTransaction<'_>> {
        self.ask::<()>(Request::Begin { may_wait }, (), &mut Bulk::default())?;
        TRANSACTIONS.set(TRANSACTIONS.get() + 1);
        Ok(RemoteTransaction { connection: self, has_ended: false, _on_one_thread: PhantomData })
    }

    fn ask<A: DeserializeOwned>(
        &self,
        request: Request,
        call: impl Serialize,
        bulk: &mut Bulk<'_>,
    ) -> Result<A> {
        if self.is_closed.load(Relaxed) {
            return Err(Errno(libc::EBADF));
        }
        let mut ask = |lines: &mut Vec<Line>| {
            let is_mine = |line: &Line| line.connection == self.id && line.is_ours();
            let index = lines.iter().position(is_mine).map_or_else(|| self.add_line(lines), Ok)?;
            lines[index]
                .ask(request, &call, bulk)
                .inspect_err(|_| drop(lines.swap_remove(index)))?
        };
        // A thread's last destructors may run after its lines are gone.
        match LINES.try_with(|lines| ask(&mut lines.borrow_mut())) {
            Ok(answer) => answer,
            Err(_) => ask(&mut Vec::new()),
        }
    }

    #[cold]
    fn add_line(&self, lines: &mut Vec<Line>) -> Result<usize> {
        lines.retain(|line| !line.is_spent());
        lines.push(Line::open(self.id, self.is_kept)?);
        Ok(lines.len() - 1)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.close();
    }
}

/// A transaction that the thread's channel has on the server. Dropping it undoes it.
pub(crate) struct RemoteTransaction<'a> {
    connection: &'a Connection,
    has_ended: bool,
    _on_one_thread: PhantomData<*const ()>,
}

impl RemoteTransaction<'_> {
    pub fn call<C: Call>(
        &self,
        start: Option<Opened>,
        call: C,
        bulk: &mut Bulk<'_>,
    ) -> Result<C::Answer> {
        self.connection.call(start, true, call, bulk)
    }

    pub fn commit(mut self) -> Result<bool> {
        self.end(Request::Commit)
    }

    /// Tells whether it had not yielded.
    pub fn abort(mut self) -> bool {
        self.end(Request::Abort).unwrap_or(true)
    }

    fn end(&mut self, how: Request) -> Result<bool> {
        self.has_ended = true;
        TRANSACTIONS.set(TRANSACTIONS.get() - 1);
        self.connection.ask(how, (), &mut Bulk::default())
    }
}

impl Drop for RemoteTransaction<'_> {
    fn drop(&mut self) {
        if !self.has_ended {
            _ = self.end(Request::Abort);
        }
    }
}
