//! The server's end of a channel: how it waits, and where it copies a message before looking at it.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use pmfs_core::Result;
use pmfs_link::Channel;
use pmfs_link::channel::{Broken, Got, Patience};

use super::gate::{Gate, Pass};
use super::ledger::{Kept, Ledger, ticket};
use super::limits::{Budget, Charge, KEPT_BODY, MAX_BODY, MAX_HEAD};
use super::{Peer, Server};

/// A thread looks so many times between two yields.
const LOOKS_PER_YIELD: u32 = 128;
/// A yield that takes this long has lost the core to other work.
const PREEMPTED: Duration = Duration::from_micros(500);
/// After so many spins that ended in sleep, it spins only once in so many calls.
const FRUITLESS_SPINS: u32 = 8;
/// The first and the longest of its sleeps. After each it looks whether the client has gone.
const SLEEPS: [Duration; 2] = [Duration::from_millis(20), Duration::from_secs(2)];

pub(super) struct Line {
    channel: Channel,
    /// Dropped after the channel is closed, which a successor would otherwise have to do.
    _kept: Option<Kept>,
    ledger: Option<&'static Ledger>,
    pass: Pass,
    habits: Habits,
    budget: Arc<Budget>,
    uid: u32,
    /// The number of the call in the latest message.
    pub call: u64,
    /// Of the latest message.
    pub head: Vec<u8>,
    pub bodies: Bodies,
}

/// What earlier waits have shown about spinning.
struct Habits {
    spin: Duration,
    fruitless: u32,
    no_spin_until: Option<Instant>,
}

/// The server's own memory for the bytes that come in and go out.
#[derive(Default)]
pub(super) struct Bodies {
    memory: Vec<u8>,
    input_len: usize,
    charge: Option<Charge>,
}

/// Asked after each sleep, with the time that the client has been silent. It gives the longest
/// for the next, or `None` to give up.
pub(super) trait Vigil: FnMut(Duration) -> Option<Duration> {}

impl<F: FnMut(Duration) -> Option<Duration>> Vigil for F {}

struct Wait<'a, V> {
    habits: &'a mut Habits,
    vigil: V,
    since: Option<Instant>,
}

impl<V: Vigil> Patience for Wait<'_, V> {
    #[inline]
    fn spins(&mut self, looks: u32) -> bool {
        if looks == 0 {
            self.since = None;
            self.habits.fruitless = self.habits.fruitless.saturating_sub(1);
        }
        let is_due = looks % LOOKS_PER_YIELD == LOOKS_PER_YIELD - 1;
        !self.habits.spin.is_zero() && (!is_due || self.yields())
    }

    fn sleeps(&mut self, sleeps: u32) -> Option<Duration> {
        let silence = self.since.get_or_insert_with(Instant::now).elapsed();
        if sleeps == 0 {
            self.habits.fruitless = (self.habits.fruitless + 2) % (3 * FRUITLESS_SPINS);
            return Some(SLEEPS[0]);
        }
        (self.vigil)(silence).map(|longest| silence.clamp(SLEEPS[0], SLEEPS[1]).min(longest))
    }
}

impl<V> Wait<'_, V> {
    /// Lets a client on this very core run, and tells whether to spin on afterwards.
    fn yields(&mut self) -> bool {
        let (habits, now) = (&mut *self.habits, Instant::now());
        let is_futile = habits.fruitless > FRUITLESS_SPINS || habits.no_spin_until > Some(now);
        if is_futile || now - *self.since.get_or_insert(now) > habits.spin {
            return false;
        }
        thread::yield_now();
        // On a busy core a spinning thread waits for its turn, while a sleeping one is woken at once.
        let lost = now.elapsed();
        if lost > PREEMPTED {
            habits.no_spin_until = Some(now + lost.min(20 * PREEMPTED) * 32);
        }
        true
    }
}

impl Line {
    pub fn new(channel: Channel, kept: Option<Kept>, server: &Server, peer: Peer) -> Line {
        // On a single core the client can only run once this thread sleeps.
        let has_cores = thread::available_parallelism().is_ok_and(|cores| cores.get() > 1);
        let spin = if has_cores { server.spin } else { Duration::ZERO };
        Line {
            channel,
            _kept: kept,
            ledger: server.ledger,
            pass: server.gate.pass(),
            call: 0,
            habits: Habits { spin, fruitless: 0, no_spin_until: None },
            budget: server.budget.clone(),
            uid: peer.uid,
            head: Vec::new(),
            bodies: Bodies::default(),
        }
    }

    /// Comes before a call, or a whole transaction. Fails if a restart is under way: the client
    /// then sends it again on another channel.
    #[inline]
    pub fn enter(&self) -> Got<()> {
        let is_in = self.ledger.is_none() || self.pass.enter();
        if is_in { Ok(()) } else { Err(Broken::Closed) }
    }

    #[inline]
    pub fn leave(&self) {
        self.pass.leave();
    }

    pub fn gate(&self) -> &Arc<Gate> {
        &self.pass.gate
    }

    /// Gives the thread a ticket until it sends the answer. `earlier` is the number under which the
    /// call was first sent.
    #[inline]
    pub fn take_ticket(&mut self, earlier: Option<u64>) {
        let Some(Ledger { tickets, .. }) = self.ledger else { return };
        match earlier {
            None => tickets.begin(self.call),
            Some(call) => {
                self.call = call;
                tickets.resume(call);
            }
        }
    }

    pub fn took_effect(&self, call: u64) -> bool {
        self.ledger.is_some_and(|ledger| ledger.tickets.took_effect(call))
    }

    /// Copies the next message out. The inner error is that of one whose body had to be dropped.
    #[inline]
    pub fn receive(&mut self, vigil: impl Vigil) -> Got<Result<()>> {
        if self.bodies.charge.is_some() {
            self.bodies = Bodies::default();
        }
        let patience = &mut Wait { habits: &mut self.habits, vigil, since: None };
        self.call = ticket::of_message(self.channel.next_number());
        let mut message = self.channel.receive(patience)?;
        if message.head_len > MAX_HEAD as u64 || message.body_len > MAX_BODY {
            return Err(Broken::Closed);
        }
        self.head.resize(message.head_len as usize, 0);
        message.read_head(&mut self.head, patience)?;
        let len = message.body_len as usize;
        self.bodies.input_len = 0;
        match self.bodies.make_room(len, &self.budget, self.uid) {
            Ok(()) => message.read(&mut self.bodies.memory[..len], patience)?,
            Err(errno) => {
                let mut spilt = [0; 4096];
                for left in (1..=len).rev().step_by(spilt.len()) {
                    message.read(&mut spilt[..left.min(4096)], patience)?;
                }
                return Ok(Err(errno));
            }
        }
        self.bodies.input_len = len;
        Ok(Ok(()))
    }

    /// Gives the head, and the body; or else, if there is none, `room` for one to send.
    #[inline]
    pub fn message(&mut self, room: u64) -> Result<(&[u8], &[u8], &mut [u8])> {
        let bodies = &mut self.bodies;
        if bodies.input_len > 0 {
            return Ok((&self.head, &bodies.memory[..bodies.input_len], &mut []));
        }
        bodies.make_room(room.try_into().unwrap_or(usize::MAX), &self.budget, self.uid)?;
        Ok((&self.head, &[], &mut bodies.memory[..room as usize]))
    }

    /// The body is `whole`; or, if that is empty, so many bytes of the room.
    #[inline]
    pub fn send(&mut self, head: &[u8], filled: usize, whole: &[u8], vigil: impl Vigil) -> Got<()> {
        let body = if whole.is_empty() { &self.bodies.memory[..filled] } else { whole };
        let patience = &mut Wait { habits: &mut self.habits, vigil, since: None };
        let sent = self.channel.send(head, body.len(), [body], patience);
        ticket::end();
        sent
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        if let Some(ledger) = self.ledger.filter(|_| thread::panicking()) {
            ledger.tickets.condemn();
        }
    }
}

impl Bodies {
    #[inline]
    fn make_room(&mut self, len: usize, budget: &Arc<Budget>, uid: u32) -> Result<()> {
        if len > self.memory.len() {
            self.charge =
                (len > KEPT_BODY).then(|| budget.charge_memory(uid, len as u64)).transpose()?;
            self.memory = vec![0; len.max(KEPT_BODY.min(len.next_power_of_two()))];
        }
        Ok(())
    }
}
