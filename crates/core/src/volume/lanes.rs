//! The lanes' words in the home chunks: their commit words, and their finished marks.

use super::Volume;
use crate::format::*;
use crate::media::Barrier;
use zerocopy::IntoBytes;

/// A lane flushes its finished mark at least this often, which bounds the numbers that recovery
/// cannot see.
pub(crate) const MARK_INTERVAL: u64 = 1 << 16;

/// Each lane's finished mark.
pub(crate) type Marks = [u64; MAX_LANES as usize];
pub(crate) const NO_MARKS: Marks = [0; _];

impl Volume {
    /// The sequence number up to which a lane's operations are known to have finished.
    pub fn finished_sequence(&self, lane: u32) -> u64 {
        let mark = self.sequence_at(finished_mark_address(self.layout.homes[0], lane), lane);
        self.committed_sequence(lane).max(mark).unwrap_or(0)
    }

    /// The higher of a lane's commit words; `None` if both are lost.
    pub(crate) fn committed_sequence(&self, lane: u32) -> Option<u64> {
        let words = self.layout.homes.map(|home| commit_word_address(home, lane));
        words.into_iter().filter_map(|word| self.sequence_at(word, lane)).max()
    }

    fn sequence_at(&self, address: Address, lane: u32) -> Option<u64> {
        let mut word = [0; 8];
        self.read(address, &mut word);
        Stamp::sequence_in(u64::from_le_bytes(word), lane, self.key)
    }

    /// Notes, with a cached store, that a lane's operation has passed its last fence.
    #[inline(always)]
    pub(crate) fn mark_finished(&self, stamp: Stamp) {
        let mark = finished_mark_address(self.layout.homes[0], stamp.lane());
        self.media.store_word(mark, stamp.to_word(self.key));
        if stamp.sequence().is_multiple_of(MARK_INTERVAL) {
            self.media.flush(mark, 8, Barrier::FinishedMark);
        }
    }

    /// Flushes the finished marks that differ from `known`, and tells whether any did.
    pub(crate) fn flush_marks(&self, known: &mut Marks) -> bool {
        let mut any = false;
        for (lane, known) in (0..self.superblock.lanes.get()).zip(known) {
            let address = finished_mark_address(self.layout.homes[0], lane);
            let before = *known;
            self.read(address, known.as_mut_bytes());
            if *known != before {
                self.media.flush(address, 8, Barrier::FinishedMark);
                any = true;
            }
        }
        any && self.fence(Barrier::FinishedMark).is_ok()
    }

    /// Stores both copies of a lane's commit word.
    #[inline]
    pub fn write_commit_word(&self, stamp: Stamp) {
        let mut line = [0; LINE_SIZE];
        line[..8].copy_from_slice(&stamp.to_word(self.key).to_le_bytes());
        for home in self.layout.homes {
            self.write(commit_word_address(home, stamp.lane()), &line);
        }
    }
}
