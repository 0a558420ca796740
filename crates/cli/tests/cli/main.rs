//! Runs the `pmfs` program as a user would.
#![allow(clippy::unwrap_used, reason = "the helpers below are test code too")]

mod archives;
mod browsing;
mod copying;
mod damage;
mod documentation;
mod formatting;
mod images;
mod mounted;
mod scratch;
mod snapshots;
mod tree;
