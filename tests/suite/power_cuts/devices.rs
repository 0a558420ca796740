//! Cuts while a member is missing, or is being replaced, or while twins change places.

use pmfs_core::Protection;
use pmfs_sim::Search;

use super::random::{cut_after, features};
use super::workload::workloads;
use super::{Trial, Verdict};
use crate::harness::generate::{Phrase, cleaning, in_order, just, names, ops, writes};
use crate::harness::op::Op;
use crate::harness::rig::{MIB, Rig};

const MIRROR: Rig = Rig { may_grow: true, member_size: 4 * MIB, ..Rig::TWO_MIRRORED };

/// Each copy has so many stores in flight that a few images of each cut are all that there is time for.
fn cut_within(trial: Trial, rig: Rig, before: Vec<Phrase>, op: Op) -> Verdict {
    let setup = in_order([vec![ops(features(), 3)], before].concat());
    trial.search(rig, workloads(setup, in_order(vec![just(op), writes()])), |machine, workload| {
        workload.cut(machine, rig, Search::Spot(64), Search::Spot(1))
    })
}

fn sum(trial: Trial, cases: Vec<(Rig, Vec<Phrase>, Op)>) -> Verdict {
    let share = Trial { quota: trial.quota.div_ceil(cases.len() as u64), ..trial };
    cases.into_iter().map(|(rig, before, op)| cut_within(share, rig, before, op)).sum()
}

pub fn replacing(trial: Trial) -> Verdict {
    let lost = |member| vec![just(Op::LoseMember(member)), names(), writes()];
    let cases = vec![
        (Rig { may_grow: true, member_size: 4 * MIB, ..Rig::PLAIN }, vec![], Op::ReplaceMember(0)),
        (Rig { may_grow: true, ..Rig::THREE_WITH_PARITY }, vec![], Op::ReplaceMember(1)),
        (MIRROR, vec![], Op::ReplaceMember(0)),
        (MIRROR, lost(0), Op::ReplaceMember(0)),
        (MIRROR, lost(0), Op::BringBack(0)),
        (MIRROR, lost(1), Op::BringBack(1)),
    ];
    sum(trial, cases)
}

pub fn remirroring(trial: Trial) -> Verdict {
    let rig = Rig { members: 1, member_size: 6 * MIB, protection: Protection::Mirror, ..MIRROR };
    sum(trial, vec![(rig, vec![just(Op::AddDevice)], Op::Remirror)])
}

pub fn degraded_writes(trial: Trial) -> Verdict {
    let mix = vec![
        (4, writes()),
        (4, names()),
        (3, cleaning()),
        (1, just(Op::Reopen)),
        (1, just(Op::Kill)),
    ];
    let halves = [0, 1].map(|member| {
        let setup = in_order(vec![ops(features(), 3), just(Op::LoseMember(member))]);
        let share = Trial { quota: trial.quota.div_ceil(2), ..trial };
        cut_after(share, &[Rig::TWO_MIRRORED], setup, ops(mix.clone(), 4))
    });
    halves.into_iter().sum()
}

pub fn losing_a_member(trial: Trial) -> Verdict {
    let ops = in_order(vec![just(Op::LoseMember(0)), writes()]);
    // A close that seals logs, cut just as a member is lost, would be two faults at once.
    cut_after(trial, &[Rig::TWO_MIRRORED], in_order(vec![names(), just(Op::Reopen)]), ops)
}
