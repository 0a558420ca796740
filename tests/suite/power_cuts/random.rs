//! Random workloads, each campaign leaning on one feature.

use pmfs_sim::Search;
use proptest::prelude::*;

use super::workload::{EVERYWHERE, workloads};
use super::{Trial, Verdict};
use crate::harness::generate::{
    Phrase, attributes, bursts, cleaning, everything, extents, handles, just, maps, names, ops,
    restarts, rollbacks, snapshots, successions, syncs, transactions, writes,
};
use crate::harness::op::Op;
use crate::harness::rig::Rig;

type Mix = Vec<(u32, Phrase)>;

/// Cuts everywhere in up to `phrases` phrases from `mix`, after more of them and of anything else.
fn cut(trial: Trial, rigs: &[Rig], mix: Mix, phrases: usize) -> Verdict {
    let setup = ops(vec![(1, ops(everything(), 2)), (2, ops(mix.clone(), 2))], 8);
    cut_after(trial, rigs, setup, ops(mix, phrases))
}

pub fn cut_after(trial: Trial, rigs: &[Rig], setup: Phrase, ops: Phrase) -> Verdict {
    trial.on_each(rigs, |trial, rig| {
        trial.search(rig, workloads(setup.clone(), ops.clone()), |machine, workload| {
            workload.cut(machine, rig, EVERYWHERE, Search::Spot(1))
        })
    })
}

/// Everything but the bursts, whose many like operations would use up the quota.
pub fn features() -> Mix {
    let rare =
        [attributes(), handles(), transactions(), snapshots(), cleaning(), maps(), restarts()];
    let common = [(5, writes()), (3, extents()), (5, names())];
    common.into_iter().chain(rare.map(|phrase| (1, phrase))).collect()
}

pub fn any_mix_of_operations_is_atomic(trial: Trial) -> Verdict {
    cut(trial, &[Rig::PLAIN], features(), 5)
}

pub fn eviction_can_be_cut_at_any_point(trial: Trial) -> Verdict {
    cut(trial, &[Rig::EVICTING], features(), 4)
}

pub fn through_a_connection(trial: Trial) -> Verdict {
    cut(trial, &[Rig::CONNECTED], vec![(4, writes()), (4, names()), (2, transactions())], 4)
}

pub fn transactions_are_all_or_nothing(trial: Trial) -> Verdict {
    cut(trial, &[Rig::PLAIN], vec![(4, transactions()), (1, writes())], 3)
}

pub fn unlinked_files_leave_nothing_behind(trial: Trial) -> Verdict {
    let mut mix = vec![(6, handles()), (2, names()), (2, writes()), (1, restarts())];
    mix.extend([(2, just(Op::Settle)), (2, successions())]);
    cut(trial, &[Rig::PLAIN], mix, 6)
}

pub fn cleaning_changes_nothing(trial: Trial) -> Verdict {
    let setup =
        vec![(3, bursts()), (2, snapshots()), (2, cleaning()), (2, extents()), (1, names())];
    let mix = vec![(5, cleaning()), (3, writes()), (2, names())];
    cut_after(trial, &[Rig::PLAIN], ops(setup, 6), ops(mix, 4))
}

pub fn snapshots_and_rollback_are_atomic(trial: Trial) -> Verdict {
    let mix = vec![
        (6, snapshots()),
        (2, rollbacks()),
        (3, extents()),
        (3, writes()),
        (3, names()),
        (3, cleaning()),
    ];
    cut(trial, &[Rig::PLAIN], mix, 4)
}

/// fsck holds every page's parity or twin against the page.
pub fn parity_and_mirrors_have_no_write_hole(trial: Trial) -> Verdict {
    let mix =
        vec![(6, writes()), (3, extents()), (1, maps()), (1, transactions()), (1, cleaning())];
    cut(trial, &[Rig::PARITY, Rig::MIRROR], mix, 3)
}

pub fn several_devices_change_as_one(trial: Trial) -> Verdict {
    cut(trial, &[Rig::TWO_MIRRORED, Rig::THREE_WITH_PARITY], features(), 3)
}

pub fn growing_is_atomic(trial: Trial) -> Verdict {
    let rigs =
        [Rig::PLAIN, Rig::PARITY, Rig::TWO_MIRRORED].map(|rig| Rig { may_grow: true, ..rig });
    let halves = [Op::AddDevice, Op::EnlargeDevice].map(|grow| {
        let ops = writes().prop_map(move |write| [vec![grow.clone()], write].concat()).boxed();
        cut_after(Trial { quota: trial.quota.div_ceil(2), ..trial }, &rigs, names(), ops)
    });
    halves.into_iter().sum()
}

pub fn stores_through_a_map_tear_only_at_words(trial: Trial) -> Verdict {
    cut(trial, &[Rig::PLAIN, Rig::PARITY], vec![(4, maps()), (1, snapshots()), (1, extents())], 2)
}

pub fn a_buffered_file_keeps_a_prefix_of_its_writes(trial: Trial) -> Verdict {
    let rare = [extents(), transactions(), snapshots(), maps(), cleaning(), just(Op::Reopen)];
    let mut mix = vec![(24, writes()), (4, syncs()), (5, names())];
    mix.extend(rare.map(|phrase| (1, phrase)));
    cut_after(trial, &[Rig::BUFFERED], ops(mix.clone(), 4), ops(mix, 14))
}

pub fn a_full_pool_keeps_its_promises(trial: Trial) -> Verdict {
    cut_after(trial, &[Rig::SMALL], ops(features(), 5), ops(features(), 8))
}

pub fn closing_and_opening_change_nothing(trial: Trial) -> Verdict {
    cut(trial, &[Rig::PLAIN], vec![(3, restarts()), (1, ops(features(), 1))], 2)
}

pub fn recovery_survives_a_second_cut(trial: Trial) -> Verdict {
    trial.on_each(&[Rig::PLAIN, Rig::TWO_MIRRORED], |trial, rig| {
        let workloads = workloads(ops(everything(), 6), ops(features(), 2));
        trial.search(rig, workloads, |machine, workload| {
            workload.cut(machine, rig, Search::Spot(2), Search::Everywhere { samples: 2 })
        })
    })
}

pub fn what_was_seen_after_a_kill_survives_a_cut(trial: Trial) -> Verdict {
    trial.on_each(&[Rig::PLAIN, Rig::PARITY, Rig::TWO_MIRRORED], |trial, rig| {
        let workloads = workloads(ops(everything(), 6), ops(features(), 3));
        trial.search(rig, workloads, |machine, workload| workload.kill_then_cut(machine, rig))
    })
}
