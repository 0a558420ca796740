//! An owner and its visitors, on a value whose every access loom checks for a race.

use super::raw::Raw;
use super::sys::{self, Omission, STREAK};
use loom::cell::UnsafeCell;
use parking_lot::lock_api::{RawRwLock, RawRwLockDowngrade, RawRwLockTimed};
use std::panic::catch_unwind;
use std::rc::Rc;
use std::time::Instant;

#[derive(Clone, Copy)]
enum Step {
    Write,
    Read,
    TryWrite,
    TryRead,
    /// With a deadline that has passed.
    WriteUntil,
    /// Writes, and reads after a downgrade.
    Downgrade,
    /// Ends the thread, which frees its id.
    End,
}

use Step::*;

/// It takes no guards, since loom cannot run their destructors after a failure.
struct Counter {
    lock: Raw,
    value: UnsafeCell<usize>,
}

impl Counter {
    fn run(&self, steps: &[Step]) {
        steps.iter().for_each(|&step| self.take(step));
    }

    fn take(&self, step: Step) {
        match step {
            Write => {
                self.lock.lock_exclusive();
                self.write_and_unlock();
            }
            Read => {
                self.lock.lock_shared();
                self.read_and_unlock();
            }
            TryWrite if self.lock.try_lock_exclusive() => self.write_and_unlock(),
            TryRead if self.lock.try_lock_shared() => self.read_and_unlock(),
            WriteUntil if self.lock.try_lock_exclusive_until(Instant::now()) => {
                self.write_and_unlock();
            }
            TryWrite | TryRead | WriteUntil => {}
            Downgrade => {
                self.lock.lock_exclusive();
                self.write();
                // SAFETY: it has just been taken.
                unsafe { self.lock.downgrade() };
                self.read_and_unlock();
            }
            End => sys::end_thread(),
        }
    }

    fn write(&self) {
        // SAFETY: loom panics first if another access races with this one.
        self.value.with_mut(|value| unsafe { *value += 1 });
    }

    fn write_and_unlock(&self) {
        self.write();
        // SAFETY: every caller has just taken it to write.
        unsafe { self.lock.unlock_exclusive() };
    }

    fn read_and_unlock(&self) {
        // SAFETY: loom panics first if a write races with this.
        self.value.with(|value| unsafe { *value });
        // SAFETY: every caller holds it to read.
        unsafe { self.lock.unlock_shared() };
    }
}

/// The first thread earns the bias, and then all take their steps. Panics on a race or a deadlock.
fn explore(omission: Option<Omission>, threads: &'static [&'static [Step]]) {
    let mut model = loom::model::Builder::new();
    // How often a running thread is interrupted, unless `LOOM_MAX_PREEMPTIONS` asks for more.
    model.preemption_bound.get_or_insert(if threads.len() > 2 { 1 } else { 2 });
    model.check(move || {
        sys::begin(omission);
        let counter = Rc::new(Counter { lock: Raw::INIT, value: UnsafeCell::new(0) });
        counter.run(&[Write; STREAK as usize]);
        assert!(counter.lock.bias().is_mine(), "the owner has no bias");
        let spawn = |steps: &&'static [Step]| {
            let steps = *steps;
            let counter = counter.clone();
            loom::thread::spawn(move || counter.run(steps))
        };
        let visitors: Vec<_> = threads[1..].iter().map(spawn).collect();
        counter.run(threads[0]);
        visitors.into_iter().for_each(|visitor| visitor.join().unwrap());
        assert!(!counter.lock.is_locked_exclusive(), "the lock is broken: it was left taken");
        assert!(counter.lock.try_lock_exclusive(), "the lock is broken: it was left taken");
    });
}

const ONE_WRITER: &[&[Step]] = &[&[Write, Write], &[Write]];

#[test]
fn a_writer_never_meets_the_owner() {
    explore(None, ONE_WRITER);
}

#[test]
fn a_reader_never_meets_the_owner() {
    explore(None, &[&[Write, Read], &[Read, Write]]);
}

#[test]
fn an_attempt_that_fails_leaves_the_lock_as_it_was() {
    explore(None, &[&[Write, TryWrite], &[TryWrite, TryRead]]);
    explore(None, &[&[Write], &[WriteUntil, Write]]);
}

#[test]
fn a_downgrade_lets_no_writer_in() {
    explore(None, &[&[Downgrade], &[Downgrade]]);
}

/// The old owner may note the lock once more, while the new one is inside.
#[test]
fn the_bias_passes_safely_to_another_thread() {
    explore(None, &[&[Write], &[Write, Write, Write]]);
}

#[test]
fn a_second_reader_does_not_slip_in_behind_one_that_waits() {
    explore(None, &[&[Write], &[Read], &[TryRead]]);
}

#[test]
fn a_thread_that_inherits_a_seat_sees_what_its_bias_guarded() {
    explore(None, &[&[Write, End], &[TryWrite, Write]]);
}

#[test]
fn leaving_out_the_barrier_the_compiler_fence_or_the_second_look_is_found() {
    for omission in [Omission::Barrier, Omission::CompilerFence, Omission::SecondLook] {
        let outcome = catch_unwind(|| explore(Some(omission), ONE_WRITER));
        let Err(panic) = outcome else { panic!("{omission:?} went unnoticed") };
        let complaint = panic.downcast_ref::<String>().unwrap();
        let is_meeting = complaint.contains("Causality violation");
        assert!(
            is_meeting || complaint.contains("the lock is broken"),
            "{omission:?}: {complaint}"
        );
    }
}
