//! Lets a transaction that a restart has cut off be made again before other clients change what it
//! has read. Only the one that had the pool's turn needs that: the others can run their closures again.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread;
use std::time::{Duration, Instant};

use super::ledger::ticket::{self, Tickets};
use super::limits::MAX_SILENCE;

const NONE: u64 = 0;
const CUT_OFF: u64 = 1;
const POLL: Duration = Duration::from_millis(1);

/// One of the above; or else the number of one of the transaction's calls, and at last of its commit.
#[derive(Clone, Copy)]
pub(super) struct Precedence(pub &'static AtomicU64);

impl Precedence {
    pub fn claim(self, call: u64) {
        self.0.store(call, Release);
    }

    /// Another transaction may have claimed it since `call` did.
    pub fn release(self, call: u64) {
        _ = self.0.compare_exchange(call, NONE, Release, Relaxed);
    }

    /// Holds the other clients back if a transaction was left open.
    pub fn inherit(self, tickets: &Tickets) {
        let call = self.0.load(Acquire);
        let was_open = call != NONE && !tickets.took_effect(call);
        self.0.store(if was_open { CUT_OFF } else { NONE }, Release);
    }

    /// Comes before any other call.
    #[inline]
    pub fn give_way(self) {
        while self.0.load(Acquire) == CUT_OFF {
            ticket::excuse();
            thread::sleep(POLL);
        }
    }

    /// Returns when the transaction is back, or its client has had its time.
    pub fn expire(self) {
        let start = Instant::now();
        while self.0.load(Acquire) == CUT_OFF && start.elapsed() < MAX_SILENCE {
            thread::sleep(POLL);
        }
        self.release(CUT_OFF);
    }
}
