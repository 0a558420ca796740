//! The library, as a program sees it.

#![allow(clippy::unwrap_used)]

mod aged_pool;
mod attributes;
mod bad_input;
mod bad_memory;
mod degraded;
mod devices;
mod eviction;
mod files;
mod full_pool;
mod handles;
mod heap;
mod isolation;
mod like_linux;
mod maps;
mod one_opener;
mod options;
mod paths;
mod placement;
mod processes;
mod replacing;
mod scratch;
mod snapshots;
mod transactions;
