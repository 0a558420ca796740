//! One connection, and the threads that run its calls.

use std::fs::File;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use nix::sys::socket::{Shutdown, shutdown};
use nix::sys::statvfs::{FsFlags, fstatvfs};
use pmfs_core::{Errno, Result, Transaction};
use pmfs_link::Socket;
use pmfs_link::channel::{Broken, Got};
use serde::Serialize;

use super::limits::{MAX_SILENCE, MAX_STEPS, MAX_TOTAL_SILENCE};
use super::waiting::{Line, Vigil};
use super::{Capability, Client, Invited, Server};
use crate::calls::{self, Bulk, MALFORMED};
use crate::connection::Request;
use crate::context::{Context, User, new_id};
use crate::path::rights::NEEDS_TRANSACTION;
use crate::path::{Paths, Scope};
use crate::transaction::commit;

/// How often a transaction's thread looks whether its client has died, or is in somebody's way.
const TRANSACTION_SLEEP: Duration = Duration::from_millis(20);
const TIMED_OUT: Errno = Errno(libc::ETIMEDOUT);

pub(super) struct Session {
    pub context: Context,
    client: Arc<Client>,
    socket: Arc<Socket>,
    /// Dropped last.
    user_of_the_pool: Arc<()>,
}

impl Session {
    /// `dir` is the directory that the client asked through.
    pub fn new(
        server: &Server,
        invited: Invited,
        dir: &File,
        umask: u32,
        socket: Arc<Socket>,
    ) -> Result<Session> {
        let Invited { root, credentials, mount, .. } = invited;
        let flags = fstatvfs(dir).map_err(|errno| Errno(errno as i32))?.flags();
        // Only the directory itself shows whether the client may write there.
        if mount.is_some_and(|mount| identify(dir) != Some((mount, root.ino))) {
            return Err(Errno(libc::EXDEV));
        }
        let user = User {
            drops_set_id: !credentials.has(Capability::KeepSetId),
            ..User::new(credentials.identity.uid, credentials.identity.gid, umask & 0o777)
        };
        let is_read_only = mount.is_some() && flags.contains(FsFlags::ST_RDONLY);
        let client =
            Arc::new(Client::new(credentials, server.rules, is_read_only, server.budget.clone()));
        let context = Context {
            id: new_id(),
            user,
            root: server.context.pool.pin(root)?.node,
            client: Some(client.clone()),
            holds: Arc::default(),
            ..server.context.clone()
        };
        Ok(Session { context, client, socket, user_of_the_pool: server.users.clone() })
    }

    pub fn fork(&self, socket: Arc<Socket>) -> Session {
        let pool = &self.context.pool;
        let client = Arc::new(self.client.fork(pool));
        pool.pin_again(self.context.root, 1);
        let context = Context {
            id: new_id(),
            client: Some(client.clone()),
            holds: Arc::new(self.context.holds.for_child()),
            ..self.context.clone()
        };
        Session { context, client, socket, user_of_the_pool: self.user_of_the_pool.clone() }
    }

    /// Takes back all that the client holds, without waiting for the calls that are under way.
    pub fn end(&self) {
        _ = shutdown(self.socket.as_raw(), Shutdown::Both);
        self.context.holds.release_all();
        self.client.end(&self.context.pool);
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.context.holds.release_all();
        self.client.end(&self.context.pool);
        self.context.pool.unpin(self.context.root, 1);
    }
}

fn identify(dir: &File) -> Option<(u64, u64)> {
    nix::sys::stat::fstat(dir).ok().map(|stat| (stat.st_dev, stat.st_ino))
}

/// Serves one channel until it breaks, or the session ends.
pub(super) fn serve(line: Line, session: &Weak<Session>) {
    let mut conversation = Conversation { line, reply: Vec::new(), lapse: None };
    let vigil = |_| (session.strong_count() > 0).then_some(Duration::MAX);
    while let Ok(received) = conversation.line.receive(vigil)
        && let Some(session) = session.upgrade().filter(|session| !session.client.has_gone())
        && conversation.answer(&session, received).is_ok()
    {}
}

struct Conversation {
    line: Line,
    reply: Vec<u8>,
    /// Why the channel's transaction was undone before its client had ended it.
    lapse: Option<Errno>,
}

impl Conversation {
    fn request(&self, received: Result<()>) -> Result<(Request, usize)> {
        let (request, call) = postcard::take_from_bytes(&self.line.head).map_err(|_| MALFORMED)?;
        received.map(|()| (request, self.line.head.len() - call.len()))
    }

    fn answer(&mut self, session: &Session, received: Result<()>) -> Got<()> {
        let vigil = |_| (!session.client.has_gone()).then_some(TRANSACTION_SLEEP * 10);
        let outcome: Result<bool> = match self.request(received) {
            Ok((request @ Request::Call { is_step: false, .. }, skip)) => {
                return self.call(session, None, request, skip, vigil);
            }
            Ok((Request::Begin { may_wait }, _)) if self.lapse.is_none() => {
                match session.context.begin(may_wait) {
                    Ok(transaction) => return self.transact(session, transaction, may_wait),
                    Err(errno) => Err(errno),
                }
            }
            Ok((Request::Begin { .. }, _)) => Err(Errno(libc::EDEADLK)),
            Ok((Request::Call { .. }, _)) => Err(self.lapse.unwrap_or(Errno(libc::EBADF))),
            Ok((Request::Commit | Request::Abort, _)) => {
                Err(self.lapse.take().unwrap_or(Errno(libc::EBADF)))
            }
            Err(errno) => Err(errno),
        };
        self.send(outcome, vigil)
    }

    /// Runs a transaction's steps, and the calls that its thread makes beside them.
    fn transact(
        &mut self,
        session: &Session,
        transaction: Transaction<'_>,
        may_wait: bool,
    ) -> Got<()> {
        let transaction =
            Watched { core: Some(transaction).into(), silence: Duration::ZERO.into() };
        let vigil = |silence| transaction.watch(session, silence);
        self.send(Ok(()), vigil)?;
        let mut steps = 0;
        let outcome = loop {
            let start = Instant::now();
            let received = self.line.receive(vigil)?;
            transaction.silence.set(transaction.silence.get() + start.elapsed());
            transaction.watch(session, Duration::ZERO).ok_or(Broken::Silent)?;
            let Some(core) = transaction.core.take() else {
                self.lapse = Some(TIMED_OUT);
                return self.answer(session, received);
            };
            let request = self.request(received);
            match request {
                Ok((Request::Commit, _)) => break commit(core, may_wait),
                Ok((Request::Abort, _)) => break Ok(!{ core }.has_yielded()),
                _ => transaction.core.replace(Some(core)),
            };
            steps += 1;
            match request {
                _ if steps > MAX_STEPS => {
                    transaction.core.take();
                    self.lapse = Some(Errno(libc::E2BIG));
                    return self.answer(session, received);
                }
                Ok((request @ Request::Call { is_step, .. }, skip)) => {
                    self.call(session, is_step.then_some(&transaction), request, skip, vigil)?;
                }
                Ok(_) => self.send(Err::<(), _>(Errno(libc::EDEADLK)), vigil)?,
                Err(errno) => self.send(Err::<(), _>(errno), vigil)?,
            }
        };
        self.send(outcome, vigil)
    }

    /// The call starts `skip` bytes into the head.
    fn call(
        &mut self,
        session: &Session,
        transaction: Option<&Watched<'_>>,
        request: Request,
        skip: usize,
        vigil: impl Vigil,
    ) -> Got<()> {
        let Request::Call { start, room, .. } = request else { return Err(Broken::Closed) };
        let (context, reply, mut whole) = (&session.context, &mut self.reply, Vec::new());
        let done = self.line.message(room).and_then(|(head, input, output)| {
            let start = start.map_or(Ok(context.root), |dir| context.paths().own(dir))?;
            let bulk = Bulk { input, output, whole: Some(&mut whole), ..Bulk::default() };
            let mut call = Decoded { bytes: &head[skip..], start, bulk, reply };
            match transaction {
                Some(transaction) => {
                    call.run(transaction.core.borrow().as_ref().ok_or(TIMED_OUT)?, context)
                }
                None => call.run_alone(context),
            }?;
            Ok((call.bulk.filled, call.bulk.charge))
        });
        match done {
            Ok((filled, _charge)) => self.line.send(&self.reply, filled, &whole, vigil),
            Err(errno) => self.send(Err::<(), _>(errno), vigil),
        }
    }

    fn send(&mut self, outcome: Result<impl Serialize>, vigil: impl Vigil) -> Got<()> {
        let mut head = [0; 16];
        let head = postcard::to_slice(&outcome, &mut head).map_err(|_| Broken::Closed)?;
        self.line.send(head, 0, &[], vigil)
    }
}

/// A transaction that is undone as soon as its client keeps others waiting for too long.
struct Watched<'a> {
    core: std::cell::RefCell<Option<Transaction<'a>>>,
    /// For how long the client has kept the server waiting, before the present wait.
    silence: std::cell::Cell<Duration>,
}

impl Watched<'_> {
    fn watch(&self, session: &Session, silence: Duration) -> Option<Duration> {
        let is_overdue = silence > MAX_SILENCE || self.silence.get() + silence > MAX_TOTAL_SILENCE;
        let mut core = self.core.borrow_mut();
        core.take_if(|core| is_overdue && core.may_be_in_the_way());
        let longest = if core.is_some() { TRANSACTION_SLEEP } else { TRANSACTION_SLEEP * 10 };
        (!session.client.has_gone()).then_some(longest)
    }
}

/// A call that may have to be made more than once.
struct Decoded<'a, 'b> {
    bytes: &'a [u8],
    start: pmfs_core::Node,
    bulk: Bulk<'b>,
    reply: &'a mut Vec<u8>,
}

impl Decoded<'_, '_> {
    fn run(&mut self, scope: &impl Scope, context: &Context) -> Result<()> {
        self.reply.clear();
        let paths = Paths { scope, context, start: self.start };
        calls::answer(self.bytes, &paths, &mut self.bulk, self.reply)
    }

    fn run_alone(&mut self, context: &Context) -> Result<()> {
        let pool = &context.pool;
        match pool.unless_unmapped(|| self.run(pool, context)) {
            Err(NEEDS_TRANSACTION) => {}
            outcome => return outcome,
        }
        let transaction = pool.begin_yielding()?;
        let outcome = self.run(&transaction, context);
        let is_final = match outcome {
            Ok(()) => transaction.commit_or_yield()?,
            Err(_) => !{ transaction }.has_yielded(),
        };
        if is_final {
            return outcome;
        }
        let transaction = pool.begin()?;
        self.run(&transaction, context).and_then(|()| transaction.commit())
    }
}
