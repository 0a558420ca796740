//! Wins space back for a pool that is short of it, in steps that cost more and more.

use super::queue::{self, List};
use super::{Motive, clean, patiently};
use crate::Node;
use crate::commit::Role;
use crate::error::{Errno, Stop};
use crate::format::{CATALOG_INO, feature};
use crate::fs::Op;
use crate::inode::Inode;
use crate::service::{Engine, catalog};

/// Others may take the room that a piece was cut to fit, or replace the log.
const ATTEMPTS: usize = 3;

fn has_grown_wasteful(inode: &Inode) -> bool {
    queue::is_wasteful(inode, inode.log.excess())
}

/// Cleans the logs that would fit in their slots, and frees the slots that nothing uses.
/// `is_full` says that even the rest of the latest slot group is wanted.
pub fn tidy(engine: &Engine, is_full: bool) {
    let is_emptied = |inode: &Inode| queue::least_segments(inode) == 0 && has_grown_wasteful(inode);
    clean_list(engine, List::Emptied, is_emptied);
    engine.store().empty_lanes();
    if catalog::free_empty_slots(engine, is_full).is_ok() {
        clean_if(engine, CATALOG_INO, List::Emptied, is_emptied);
    }
    engine.store().empty_lanes();
}

/// Also cleans the wasteful logs among those that have changed.
pub fn make_room(engine: &Engine) {
    let _turn = engine.queue.making_room();
    tidy(engine, true);
    clean_list(engine, List::Changed, has_grown_wasteful);
}

/// Cleans every wasteful log, which means reading them all. Unless `anyway`, it does so only if some
/// may be on no list. Tells whether it did, or may have waited for another who did.
pub fn settle(engine: &Engine, anyway: bool) -> bool {
    let is_under_way = engine.queue.is_making_room();
    let _turn = engine.queue.making_room();
    let is_needed = engine.queue.take_doubt() || anyway;
    if is_needed {
        tidy(engine, true);
        let groups = engine.space().slots().taken();
        for slot in groups.into_iter().flatten() {
            clean_if(engine, slot.ino, List::Changed, |inode| queue::is_wasteful(inode, 0));
        }
    }
    is_needed || is_under_way
}

/// Cleans every log that could get shorter, so that what removals have added is all gone.
/// Tells whether any pages were freed meanwhile.
pub fn squeeze(engine: &Engine) -> bool {
    let before = engine.queue.totals().pages_freed;
    let clean_all = || {
        make_room(engine);
        let _turn = engine.queue.making_room();
        clean_list(engine, List::Lean, |_| true);
    };
    clean_all();
    let allow = |op: &mut Op<'_>| engine.require_feature(op, feature::SPARE_PAGES);
    if engine.space().is_exhausted() && patiently(engine, allow).is_ok() {
        engine.space().open_spare_pages();
        clean_all();
    }
    engine.queue.totals().pages_freed > before
}

fn clean_list(engine: &Engine, list: List, is_ripe: impl Fn(&Inode) -> bool) {
    engine.queue.take(list).into_iter().for_each(|ino| clean_if(engine, ino, list, &is_ripe));
}

/// A log that is in use, or that there was no room to clean, goes back on the list.
fn clean_if(engine: &Engine, ino: u64, list: List, is_ripe: impl Fn(&Inode) -> bool) {
    let node = Node::any(ino);
    let pays = patiently(engine, |op| {
        let held = op.lock_any(node)?;
        list.hint().inspect(|&hint| _ = op.context.cell(held).set(hint, false));
        let inode = op.inode(held);
        let may_shrink = inode.log.segments().len() as u64 > queue::least_segments(inode);
        Ok(may_shrink.then(|| is_ripe(inode)))
    });
    let attempt = |_| clean(engine, node, Motive::IfShorter, Role::Background).is_ok();
    match pays {
        Ok(None) | Err(Stop::Failed(Errno::ESTALE | Errno::EIO)) => {}
        Ok(Some(false)) => _ = engine.queue.add(List::Lean, ino),
        Ok(Some(true)) if (0..ATTEMPTS).any(attempt) => {}
        _ => _ = engine.queue.add(list, ino),
    }
}
