//! The small append that completes a page. It stores the page and what follows it as two entries,
//! which may fall in different segments of the log, and takes space for the page before the log's.

use super::workload::Workload;
use super::{Trial, Verdict};
use crate::harness::op::{Data, Op};
use crate::harness::rig::Rig;
use crate::harness::tree::PAGE;

const RECORD: usize = 150;
const RECORDS: usize = PAGE as usize / RECORD;
/// What those leave of a page.
const GAP: usize = PAGE as usize % RECORD;
const SEGMENT_LINES: u64 = 64;

/// Small appends to "b" that stop just short of a page's end, after `padding` lines of log.
fn nearly_a_page(padding: u64) -> Vec<Op> {
    let pad = (0..=padding).map(|page| Op::Truncate("b", page * PAGE));
    pad.chain((0..RECORDS).map(|n| Op::Append("b", Data(RECORD, n as u8)))).collect()
}

/// On one lane, which then has a copy of the page's other bytes.
pub fn campaign(trial: Trial) -> Verdict {
    let append = |len| Op::Append("b", Data(len, 99));
    let free_a_page = Op::Truncate("a", 2 * PAGE);
    let cases = [
        (Rig::PARITY, vec![append(GAP)]),
        (Rig::PLAIN, vec![append(GAP + RECORD)]),
        (Rig::SMALL, vec![free_a_page, append(GAP + RECORD), append(GAP / 2), Op::Reopen]),
    ];
    let campaigns = cases.iter().map(|(rig, ops)| {
        let rig = Rig { lanes: 1, ..*rig };
        let mut machine = trial.machine(rig);
        while machine.images() < trial.quota.div_ceil(cases.len() as u64) {
            for padding in 0..SEGMENT_LINES {
                Workload { setup: nearly_a_page(padding), ops: ops.clone() }
                    .sweep(&mut machine, rig)?;
            }
        }
        Ok(machine.images())
    });
    campaigns.sum()
}
