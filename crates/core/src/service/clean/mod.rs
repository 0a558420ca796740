//! Log cleaning: writes what an inode and its snapshots still need as a new log, and switches the
//! head to it.

mod condense;
mod queue;
mod rewrite;

pub use queue::{Cleaned, Queue};
pub use rewrite::{Motive, rewrite};

use super::{Engine, catalog};
use crate::Node;
use crate::cache::Hint;
use crate::commit::Role;
use crate::error::{Errno, Stop};
use crate::format::CATALOG_INO;
use crate::fs::Op;
use crate::inode::Inode;

pub fn totals(engine: &Engine) -> Cleaned {
    engine.queue.totals()
}

/// For cleaning that nobody waits for: the log is whole whatever happens. False if it was in use.
pub(super) fn clean_if_shorter(engine: &Engine, ino: u64, role: Role) -> bool {
    let outcome = rewrite(engine, Node::any(ino), Motive::IfShorter, role);
    if let Err(stop) = outcome {
        ::log::debug!(
            "{}: did not clean the log of inode {ino}: {}",
            engine.volume().name(),
            Errno::from(stop)
        );
    }
    // Its next growth makes it due again.
    let give_up = |op: &mut Op<'_>| {
        op.lock_any(Node::any(ino)).map(|held| _ = op.context.cell(held).set(Hint::Due, false))
    };
    match outcome {
        Ok(()) => true,
        Err(Stop::Contended) => false,
        Err(_) => engine.run(role, give_up) != Err(Stop::Contended),
    }
}

/// Cleans the logs that have outgrown their slack. Those in use stay due.
pub(super) fn clean_due(engine: &Engine, goes_on: impl Fn() -> bool) {
    for ino in engine.queue.take(Hint::Due).into_iter().take_while(|_| goes_on()) {
        if !clean_if_shorter(engine, ino, Role::Background) {
            engine.queue.add(Hint::Due, ino);
        }
    }
}

/// Cleans the logs that would fit in their slots, and frees the slots that nothing uses.
pub fn tidy(engine: &Engine) {
    clean_list(engine, Hint::Emptied, queue::fits_in_slot);
    engine.store().empty_lanes();
    if catalog::free_empty_groups(engine).is_ok() {
        clean_if(engine, CATALOG_INO, None, queue::fits_in_slot);
    }
    engine.store().empty_lanes();
}

/// Frees all that can be freed without losing anything.
pub(super) fn make_room(engine: &Engine) {
    tidy(engine);
    clean_list(engine, Hint::Long, |inode| {
        inode.log.segments().len() as u64 > inode.log.cleaned_len()
    });
    engine.store().empty_lanes();
}

/// Cleans every log that is wasteful.
pub fn settle(engine: &Engine) {
    tidy(engine);
    let groups = engine.space().slots().taken();
    for slot in groups.into_iter().flatten() {
        if !clean_if(engine, slot.ino, None, |_| true) {
            engine.queue.add(Hint::Long, slot.ino);
        }
    }
    engine.store().empty_lanes();
}

/// A log that is in use, or that there was no room to clean, stays on the list.
fn clean_list(engine: &Engine, list: Hint, is_ripe: impl Fn(&Inode) -> bool) {
    for ino in engine.queue.take(list) {
        if !clean_if(engine, ino, Some(list), &is_ripe) {
            engine.queue.add(list, ino);
        }
    }
}

/// Tells whether nothing is left to do for it.
fn clean_if(
    engine: &Engine,
    ino: u64,
    list: Option<Hint>,
    is_ripe: impl Fn(&Inode) -> bool,
) -> bool {
    // A log that starts in its slot cannot be rewritten there in one step.
    for _ in 0..2 {
        let pays = engine.run(Role::Background, |op| {
            let held = op.lock_any(Node::any(ino))?;
            list.inspect(|&list| _ = op.context.cell(held).set(list, false));
            Ok(is_ripe(op.inode(held)) && queue::is_wasteful(op.inode(held)))
        });
        match pays {
            Ok(false) | Err(Stop::Failed(Errno::ESTALE | Errno::EIO)) => break,
            Ok(true)
                if rewrite(engine, Node::any(ino), Motive::IfShorter, Role::Background).is_ok() => {
            }
            _ => return false,
        }
    }
    true
}
