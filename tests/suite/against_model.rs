//! Long random sequences, with reopening and kills, do what the model does and leak nothing.

use pmfs_core::{Files, Kind, Node, Pool};
use pmfs_sim::Machine;

use crate::harness::generate::{self, SNAPSHOTS, fixture};
use crate::harness::op::Op;
use crate::harness::rig::{Context, MIB, Rig, fsck};
use crate::harness::search::{must_hold, search, seed, setting};
use crate::harness::session::Session;

/// A log's page and its mirror.
const CATALOG_SEGMENT: u64 = 2 * 4096;

fn agrees_with_the_model(rig: Rig, mix: Vec<(u32, generate::Phrase)>) {
    let mut spare: Option<Machine> = None;
    let operations = setting("PMFS_OPERATIONS").unwrap_or(6000);
    must_hold(search(generate::ops(mix, 60), operations, true, |ops| {
        let mut machine = spare.take().unwrap_or_else(|| rig.formatted_machine(seed()));
        machine.branch(|machine| run(machine, rig, ops))?;
        spare = Some(machine);
        Ok(ops.len() as u64)
    }));
}

fn run(machine: &mut Machine, rig: Rig, ops: &[Op]) -> Result<(), String> {
    let empty = machine.run(|run| {
        let mut session = Session::open(run, rig)?;
        let empty = settled_space(session.pool())?;
        session.apply_all(&fixture())?;
        session.apply_all(ops)?;
        session.apply(&Op::Reopen)?;
        session.compare().context("after the last reopening")?;
        session.pool().close().context("close").map(|()| empty)
    })?;
    fsck(&machine.devices())?;

    let left = machine.run(|run| {
        let pool = Pool::open(run.devices(), &run.open_options()).context("open")?;
        remove_all(&pool, Node::ROOT).context("removing everything")?;
        SNAPSHOTS.iter().for_each(|name| _ = pool.delete_snapshot(name.as_bytes()));
        settled_space(&pool)
    })?;
    // The catalog remembers each rollback for ever, which can take it out of its slot.
    let rolled_back = ops.iter().any(|op| matches!(op, Op::Rollback(_)));
    if left != empty && !(rolled_back && (left..=left + CATALOG_SEGMENT).contains(&empty)) {
        return Err(format!(
            "{empty} bytes were free at first, and {left} with everything deleted"
        ));
    }
    match machine.unreported_store() {
        Some((device, offset)) => Err(format!("the tap missed {offset:#x} on device {device}")),
        None => Ok(()),
    }
}

/// The free bytes once no log holds anything that it does not need.
pub fn settled_space(pool: &Pool) -> Result<u64, String> {
    pool.clean_log(Node::ROOT).and_then(|()| pool.settle()).context("settling")?;
    Ok(pool.space().free_bytes)
}

pub fn remove_all(pool: &Pool, dir: Node) -> pmfs_core::Result<()> {
    let mut children = Vec::new();
    pool.read_dir(dir, 0, &mut |child| {
        children.push((child.name.to_vec(), child.node, child.kind));
        true
    })?;
    for (name, node, kind) in children {
        if kind == Kind::Directory {
            remove_all(pool, node)?;
            pool.remove_dir(dir, &name)?;
        } else {
            pool.unlink(dir, &name)?;
        }
    }
    pool.list_xattrs(dir)?.iter().try_for_each(|name| pool.remove_xattr(dir, name))
}

fn roomy(rig: Rig) -> Rig {
    Rig { member_size: rig.member_size + 4 * MIB, ..rig }
}

#[test]
fn a_plain_pool_agrees_with_the_model() {
    agrees_with_the_model(roomy(Rig::PLAIN), generate::everything());
}

#[test]
fn three_devices_with_parity_agree_with_the_model() {
    agrees_with_the_model(roomy(Rig::THREE_WITH_PARITY), generate::everything());
}

#[test]
fn two_mirrored_devices_agree_with_the_model() {
    agrees_with_the_model(roomy(Rig::TWO_MIRRORED), generate::everything());
}

#[test]
fn a_buffered_pool_agrees_with_the_model() {
    agrees_with_the_model(roomy(Rig::BUFFERED), generate::everything());
}

#[test]
fn a_connection_agrees_with_the_model() {
    agrees_with_the_model(roomy(Rig::CONNECTED), generate::everything());
}

#[test]
fn eviction_changes_nothing() {
    agrees_with_the_model(roomy(Rig::EVICTING), generate::everything());
    agrees_with_the_model(roomy(Rig { evicts: true, ..Rig::BUFFERED }), generate::everything());
}

/// Only on a single lane does a fold often find the bytes that its lane has kept.
#[test]
fn small_writes_on_one_lane_agree_with_the_model() {
    let mix = vec![
        (8, generate::small_steps()),
        (2, generate::writes()),
        (1, generate::bursts()),
        (2, generate::extents()),
        (1, generate::maps()),
        (1, generate::names()),
        (1, generate::cleaning()),
    ];
    agrees_with_the_model(roomy(Rig { lanes: 1, ..Rig::PLAIN }), mix);
}

#[test]
fn long_runs_of_pages_are_freed_only_when_nothing_refers_to_them() {
    let mix = vec![(12, generate::long_runs()), (1, generate::snapshots())];
    let rig = Rig { member_size: 12 * MIB, ..Rig::PLAIN };
    agrees_with_the_model(rig, mix);
}

#[test]
fn logs_that_are_cleaned_in_pieces_agree_with_the_model() {
    let mix = vec![
        (2, generate::long_logs()),
        (4, generate::snapshots()),
        (1, generate::rollbacks()),
        (6, generate::cleaning()),
        (2, generate::writes()),
        (1, generate::handles()),
        (1, generate::restarts()),
    ];
    agrees_with_the_model(Rig::PLAIN, mix);
}

#[test]
fn defragmenting_changes_nothing() {
    let mix = vec![
        (1, generate::ageing()),
        (6, generate::defrags()),
        (5, generate::snapshots()),
        (6, generate::extents()),
        (3, generate::writes()),
        (2, generate::names()),
        (2, generate::handles()),
        (2, generate::cleaning()),
        (1, generate::maps()),
        (1, generate::restarts()),
    ];
    agrees_with_the_model(roomy(Rig::PLAIN), mix.clone());
    agrees_with_the_model(roomy(Rig::TWO_MIRRORED), mix);
}

#[test]
fn snapshots_agree_with_the_model_through_cleaning_reflinks_and_rollback() {
    let mix = vec![
        (6, generate::snapshots()),
        (2, generate::rollbacks()),
        (4, generate::writes()),
        (4, generate::extents()),
        (3, generate::names()),
        (1, generate::attributes()),
        (1, generate::handles()),
        (4, generate::cleaning()),
        (2, generate::restarts()),
    ];
    agrees_with_the_model(roomy(Rig::PLAIN), mix);
}
