//! Damages pools, and checks what opening, reading, scrubbing and fsck make of them.
//!
//! The random tests are seeded. `PMFS_DAMAGE_CASES` multiplies how many cases they try.
#![allow(clippy::unwrap_used)]

mod anatomy;
mod contents;
mod heap;
mod image;
mod sample;

mod bad_media;
mod cost;
mod forgery;
mod history;
mod interrupted;
mod random;
mod redundancy;
mod salvage;
mod sound;

/// Runs `case` with `count` seeds, and names the seed of one that fails.
fn for_seeds(count: u64, mut case: impl FnMut(&mut fastrand::Rng)) {
    let factor = std::env::var("PMFS_DAMAGE_CASES").map_or(1, |factor| factor.parse().unwrap());
    for seed in 0..count * factor {
        in_case(format_args!("seed {seed}"), || case(&mut fastrand::Rng::with_seed(seed)));
    }
}

/// Runs one case of a test within a bound on memory, and names it if it fails.
fn in_case(name: impl std::fmt::Display, case: impl FnOnce()) {
    let bounded = std::panic::AssertUnwindSafe(|| heap::within(64 << 20, case));
    assert!(std::panic::catch_unwind(bounded).is_ok(), "failed with {name}");
}
