//! The power-cut properties. Each campaign is a test that runs until it has checked its share of the
//! crash images.

mod biased;
mod damage;
mod devices;
mod exhaustive;
mod formatting;
mod gate;
mod image;
mod judge;
mod membarrier;
mod page_ends;
mod promise;
mod random;
mod reuse;
mod sharing;
mod stamps;
mod threads;
mod upkeep;
mod workload;

use std::sync::atomic::{AtomicU64, Ordering};

use pmfs_core::Barrier;
use pmfs_sim::Machine;
use proptest::prelude::*;

use crate::harness::rig::Rig;
use crate::harness::search::{announce, must_hold, search, seed, setting};

/// The least number of images in a default run. `PMFS_CRASH_IMAGES` asks for another.
const IMAGES: u64 = 200_000;

/// One run of a campaign.
#[derive(Clone, Copy)]
pub struct Trial {
    quota: u64,
    ignored: Option<Barrier>,
}

/// The number of images checked, or the first failure.
type Verdict = Result<u64, String>;

impl Trial {
    /// Tests random cases, each on a freshly formatted pool, until the quota is met.
    fn search<S: Strategy>(
        self,
        rig: Rig,
        cases: S,
        test: impl Fn(&mut Machine, &S::Value) -> Result<(), String>,
    ) -> Verdict {
        let mut spare = None;
        let seeded = (any::<u32>().no_shrink(), cases);
        search(seeded, self.quota, self.ignored.is_none(), |(case_seed, case)| {
            // A failure leaves its image on the machine, so only a pass hands the machine on.
            let mut machine = spare.take().unwrap_or_else(|| self.machine(rig));
            let before = machine.images();
            machine.reseed((*case_seed).into());
            machine.branch(|machine| test(machine, case))?;
            Ok(spare.insert(machine).images() - before)
        })
    }

    fn machine(self, rig: Rig) -> Machine {
        let mut machine = rig.formatted_machine(seed());
        machine.ignore(self.ignored);
        machine
    }

    /// Splits the quota evenly.
    fn on_each(self, rigs: &[Rig], campaign: impl Fn(Trial, Rig) -> Verdict) -> Verdict {
        let share = Trial { quota: self.quota.div_ceil(rigs.len() as u64), ..self };
        rigs.iter().map(|&rig| campaign(share, rig).map_err(|why| format!("{rig:?}\n{why}"))).sum()
    }
}

fn run(name: &str, percent: u64, campaign: fn(Trial) -> Verdict) {
    static TOTAL: AtomicU64 = AtomicU64::new(0);
    let quota = (setting("PMFS_CRASH_IMAGES").unwrap_or(IMAGES) * percent).div_ceil(100);
    let images = must_hold(campaign(Trial { quota, ignored: None }));
    assert!(images >= quota, "{images} images are fewer than the {quota} asked for");
    let total = TOTAL.fetch_add(images, Ordering::Relaxed) + images;
    announce(&format!("{images:>9} crash images passed, {total:>9} in all: {name}"));
}

macro_rules! campaigns {
    ($($percent:literal % $module:ident :: $name:ident,)*) => {
        const _: () = assert!(0 $(+ $percent)* == 100);
        $(#[test]
        fn $name() {
            run(stringify!($name), $percent, $module::$name);
        })*
    };
}

campaigns! {
    21 % exhaustive::every_short_workload_is_atomic,
    12 % random::any_mix_of_operations_is_atomic,
    4 % random::transactions_are_all_or_nothing,
    3 % random::unlinked_files_leave_nothing_behind,
    6 % random::cleaning_changes_nothing,
    9 % random::snapshots_and_rollback_are_atomic,
    5 % random::parity_and_mirrors_have_no_write_hole,
    4 % random::several_devices_change_as_one,
    2 % random::growing_is_atomic,
    3 % random::stores_through_a_map_tear_only_at_words,
    4 % random::a_buffered_file_keeps_a_prefix_of_its_writes,
    2 % random::eviction_can_be_cut_at_any_point,
    3 % random::a_full_pool_keeps_its_promises,
    3 % random::closing_and_opening_change_nothing,
    4 % random::recovery_survives_a_second_cut,
    7 % random::what_was_seen_after_a_kill_survives_a_cut,
    3 % threads::what_one_thread_saw_is_never_lost,
    1 % formatting::mkfs_leaves_the_old_pool_the_new_one_or_none,
    2 % damage::a_repair_can_be_cut_at_any_point,
    1 % damage::what_has_returned_survives_a_cut_and_a_lost_sector,
    1 % damage::damage_is_never_taken_for_a_torn_write,
}

// These come on top of those shares.

#[test]
fn an_append_that_completes_a_page_is_atomic() {
    run("an_append_that_completes_a_page_is_atomic", 2, page_ends::campaign);
}

#[test]
fn old_pages_are_not_reused_before_the_fence() {
    run("old_pages_are_not_reused_before_the_fence", 1, reuse::campaign);
}

#[test]
fn a_second_torn_write_never_completes_the_first() {
    run("a_second_torn_write_never_completes_the_first", 3, stamps::campaign);
}

#[test]
fn what_was_seen_through_a_biased_lock_is_never_lost() {
    run("what_was_seen_through_a_biased_lock_is_never_lost", 2, biased::campaign);
}

#[test]
fn a_log_that_is_cleaned_in_pieces_is_right_at_every_cut() {
    run("a_log_that_is_cleaned_in_pieces_is_right_at_every_cut", 2, upkeep::cleaning_in_pieces);
}

#[test]
fn a_link_that_a_killed_cleaner_replaced_survives_a_cut() {
    let name = "a_link_that_a_killed_cleaner_replaced_survives_a_cut";
    run(name, 2, upkeep::a_kill_within_cleaning_in_pieces);
}

#[test]
fn defragmenting_can_be_cut_at_any_point() {
    run("defragmenting_can_be_cut_at_any_point", 3, upkeep::defragmenting);
}

#[test]
fn a_replacement_can_be_cut_at_any_point() {
    run("a_replacement_can_be_cut_at_any_point", 1, devices::replacing);
}

#[test]
fn moving_twins_can_be_cut_at_any_point() {
    run("moving_twins_can_be_cut_at_any_point", 1, devices::remirroring);
}

#[test]
fn a_mirror_that_lacks_a_member_keeps_its_promises() {
    run("a_mirror_that_lacks_a_member_keeps_its_promises", 4, devices::degraded_writes);
}

#[test]
fn marking_a_member_as_stale_can_be_cut_at_any_point() {
    run("marking_a_member_as_stale_can_be_cut_at_any_point", 1, devices::losing_a_member);
}

#[test]
fn what_a_connected_client_does_is_atomic() {
    run("what_a_connected_client_does_is_atomic", 4, random::through_a_connection);
}

#[test]
fn a_quota_is_exact_after_any_cut() {
    run("a_quota_is_exact_after_any_cut", 3, sharing::quotas);
}

#[test]
fn receiving_and_restoring_are_all_or_nothing() {
    run("receiving_and_restoring_are_all_or_nothing", 2, sharing::receiving_and_restoring);
}
