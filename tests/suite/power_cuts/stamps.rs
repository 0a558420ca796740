//! Two cuts that tear two entries at the same place in a log.
//!
//! An entry that lost just its stamp looks like any garbage, so recovery neither counts nor erases
//! it. If the next operation got the same stamp and only that word of it arrived, the first would
//! validate after all. Recovery prevents that by resuming each lane beyond every stamp it may have used.

use pmfs_core::Pool;
use pmfs_sim::{Machine, Recording, Search};

use super::promise::Promise;
use super::workload::Workload;
use super::{Trial, Verdict};
use crate::harness::driver::Driver;
use crate::harness::op::{Data, Op};
use crate::harness::rig::{Context, Rig, fsck, open_options};
use crate::harness::tree::Tree;

const RIG: Rig = Rig { lanes: 1, thread_per_op: false, ..Rig::PLAIN };
/// The most operations whose stamps recovery cannot see, apart from the torn one.
const MOST_HIDDEN: usize = 2;

/// The operation before the first cut and the one before the second. Each takes one line of log.
const PAIRS: [[Op; 2]; 2] = [
    [Op::Write("a", 0, Data(8, 7)), Op::Write("a", 16, Data(8, 8))],
    [Op::Truncate("a", 0), Op::Truncate("a", 1 << 20)],
];

/// Operations that use up stamps in another log.
fn elsewhere(count: usize) -> Vec<Op> {
    (0..count).map(|n| Op::Write("d/a", 0, Data(8, n as u8))).collect()
}

pub fn campaign(trial: Trial) -> Verdict {
    let mut machine = trial.machine(RIG);
    while machine.images() < trial.quota {
        for pair in &PAIRS {
            for hidden in 0..=MOST_HIDDEN {
                cut_twice(&mut machine, hidden, pair)
                    .map_err(|why| format!("{pair:?} after {hidden} hidden stamps\n{why}"))?;
            }
        }
    }
    Ok(machine.images())
}

fn cut_twice(machine: &mut Machine, hidden: usize, pair: &[Op; 2]) -> Result<(), String> {
    // Cleaning drops their stamps from the log, and their finished mark is still in the cache.
    let setup = [vec![Op::Settle], elsewhere(hidden), vec![Op::Clean("d/a")]].concat();
    let workload = Workload { setup, ops: vec![pair[0].clone()] };
    let (trace, history) = workload.record(machine, RIG)?;
    Ok(machine.cut_power(&trace, Search::EachWord, |machine, marks| {
        let promise = Promise { history: &history, done: marks.len() };
        // If the lane resumed too early, one of these counts leads to the torn entry's stamp.
        (0..=hidden).try_for_each(|count| cut_again(machine, promise, count, &pair[1]))
    })?)
}

fn cut_again(
    machine: &mut Machine,
    promise: Promise<'_>,
    count: usize,
    second: &Op,
) -> Result<(), String> {
    let (trace, outcome) = machine.record(|run| {
        with_pool(run, 1, |driver| {
            promise.check(&driver.observe()?)?;
            for op in elsewhere(count) {
                driver.apply(&op).context("a write elsewhere")?;
            }
            let before = driver.observe()?;
            run.skip_to_here();
            driver.apply(second).context("the second operation")?;
            run.mark(0);
            Ok((before, driver.observe()?))
        })
    });
    let (before, after): (Tree, Tree) = outcome?;
    Ok(machine.cut_power(&trace, Search::EachWord, |machine, returned| {
        let found = machine.record(|run| with_pool(run, 2, |driver| driver.observe())).1?;
        if !returned.is_empty() {
            after.compare(&found).context("the second operation had returned")?;
        } else if found != after {
            before.compare(&found).context("what was seen after recovery changed")?;
        }
        fsck(&machine.devices())
    })?)
}

/// Opens the pool for the `nth` time, and leaves it as a power cut would.
fn with_pool<T>(
    run: &Recording,
    nth: i64,
    work: impl FnOnce(&mut Driver) -> Result<T, String>,
) -> Result<T, String> {
    let pool = Pool::open(run.devices(), &open_options(run, nth)).context("open")?;
    let mut driver = Driver::new(pool);
    let outcome = work(&mut driver);
    driver.pool.abandon();
    outcome
}
