//! Tests the judge: with any one kind of flush or fence ignored, a campaign must fail.

use std::thread;

use pmfs_core::Barrier;

use super::{Trial, Verdict, damage, devices, formatting, random};
use crate::harness::search::announce;

/// The campaign that should notice. A new kind of barrier does not compile until it has one.
fn prosecutor(barrier: Barrier) -> fn(Trial) -> Verdict {
    match barrier {
        Barrier::Commit | Barrier::Prepare | Barrier::CommitWord | Barrier::Resume => {
            random::any_mix_of_operations_is_atomic
        }
        Barrier::CleanedLog | Barrier::HeadFirst => random::cleaning_changes_nothing,
        Barrier::Journal => devices::degraded_writes,
        Barrier::Tombstone => random::unlinked_files_leave_nothing_behind,
        Barrier::Abort => random::transactions_are_all_or_nothing,
        Barrier::SuperblockFirst | Barrier::Checkpoint => {
            random::closing_and_opening_change_nothing
        }
        Barrier::Invalidate | Barrier::Format => {
            formatting::mkfs_leaves_the_old_pool_the_new_one_or_none
        }
        Barrier::Adopt => random::what_was_seen_after_a_kill_survives_a_cut,
        Barrier::Erase => random::recovery_survives_a_second_cut,
        Barrier::HeadSecond | Barrier::SuperblockSecond => {
            damage::what_has_returned_survives_a_cut_and_a_lost_sector
        }
        Barrier::Repair => damage::a_repair_can_be_cut_at_any_point,
        Barrier::FinishedMark => damage::damage_is_never_taken_for_a_torn_write,
        Barrier::MapPersist => random::stores_through_a_map_tear_only_at_words,
    }
}

/// The cut at which a campaign noticed that `barrier` does nothing.
fn conviction(barrier: Barrier) -> Option<String> {
    let verdict = prosecutor(barrier)(Trial { quota: 10_000, ignored: Some(barrier) });
    let complaint = verdict.err()?;
    let cut = complaint.lines().rfind(|line| line.contains("power cut "));
    println!("{barrier:?}: {}", cut.unwrap_or(&complaint));
    cut.map(str::to_owned)
}

#[test]
fn ignoring_any_kind_of_barrier_fails_a_campaign() {
    let trials = Barrier::ALL.iter().map(|&kind| (kind, thread::spawn(move || conviction(kind))));
    let trials: Vec<_> = trials.collect();
    let missed: Vec<_> = trials
        .into_iter()
        .filter_map(|(kind, trial)| trial.join().unwrap().is_none().then_some(kind))
        .collect();
    assert!(missed.is_empty(), "no campaign needs {missed:?}");
    announce(&format!("each of the {} kinds of barrier is needed", Barrier::ALL.len()));
}
