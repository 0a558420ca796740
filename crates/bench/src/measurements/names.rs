//! Creating, finding, renaming, removing and listing empty files.

use super::Measurement;
use crate::harness::rounds::{Pace, compare};
use crate::peers::stage::Peer;
use crate::results::Series;
use crate::workloads::names::{Directories, NameOperation, contender};
use anyhow::Result;

pub const OPERATIONS: [(&str, NameOperation); 5] = [
    ("create", NameOperation::Create),
    ("stat", NameOperation::Stat),
    ("rename", NameOperation::Rename),
    ("unlink", NameOperation::Unlink),
    ("readdir", NameOperation::List),
];

const LAYOUTS: [(&str, &str, usize, Directories); 3] = [
    ("", "in one large directory", 1, Directories::Private),
    ("-private", "from two threads, a directory each", 2, Directories::Private),
    ("-shared", "from two threads, in one directory", 2, Directories::Shared),
];

pub fn group() -> Vec<Measurement> {
    let mut group = Vec::new();
    for (suffix, place, threads, directories) in LAYOUTS {
        for (verb, operation) in OPERATIONS {
            let (name, about) = (format!("names/{verb}{suffix}"), format!("{verb} {place}"));
            let measurement = Measurement::new(&name, &about, move |stage| {
                let files = stage.scale.files / 10;
                let peers = stage.peers(stage.setup_for_files(2 * files))?;
                let pace = if threads == 1 { stage.pace } else { stage.pace.brief().times(0.5) };
                run(&peers, pace, operation, files, threads, directories)
            });
            group.push(if threads == 1 { measurement } else { measurement.on_request() });
        }
    }
    group
}

pub fn run(
    peers: &[Peer],
    pace: Pace,
    operation: NameOperation,
    files: usize,
    threads: usize,
    directories: Directories,
) -> Result<Vec<Series>> {
    // A listing counts as one operation for each entry, and those have no times of their own.
    let pace = if operation == NameOperation::List { pace.without_latency() } else { pace };
    let contenders =
        peers.iter().map(|peer| contender(peer, operation, files, threads, directories));
    compare(pace, contenders.collect::<Result<_>>()?)
}
