//! Decides which threads listen for requests, and how.
//!
//! Most of a round trip is waking a thread, and the kernel wakes its readers in turn, each with a
//! cold cache. So one thread serves for as long as it keeps up, and stays awake for a moment after
//! each request. The others rest here, out of the kernel's sight, until requests queue up or one
//! takes long. fuser has no hook for this, so it happens at both ends of each request.

use std::cell::{Cell, OnceCell};
use std::mem;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use parking_lot::{Condvar, Mutex, MutexGuard};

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

pub struct Crew {
    device: OwnedFd,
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
    requests: u64,
    /// Whether another request was already waiting when the latest began.
    had_follower: bool,
    rush_until: u64,
    no_spin_until: Option<Instant>,
    dismissed: bool,
}

/// A thread's place in the crew. Its thread ends only when the mount does, and then all must.
struct Member(Arc<Crew>);

impl Drop for Member {
    fn drop(&mut self) {
        self.0.roster.lock().dismissed = true;
        self.0.bell.notify_all();
    }
}

impl Crew {
    pub fn new(device: OwnedFd, spin: Duration) -> Arc<Self> {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        // On a single core the caller can only run once this thread sleeps.
        let max_spinning = if spin.is_zero() || cores == 1 { 0 } else { cores.div_ceil(8) };
        Arc::new(Self {
            device,
            spin,
            cores,
            max_spinning,
            roster: Mutex::default(),
            bell: Condvar::new(),
        })
    }

    /// Comes before a request. `awaited` tells that its caller is blocked on it, so that two such
    /// requests at once mean work that could run in parallel.
    pub fn begin(self: &Arc<Self>, awaited: bool) {
        thread_local!(static MEMBER: OnceCell<Member> = const { OnceCell::new() });
        // Looking is a system call, and seldom finds a second request in a queue that just was empty.
        let has_follower = !WAS_IDLE.take() && awaited && self.cores > 1 && self.request_waits();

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
        if roster.listening > 0 && roster.requests >= roster.rush_until {
            self.rest(&mut roster);
        }
        roster.listening += 1;

        let start = Instant::now();
        if roster.spinning < self.max_spinning && roster.no_spin_until < Some(start) {
            roster.spinning += 1;
            MutexGuard::unlocked(&mut roster, || self.spin_until(start + self.spin));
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
        while !roster.dismissed {
            if roster.called > 0 {
                roster.called -= 1;
                break;
            }
            if !roster.watched && self.watch(roster) {
                break;
            }
            if roster.called == 0 && !roster.dismissed {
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
            if roster.called > 0 || roster.dismissed {
                break false;
            }
            if roster.requests == seen {
                break roster.listening == 0;
            }
        };
        roster.watched = false;
        stalled
    }

    fn spin_until(&self, deadline: Instant) {
        let mut looks = 0;
        while Instant::now() < deadline {
            if self.request_waits() {
                return WAS_IDLE.set(looks > 0);
            } else if looks % LOOKS_PER_YIELD == 0 {
                // The caller may have been woken on this very core.
                thread::yield_now();
            }
            looks += 1;
        }
    }

    fn request_waits(&self) -> bool {
        poll(&mut [PollFd::new(self.device.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) != Ok(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::Write;

    /// Serves requests that are awaited or not, on two cores, with another always in the queue.
    fn rushes_after(requests: &[bool]) -> bool {
        let (device, mut kernel) = std::io::pipe().unwrap();
        kernel.write_all(b"a request").unwrap();
        let mut crew = Crew::new(device.into(), Duration::ZERO);
        Arc::get_mut(&mut crew).unwrap().cores = 2;
        let serve = || {
            for &awaited in requests {
                crew.begin(awaited);
                crew.end();
            }
        };
        thread::scope(|scope| scope.spawn(serve).join().unwrap());
        crew.roster.lock().rush_until > 0
    }

    #[test]
    fn only_two_callers_at_once_start_a_rush() {
        assert!(!rushes_after(&[true, false, true, false]));
        assert!(rushes_after(&[true, true]));
    }
}
