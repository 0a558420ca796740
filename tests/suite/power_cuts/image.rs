//! What is asked of every crash image: it opens, keeps its promise, passes fsck, takes more writes and
//! survives a second cut.

use pmfs_core::{Errno, Files, Kind, Node, Pool, WriteFlags};
use pmfs_sim::{Machine, Recording, Search};

use super::promise::Promise;
use crate::harness::devices::Members;
use crate::harness::op::{Data, new_inode};
use crate::harness::rig::{Context, Rig, open_options};
use crate::harness::tree::{Entry, Tree};

/// Later than any open within a workload.
const NTH_OPEN: i64 = 10_000;
const PROBE: &str = "probe";

pub fn check(
    machine: &mut Machine,
    rig: Rig,
    promise: Promise<'_>,
    second_cut: Search,
) -> Result<(), String> {
    let prefers_earlier = machine.images().is_multiple_of(2);
    let (trace, outcome) = machine.record(|run| {
        let (pool, members) = open_either(run, promise, prefers_earlier)?;
        let recovered = Tree::observe(&pool)?;
        promise.check(&recovered)?;
        let trees = write_more(run, &pool, rig, recovered).context("after recovery")?;
        pool.close().context("close")?;
        Ok::<_, String>((trees, members))
    });
    let (trees, members) = outcome?;
    let devices = &machine.devices();
    members.fsck(devices).context("before recovery")?;

    // Now fsck has a checkpoint, and so the pool's own idea of what is free, to hold against its walk.
    machine.branch(|machine| {
        machine.keep(&trace);
        members.fsck(devices).context("after recovery, more writes and a clean close")
    })?;

    Ok(machine.cut_power(&trace, second_cut, |machine, marks| {
        let (_, outcome) = machine.record(|run| {
            let pool = open(run, promise, members, NTH_OPEN + 1)?;
            let found = Tree::observe(&pool);
            pool.abandon();
            found
        });
        let found = outcome?;
        match marks.len().checked_sub(1) {
            None => promise.check(&found)?,
            Some(step) if trees.get(step + 1) == Some(&found) => {}
            Some(step) => {
                trees[step].compare(&found).context("what was seen after recovery changed")?
            }
        }
        members.fsck(devices)
    })?)
}

/// Opens the pool on the devices that it had before or after the operation in flight.
fn open_either<'a>(
    run: &Recording,
    promise: Promise<'a>,
    prefers_earlier: bool,
) -> Result<(Pool, &'a Members), String> {
    let mut choices: Vec<_> = promise.states().iter().map(|state| &state.members).collect();
    choices.dedup();
    if !prefers_earlier {
        choices.reverse();
    }
    let attempt = |members: &'a Members| {
        members.open(run, open_options(run, NTH_OPEN)).map(|pool| (pool, members))
    };
    let opened = attempt(choices[0])
        .or_else(|error| choices.get(1).map_or(Err(error), |other| attempt(other)));
    let (pool, members) = opened.context("open")?;
    require_capacity(&pool, promise, members).map(|()| (pool, members))
}

fn open(
    run: &Recording,
    promise: Promise<'_>,
    members: &Members,
    nth: i64,
) -> Result<Pool, String> {
    let pool = members.open(run, open_options(run, nth)).context("open")?;
    require_capacity(&pool, promise, members).map(|()| pool)
}

fn require_capacity(pool: &Pool, promise: Promise<'_>, members: &Members) -> Result<(), String> {
    let capacity = pool.space().total_bytes;
    let is_known =
        promise.states().iter().any(|it| (&it.members, it.capacity) == (members, capacity));
    is_known.then_some(()).ok_or(format!("the pool holds {capacity} bytes on {members:?}"))
}

/// Creates one file and overwrites the start of another. Returns the tree before and after each, and
/// marks the moments from which they hold.
fn write_more(
    run: &Recording,
    pool: &Pool,
    rig: Rig,
    recovered: Tree,
) -> Result<[Tree; 3], String> {
    let allow_full = |outcome: Result<(), Errno>| match outcome {
        Err(Errno(libc::ENOSPC)) if rig.may_fill => Ok(false),
        outcome => outcome.map(|()| true).context("a write failed"),
    };
    let bytes = Data(4200, 99).bytes();
    let mut created = recovered.clone();
    let refresh = |tree: &mut Tree, node: Node| {
        let entry = std::rc::Rc::new(Entry::read(pool, node).context("read")?);
        let same = tree.0.values_mut().filter(|old| old.stat.node == entry.stat.node);
        same.for_each(|old| *old = entry.clone());
        Ok::<_, String>(entry)
    };

    run.mark(0);
    let probe = pool.create_with(Node::ROOT, PROBE.as_bytes(), &new_inode(Kind::File), &bytes);
    run.mark(0);
    if let (true, Ok(probe)) = (allow_full(probe.map(drop))?, probe) {
        refresh(&mut created, Node::ROOT)?;
        let entry = refresh(&mut created, probe.node)?;
        if [entry.page(0), entry.page(1)].concat()[..bytes.len()] != bytes {
            return Err("a new file reads back wrong".to_owned());
        }
        created.0.insert(PROBE.to_owned(), entry);
    }

    let mut written = created.clone();
    let mut stats = recovered.0.values().map(|entry| entry.stat);
    if let Some(file) = stats.find(|stat| stat.kind == Kind::File && stat.node.ino != 0) {
        let outcome = pool.write(file.node, 0, &bytes[..100], WriteFlags::default());
        if allow_full(outcome.map(drop))?
            && refresh(&mut written, file.node)?.page(0)[..100] != bytes[..100]
        {
            return Err("an overwrite reads back wrong".to_owned());
        }
    }
    run.mark(0);
    written.compare(&Tree::observe(pool)?).context("more writes changed something else")?;
    Ok([recovered, created, written])
}
