//! The core's lock protocol, under thread schedules that shuttle chooses.

use std::sync::Arc;

use pmfs_core::locks::{Lock, LockSet};
use pmfs_sim::catch_panic;
use shuttle::scheduler::RandomScheduler;
use shuttle::sync::{Mutex, MutexGuard};
use shuttle::{Config, FailurePersistence, Runner, thread};

use crate::harness::search::{must_hold, seed};

const SCHEDULES: usize = 3000;

/// Counts the operations that have changed it.
#[derive(Default)]
struct Inode(Mutex<usize>);

impl Lock for Inode {
    type Guard<'a> = MutexGuard<'a, usize>;

    fn wait(&self) -> Self::Guard<'_> {
        self.0.lock().unwrap()
    }

    fn attempt(&self) -> Option<Self::Guard<'_>> {
        self.0.try_lock().ok()
    }
}

#[derive(Default)]
struct Pool {
    inodes: [Inode; 3],
    lane: Mutex<()>,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Operation,
    Transaction,
    /// Takes the lane before its inodes, as an operation does that copies its data first.
    EarlyLane,
    /// The same without telling the lock set, which breaks the protocol.
    HiddenLane,
}

impl Pool {
    fn change(&self, role: Role, inodes: &[usize]) {
        let mut locks = LockSet::new(role == Role::Transaction);
        loop {
            let early = matches!(role, Role::EarlyLane | Role::HiddenLane);
            let lane = early.then(|| self.lane.lock().unwrap());
            let mut take = |&ino: &usize| {
                let guard = locks.acquire(&self.inodes[ino], role == Role::EarlyLane)?;
                Some(locks.keep(ino as u64, guard))
            };
            if inodes.iter().all(|ino| take(ino).is_some()) {
                let _lane = lane.unwrap_or_else(|| self.lane.lock().unwrap());
                return locks.held_mut().iter_mut().for_each(|(_, changes)| **changes += 1);
            }
            drop(lane);
            locks.back_off();
        }
    }
}

/// Fails if any schedule deadlocks, never ends, or applies a change other than once.
fn explore(threads: &'static [(Role, &'static [usize])]) -> Result<usize, String> {
    let race = move || {
        let pool = Arc::new(Pool::default());
        let spawn = |&(role, inodes): &(Role, &'static [usize])| {
            let pool = pool.clone();
            thread::spawn(move || pool.change(role, inodes))
        };
        let running: Vec<_> = threads.iter().map(spawn).collect();
        running.into_iter().for_each(|thread| thread.join().unwrap());
        for (ino, inode) in pool.inodes.iter().enumerate() {
            assert_eq!(*inode.wait(), threads.iter().filter(|(_, all)| all.contains(&ino)).count());
        }
    };
    let mut config = Config::new();
    config.failure_persistence = FailurePersistence::None;
    let runner = Runner::new(RandomScheduler::new_from_seed(seed(), SCHEDULES), config);
    catch_panic(|| Ok(runner.run(race)))
}

#[test]
fn inodes_taken_in_any_order_never_deadlock() {
    let schedules = must_hold(explore(&[
        (Role::Operation, &[0, 1]),
        (Role::Operation, &[1, 2, 0]),
        (Role::EarlyLane, &[2, 1]),
        (Role::Transaction, &[2, 0, 1]),
    ]));
    assert_eq!(schedules, SCHEDULES);
}

#[test]
fn breaking_either_rule_of_the_protocol_is_found() {
    let two_seniors = explore(&[(Role::Transaction, &[0, 1]), (Role::Transaction, &[1, 0])]);
    assert!(two_seniors.unwrap_err().contains("deadlock"));
    let hidden_lane = explore(&[(Role::Operation, &[0]), (Role::HiddenLane, &[0])]);
    assert!(hidden_lane.unwrap_err().contains("deadlock"));
}
