//! Decides which threads listen for requests, and how.
//!
//! Most of a round trip is waking a thread, and the kernel wakes its readers in turn, each with a
//! cold cache. So one thread serves for as long as it keeps up, and stays awake for a moment after
//! each request. The others rest here, out of the kernel's sight, until requests queue up or one
//! takes long. fuser has no hook for this, so it happens at both ends of each request.

mod halt;
mod queue;
mod stream;

use std::cell::{Cell, OnceCell};
use std::mem;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use halt::Halt;
use queue::Queue;
use stream::{Stream, finds_core_shared};

/// Long enough for a caller to wake up and send its next request.
pub const DEFAULT_SPIN: Duration = Duration::from_micros(100);
/// A request that takes this long no longer holds up those behind it.
const STALL: Duration = Duration::from_millis(2);
/// A spin that overruns by this much has lost its core to other work.
const PREEMPTED: Duration = Duration::from_micros(500);
/// After requests have queued up, no thread rests for this many more.
const RUSH: u64 = 256;
/// A spinning thread yields after its first look, and then once in this many.
const LOOKS_PER_YIELD: u32 = 16;

thread_local! {
    /// Whether this thread had to spin for the request that it serves next.
    static WAS_IDLE: Cell<bool> = const { Cell::new(false) };
}

pub struct Servers {
    queue: Queue,
    spin: Duration,
    cores: usize,
    max_spinning: usize,
    roster: Mutex<Roster>,
    bell: Condvar,
}

/// Counts only threads that have served a request.
#[derive(Default)]
struct Roster {
    /// Spinning, asleep in the kernel, or on their way there.
    listening: usize,
    spinning: usize,
    resting: usize,
    /// Resting threads that are to start listening.
    called: usize,
    /// Whether a resting thread is looking out for a stall.
    watched: bool,
    /// Only the thread that watches extends it, and ends it before it stops watching.
    stream: Stream,
    requests: u64,
    /// Whether another request was already waiting when the latest began.
    had_follower: bool,
    rush_until: u64,
    no_spin_until: Option<Instant>,
    halt: Halt,
    dismissed: bool,
}

impl Roster {
    fn is_rushed(&self) -> bool {
        self.requests < self.rush_until
    }

    fn ends_rest(&self) -> bool {
        self.dismissed || self.halt.is_wanted
    }
}

/// A thread's record among the servers. Its thread ends only when the mount does, and then all must.
struct Member(Arc<Servers>);

impl Drop for Member {
    fn drop(&mut self) {
        self.0.roster.lock().dismissed = true;
        self.0.bell.notify_all();
    }
}

impl Servers {
    pub fn new(device: OwnedFd, spin: Duration) -> Arc<Self> {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        Arc::new(Self::on_cores(device, spin, cores))
    }

    fn on_cores(device: OwnedFd, spin: Duration, cores: usize) -> Self {
        // On a single core the caller can only run once this thread sleeps.
        let max_spinning = if spin.is_zero() || cores == 1 { 0 } else { cores.div_ceil(8) };
        let (roster, bell) = Default::default();
        let queue = Queue(device);
        // A predecessor may have died in the middle of a stream.
        queue.set_blocking(true);
        Self { queue, spin, cores, max_spinning, roster, bell }
    }

    /// Comes before a request. `awaited` tells that its caller is blocked on it, so that two such
    /// requests at once mean work that could run in parallel.
    pub fn begin(self: &Arc<Self>, awaited: bool) {
        thread_local!(static MEMBER: OnceCell<Member> = const { OnceCell::new() });
        // Looking is a system call, and seldom finds a second request in a queue that just was empty.
        let has_follower =
            !WAS_IDLE.take() && awaited && self.cores > 1 && self.queue.has_request();

        let mut roster = self.roster.lock();
        MEMBER.with(|member| match member.get() {
            Some(_) => roster.listening -= 1,
            None => drop(member.set(Member(Arc::clone(self)))),
        });
        roster.requests += 1;
        // Only the next request shows what was waiting. Even a lone caller leaves FORGETs behind.
        let queued = mem::replace(&mut roster.had_follower, has_follower) && awaited;
        if queued {
            roster.rush_until = roster.requests + RUSH;
        }
        if roster.listening + roster.called == 0
            && roster.resting > 0
            && (queued || !roster.watched)
        {
            roster.called += usize::from(queued);
            self.bell.notify_one();
        }
    }

    /// Comes after the reply. Returns when this thread should read from the kernel again.
    pub fn end(&self) {
        let mut roster = self.roster.lock();
        while !self.wait_for_turn(&mut roster) && roster.listening > 0 && !roster.is_rushed() {
            self.rest(&mut roster);
            if !roster.halt.is_wanted {
                break;
            }
        }
        roster.listening += 1;

        let start = Instant::now();
        let spins = roster.spinning < self.max_spinning && roster.no_spin_until < Some(start);
        let paused = roster.stream.has_paused(start, self.spin);
        if !spins || paused || roster.is_rushed() || finds_core_shared(roster.requests) {
            roster.stream.end(&self.queue);
        }
        if spins {
            let read_spins = roster.stream.is_steady();
            roster.spinning += 1;
            MutexGuard::unlocked(&mut roster, || self.spin_until(start + self.spin, read_spins));
            roster.spinning -= 1;
            // On a busy core a spinning thread waits for its turn, while a sleeping one would be
            // woken at once. Stop for long enough that such waits are a small share of the time.
            let lost = start.elapsed().saturating_sub(self.spin);
            if lost > PREEMPTED {
                roster.no_spin_until = Some(start + lost.min(10 * STALL) * 32);
            }
        }
    }

    fn rest(&self, roster: &mut MutexGuard<'_, Roster>) {
        roster.resting += 1;
        while !roster.ends_rest() {
            if roster.called > 0 {
                roster.called -= 1;
                break;
            }
            if !roster.watched && self.watch(roster) {
                break;
            }
            if roster.called == 0 && !roster.ends_rest() {
                self.bell.wait(roster);
            }
        }
        roster.resting -= 1;
    }

    /// Watches for as long as requests keep coming. Returns whether the last of them has stalled.
    fn watch(&self, roster: &mut MutexGuard<'_, Roster>) -> bool {
        roster.watched = true;
        let stalled = loop {
            let seen = roster.requests;
            self.bell.wait_for(roster, STALL);
            if roster.called > 0 || roster.ends_rest() {
                break false;
            }
            if roster.requests == seen {
                break roster.listening == 0;
            }
            roster.stream.extend(&self.queue);
        };
        roster.stream.end(&self.queue);
        roster.watched = false;
        stalled
    }

    /// With `read_spins`, it leaves all but the first look to the read that follows.
    fn spin_until(&self, deadline: Instant, read_spins: bool) {
        let mut looks = 0;
        while Instant::now() < deadline {
            if self.queue.has_request() {
                return WAS_IDLE.set(looks > 0);
            } else if looks % LOOKS_PER_YIELD == 0 {
                // The caller may have been woken on this very core.
                thread::yield_now();
            }
            if read_spins {
                return WAS_IDLE.set(true);
            }
            looks += 1;
        }
    }
}

#[cfg(test)]
mod tests;
