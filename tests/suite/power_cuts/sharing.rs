//! Cuts under a quota, while one is set, and while a snapshot is received or restored.

use pmfs_core::{Node, Pool};
use pmfs_sim::{Machine, Search};
use proptest::prelude::*;

use super::{Trial, Verdict};
use crate::backups::{Spare, stream};
use crate::harness::driver::Driver;
use crate::harness::generate::{fixture, ops};
use crate::harness::op::Op;
use crate::harness::rig::{Context, MIB, Rig, fsck, open_options};
use crate::harness::tree::Tree;
use crate::quotas::{limit, plain_work, recount};

type Step<'a> = Box<dyn Fn(&Pool) + 'a>;

fn doing(ops: &[Op]) -> Step<'_> {
    Box::new(move |pool| {
        let mut driver = Driver::new(pool.clone());
        ops.iter().for_each(|op| _ = driver.apply(op));
    })
}

/// The files, and each quota's directory and limit.
type State = (Tree, Vec<(Vec<u8>, u64)>);

fn state(pool: &Pool) -> Result<State, String> {
    let limits = pool.quotas().into_iter().map(|quota| (quota.path, quota.limit_bytes));
    Ok((Tree::observe(pool)?, limits.collect()))
}

/// Every step after the first must be atomic, and keep usage exact. `go_on` gets each recovered
/// pool, and the number of steps that it shows.
fn cut(
    machine: &mut Machine,
    steps: &[Step<'_>],
    search: Search,
    go_on: impl Fn(&Pool, usize) -> Result<(), String>,
) -> Result<(), String> {
    let (trace, states) = machine.record(|run| {
        let pool = Pool::open(run.devices(), &open_options(run, 0)).context("open")?;
        steps[0](&pool);
        run.skip_to_here();
        let mut states = vec![state(&pool)?];
        for step in &steps[1..] {
            step(&pool);
            run.mark(0);
            states.push(state(&pool)?);
        }
        pool.abandon();
        Ok::<_, String>(states)
    });
    let states = states?;
    Ok(machine.cut_power(&trace, search, |machine, marks| {
        fsck(&machine.devices()).context("before recovery")?;
        machine.run(|run| {
            let pool = Pool::open(run.devices(), &open_options(run, 1)).context("open")?;
            let (found, done) = (state(&pool)?, marks.len());
            let Some(shown) =
                [done + 1, done].into_iter().find(|&at| states.get(at) == Some(&found))
            else {
                states[done].0.compare(&found.0)?;
                return Err(format!("the quotas are {:?}", found.1));
            };
            recount(&pool)?;
            go_on(&pool, shown)?;
            pool.close().context("close")
        })?;
        fsck(&machine.devices()).context("after recovery")
    })?)
}

pub fn quotas(trial: Trial) -> Verdict {
    let cases = (ops(plain_work(), 6), ops(plain_work(), 3), ops(plain_work(), 2), 2..20u64);
    trial.search(Rig::PLAIN, cases, |machine, (before, under, after, pages)| {
        let before = [fixture(), before.clone()].concat();
        let lift = |pool: &Pool| {
            pool.quotas().last().inspect(|quota| pool.remove_quota(Node::any(quota.ino)).unwrap());
        };
        let mut steps =
            vec![doing(&before), Box::new(|pool| _ = limit(pool, "d", *pages, Some(6)))];
        steps.extend(under.chunks(1).map(doing));
        steps.push(Box::new(|pool| limit(pool, "", 2 * pages, None).unwrap()));
        steps.extend(after.chunks(1).map(doing).chain([Box::new(lift) as Step<'_>]));
        cut(machine, &steps, Search::Everywhere { samples: 1 }, |_, _| Ok(()))
    })
}

pub fn receiving_and_restoring(trial: Trial) -> Verdict {
    let rig = Rig { member_size: 8 * MIB, ..Rig::PLAIN };
    trial.search(
        rig,
        (ops(plain_work(), 4), ops(plain_work(), 8)).boxed(),
        |machine, (first, second)| {
            let sender = Spare::with(12 * MIB, &fixture());
            for (ops, name) in [(first, "old"), (second, "new")] {
                doing(ops)(&sender.pool);
                sender.apply(&[Op::Snapshot(name)]);
            }
            let receive = |pool: &Pool, (name, base): (&str, Option<&str>)| {
                let stream = stream(&sender.pool, name, base, pool.resume_token().unwrap());
                pool.receive(&mut &stream[..], &mut |_, _| true).map(drop).context(name)
            };
            let streams = [("old", None), ("new", Some("old"))];
            let steps: [Step<'_>; 4] = [
                Box::new(|pool| limit(pool, "", 1000, None).unwrap()),
                Box::new(|pool| receive(pool, streams[0]).unwrap()),
                Box::new(|pool| receive(pool, streams[1]).unwrap()),
                Box::new(|pool| pool.restore(b"old", b"/", &mut |_, _| true).unwrap()),
            ];
            // What was cut off resumes.
            cut(machine, &steps, Search::Spot(100), |pool, shown| {
                streams.iter().skip(shown).try_for_each(|&stream| receive(pool, stream))
            })
        },
    )
}
