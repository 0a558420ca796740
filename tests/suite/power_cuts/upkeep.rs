//! Cuts within a cleaning that takes several pieces, and within defragmenting.

use std::cell::Cell;

use pmfs_core::OpenOptions;
use pmfs_core::format::feature;
use pmfs_core::raw::Volume;
use pmfs_sim::{Machine, Search};
use proptest::prelude::*;

use super::workload::{Workload, workloads};
use super::{Trial, Verdict};
use crate::harness::generate::{
    ageing, defrags, extents, in_order, just, long_logs, names, ops, snapshots, writes,
};
use crate::harness::op::Op;
use crate::harness::rig::Rig;

/// A snapshot sees both inodes, so neither can be rewritten from DRAM.
fn long_logs_being_cleaned() -> impl Strategy<Value = Workload> {
    let more = ops(vec![(2, long_logs()), (2, snapshots()), (1, writes())], 3);
    let setup = in_order(vec![long_logs(), long_logs(), just(Op::Snapshot("held")), more]);
    workloads(setup, in_order(vec![just(Op::Clean("a")), just(Op::Clean("d"))]))
}

fn cleans_in_pieces(machine: &mut Machine, workload: &Workload) -> Result<bool, String> {
    machine.branch(|machine| {
        let (trace, _) = workload.record(machine, Rig::PLAIN)?;
        machine.keep(&trace);
        let options = OpenOptions { read_only: true, ..Default::default() };
        let superblock = Volume::open(&machine.devices(), &options).unwrap().superblock;
        Ok(superblock.required_features.get() & feature::PARTIAL_CLEANING != 0)
    })
}

pub fn cleaning_in_pieces(trial: Trial) -> Verdict {
    let partial = Cell::new(0);
    let images = trial.search(Rig::PLAIN, long_logs_being_cleaned(), |machine, workload| {
        partial.set(partial.get() + u32::from(cleans_in_pieces(machine, workload)?));
        workload.cut(machine, Rig::PLAIN, Search::Everywhere { samples: 2 }, Search::Spot(1))
    })?;
    (partial.get() > 0).then_some(images).ok_or("no log was cleaned in pieces".into())
}

pub fn a_kill_within_cleaning_in_pieces(trial: Trial) -> Verdict {
    trial.search(Rig::PLAIN, long_logs_being_cleaned(), |machine, workload| {
        workload.kill_everywhere_then_cut(machine, Rig::PLAIN)
    })
}

pub fn defragmenting(trial: Trial) -> Verdict {
    let sharing = ops(vec![(3, snapshots()), (3, extents()), (2, writes()), (1, names())], 8);
    let setup = in_order(vec![ageing(), sharing]);
    trial.on_each(&[Rig::PLAIN, Rig::PARITY], |trial, rig| {
        trial.search(rig, workloads(setup.clone(), defrags()), |machine, workload| {
            workload.cut(machine, rig, Search::Everywhere { samples: 1 }, Search::Spot(1))
        })
    })
}
