//! Power cuts and media faults together.

use pmfs_core::{Errno, Files, Node, Pool};
use pmfs_sim::{Machine, Search};
use proptest::prelude::*;
use proptest::sample::Index;

use super::workload::EVERYWHERE;
use super::{Trial, Verdict};
use crate::harness::generate::{
    cleaning, extents, fixture, names, ops, restarts, snapshots, writes,
};
use crate::harness::op::{Data, Op};
use crate::harness::rig::{Context, Rig, fsck, open_options};
use crate::harness::session::Session;
use crate::harness::tree::{PAGE, Tree};

const SECTOR: usize = 512;

fn spoil_sector(machine: &mut Machine, device: usize, offset: usize) {
    machine.overwrite(device, offset - offset % SECTOR, &Data(SECTOR, 0xBA).bytes());
}

/// One sector of anything that the workload wrote is lost. Its repair, by a scrub or by
/// reading, is cut.
pub fn a_repair_can_be_cut_at_any_point(trial: Trial) -> Verdict {
    let setup = ops(vec![(4, writes()), (2, extents()), (2, names()), (1, snapshots())], 4);
    trial.on_each(&[Rig::PARITY, Rig::TWO_MIRRORED], |trial, rig| {
        trial.search(rig, (setup.clone(), any::<Index>()), |machine, (setup, victim)| {
            let (trace, tree) = machine.record(|run| {
                let mut session = Session::open(run, rig)?;
                session.apply_all(&fixture())?;
                session.apply_all(setup)?;
                let tree = session.state().tree;
                session.pool().close().context("close").map(|()| tree)
            });
            let tree = tree?;
            machine.keep(&trace);
            let stores: Vec<_> = trace.ranges_stored().collect();
            let (device, offset, len) = *victim.get(&stores);
            spoil_sector(machine, device, offset + victim.index(1 << 30) % len);
            cut_a_repair(machine, &tree, scrub)?;
            cut_a_repair(machine, &tree, read_everything)
        })
    })
}

/// A way to meet damage. It tells whether the pool should be whole afterwards.
type Remedy = fn(&Pool) -> Result<bool, String>;

fn scrub(pool: &Pool) -> Result<bool, String> {
    match &pool.scrub(&mut |_, _| true).context("scrub")?.damaged[..] {
        [] => Ok(true),
        [file, ..] => Err(format!("scrub could not repair {file:?}")),
    }
}

fn read_everything(pool: &Pool) -> Result<bool, String> {
    Tree::observe(pool)?;
    let counters = pool.info().counters;
    Ok(counters.metadata_repairs + counters.data_repairs > 0)
}

fn cut_a_repair(machine: &mut Machine, tree: &Tree, remedy: Remedy) -> Result<(), String> {
    let (trace, outcome) = machine.record(|run| {
        let pool = Pool::open(run.devices(), &open_options(run, 1)).context("open")?;
        run.skip_to_here();
        let is_whole = remedy(&pool);
        if is_whole == Ok(true) {
            run.mark(0);
        }
        pool.abandon();
        is_whole
    });
    outcome?;
    Ok(machine.cut_power(&trace, EVERYWHERE, |machine, repaired| {
        holds(machine, tree)?;
        if repaired.is_empty() { Ok(()) } else { fsck(&machine.devices()) }
    })?)
}

/// Both copies of everything must be durable by the time an operation returns, not just one.
pub fn what_has_returned_survives_a_cut_and_a_lost_sector(trial: Trial) -> Verdict {
    let rig = Rig { thread_per_op: true, ..Rig::PARITY };
    let mix = vec![(3, writes()), (3, names()), (2, cleaning()), (2, restarts()), (1, snapshots())];
    trial.search(rig, ops(mix, 4), |machine, ops| {
        let (trace, tree) = machine.record(|run| {
            let mut session = Session::open(run, rig)?;
            session.apply_all(&fixture())?;
            session.apply_all(ops)?;
            // Asking for the state may clean a log, and that must have returned too.
            let tree = session.state().tree;
            run.skip_to_here();
            Ok::<_, String>(tree)
        });
        let (tree, stores) = (tree?, trace.ranges_stored().collect::<Vec<_>>());
        stores.iter().rev().take(20).try_for_each(|&(device, offset, _)| {
            Ok(machine.cut_power(&trace, Search::Spot(1), |machine, _| {
                spoil_sector(machine, device, offset);
                holds(machine, &tree).context(&format!("with the sector at {offset:#x} lost"))
            })?)
        })
    })
}

fn holds(machine: &mut Machine, tree: &Tree) -> Result<(), String> {
    let (_, verdict) = machine.record(|run| {
        let pool = Pool::open(run.devices(), &open_options(run, 100)).context("open")?;
        tree.compare(&Tree::observe(&pool)?)
    });
    verdict
}

/// The last write before a cut is later damaged. Once the pool has had time to note that the write
/// finished, the file must report the damage instead of going back to its old bytes.
pub fn damage_is_never_taken_for_a_torn_write(trial: Trial) -> Verdict {
    let rig = Rig::PLAIN;
    trial.search(rig, ops(vec![(1, writes())], 3), |machine, setup| {
        let (trace, extents) = machine.record(|run| {
            let mut session = Session::open(run, rig)?;
            session.apply_all(&fixture())?;
            session.apply_all(setup)?;
            session.apply(&Op::Replace("a", Data(PAGE as usize, 7)))?;
            session.apply_all(&[
                Op::Settle,
                Op::Write("a", 0, Data(PAGE as usize, 8)),
                Op::Settle,
            ])?;
            run.skip_to_here();
            let pool = session.pool();
            pool.lookup(Node::ROOT, b"a")
                .and_then(|(file, _)| pool.extents(file))
                .context("extents")
        });
        let page = extents?[0];
        (0..SECTORS_TRIED).try_for_each(|sector| {
            Ok(machine.cut_power(&trace, Search::Everywhere { samples: 2 }, |machine, _| {
                spoil_sector(machine, page.member, page.member_offset as usize + sector * SECTOR);
                machine.record(|run| read_fails(Pool::open(run.devices(), &open_options(run, 1)))).1
            })?)
        })
    })
}

const SECTORS_TRIED: usize = PAGE as usize / SECTOR;

fn read_fails(pool: Result<Pool, pmfs_core::PoolError>) -> Result<(), String> {
    let pool = pool.context("open")?;
    match pool.lookup(Node::ROOT, b"a").and_then(|(file, _)| pool.read(file, 0, &mut [0; 8])) {
        Err(Errno(libc::EIO)) => Ok(()),
        other => Err(format!("reading the damaged page gave {other:?}")),
    }
}
