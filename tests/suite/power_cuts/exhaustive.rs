//! Every workload of one and of two operations from a short list, and of three in a long run.

use pmfs_core::{Allocate, Kind, Rename, SetXattr};

use super::workload::Workload;
use super::{Trial, Verdict};
use crate::harness::op::{Data, Op};
use crate::harness::rig::Rig;
use crate::harness::tree::PAGE;

/// From this campaign's share of five million images on, workloads have three operations too.
const LONG_RUN: u64 = 1_050_000;

fn vocabulary() -> Vec<Op> {
    vec![
        Op::Create("c", Kind::File),
        Op::Create("c", Kind::Directory),
        Op::CreateWith("d/e", Data(5000, 10)),
        Op::Link("a", "c"),
        Op::Unlink("a"),
        Op::Unlink("d/a"),
        Op::RemoveDir("d"),
        Op::Rename("a", "b", Rename::Replace),
        Op::Rename("b", "d/a", Rename::Replace),
        Op::Rename("a", "d", Rename::Exchange),
        Op::Write("a", 0, Data(PAGE as usize, 11)),
        Op::Write("a", 4000, Data(5000, 12)),
        Op::Append("a", Data(100, 13)),
        Op::Truncate("a", 5000),
        Op::Truncate("a", 20_000),
        Op::Allocate("a", 100..9000, Allocate::Punch),
        Op::Allocate("a", 0..5 * PAGE, Allocate::Reserve { keep_size: true }),
        Op::Copy("a", 0..2 * PAGE, "b", 0),
        Op::Chmod("a", 0o600),
        Op::SetXattr("a", "user.x", Data(40, 14), SetXattr::Any),
        Op::Commit(vec![Op::Append("a", Data(10, 15)), Op::Write("b", 0, Data(PAGE as usize, 16))]),
        Op::Snapshot("t"),
        Op::DeleteSnapshot("s"),
        Op::Clean("a"),
    ]
}

/// Every sequence of `len` operations.
fn sequences(len: u32) -> impl Iterator<Item = Vec<Op>> {
    let words = vocabulary();
    let base = words.len();
    (0..base.pow(len))
        .map(move |n| (0..len).map(|i| words[n / base.pow(i) % base].clone()).collect())
}

/// Only the last operation of a workload is cut: the others were the last of a shorter one. Once all
/// are done, they are done again with other samples until the quota is met.
pub fn every_short_workload_is_atomic(trial: Trial) -> Verdict {
    let rig = Rig::PLAIN;
    let longest = if trial.quota >= LONG_RUN { 3 } else { 2 };
    let mut machine = trial.machine(rig);
    while machine.images() < trial.quota {
        for mut setup in (1..=longest).flat_map(sequences) {
            let ops = setup.split_off(setup.len() - 1);
            // The snapshot sees an earlier "a", and none of what the workloads overwrite in it.
            setup.splice(..0, [Op::Snapshot("s"), Op::Write("a", 0, Data(2 * PAGE as usize, 9))]);
            Workload { setup, ops }.sweep(&mut machine, rig)?;
        }
    }
    Ok(machine.images())
}
