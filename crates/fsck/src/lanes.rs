//! What the lanes' words say about which operations finished.

use crate::findings::{Findings, Mend, Remedy};
use crate::{ProblemKind, superblock};
use pmfs_core::format::*;
use pmfs_core::raw::Volume;

pub struct Lanes {
    lanes: Vec<Lane>,
    closed: bool,
}

struct Lane {
    /// Both commit words and the finished mark, where they are valid.
    words: [Option<u64>; 3],
    /// The highest sequence number in any log.
    newest: u64,
}

impl Lane {
    fn finished(&self) -> u64 {
        self.words.into_iter().flatten().max().unwrap_or(0)
    }

    fn is_lost(&self) -> bool {
        self.words[..2] == [None, None]
    }
}

impl Lanes {
    pub fn read(volume: &Volume) -> Lanes {
        let lane = |lane| {
            let words = addresses(volume, lane).map(|address| {
                let mut word = [0; 8];
                volume.read(address, &mut word);
                Stamp::sequence_in(u64::from_le_bytes(word), lane, volume.key)
            });
            Lane { words, newest: 0 }
        };
        let lanes = (0..volume.superblock.lanes.get()).map(lane).collect();
        Lanes { lanes, closed: superblock::is_closed(&volume.superblock) }
    }

    /// Notes an operation found in a log, and tells whether this pool could have stamped it.
    pub fn see(&mut self, stamp: Stamp) -> bool {
        let Some(lane) = self.lanes.get_mut(stamp.lane() as usize) else {
            return stamp == Stamp::NONE;
        };
        // A lane that resumed this near the end of its numbers would wrap.
        let possible = stamp.sequence() < Stamp::new(0, u64::MAX << 32).sequence();
        if possible {
            lane.newest = lane.newest.max(stamp.sequence());
        }
        possible
    }

    pub fn are_closed(&self) -> bool {
        self.closed
    }

    /// Where the words cannot tell, every operation counts, and the tree has the last word.
    pub fn is_finished(&self, stamp: Stamp) -> bool {
        let lane = self.lanes.get(stamp.lane() as usize);
        self.closed || lane.is_none_or(|lane| lane.is_lost() || stamp.sequence() <= lane.finished())
    }

    /// Whether its lane did nothing after it. Known only once every log has been seen.
    pub fn is_newest(&self, stamp: Stamp) -> bool {
        self.lanes.get(stamp.lane() as usize).is_some_and(|lane| lane.newest == stamp.sequence())
    }

    pub fn check(&self, volume: &Volume, findings: &mut Findings) {
        for (number, lane) in (0..).zip(&self.lanes) {
            let behind = (self.closed || lane.is_lost()) && lane.newest > lane.finished();
            let sequence = if behind { lane.newest } else { lane.finished() };
            let mut line = vec![0; LINE_SIZE];
            line[..8]
                .copy_from_slice(&Stamp::new(number, sequence).to_word(volume.key).to_le_bytes());
            for (address, word) in addresses(volume, number).into_iter().zip(lane.words) {
                if behind || word.is_none() {
                    findings.mends.push(Mend::Lines { address, bytes: line.clone() });
                }
            }
            if behind || lane.is_lost() {
                let what = format!("lane {number} has lost count of its operations");
                findings.add(ProblemKind::Lane, None, what, Remedy::Rewrite("count them again"));
            } else if lane.words[..2].contains(&None) {
                let what = format!("a commit word of lane {number} is damaged");
                findings.add(ProblemKind::Lane, None, what, Remedy::Copy);
            }
        }
    }
}

fn addresses(volume: &Volume, lane: u32) -> [Address; 3] {
    let [first, second] = volume.layout.homes;
    let mark = finished_mark_address(first, lane);
    [commit_word_address(first, lane), commit_word_address(second, lane), mark]
}
