//! Stops a server's threads between calls, for a restart. Passing it writes no shared cache line.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Release, SeqCst};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pmfs_core::{Errno, Result};

const POLL: Duration = Duration::from_micros(200);

#[derive(Default)]
pub(crate) struct Gate {
    is_closed: AtomicBool,
    closed_at: Mutex<Option<Instant>>,
    passes: Mutex<Vec<Weak<IsInside>>>,
}

#[derive(Default)]
#[repr(align(128))]
struct IsInside(AtomicBool);

/// One thread's way through a gate.
pub(super) struct Pass {
    pub gate: Arc<Gate>,
    is_inside: Arc<IsInside>,
}

impl Gate {
    pub(super) fn pass(self: &Arc<Self>) -> Pass {
        let is_inside = Arc::default();
        let mut passes = self.passes.lock();
        if passes.len() == passes.capacity() {
            passes.retain(|pass| pass.strong_count() > 0);
        }
        passes.push(Arc::downgrade(&is_inside));
        Pass { gate: self.clone(), is_inside }
    }

    #[inline]
    pub fn is_closed(&self) -> bool {
        self.is_closed.load(SeqCst)
    }

    pub fn has_been_closed_for(&self, time: Duration) -> bool {
        self.is_closed() && self.closed_at.lock().is_some_and(|at| at.elapsed() >= time)
    }

    /// Tells whether every thread has left in time.
    pub(super) fn close(&self, patience: Duration) -> bool {
        *self.closed_at.lock() = Some(Instant::now());
        self.is_closed.store(true, SeqCst);
        let is_inside = |pass: &Weak<IsInside>| pass.upgrade().is_some_and(|it| it.0.load(SeqCst));
        while self.passes.lock().iter().any(is_inside) {
            if self.has_been_closed_for(patience) {
                return false;
            }
            thread::sleep(POLL);
        }
        true
    }

    /// If the restart goes ahead, the process ends meanwhile.
    pub(super) fn wait_until_open(&self) {
        while self.is_closed() {
            thread::sleep(5 * POLL);
        }
    }

    pub(super) fn open(&self) {
        self.is_closed.store(false, SeqCst);
    }
}

impl Pass {
    /// Tells whether it could.
    #[inline]
    pub fn enter(&self) -> bool {
        self.is_inside.0.store(true, SeqCst);
        let is_open = !self.gate.is_closed();
        if !is_open {
            self.leave();
        }
        is_open
    }

    /// For a handshake. Its client tries again, and then waits for whichever server accepts next.
    pub fn enter_or_hang_up(&self) -> Result<()> {
        if self.enter() { Ok(()) } else { Err(Errno(libc::ENOTCONN)) }
    }

    #[inline]
    pub fn leave(&self) {
        self.is_inside.0.store(false, Release);
    }
}
