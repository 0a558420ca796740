//! Runs the `pmfs` program as a user would.
#![allow(clippy::unwrap_used, reason = "the helpers below are test code too")]

mod archives;
mod attributes;
mod backups;
mod blocks;
mod browsing;
mod compression;
mod copying;
mod copying_mounted;
mod damage;
mod defrag;
mod depth;
mod devices;
mod documentation;
mod formatting;
mod headers;
mod health;
mod images;
mod monitoring;
mod mounted;
mod preloaded;
mod quotas;
mod routes;
mod scratch;
mod served;
mod snapshots;
mod tree;
