//! One connection, and the threads that run its calls.

use std::fs::File;
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use nix::sys::socket::{Shutdown, shutdown};
use nix::sys::statvfs::{FsFlags, fstatvfs};
use pmfs_core::{Errno, Result, Transaction};
use pmfs_link::channel::{Broken, Got};
use pmfs_link::{Key, Socket};
use serde::Serialize;

use super::gate::Gate;
use super::ledger::{Kept, Ledger, Row, Shelf, ticket};
use super::limits::{MAX_SILENCE, MAX_STEPS, MAX_TOTAL_SILENCE};
use super::precedence::Precedence;
use super::succession::Terms;
use super::waiting::{Line, Vigil};
use super::{Capability, Client, Invited, Server, again};
use crate::calls::{self, Bulk, MALFORMED};
use crate::connection::Request;
use crate::context::{Context, User, new_id};
use crate::path::rights::NEEDS_TRANSACTION;
use crate::path::{Paths, Scope};
use crate::transaction::commit;

/// How often a transaction's thread looks whether its client has died, or is in somebody's way.
const TRANSACTION_SLEEP: Duration = Duration::from_millis(20);
const TIMED_OUT: Errno = Errno(libc::ETIMEDOUT);

/// How long a restart waits for a transaction to end, before it has its client make it again.
const TRANSACTION_GRACE: Duration = Duration::from_millis(250);

pub(super) struct Session {
    pub context: Context,
    pub terms: Terms,
    pub socket: Arc<Socket>,
    client: Arc<Client>,
    precedence: Option<Precedence>,
    kept: Option<Kept>,
    /// Dropped last.
    _user_of_the_pool: Arc<()>,
}

impl Invited {
    /// `dir` is the directory that the client asked through.
    pub fn terms(self, key: Key, dir: &File, umask: u32) -> Result<Terms> {
        let Invited { proof, root, credentials, mount, .. } = self;
        let flags = fstatvfs(dir).map_err(|errno| Errno(errno as i32))?.flags();
        // Only the directory itself shows whether the client may write there.
        if mount.is_some_and(|mount| identify(dir) != Some((mount, root.ino))) {
            return Err(Errno(libc::EXDEV));
        }
        Ok(Terms {
            key,
            proof,
            root,
            uid: credentials.identity.uid,
            gid: credentials.identity.gid,
            groups: credentials.identity.groups,
            capabilities: credentials.capabilities,
            umask: umask & 0o777,
            is_read_only: mount.is_some() && flags.contains(FsFlags::ST_RDONLY),
        })
    }
}

impl Session {
    pub fn new(server: &Server, terms: Terms, socket: Arc<Socket>) -> Result<Session> {
        let root = server.context.pool.pin(terms.root)?.node;
        Session::on_pinned_root(server, Terms { root, ..terms }, socket).keep(server)
    }

    pub fn fork(&self, server: &Server, key: Key, socket: Arc<Socket>) -> Result<Session> {
        let pool = &self.context.pool;
        pool.pin_again(self.context.root, 1);
        let child = Session::on_pinned_root(server, Terms { key, ..self.terms.clone() }, socket);
        child.client.copy_files(&self.client, pool);
        child.context.holds.share_flocks(&self.context.holds, &child.client);
        child.keep(server)
    }

    /// One of the server's predecessor, with the rows of its open files.
    pub fn inherit(
        server: &Server,
        ledger: &Ledger,
        terms: Terms,
        socket: Arc<Socket>,
        files: Vec<Row>,
    ) -> Session {
        server.context.pool.inherit_pins(terms.root.ino, 1);
        let mut session = Session::on_pinned_root(server, terms, socket);
        session.client.inherit_files(files, &server.context.pool);
        session.kept = Some(ledger.adopt(Shelf::Sessions, session.terms.id()));
        session
    }

    fn on_pinned_root(server: &Server, terms: Terms, socket: Arc<Socket>) -> Session {
        let client = Arc::new(Client::new(server, &terms));
        let user = User {
            drops_set_id: !client.can(Capability::KeepSetId),
            ..User::new(terms.uid, terms.gid, terms.umask)
        };
        let context = Context {
            id: new_id(),
            user,
            root: terms.root,
            client: Some(client.clone()),
            holds: Arc::default(),
            ..server.context.clone()
        };
        Session {
            context,
            terms,
            socket,
            client,
            precedence: server.precedence(),
            kept: None,
            _user_of_the_pool: server.users.clone(),
        }
    }

    #[allow(unsafe_code)]
    fn keep(mut self, server: &Server) -> Result<Session> {
        let Some(ledger) = server.ledger else { return Ok(self) };
        let terms = postcard::to_stdvec(&self.terms).map_err(io::Error::other)?;
        // SAFETY: the session has the socket open throughout.
        let socket = unsafe { BorrowedFd::borrow_raw(self.socket.as_raw()) };
        self.kept = Some(ledger.keep(Shelf::Sessions, self.terms.id(), &terms, &[socket])?);
        Ok(self)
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
        self.kept = None;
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
    let mut conversation = Conversation { line, reply: Vec::new(), lapse: None, earlier: None };
    let vigil = |_| (session.strong_count() > 0).then_some(Duration::MAX);
    while let Ok(received) = conversation.line.receive(vigil)
        && let Some(session) = session.upgrade().filter(|session| !session.client.has_gone())
        && conversation.line.enter().is_ok()
        && conversation.answer(&session, received).is_ok()
    {
        conversation.line.leave();
    }
}

struct Conversation {
    line: Line,
    reply: Vec<u8>,
    /// Why the channel's transaction was undone before its client had ended it.
    lapse: Option<Errno>,
    /// The number under which the next request was first sent.
    earlier: Option<u64>,
}

/// A request, and where the call starts that follows it in the head.
#[derive(Clone, Copy)]
struct Parsed {
    request: Request,
    skip: usize,
    is_repeated: bool,
}

impl Conversation {
    /// Takes a ticket for the latest message.
    fn parse(&mut self, received: Result<()>) -> Result<Parsed> {
        let (request, call) = postcard::take_from_bytes(&self.line.head).map_err(|_| MALFORMED)?;
        let skip = self.line.head.len() - call.len();
        let is_prelude = matches!(request, Request::Repeat { .. } | Request::Resume { .. });
        let earlier = self.earlier.take().filter(|_| !is_prelude);
        self.line.take_ticket(earlier);
        if earlier.is_some() && ticket::is_fatal() {
            return Err(Errno(libc::EIO));
        }
        received.map(|()| Parsed { request, skip, is_repeated: earlier.is_some() })
    }

    fn answer(&mut self, session: &Session, received: Result<()>) -> Got<()> {
        let parsed = self.parse(received);
        self.answer_outside_transaction(session, parsed)
    }

    fn answer_outside_transaction(&mut self, session: &Session, parsed: Result<Parsed>) -> Got<()> {
        let (client, give_way) = (&session.client, || session.precedence.map(Precedence::give_way));
        let vigil = |_| client.may_wait().then_some(TRANSACTION_SLEEP * 10);
        let parsed = match parsed {
            Ok(parsed) => parsed,
            Err(errno) => return self.send(Err::<(), _>(errno), vigil),
        };
        let outcome: Result<bool> = match parsed.request {
            Request::Call { is_step: false, .. } => {
                give_way();
                return self.call(session, None, parsed, vigil);
            }
            Request::Begin { may_wait } | Request::Resume { may_wait } if self.lapse.is_none() => {
                let is_new = matches!(parsed.request, Request::Begin { .. });
                if is_new || !may_wait {
                    give_way();
                }
                match session.context.begin(may_wait) {
                    Ok(core) => return self.transact(session, core, may_wait, is_new),
                    Err(errno) => Err(errno),
                }
            }
            Request::Begin { .. } | Request::Resume { .. } => Err(Errno(libc::EDEADLK)),
            Request::Repeat { number } => Ok(self.expect_repetition(number)),
            Request::Call { .. } => Err(self.lapse.unwrap_or(Errno(libc::EBADF))),
            Request::Commit if ticket::outcome().is_some() => Ok(true),
            Request::Commit | Request::Abort => {
                Err(self.lapse.take().unwrap_or(Errno(libc::EBADF)))
            }
        };
        self.send(outcome, vigil)
    }

    fn expect_repetition(&mut self, number: u64) -> bool {
        let call = ticket::of_message(number);
        self.earlier = Some(call);
        self.line.took_effect(call)
    }

    /// Runs a transaction's steps, and the calls that its thread makes beside them.
    fn transact(
        &mut self,
        session: &Session,
        core: Transaction<'_>,
        may_wait: bool,
        is_new: bool,
    ) -> Got<()> {
        let transaction = Watched {
            core: Some(core).into(),
            silence: Duration::ZERO.into(),
            gate: self.line.gate().clone(),
            precedence: session.precedence.filter(|_| may_wait),
            claimed_by: 0.into(),
        };
        let vigil = |silence| transaction.watch(session, silence);
        self.send(Ok(()), vigil)?;
        let mut steps = 0;
        let outcome = loop {
            let start = Instant::now();
            let received = self.line.receive(vigil)?;
            transaction.silence.set(transaction.silence.get() + start.elapsed());
            transaction.watch(session, Duration::ZERO).ok_or(Broken::Silent)?;
            let parsed = self.parse(received);
            let Some(core) = transaction.core.take() else {
                self.lapse = Some(TIMED_OUT);
                drop(transaction);
                return self.answer_outside_transaction(session, parsed);
            };
            match parsed.map(|parsed| parsed.request) {
                Ok(Request::Commit) => {
                    transaction.claim_precedence(self.line.call);
                    break commit(core, may_wait);
                }
                Ok(Request::Abort) => break Ok(!{ core }.has_yielded()),
                _ => transaction.core.replace(Some(core)),
            };
            steps += 1;
            match parsed {
                _ if steps > MAX_STEPS => {
                    self.lapse = Some(Errno(libc::E2BIG));
                    drop(transaction);
                    return self.answer_outside_transaction(session, parsed);
                }
                Ok(parsed @ Parsed { request: Request::Call { is_step, .. }, .. }) => {
                    // Only now is it certain that the client would make it again.
                    if is_new && steps == 1 {
                        transaction.claim_precedence(self.line.call);
                    }
                    self.call(session, is_step.then_some(&transaction), parsed, vigil)?;
                }
                // Its client has made the earlier steps again.
                Ok(Parsed { request: Request::Repeat { number }, .. }) => {
                    transaction.claim_precedence(self.line.call);
                    let took_effect = self.expect_repetition(number);
                    self.send(Ok(took_effect), vigil)?;
                }
                Ok(_) => self.send(Err::<(), _>(Errno(libc::EDEADLK)), vigil)?,
                Err(errno) => self.send(Err::<(), _>(errno), vigil)?,
            }
        };
        transaction.release_precedence();
        self.send(outcome, vigil)
    }

    fn call(
        &mut self,
        session: &Session,
        transaction: Option<&Watched<'_>>,
        Parsed { request, skip, is_repeated }: Parsed,
        vigil: impl Vigil,
    ) -> Got<()> {
        let Request::Call { start, room, .. } = request else { return Err(Broken::Closed) };
        let (context, reply, mut whole) = (&session.context, &mut self.reply, Vec::new());
        let done = self.line.message(room).and_then(|(head, input, output)| {
            let start = start.map_or(Ok(context.root), |dir| context.paths().own(dir))?;
            let paths = Paths { start, ..context.paths() };
            if is_repeated
                && transaction.is_none()
                && let Some(answered) = again::answer(&head[skip..], input, &paths, reply)
            {
                return answered.map(|()| (0, None));
            }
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
            // It has stopped waiting for a lock, and will go on with the successor.
            Err(Errno(libc::EWOULDBLOCK)) if self.line.gate().is_closed() => Err(Broken::Closed),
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
    gate: Arc<Gate>,
    precedence: Option<Precedence>,
    claimed_by: std::cell::Cell<u64>,
}

impl Drop for Watched<'_> {
    fn drop(&mut self) {
        let is_cut_off = self.core.get_mut().is_some() && self.gate.is_closed();
        if !is_cut_off {
            self.release_precedence();
        }
    }
}

impl Watched<'_> {
    fn claim_precedence(&self, call: u64) {
        self.claimed_by.set(call);
        self.precedence.inspect(|precedence| precedence.claim(call));
    }

    fn release_precedence(&self) {
        if let (Some(precedence), call @ 1..) = (self.precedence, self.claimed_by.take()) {
            precedence.release(call);
        }
    }

    fn watch(&self, session: &Session, silence: Duration) -> Option<Duration> {
        let is_overdue = silence > MAX_SILENCE || self.silence.get() + silence > MAX_TOTAL_SILENCE;
        let mut core = self.core.borrow_mut();
        core.take_if(|core| is_overdue && core.may_be_in_the_way());
        let longest = if core.is_some() { TRANSACTION_SLEEP } else { TRANSACTION_SLEEP * 10 };
        let goes_on =
            !session.client.has_gone() && !self.gate.has_been_closed_for(TRANSACTION_GRACE);
        goes_on.then_some(longest)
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
