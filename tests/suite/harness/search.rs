//! Seeded random search for a failing case, with shrinking.

use std::cell::RefCell;
use std::env;
use std::fmt::Debug;
use std::io::{self, Write};

use pmfs_sim::catch_panic;
use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngSeed, TestCaseError, TestError, TestRunner};

/// The number in the environment variable `name`, if it is set.
pub fn setting(name: &str) -> Option<u64> {
    let text = env::var(name).ok()?;
    let number = text.replace('_', "").parse();
    Some(number.unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}")))
}

pub fn seed() -> u64 {
    setting("PMFS_SEED").unwrap_or(1)
}

/// Prints a line that the test harness does not capture.
pub fn announce(line: &str) {
    io::stderr().write_all(format!("{line}\n").as_bytes()).unwrap();
}

/// Runs `test` on random cases until the amounts of work that it returns add up to `quota`.
pub fn search<S: Strategy<Value: Debug>>(
    cases: S,
    quota: u64,
    shrink: bool,
    test: impl FnMut(&S::Value) -> Result<u64, String>,
) -> Result<u64, String> {
    let mut runner = TestRunner::new(Config {
        rng_seed: RngSeed::Fixed(seed()),
        max_shrink_iters: if shrink { 500 } else { 0 },
        failure_persistence: None,
        ..Config::default()
    });
    let state = RefCell::new((test, 0));
    while state.borrow().1 < quota {
        let case = cases.new_tree(&mut runner).unwrap();
        let verdict = runner.run_one(case, |case| {
            let (test, done) = &mut *state.borrow_mut();
            *done += catch_panic(|| test(&case)).map_err(TestCaseError::fail)?;
            Ok(())
        });
        if let Err(TestError::Fail(why, case)) = verdict {
            return Err(format!("{case:?}\n{why}"));
        }
    }
    Ok(state.into_inner().1)
}

/// Fails the test with the complaint as it is written, and the seed that replays it.
pub fn must_hold<T>(verdict: Result<T, String>) -> T {
    verdict.unwrap_or_else(|complaint| panic!("with PMFS_SEED={}: {complaint}", seed()))
}
