use super::raw::{Patience, is_grant_due};
use super::sys::STREAK;
use super::thread_id::{Note, ThreadId};
use super::*;
use crate::os;
use parking_lot::lock_api::RawRwLock;
use std::hint::black_box;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::mpsc;
use std::thread::{scope, spawn};
use std::time::{Duration, Instant};

fn raw<T>(lock: &BiasedLock<T>) -> &Raw {
    // SAFETY: nothing is unlocked through it.
    unsafe { lock.raw() }
}

fn require_barrier() {
    os::register_for_barrier();
    assert!(os::has_barrier(), "this test needs the membarrier system call");
}

/// Gives this thread the bias, without the streak and the ration.
fn grant<T>(lock: &BiasedLock<T>) {
    let raw = raw(lock);
    raw.take_exclusive(Patience::Endless);
    raw.bias.store(ThreadId::mine().next_note().0, Release);
    // SAFETY: it was taken above.
    unsafe { raw.ordinary.unlock_exclusive() };
}

#[test]
fn a_streak_earns_the_bias_and_another_thread_ends_it() {
    require_barrier();
    let lock = BiasedLock::new(());
    (1..STREAK).for_each(|_| drop(lock.write()));
    assert_eq!(raw(&lock).bias(), Note::NONE);
    let deadline = Instant::now() + Duration::from_secs(60);
    while !raw(&lock).bias().is_mine() {
        assert!(Instant::now() < deadline, "no grant came");
        drop(lock.write());
    }
    let guard = lock.write();
    assert!(lock.is_locked_exclusive() && !raw(&lock).ordinary.is_locked());
    drop(guard);
    scope(|threads| _ = threads.spawn(|| drop(lock.read())));
    assert_eq!(raw(&lock).bias(), Note::NONE);
}

#[test]
fn a_grant_comes_at_most_once_in_a_tick() {
    require_barrier();
    let (deadline, mut ticks) = (Instant::now() + Duration::from_secs(60), Vec::new());
    while ticks.len() < 10 {
        assert!(Instant::now() < deadline, "too few grants came");
        // A call during which the clock moved could belong to any tick in between.
        let tick = os::coarse_time();
        if is_grant_due() && os::coarse_time() == tick {
            assert!(!ticks.contains(&tick), "two grants in one tick");
            ticks.push(tick);
        }
    }
}

#[test]
fn while_the_owner_is_in_attempts_fail_and_waiters_wait() {
    require_barrier();
    let lock = BiasedLock::new(0);
    grant(&lock);
    let mut guard = lock.write();
    assert!(lock.try_write().is_none() && lock.try_read().is_none());
    let (has_tried, tried) = mpsc::channel();
    scope(|threads| {
        let other = threads.spawn(|| {
            let moment = Duration::from_millis(1);
            let attempts = [
                lock.try_write().is_some(),
                lock.try_read().is_some(),
                lock.try_write_for(moment).is_some(),
                lock.try_read_for(moment).is_some(),
            ];
            has_tried.send(()).unwrap();
            (attempts, *lock.read())
        });
        tried.recv().unwrap();
        std::thread::sleep(Duration::from_millis(20));
        *guard = 1;
        drop(WriteGuard::downgrade(guard));
        assert_eq!(other.join().unwrap(), ([false; 4], 1));
    });
    assert!(lock.try_write().is_some());
}

#[test]
fn a_thread_can_hold_more_biased_locks_than_it_has_notes() {
    require_barrier();
    let locks: Vec<_> = (0..20).map(BiasedLock::new).collect();
    locks.iter().for_each(grant);
    let free = || {
        let count = || locks.iter().filter(|lock| lock.try_write().is_some()).count();
        scope(|threads| threads.spawn(count).join().unwrap())
    };
    let mut guards: Vec<_> = locks.iter().map(BiasedLock::write).collect();
    assert_eq!(free(), 0);
    guards.truncate(5);
    assert_eq!(free(), 15);
}

#[test]
fn ids_are_freed_as_threads_end() {
    for _ in 0..3000 {
        assert_ne!(spawn(|| ThreadId::mine().next_note()).join().unwrap(), Note::NONE);
    }
}

#[test]
fn nobody_meets_the_owner_inside() {
    require_barrier();
    let (done, outcome) = mpsc::channel();
    spawn(move || done.send(race_the_owner()));
    // A meeting can also leave the lock taken for good.
    let (counted, turns) = outcome.recv_timeout(Duration::from_secs(60)).expect("the race hangs");
    assert_eq!(counted, turns);
}

/// Two threads count their turns under one lock. The owner's note must be slow to leave its CPU for
/// a missing barrier to show, so it follows stores that miss the cache.
fn race_the_owner() -> (u64, u64) {
    let (lock, is_over) = (BiasedLock::new(0u64), AtomicBool::new(false));
    let add = |count: &mut u64| *count = (0..20).fold(*count, |count, _| black_box(count)) + 1;
    let (own, others) = scope(|threads| {
        let other = threads.spawn(|| {
            let (mut turns, deadline) = (0, Instant::now() + Duration::from_secs(2));
            while turns < 50_000 && Instant::now() < deadline {
                if raw(&lock).bias() != Note::NONE {
                    add(&mut lock.write());
                    turns += 1;
                }
            }
            is_over.store(true, Relaxed);
            turns
        });
        let (mut turns, mut cold, mut random) =
            (0, vec![1u8; 64 << 20], fastrand::Rng::with_seed(1));
        while !is_over.load(Relaxed) {
            if raw(&lock).bias() == Note::NONE {
                grant(&lock);
            }
            (0..4).for_each(|_| black_box(&mut cold)[random.usize(..64 << 20)] = 0);
            add(&mut lock.write());
            turns += 1;
        }
        (turns, other.join().unwrap())
    });
    assert!(others > 0);
    (lock.into_inner(), own + others)
}
