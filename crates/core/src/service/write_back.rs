//! Decides which buffered files are written back, and when.

use super::Engine;
use crate::Node;
use crate::commit::Role;
use crate::error::{Attempt, Errno, Stop};
use crate::fs::buffer::{Buffer, Bypass};
use std::time::{Duration, Instant};

/// With a look every second, nothing that is not held stays buffered for half a minute.
const MAX_AGE: Duration = Duration::from_secs(25);

fn write_back(engine: &Engine, node: Node, role: Role) -> Attempt<()> {
    match engine.run(role, |op| op.lock(node).map(drop)) {
        Err(Stop::Failed(Errno::ESTALE)) => Ok(()),
        outcome => outcome,
    }
}

/// For a writer that has got ahead of the background.
#[cold]
pub fn make_room_for(engine: &Engine, buffer: &Buffer, len: usize) {
    write_back_while(engine, buffer, || buffer.lacks_room_for(len));
}

/// Writes back the least recently written files for as long as `is_needed`, but for those in use.
fn write_back_while(engine: &Engine, buffer: &Buffer, is_needed: impl Fn() -> bool) {
    let mut skipped = 0;
    while let Some(node) = is_needed().then(|| buffer.least_recent(skipped)).flatten() {
        skipped += usize::from(write_back(engine, node, Role::Background).is_err());
    }
}

/// The background's share: it keeps pages free, and writes back the files that are old.
pub(super) fn tend(engine: &Engine, buffer: &Buffer) {
    if buffer.is_nearly_full() {
        write_back_while(engine, buffer, || {
            !buffer.has_ample_room() && engine.volume().accepts_changes()
        });
    }
    let old = Instant::now().checked_sub(MAX_AGE).map(|limit| buffer.dirty_since(limit));
    old.into_iter().flatten().for_each(|node| _ = write_back(engine, node, Role::Background));
}

/// Empties the buffer, and keeps it empty for as long as the result is held.
pub fn bypass(engine: &Engine) -> Attempt<Option<Bypass<'_>>> {
    let Some(buffer) = engine.fs.buffer() else { return Ok(None) };
    let (bypass, files) = (buffer.bypass(), buffer.dirty_since(Instant::now()));
    let outcomes = files.into_iter().map(|node| write_back(engine, node, Role::Housekeeping));
    outcomes.fold(Ok(()), Result::and).map(|()| Some(bypass))
}
