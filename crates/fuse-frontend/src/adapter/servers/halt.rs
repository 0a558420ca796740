//! Stops every thread between two requests, so that none has been read and not answered.
//!
//! Nothing takes a thread out of fuser's `read` but a request. `pmfs restart` keeps asking how far
//! the restart has got, and so provides those.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::MutexGuard;

use super::{Roster, Servers};

const POLL: Duration = Duration::from_micros(200);

#[derive(Default)]
pub struct Halt {
    pub is_wanted: bool,
    halted: usize,
    /// Whether one of those is to serve one more request.
    has_turn: bool,
    /// Requests that are being finished on threads of their own.
    apart: usize,
}

/// Counts as a request that has not been answered.
pub struct Apart(Arc<Servers>);

impl Drop for Apart {
    fn drop(&mut self) {
        self.0.roster.lock().halt.apart -= 1;
    }
}

impl Servers {
    pub fn begin_apart(self: &Arc<Self>) -> Apart {
        self.roster.lock().halt.apart += 1;
        Apart(Arc::clone(self))
    }

    /// Has each thread stop after its next request, until [`Servers::resume`].
    pub fn ask_to_halt(&self) {
        self.roster.lock().halt.is_wanted = true;
        self.bell.notify_all();
    }

    /// Tells whether all `threads` have stopped in time, after a first request each.
    pub fn wait_for_roll_call(&self, threads: usize, patience: Duration) -> bool {
        self.wait_until_halted(threads, patience, |_| ())
    }

    /// Tells whether all `threads` have stopped in time, with nothing left to answer.
    pub fn wait_for_halt(&self, threads: usize, patience: Duration) -> bool {
        self.wait_until_halted(threads, patience, |roster| {
            // What is still under way may be waiting for another request.
            if roster.listening == 0 && self.queue.has_request() {
                roster.halt.has_turn = true;
                self.bell.notify_all();
            }
        })
    }

    fn wait_until_halted(
        &self,
        threads: usize,
        patience: Duration,
        meanwhile: impl Fn(&mut Roster),
    ) -> bool {
        let start = Instant::now();
        loop {
            thread::sleep(POLL);
            let roster = &mut *self.roster.lock();
            if roster.halt.halted == threads && roster.halt.apart == 0 {
                roster.halt.has_turn = false;
                return true;
            } else if roster.dismissed || start.elapsed() > patience {
                return false;
            }
            meanwhile(roster);
        }
    }

    pub fn resume(&self) {
        let mut roster = self.roster.lock();
        roster.halt.is_wanted = false;
        roster.halt.has_turn = false;
        roster.called = 0;
        self.bell.notify_all();
    }

    /// Waits for as long as a halt lasts. Tells whether this thread is to read a request in spite of it.
    #[inline]
    pub(super) fn wait_for_turn(&self, roster: &mut MutexGuard<'_, Roster>) -> bool {
        if !roster.halt.is_wanted {
            return false;
        }
        roster.halt.halted += 1;
        self.bell.wait_while(roster, |it| it.halt.is_wanted && !it.halt.has_turn && !it.dismissed);
        roster.halt.halted -= 1;
        std::mem::take(&mut roster.halt.has_turn) || roster.dismissed
    }
}
