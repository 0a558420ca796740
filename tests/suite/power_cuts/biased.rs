//! Cuts while one thread holds its files and lanes by their bias, and others come to end it.
//!
//! The owner unlocks with a plain store, which the hardware keeps behind the fence. So a visitor that
//! arrives while the owner waits at that fence must see nothing that a cut could still take away.

use std::thread;
use std::time::Duration;

use pmfs_core::{Files, Node, OpenOptions, Pool, Protection, SNAPSHOTS_DIR, WriteFlags};
use pmfs_sim::{Machine, Recording, Trace};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::gate::{Gate, Hold};
use super::workload::EVERYWHERE;
use super::{Trial, Verdict, membarrier};
use crate::harness::op::new_inode;
use crate::harness::rig::{Context, MIB, Rig, fsck, unrecorded_devices};
use crate::harness::search::seed;
use crate::harness::tree::PAGE;

const RIG: Rig = Rig::PLAIN;
const FILES: [&[u8]; 2] = [b"x", b"y"];
const FIRST_LEN: usize = 2 * PAGE as usize;
const SNAPSHOT: &[u8] = b"s";

/// A thread earns a bias by taking a lock this often in a row.
const STREAK: usize = 1024;
/// The process gets one bias in each of the kernel's ticks, and none is longer than this.
const TICK: Duration = Duration::from_millis(10);
/// Other tests in the process compete for those, so a run may have to be repeated.
const ATTEMPTS: usize = 100;

/// What the owner does. Each writes the number of its step.
#[derive(Clone, Copy, Debug)]
enum Change {
    Append,
    Page,
    Pages,
    /// Of both files. On a biased file it stores its pages at once, not at its commit.
    Transaction,
}

#[derive(Clone, Copy, Debug)]
enum Visitor {
    /// Ends the bias of both files.
    Reader,
    /// Ends that of every lane.
    Snapshot,
    /// Ends that of one lane, by writing to a third file, and then takes the snapshot.
    Writer,
}

/// The visitor arrives at the first fence of the changes, and races with the rest.
type Round = (Visitor, Vec<Change>);
type Contents = [Vec<u8>; 2];

pub fn campaign(trial: Trial) -> Verdict {
    use Change::*;
    let changes = || vec(select(&[Append, Page, Pages, Transaction][..]), 1..3);
    let on_files = (Just(Visitor::Reader), changes());
    let on_lanes = (select(&[Visitor::Snapshot, Visitor::Writer][..]), changes());
    let rounds = (on_files, on_lanes).prop_map(|(a, b)| vec![a, b]).prop_shuffle();
    trial.search(RIG, rounds, |machine, rounds| cut(machine, rounds, false))
}

#[test]
fn an_unlock_that_overtakes_its_fence_is_found() {
    let rounds = [(Visitor::Reader, vec![Change::Page])];
    let complaint = cut(&mut RIG.formatted_machine(seed()), &rounds, true).unwrap_err();
    assert!(complaint.contains("step 1 was seen"), "{complaint}");
}

fn cut(machine: &mut Machine, rounds: &[Round], is_overtaken: bool) -> Result<(), String> {
    let states = states(rounds);
    let trace = record_biased(machine, rounds, &states, is_overtaken)?;
    Ok(machine.cut_power(&trace, EVERYWHERE, |machine, seen| {
        machine.run(|run| {
            let pool = Pool::open(run.devices(), &run.open_options()).context("open")?;
            let found = step_of(&states, &contents(&pool, Node::ROOT)?)?;
            let mut seen = seen.iter().max().map_or(0, |&step| step as usize);
            if !pool.snapshots().is_empty() {
                seen = seen.max(check_snapshot(&pool, rounds, &states)?);
            }
            if found < seen {
                return Err(format!("step {seen} was seen, and the files are at step {found}"));
            }
            pool.close().context("close")
        })?;
        fsck(&machine.devices())
    })?)
}

/// A run in which every visitor found its locks biased.
fn record_biased(
    machine: &mut Machine,
    rounds: &[Round],
    states: &[Contents],
    is_overtaken: bool,
) -> Result<Trace, String> {
    for _ in 0..ATTEMPTS {
        let (trace, was_biased) = machine.record(|run| {
            let (gate, pool) = Gate::open(run)?;
            let was_biased = race(run, &gate, &pool, rounds, states, is_overtaken);
            pool.abandon();
            was_biased
        });
        if was_biased? {
            return Ok(trace);
        }
        allow_bias()?;
    }
    Err("the locks were never biased: this test needs the membarrier system call".to_owned())
}

/// No lock is biased until some pool's background thread has seen a write, and asked the kernel.
fn allow_bias() -> Result<(), String> {
    let devices = unrecorded_devices(4 * MIB, Protection::Checksums);
    let pool = Pool::open(&devices, &OpenOptions::default()).context("open")?;
    create(&pool, b"f")?;
    thread::sleep(3 * TICK);
    pool.close().context("close")
}

/// Tells whether every visitor ended the biases that it should.
fn race(
    run: &Recording,
    gate: &Gate,
    pool: &Pool,
    rounds: &[Round],
    states: &[Contents],
    is_overtaken: bool,
) -> Result<bool, String> {
    let files = [create(pool, FILES[0])?, create(pool, FILES[1])?];
    let third = create(pool, b"z")?;
    earn_biases(pool, files)?;
    run.skip_to_here();

    let hold = Hold { after: 0, patience: Duration::from_millis(5), is_overtaken };
    let mut step = 0;
    for (visitor, changes) in rounds {
        let work = || {
            changes.iter().try_for_each(|change| {
                step += 1;
                change.apply(pool, files, step).context("the owner")
            })
        };
        let visit = || {
            visitor.visit(run, pool, third, states)?;
            Ok(membarrier::issued_by_this_thread())
        };
        let ended = gate.overlap(hold, work, visit)?.ok_or("the owner never fenced")?.outcome;
        run.mark(step.into());
        if ended < visitor.locks() {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Takes each file and each lane often enough, by calls that store nothing.
fn earn_biases(pool: &Pool, files: [Node; 2]) -> Result<(), String> {
    for file in files {
        thread::sleep(TICK);
        for _ in 0..STREAK {
            pool.write(file, 0, &[], WriteFlags::default()).context("an empty write")?;
        }
    }
    for _ in 0..RIG.lanes {
        thread::sleep(TICK);
        for _ in 0..STREAK {
            pool.count_operations();
        }
    }
    Ok(())
}

impl Change {
    /// Where it writes, or `None` for the end, and how much.
    fn range(self) -> (Option<usize>, usize) {
        match self {
            Change::Append => (None, 100),
            Change::Page | Change::Transaction => (Some(0), PAGE as usize),
            Change::Pages => (Some(100), 5000),
        }
    }

    fn apply(self, pool: &Pool, files: [Node; 2], step: u8) -> pmfs_core::Result<()> {
        let (start, len) = self.range();
        let flags = WriteFlags { append: start.is_none(), ..WriteFlags::default() };
        let offset = start.unwrap_or(0) as u64;
        let bytes = vec![step; len];
        let Change::Transaction = self else {
            return pool.write(files[0], offset, &bytes, flags).map(drop);
        };
        let transaction = pool.begin()?;
        for file in files {
            transaction.write(file, offset, &bytes, flags)?;
        }
        transaction.commit()
    }
}

impl Visitor {
    fn locks(self) -> usize {
        match self {
            Visitor::Reader => FILES.len(),
            Visitor::Snapshot | Visitor::Writer => RIG.lanes as usize,
        }
    }

    fn visit(
        self,
        run: &Recording,
        pool: &Pool,
        third: Node,
        states: &[Contents],
    ) -> Result<(), String> {
        if let Visitor::Reader = self {
            for (index, name) in FILES.into_iter().enumerate() {
                let bytes = read(pool, Node::ROOT, name)?;
                let step = states.iter().position(|state| state[index] == bytes);
                run.mark(step.ok_or("the reader saw part of a change")? as u64);
            }
            return Ok(());
        }
        if let Visitor::Writer = self {
            pool.write(third, 0, &[1; PAGE as usize], WriteFlags::default()).context("a write")?;
        }
        pool.create_snapshot(SNAPSHOT).context("a snapshot")
    }
}

/// The files before the first change and after each.
fn states(rounds: &[Round]) -> Vec<Contents> {
    let mut state = [vec![0; FIRST_LEN], vec![0; FIRST_LEN]];
    let mut states = vec![state.clone()];
    for (step, change) in (1..).zip(rounds.iter().flat_map(|(_, changes)| changes)) {
        let (start, len) = change.range();
        let files = if let Change::Transaction = change { 2 } else { 1 };
        for file in &mut state[..files] {
            let start = start.unwrap_or(file.len());
            file.resize(file.len().max(start + len), 0);
            file[start..start + len].fill(step);
        }
        states.push(state.clone());
    }
    states
}

/// The snapshot had to wait for the change at whose fence it began. Gives the step that it shows.
fn check_snapshot(pool: &Pool, rounds: &[Round], states: &[Contents]) -> Result<usize, String> {
    let earlier = rounds.iter().take_while(|(visitor, _)| matches!(visitor, Visitor::Reader));
    let awaited = 1 + earlier.map(|(_, changes)| changes.len()).sum::<usize>();
    let (dir, _) = pool.lookup(Node::ROOT, SNAPSHOTS_DIR).context("the snapshots")?;
    let (root, _) = pool.lookup(dir, SNAPSHOT).context("the snapshot")?;
    let step = step_of(states, &contents(pool, root)?)?;
    if step < awaited {
        return Err(format!("the snapshot shows step {step}, though it began within {awaited}"));
    }
    Ok(step)
}

fn step_of(states: &[Contents], found: &Contents) -> Result<usize, String> {
    let step = states.iter().position(|state| state == found);
    step.ok_or_else(|| "the files are as after no step".to_owned())
}

fn create(pool: &Pool, name: &[u8]) -> Result<Node, String> {
    let new = new_inode(pmfs_core::Kind::File);
    Ok(pool.create_with(Node::ROOT, name, &new, &[0; FIRST_LEN]).context("create")?.node)
}

fn read(pool: &Pool, dir: Node, name: &[u8]) -> Result<Vec<u8>, String> {
    let (file, _) = pool.lookup(dir, name).context("lookup")?;
    let mut bytes = Vec::new();
    pool.read_to_end(file, &mut bytes).context("read")?;
    Ok(bytes)
}

fn contents(pool: &Pool, dir: Node) -> Result<Contents, String> {
    Ok([read(pool, dir, FILES[0])?, read(pool, dir, FILES[1])?])
}
