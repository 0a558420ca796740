//! Which writes are worth buffering, judged by what their files' syncs have shown.

use super::Buffered;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// How long after its last sync a file's writes go back to being buffered.
const EAGER_FOR: Duration = Duration::from_secs(5);
const HABIT_LIMIT: i32 = 64;

/// What is known about a file's syncs.
#[derive(Default)]
pub struct Syncs {
    /// When one last showed that buffering its writes does not pay.
    eager_since: Option<Instant>,
    /// It has been judged once, so the habit of other files no longer counts for it.
    has_history: bool,
    /// A write has not been followed by one.
    is_owed: bool,
}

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

    /// Tells whether buffering this write is likely to pay.
    pub fn note_write(&self, Buffered { syncs, .. }: &mut Buffered) -> bool {
        if !std::mem::replace(&mut syncs.is_owed, true) {
            self.learn(-1);
        }
        if !syncs.has_history && self.sync_habit.load(Relaxed) > 0 {
            (syncs.has_history, syncs.eager_since) = (true, Some(Instant::now()));
        } else {
            syncs.eager_since.take_if(|since| since.elapsed() >= EAGER_FOR);
        }
        syncs.eager_since.is_none()
    }

    /// Buffering paid if at least half of what was written never had to reach the medium.
    pub fn note_sync(&self, Buffered { dirty, syncs }: &mut Buffered) {
        if std::mem::take(&mut syncs.is_owed) {
            self.learn(2);
        }
        let paid = dirty
            .as_ref()
            .map_or(syncs.eager_since.is_none(), |dirty| dirty.written >= 2 * dirty.bytes());
        (syncs.has_history, syncs.eager_since) = (true, (!paid).then(Instant::now));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_written_directly_until_five_seconds_after_its_last_sync() {
        let (policy, mut file) = (Policy { sync_habit: HABIT_LIMIT.into() }, Buffered::default());
        let wait = |file: &mut Buffered, seconds| {
            *file.syncs.eager_since.as_mut().unwrap() -= Duration::from_secs(seconds);
        };
        for _ in 0..3 {
            assert!(!policy.note_write(&mut file));
            policy.note_sync(&mut file);
            wait(&mut file, 3);
        }
        wait(&mut file, 2);
        assert!(policy.note_write(&mut file));
    }
}
