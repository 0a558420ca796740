//! SQLite's five lock levels on a database, in one atomic word.

use std::ffi::c_int;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use rusqlite::ffi::{SQLITE_BUSY, SQLITE_LOCK_NONE, SQLITE_LOCK_RESERVED, SQLITE_LOCK_SHARED};

use super::backend::Outcome;

const RESERVED: u32 = 1;
/// Keeps new readers out. Its holder is exclusive once it is the only reader left.
const PENDING: u32 = 2;
/// The bits from here up count the readers.
const READER: u32 = 4;

#[derive(Default)]
pub(super) struct DatabaseLock(AtomicU32);

/// What one connection has added to the word.
#[derive(Default)]
pub(super) struct Held(u32);

impl DatabaseLock {
    pub fn raise(&self, held: &mut Held, level: c_int) -> Outcome {
        self.take(held, READER, PENDING)?;
        match level {
            SQLITE_LOCK_SHARED => Ok(()),
            SQLITE_LOCK_RESERVED => self.take(held, RESERVED, RESERVED | PENDING),
            // Rolling back a hot journal comes here without RESERVED, and must not appear to hold
            // it: other readers would take the journal for that of a live transaction.
            _ => {
                self.take(held, PENDING, PENDING)?;
                if self.0.load(Acquire) / READER == 1 { Ok(()) } else { Err(SQLITE_BUSY) }
            }
        }
    }

    pub fn lower(&self, held: &mut Held, level: c_int) {
        let kept = if level == SQLITE_LOCK_NONE { 0 } else { held.0 & READER };
        if kept != held.0 {
            self.0.fetch_sub(held.0 - kept, Release);
            held.0 = kept;
        }
    }

    pub fn is_reserved(&self) -> bool {
        self.0.load(Acquire) & RESERVED != 0
    }

    fn take(&self, held: &mut Held, share: u32, blocked_by: u32) -> Outcome {
        if held.0 & share == 0 {
            let blocked_by = blocked_by & !held.0;
            let add = |word| (word & blocked_by == 0).then_some(word + share);
            self.0.fetch_update(AcqRel, Acquire, add).map_err(|_| SQLITE_BUSY)?;
            held.0 |= share;
        }
        Ok(())
    }
}
