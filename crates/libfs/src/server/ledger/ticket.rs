//! Makes a call take effect once, although its server may die and the caller send it again.
//!
//! A thread has a ticket from before it runs a call until it has answered. The pool puts a receipt
//! on it just before it commits. A successor asks the pool which of those commits happened, and a
//! call that comes again gets its old ticket, with the verdict.
//!
//! The functions here are about the calling thread's ticket, and do nothing if it has none.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;

use parking_lot::Mutex;
use pmfs_core::{Files, Node, Pool, Receipt};

use super::{Row, Table, Words};

/// The number of the call, or [`IDLE`].
const CALL: usize = 0;
/// One of the states below.
const STATE: usize = 1;
/// How many servers have died while they ran it.
const CRASHES: usize = 2;
/// See [`note`].
const NOTE: usize = 3;
const OUTCOME: usize = 4;
/// A receipt's stamp, or the end of a buffered append.
const PROOF: usize = 5;
/// The file of that append.
const INODE: usize = 6;
/// So that no two threads share a pair of cache lines.
const WIDTH: usize = 16;

/// The kernel's requests have even numbers, and those of clients have [`FROM_CLIENT`].
const IDLE: u64 = 1;
const FROM_CLIENT: u64 = 1 << 63;

const NO_EFFECT: u64 = 0;
const COMMITTING: u64 = 1;
const BUFFERED: u64 = 2;
const TOOK_EFFECT: u64 = 3;

/// A call that so many servers have died of is refused.
const MAX_CRASHES: u64 = 8;

thread_local!(static TICKET: RefCell<Option<Row>> = const { RefCell::new(None) });

/// Those of a server's threads, and those that are waiting for their calls to come again.
pub struct Tickets {
    table: Table,
    unanswered: Mutex<HashMap<u64, Row>>,
}

/// The number of a client's call, from that of its message.
#[inline]
pub(crate) fn of_message(number: u64) -> u64 {
    number | FROM_CLIENT
}

impl Tickets {
    pub(super) fn new(words: Words) -> Tickets {
        Tickets { table: Table::new(words, WIDTH), unanswered: Mutex::default() }
    }

    pub(super) fn inherit(&'static self) {
        let running = self.table.inherit().into_iter().filter(|row| row.get(CALL) != IDLE);
        self.unanswered.lock().extend(running.map(|row| (row.get(CALL), row)));
    }

    /// Gives the thread a ticket for a new call, until [`end`].
    #[inline]
    pub fn begin(&'static self, call: u64) {
        let blank = [call, NO_EFFECT, 0, 0];
        TICKET.with_borrow_mut(|ticket| match ticket {
            Some(row) => row.fill(&blank),
            None => *ticket = Some(self.table.add(&blank)),
        });
    }

    /// The same for a call that has been sent before.
    #[cold]
    pub fn resume(&'static self, call: u64) {
        let Some(row) = self.unanswered.lock().remove(&call) else { return self.begin(call) };
        row.set(CRASHES, row.get(CRASHES) + 1);
        TICKET.set(Some(row));
    }

    /// For a thread that panics in a call. Running that again would do no better.
    pub(crate) fn condemn(&self) {
        if let Some(row) = TICKET.take().filter(|row| row.get(CALL) != IDLE) {
            row.set(CRASHES, MAX_CRASHES);
            self.unanswered.lock().insert(row.get(CALL), row);
        }
    }

    /// Turns the predecessor's receipts into verdicts.
    pub fn settle(&self, took_effect: &dyn Fn(Receipt) -> bool) {
        self.judge(COMMITTING, |row| {
            took_effect(Receipt { stamp: row.get(PROOF), outcome: row.get(OUTCOME) })
        });
    }

    /// The same for its buffered appends, which may have been written back. Nothing must have been
    /// written since the pool was recovered.
    pub fn settle_appends(&self, pool: &Pool) {
        self.judge(BUFFERED, |row| {
            pool.stat(Node::any(row.get(INODE))).is_ok_and(|file| file.size >= row.get(PROOF))
        });
    }

    fn judge(&self, state: u64, took_effect: impl Fn(&Row) -> bool) {
        for row in self.unanswered.lock().values().filter(|row| row.get(STATE) == state) {
            row.set(STATE, if took_effect(row) { TOOK_EFFECT } else { NO_EFFECT });
        }
    }

    /// Whether a call that has yet to come again took effect.
    pub(crate) fn took_effect(&self, call: u64) -> bool {
        self.unanswered.lock().get(&call).is_some_and(|row| row.get(STATE) == TOOK_EFFECT)
    }

    /// Whether a server has died in a client's call that took effect, and has not come again.
    pub fn has_unanswered_changes(&self) -> bool {
        let is_one =
            |(call, row): (&u64, &Row)| call & FROM_CLIENT != 0 && row.get(STATE) == TOOK_EFFECT;
        self.unanswered.lock().iter().any(is_one)
    }

    /// What [`note`] left on the tickets of clients' calls.
    pub(crate) fn notes_of_clients(&self) -> Vec<u64> {
        let unanswered = self.unanswered.lock();
        let theirs = unanswered.iter().filter(|(call, _)| *call & FROM_CLIENT != 0);
        theirs.map(|(_, row)| row.get(NOTE)).collect()
    }
}

#[inline]
fn with<R>(act: impl FnOnce(&Row) -> R) -> Option<R> {
    let act = |ticket: &RefCell<Option<Row>>| {
        ticket.borrow().as_ref().filter(|row| row.get(CALL) != IDLE).map(act)
    };
    TICKET.try_with(act).ok().flatten()
}

/// Call once the answer has gone out.
#[inline]
pub fn end() {
    with(|row| row.set(CALL, IDLE));
}

/// The number of the call.
#[inline]
pub fn call() -> Option<u64> {
    with(|row| row.get(CALL))
}

/// The outcome on the receipt, if the call took effect before it came again.
#[inline]
pub fn outcome() -> Option<u64> {
    with(|row| (row.get(STATE) == TOOK_EFFECT).then(|| row.get(OUTCOME))).flatten()
}

/// Whether the call seems to be what kills its servers.
pub fn is_fatal() -> bool {
    with(|row| row.get(CRASHES) >= MAX_CRASHES && row.get(STATE) != TOOK_EFFECT) == Some(true)
}

/// For a call that is only waiting, and may see any number of servers die.
pub(crate) fn excuse() {
    with(|row| row.set(CRASHES, 0));
}

/// Leaves a word for whoever runs the call again, about what it has changed outside the pool.
#[inline]
pub fn note(word: u64) {
    with(|row| row.set(NOTE, word));
}

/// What [`note`] left.
pub fn noted() -> Option<u64> {
    with(|row| row.get(NOTE)).filter(|&word| word != 0)
}

/// The pool is about to commit.
#[inline]
pub fn committing(receipt: Receipt) {
    record(COMMITTING, [receipt.outcome, receipt.stamp, 0]);
}

/// The pool is about to append these bytes to a file, in its write buffer.
#[inline]
pub fn appending(ino: u64, bytes: Range<u64>) {
    record(BUFFERED, [bytes.start, bytes.end, ino]);
}

#[inline]
fn record(state: u64, values: [u64; 3]) {
    with(|row| {
        row.set(STATE, NO_EFFECT);
        (OUTCOME..).zip(values).for_each(|(column, value)| row.set(column, value));
        row.set(STATE, state);
    });
}

/// Makes a commit that only prepares for the call's own, and so must leave no receipt.
pub fn unrecorded<R>(work: impl FnOnce() -> R) -> R {
    let ticket = Ticket::take();
    let outcome = work();
    ticket.give();
    outcome
}

/// A ticket on its way to the thread that will answer its call.
pub struct Ticket(Option<Row>);

impl Ticket {
    /// From the calling thread.
    pub fn take() -> Ticket {
        Ticket(TICKET.try_with(RefCell::take).ok().flatten())
    }

    /// To the calling thread.
    pub fn give(self) {
        _ = TICKET.try_with(|ticket| ticket.replace(self.0));
    }
}
