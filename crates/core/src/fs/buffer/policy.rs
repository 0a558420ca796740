//! Which writes are worth buffering, judged by what their files' syncs have shown.

use crate::cache::{Cell, Hint};
use crate::inode::{Inode, SyncHistory};
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// How long after its last sync a file's writes go back to being buffered.
const EAGER_FOR: Duration = Duration::from_secs(5);
const HABIT_LIMIT: i32 = 64;

pub struct Policy {
    /// Above zero while most files are synced soon after they are first written, as in a mail
    /// spool. Such files are gone before their own history could say so.
    sync_habit: AtomicI32,
}

impl Policy {
    pub fn new() -> Policy {
        Policy { sync_habit: (-HABIT_LIMIT).into() }
    }

    fn learn(&self, step: i32) {
        let habit = (self.sync_habit.load(Relaxed) + step).clamp(-HABIT_LIMIT, HABIT_LIMIT);
        self.sync_habit.store(habit, Relaxed);
    }

    /// Tells whether buffering this write is likely to pay. The file is locked.
    pub fn note_write(&self, cell: &Cell, file: &mut Inode) -> bool {
        let is_first = cell.set(Hint::Unsynced, true);
        if is_first {
            self.learn(-1);
        }
        let (pays, history) = match history_of(file) {
            SyncHistory::Pays => return true,
            SyncHistory::None if self.sync_habit.load(Relaxed) <= 0 => return true,
            // A file that keeps to the habit needs no record, and so no allocation.
            SyncHistory::None if is_first => return false,
            SyncHistory::None => (false, SyncHistory::Eager(Instant::now())),
            SyncHistory::Eager(since) if since.elapsed() < EAGER_FOR => return false,
            SyncHistory::Eager(_) => (true, SyncHistory::Pays),
        };
        file.extras_mut().buffered.history = history;
        pays
    }

    /// Buffering paid if at least half of what was written never had to reach the medium.
    pub fn note_sync(&self, cell: &Cell, file: &mut Inode) {
        if cell.set(Hint::Unsynced, false) {
            self.learn(2);
        }
        file.extras_mut().buffered.history = match (file.dirty(), history_of(file)) {
            (Some(dirty), _) if dirty.written >= 2 * dirty.bytes() => SyncHistory::Pays,
            (Some(_), _) | (None, SyncHistory::Eager(_)) => SyncHistory::Eager(Instant::now()),
            (None, _) => return,
        };
    }
}

fn history_of(file: &Inode) -> SyncHistory {
    file.extras().map_or(SyncHistory::None, |extras| extras.buffered.history)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::Page;
    use crate::log::{Log, Slot};

    fn in_a_mail_spool() -> (Policy, Cell, Inode) {
        let log = Log::in_slot(Slot { ino: 1, mirror_page: Page(0) }, 1);
        (Policy { sync_habit: HABIT_LIMIT.into() }, Cell::default(), Inode::unborn(1, log))
    }

    #[test]
    fn a_file_that_is_synced_after_each_write_like_the_others_costs_no_memory() {
        let (policy, cell, mut file) = in_a_mail_spool();
        for _ in 0..2 * HABIT_LIMIT {
            assert!(!policy.note_write(&cell, &mut file));
            policy.note_sync(&cell, &mut file);
        }
        assert!(file.extras().is_none());
    }

    #[test]
    fn a_file_is_written_directly_until_five_seconds_after_its_last_sync() {
        let (policy, cell, mut file) = in_a_mail_spool();
        let wait = |file: &mut Inode, seconds| match &mut file.extras_mut().buffered.history {
            SyncHistory::Eager(since) => *since -= Duration::from_secs(seconds),
            _ => panic!("the file's writes are buffered"),
        };
        for _ in 0..3 {
            assert!(!policy.note_write(&cell, &mut file) && !policy.note_write(&cell, &mut file));
            policy.note_sync(&cell, &mut file);
            wait(&mut file, 3);
        }
        wait(&mut file, 2);
        assert!(policy.note_write(&cell, &mut file) && policy.note_write(&cell, &mut file));
    }
}
