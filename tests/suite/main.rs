//! The tests that span crates. `docs/testing.md` says what they promise and how to run more.

#![cfg(test)]

mod harness;
mod mirrors;
mod model;

mod against_model;
mod backups;
mod concurrency;
mod full_pools;
mod locking;
mod power_cuts;
mod public_simulator;
mod quotas;
mod sigkill;
mod snapshots;
mod succession;
mod traffic;
mod wear;
