//! The simulator yields the images that the hardware allows, and no others.

use std::collections::BTreeSet;
use std::thread;

use pmfs_core::{Barrier, Tap};
use pmfs_sim::{Machine, Recording, Search, Trace};

const EVERYWHERE: Search = Search::Everywhere { samples: 50 };
const WHY: Barrier = Barrier::Commit;

fn zeroed_machine() -> Machine {
    let mut machine = Machine::new(&[4096], 1);
    machine.overwrite(0, 0, &[0; 4096]);
    machine
}

fn store(tap: &dyn Tap, word: u64, values: &[u8], cached: bool) {
    let bytes: Vec<u8> = values.iter().flat_map(|&value| [value; 8]).collect();
    tap.store(0, word * 8, &bytes, cached);
}

/// The values that `words` can have after a cut at the end of `trace`, which has one mark there.
fn final_images(machine: &mut Machine, trace: &Trace, words: &[usize]) -> BTreeSet<Vec<u8>> {
    let mut seen = BTreeSet::new();
    let collect = |image: &mut Machine, marks: &[u64]| {
        if !marks.is_empty() {
            seen.insert(words.iter().map(|word| image.bytes(0)[word * 8]).collect());
        }
        Ok(())
    };
    machine.cut_power(trace, EVERYWHERE, collect).expect("collecting cannot fail");
    seen
}

fn outcomes(words: &[usize], program: impl FnOnce(&dyn Tap, &Recording)) -> Vec<Vec<u8>> {
    let mut machine = zeroed_machine();
    let (trace, ()) = machine.record(|run| {
        program(&*run.tap(), run);
        run.mark(0);
    });
    final_images(&mut machine, &trace, words).into_iter().collect()
}

fn on_another_thread(work: impl FnOnce() + Send) {
    thread::scope(|scope| drop(scope.spawn(work)));
}

#[test]
fn a_non_temporal_store_tears_at_every_word_until_it_is_fenced() {
    let unfenced = outcomes(&[0, 1], |tap, _| store(tap, 0, &[1, 2], false));
    assert_eq!(unfenced, [[0, 0], [0, 2], [1, 0], [1, 2]]);
    let fenced = outcomes(&[0, 1], |tap, _| {
        store(tap, 0, &[1, 2], false);
        tap.fence(WHY);
    });
    assert_eq!(fenced, [[1, 2]]);
}

#[test]
fn cached_stores_persist_in_order_within_a_line_only() {
    let two_stores = |second: usize| {
        outcomes(&[0, second], |tap, _| {
            store(tap, 0, &[1], true);
            store(tap, second as u64, &[2], true);
        })
    };
    assert_eq!(two_stores(1), [[0, 0], [1, 0], [1, 2]]);
    assert_eq!(two_stores(8), [[0, 0], [0, 2], [1, 0], [1, 2]]);
}

#[test]
fn a_cached_store_needs_a_flush_and_then_a_fence_on_one_thread() {
    let after = |barriers: fn(&dyn Tap)| {
        outcomes(&[0], |tap, _| {
            store(tap, 0, &[1], true);
            barriers(tap);
        })
    };
    assert_eq!(after(|tap| tap.fence(WHY)), [[0], [1]]);
    assert_eq!(after(|tap| tap.flush(0, 0, 8, WHY)), [[0], [1]]);
    let on_two_threads = after(|tap| {
        tap.flush(0, 0, 8, WHY);
        on_another_thread(|| tap.fence(WHY));
    });
    assert_eq!(on_two_threads, [[0], [1]]);
    let on_one_thread = after(|tap| {
        tap.flush(0, 0, 8, WHY);
        tap.fence(WHY);
    });
    assert_eq!(on_one_thread, [[1]]);
}

#[test]
fn an_unfenced_store_may_land_on_top_of_another_threads_later_one() {
    let images = outcomes(&[0], |tap, _| {
        on_another_thread(|| store(tap, 0, &[1], false));
        store(tap, 0, &[2], false);
        tap.fence(WHY);
    });
    assert_eq!(images, [[1], [2]]);
}

#[test]
fn what_a_killed_process_stored_is_durable_only_once_flushed() {
    let images = outcomes(&[0, 8], |tap, run| {
        store(tap, 0, &[1], false);
        store(tap, 8, &[2], false);
        run.note_kill();
        tap.flush(0, 64, 64, WHY);
        tap.fence(WHY);
    });
    assert_eq!(images, [[0, 2], [1, 2]]);
}

#[test]
fn a_cut_after_a_kill_can_take_away_what_the_next_process_saw() {
    let mut machine = zeroed_machine();
    let (trace, ()) = machine.record(|run| store(&*run.tap(), 0, &[1], false));
    let mut seen = Vec::new();
    let restart = |killed: &mut Machine, _: &[u64]| {
        let (restart, ()) = killed.record(|run| run.mark(0));
        seen.push(final_images(killed, &restart, &[0]).len());
        Ok(())
    };
    machine.kill(&trace, EVERYWHERE, restart).unwrap();
    assert_eq!(seen, [1, 2]);
}

#[test]
fn many_stores_are_each_tried_alone_and_each_left_out() {
    let words: Vec<usize> = (0..20).map(|line| line * 8).collect();
    let images = outcomes(&words, |tap, _| {
        words.iter().for_each(|&word| store(tap, word as u64, &[1; 8], false));
    });
    for one in 0..words.len() {
        assert!(images.contains(&(0..words.len()).map(|i| u8::from(i == one)).collect()));
        assert!(images.contains(&(0..words.len()).map(|i| u8::from(i != one)).collect()));
    }
}

#[test]
fn two_copies_can_lose_the_same_word_or_keep_only_that() {
    let mut machine = zeroed_machine();
    let (trace, ()) = machine.record(|run| {
        store(&*run.tap(), 0, &[1; 8], false);
        store(&*run.tap(), 8, &[1; 8], false);
        store(&*run.tap(), 16, &[1], true);
    });
    let mut seen = BTreeSet::new();
    let collect = |image: &mut Machine, _: &[u64]| {
        let kept = |line: usize| -> u8 {
            (0..8).map(|word| image.bytes(0)[line * 64 + word * 8] << word).sum()
        };
        seen.insert([0, 1, 2].map(kept));
        Ok(())
    };
    machine.cut_power(&trace, Search::EachWord, collect).unwrap();
    let masks = (0..8).flat_map(|word| [1 << word, !(1 << word)]);
    assert_eq!(seen, masks.flat_map(|mask| [[mask, mask, 0], [mask, mask, 1]]).collect());
}

#[test]
fn an_ignored_fence_loses_the_store_and_the_failure_names_it() {
    let mut machine = zeroed_machine();
    let (trace, ()) = machine.record(|run| {
        store(&*run.tap(), 8, &[1], false);
        run.tap().fence(WHY);
        run.mark(0);
    });
    let check = |image: &mut Machine, marks: &[u64]| match (marks, image.bytes(0)[64]) {
        ([_], 0) => Err("it is gone".to_owned()),
        _ => Ok(()),
    };
    machine.cut_power(&trace, EVERYWHERE, check).unwrap();
    assert_eq!(machine.bytes(0), [0; 4096]);

    machine.ignore(Some(WHY));
    assert_eq!(
        machine.cut_power(&trace, EVERYWHERE, check).unwrap_err().to_string(),
        "power cut at the end\n  lost 1 of 1 words at 0x40 on device 0 (non-temporal)\nit is gone"
    );
}
