//! Measures pmfs beside raw memory and other file systems. `docs/performance.md` gives the method.
//!
//! A *measurement* sets up *peers*, puts a *workload* on each, and has the *harness* time them in
//! turns. The *targets* are ratios between the resulting series. This library exists for the
//! `pmfs-bench` command and the criterion benchmark, and has no stable interface.

mod guest;
mod harness;
mod machine;
mod measurements;
mod options;
mod peers;
mod probe;
mod report;
mod results;
mod run;
mod targets;
mod workloads;

use clap::Parser;
use std::process::ExitCode;

#[doc(hidden)]
pub use peers::floor::{Libpmem, RawMapping};

/// The whole command. It starts copies of itself under other names, as its helpers.
#[doc(hidden)]
pub fn main() -> ExitCode {
    let name = std::env::args_os().next().unwrap_or_default();
    let result = match name.to_str() {
        Some(peers::mount::DAEMON_NAME) => return pmfs_fuse::main(),
        Some(probe::NAME) => probe::main(),
        _ if std::env::var_os(guest::VARIABLE).is_some() => guest::main(),
        _ => run::main(&options::Options::parse()),
    };
    result.map_or_else(
        |error| {
            eprintln!("pmfs-bench: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
