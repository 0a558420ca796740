//! Log cleaning: replaces a log's segments with what its inode and the snapshots still need.

mod compact;
mod condense;
mod queue;
mod rewrite;
mod room;
mod target;

pub use queue::{Cleaned, Queue};
pub use room::{make_room, settle, squeeze, tidy};
pub use target::Target;

use super::Engine;
use crate::Node;
use crate::cache::Hint;
use crate::commit::Role;
use crate::error::{Attempt, Errno, Stop};
use crate::format::CATALOG_INO;
use crate::fs::Op;
use queue::List;
use std::time::Duration;

/// How often the cleaner asks for an inode, a millisecond each time, when giving up would be dear.
const TRIES: usize = 32;

/// What a writer waits for each segment that it adds while the cleaner is behind. That takes some
/// tens of microseconds over one.
const BRAKE: Duration = Duration::from_micros(500);

/// When a log is cleaned.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Motive {
    IfShorter,
    /// The same, unless it takes long: a writer waits for it. Then it only lets the cleaner gain.
    IfQuick,
    Always,
}

pub fn totals(engine: &Engine) -> Cleaned {
    engine.queue.totals()
}

/// Leaves a log as short as it can be.
pub fn clean(engine: &Engine, node: Node, motive: Motive, role: Role) -> Attempt<()> {
    if clean_once(engine, node, motive, role)? {
        clean_once(engine, node, Motive::IfShorter, role)?;
    }
    Ok(())
}

/// Tells whether once more would pay, which for a busy log it would not for long.
fn clean_once(engine: &Engine, node: Node, motive: Motive, role: Role) -> Attempt<bool> {
    loop {
        let rewritten = engine.run(role, |op| {
            let held = op.lock_any(node)?;
            let (inode, lane) = op.context.inode_and_lane(held)?;
            let is_seen = node.ino != CATALOG_INO && lane.timeline().sees(&inode.life);
            let is_short = queue::least_segments(inode) <= 2 * engine.queue.longest_piece();
            let suits = !is_seen && (is_short || motive == Motive::Always);
            suits.then(|| rewrite::rewrite(engine, op, held, motive)).transpose()
        });
        match rewritten {
            Ok(Some(pays_again)) => return Ok(pays_again),
            Ok(None) | Err(Stop::NoSpace) if motive == Motive::IfQuick => {
                std::thread::sleep(BRAKE);
                return Ok(false);
            }
            Ok(None) | Err(Stop::NoSpace) => {}
            Err(stop) => return Err(stop),
        }
        match compact::compact(engine, node, motive) {
            Err(Stop::Contended) if motive == Motive::Always => {}
            outcome => return outcome,
        }
    }
}

/// Runs `work` without waiting for any inode for good.
fn patiently<R>(engine: &Engine, mut work: impl FnMut(&mut Op<'_>) -> Attempt<R>) -> Attempt<R> {
    let mut attempts = (0..TRIES).map(|_| engine.run(Role::Background, &mut work));
    attempts
        .find(|outcome| !matches!(outcome, Err(Stop::Contended)))
        .unwrap_or(Err(Stop::Contended))
}

/// For a writer whose log the background has not got round to.
pub(super) fn clean_overdue(engine: &Engine, ino: u64) {
    let motive = if engine.queue.has_cleaner() { Motive::IfQuick } else { Motive::IfShorter };
    try_to_clean(engine, ino, motive, Role::Housekeeping);
}

/// Cleans the logs that have outgrown their slack. Those in use stay due.
pub(super) fn clean_due(engine: &Engine, goes_on: impl Fn() -> bool) {
    for ino in engine.queue.take(List::Due).into_iter().take_while(|_| goes_on()) {
        if !try_to_clean(engine, ino, Motive::IfShorter, Role::Background) {
            engine.queue.add(List::Due, ino);
        }
    }
}

/// For cleaning that nobody waits for: the log is whole whatever happens. False if it was in use.
fn try_to_clean(engine: &Engine, ino: u64, motive: Motive, role: Role) -> bool {
    let Err(stop) = clean_once(engine, Node::any(ino), motive, role) else { return true };
    let (name, errno) = (engine.volume().name(), Errno::from(stop));
    ::log::debug!("{name}: did not clean the log of inode {ino}: {errno}");
    // Its next growth makes it due again.
    let give_up = |op: &mut Op<'_>| {
        op.lock_any(Node::any(ino)).map(|held| _ = op.context.cell(held).set(Hint::Due, false))
    };
    stop != Stop::Contended && engine.run(role, give_up) != Err(Stop::Contended)
}
